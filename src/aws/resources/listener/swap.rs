//! Moves a listener to other target groups without a gap.
//!
//! AWS checks the health only of target groups that a listener uses. So a new target group is first
//! attached with no share of the traffic, and gets its share once one of its targets is healthy.

use super::{settings::SettingWrite, weighted::WeightedTargetGroup};
use crate::{
    aws::{
        context::{Context, PlanResult},
        model::{
            Arn, Condition, Draft, Listener, ListenerSettings, Protocol, StepBuilder,
            TargetGroupShape, Write,
        },
        resources::{
            forward,
            resolved::{ResolvedListener, ResolvedLoadBalancer},
            sharing,
        },
        spec,
    },
    engine::{ManagedResource, StepId, Timeout, Verb},
    ledger::Claim,
    model::{Change, Code, Finding, Kind, Resource, tags},
};

/// A listener can forward to at most this many target groups.
const MOST_TARGET_GROUPS: usize = 5;

/// How a listener gets from its target groups to others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Swap {
    /// Nothing serves today, or no target group gets traffic for the first time.
    Immediate,
    /// AWS cannot hold old and new on one listener, so traffic goes to targets of unknown health.
    Disruptive,
    WhenHealthy,
}

/// Returns the target groups that get traffic for the first time.
fn incoming<'t>(
    listener: &Listener,
    target_groups: &'t [WeightedTargetGroup],
) -> Vec<&'t WeightedTargetGroup> {
    let has_no_traffic = |arn| listener.settings.forward.get(arn).is_none_or(|weight| *weight == 0);
    target_groups
        .iter()
        .filter(|target_group| target_group.weight > 0 && has_no_traffic(&target_group.arn))
        .collect()
}

fn unattached<'t>(
    listener: &Listener,
    target_groups: &'t [WeightedTargetGroup],
) -> Vec<&'t WeightedTargetGroup> {
    let mut unattached = incoming(listener, target_groups);
    unattached.retain(|target_group| !listener.settings.forward.contains_key(&target_group.arn));
    unattached
}

fn with_traffic(listener: &Listener) -> impl Iterator<Item = &Arn> {
    listener.settings.forward.iter().filter(|(_, weight)| **weight > 0).map(|(arn, _)| arn)
}

pub fn diff(
    context: &Context<'_>,
    load_balancer: &ResolvedLoadBalancer,
    resolved: &ResolvedListener<'_>,
    listener: &Listener,
    target_groups: &[WeightedTargetGroup],
) -> PlanResult<Swap> {
    for outgoing in with_traffic(listener)
        .filter(|arn| target_groups.iter().all(|target_group| target_group.arn != **arn))
    {
        check_cuts_off_nobody(context, resolved, outgoing)?;
    }
    // Every target group is asked about, so that their targets are read in one round of calls.
    let serves = with_traffic(listener).filter(|arn| may_serve(context, arn)).count() > 0;
    let incoming = incoming(listener, target_groups);
    // An adoption moves no traffic, so what would stand in the way of the move does not block it.
    if !serves || incoming.is_empty() || context.adoption.is_some() {
        return Ok(Swap::Immediate);
    }
    let resource = &resolved.managed.resource;
    if load_balancer.moves() {
        let message = "its target group and its load balancer's security groups or subnets cannot change at once without a gap";
        let remedy = "make one of the two edits, apply it, then make the other";
        return Err(Finding::blocker(Code::InUse, resource, message, remedy).into());
    }
    if let Some(empty) = incoming.iter().find(|target_group| target_group.serving.is_empty()) {
        let message = format!(
            "{} would have no targets, so the old target group goes on serving",
            empty.name
        );
        let remedy = "give it endpoints; with -f, include the Nodes and EndpointSlices";
        return Err(Finding::blocker(Code::TargetsUnknown, resource, message, remedy).into());
    }
    Ok(if can_attach(context, &listener.settings, &unattached(listener, target_groups)) {
        Swap::WhenHealthy
    } else {
        Swap::Disruptive
    })
}

