//! Kubernetes objects, cut down to the fields that lbctl reads.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::model::{ParseError, ServiceId};

/// The objects that a plan rests on. Cloning it copies no object.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
pub struct Objects {
    /// Whether they were read from a cluster, where other controllers may be acting on them.
    pub live: bool,
    pub services: BTreeMap<ServiceId, Arc<Service>>,
    /// By name. Without any, instance targets are unknown.
    pub nodes: Arc<BTreeMap<String, Node>>,
    /// Without any for a Service, its ip targets are unknown.
    pub slices: BTreeMap<ServiceId, Vec<Arc<Slice>>>,
    /// By `namespace/name`. Only those with a QUIC server id or lbctl's readiness gate.
    pub pods: BTreeMap<String, Pod>,
    pub bindings: Vec<Binding>,
    /// For Services that were read from files.
    #[serde(skip)]
    pub origins: Arc<BTreeMap<ServiceId, Origin>>,
}

impl Objects {
    /// Returns a Service if it was read from a cluster, and not from a file.
    pub fn live_service(&self, id: &ServiceId) -> Option<&Service> {
        self.services.get(id).map(Arc::as_ref).filter(|service| self.live && service.uid.is_some())
    }
    /// ` (file:line)` of a Service's annotation or field, or nothing if it is from no file.
    pub fn place(&self, service: &ServiceId, key: &str) -> String {
        self.origins.get(service).map_or_else(String::new, |origin| {
            format!(" ({}:{})", origin.file, origin.lines.get(key).unwrap_or(&origin.line))
        })
    }
}

/// Where a Service stands in its file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    pub file: Arc<str>,
    pub line: usize,
    /// By annotation key, or by a path such as `spec.ports`.
    pub lines: BTreeMap<String, usize>,
}

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[strum(const_into_str)]
#[strum(parse_err_ty = ParseError, parse_err_fn = ParseError::not_one_of::<ServiceType>)]
pub enum ServiceType {
    #[serde(rename = "ClusterIP")]
    #[strum(serialize = "ClusterIP")]
    ClusterIp,
    NodePort,
    LoadBalancer,
    ExternalName,
}

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE", const_into_str)]
#[strum(parse_err_ty = ParseError, parse_err_fn = ParseError::not_one_of::<Transport>)]
pub enum Transport {
    Tcp,
    Udp,
    Sctp,
}

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
#[strum(parse_err_ty = ParseError, parse_err_fn = ParseError::not_one_of::<Family>)]
pub enum Family {
    Ipv4,
    Ipv6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::Ipv4 } else { Self::Ipv6 }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub struct Service {
    pub id: ServiceId,
    pub uid: Option<String>,
    pub kind: ServiceType,
    pub class: Option<String>,
    /// Only those that a load balancer controller might read.
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub deleting: bool,
    pub ports: Vec<ServicePort>,
    /// `externalTrafficPolicy: Local`.
    pub local_traffic: bool,
    pub health_check_node_port: Option<u16>,
    /// `allocateLoadBalancerNodePorts`.
    pub allocates_node_ports: bool,
    pub source_ranges: Vec<String>,
    pub load_balancer_ip: Option<String>,
    /// `ipFamilies`, the primary one first.
    pub families: Vec<Family>,
    /// `sessionAffinity: ClientIP`.
    pub client_affinity: bool,
    /// The hostname or address in its status.
    pub published: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub struct ServicePort {
    /// Empty for a Service's only port.
    pub name: String,
    pub transport: Transport,
    pub port: u16,
    /// Absent where `targetPort` is a name.
    pub target_port: Option<u16>,
    pub node_port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub struct Node {
    pub provider_id: Option<String>,
    pub system_uuid: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// As `key:effect`.
    pub taints: Vec<String>,
    /// Absent while the Ready condition is Unknown.
    pub ready: Option<bool>,
    pub deleting: bool,
}

/// An EndpointSlice.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Slice {
    pub family: Family,
    pub ports: Vec<SlicePort>,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SlicePort {
    pub name: String,
    pub port: u16,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Endpoint {
    pub address: IpAddr,
    pub ready: bool,
    pub terminating: bool,
    pub node: Option<Box<str>>,
    pub pod: Option<Box<str>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "kebab-case")]
pub struct Pod {
    /// As AWS takes it: `0x` and sixteen hex digits.
    pub quic_server_id: Option<String>,
    /// Its containers are ready, and it declares lbctl's readiness gate.
    pub awaits_gate: bool,
}

/// A TargetGroupBinding of the AWS Load Balancer Controller (LBC).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub struct Binding {
    pub name: String,
    /// The Service that feeds it, which is in the binding's own namespace.
    pub service: ServiceId,
    /// An ARN, or a name.
    pub target_group: String,
    pub multi_cluster: bool,
}
