//! Empties a target group whose listener forwards to another, without cutting a connection.

use super::unresolved;
use crate::{
    aws::{
        context::{Context, PlanResult, attempt},
        model::{Draft, Health, TargetGroup},
        resources::{
            draining::{self, UnusedWait},
            sharing, targets,
        },
    },
    engine::{Exposure, ManagedResource, StepId},
    ledger::Unused,
};

/// Adds the steps that end the traffic to the Service's targets in the target group, and returns the
/// last of them. `detached_by` has the steps after which its listener no longer forwards to it.
pub fn drain(
    context: &Context<'_>,
    managed: &mut ManagedResource,
    found: &TargetGroup,
    detached_by: &[StepId],
    exposure: Exposure,
    cuts_traffic: bool,
    draft: &mut Draft,
) -> PlanResult<Vec<StepId>> {
    let is_attached = found.load_balancer.is_some();
    let is_in_use = is_attached && !detached_by.is_empty();
    let observed = context.observed.targets(&found.arn);
    let mut registered = sharing::registered(observed).cloned().collect();
    let mut last = detached_by.to_vec();
    if is_in_use || (is_attached && !managed.entry.is_being_removed()) {
        // It serves until the listener has changed, which may never happen.
        let ManagedResource { key, entry, .. } = &*managed;
        let follow =
            |draft: &mut Draft| unresolved::follow_endpoints(context, key, entry, exposure, draft);
        last.extend(attempt(context.observed, draft, follow)?.unwrap_or_default());
        if let Some(followed) = draft.record_after(context.record).resources.remove(key) {
            managed.entry = followed;
        }
        registered = managed.entry.targets();
    }
    let has_targets = managed.entry.targets().iter().any(|target| registered.contains(target));
    let is_draining = observed.values().any(|health| *health == Health::Draining);
    let wait = |unused, is_in_use| UnusedWait {
        managed,
        unused: vec![unused],
        shown_as: &managed.resource,
        is_in_use,
    };
    let was_deregistered = managed.entry.unused_since.contains_key(&Unused::Targets);
    if has_targets
        && let Some(step) = wait(Unused::Resource, is_in_use).for_propagation(context, draft)
    {
        last = vec![step.after(last).add()];
    }
    if let Some(step) = targets::remove(context, managed, &found.shape.vpc, &registered, draft) {
        // A run may be cut off right after the call. The next one then knows that it has to wait.
        let begins = crate::ledger::Edit::UnusedSince(
            managed.key.clone(),
            Unused::Targets,
            Some(context.request.now),
        );
        last = vec![step.disruptive(cuts_traffic).after(last).intent(begins).add()];
    }
    if !(has_targets || is_draining || was_deregistered) {
        return Ok(last);
    }
    // AWS may not show draining targets in a target group that no listener uses, so the clock decides.
    if let Some(step) = wait(Unused::Targets, has_targets).for_deregistration_delay(context, draft)
    {
        last = vec![step.after(last).add()];
    }
    let seconds = context.config.timeouts.drain;
    Ok(vec![draining::await_drained(&found.arn, &managed.resource, seconds, last, draft)])
}
