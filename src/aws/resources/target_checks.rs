//! Warns of what a Service's targets mean for its traffic, by their zones, their number and their health.

use std::collections::{BTreeMap, BTreeSet};

use super::resolved::ResolvedLoadBalancer;
use crate::{
    aws::{
        context::Context,
        model::{
            CROSS_ZONE, DNS_FAILOVER_COUNT, Health, Host, Selection, Spec, Target, TargetDetails,
            Targets, VpcId, list_targets,
        },
    },
    engine::Output,
    model::{Code, Finding, Resource},
};

/// These are AWS's default quotas. An account may have higher ones, so passing them only warns.
const TARGETS_IN_A_TARGET_GROUP: usize = 1000;
const TARGETS_ON_A_LOAD_BALANCER: usize = 3000;
/// With cross-zone load balancing, every target counts in every zone.
pub const TARGETS_IN_A_ZONE: usize = 500;

/// The targets of one target group before and after the plan.
pub struct PlannedTargets<'p> {
    pub target_group: &'p Resource,
    pub selection: &'p Selection,
    pub observed: &'p Targets,
    /// This many targets are registered afterwards, other people's included.
    pub count_after: usize,
    pub adds_targets: bool,
    /// This is present if the target group overrides the load balancer's cross-zone setting.
    pub is_cross_zone: Option<bool>,
    /// This is true if the plan deregisters every target that is healthy.
    pub removes_all_healthy: bool,
}

/// Returns a target's zone. The subnets are read only if its node does not tell.
fn zone_of<'z>(
    context: &Context<'z>,
    vpc: &VpcId,
    target: &Target,
    details: &'z TargetDetails,
) -> Option<&'z str> {
    details.zone.as_deref().or_else(|| {
        let Host::Ip(address) = target.host else { return None };
        let mut subnets = context.observed.subnets().iter();
        subnets
            .find(|subnet| subnet.vpc == *vpc && subnet.contains(address))
            .map(|subnet| &*subnet.zone)
    })
}

/// AWS registers a target in a zone that the load balancer lacks, and never sends it traffic.
pub fn warn_of_other_zones(
    context: &Context<'_>,
    load_balancer: &ResolvedLoadBalancer,
    planned: &PlannedTargets<'_>,
    output: &mut Output,
) {
    let ResolvedLoadBalancer { before, after, .. } = load_balancer;
    let mut by_zone = BTreeMap::<&str, Vec<&Target>>::new();
    for (target, details) in &planned.selection.wanted {
        let is_in_use =
            planned.observed.get(target).is_some_and(|health| *health != Health::Unused);
        if (!is_in_use || before.zones != after.zones)
            && let Some(zone) = zone_of(context, &after.vpc, target, details)
            && !after.zones.contains_key(zone)
        {
            by_zone.entry(zone).or_default().push(target);
        }
    }
    for (zone, targets) in by_zone {
        let message = format!(
            "the load balancer has no subnet in {zone}, so AWS sends no traffic to {}",
            list_targets(&targets)
        );
        let remedy = format!(
            "give the load balancer a subnet in {zone}, or keep the Service's pods and nodes out of that zone"
        );
        output.report(Finding::warning(
            Code::ZoneNotEnabled,
            planned.target_group,
            message,
            remedy,
        ));
    }
}

pub fn warn_of_last_healthy(planned: &PlannedTargets<'_>, output: &mut Output) {
    if planned.removes_all_healthy && !planned.adds_targets {
        let message =
            "this deregisters its last healthy targets, and the Service has no others to register";
        let remedy = "if the Service should still get traffic, check that its pods or nodes are \
                      ready; `lbctl status` says why they are not";
        output.report(Finding::warning(
            Code::LastHealthyTargets,
            planned.target_group,
            message,
            remedy,
        ));
    }
}

