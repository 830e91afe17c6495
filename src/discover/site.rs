//! Reads one load balancer in full.

use super::Observed;
use crate::model::aws::{Arn, Balancer, Described, Health, Site, Targets};

impl Observed {
    pub fn site(&self, balancer: &Balancer) -> Site {
        let listeners = self.listeners(&balancer.arn);
        let behind = listeners.iter().flat_map(|listener| listener.settings.forward.keys());
        let groups: Vec<_> = behind.filter_map(|arn| self.target_group(arn)).collect();
        let secure = listeners.iter().filter(|listener| listener.settings.tls.is_some());
        let security_groups = self.groups(&balancer.security_groups).into_iter();
        Site {
            balancer: self.described(&balancer.arn, balancer),
            capacity: self.capacity(&balancer.arn),
            listeners: listeners.iter().map(|it| (it.port, self.described(&it.arn, it))).collect(),
            certificates: secure
                .map(|it| (it.port, self.certificates(&it.arn).cloned().collect()))
                .collect(),
            groups: groups
                .iter()
                .map(|it| (it.arn.clone(), self.described(&it.arn, *it)))
                .collect(),
            targets: groups.iter().map(|it| (it.arn.clone(), self.registered(&it.arn))).collect(),
            security_groups: security_groups.map(|it| (it.id.clone(), it.clone())).collect(),
        }
    }

    /// A group's targets, less those that are draining.
    pub fn registered(&self, group: &Arn) -> Targets {
        let mut targets = self.targets(group).clone();
        targets.retain(|_, health| *health != Health::Draining);
        targets
    }

    fn described<T: Clone>(&self, arn: &Arn, it: &T) -> Described<T> {
        let (tags, attributes) = (self.tags(arn).clone(), self.attributes(arn).clone());
        Described { it: it.clone(), tags, attributes }
    }
}
