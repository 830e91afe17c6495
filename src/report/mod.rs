//! Plans and graphs as text, Markdown and JSON. Nothing here prints.

mod digest;
mod fields;
pub mod graph;
pub mod json;
pub mod markdown;
pub mod style;
mod summary;
pub mod survey;
#[cfg(test)]
mod tests;
pub mod text;

use std::{collections::BTreeMap, fmt::Display};

pub use summary::Summary;

use crate::{
    model::{Finding, Holder, Resource, Severity, join},
    plan::{Impact, Plan, Scope, Section, Step},
};

/// How many members of a list are spelled out.
const FOLD_AT: usize = 6;

/// All that a plan shows for one Service, or for the cluster.
struct Group<'a> {
    holder: &'a Holder,
    section: Option<&'a Section>,
    steps: Vec<&'a Step>,
}

impl<'a> Group<'a> {
    /// The groups with something to show, and the Services with nothing.
    fn of(plan: &'a Plan) -> (Vec<Self>, Vec<&'a Holder>) {
        let new = |holder| Self { holder, section: plan.sections.get(holder), steps: Vec::new() };
        let mut groups: BTreeMap<_, _> = plan.sections.keys().map(|key| (key, new(key))).collect();
        for step in plan.steps.iter().filter(|step| step.is_shown()) {
            groups.entry(&step.holder).or_insert_with(|| new(&step.holder)).steps.push(step);
        }
        let (quiet, shown): (Vec<_>, _) = groups.into_values().partition(Self::is_quiet);
        let quiet = quiet.iter().map(|group| group.holder);
        (shown, quiet.filter(|holder| holder.service().is_some()).collect())
    }

    fn is_quiet(&self) -> bool {
        let silent = |section: &Section| section.findings.is_empty() && section.advice.is_empty();
        self.steps.is_empty() && self.section.is_none_or(silent)
    }

    fn title(&self) -> String {
        match self.holder {
            Holder::Service(service) => format!("Service {service}"),
            Holder::Cluster => "Shared by the cluster".to_owned(),
        }
    }

    fn balancer(&self) -> Option<&'a Resource> {
        self.section?.balancer.as_ref()
    }

    fn reading(&self) -> Option<&'a str> {
        self.section?.reading.as_deref().filter(|reading| !reading.is_empty())
    }

    /// The gravest first.
    fn findings(&self) -> impl Iterator<Item = &'a Finding> {
        let all = self.section.map(|section| section.findings.as_slice()).unwrap_or_default();
        let graded = move |grade| all.iter().filter(move |finding| finding.severity == grade);
        [Severity::Blocker, Severity::Warning, Severity::Note].into_iter().flat_map(graded)
    }

    /// What a step's line ends with: a maker that the heading does not already name.
    fn maker(&self, step: &Step) -> Option<String> {
        let named = self.balancer().is_some_and(|balancer| *balancer == step.resource);
        step.resource.maker.as_ref().filter(|_| !named).map(|maker| format!("made by {maker}"))
    }
}

/// Where a plan holds, if it is about anything.
fn place(scope: &Scope) -> Option<String> {
    let parts = [
        Some(&scope.cluster).filter(|name| !name.is_empty()).map(|name| format!("cluster {name}")),
        scope.account.as_ref().map(|account| format!("account {account}")),
        scope.region.clone(),
    ];
    Some(join(parts.iter().flatten())).filter(|place| !place.is_empty())
}

/// A resource and, where known, its maker.
fn described(resource: &Resource) -> String {
    match &resource.maker {
        Some(maker) => format!("{resource}, made by {maker}"),
        None => resource.to_string(),
    }
}

/// Who a finding's resource belongs to. A refusal always says, if only that nothing tells.
fn owner(finding: &Finding) -> Option<String> {
    match (&finding.resource.maker, &finding.resource.id) {
        (Some(maker), _) => Some(maker.to_string()),
        (None, Some(_)) if finding.blocks() || finding.change.is_some() => {
            Some("unknown; no tag or Terraform state names its maker".to_owned())
        }
        (None, _) => None,
    }
}

/// The warning that a step carries.
fn hazard(step: &Step) -> Option<&'static str> {
    match step.impact {
        Impact::Harmless => None,
        Impact::Disruptive => Some("disruptive"),
        Impact::Destructive => Some("cannot be undone"),
    }
}

/// The first few items, and how many more there are.
pub fn folded(items: impl ExactSizeIterator<Item = impl Display>) -> String {
    match items.len() {
        count if count <= FOLD_AT => join(items),
        count => format!("{} and {} more", join(items.take(FOLD_AT - 1)), count - FOLD_AT + 1),
    }
}

/// `1 target`, `2 targets`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
