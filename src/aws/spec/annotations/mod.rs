//! Annotations: their keys, the forms of their values, and what a stray key was meant to be.

pub mod action;
mod attributes;
mod form;
pub mod keys;
#[cfg(test)]
mod tests;

use std::{fmt, marker::PhantomData};

pub use form::{Form, flag};

use crate::{aws::model::Dialect, model::ParseError, source::closest};

/// Which dialects give an annotation a meaning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Readers {
    Both,
    Lbc,
}

/// An annotation, whatever its form.
#[derive(Debug, Clone, Copy)]
pub struct Declaration {
    pub prefix: &'static str,
    /// What follows a dot in it stands for a port or a listener.
    pub name: &'static str,
    pub readers: Readers,
    pub check: fn(&str, Dialect) -> Result<(), ParseError>,
}

impl Declaration {
    /// The declaration of a key, with the port or listener that the key ends in.
    pub fn of(key: &str) -> Option<(&'static Self, &str)> {
        keys::ALL.iter().find_map(|declared| Some((declared, declared.subject(key)?)))
    }

    /// What a key of this declaration has after its dot, if the key is one.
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
        Self { declaration: Declaration { prefix, name, readers, check }, form: PhantomData }
    }

    /// Reads a value of one of lbctl's own annotations, which mean the same on every cloud.
    pub fn read(&self, text: &str) -> Result<F::Value, ParseError> {
        F::parse(text, Dialect::Lbc)
    }

    /// The key for one port or listener.
    pub fn on(&self, subject: impl fmt::Display) -> String {
        format!("{}{}.{subject}", self.declaration.prefix, self.declaration.stem())
    }
}

impl<F> fmt::Display for Key<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.declaration.fmt(f)
    }
}

/// The annotation that an undeclared key was most likely meant to be.
pub fn suggestion(key: &str) -> Option<&'static Declaration> {
    let (domain, name) = key.rsplit_once('/').unwrap_or(("", key));
    let name = name.split('.').next().unwrap_or(name).to_lowercase().replace('_', "-");
    let by_name = |name: &str, candidates: &[&'static Declaration]| {
        let meant = closest(name, candidates.iter().map(|declared| declared.stem()))?;
        candidates.iter().copied().find(|declared| declared.stem() == meant)
    };
    let (aws, rest): (Vec<_>, Vec<_>) = keys::ALL.iter().partition(|it| it.prefix == keys::AWS);
    let all: Vec<_> = keys::ALL.iter().collect();
    if domain.contains("lbctl") {
        return by_name(&name, &all).or_else(|| by_words(&name, &rest));
    }
    let beta: Vec<_> = rest.into_iter().filter(|it| it.prefix == keys::BETA).collect();
    let in_beta = || by_name(&name, &beta);
    match after_aws_prefix(&name).or(domain.starts_with("alb.ingress.").then_some(&name)) {
        Some(tail) => by_name(tail, &aws).or_else(|| by_words(tail, &all)).or_else(in_beta),
        None if domain.starts_with("service.") => {
            in_beta().or_else(|| aws.into_iter().find(|it| it.stem() == name))
        }
        None => None,
    }
}

/// What follows `aws-load-balancer-`, or a slip of it.
fn after_aws_prefix(name: &str) -> Option<&str> {
    let splits = name.match_indices('-').take(3).map(|(at, _)| name.split_at(at));
    let is_prefix = |head: &str| {
        head == "aws-nlb" || closest(head, ["aws-load-balancer", "load-balancer"]).is_some()
    };
    let (_, tail) = splits.filter(|(head, _)| is_prefix(head)).last()?;
    // Other clouds' keys differ only in their first word.
    (name.starts_with("aws") || name.starts_with("load")).then(|| tail.trim_start_matches('-'))
}

/// The shortest name that has all of the words, as `nlb-target-type` has those of `target-type`.
fn by_words(name: &str, candidates: &[&'static Declaration]) -> Option<&'static Declaration> {
    let has_all = |declared: &&Declaration| {
        name.split('-').all(|word| declared.stem().split('-').any(|known| known == word))
    };
    candidates.iter().copied().filter(has_all).min_by_key(|declared| declared.name.len())
}