/// AWS takes a zone out of the DNS name for every listener, if one target group has no healthy target there.
pub fn warn_of_shared_zones(
    context: &Context<'_>,
    load_balancer: &ResolvedLoadBalancer,
    spec: &Spec,
    planned: &PlannedTargets<'_>,
    output: &mut Output,
) {
    let ResolvedLoadBalancer { managed, after, .. } = load_balancer;
    let wanted = &planned.selection.wanted;
    if managed.is_new()
        || planned.is_cross_zone == Some(true)
        || wanted.is_empty()
        || planned.count_after > wanted.len()
        || context
            .observed
            .listeners(&after.arn)
            .iter()
            .all(|listener| spec.ports.contains_key(&listener.port))
    {
        return;
    }
    let served: Option<BTreeSet<&str>> = wanted
        .iter()
        .map(|(target, details)| zone_of(context, &after.vpc, target, details))
        .collect();
    let empty = Vec::from_iter(
        after
            .zones
            .keys()
            .filter(|zone| served.as_ref().is_some_and(|served| !served.contains(zone.as_str()))),
    );
    let is_exempt = || {
        let stated = spec
            .ports
            .values()
            .flat_map(|port| port.backends())
            .filter_map(|backend| backend.attributes.get(DNS_FAILOVER_COUNT));
        let observed = planned.target_group.id.iter().filter_map(|id| {
            context.observed.attributes(&id.as_str().into()).get(DNS_FAILOVER_COUNT)
        });
        stated.chain(observed).any(|count| count == "off")
    };
    if empty.is_empty()
        || planned.is_cross_zone.unwrap_or_else(|| is_cross_zone(context, load_balancer))
        || is_exempt()
    {
        return;
    }
    let message = format!(
        "it has no target in {}, so AWS takes that zone out of the DNS name of {}, for the other listeners too",
        crate::model::join(empty),
        load_balancer.name()
    );
    let remedy = format!(
        "run a pod in each zone, or add {CROSS_ZONE}=true to the annotation aws-load-balancer-target-group-attributes"
    );
    output.report(Finding::warning(Code::ZoneLeavesDns, planned.target_group, message, remedy));
}

/// Counts the targets of the Service's target groups. Those of other target groups are not read.
pub fn warn_of_quotas(
    context: &Context<'_>,
    load_balancer: &ResolvedLoadBalancer,
    target_groups: &[PlannedTargets<'_>],
    output: &mut Output,
) {
    let total: usize = target_groups.iter().map(|planned| planned.count_after).sum();
    if total <= TARGETS_IN_A_ZONE || !target_groups.iter().any(|planned| planned.adds_targets) {
        return;
    }
    let mut warn = |resource: &Resource, count: usize, quota: usize, scope: &str| {
        if count > quota {
            let message = format!(
                "it would have {count} targets{scope}, and AWS's default quota is {quota}; AWS refuses those above the account's quota"
            );
            let remedy = "ask AWS to raise the quota, or use fewer ports or instance targets";
            output.report(Finding::warning(Code::Quota, resource, message, remedy));
        }
    };
    let resource = &load_balancer.managed.resource;
    warn(resource, total, TARGETS_ON_A_LOAD_BALANCER, "");
    let (mut in_every_zone, mut by_zone) = (0, BTreeMap::<&str, usize>::new());
    let zones: BTreeSet<&str> = load_balancer.after.zones.keys().map(String::as_str).collect();
    for planned in target_groups {
        warn(planned.target_group, planned.count_after, TARGETS_IN_A_TARGET_GROUP, "");
        if planned.is_cross_zone.unwrap_or_else(|| is_cross_zone(context, load_balancer)) {
            in_every_zone += planned.count_after;
            continue;
        }
        for (target, details) in &planned.selection.wanted {
            if let Some(zone) = zone_of(context, &load_balancer.after.vpc, target, details)
                .and_then(|zone| zones.get(zone))
            {
                *by_zone.entry(zone).or_default() += 1;
            }
        }
    }
    warn(resource, in_every_zone, TARGETS_IN_A_ZONE, " with cross-zone load balancing");
    for (zone, count) in by_zone {
        warn(resource, count + in_every_zone, TARGETS_IN_A_ZONE, &format!(" in {zone}"));
    }
}

/// Returns whether the load balancer has cross-zone load balancing once the plan is applied.
pub fn is_cross_zone(context: &Context<'_>, load_balancer: &ResolvedLoadBalancer) -> bool {
    let stated = context.spec().and_then(|spec| spec.attributes.get(CROSS_ZONE));
    let observed = || {
        let exists = !load_balancer.managed.is_new();
        exists.then(|| context.observed.attributes(&load_balancer.before.arn).get(CROSS_ZONE))?
    };
    stated.or_else(observed).is_some_and(|value| value == "true")
}
