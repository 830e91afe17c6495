//! What Terraform and CloudFormation hold, and the text that keeps them in step with lbctl.

pub mod cloudformation;
pub mod terraform;

use std::collections::BTreeMap;

use self::terraform::overrides::Overrides;
use crate::{
    engine::{Advice, CloudCall, Plan, Verb},
    ledger::{IdIndex, Records},
    model::{Change, Code, FieldKind, Maker, Makers, Owner, Resource, Tags},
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
/// resources that stay theirs.
pub fn advise<C: CloudCall>(plan: &mut Plan<C>, records: &Records, makers: &Makers) {
    let changes = changes_to_code(plan);
    if changes.is_empty() {
        return;
    }
    let after = plan.simulate(records);
    let (id_index, overrides) = (after.by_id(), Overrides::new(&after, makers));
    let advice = |(owner, changes): (&Owner, Vec<_>)| -> (Owner, Vec<Advice>) {
        let drifts = drifts(changes, &id_index);
        let sources = drifts.iter().filter_map(cloudformation::source::retagging);
        (owner.clone(), overrides.advice(&drifts).into_iter().chain(sources).collect())
    };
    let all: Vec<_> = changes.into_iter().map(advice).filter(|(_, it)| !it.is_empty()).collect();
    for (owner, advice) in all {
        plan.sections.entry(owner).or_default().advice.extend(advice);
    }
}

/// What the plan writes, or has given up writing, on resources that some code declares.
fn changes_to_code<C: CloudCall>(plan: &Plan<C>) -> BTreeMap<&Owner, Vec<(&Resource, &Change)>> {
    let steps = plan.steps.iter().filter(|step| step.is_pending() && step.action.is_some());
    let written = steps.filter(|step| step.verb != Verb::Delete).flat_map(|step| {
        step.changes.iter().map(move |change| (&step.owner, &step.resource, change))
    });
    let contested = plan.sections.iter().flat_map(|(owner, section)| {
        let findings = section.findings.iter().filter(|finding| finding.code == Code::Contested);
        findings.filter_map(move |it| Some((owner, &*it.resource, it.change.as_deref()?)))
    });
    let mut changes = BTreeMap::<_, Vec<_>>::new();
    for (owner, resource, change) in written.chain(contested) {
        let is_coded =
            matches!(resource.maker, Some(Maker::Terraform { .. } | Maker::CloudFormation { .. }));
        if is_coded && change.field.kind != FieldKind::Target {
            changes.entry(owner).or_default().push((resource, change));
        }
    }
    changes
}

fn drifts<'a>(changes: Vec<(&'a Resource, &Change)>, after: &IdIndex<'_>) -> Vec<Drift<'a>> {
    let mut drifts = BTreeMap::new();
    for (resource, change) in changes {
        // Taking back what lbctl had set brings a resource closer to its code.
        let is_restored = |id: &str| {
            change.last_applied.is_some()
                && !after.of(id).iter().any(|(_, it)| it.claims.contains_key(&change.field))
        };
        let is_owned = |id: &str| after.of(id).iter().any(|(_, entry)| entry.ownership.is_owned());
        if let Some(id) = resource.id.as_deref().filter(|id| !is_owned(id) && !is_restored(id)) {
            let drift = drifts.entry(id).or_insert_with(|| Drift { resource, changes: Vec::new() });
            drift.changes.push(change.clone());
        }
    }
    drifts.into_values().collect()
}