/// Another cluster's targets would lose their traffic with the target group that they are in.
fn check_cuts_off_nobody(
    context: &Context<'_>,
    listener: &ResolvedListener<'_>,
    outgoing: &Arn,
) -> PlanResult {
    let is_previous_owners =
        listener.previous_owner.is_some() && context.is_used_by_other_service(outgoing);
    let is_lbctls = context.entry_with_id(outgoing).is_some()
        || context.observed.tags(outgoing).contains_key(tags::CLUSTER);
    let foreign = sharing::foreign_targets(context, outgoing);
    if !is_lbctls || is_previous_owners || foreign.is_empty() {
        return Ok(());
    }
    let message = format!(
        "another target group in its place would cut off {}",
        sharing::list_targets(&foreign)
    );
    let remedy = "have whoever registered those targets leave first, or undo the edit";
    Err(Finding::blocker(
        Code::InUse,
        &context.elb_resource(Kind::TargetGroup, outgoing),
        message,
        remedy,
    )
    .into())
}

/// Targets that fail now, or have yet to be registered, may serve before the swap is done.
fn may_serve(context: &Context<'_>, target_group: &Arn) -> bool {
    let role = context.entry_with_id(target_group).and_then(|entry| entry.role.as_ref());
    let selection =
        role.and_then(|role| spec::select(&role.target_source, &context.request.objects));
    sharing::registered(context.observed.targets(target_group)).next().is_some()
        || selection.is_some_and(|selection| !selection.wanted.is_empty())
}

fn can_attach(
    context: &Context<'_>,
    listener: &ListenerSettings,
    new: &[&WeightedTargetGroup],
) -> bool {
    let old: Vec<_> =
        listener.forward.keys().filter_map(|arn| context.observed.target_group(arn)).collect();
    let fits = |new: &TargetGroupShape| {
        listener.protocol.forwards_to(new.protocol)
            && old.iter().all(|old| old.shape.family == new.family)
            && (listener.protocol != Protocol::Tls
                || old.iter().all(|old| old.shape.protocol == new.protocol))
    };
    new.iter().all(|new| fits(&new.shape))
        && listener.forward.len() + new.len() <= MOST_TARGET_GROUPS
}

/// Adds the steps of [`Swap::WhenHealthy`] that come before the listener gets its final forward action,
/// and returns those that this has to wait for.
pub fn steps(
    context: &Context<'_>,
    managed: &ManagedResource,
    listener: &Listener,
    target_groups: &[WeightedTargetGroup],
    forward: &SettingWrite,
    mut ready: Vec<StepId>,
    draft: &mut Draft,
) -> Vec<StepId> {
    let unattached = unattached(listener, target_groups);
    if !unattached.is_empty() {
        ready = vec![attach(managed, listener, &unattached, forward, draft).after(ready).add()];
    }
    let await_healthy = |WeightedTargetGroup { arn, name, serving, .. }: &WeightedTargetGroup| {
        draft
            .step(
                Verb::Wait,
                &Resource::new(Kind::TargetGroup, name),
                "until a target is healthy; the old target group serves meanwhile",
            )
            .after(ready.clone())
            .timeout(Timeout::FailAfter { seconds: context.config.timeouts.health })
            .call(Condition::Healthy { target_group: arn.clone(), among: serving.clone() })
            .add()
    };
    incoming(listener, target_groups).into_iter().map(await_healthy).collect()
}

fn attach<'d>(
    managed: &ManagedResource,
    listener: &Listener,
    new: &[&WeightedTargetGroup],
    forward: &SettingWrite,
    draft: &'d mut Draft,
) -> StepBuilder<'d> {
    let mut settings = listener.settings.clone();
    settings.forward.extend(new.iter().map(|target_group| (target_group.arn.clone(), 0)));
    let text = forward::to_text(
        forward::of_listener(listener)
            .chain(new.iter().map(|target_group| (&*target_group.name, 0))),
    );
    let with_both = SettingWrite {
        claim: forward.claim.clone().map(|claim| Claim { value: text.clone(), ..claim }),
        change: Change { desired: Some(text), ..forward.change.clone() },
        ..forward.clone()
    };
    draft
        .step(Verb::Update, &managed.resource, "attaches the new target group, with no traffic")
        .writing(&managed.key, &[with_both])
        .call(Write::ModifyListener { listener: managed.arn(), settings })
}
