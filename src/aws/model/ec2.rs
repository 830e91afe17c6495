//! The network around a load balancer.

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
    /// Of an Elastic IP.
    AllocationId
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vpc {
    pub id: VpcId,
    pub cidrs: Vec<IpNet>,
}

/// A load balancer cannot mix subnets of different kinds.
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
    /// Returns its range of one address family, as the source of a rule.
    pub fn as_peer(&self, family: Family) -> Option<Peer> {
        match family {
            Family::Ipv4 => self.cidr.map(|cidr| Peer::Cidr(cidr.into())),
            Family::Ipv6 => self.ipv6_cidr.map(|cidr| Peer::Cidr(cidr.into())),
        }
    }
    pub fn holds(&self, address: IpAddr) -> bool {
        let cidrs = [self.cidr.map(IpNet::V4), self.ipv6_cidr.map(IpNet::V6)];
        cidrs.iter().flatten().any(|cidr| cidr.contains(&address))
    }
}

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

/// Rules with their descriptions. AWS tells rules apart without the description.
pub type Rules = BTreeMap<Rule, String>;

/// An Elastic IP.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Address {
    pub allocation: AllocationId,
    pub ip: Ipv4Addr,
    /// The network interface or instance that has it.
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
    /// Whether it is its instance's first, at which instance targets are reached.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub primary: bool,
    #[serde(default)]
    pub addresses: Vec<IpAddr>,
    /// Prefixes delegated to it, from which pods get their addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prefixes: Vec<IpNet>,
    #[serde(rename = "groups")]
    pub security_groups: BTreeSet<SecurityGroupId>,
}

impl Interface {
    pub fn holds(&self, address: IpAddr) -> bool {
        self.addresses.contains(&address) || self.prefixes.iter().any(|it| it.contains(&address))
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
