//! One load balancer and all that it is made of, in enough detail for another tool to take it up.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Arn, Attributes, Balancer, GroupId, Listener, SecurityGroup, Taggable, TargetGroup, Targets,
    Write,
};
use crate::model::Tags;

#[derive(Debug, Clone)]
pub struct Site {
    pub balancer: Described<Balancer>,
    /// Reserved capacity units.
    pub capacity: u32,
    pub listeners: BTreeMap<u16, Described<Listener>>,
    /// Each TLS listener's SNI list, by its port.
    pub certificates: BTreeMap<u16, BTreeSet<Arn>>,
    /// Those that its listeners forward to.
    pub groups: BTreeMap<Arn, Described<TargetGroup>>,
    /// By target group. Draining ones are left out.
    pub targets: BTreeMap<Arn, Targets>,
    pub security_groups: BTreeMap<GroupId, SecurityGroup>,
}

/// A resource, with what takes further calls to read.
#[derive(Debug, Clone)]
pub struct Described<T> {
    pub it: T,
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

impl Site {
    pub fn arn(&self) -> &Arn {
        &self.balancer.it.arn
    }

    /// The listener's target group, unless it forwards to several.
    pub fn group_behind(&self, listener: &Listener) -> Option<&Described<TargetGroup>> {
        let mut groups = listener.settings.forward.keys();
        groups.next().filter(|_| groups.next().is_none()).and_then(|arn| self.groups.get(arn))
    }

    /// The id and tags of the load balancer, and of each listener, target and security group.
    pub fn parts(&self) -> impl Iterator<Item = (Taggable, &Tags)> {
        let listeners = self.listeners.values().map(|listener| (&listener.it.arn, &listener.tags));
        let groups = self.groups.iter().map(|(arn, group)| (arn, &group.tags));
        let elb = [(self.arn(), &self.balancer.tags)].into_iter().chain(listeners).chain(groups);
        let ec2 = self.security_groups.values();
        elb.map(|(arn, tags)| (Taggable::Elb(arn.clone()), tags))
            .chain(ec2.map(|group| (Taggable::Group(group.id.clone()), &group.tags)))
    }

    /// Shows the effect of a write that relabels something. No other is part of a release.
    pub fn foresee(&mut self, write: &Write) {
        match write {
            Write::AddTags { to, tags } => self.relabel(to, |now| now.extend(tags.clone())),
            Write::RemoveTags { from, keys } => {
                self.relabel(from, |now| now.retain(|key, _| !keys.contains(key)));
            }
            Write::Redescribe { group, rules } => {
                if let Some(group) = self.security_groups.get_mut(group) {
                    group.ingress.extend(rules.clone());
                }
            }
            _ => {}
        }
    }

    fn relabel(&mut self, part: &Taggable, change: impl FnOnce(&mut Tags)) {
        let tags = match part {
            Taggable::Group(id) => self.security_groups.get_mut(id).map(|group| &mut group.tags),
            Taggable::Elb(arn) if arn == self.arn() => Some(&mut self.balancer.tags),
            Taggable::Elb(arn) => match self.listeners.values_mut().find(|l| l.it.arn == *arn) {
                Some(listener) => Some(&mut listener.tags),
                None => self.groups.get_mut(arn).map(|group| &mut group.tags),
            },
        };
        tags.map(change);
    }
}
