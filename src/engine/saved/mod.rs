//! Reads and writes saved plans.
//!
//! A saved plan holds no calls to send. Applying it makes a new plan, and continues only if the new
//! plan has the same outline.

mod outline;
mod stored;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, path::PathBuf};

pub use outline::{Outline, SERVICE_BASIS, Stale};
use serde::{Deserialize, Serialize};

use super::{Goal, Options, Plan};
use crate::{
    k8s::Objects,
    ledger::Records,
    model::ServiceId,
    source::{InputError, Source},
};

/// The version of the format. Any addition must raise it, so that an older lbctl asks for an
/// upgrade. Version 2 added each step's implied fields. On AWS, it also added the Service to the
/// basis.
const VERSION: u32 = 2;
const HEADING: &str = "# A plan saved by lbctl. `lbctl apply FILE` carries it out.\n";

/// The contents of a file that `lbctl plan --out` writes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Saved {
    version: u32,
    pub max_deletes: usize,
    #[serde(rename = "order")]
    pub request: PlanRequest,
    #[serde(rename = "plan")]
    outline: Outline,
    /// These are the manifests, if they came from standard input. Files are read again instead.
    pub piped: Option<Objects>,
}

/// The arguments that an operator gave for a plan.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "stored::PlanRequest"))]
#[serde(from = "stored::PlanRequest", into = "stored::PlanRequest")]
pub struct PlanRequest {
    pub goal: Goal,
    /// This is true if the objects and the ledger come from the cluster.
    pub live: bool,

    pub files: Vec<PathBuf>,
    /// If this is empty, the plan covers every Service in the files. Without files, it then covers
    /// all of lbctl's Services in the cluster.
    pub services: BTreeSet<ServiceId>,

    pub terraform_state: Vec<PathBuf>,
    pub options: Options,
}

impl Saved {
    pub fn new<C>(
        plan: &Plan<C>,
        request: PlanRequest,
        piped: Option<Objects>,
        max_deletes: usize,
    ) -> Self {
        Self { version: VERSION, max_deletes, request, outline: Outline::of(plan), piped }
    }

    /// Fails unless a new plan, made from these records, matches the one that was saved.
    pub fn check<C>(&self, plan: &Plan<C>, records: &Records) -> Result<(), Stale> {
        match self.version {
            1 => self.outline.check_version_1(plan, records),
            _ => self.outline.check(plan, records),
        }
    }

    pub fn to_toml(&self) -> Result<String, toml::ser::Error> {
        Ok(format!("{HEADING}{}", toml::to_string(self)?))
    }

    pub fn parse(source: &Source) -> Result<Self, InputError> {
        let unreadable = |error: toml::de::Error| {
            let line = error.span().map(|span| source.line_at(span.start));
            let message = error.message();
            source.fault(
                line,
                format!("this is not a plan as `lbctl plan --out` saves it: {message}"),
            )
        };
        match toml::from_str::<crate::storage::VersionHeader>(&source.text)
            .map_err(unreadable)?
            .version
        {
            1..=VERSION => toml::from_str(&source.text).map_err(unreadable),
            other => Err(source.fault(
                None,
                format!(
                    "this plan has version {other}, and this lbctl reads up to version {VERSION}; \
                     upgrade lbctl, or make the plan again"
                ),
            )),
        }
    }

    /// Returns whether the text starts with the heading that a saved plan of any version has.
    pub fn is_saved_plan(text: &str) -> bool {
        text.starts_with(HEADING)
    }
}
