//! Removes the resources that the record has and that the resource graph no longer needs.

use crate::{
    aws::{
        context::{Context, PlanResult},
        model::Draft,
        resources::{
            listener, recorded,
            resolved::{ListenerUpdates, RemovalScope},
            security_group, target_group,
        },
    },
    engine::{ResourceGraph, Verb},
    ledger::Edit,
    model::ManagedKind,
};

/// Removes each resource before those that it needed. `listener_updates` has the steps that point
/// listeners which stay at other target groups.
pub fn unneeded(
    context: &Context<'_>,
    scope: &RemovalScope<'_>,
    mut listener_updates: ListenerUpdates,
    draft: &mut Draft,
) -> PlanResult {
    for (key, entry) in scope.graph.unneeded(context.record) {
        match key.managed_kind() {
            Some(ManagedKind::Listener) => {
                listener::remove(context, key, entry, scope, &mut listener_updates, draft)?
            }
            Some(ManagedKind::TargetGroup) => {
                target_group::remove(context, key, entry, scope, &listener_updates, draft)?
            }
            Some(ManagedKind::SecurityGroup) => {
                security_group::remove(context, key, entry, scope, draft)?
            }
            // What happens to the load balancer is decided first, because the scope depends on it.
            Some(ManagedKind::LoadBalancer) | None => {}
        }
    }
    Ok(())
}

/// Records that AWS has shown the recently created resources that are about to be removed. Otherwise a
/// run that is cut off after a delete would leave the next run waiting for the resource to appear.
pub fn record_seen(context: &Context<'_>, graph: &ResourceGraph, draft: &mut Draft) {
    let recent = graph
        .unneeded(context.record)
        .into_iter()
        .filter(|(_, entry)| recorded::may_be_invisible(context, entry));
    let edits: Vec<_> = recent.map(|(key, _)| Edit::Seen(key.clone())).collect();
    if !edits.is_empty() {
        let step =
            draft.step(Verb::Record, &context.subject(), "has been seen").results(edits).add();
        draft.continue_after(step);
    }
}
