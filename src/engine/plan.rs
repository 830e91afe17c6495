//! Defines a plan, which has the steps for some Services and the findings about each Service.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ResourceGraph, Step, Verb};
use crate::{
    ledger::Edit,
    model::{Finding, Kind, LedgerId, Owner, Resource},
};

/// Everything that one apply would do. `C` is the type of the cloud's calls.
#[derive(Debug, Clone)]
pub struct Plan<C> {
    pub scope: Scope,
    /// Each Service in the request has a section. The cluster has one if it has anything to show.
    pub sections: BTreeMap<Owner, Section>,
    /// These are in an order in which they could run one by one.
    pub steps: Vec<Step<C>>,
    /// For an adoption, this is what the next apply or the controller will then do. It is shown and
    /// never carried out.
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
    /// This says which dialect the Service's annotations were read in, and why.
    pub dialect_note: Option<String>,
    pub load_balancer: Option<Resource>,
    pub findings: Vec<Finding>,
    pub advice: Vec<Advice>,
    /// This is present only with `Options::detail`.
    pub graph: Option<ResourceGraph>,
    /// This has a digest of each thing that the steps depend on, by the thing's name. It leaves out
    /// which targets are registered. It is empty without `Options::detail`.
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
    /// Returns the Services that the plan is for.
    pub fn services(&self) -> std::collections::BTreeSet<crate::model::ServiceId> {
        self.sections.keys().filter_map(Owner::service).cloned().collect()
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.sections.values().flat_map(|section| &section.findings)
    }

    pub fn is_blocked(&self) -> bool {
        self.findings().any(Finding::blocks)
    }

    /// Returns whether an apply would change anything.
    pub fn has_changes(&self) -> bool {
        self.steps.iter().any(Step::is_pending)
    }

    /// Returns how many load balancers an apply would delete.
    pub fn load_balancers_deleted(&self) -> usize {
        let deletes = |step: &&Step<C>| {
            step.is_pending()
                && step.verb == Verb::Delete
                && step.resource.kind == Kind::LoadBalancer
        };
        self.steps.iter().filter(deletes).count()
    }

    /// Returns whether the plan may run at the same time as the plans of other Services.
    ///
    /// Such a plan adopts, creates and deletes nothing. It does not change what Services share, and
    /// does not rely on a change to that.
    pub fn is_self_contained(&self) -> bool {
        self.steps.iter().filter(|step| step.withheld.is_none()).all(|step| {
            step.owner != Owner::Cluster
                && step.resource.kind != Kind::SecurityGroup
                && !step
                    .edits()
                    .any(|edit| matches!(edit, Edit::Entry(..) | Edit::NodeRules(..) | Edit::Clear))
        })
    }
}
