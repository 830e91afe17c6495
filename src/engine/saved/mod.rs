//! A plan on disk. It holds no instructions: applying it plans afresh, and goes on only if the new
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

/// Version 2 added each step's implied fields, and the Service to the basis on AWS. Any addition
/// must raise it, so that an older lbctl asks for an upgrade.
const VERSION: u32 = 2;
const HEADING: &str = "# A plan saved by lbctl. `lbctl apply FILE` carries it out.\n";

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
    /// The manifests, where they came from standard input. Files are read again.
    pub piped: Option<Objects>,
}

/// What an operator asked for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "stored::PlanRequest"))]
#[serde(from = "stored::PlanRequest", into = "stored::PlanRequest")]
pub struct PlanRequest {
    pub goal: Goal,
    /// Whether objects and ledger are the cluster's.
    pub live: bool,

    pub files: Vec<PathBuf>,
    /// If empty, all in the files or, without files, all of lbctl's in the cluster.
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

    /// Fails unless a fresh plan, made from these records, is still the one that was saved.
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

    /// Whether a file starts as a saved plan of any version does.
    pub fn is_one(text: &str) -> bool {
        text.starts_with(HEADING)
    }
}
