//! Selects a target group's targets from nodes and EndpointSlices.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use crate::{
    aws::model::{Dialect, Host, InstanceId, Selection, Target, TargetDetails, TargetType},
    k8s::{
        Objects,
        objects::{Endpoint, Node, ServicePort},
    },
    ledger::TargetSource,
};

const EXCLUDE: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const LBC_EXCLUDES: [&str; 3] = [
    EXCLUDE,
    "node-role.kubernetes.io/master",
    "alpha.service-controller.kubernetes.io/exclude-balancer",
];
const COMPUTE_TYPE: &str = "eks.amazonaws.com/compute-type";
const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler:";
/// The cloud controller manager puts this taint on the node of a stopped instance.
const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown:";
const KARPENTER_TAINT: &str = "karpenter.sh/disrupted:NoSchedule";

/// Returns the targets that a target source selects now, or `None` if the objects do not tell.
pub fn select(target_source: &TargetSource, objects: &Objects) -> Option<Selection> {
    let Some(service) = objects.services.get(&target_source.service) else {
        return objects.has_no_endpoints(&target_source.service).then(Selection::default);
    };
    let ports = &service.ports;
    let port = ports.iter().find(|port| {
        port.port == target_source.port && port.transport == target_source.transport
    })?;
    match target_source.target_type {
        TargetType::Instance => instances(target_source, port.node_port?, objects),
        TargetType::Ip if objects.has_no_endpoints(&target_source.service) => {
            Some(Selection::default())
        }
        TargetType::Ip => pods(target_source, port, objects),
        TargetType::Alb => None,
    }
}

/// Returns every node or endpoint of this cluster that the target source could select, ready or
/// not. It returns `None` if the objects do not tell.
pub fn own_hosts(target_source: &TargetSource, objects: &Objects) -> Option<BTreeSet<Host>> {
    match target_source.target_type {
        TargetType::Instance => {
            let instances: BTreeSet<_> =
                objects.nodes.values().filter_map(instance).map(Host::Instance).collect();
            (!instances.is_empty()).then_some(instances)
        }
        TargetType::Ip => {
            let endpoints = objects
                .slices
                .get(&target_source.service)?
                .iter()
                .flat_map(|slice| &slice.endpoints);
            Some(endpoints.map(|endpoint| Host::Ip(endpoint.address)).collect())
        }
        TargetType::Alb => None,
    }
}

/// Returns those of the selected targets that should pass their health check. With
/// `externalTrafficPolicy: Local` these are the nodes that have a ready pod. Returns `None` if the
/// objects do not tell.
pub fn expected_healthy(
    target_source: &TargetSource,
    selected: impl IntoIterator<Item = Target>,
    objects: &Objects,
) -> Option<BTreeSet<Target>> {
    let is_local =
        objects.services.get(&target_source.service).is_some_and(|service| service.local_traffic);
    if !is_local || target_source.target_type != TargetType::Instance {
        return Some(selected.into_iter().collect());
    }
    let endpoints =
        objects.slices.get(&target_source.service)?.iter().flat_map(|slice| &slice.endpoints);
    let with_pod: BTreeSet<Host> = endpoints
        .filter(|endpoint| endpoint.ready)
        .filter_map(|endpoint| instance(objects.nodes.get(endpoint.node.as_deref()?)?))
        .map(Host::Instance)
        .collect();
    let expected: BTreeSet<_> =
        selected.into_iter().filter(|target| with_pod.contains(&target.host)).collect();
    (!expected.is_empty()).then_some(expected)
}

/// Whether a node or an endpoint should be a target.
#[derive(PartialEq)]
enum Eligibility {
    Eligible,
    /// The node has stopped reporting. If all nodes have, the control plane has more likely failed
    /// than the nodes.
    LastResort,
    Ineligible,
    /// The node may well be serving, but the Service no longer selects it.
    Unwanted,
}

fn to_selection(candidates: Vec<(Target, TargetDetails, Eligibility)>) -> Selection {
    let any_eligible =
        candidates.iter().any(|(_, _, eligibility)| *eligibility == Eligibility::Eligible);
    let mut selection = Selection::default();
    for (target, member, eligibility) in candidates {
        match eligibility {
            Eligibility::Eligible => selection.wanted.extend([(target, member)]),
            Eligibility::LastResort if !any_eligible => selection.wanted.extend([(target, member)]),
            Eligibility::LastResort | Eligibility::Ineligible => selection.leaving.extend([target]),
            Eligibility::Unwanted => {}
        }
    }
    // An address can pass from a terminating pod to a new one while both are listed.
    selection.leaving.retain(|target| !selection.wanted.contains_key(target));
    selection
}

