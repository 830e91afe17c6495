//! Compares every plan that a test prints with a stored copy in `tests/cli/plans`.
//!
//! A test's own assertions say what matters in its case. The stored copy shows every other change
//! to the plan. `INSTA_UPDATE=always cargo test --test cli` writes the copies again.

use std::{
    cell::{Cell, RefCell},
    path::Path,
    thread,
};

use super::Run;

const COMMANDS_THAT_PLAN: [&str; 5] = ["plan", "apply", "adopt", "release", "graph"];
const LEDGER_ID_LENGTH: usize = 32;

thread_local! {
    /// Counts the transcripts of the current test, since each test has a thread of its own.
    static TRANSCRIPTS: Cell<usize> = const { Cell::new(0) };
}

/// A transcript holds the plans that were printed in one sandbox.
#[derive(Default)]
pub struct Transcript(RefCell<String>);

impl Transcript {
    pub fn add(&self, line: &str, run: &Run, directory: &Path) {
        let plans = line.split_whitespace().any(|word| COMMANDS_THAT_PLAN.contains(&word));
        if plans && !run.stdout.is_empty() && !line.contains("--help") {
            let text = format!("$ {line}\n{}\n", run.stdout);
            let text = text.replace(&*directory.to_string_lossy(), ".");
            self.0.borrow_mut().push_str(&without_ledger_ids(&text));
        }
    }
}

impl Drop for Transcript {
    fn drop(&mut self) {
        let text = self.0.take();
        if text.is_empty() || thread::panicking() {
            return;
        }
        let test = thread::current().name().unwrap().replace("::", ".");
        let name = match TRANSCRIPTS.replace(TRANSCRIPTS.get() + 1) {
            0 => test,
            earlier => format!("{test}.{}", earlier + 1),
        };
        insta::with_settings!(
            { snapshot_path => "../plans", prepend_module_to_snapshot => false, omit_expression => true },
            { insta::assert_snapshot!(name, text) }
        );
    }
}

/// Replaces each ledger's id, which is random.
fn without_ledger_ids(text: &str) -> String {
    let is_separator = |character: char| !character.is_ascii_hexdigit();
    let mut result = String::new();
    for part in text.split_inclusive(is_separator) {
        let digits = part.trim_end_matches(is_separator);
        if digits.len() == LEDGER_ID_LENGTH {
            result.extend(["LEDGER-ID", &part[digits.len()..]]);
        } else {
            result.push_str(part);
        }
    }
    result
}
