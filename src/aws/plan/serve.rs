//! Plans a Service that is to be served: makes AWS as the Service asks.

use super::{
    diff,
    diff::{PortDiff, ServiceDiff},
    record, remove, resolve,
};
use crate::{
    aws::{
        context::{Context, PlanResult, attempt},
        model::{Draft, Spec, VpcId},
        observe::NotRead,
        resources::{
            listener, load_balancer,
            node_rules::retained,
            ownership, recorded,
            resolved::{
                FrontendKind, FrontendSecurityGroup, ListenerUpdates, RemovalScope,
                ResolvedLoadBalancer,
            },
            security_group::{ingress, own},
            target_group,
        },
    },
    engine::{Exposure, ResourceGraph},
    k8s::objects::Service,
    model::Kind,
};

/// `spec` is absent if the Service cannot be read. Returns the VPC in which the Service needs the
/// cluster's backend security group, if it needs that.
pub fn plan(
    context: &Context<'_>,
    service: &Service,
    spec: Option<&Spec>,
    graph: &mut ResourceGraph,
    draft: &mut Draft,
) -> Result<Option<VpcId>, NotRead> {
    let served = match spec {
        Some(spec) => attempt(context.observed, draft, |draft| {
            as_specified(context, service, spec, graph, draft)
        })?,
        None => Err(Exposure::None),
    };
    served.or_else(|exposure| {
        graph.block(graph.root(), exposure);
        follow_unresolved(context, graph, draft)?;
        record::mark_unapplied(context, draft);
        Ok(None)
    })
}

fn as_specified(
    context: &Context<'_>,
    service: &Service,
    spec: &Spec,
    graph: &mut ResourceGraph,
    draft: &mut Draft,
) -> PlanResult<Option<VpcId>> {
    let resolved = resolve::service(context, service, spec, graph, &mut draft.output)?;
    let diff = diff::service(context, spec, &resolved, graph, &mut draft.output)?;

    let load_balancer = &resolved.load_balancer;
    record::entries(context, load_balancer, &diff, graph, None, draft);
    let listener_updates = create_and_update(context, spec, load_balancer, &diff, graph, draft);
    draft.record_claims();
    follow_unresolved(context, graph, draft)?;
    if let Some(ingress) = &diff.ingress {
        ingress::steps(context, ingress, true, draft);
    }
    remove_unneeded(context, load_balancer, graph, listener_updates, draft)?;
    load_balancer::final_steps(context, load_balancer, draft);

    if draft.output.is_complete() {
        // Targets that lbctl does not know, or has not claimed, may need the retained rules.
        let mut target_groups = diff.ports.iter().flat_map(|port| &port.target_groups);
        if target_groups.all(|target_group| target_group.knows_all_targets) {
            retained::drop_for_served(context, &service.id, &load_balancer.managed, draft);
        }
        record::mark_applied(context, spec, draft);
    } else {
        record::mark_unapplied(context, draft);
    }
    Ok(load_balancer.security_groups.needs_backend.then(|| load_balancer.after.vpc.clone()))
}

/// Adds the steps of each resource after those of the resources that it needs.
fn create_and_update(
    context: &Context<'_>,
    spec: &Spec,
    load_balancer: &ResolvedLoadBalancer,
    diff: &ServiceDiff<'_>,
    graph: &ResourceGraph,
    draft: &mut Draft,
) -> ListenerUpdates {
    if let Some(FrontendSecurityGroup { managed, kind: FrontendKind::Own }) =
        &load_balancer.security_groups.frontend
    {
        own::steps(context, managed, &load_balancer.after.vpc, &spec.tags, draft);
    }
    let ready = draft.creations_needed_by(&load_balancer.managed.key, graph);
    let has_addresses =
        load_balancer::steps(context, spec, load_balancer, &diff.load_balancer, ready, draft);
    let mut updates = ListenerUpdates::new();
    for PortDiff { resolved, listener, target_groups } in &diff.ports {
        let mut ready = Vec::from_iter(has_addresses);
        for target_group in target_groups {
            ready.extend(target_group::steps(context, spec, load_balancer, target_group, draft));
        }
        ready.extend(draft.creations_needed_by(&resolved.listener.managed.key, graph));
        let update = listener::steps(context, spec, listener, ready, draft);
        updates.extend(update.map(|update| (resolved.listener.port, update)));
    }
    updates
}

/// Keeps the targets up to date in each target group that stays without having been resolved.
fn follow_unresolved(
    context: &Context<'_>,
    graph: &mut ResourceGraph,
    draft: &mut Draft,
) -> Result<(), NotRead> {
    context.observed.for_each(
        graph.unresolved(context.record, Kind::TargetGroup),
        |(key, entry)| {
            let follow = |draft: &mut Draft| {
                target_group::follow_endpoints(context, key, entry, graph.exposure(), draft)
            };
            if let (Err(exposure), Some(node)) =
                (attempt(context.observed, draft, follow)?, graph.find(key))
            {
                graph.block(node, exposure);
            }
            Ok(())
        },
    )
}

fn remove_unneeded(
    context: &Context<'_>,
    resolved: &ResolvedLoadBalancer,
    graph: &ResourceGraph,
    listener_updates: ListenerUpdates,
    draft: &mut Draft,
) -> PlanResult {
    if graph.unneeded(context.record).is_empty() {
        return Ok(());
    }
    let load_balancer = (!resolved.managed.is_new()).then_some(&resolved.before);
    // A target group depends on nothing. If this plan sends its create again, that finds it.
    let entries = context
        .record
        .resources
        .iter()
        .filter(|(key, _)| !(key.kind == Kind::TargetGroup && graph.is_resolved(key)));
    if let Some(waiting) = recorded::pending_creation_among(context, load_balancer, entries) {
        draft.output.postpone(waiting);
        return Ok(());
    }
    ownership::warn_of_unconfirmed_deletes(context, graph, &mut draft.output)?;
    remove::record_seen(context, graph, draft);
    let attached = resolved.after.security_groups.clone();
    let scope = RemovalScope {
        graph,
        load_balancer,
        attached,
        deleted_by: None,
        is_destroy: false,
        retains: false,
    };
    remove::unneeded(context, &scope, listener_updates, draft)
}
