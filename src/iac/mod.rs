//! What Terraform and CloudFormation hold, and the text that keeps them in step with lbctl.

pub mod cloudformation;
pub mod terraform;

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    model::{Change, Code, Facet, Holder, Maker, Makers, Records, Resource, Tags},
    plan::{Advice, Plan, Verb},
};

/// The tags that a user's code may state. AWS keeps the others to itself.
pub fn declarable(tags: &Tags) -> impl Iterator<Item = (&String, &String)> {
    tags.iter().filter(|(key, _)| !key.starts_with("aws:"))
}

/// How a resource comes to differ from the code that made it.
struct Drift<'a> {
    resource: &'a Resource,
    changes: Vec<Change>,
}

/// Adds the changes to their code that keep other tools from undoing what the plan does to
/// resources that stay theirs. `after` is the ledger as the plan leaves it.
pub fn advise(plan: &mut Plan, after: &Records, makers: &Makers) {
    let holders: BTreeSet<_> = plan.steps.iter().map(|step| &step.holder).collect();
    let holders = holders.into_iter().chain(plan.sections.keys()).collect::<BTreeSet<_>>();
    let advice = |holder: &Holder| -> (Holder, Vec<Advice>) {
        let drifts = drifts(plan, holder, after);
        let overrides = terraform::overrides::advice(&drifts, after, makers);
        let sources = drifts.iter().filter_map(cloudformation::source::retagging);
        (holder.clone(), overrides.into_iter().chain(sources).collect())
    };
    let all: Vec<_> = holders.into_iter().map(advice).filter(|(_, it)| !it.is_empty()).collect();
    for (holder, advice) in all {
        plan.sections.entry(holder).or_default().advice.extend(advice);
    }
}

fn drifts<'a>(plan: &'a Plan, holder: &Holder, after: &Records) -> Vec<Drift<'a>> {
    let steps = plan.steps.iter().filter(|step| step.holder == *holder && step.is_pending());
    let steps = steps.filter(|step| step.action.is_some() && step.verb != Verb::Delete);
    let written = steps.flat_map(|step| step.changes.iter().map(|it| (&step.resource, it)));
    let findings = plan.sections.get(holder).into_iter().flat_map(|section| &section.findings);
    let contested = findings.filter(|finding| finding.code == Code::Contested);
    let contested = contested.filter_map(|it| Some((&*it.resource, it.change.as_deref()?)));

    let mut drifts = BTreeMap::new();
    for (resource, change) in written.chain(contested) {
        // Taking back what lbctl had set brings a resource closer to its code.
        let is_restored = |id: &str| {
            let mut entries = after.entries_for(id);
            change.last_applied.is_some()
                && !entries.any(|it| it.claims.contains_key(&change.field))
        };
        let is_owned = |id: &str| after.entries_for(id).any(|entry| entry.ownership.is_owned());
        let is_coded =
            matches!(resource.maker, Some(Maker::Terraform { .. } | Maker::CloudFormation { .. }));
        let id = resource.id.as_deref().filter(|_| is_coded && change.field.facet != Facet::Target);
        if let Some(id) = id.filter(|id| !is_owned(id) && !is_restored(id)) {
            let drift = drifts.entry(id).or_insert_with(|| Drift { resource, changes: Vec::new() });
            drift.changes.push(change.clone());
        }
    }
    drifts.into_values().collect()
}
