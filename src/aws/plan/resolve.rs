//! The first pass: finds each resource that a Service needs, and adds it to the resource graph.

use crate::{
    aws::{
        context::{Context, PlanResult, attempt_diff},
        model::{Destination, ListenerSpec, Spec},
        resources::{
            listener,
            listener::Resolution,
            load_balancer, ownership,
            resolved::{ResolvedLoadBalancer, ResolvedPort, ResolvedRoute},
            target_group,
        },
    },
    engine::{NodeStatus, Output, ResourceGraph, is_placeholder},
    k8s::objects::Service,
    model::{Key, Kind, Resource},
};

/// The resources of one Service. A port that is blocked, or that went to another Service, is only in
/// the graph.
pub struct ResolvedService<'a> {
    pub load_balancer: ResolvedLoadBalancer,
    pub ports: Vec<ResolvedPort<'a>>,
}

/// Fails if the load balancer is blocked. A blocker on one port only blocks that port's node.
pub fn service<'a>(
    context: &Context<'a>,
    service: &Service,
    spec: &'a Spec,
    graph: &mut ResourceGraph,
    output: &mut Output,
) -> PlanResult<ResolvedService<'a>> {
    ownership::check_still_owned(context, &service.id)?;
    let load_balancer = load_balancer::resolve(context, service, spec, output)?;
    add_load_balancer(&load_balancer, graph);
    let mut ports = Vec::new();
    context.observed.for_each(&spec.ports, |(&number, listener_spec)| {
        let node = graph.add_unresolved(graph.root(), &Key::listener(number));
        match attempt_diff(context.observed, output, |output| {
            port(context, spec, &load_balancer, (number, listener_spec), graph, output)
        })? {
            Ok(resolved) => ports.extend(resolved),
            Err(exposure) => graph.block(node, exposure),
        }
        Ok(())
    })?;
    graph.finish_resolving();
    Ok(ResolvedService { load_balancer, ports })
}

fn add_load_balancer(resolved: &ResolvedLoadBalancer, graph: &mut ResourceGraph) {
    let node = graph.add_resolved(graph.root(), &resolved.managed);
    for zone in resolved.after.zones.values() {
        let subnet = graph.add_external(
            node,
            Resource::new(Kind::Subnet, &zone.subnet),
            NodeStatus::Foreign,
        );
        if let Some(allocation) = &zone.allocation {
            graph.add_external(
                subnet,
                Resource::new(Kind::Address, allocation),
                NodeStatus::Foreign,
            );
        }
    }
    let frontend = resolved.security_groups.frontend.as_ref().map(|frontend| &frontend.managed);
    for id in &resolved.after.security_groups {
        if let Some(frontend) = frontend.filter(|frontend| frontend.security_group_id() == *id) {
            graph.add_resolved(node, frontend);
        } else {
            let status = if is_placeholder(id) { NodeStatus::New } else { NodeStatus::Foreign };
            graph.add_external(node, Resource::new(Kind::SecurityGroup, id), status);
        }
    }
}

/// Returns `None` if the port went to another Service. Its node then stays as the record has it.
fn port<'a>(
    context: &Context<'a>,
    service_spec: &Spec,
    load_balancer: &ResolvedLoadBalancer,
    (number, spec): (u16, &'a ListenerSpec),
    graph: &mut ResourceGraph,
    output: &mut Output,
) -> PlanResult<Option<ResolvedPort<'a>>> {
    let Resolution::Listener(listener) =
        listener::resolve(context, load_balancer, number, spec, output)?
    else {
        return Ok(None);
    };
    let node = graph.add_resolved(graph.root(), &listener.managed);
    graph.add_unresolved(node, &load_balancer.managed.key);
    for arn in spec.tls.iter().flat_map(|tls| tls.sni.iter().chain([&tls.certificate])) {
        graph.add_external(node, Resource::new(Kind::Certificate, arn), NodeStatus::Foreign);
    }
    let mut routes = Vec::new();
    for route in &spec.routes {
        routes.push(match &route.to {
            Destination::Backend(spec) => {
                if let Some((key, found)) = target_group::resolved_for_other_port(
                    context,
                    service_spec,
                    &listener,
                    spec,
                    graph,
                ) {
                    graph.add_unresolved(node, &key);
                    ResolvedRoute::OfOtherPort(found)
                } else {
                    let resolved =
                        target_group::resolve(context, load_balancer, &listener, spec, graph)?;
                    graph.add_resolved(node, &resolved.managed);
                    ResolvedRoute::Managed(Box::new(resolved))
                }
            }
            Destination::TargetGroup(arn) => {
                let found = target_group::resolve_foreign(context, load_balancer, &listener, arn)?;
                graph.add_external(
                    node,
                    Resource::new(Kind::TargetGroup, arn.name()),
                    NodeStatus::Foreign,
                );
                ResolvedRoute::Foreign(found)
            }
        });
    }
    Ok(Some(ResolvedPort { listener: *listener, routes }))
}
