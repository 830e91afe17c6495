//! What a Service asks of AWS, whichever dialect it was written in.
//!
//! `None`, an empty list and an absent key all mean that the Service has no opinion.
//!
//! A saved plan holds a digest of the serialised intent. Renaming a field makes every saved plan stale,
//! unless serde keeps the old name.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use serde::Serialize;

use super::{
    AddressType, AllocationId, Alpn, Arn, Attributes, HealthCheck, HealthPort, HealthProtocol,
    InstanceId, Peer, Protocol, Scheme, SecurityGroup, Switch, Target,
};
use crate::{
    ledger::{OnDelete, TargetSource},
    model::{Tags, network::Dialect, tags},
};

/// A value that the Service may state, and the one that a new resource gets if it does not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Defaulted<T> {
    pub stated: Option<T>,
    pub default: T,
}

impl<T: Clone> Defaulted<T> {
    pub fn or_default(&self) -> T {
        self.stated.as_ref().unwrap_or(&self.default).clone()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Spec {
    pub dialect: Dialect,
    /// `lbctl.io/load-balancer` or `lbctl.io/load-balancer-tags`.
    pub reference: Option<Reference>,
    /// The name annotation.
    pub name: Option<String>,
    pub on_delete: Option<OnDelete>,
    pub scheme: Defaulted<Scheme>,
    pub address_type: Defaulted<AddressType>,
    pub placement: Placement,
    pub attributes: Attributes,
    /// Reserved capacity units. 0 asks for none.
    pub capacity: Option<u32>,
    /// The Service's own tags and the configured default ones. No key is a reserved one.
    pub tags: Tags,
    pub security: Security,
    /// By listener port.
    pub ports: BTreeMap<u16, ListenerSpec>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub enum Reference {
    Arn(Arn),
    Name(String),
    Tags(Tags),
}

/// Subnets and addresses. Lists keep the Service's order, since some pair by position.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Placement {
    /// Ids or `Name` tags.
    pub subnets: Vec<String>,
    pub eips: Vec<AllocationId>,
    pub private_ipv4: Vec<Ipv4Addr>,
    pub ipv6: Vec<Ipv6Addr>,
    pub source_nat: Option<Switch>,
    pub source_nat_prefixes: Vec<String>,
    pub load_balancer_ip: Option<IpAddr>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Security {
    #[serde(rename = "groups")]
    pub security_groups: SecurityGroupsSpec,
    /// Source ranges and prefix lists. Absent where anyone may connect.
    pub sources: Option<BTreeSet<Peer>>,
    /// Whether lbctl opens the nodes' and pods' groups to the load balancer.
    pub node_rules: bool,
    /// Whether a new load balancer also gets the cluster's backend group.
    #[serde(rename = "backend_group")]
    pub backend_security_group: bool,
    /// Admit the ICMP messages of path MTU discovery.
    pub path_mtu: bool,
    pub private_link_rules: Option<Switch>,
}

/// The load balancer's own security groups.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub enum SecurityGroupsSpec {
    /// A new load balancer gets a frontend group of lbctl's.
    Managed,
    /// A new load balancer gets none, as the dialect or the configuration has it.
    Without,
    /// The Service says that it must have none.
    Forbidden,
    /// Ids or `Name` tags.
    Named(Vec<String>),
    /// `lbctl.io/security-group-tags`.
    Tagged(Tags),
}

impl SecurityGroupsSpec {
    /// Whether the Service asks for this very group.
    pub fn name(&self, security_group: &SecurityGroup) -> bool {
        match self {
            Self::Named(names) => names.iter().any(|it| {
                **it == *security_group.id || security_group.tags.get("Name") == Some(it)
            }),
            Self::Tagged(wanted) => tags::include(&security_group.tags, wanted),
            Self::Managed | Self::Without | Self::Forbidden => false,
        }
    }
}

/// One listener.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ListenerSpec {
    pub protocol: Protocol,
    /// Present exactly when the protocol is TLS.
    pub tls: Option<TlsSpec>,
    pub attributes: Attributes,
    /// Never empty. Without weighted forwarding: the Service's own port, at weight 1.
    pub routes: Vec<Route>,
    pub sticky: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct TlsSpec {
    pub certificate: Arn,
    /// The SNI list. LBC puts the default certificate on it too.
    pub sni: BTreeSet<Arn>,
    pub policy: Defaulted<String>,
    pub alpn: Option<Alpn>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Route {
    pub to: Destination,
    pub weight: u16,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub enum Destination {
    /// A target group that lbctl feeds.
    Backend(Box<TargetGroupSpec>),
    /// Someone else's target group, which lbctl only forwards to.
    #[serde(rename = "Group")]
    TargetGroup(Arn),
}

impl Destination {
    pub fn target_group(&self) -> Option<&Arn> {
        if let Self::TargetGroup(arn) = self { Some(arn) } else { None }
    }
}

impl ListenerSpec {
    pub fn backends(&self) -> impl Iterator<Item = &TargetGroupSpec> {
        self.routes.iter().filter_map(|route| match &route.to {
            Destination::Backend(backend) => Some(&**backend),
            Destination::TargetGroup(_) => None,
        })
    }
}

/// One target group.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct TargetGroupSpec {
    /// Its `target_type` is the stated one, or else the default.
    #[serde(rename = "feed")]
    pub target_source: TargetSource,
    /// Without a stated type, an existing group of either type fits.
    pub target_type_stated: bool,
    pub protocol: Protocol,
    /// The nodePort, the numeric `targetPort`, or 1 for a named one. Absent for a nodePort that
    /// is not allocated yet.
    pub port: Option<u16>,
    pub health: HealthCheckSpec,
    /// For what the Service leaves open. Here the path and success codes are present even for TCP.
    pub default_health: HealthCheck,
    /// Always holds `proxy_protocol_v2.enabled`. Values are spelled as AWS returns them.
    pub attributes: Attributes,
    /// Other clusters register targets too, so a take-over claims only this Service's.
    pub multi_cluster: bool,
}

/// What the Service states, and for `externalTrafficPolicy: Local` the protocol, port and path.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct HealthCheckSpec {
    pub protocol: Option<HealthProtocol>,
    pub port: Option<HealthPort>,
    pub path: Option<String>,
    pub success_codes: Option<String>,
    pub interval: Option<u16>,
    pub timeout: Option<u16>,
    pub healthy_threshold: Option<u16>,
    pub unhealthy_threshold: Option<u16>,
}

/// The targets that a feed yields.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selection {
    pub wanted: BTreeMap<Target, Member>,
    /// Known to be terminating or not ready, so there is no point in keeping them.
    pub leaving: BTreeSet<Target>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Member {
    /// For a pod: its node's instance, where known.
    pub instance: Option<InstanceId>,
    pub quic_server_id: Option<String>,
}
