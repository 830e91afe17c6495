//! Lets two of a Service's ports keep the one target group that their listeners share.

use crate::{
    aws::{
        context::Context,
        model::{Spec, TargetGroup, TargetGroupSpec},
        resources::{forward::FORWARD, resolved::ResolvedListener},
        spec,
    },
    engine::ResourceGraph,
    model::{Field, Key, Kind},
};

/// Returns the target group to which someone else's listener forwards, if an earlier port of the
/// Service has resolved it and asks the same of it. That port keeps its targets up to date.
pub fn resolved_for_other_port<'a>(
    context: &Context<'a>,
    service_spec: &Spec,
    listener: &ResolvedListener<'_>,
    spec: &TargetGroupSpec,
    graph: &ResourceGraph,
) -> Option<(Key, &'a TargetGroup)> {
    let managed = &listener.managed;
    if managed.is_owned() || managed.entry.claims.contains_key(&Field::setting(FORWARD)) {
        return None;
    }
    listener.observed?.settings.forward.keys().find_map(|arn| {
        let resolved = graph.resolved_resource(&Key::new(Kind::TargetGroup, arn.name()))?;
        let role = resolved.entry.role.as_ref().filter(|role| role.listener != listener.port)?;

        let mut others = service_spec.ports.get(&role.listener)?.backends();
        let other =
            others.find(|other| other.target_source.is_same_port_as(&role.target_source))?;
        ask_the_same(context, spec, other)
            .then(|| Some((resolved.key.clone(), context.observed.target_group(arn)?)))?
    })
}

fn ask_the_same(context: &Context<'_>, one: &TargetGroupSpec, other: &TargetGroupSpec) -> bool {
    let objects = &context.request.objects;
    let target_port = |spec: &TargetGroupSpec| {
        let source = &spec.target_source;
        let mut ports = objects.services.get(&source.service)?.ports.iter();
        ports
            .find(|port| port.port == source.port && port.transport == source.transport)?
            .target_port
    };
    // A named targetPort shows only in the targets that it gives.
    let reach_the_same_pods = match (target_port(one), target_port(other)) {
        (Some(one), Some(other)) => one == other,
        _ => {
            spec::select(&one.target_source, objects) == spec::select(&other.target_source, objects)
        }
    };
    let settings = |spec: &TargetGroupSpec| {
        (
            spec.target_source.service.clone(),
            spec.protocol,
            spec.health.clone(),
            spec.attributes.clone(),
        )
    };
    reach_the_same_pods && settings(one) == settings(other)
}
