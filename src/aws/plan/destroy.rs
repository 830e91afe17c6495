//! Plans what deleting a Service does. What lbctl created is deleted, what it changed is put back, and
//! what others still use stays.

use std::collections::BTreeSet;

use super::remove;
use crate::{
    aws::{
        context::{Context, PlanResult},
        model::{Barrier, Draft, LoadBalancer},
        resources::{
            load_balancer,
            load_balancer::LoadBalancerRemoval,
            ownership, recorded,
            resolved::{ListenerUpdate, ListenerUpdates, RemovalScope},
            security_group,
            security_group::backend,
            tagging,
        },
        spec,
    },
    engine::{ManagedResource, ResourceGraph, Verb},
    ledger::{Edit, OnDelete, Ownership},
    model::{Key, ServiceId},
};

pub fn plan(
    context: &Context<'_>,
    id: &ServiceId,
    graph: &mut ResourceGraph,
    draft: &mut Draft,
) -> PlanResult {
    if context.record.is_empty() {
        return backend::pending_creation(context)
            .map_or(Ok(()), |waiting| Err(waiting.blocking().into()));
    }
    // The annotation works even on a Service that is being deleted already.
    let asks_to_retain = context
        .service()
        .map_or(Ok(false), |service| spec::retains(service, &context.request.objects))?;
    recorded::prefetch(context);
    let found = recorded::load_balancer(context);
    context.observed.require_complete()?;
    let (entry, resource) =
        (context.record.load_balancer(), recorded::load_balancer_resource(context, found));
    draft.output.section.load_balancer = entry.is_some().then(|| resource.clone());
    if let Some(waiting) =
        recorded::pending_creation(context, found).or_else(|| backend::pending_creation(context))
    {
        return Err(waiting.blocking().into());
    }
    let retains = ownership::check_deletable(context, id, &mut draft.output)?
        || entry.is_some_and(|entry| {
            entry.ownership == Ownership::Created(OnDelete::Retain)
                || (asks_to_retain && entry.ownership.is_owned())
        });

    // The Service needs nothing any more.
    graph.finish_resolving();
    remove::record_seen(context, graph, draft);
    let scope = RemovalScope {
        graph,
        load_balancer: found,
        attached: BTreeSet::new(),
        deleted_by: None,
        is_destroy: true,
        retains,
    };
    let stays = if let Some((entry, found)) = entry.zip(found) {
        let managed =
            ManagedResource::existing(&Key::load_balancer(), entry.clone(), resource.clone());
        remove_with_load_balancer(context, &managed, found, scope, draft)?
    } else {
        remove::unneeded(context, &scope, ListenerUpdates::new(), draft)?;
        false
    };
    // The record goes last, so that a run which is cut off before that is run again.
    let (verb, reason) =
        if stays { (Verb::Release, "it stays") } else { (Verb::Record, "is gone") };
    draft
        .final_step(verb, &resource, reason)
        .awaits([Barrier::ClusterCleanedUp])
        .result(Edit::Clear)
        .add();
    Ok(())
}

/// Returns whether the load balancer stays.
fn remove_with_load_balancer(
    context: &Context<'_>,
    managed: &ManagedResource,
    found: &LoadBalancer,
    mut scope: RemovalScope<'_>,
    draft: &mut Draft,
) -> PlanResult<bool> {
    let removal = load_balancer::remove(context, managed, found, scope.retains, draft)?;
    if let LoadBalancerRemoval::Deleted { by, orphaned_security_groups } = removal {
        scope.deleted_by = Some(by);
        let listeners = context.observed.listeners(&found.arn).iter();
        remove::unneeded(
            context,
            &scope,
            listeners.map(|listener| (listener.port, ListenerUpdate::deleted_by(by))).collect(),
            draft,
        )?;
        for orphan in orphaned_security_groups {
            security_group::remove(context, &orphan.key, &orphan.entry, &scope, draft)?;
        }
        return Ok(false);
    }
    scope.attached.clone_from(&found.security_groups);
    remove::unneeded(context, &scope, ListenerUpdates::new(), draft)?;
    if matches!(removal, LoadBalancerRemoval::Restored) {
        // The cluster's tag tells others that this cluster is here, so it goes after all the rest.
        let left = draft.final_step(Verb::Record, &managed.resource, "is left").add();
        draft.running_after([left], |draft| {
            tagging::restore(context, managed, context.observed.tags(&found.arn), draft)
        });
    }
    draft
        .final_step(Verb::Record, &managed.resource, "is no longer used")
        .completes([Barrier::Unused(found.arn.clone())])
        .add();
    Ok(true)
}
