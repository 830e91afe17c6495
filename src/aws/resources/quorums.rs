//! Works out which new targets have to be healthy before old ones lose their traffic.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    aws::{
        context::Context,
        model::{Health, Host, Quorum, Target, Targets, VpcId},
        spec,
    },
    k8s::objects::Objects,
    ledger::TargetSource,
};

/// Returns the quorum for all of a target group's `targets`. Without a `target_source`, someone else
/// registers them.
pub fn of_target_group(
    target_source: Option<&TargetSource>,
    targets: &BTreeSet<Target>,
    objects: &Objects,
) -> Quorum {
    let expected = target_source
        .and_then(|source| spec::expected_healthy(source, targets.iter().cloned(), objects));
    let has_instances = targets.iter().any(|target| matches!(target.host, Host::Instance(_)));
    Quorum {
        zone: None,
        allows_unhealthy: expected.is_none() && has_instances,
        targets: expected.unwrap_or_else(|| targets.clone()),
        serving_before: None,
    }
}

/// Returns the part of a quorum that is in each of these zones, given how many targets serve
/// there before the change.
pub fn in_zones(
    context: &Context<'_>,
    vpc: &VpcId,
    whole: &Quorum,
    serving_before: &BTreeMap<String, usize>,
) -> Vec<Quorum> {
    let mut by_zone = by_zone(context, vpc, &whole.targets);
    let in_zone = |(zone, count): (&String, &usize)| Quorum {
        zone: Some(zone.clone()),
        targets: by_zone.remove(zone).unwrap_or_default().into_iter().cloned().collect(),
        allows_unhealthy: whole.allows_unhealthy,
        serving_before: whole.serving_before.map(|_| *count),
    };
    serving_before.iter().map(in_zone).collect()
}

/// Returns the targets that get traffic, or will as soon as AWS has checked them.
pub fn serving(targets: &Targets) -> impl Iterator<Item = &Target> {
    let serves = |health: &Health| matches!(health, Health::Healthy | Health::Initial);
    targets.iter().filter(move |(_, health)| serves(health)).map(|(target, _)| target)
}

pub fn count_by_zone<'t>(
    context: &Context<'_>,
    vpc: &VpcId,
    targets: impl IntoIterator<Item = &'t Target>,
) -> BTreeMap<String, usize> {
    by_zone(context, vpc, targets)
        .into_iter()
        .map(|(zone, targets)| (zone, targets.len()))
        .collect()
}

/// Leaves out the targets whose zone is not known.
fn by_zone<'t>(
    context: &Context<'_>,
    vpc: &VpcId,
    targets: impl IntoIterator<Item = &'t Target>,
) -> BTreeMap<String, Vec<&'t Target>> {
    let nodes = context.request.objects.nodes.values();
    let zones_of_nodes: BTreeMap<_, _> =
        nodes.filter_map(|node| spec::instance(node).zip(spec::zone(node))).collect();
    let mut by_zone = BTreeMap::<String, Vec<_>>::new();
    for target in targets {
        let zone = match &target.host {
            Host::Instance(instance) => zones_of_nodes.get(instance).map(|zone| &**zone),
            Host::Ip(address) => {
                let mut subnets = context.observed.subnets().iter();
                let subnet = subnets.find(|subnet| subnet.vpc == *vpc && subnet.contains(*address));
                subnet.map(|subnet| &*subnet.zone)
            }
        };
        if let Some(zone) = zone {
            by_zone.entry(zone.to_owned()).or_default().push(target);
        }
    }
    by_zone
}
