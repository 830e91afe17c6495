//! Converts the Kubernetes API's objects to lbctl's types, which keep only the fields that it
//! reads.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::{
    api::{core::v1 as core, discovery::v1 as discovery},
    apimachinery::pkg::{apis::meta::v1::ObjectMeta, util::intstr::IntOrString},
};

use super::{
    metadata,
    objects::{
        Endpoint, Family, Node, Pod, Service, ServicePort, ServiceType, Slice, SlicePort, Transport,
    },
};
use crate::model::ServiceId;

pub const AWS_PREFIX: &str = "service.beta.kubernetes.io/aws-load-balancer-";
/// A pod declares this readiness gate to wait until its target is healthy.
pub const READINESS_GATE: &str = "lbctl.io/target-health";
/// The webhook adds this readiness gate. Unlike the other, it also passes for a pod that is no target.
pub const INJECTED_GATE: &str = "lbctl.io/injected-target-health";
/// This label names the Service of an EndpointSlice.
pub const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";
const QUIC_VARIABLE: &str = "AWS_LBC_QUIC_SERVER_ID";

/// Returns whether a load balancer controller might read an annotation, or whether the annotation
/// looks as if its author meant one to.
pub fn is_relevant(key: &str) -> bool {
    if key.starts_with(metadata::STATUS_PREFIX) {
        return false;
    }
    let key = key.to_ascii_lowercase().replace(['-', '_'], "");
    let hints = ["service.beta.", "lbctl", "loadbalancer", "awsload", "alb.ingress."];
    hints.iter().any(|hint| key.contains(hint))
}

pub(super) fn namespace(metadata: &ObjectMeta) -> &str {
    metadata.namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or("default")
}

fn port_number(number: i32) -> Option<u16> {
    u16::try_from(number).ok().filter(|port| *port != 0)
}

fn family(name: &str) -> Option<Family> {
    name.to_ascii_lowercase().parse().ok()
}

fn non_empty(text: Option<&String>) -> Option<String> {
    text.filter(|text| !text.is_empty()).cloned()
}

pub fn service(object: &core::Service) -> Service {
    let metadata = &object.metadata;
    let blank = core::ServiceSpec::default();
    let spec = object.spec.as_ref().unwrap_or(&blank);
    let annotations = metadata.annotations.iter().flatten().filter(|(key, _)| is_relevant(key));
    let ingress = || object.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first();
    Service {
        id: ServiceId::new(namespace(metadata), metadata.name.as_deref().unwrap_or_default()),
        uid: non_empty(metadata.uid.as_ref()),
        kind: spec
            .type_
            .as_ref()
            .and_then(|kind| kind.parse().ok())
            .unwrap_or(ServiceType::ClusterIp),
        class: non_empty(spec.load_balancer_class.as_ref()),
        annotations: annotations.map(|(key, value)| (key.clone(), value.clone())).collect(),
        finalizers: metadata.finalizers.clone().unwrap_or_default(),
        deleting: metadata.deletion_timestamp.is_some(),
        ports: spec.ports.iter().flatten().filter_map(service_port).collect(),
        local_traffic: spec.external_traffic_policy.as_deref() == Some("Local"),
        health_check_node_port: spec.health_check_node_port.and_then(port_number),
        allocates_node_ports: spec.allocate_load_balancer_node_ports.unwrap_or(true),
        source_ranges: spec.load_balancer_source_ranges.clone().unwrap_or_default(),
        load_balancer_ip: non_empty(spec.load_balancer_ip.as_ref()),
        families: spec.ip_families.iter().flatten().filter_map(|name| family(name)).collect(),
        client_affinity: spec.session_affinity.as_deref() == Some("ClientIP"),
        published: ingress().and_then(|ingress| {
            non_empty(ingress.hostname.as_ref()).or(non_empty(ingress.ip.as_ref()))
        }),
    }
}

fn service_port(object: &core::ServicePort) -> Option<ServicePort> {
    let port = port_number(object.port)?;
    let transport = object.protocol.as_ref().and_then(|name| name.parse().ok());
    Some(ServicePort {
        name: object.name.clone().unwrap_or_default(),
        transport: transport.unwrap_or(Transport::Tcp),
        port,
        target_port: match &object.target_port {
            Some(IntOrString::String(name)) if !name.is_empty() => None,
            Some(IntOrString::Int(number)) => port_number(*number).or(Some(port)),
            _ => Some(port),
        },
        node_port: object.node_port.and_then(port_number),
    })
}

