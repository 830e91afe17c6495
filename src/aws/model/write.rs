//! Lists every change that lbctl can make in AWS, and every condition that it waits for.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    AddressType, Arn, Attributes, HealthCheck, ListenerSettings, Rules, Scheme, SecurityGroupId,
    Switch, Target, TargetGroupShape, VpcId, Zone,
};
use crate::model::Tags;

/// A change in AWS. It is one API call, or several of one action if AWS limits a call's size.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Write {
    CreateLoadBalancer(Box<NewLoadBalancer>),
    SetSubnets {
        load_balancer: Arn,
        zones: BTreeMap<String, Zone>,
        source_nat: Option<Switch>,
        /// AWS takes IPv6 addresses for the subnets that stay only in the call that adds IPv6.
        to_dualstack: bool,
    },
    SetSecurityGroups {
        load_balancer: Arn,
        security_groups: BTreeSet<SecurityGroupId>,
        private_link_rules: Option<Switch>,
    },
    SetAddressType {
        load_balancer: Arn,
        to: AddressType,
    },
    /// Reserves capacity. A value of 0 ends the reservation.
    SetCapacity {
        load_balancer: Arn,
        units: u32,
    },
    CreateListener {
        load_balancer: Arn,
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
        shape: TargetGroupShape,
        health: HealthCheck,
        tags: Tags,
    },
    SetHealthCheck {
        target_group: Arn,
        health: HealthCheck,
    },
    Register {
        target_group: Arn,
        targets: Vec<Registration>,
    },
    Deregister {
        target_group: Arn,
        targets: Vec<Registration>,
    },
    /// Sets attributes of a load balancer, listener or target group. Keys that are left out keep
    /// their values.
    SetAttributes {
        of: Arn,
        attributes: Attributes,
    },
    /// Deletes a load balancer, listener or target group.
    Delete(Arn),
    AddTags {
        to: Taggable,
        tags: Tags,
    },
    /// Removes tags. With no keys it sends nothing, since EC2 would take that to mean all tags.
    RemoveTags {
        from: Taggable,
        keys: BTreeSet<String>,
    },
    CreateSecurityGroup {
        name: String,
        description: String,
        vpc: VpcId,
        tags: Tags,
    },
    Authorize {
        security_group: SecurityGroupId,
        rules: Rules,
    },
    /// Gives existing ingress rules these descriptions.
    Redescribe {
        security_group: SecurityGroupId,
        rules: Rules,
    },
    /// Revokes ingress rules. The caller must see the rules of `relying_on` in place before it
    /// sends this write.
    Revoke {
        security_group: SecurityGroupId,
        rules: Rules,
        relying_on: Rules,
    },
    DeleteSecurityGroup(SecurityGroupId),
}

/// The settings with which a load balancer is created.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewLoadBalancer {
    pub name: String,
    pub scheme: Scheme,
    pub address_type: AddressType,
    pub zones: BTreeMap<String, Zone>,
    pub security_groups: BTreeSet<SecurityGroupId>,
    pub source_nat: bool,
    pub tags: Tags,
}

/// A target, with the other values that AWS needs to register or deregister it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub target: Target,
    /// This is true for an address outside the VPC, for which AWS wants the zone `all`.
    pub outside_vpc: bool,
    pub quic_server_id: Option<String>,
    /// This is the zone of the target's node, if that is known. It is not sent to AWS, and only tells
    /// which targets count against the same quota.
    #[serde(skip)]
    pub zone: Option<Box<str>>,
}

/// The id of a resource that can have tags. The variant tells which API sets them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Taggable {
    Elb(Arn),
    SecurityGroup(SecurityGroupId),
}

impl Taggable {
    pub fn id(&self) -> &str {
        match self {
            Self::Elb(arn) => arn,
            Self::SecurityGroup(id) => id,
        }
    }
}

/// A state in AWS that a step waits for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Condition {
    /// The load balancer has been provisioned.
    Active(Arn),
    /// Enough targets pass their health check to meet every quorum.
    Healthy { target_group: Arn, quorums: Vec<super::Quorum> },
    /// No target of the target group is still draining.
    Drained(Arn),
    /// The listener forwards to one of these sets of target groups, with their weights.
    Forwards { listener: Arn, one_of: Vec<BTreeMap<Arn, u16>> },
}
