//! Declares and parses annotations, and suggests what an unknown key was meant to be.

pub mod action;
mod attributes;
mod form;
pub mod keys;
#[cfg(test)]
mod tests;

use std::{fmt, marker::PhantomData};

pub use form::{Form, flag};

use crate::{aws::model::Dialect, model::ParseError, source::closest};

/// The dialects that give an annotation a meaning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Readers {
    Both,
    Lbc,
}

/// What an annotation with an empty value means. Helm charts often leave values empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Empty {
    /// The value is parsed like any other, so its form decides whether it is valid.
    Parsed,
    /// The annotation counts as absent.
    Absent,
    /// The annotation counts as absent in the in-tree dialect, and is parsed in LBC's.
    AbsentInTree,
    /// The annotation counts as having this value.
    Means(&'static str),
}

/// The key of an annotation and the check of its value, without the value's type.
#[derive(Debug, Clone, Copy)]
pub struct Declaration {
    pub prefix: &'static str,
    /// This is the key without its prefix. Any text after a dot stands for a port or a listener.
    pub name: &'static str,
    pub readers: Readers,
    pub empty: Empty,
    pub check: fn(&str, Dialect) -> Result<(), ParseError>,
}

impl Declaration {
    /// Returns the declaration of a key, with the port or listener that the key ends in.
    pub fn of(key: &str) -> Option<(&'static Self, &str)> {
        keys::ALL.iter().find_map(|declared| Some((declared, declared.subject(key)?)))
    }

    /// Returns the port or listener that the key ends in, which is empty if the annotation takes
    /// none. It returns `None` if the key is not this annotation's.
    pub fn subject<'a>(&self, key: &'a str) -> Option<&'a str> {
        let name = key.strip_prefix(self.prefix)?;
        match self.name.split_once('.') {
            Some((stem, _)) => name.strip_prefix(stem)?.strip_prefix('.'),
            None => (name == self.name).then_some(""),
        }
    }

    pub fn is_read_in(&self, dialect: Dialect) -> bool {
        self.readers == Readers::Both || dialect == Dialect::Lbc
    }

    /// Returns the text to parse for a value, or `None` if the annotation counts as absent.
    pub fn text<'a>(&self, value: &'a str, dialect: Dialect) -> Option<&'a str> {
        if !value.trim().is_empty() {
            return Some(value);
        }
        match (self.empty, dialect) {
            (Empty::Absent, _) | (Empty::AbsentInTree, Dialect::InTree) => None,
            (Empty::Parsed, _) | (Empty::AbsentInTree, Dialect::Lbc) => Some(value),
            (Empty::Means(text), _) => Some(text),
        }
    }

    /// Returns the name without its placeholder for a port or a listener.
    fn stem(&self) -> &'static str {
        self.name.split('.').next().unwrap_or(self.name)
    }
}

impl fmt::Display for Declaration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.prefix, self.name)
    }
}

/// An annotation whose value has the form `F`.
pub struct Key<F> {
    pub declaration: Declaration,
    form: PhantomData<F>,
}

impl<F: Form> Key<F> {
    const fn new(prefix: &'static str, name: &'static str, readers: Readers) -> Self {
        let check = |text: &str, dialect| F::parse(text, dialect).map(drop);
        let declaration = Declaration { prefix, name, readers, empty: Empty::Parsed, check };
        Self { declaration, form: PhantomData }
    }

    const fn if_empty(mut self, empty: Empty) -> Self {
        self.declaration.empty = empty;
        self
    }

    /// Reads a value of one of lbctl's own annotations, which mean the same on every cloud.
    pub fn read(&self, text: &str) -> Result<F::Value, ParseError> {
        F::parse(text, Dialect::Lbc)
    }

    /// Returns the key for one port or listener.
    pub fn on(&self, subject: impl fmt::Display) -> String {
        format!("{}{}.{subject}", self.declaration.prefix, self.declaration.stem())
    }
}

impl<F> fmt::Display for Key<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.declaration.fmt(f)
    }
}

/// Returns the annotation that an undeclared key was most likely meant to be.
pub fn suggestion(key: &str) -> Option<&'static Declaration> {
    let (domain, name) = key.rsplit_once('/').unwrap_or(("", key));
    let name = name.split('.').next().unwrap_or(name).to_lowercase().replace('_', "-");
    let by_name = |name: &str, candidates: &[&'static Declaration]| {
        let meant = closest(name, candidates.iter().map(|declared| declared.stem()))?;
        candidates.iter().copied().find(|declared| declared.stem() == meant)
    };
    let (aws, others): (Vec<_>, Vec<_>) =
        keys::ALL.iter().partition(|declared| declared.prefix == keys::AWS);
    let all: Vec<_> = keys::ALL.iter().collect();
    if domain.contains("lbctl") {
        return by_name(&name, &all).or_else(|| by_words(&name, &others));
    }
    let beta: Vec<_> =
        others.into_iter().filter(|declared| declared.prefix == keys::BETA).collect();
    let in_beta = || by_name(&name, &beta);
    match after_aws_prefix(&name).or(domain.starts_with("alb.ingress.").then_some(&name)) {
        Some(tail) => by_name(tail, &aws).or_else(|| by_words(tail, &all)).or_else(in_beta),
        None if domain.starts_with("service.") => {
            in_beta().or_else(|| aws.into_iter().find(|declared| declared.stem() == name))
        }
        None => None,
    }
}

/// Returns what follows `aws-load-balancer-`, or a misspelling of that prefix.
fn after_aws_prefix(name: &str) -> Option<&str> {
    let splits = name.match_indices('-').take(3).map(|(at, _)| name.split_at(at));
    let is_prefix = |head: &str| {
        head == "aws-nlb" || closest(head, ["aws-load-balancer", "load-balancer"]).is_some()
    };
    let (_, tail) = splits.filter(|(head, _)| is_prefix(head)).last()?;
    // Other clouds' keys differ only in their first word.
    (name.starts_with("aws") || name.starts_with("load")).then(|| tail.trim_start_matches('-'))
}

/// Returns the annotation with the shortest name that has all the words of `name`. For example,
/// `nlb-target-type` has the words of `target-type`.
fn by_words(name: &str, candidates: &[&'static Declaration]) -> Option<&'static Declaration> {
    let has_all = |declared: &&Declaration| {
        name.split('-').all(|word| declared.stem().split('-').any(|known| known == word))
    };
    candidates.iter().copied().filter(has_all).min_by_key(|declared| declared.name.len())
}
