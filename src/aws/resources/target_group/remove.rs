//! Plans what happens to a target group that a Service no longer needs.

use super::{health_check, replaced};
use crate::{
    aws::{
        context::{Context, PlanResult},
        model::{Barrier, Draft, Target, TargetGroup, Write},
        resources::{
            attributes, entries, ownership, recorded,
            resolved::{ListenerUpdates, RemovalScope},
            sharing, tagging, targets,
        },
    },
    engine::{ManagedResource, StepId, Verb, ownership::Removal},
    ledger::Entry,
    model::{Code, Finding, Key, Kind, tags},
};

pub fn remove(
    context: &Context<'_>,
    key: &Key,
    entry: &Entry,
    scope: &RemovalScope<'_>,
    listener_updates: &ListenerUpdates,
    draft: &mut Draft,
) -> PlanResult {
    let port = entry.role.as_ref().map(|role| role.listener);
    let listener_updated =
        port.and_then(|port| listener_updates.get(&port)).map(|update| update.step);
    let Some(found) = recorded::target_group(context, entry) else {
        entries::forget(key, entry, draft).after(listener_updated).add();
        return Ok(());
    };
    let (tags, first) = (context.observed.tags(&found.arn), draft.next_step());
    let mut managed = ManagedResource::existing(
        key,
        entry.clone(),
        context.elb_resource(Kind::TargetGroup, &found.arn),
    );
    ownership::check_not_transferred(context, &managed, tags)?;
    let detached_by = detached_by(context, found, port, scope, listener_updates);
    let is_used =
        || !sharing::foreign_targets(context, &found.arn).is_empty() || detached_by.is_none();
    let removal = ownership::on_removal(
        context,
        &managed,
        tags,
        scope.retains && found.load_balancer.is_some(),
        is_used,
    );
    let cuts_traffic = detached_by.is_none() && cuts_traffic_when_emptied(context, found, scope);
    // If others go on using the target group, its targets still have to outlast the Service's own use.
    let own_update = port.and_then(|port| listener_updates.get(&port));
    let own_update = own_update.filter(|update| !update.target_groups.contains(&found.arn));
    let detached_by =
        detached_by.unwrap_or_else(|| Vec::from_iter(own_update.map(|update| update.step)));
    if let Some(user) = context.observed.listener_with_rule_for(found) {
        let message = format!(
            "a rule of the listener on {} forwards to it, so it stays, without this Service's targets",
            user.port
        );
        draft.report(Finding::warning(
            Code::InUse,
            &managed.resource,
            message,
            "ask the owner of the rule to change its target group or delete it",
        ));
    }

    let mut emptied_by = Vec::new();
    // Its listener goes on serving, with another target group of this Service's or of one that shares the port.
    let listeners = scope
        .load_balancer
        .into_iter()
        .flat_map(|load_balancer| context.observed.listeners(&load_balancer.arn));
    let mut own_listener =
        listeners.filter(|listener| Some(listener.port) == port && entry.ownership.is_owned());
    let had_share = scope.deleted_by.is_none()
        && (tags.contains_key(tags::TRAFFIC_PERCENT)
            || own_listener.any(|listener| sharing::is_divided(context, listener)));
    if had_share || port.is_some_and(|port| scope.graph.is_needed(&Key::listener(port))) {
        let exposure = scope.graph.exposure();
        emptied_by = replaced::drain(
            context,
            &mut managed,
            found,
            &detached_by,
            exposure,
            cuts_traffic,
            draft,
        )?;
    } else if removal != Removal::Delete {
        let registered =
            sharing::registered(context.observed.targets(&found.arn)).cloned().collect();
        let barrier = port.map(|port| Barrier::TargetsDeregistered(context.owner().clone(), port));
        let step = targets::remove(context, &managed, &found.shape.vpc, &registered, draft);
        emptied_by.extend(step.map(|step| step.disruptive(cuts_traffic).completes(barrier).add()));
    }
    match removal {
        Removal::Delete => {
            let step = draft.step(Verb::Delete, &managed.resource, scope.reason());
            step.after(emptied_by).after(detached_by).call(Write::Delete(managed.arn())).add();
        }
        Removal::Orphan => tagging::orphan(context, &managed, tags, draft),
        Removal::Keep if scope.is_destroy => {}
        Removal::Keep => tagging::disown(context, &managed, tags, draft),
        Removal::Restore => draft.running_after(emptied_by, |draft| {
            health_check::restore(context, &managed, &found.health, draft);
            attributes::restore(context, &managed, draft)
        })?,
    }
    entries::forget_after(&managed, first, draft).after(listener_updated).add();
    Ok(())
}

/// Returns whether a target group that stays on a listener would get traffic and have no targets.
fn cuts_traffic_when_emptied(
    context: &Context<'_>,
    target_group: &TargetGroup,
    scope: &RemovalScope<'_>,
) -> bool {
    let arn = &target_group.arn;
    let listeners = scope
        .load_balancer
        .into_iter()
        .flat_map(|load_balancer| context.observed.listeners(&load_balancer.arn));
    let weights = listeners.filter_map(|listener| listener.settings.forward.get(arn));
    let is_withdrawn = |target: &Target| {
        context.earlier.withdrawn_targets.contains(&(arn.clone(), target.clone()))
    };
    weights.max() != Some(&0)
        && sharing::foreign_targets(context, arn).into_iter().all(is_withdrawn)
}

/// Returns the steps after which no listener uses the target group, or `None` if one goes on using it.
fn detached_by(
    context: &Context<'_>,
    target_group: &TargetGroup,
    own_port: Option<u16>,
    scope: &RemovalScope<'_>,
    listener_updates: &ListenerUpdates,
) -> Option<Vec<StepId>> {
    let own_load_balancer = scope.load_balancer.map(|load_balancer| &load_balancer.arn);
    if target_group.load_balancer.as_ref().is_some_and(|user| Some(user) != own_load_balancer) {
        return None;
    }
    if context.observed.listener_with_rule_for(target_group).is_some() {
        return None;
    }
    let detaching = |port| {
        let update = listener_updates.get(&port)?;
        (!update.target_groups.contains(&target_group.arn)).then_some(update.step)
    };
    let listeners = own_load_balancer.into_iter().flat_map(|arn| context.observed.listeners(arn));
    let users = listeners.filter(|listener| {
        listener.settings.forward.contains_key(&target_group.arn)
            && !context.earlier.deleted.contains(&listener.arn)
    });
    users
        .map(|listener| detaching(listener.port))
        .chain(own_port.and_then(detaching).map(Some))
        .collect()
}
