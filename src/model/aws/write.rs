//! Every change that lbctl can make in AWS, and every condition that it waits for.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    AddressType, Arn, Attributes, GroupId, GroupShape, HealthCheck, ListenerSettings, Rules,
    Scheme, Switch, Target, VpcId, Zone,
};
use crate::model::Tags;

/// One API call, or several of one action where AWS limits a call's size.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Write {
    CreateBalancer(Box<NewBalancer>),
    SetSubnets {
        balancer: Arn,
        zones: BTreeMap<String, Zone>,
        source_nat: Option<Switch>,
    },
    SetSecurityGroups {
        balancer: Arn,
        groups: BTreeSet<GroupId>,
        private_link_rules: Option<Switch>,
    },
    SetAddressType {
        balancer: Arn,
        to: AddressType,
    },
    /// 0 ends the reservation.
    SetCapacity {
        balancer: Arn,
        units: u32,
    },
    CreateListener {
        balancer: Arn,
        port: u16,
        settings: ListenerSettings,
        tags: Tags,
    },
    ModifyListener {
        listener: Arn,
        settings: ListenerSettings,
    },
    AddCertificate {
        listener: Arn,
        certificate: Arn,
    },
    RemoveCertificate {
        listener: Arn,
        certificate: Arn,
    },
    CreateTargetGroup {
        name: String,
        shape: GroupShape,
        health: HealthCheck,
        tags: Tags,
    },
    SetHealthCheck {
        group: Arn,
        health: HealthCheck,
    },
    Register {
        group: Arn,
        targets: Vec<Registration>,
    },
    Deregister {
        group: Arn,
        targets: Vec<Registration>,
    },
    /// Of a load balancer, listener or target group. Keys left out keep their values.
    SetAttributes {
        of: Arn,
        attributes: Attributes,
    },
    /// A load balancer, listener or target group.
    Delete(Arn),
    AddTags {
        to: Taggable,
        tags: Tags,
    },
    /// With no keys it does nothing: EC2 would take that to mean all.
    RemoveTags {
        from: Taggable,
        keys: BTreeSet<String>,
    },
    CreateGroup {
        name: String,
        description: String,
        vpc: VpcId,
        tags: Tags,
    },
    Authorize {
        group: GroupId,
        rules: Rules,
    },
    /// Gives existing ingress rules these descriptions.
    Redescribe {
        group: GroupId,
        rules: Rules,
    },
    /// `relying_on` is for the caller: rules that it must see in place before it sends this.
    Revoke {
        group: GroupId,
        rules: Rules,
        relying_on: Rules,
    },
    DeleteGroup(GroupId),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewBalancer {
    pub name: String,
    pub scheme: Scheme,
    pub address_type: AddressType,
    pub zones: BTreeMap<String, Zone>,
    pub security_groups: BTreeSet<GroupId>,
    pub source_nat: bool,
    pub tags: Tags,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub target: Target,
    /// AWS wants the zone `all` for such an address.
    pub outside_vpc: bool,
    pub quic_server_id: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Taggable {
    Elb(Arn),
    Group(GroupId),
}

impl Taggable {
    pub fn id(&self) -> &str {
        match self {
            Self::Elb(arn) => arn,
            Self::Group(id) => id,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    /// The load balancer has been provisioned.
    Active(Arn),
    /// One of these targets passes its health check.
    Healthy { group: Arn, among: BTreeSet<Target> },
    /// No target of the group is still draining.
    Drained(Arn),
}
