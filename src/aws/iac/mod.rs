//! Reads what Terraform and CloudFormation manage, and writes code that keeps them in agreement
//! with lbctl.

pub mod cloudformation;
pub mod path_guard;
pub mod planned;
pub mod terraform;

use std::collections::{BTreeMap, BTreeSet};

use self::terraform::overrides::Overrides;
use crate::{
    engine::{Advice, CloudCall, Plan, Verb},
    ledger::{IdIndex, Records},
    model::{Change, Code, Field, FieldKind, Kind, Maker, Makers, Owner, Resource, Tags, tags},
};

/// Returns the tags that a user's code may set. AWS reserves the keys that start with `aws:`.
pub fn declarable(tags: &Tags) -> impl Iterator<Item = (&String, &String)> {
    tags.iter().filter(|(key, _)| !key.starts_with("aws:"))
}

/// The changes that make a resource differ from the code that created it.
struct Drift<'a> {
    resource: &'a Resource,
    changes: Vec<Change>,
}

/// Adds advice to the plan on how to change Terraform or CloudFormation code, so that those tools
/// do not undo the plan. The advice covers only the resources that lbctl does not own.
pub fn advise<C: CloudCall>(plan: &mut Plan<C>, records: &Records, makers: &Makers) {
    let changes = changes_to_declared_resources(plan);
    if changes.is_empty() {
        return;
    }
    let after = plan.simulate(records);
    let (before, id_index, overrides) =
        (records.by_id(), after.by_id(), Overrides::new(&after, makers));
    let advice = |(owner, changes): (&Owner, Vec<_>)| -> (Owner, Vec<Advice>) {
        let drifts = drifts(changes, &before, &id_index);
        let sources = drifts.iter().filter_map(cloudformation::source::tag_advice);
        let module_tags = terraform::module_tags::advice(&drifts, makers);
        (
            owner.clone(),
            module_tags.into_iter().chain(overrides.advice(&drifts)).chain(sources).collect(),
        )
    };
    let all: Vec<_> =
        changes.into_iter().map(advice).filter(|(_, advice)| !advice.is_empty()).collect();
    for (owner, advice) in all {
        plan.sections.entry(owner).or_default().advice.extend(advice);
    }
}

/// Returns whether the plan adopts a load balancer as shared and tags it, while Terraform may have
/// created it. Only Terraform's state can tell, because Terraform leaves no tag of its own.
pub fn tags_what_terraform_may_manage<C: CloudCall>(plan: &Plan<C>) -> bool {
    let steps = |verb| {
        plan.steps.iter().filter(move |step| {
            step.is_pending() && step.verb == verb && step.resource.kind == Kind::LoadBalancer
        })
    };
    // Only a load balancer that lbctl owns gets the tag that names its cluster.
    let (as_owned, as_shared): (Vec<_>, Vec<_>) = steps(Verb::FixTags).partition(|step| {
        step.changes.iter().any(|change| change.field == Field::tag(tags::CLUSTER))
    });
    let [owned, tagged] = [as_owned, as_shared]
        .map(|steps| BTreeSet::from_iter(steps.into_iter().map(|step| &step.resource.id)));
    steps(Verb::Adopt).map(|step| &step.resource).any(|Resource { id, maker, .. }| {
        matches!(maker, None | Some(Maker::Marked { .. }))
            && tagged.contains(id)
            && !owned.contains(id)
    })
}

/// Returns the plan's changes to resources that Terraform or CloudFormation created. They include
/// the changes that lbctl has stopped making because another tool kept reverting them.
fn changes_to_declared_resources<C: CloudCall>(
    plan: &Plan<C>,
) -> BTreeMap<&Owner, Vec<(&Resource, &Change)>> {
    let steps = plan.steps.iter().filter(|step| step.is_pending() && step.action.is_some());
    let written = steps.filter(|step| step.verb != Verb::Delete).flat_map(|step| {
        step.changes.iter().map(move |change| (&step.owner, &step.resource, change))
    });
    let contested = plan.sections.iter().flat_map(|(owner, section)| {
        let findings = section.findings.iter().filter(|finding| finding.code == Code::Contested);
        findings.filter_map(move |finding| {
            Some((owner, &*finding.resource, finding.change.as_deref()?))
        })
    });
    let mut changes = BTreeMap::<_, Vec<_>>::new();
    for (owner, resource, change) in written.chain(contested) {
        let is_declared =
            matches!(resource.maker, Some(Maker::Terraform { .. } | Maker::CloudFormation { .. }));
        if is_declared && change.field.kind != FieldKind::Target {
            changes.entry(owner).or_default().push((resource, change));
        }
    }
    changes
}

fn drifts<'a>(
    changes: Vec<(&'a Resource, &Change)>,
    before: &IdIndex<'_>,
    after: &IdIndex<'_>,
) -> Vec<Drift<'a>> {
    let mut drifts = BTreeMap::new();
    for (resource, change) in changes {
        // A change that undoes what lbctl had set brings the resource closer to its code.
        let is_restored = |id: &str| {
            change.last_applied.is_some()
                && !after.of(id).iter().any(|(_, entry)| entry.claims.contains_key(&change.field))
        };
        let is_owned = |id: &str| after.of(id).iter().any(|(_, entry)| entry.ownership.is_owned());
        // Only lbctl writes its ownership tags, and it wrote the cluster's tag on what it owned. So the
        // code that made the resource would not put them back.
        let is_own_tag = |id: &str| {
            let Field { kind: FieldKind::Tag, name } = &change.field else { return false };
            let was_owned = before.of(id).iter().any(|(_, entry)| entry.ownership.is_owned());
            tags::OWNERSHIP.contains(&&**name)
                || (was_owned && name.starts_with(tags::KUBERNETES_CLUSTER_PREFIX))
        };
        if let Some(id) =
            resource.id.as_deref().filter(|id| !is_owned(id) && !is_restored(id) && !is_own_tag(id))
        {
            let drift = drifts.entry(id).or_insert_with(|| Drift { resource, changes: Vec::new() });
            drift.changes.push(change.clone());
        }
    }
    drifts.into_values().collect()
}
