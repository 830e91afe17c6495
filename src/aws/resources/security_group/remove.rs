//! Plans what happens to a security group that a Service no longer needs.

use std::collections::BTreeSet;

use super::{ingress, own, usage};
use crate::{
    aws::{
        context::{Context, PlanResult},
        model::{Barrier, Draft, SecurityGroup},
        resources::{
            draining::UnusedWait, entries, ownership, recorded, resolved::RemovalScope, tagging,
        },
    },
    engine::{ManagedResource, StepId, Verb, ownership::Removal},
    ledger::{Entry, Unused},
    model::{Finding, Key, Severity},
};

pub fn remove(
    context: &Context<'_>,
    key: &Key,
    entry: &Entry,
    scope: &RemovalScope<'_>,
    draft: &mut Draft,
) -> PlanResult {
    let Some(security_group) = recorded::security_group(context, entry) else {
        entries::forget(key, entry, draft).after(scope.deleted_by).add();
        return Ok(());
    };
    let managed = ManagedResource::existing(
        key,
        entry.clone(),
        context.security_group_resource(security_group),
    );
    ownership::check_not_transferred(context, &managed, &security_group.tags)?;
    let unused = await_unused(context, &managed, scope, draft);
    draft.running_after(scope.deleted_by.or(unused), |draft| {
        steps(context, &managed, security_group, scope, draft)
    });
    Ok(())
}

/// A load balancer goes on using a security group for a while after it has been given others.
fn await_unused(
    context: &Context<'_>,
    managed: &ManagedResource,
    scope: &RemovalScope<'_>,
    draft: &mut Draft,
) -> Option<StepId> {
    let id = managed.security_group_id();
    if scope.is_destroy || scope.attached.contains(&id) {
        return None;
    }
    let is_in_use = scope.load_balancer?.security_groups.contains(&id);
    let wait = UnusedWait {
        managed,
        unused: vec![Unused::Resource],
        shown_as: &managed.resource,
        is_in_use,
    };
    let moved = Barrier::LoadBalancerMoved(context.owner().clone());
    Some(wait.for_propagation(context, draft)?.awaits([moved]).add())
}

fn steps(
    context: &Context<'_>,
    managed: &ManagedResource,
    security_group: &SecurityGroup,
    scope: &RemovalScope<'_>,
    draft: &mut Draft,
) {
    let (tags, first) = (&security_group.tags, draft.next_step());
    let retains = scope.retains && scope.attached.contains(&security_group.id);
    match ownership::on_removal(context, managed, tags, retains, || {
        is_used(context, managed, security_group, scope)
    }) {
        Removal::Delete => {
            if let Some(finding) = usage::foreign_reference(context, security_group) {
                // The entry stays, so that a later run deletes the security group.
                let severity = if scope.is_destroy { Severity::Blocker } else { Severity::Warning };
                return draft.report(Finding { severity, ..finding });
            }
            own::delete(context, managed, scope.reason(), draft).add();
        }
        Removal::Keep if scope.is_destroy => {}
        Removal::Keep => tagging::disown(context, managed, tags, draft),
        removal @ (Removal::Orphan | Removal::Restore) => {
            // A security group that is being replaced admits clients until the load balancer has moved.
            let moved = Barrier::LoadBalancerMoved(context.owner().clone());
            let unused = draft
                .step(Verb::Record, &managed.resource, "is no longer used")
                .awaits([moved])
                .add();
            draft.running_after([unused], |draft| {
                revoke_own_rules(context, managed, scope, draft);
                if removal == Removal::Orphan {
                    tagging::orphan(context, managed, tags, draft);
                }
            });
        }
    }
    entries::forget_after(managed, first, draft).add();
}

fn is_used(
    context: &Context<'_>,
    managed: &ManagedResource,
    security_group: &SecurityGroup,
    scope: &RemovalScope<'_>,
) -> bool {
    let (id, own_load_balancer) =
        (&security_group.id, scope.load_balancer.map(|load_balancer| &load_balancer.arn));
    let is_attached_elsewhere = || usage::is_attached_elsewhere(context, id, own_load_balancer);
    if scope.attached.contains(id) {
        return true;
    }
    if !managed.is_owned() {
        return is_attached_elsewhere()
            || usage::is_named_by_other_service(context, security_group)
            || usage::foreign_reference(context, security_group).is_some();
    }
    // Listing every load balancer is worth it only where the ledger gives a reason to.
    let may_be_elsewhere = own_load_balancer.is_none()
        || context.ledger.attached_by(id).any(|owner| owner != context.owner());
    may_be_elsewhere && is_attached_elsewhere()
}

fn revoke_own_rules(
    context: &Context<'_>,
    managed: &ManagedResource,
    scope: &RemovalScope<'_>,
    draft: &mut Draft,
) {
    let remaining = if scope.deleted_by.is_some() { None } else { scope.load_balancer };
    let left_open = remaining.map(|load_balancer| {
        ingress::ports_left_open(
            context,
            managed,
            load_balancer,
            context.observed.listeners(&load_balancer.arn).iter(),
        )
    });
    let diff = ingress::diff_against(
        context,
        managed,
        &BTreeSet::new(),
        &left_open.unwrap_or_default(),
        &mut draft.output,
    );
    draft.record_claims();
    let is_replaced =
        remaining.is_some_and(|load_balancer| load_balancer.security_groups != scope.attached);
    ingress::steps(context, &diff, !is_replaced, draft);
}