/// Converts a node, and returns it with its name.
pub fn node(object: &core::Node) -> (String, Node) {
    let (spec, status) = (object.spec.as_ref(), object.status.as_ref());
    let mut conditions = status.into_iter().flat_map(|status| status.conditions.iter().flatten());
    let ready = conditions.find(|condition| condition.type_ == "Ready");
    let taints = spec.into_iter().flat_map(|spec| spec.taints.iter().flatten());
    let node = Node {
        provider_id: spec.and_then(|spec| non_empty(spec.provider_id.as_ref())),
        system_uuid: status
            .and_then(|status| non_empty(Some(&status.node_info.as_ref()?.system_uuid))),
        labels: object.metadata.labels.clone().unwrap_or_default(),
        taints: taints.map(|taint| format!("{}:{}", taint.key, taint.effect)).collect(),
        ready: ready.and_then(|ready| ready.status.to_ascii_lowercase().parse().ok()),
        deleting: object.metadata.deletion_timestamp.is_some(),
    };
    (object.metadata.name.clone().unwrap_or_default(), node)
}

/// Converts an EndpointSlice, and returns it with its Service. Returns `None` if the EndpointSlice
/// belongs to no Service or lists host names.
pub fn slice(object: &discovery::EndpointSlice) -> Option<(ServiceId, Slice)> {
    let name = object.metadata.labels.as_ref()?.get(SERVICE_NAME_LABEL)?;
    let ports = object.ports.iter().flatten().filter_map(|port| {
        Some(SlicePort {
            name: port.name.clone().unwrap_or_default(),
            port: port_number(port.port?)?,
        })
    });
    let slice = Slice {
        family: family(&object.address_type)?,
        ports: ports.collect(),
        endpoints: object.endpoints.iter().filter_map(endpoint).collect(),
    };
    Some((ServiceId::new(namespace(&object.metadata), name), slice))
}

fn endpoint(object: &discovery::Endpoint) -> Option<Endpoint> {
    let conditions = object.conditions.as_ref();
    let pod = object.target_ref.as_ref().filter(|target| target.kind.as_deref() == Some("Pod"));
    Some(Endpoint {
        address: object.addresses.first()?.parse().ok()?,
        ready: conditions.and_then(|conditions| conditions.ready).unwrap_or(true),
        terminating: conditions.and_then(|conditions| conditions.terminating).unwrap_or(false),
        node: object.node_name.as_deref().map(Into::into),
        pod: pod.and_then(|pod| pod.name.as_deref()).map(Into::into),
    })
}

/// Converts a pod, and returns it with its `namespace/name`. Returns `None` unless the pod has an
/// address of its own, a QUIC server id or lbctl's readiness gate.
pub fn pod(object: &core::Pod) -> Option<(String, Pod)> {
    let spec = object.spec.as_ref()?;
    let gated = readiness_gates(spec).next().is_some();
    let quic_server_id = quic_server_id(object.metadata.annotations.as_ref(), spec);
    let addresses = if spec.host_network == Some(true) {
        Vec::new()
    } else {
        object.status.as_ref().map(pod_addresses).unwrap_or_default()
    };
    if !gated && quic_server_id.is_none() && addresses.is_empty() {
        return None;
    }
    let mut conditions = object.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let running = object.metadata.deletion_timestamp.is_none()
        && conditions.any(|state| state.type_ == "ContainersReady" && state.status == "True");
    let key = format!("{}/{}", namespace(&object.metadata), object.metadata.name.as_ref()?);
    Some((key, Pod { quic_server_id, awaits_gate: gated && running, addresses }))
}

/// Returns those of lbctl's readiness gates that a pod declares.
pub fn readiness_gates(spec: &core::PodSpec) -> impl Iterator<Item = &'static str> {
    let is_declared = |name: &&str| {
        spec.readiness_gates.iter().flatten().any(|gate| gate.condition_type == *name)
    };
    [READINESS_GATE, INJECTED_GATE].into_iter().filter(is_declared)
}

/// A pod that has finished still shows its addresses, although they may have gone to something else.
fn pod_addresses(status: &core::PodStatus) -> Vec<std::net::IpAddr> {
    if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return Vec::new();
    }
    let listed = status.pod_ips.iter().flatten().map(|entry| &entry.ip);
    let mut addresses: Vec<_> =
        status.pod_ip.iter().chain(listed).filter_map(|address| address.parse().ok()).collect();
    addresses.dedup();
    addresses.shrink_to_fit();
    addresses
}

fn quic_server_id(
    annotations: Option<&BTreeMap<String, String>>,
    spec: &core::PodSpec,
) -> Option<String> {
    let named = annotations?.get(&format!("{AWS_PREFIX}quic-enabled-containers"))?;
    let enabled =
        |container: &&core::Container| named.split(',').any(|name| name.trim() == container.name);
    let containers = spec.containers.iter().filter(enabled);
    let mut variables = containers.flat_map(|container| container.env.iter().flatten());
    let encoded = variables.find(|variable| variable.name == QUIC_VARIABLE)?.value.as_ref()?;
    let bytes = STANDARD.decode(encoded.trim()).ok()?.try_into().ok()?;
    Some(format!("{:#018x}", u64::from_be_bytes(bytes)))
}
