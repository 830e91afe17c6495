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

use serde::{Deserialize, Serialize};

use super::{
    AddressType, AllocationId, Alpn, Arn, Attributes, HealthCheck, HealthPort, HealthProtocol,
    InstanceId, Peer, Protocol, Scheme, SecurityGroup, Switch, Target, TargetType,
};
use crate::model::{
    OnDelete, ServiceId, Tags, keywords,
    objects::{Family, Transport},
    tags,
};

keywords! {
    /// Whose reading of the annotations applies.
    Dialect {
        Lbc = "lbc",
        InTree = "in-tree",
    }
}

/// A value that the Service may state, and the one that a new resource gets if it does not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Wish<T> {
    pub stated: Option<T>,
    pub default: T,
}

impl<T: Clone> Wish<T> {
    pub fn or_default(&self) -> T {
        self.stated.as_ref().unwrap_or(&self.default).clone()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Intent {
    pub dialect: Dialect,
    /// `lbctl.io/load-balancer` or `lbctl.io/load-balancer-tags`.
    pub reference: Option<Reference>,
    /// The name annotation.
    pub name: Option<String>,
    pub on_delete: Option<OnDelete>,
    pub scheme: Wish<Scheme>,
    pub address_type: Wish<AddressType>,
    pub placement: Placement,
    pub attributes: Attributes,
    /// Reserved capacity units. 0 asks for none.
    pub capacity: Option<u32>,
    /// The Service's own tags and the configured default ones. No key is a reserved one.
    pub tags: Tags,
    pub security: Security,
    /// By listener port.
    pub ports: BTreeMap<u16, Port>,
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
    pub groups: Groups,
    /// Source ranges and prefix lists. Absent where anyone may connect.
    pub sources: Option<BTreeSet<Peer>>,
    /// Whether lbctl opens the nodes' and pods' groups to the load balancer.
    pub node_rules: bool,
    /// Whether a new load balancer also gets the cluster's backend group.
    pub backend_group: bool,
    /// Admit the ICMP messages of path MTU discovery.
    pub path_mtu: bool,
    pub private_link_rules: Option<Switch>,
}

/// The load balancer's own security groups.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub enum Groups {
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

impl Groups {
    /// Whether the Service asks for this very group.
    pub fn name(&self, group: &SecurityGroup) -> bool {
        match self {
            Self::Named(names) => {
                names.iter().any(|it| **it == *group.id || group.tags.get("Name") == Some(it))
            }
            Self::Tagged(wanted) => tags::include(&group.tags, wanted),
            Self::Managed | Self::Without | Self::Forbidden => false,
        }
    }
}

/// One listener.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Port {
    pub protocol: Protocol,
    /// Present exactly when the protocol is TLS.
    pub tls: Option<TlsWish>,
    pub attributes: Attributes,
    /// Never empty. Without weighted forwarding: the Service's own port, at weight 1.
    pub routes: Vec<Route>,
    pub sticky: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct TlsWish {
    pub certificate: Arn,
    /// The SNI list. LBC puts the default certificate on it too.
    pub sni: BTreeSet<Arn>,
    pub policy: Wish<String>,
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
    Backend(Box<Backend>),
    /// Someone else's target group, which lbctl only forwards to.
    Group(Arn),
}

impl Destination {
    pub fn group(&self) -> Option<&Arn> {
        if let Self::Group(arn) = self { Some(arn) } else { None }
    }
}

impl Port {
    pub fn backends(&self) -> impl Iterator<Item = &Backend> {
        self.routes.iter().filter_map(|route| match &route.to {
            Destination::Backend(backend) => Some(&**backend),
            Destination::Group(_) => None,
        })
    }
}

/// One target group.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Backend {
    /// Its `target_type` is the stated one, or else the default.
    pub feed: Feed,
    /// Without a stated type, an existing group of either type fits.
    pub target_type_stated: bool,
    pub protocol: Protocol,
    /// The nodePort, the numeric `targetPort`, or 1 for a named one. Absent for a nodePort that
    /// is not allocated yet.
    pub port: Option<u16>,
    pub health: HealthWish,
    /// For what the Service leaves open. Here the path and success codes are present even for TCP.
    pub default_health: HealthCheck,
    /// Always holds `proxy_protocol_v2.enabled`. Values are spelled as AWS returns them.
    pub attributes: Attributes,
    /// Other clusters register targets too, so a take-over claims only this Service's.
    pub multi_cluster: bool,
}

/// What the Service states, and for `externalTrafficPolicy: Local` the protocol, port and path.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct HealthWish {
    pub protocol: Option<HealthProtocol>,
    pub port: Option<HealthPort>,
    pub path: Option<String>,
    pub success_codes: Option<String>,
    pub interval: Option<u16>,
    pub timeout: Option<u16>,
    pub healthy_threshold: Option<u16>,
    pub unhealthy_threshold: Option<u16>,
}

/// Where a target group's targets come from. The ledger keeps it, so that targets follow their
/// endpoints even while the Service's annotations cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Feed {
    pub service: ServiceId,
    /// That Service's port.
    pub port: u16,
    pub transport: Transport,
    pub target_type: TargetType,
    pub family: Family,
    /// The dialects choose nodes differently.
    pub dialect: Dialect,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_labels: BTreeMap<String, String>,
}

/// A target group's part in a Service.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Backing {
    /// The port of the listener that it stands behind.
    pub listener: u16,
    pub protocol: Protocol,
    pub feed: Feed,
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
