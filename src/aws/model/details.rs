//! Describes one load balancer and all its parts, in enough detail for another tool to take it
//! over.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Arn, Attributes, Listener, LoadBalancer, SecurityGroup, SecurityGroupId, Taggable, TargetGroup,
    Targets, Write,
};
use crate::model::Tags;

/// A load balancer with its listeners, target groups, targets and security groups.
#[derive(Debug, Clone)]
pub struct LoadBalancerDetails {
    pub load_balancer: Described<LoadBalancer>,
    /// This is the number of reserved capacity units.
    pub capacity: u32,
    pub listeners: BTreeMap<u16, Described<Listener>>,
    /// This maps each TLS listener's port to its SNI list.
    pub certificates: BTreeMap<u16, BTreeSet<Arn>>,
    /// This maps each listener's port to its rules.
    pub rules: BTreeMap<u16, Vec<super::ListenerRule>>,
    /// These are the target groups that the listeners forward to.
    pub target_groups: BTreeMap<Arn, Described<TargetGroup>>,
    /// This maps each target group to its targets. Draining targets are left out.
    pub targets: BTreeMap<Arn, Targets>,
    pub security_groups: BTreeMap<SecurityGroupId, SecurityGroup>,
}

/// A resource with its tags and attributes, which take further calls to read.
#[derive(Debug, Clone)]
pub struct Described<T> {
    pub resource: T,
    pub tags: Tags,
    pub attributes: Attributes,
}

impl<T> Described<T> {
    pub fn is_on(&self, attribute: &str) -> bool {
        self.attributes.get(attribute).is_some_and(|value| value == "true")
    }

    /// Returns the attributes that someone has changed from these defaults.
    pub fn changed(&self, defaults: &Attributes) -> Attributes {
        let differs = |(key, value): &(&String, &String)| {
            defaults.get(*key).is_some_and(|default| default != *value)
        };
        self.attributes
            .iter()
            .filter(differs)
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }
}

impl LoadBalancerDetails {
    pub fn arn(&self) -> &Arn {
        &self.load_balancer.resource.arn
    }

    /// Returns the listener's target group, unless it forwards to several.
    pub fn target_group_behind(&self, listener: &Listener) -> Option<&Described<TargetGroup>> {
        let mut target_groups = listener.settings.forward.keys();
        let arn = target_groups.next()?;
        if target_groups.next().is_some() {
            return None;
        }
        self.target_groups.get(arn)
    }

    /// Returns the id and tags of the load balancer, and of each listener, target group and
    /// security group.
    pub fn parts(&self) -> impl Iterator<Item = (Taggable, &Tags)> {
        let listeners =
            self.listeners.values().map(|listener| (&listener.resource.arn, &listener.tags));
        let target_groups =
            self.target_groups.iter().map(|(arn, target_group)| (arn, &target_group.tags));
        let elb = [(self.arn(), &self.load_balancer.tags)]
            .into_iter()
            .chain(listeners)
            .chain(target_groups);
        let ec2 = self.security_groups.values();
        elb.map(|(arn, tags)| (Taggable::Elb(arn.clone()), tags)).chain(ec2.map(|security_group| {
            (Taggable::SecurityGroup(security_group.id.clone()), &security_group.tags)
        }))
    }

    /// Applies a write that changes tags or rule descriptions. Other writes are ignored, since a
    /// release makes none.
    pub fn simulate(&mut self, write: &Write) {
        match write {
            Write::AddTags { to, tags } => {
                self.change_tags(to, |current| current.extend(tags.clone()))
            }
            Write::RemoveTags { from, keys } => {
                self.change_tags(from, |current| current.retain(|key, _| !keys.contains(key)));
            }
            Write::Redescribe { security_group, rules } => {
                if let Some(security_group) = self.security_groups.get_mut(security_group) {
                    security_group.ingress.extend(rules.clone());
                }
            }
            Write::CreateLoadBalancer(_)
            | Write::SetSubnets { .. }
            | Write::SetSecurityGroups { .. }
            | Write::SetAddressType { .. }
            | Write::SetCapacity { .. }
            | Write::CreateListener { .. }
            | Write::ModifyListener { .. }
            | Write::AddCertificate { .. }
            | Write::RemoveCertificate { .. }
            | Write::CreateTargetGroup { .. }
            | Write::SetHealthCheck { .. }
            | Write::Register { .. }
            | Write::Deregister { .. }
            | Write::SetAttributes { .. }
            | Write::Delete(_)
            | Write::CreateSecurityGroup { .. }
            | Write::Authorize { .. }
            | Write::Revoke { .. }
            | Write::DeleteSecurityGroup(_) => {}
        }
    }

    fn change_tags(&mut self, part: &Taggable, change: impl FnOnce(&mut Tags)) {
        let tags = match part {
            Taggable::SecurityGroup(id) => {
                self.security_groups.get_mut(id).map(|security_group| &mut security_group.tags)
            }
            Taggable::Elb(arn) if arn == self.arn() => Some(&mut self.load_balancer.tags),
            Taggable::Elb(arn) => {
                match self.listeners.values_mut().find(|listener| listener.resource.arn == *arn) {
                    Some(listener) => Some(&mut listener.tags),
                    None => {
                        self.target_groups.get_mut(arn).map(|target_group| &mut target_group.tags)
                    }
                }
            }
        };
        tags.map(change);
    }
}
