//! What one command did.

use std::{fmt, process::Output};

use serde_json::Value;

pub struct Run {
    line: String,
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn new(line: &str, output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { line: line.to_owned(), status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self}");
        self
    }

    /// Checks standard output. Any run of white space matches any other.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(squeezed(&self.stdout).contains(&squeezed(text)), "no {text:?} in {self}");
        self
    }

    /// Checks standard error, in the same way.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(squeezed(&self.stderr).contains(&squeezed(text)), "no {text:?} in {self}");
        self
    }

    #[track_caller]
    pub fn prints_in_order(self, texts: &[&str]) -> Self {
        assert!(in_order(&self.stdout, texts), "no {texts:?} in {self}");
        self
    }

    /// Checks the order in which an apply finished its steps.
    #[track_caller]
    pub fn does_in_order(self, texts: &[&str]) -> Self {
        let done: String = self.stderr.lines().filter(|line| line.contains("done ")).collect();
        assert!(in_order(&done, texts), "no {texts:?} done in {self}");
        self
    }

    #[track_caller]
    pub fn omits(self, text: &str) -> Self {
        assert!(!self.stdout.contains(text) && !self.stderr.contains(text), "{text:?} in {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self}"))
    }
}

fn in_order(whole: &str, texts: &[&str]) -> bool {
    texts.iter().try_fold(whole, |rest, text| Some(rest.split_once(text)?.1)).is_some()
}

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { line, stdout, stderr, .. } = self;
        write!(f, "`{line}`\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}
