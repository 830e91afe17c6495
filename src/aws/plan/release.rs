//! Plans `lbctl release`. Only tags change, and everything goes on serving.

use crate::{
    aws::{
        context::{Context, PlanResult},
        model::{Draft, LoadBalancer},
        resources::{node_rules::retained, recorded, tagging},
    },
    engine::{ManagedResource, Verb},
    ledger::Edit,
    model::{Kind, ManagedKind, ServiceId},
};

pub fn plan(context: &Context<'_>, id: &ServiceId, draft: &mut Draft) -> PlanResult {
    if context.record.is_empty() {
        return Ok(());
    }
    recorded::prefetch(context);
    let load_balancer = recorded::load_balancer(context);
    context.observed.require_complete()?;
    let resource = recorded::load_balancer_resource(context, load_balancer);
    draft.output.section.load_balancer = Some(resource.clone());
    if let Some(waiting) = recorded::pending_creation(context, load_balancer) {
        return Err(waiting.blocking().into());
    }
    for (key, entry) in &context.record.resources {
        let Some((managed, tags)) = recorded::find_with_tags(context, key, entry, load_balancer)
        else {
            continue;
        };
        if !managed.is_owned() {
            tagging::restore(context, &managed, tags, draft);
        } else if managed.is_created()
            && is_unused(context, &managed, load_balancer)
            && context.identity.owns(tags)
        {
            // A run that was cut off created it, and without tags nobody would ever find it.
            tagging::orphan(context, &managed, tags, draft);
        } else {
            tagging::disown(context, &managed, tags, draft);
        }
        if key.kind == Kind::LoadBalancer && managed.is_owned() {
            // Only the load balancer's tags can tell a release that was cut off from tags that were
            // stripped. So they change before those of any other resource.
            let released = draft.final_step(Verb::Record, &resource, "has no ownership tags").add();
            draft.continue_after(released);
        }
    }
    if load_balancer.is_some() {
        retained::retain(context, id, &resource, draft);
    }
    draft
        .final_step(Verb::Release, &resource, "it stays, and goes on serving")
        .result(Edit::Clear)
        .add();
    Ok(())
}

fn is_unused(
    context: &Context<'_>,
    managed: &ManagedResource,
    load_balancer: Option<&LoadBalancer>,
) -> bool {
    match managed.key.managed_kind() {
        Some(ManagedKind::TargetGroup) => context
            .observed
            .target_group(&managed.arn())
            .is_some_and(|found| found.load_balancer.is_none()),
        Some(ManagedKind::SecurityGroup) => load_balancer.is_none_or(|load_balancer| {
            !load_balancer.security_groups.contains(&managed.security_group_id())
        }),
        Some(ManagedKind::LoadBalancer | ManagedKind::Listener) | None => false,
    }
}
