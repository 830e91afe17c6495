//! One load balancer and all that it is made of, in enough detail for another tool to take it up.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Arn, Attributes, Listener, LoadBalancer, SecurityGroup, SecurityGroupId, Taggable, TargetGroup,
    Targets, Write,
};
use crate::model::Tags;

#[derive(Debug, Clone)]
pub struct LoadBalancerDetails {
    pub load_balancer: Described<LoadBalancer>,
    /// Reserved capacity units.
    pub capacity: u32,
    pub listeners: BTreeMap<u16, Described<Listener>>,
    /// Each TLS listener's SNI list, by its port.
    pub certificates: BTreeMap<u16, BTreeSet<Arn>>,
    /// Those that its listeners forward to.
    pub target_groups: BTreeMap<Arn, Described<TargetGroup>>,
    /// By target group. Draining ones are left out.
    pub targets: BTreeMap<Arn, Targets>,
    pub security_groups: BTreeMap<SecurityGroupId, SecurityGroup>,
}

/// A resource, with what takes further calls to read.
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

    /// The attributes that someone has changed from these defaults.
    pub fn changed(&self, defaults: &Attributes) -> Attributes {
        let differs = |(key, value): &(&String, &String)| {
            defaults.get(*key).is_some_and(|default| default != *value)
        };
        self.attributes.iter().filter(differs).map(|(k, v)| (k.clone(), v.clone())).collect()
    }
}

impl LoadBalancerDetails {
    pub fn arn(&self) -> &Arn {
        &self.load_balancer.resource.arn
    }

    /// The listener's target group, unless it forwards to several.
    pub fn target_group_behind(&self, listener: &Listener) -> Option<&Described<TargetGroup>> {
        let mut target_groups = listener.settings.forward.keys();
        target_groups
            .next()
            .filter(|_| target_groups.next().is_none())
            .and_then(|arn| self.target_groups.get(arn))
    }

    /// The id and tags of the load balancer, and of each listener, target and security group.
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

    /// Shows the effect of a write that relabels something. No other is part of a release.
    pub fn simulate(&mut self, write: &Write) {
        match write {
            Write::AddTags { to, tags } => self.relabel(to, |now| now.extend(tags.clone())),
            Write::RemoveTags { from, keys } => {
                self.relabel(from, |now| now.retain(|key, _| !keys.contains(key)));
            }
            Write::Redescribe { security_group, rules } => {
                if let Some(security_group) = self.security_groups.get_mut(security_group) {
                    security_group.ingress.extend(rules.clone());
                }
            }
            _ => {}
        }
    }

    fn relabel(&mut self, part: &Taggable, change: impl FnOnce(&mut Tags)) {
        let tags = match part {
            Taggable::SecurityGroup(id) => {
                self.security_groups.get_mut(id).map(|security_group| &mut security_group.tags)
            }
            Taggable::Elb(arn) if arn == self.arn() => Some(&mut self.load_balancer.tags),
            Taggable::Elb(arn) => {
                match self.listeners.values_mut().find(|l| l.resource.arn == *arn) {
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
