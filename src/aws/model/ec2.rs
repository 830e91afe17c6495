//! Defines the EC2 network resources that a load balancer depends on.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
    ops::Not,
};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::{Arn, Peer, Rule};
use crate::{
    k8s::objects::Family,
    model::{
        ParseError, Tags,
        network::{InstanceId, SecurityGroupId, VpcId},
        text_id,
    },
};
text_id!(SubnetId);
text_id! {
    /// The allocation id of an Elastic IP.
    AllocationId
}

/// A VPC with its address ranges.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vpc {
    pub id: VpcId,
    pub cidrs: Vec<IpNet>,
}

/// The kind of zone that a subnet is in. A load balancer cannot mix subnets of different kinds.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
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
#[strum(parse_err_ty = ParseError, parse_err_fn = ParseError::not_one_of::<ZoneKind>)]
pub enum ZoneKind {
    #[default]
    #[serde(rename = "availability-zone")]
    #[strum(serialize = "availability-zone")]
    Availability,
    #[serde(rename = "local-zone")]
    #[strum(serialize = "local-zone")]
    Local,
    #[serde(rename = "wavelength-zone")]
    #[strum(serialize = "wavelength-zone")]
    Wavelength,
    Outpost,
}

/// A subnet, with the facts that decide whether a load balancer can use it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Subnet {
    pub id: SubnetId,
    pub vpc: VpcId,
    pub zone: String,
    #[serde(default)]
    pub zone_kind: ZoneKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cidr: Option<Ipv4Net>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipv6_cidr: Option<Ipv6Net>,
    pub free_addresses: u32,
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    pub tags: Tags,
}

impl Subnet {
    /// Returns the subnet's range of one address family, as the source of a rule.
    pub fn as_peer(&self, family: Family) -> Option<Peer> {
        match family {
            Family::Ipv4 => self.cidr.map(|cidr| Peer::Cidr(cidr.into())),
            Family::Ipv6 => self.ipv6_cidr.map(|cidr| Peer::Cidr(cidr.into())),
        }
    }
    pub fn contains(&self, address: IpAddr) -> bool {
        let cidrs = [self.cidr.map(IpNet::V4), self.ipv6_cidr.map(IpNet::V6)];
        cidrs.iter().flatten().any(|cidr| cidr.contains(&address))
    }
}

/// A security group with its tags and rules.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecurityGroup {
    pub id: SecurityGroupId,
    pub name: String,
    pub vpc: VpcId,
    #[serde(default)]
    pub description: String,
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    pub tags: Tags,
    #[serde(default, skip_serializing_if = "Rules::is_empty")]
    pub ingress: Rules,
    #[serde(default, skip_serializing_if = "Rules::is_empty")]
    pub egress: Rules,
}

/// Security group rules with their descriptions. AWS ignores descriptions when it compares rules.
pub type Rules = BTreeMap<Rule, String>;

/// An Elastic IP.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Address {
    pub allocation: AllocationId,
    pub ip: Ipv4Addr,
    /// This is the network interface or instance that the address is associated with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_by: Option<String>,
}

/// A network interface of a node or a pod.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Interface {
    pub id: String,
    pub vpc: VpcId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<InstanceId>,
    /// This is true for an instance's first interface, at which instance targets are reached.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub primary: bool,
    #[serde(default)]
    pub addresses: Vec<IpAddr>,
    /// These prefixes are delegated to the interface. Pods get their addresses from them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prefixes: Vec<IpNet>,
    #[serde(rename = "groups")]
    pub security_groups: BTreeSet<SecurityGroupId>,
}

impl Interface {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.addresses.contains(&address)
            || self.prefixes.iter().any(|prefix| prefix.contains(&address))
    }
}

/// A PrivateLink endpoint service.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EndpointService {
    pub id: String,
    #[serde(rename = "balancers")]
    pub load_balancers: BTreeSet<Arn>,
}
