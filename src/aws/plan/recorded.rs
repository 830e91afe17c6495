//! What a record's entries stand for in the cloud. Each is found by its id or, if the reply to its
//! create was lost, by its name and tags.

use super::Planner;
use crate::{
    aws::model::{Listener, LoadBalancer, SecurityGroup, Taggable, TargetGroup},
    ledger::Entry,
    model::{Key, Kind, Tags},
};

impl<'a> Planner<'a> {
    /// Asks about the whole record at once, so that it is read in one round.
    pub(super) fn prefetch(&self) {
        for (key, entry) in &self.record.resources {
            self.find(key, entry, None);
        }
    }

    /// An entry of any kind. A listener is looked for on `balancer`.
    pub(super) fn find(
        &self,
        key: &Key,
        entry: &Entry,
        load_balancer: Option<&LoadBalancer>,
    ) -> Option<Taggable> {
        let arn = match key.kind {
            Kind::LoadBalancer => &self.find_load_balancer(entry)?.arn,
            Kind::Listener => &self.find_listener(key, entry, load_balancer)?.arn,
            Kind::TargetGroup => &self.find_target_group(entry)?.arn,
            _ => return Some(Taggable::SecurityGroup(self.find_group(entry)?.id.clone())),
        };
        Some(Taggable::Elb(arn.clone()))
    }

    pub(super) fn tags_of(&self, found: &Taggable) -> Option<&'a Tags> {
        match found {
            Taggable::Elb(arn) => Some(self.seen.tags(arn)),
            Taggable::SecurityGroup(id) => {
                self.seen.security_group(id).map(|security_group| &security_group.tags)
            }
        }
    }

    pub(super) fn find_load_balancer(&self, entry: &Entry) -> Option<&'a LoadBalancer> {
        let is_ours = |it: &&LoadBalancer| self.is_ours(self.seen.tags(&it.arn));
        match &entry.id {
            Some(id) => self.seen.load_balancer(&id.as_str().into()),
            None => self.seen.load_balancer_named(&entry.name).filter(is_ours),
        }
    }

    pub(super) fn find_listener(
        &self,
        key: &Key,
        entry: &Entry,
        load_balancer: Option<&LoadBalancer>,
    ) -> Option<&'a Listener> {
        let mut listeners = self.seen.listeners(&load_balancer?.arn).iter();
        match &entry.id {
            Some(id) => listeners.find(|listener| *listener.arn == **id),
            None => listeners.find(|it| {
                it.port.to_string() == *key.name && self.is_ours(self.seen.tags(&it.arn))
            }),
        }
    }

    pub(super) fn find_target_group(&self, entry: &Entry) -> Option<&'a TargetGroup> {
        let is_ours = |it: &&TargetGroup| self.is_ours(self.seen.tags(&it.arn));
        match &entry.id {
            Some(id) => self.seen.target_group(&id.as_str().into()),
            None => self.seen.target_group_named(&entry.name).filter(is_ours),
        }
    }

    pub(super) fn find_group(&self, entry: &Entry) -> Option<&'a SecurityGroup> {
        match &entry.id {
            Some(id) => self.seen.security_group(&id.as_str().into()),
            None => self
                .seen
                .security_groups_named(&entry.name)
                .into_iter()
                .find(|it| self.is_ours(&it.tags)),
        }
    }
}
