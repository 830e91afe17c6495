//! Defines a plan: the steps for some Services, and what there is to say about each Service.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ResourceGraph, Step, Verb};
use crate::{
    ledger::Edit,
    model::{Finding, Kind, LedgerId, Owner, Resource},
};

/// Everything that one apply would do. `C` is the cloud's kind of call.
#[derive(Debug, Clone)]
pub struct Plan<C> {
    pub scope: Scope,
    /// One for each Service asked about, and one for the cluster if it has anything to show.
    pub sections: BTreeMap<Owner, Section>,
    /// In an order in which they could run one by one.
    pub steps: Vec<Step<C>>,
    /// For an adoption: what the next apply, or the controller, will then do. It is only shown.
    pub next_apply: Option<Box<Self>>,
}

/// Where a plan holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Scope {
    /// Absent, like the region, where no Service needed the cloud.
    pub account: Option<String>,
    pub region: Option<String>,
    pub cluster: String,
    pub ledger: LedgerId,
}

/// What a plan says about one Service besides its steps.
#[derive(Debug, Clone, Default)]
pub struct Section {
    /// Which dialect it was read in, and why.
    pub reading: Option<String>,
    pub load_balancer: Option<Resource>,
    pub findings: Vec<Finding>,
    pub advice: Vec<Advice>,
    /// Only with `Options::detail`.
    pub graph: Option<ResourceGraph>,
    /// Only with `Options::detail`: a digest of each thing that the steps rest on, by its name.
    /// Target membership is not among them.
    pub basis: BTreeMap<String, String>,
}

/// Text for an operator to put into their own code.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Advice {
    /// What it is for and where it goes.
    pub title: String,
    /// As a Markdown code fence names it.
    pub language: String,
    pub text: String,
}

impl<C> Plan<C> {
    /// Converts the cloud's calls, and leaves all else as it is.
    pub fn map_calls<D>(self, convert: fn(C) -> D) -> Plan<D> {
        let Self { scope, sections, steps, next_apply } = self;
        let steps = steps.into_iter().map(|step| step.map_call(convert)).collect();
        Plan {
            scope,
            sections,
            steps,
            next_apply: next_apply.map(|next| Box::new(next.map_calls(convert))),
        }
    }
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.sections.values().flat_map(|section| &section.findings)
    }

    pub fn is_blocked(&self) -> bool {
        self.findings().any(Finding::blocks)
    }

    /// Whether an apply would change anything.
    pub fn has_changes(&self) -> bool {
        self.steps.iter().any(Step::is_pending)
    }

    pub fn load_balancers_deleted(&self) -> usize {
        let deletes = |step: &&Step<C>| {
            step.is_pending()
                && step.verb == Verb::Delete
                && step.resource.kind == Kind::LoadBalancer
        };
        self.steps.iter().filter(deletes).count()
    }

    /// Whether it may run beside the plans of other Services: it adopts, creates and deletes
    /// nothing, and neither changes nor relies on a change to what Services share.
    pub fn is_self_contained(&self) -> bool {
        self.steps.iter().filter(|step| step.withheld.is_none()).all(|step| {
            step.owner != Owner::Cluster
                && step.resource.kind != Kind::SecurityGroup
                && !step
                    .edits()
                    .any(|edit| matches!(edit, Edit::Entry(..) | Edit::NodeRules(..) | Edit::Close))
        })
    }
}