fn instances(target_source: &TargetSource, port: u16, objects: &Objects) -> Option<Selection> {
    let candidates = objects.nodes.values().filter_map(|node| {
        let target = Target { host: Host::Instance(instance(node)?), port };
        Some((
            target,
            TargetDetails { zone: zone(node), ..TargetDetails::default() },
            node_eligibility(node, target_source),
        ))
    });
    let candidates: Vec<_> = candidates.collect();
    // Nodes without an instance id, as in a hand-written file, say nothing about targets.
    (!candidates.is_empty()).then(|| to_selection(candidates))
}

/// Returns the EC2 instance id from a `providerID` such as `aws:///us-east-1a/i-0abc`.
pub fn instance(node: &Node) -> Option<InstanceId> {
    let id = node.provider_id.as_ref()?.rsplit('/').next()?;
    id.starts_with("i-").then(|| id.into())
}

/// Returns the zone from a node's `providerID`.
pub fn zone(node: &Node) -> Option<Box<str>> {
    let zone = node.provider_id.as_ref()?.strip_prefix("aws:///")?.split_once('/')?.0;
    (!zone.is_empty()).then(|| zone.into())
}

fn node_eligibility(node: &Node, target_source: &TargetSource) -> Eligibility {
    let label = |key: &str| node.labels.get(key).map(String::as_str);
    let tainted = |start| node.taints.iter().any(|taint| taint.starts_with(start));
    let in_tree = target_source.dialect == Dialect::InTree;
    let selected = target_source.node_labels.iter().all(|(key, wanted)| {
        label(key).is_some_and(|value| value == wanted || (in_tree && wanted.is_empty()))
    });
    let (excluded, is_leaving) = if in_tree {
        (label(EXCLUDE).is_some_and(|value| value != "false"), node.deleting)
    } else {
        let labelled = LBC_EXCLUDES.into_iter().any(|key| label(key).is_some());
        (labelled || label(COMPUTE_TYPE) == Some("fargate"), tainted(KARPENTER_TAINT))
    };
    match node.ready {
        _ if is_leaving || tainted(AUTOSCALER_TAINT) || tainted(SHUTDOWN_TAINT) => {
            Eligibility::Ineligible
        }
        _ if excluded || !selected => Eligibility::Unwanted,
        _ if in_tree => Eligibility::Eligible,
        Some(true) => Eligibility::Eligible,
        Some(false) => Eligibility::Ineligible,
        None => Eligibility::LastResort,
    }
}

fn pods(target_source: &TargetSource, port: &ServicePort, objects: &Objects) -> Option<Selection> {
    let slices = objects.slices.get(&target_source.service)?;
    let mut slices = slices.iter().filter(|slice| slice.family == target_source.family).peekable();
    slices.peek()?;
    let (mut candidates, mut lacks_port) = (Vec::new(), false);
    for slice in slices {
        let Some(slice_port) = slice.ports.iter().find(|slice_port| slice_port.name == port.name)
        else {
            lacks_port |= !slice.endpoints.is_empty();
            continue;
        };
        candidates.extend(slice.endpoints.iter().map(|endpoint| {
            let (member, eligibility) = pod(endpoint, target_source, objects);
            (
                Target { host: Host::Ip(endpoint.address), port: slice_port.port },
                member,
                eligibility,
            )
        }));
    }
    // EndpointSlices lag behind a Service whose port was just renamed. That must not be taken to
    // mean that there are no targets.
    (!(candidates.is_empty() && lacks_port)).then(|| to_selection(candidates))
}

fn pod(
    endpoint: &Endpoint,
    target_source: &TargetSource,
    objects: &Objects,
) -> (TargetDetails, Eligibility) {
    let node = endpoint.node.as_deref().and_then(|name| objects.nodes.get(name));
    let name = if objects.pods.is_empty() { None } else { endpoint.pod.as_ref() };
    let pod = name
        .and_then(|name| objects.pods.get(&format!("{}/{name}", target_source.service.namespace)));
    let ready = node.map(|node| node.ready);
    let eligibility = match ready {
        _ if endpoint.ready => Eligibility::Eligible,
        _ if endpoint.terminating => Eligibility::Ineligible,
        Some(None) => Eligibility::LastResort,
        None | Some(Some(true)) if pod.is_some_and(|pod| pod.awaits_gate) => Eligibility::Eligible,
        _ => Eligibility::Ineligible,
    };
    let quic_server_id = pod.and_then(|pod| pod.quic_server_id.clone());
    (
        TargetDetails {
            instance: node.and_then(instance),
            quic_server_id,
            zone: node.and_then(zone),
        },
        eligibility,
    )
}
