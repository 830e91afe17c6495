//! Sweeps listeners, load balancers and target groups.

use std::collections::{BTreeMap, BTreeSet};

use super::{Leftover, Sweeper, freed};
use crate::model::{
    Code, Kind,
    aws::{Arn, ArnKind, Balancer, DELETION_PROTECTION, Health, TargetGroup, Write},
    join, tags,
};

const OVERRIDE: &str = "if nobody needs it, pass --even-if-serving";

/// A target whose health is not known yet, or cannot be told, is not known to be dead.
pub(super) fn may_serve(health: Health) -> bool {
    matches!(health, Health::Healthy | Health::Initial | Health::Unavailable)
}

impl Sweeper<'_> {
    pub(super) fn balancers(&mut self) {
        let (seen, sweep) = (self.seen, self.sweep);
        let leftover = |group: &&TargetGroup| {
            let (arn, tags) = (&group.arn, seen.tags(&group.arn));
            Some((arn.clone(), self.leftover(Kind::TargetGroup, arn.name(), arn, tags)?))
        };
        let mut all = seen.all_target_groups();
        all.retain(|group| sweep.looks_in(&group.shape.vpc));
        let left: BTreeMap<Arn, Leftover> = all.iter().filter_map(leftover).collect();
        let behind = all.iter().filter(|it| left.contains_key(&it.arn));
        let fronts: BTreeSet<&Arn> = behind.filter_map(|it| it.balancer.as_ref()).collect();
        for balancer in seen.all_balancers().into_iter().filter(|it| sweep.looks_in(&it.vpc)) {
            let tags = seen.tags(&balancer.arn);
            let is_tagged = tags::clusters(tags).any(|it| self.sweep.config.is_cluster(it))
                || tags::assignment(tags).is_some_and(|(it, _)| self.sweep.config.is_cluster(it));
            if balancer.arn.kind() == Some(ArnKind::NetworkBalancer)
                && (is_tagged || fronts.contains(&balancer.arn))
            {
                self.balancer(balancer);
            }
        }
        for (group, left) in all.into_iter().filter_map(|it| Some((it, left.get(&it.arn)?))) {
            self.target_group(group, left);
        }
    }

    fn balancer(&mut self, balancer: &Balancer) {
        let (seen, arn) = (self.seen, &balancer.arn);
        let tags = seen.tags(arn);
        let left = self.leftover(Kind::LoadBalancer, arn.name(), arn, tags);
        // One that was retained stays whole.
        let is_retained = left.is_none()
            && tags::Mark::from_tags(tags).is_some_and(|it| {
                self.sweep.config.is_cluster(&it.cluster)
                    && self.sweep.is_gone(&it.holder)
                    && !tags.contains_key(tags::ORPHANED)
            });
        if is_retained || left.as_ref().is_some_and(|left| self.is_pinned(balancer, left)) {
            return;
        }
        let mut staying = Vec::new();
        for listener in seen.listeners(arn) {
            let (port, groups) = (listener.port.to_string(), || listener.settings.forward.keys());
            let ours =
                self.leftover(Kind::Listener, &port, &listener.arn, seen.tags(&listener.arn));
            match ours.filter(|it| !groups().any(|group| self.is_serving(group, it.is_orphan))) {
                Some(ours) => {
                    let step = self.delete(&ours).emits(groups().chain([arn]).map(|it| freed(it)));
                    step.act(Write::Delete(listener.arn.clone())).add();
                }
                None => staying.push(port),
            }
        }
        let Some(left) = left else { return };
        let sharers = self.other_clusters(arn);
        if !staying.is_empty() {
            let why = format!("its listener on {} stays", join(staying));
            self.spare(&left, Code::InUse, &why, "sweep again once that has gone");
        } else if !sharers.is_empty() && !self.sweep.even_if_serving {
            self.spare(&left, Code::InUse, &format!("cluster {sharers} has adopted it"), OVERRIDE);
        } else {
            let step = self.delete(&left).awaits([freed(arn)]);
            let step = step.emits(balancer.security_groups.iter().map(|it| freed(it)));
            step.act(Write::Delete(arn.clone())).add();
        }
    }

    /// Whether AWS would refuse to delete it, which must be known before any listener goes.
    fn is_pinned(&mut self, balancer: &Balancer, left: &Leftover) -> bool {
        let mut services = self.seen.endpoint_services().iter();
        let protection = self.seen.attributes(&balancer.arn).get(DELETION_PROTECTION);
        if let Some(service) = services.find(|it| it.balancers.contains(&balancer.arn)) {
            let why = format!("endpoint service {} uses it", service.id);
            self.spare(left, Code::InUse, &why, "delete the endpoint service first");
        } else if protection.is_some_and(|on| on == "true") {
            self.spare(
                left,
                Code::DeletionProtection,
                "deletion protection is on",
                "switch it off first",
            );
        } else {
            return false;
        }
        true
    }

    fn other_clusters(&self, balancer: &Arn) -> String {
        join(
            tags::clusters(self.seen.tags(balancer)).filter(|it| !self.sweep.config.is_cluster(it)),
        )
    }

    /// In what was orphaned, or is shared with another cluster, any target may be someone else's.
    fn is_serving(&self, group: &Arn, is_orphan: bool) -> bool {
        let targets = self.seen.registered(group);
        let balancer = self.seen.target_group(group).and_then(|it| it.balancer.as_ref());
        let is_shared = is_orphan || balancer.is_some_and(|it| !self.other_clusters(it).is_empty());
        !self.sweep.even_if_serving && targets.values().any(|it| is_shared || may_serve(*it))
    }

    fn target_group(&mut self, group: &TargetGroup, left: &Leftover) {
        let listeners = group.balancer.iter().flat_map(|balancer| self.seen.listeners(balancer));
        let mut users = listeners.filter(|it| it.settings.forward.contains_key(&group.arn));
        let user = users.find(|listener| !self.doomed.contains(&*listener.arn));
        if self.is_serving(&group.arn, left.is_orphan) {
            self.spare(left, Code::InUse, "its targets may be serving someone", OVERRIDE);
        } else if let Some(listener) = user {
            let why = format!(
                "the listener on {} of {} forwards to it",
                listener.port,
                listener.arn.name()
            );
            self.spare(left, Code::InUse, &why, "sweep again once that has gone");
        } else {
            self.delete(left)
                .awaits([freed(&group.arn)])
                .act(Write::Delete(group.arn.clone()))
                .add();
        }
    }
}
