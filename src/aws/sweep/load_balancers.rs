//! Sweeps listeners, load balancers and target groups.

use std::collections::{BTreeMap, BTreeSet};

use super::{Sweeper, UnusedResource};
use crate::{
    aws::model::{
        Arn, ArnKind, Barrier, DELETION_PROTECTION, Health, LoadBalancer, TargetGroup, Write,
    },
    model::{Code, Kind, join, tags},
};

const OVERRIDE: &str = "if nobody needs it, pass --even-if-serving";

/// A target whose health is not known yet, or cannot be told, is not known to be dead.
pub(super) fn may_serve(health: Health) -> bool {
    matches!(health, Health::Healthy | Health::Initial | Health::Unavailable)
}

impl Sweeper<'_> {
    pub(super) fn load_balancers(&mut self) {
        let (observed, sweep) = (self.observed, self.sweep);
        let leftover = |target_group: &&TargetGroup| {
            let (arn, tags) = (&target_group.arn, observed.tags(&target_group.arn));
            Some((arn.clone(), self.leftover(Kind::TargetGroup, arn.name(), arn, tags)?))
        };
        let mut all = observed.all_target_groups();
        all.retain(|target_group| sweep.looks_in(&target_group.shape.vpc));
        let left: BTreeMap<Arn, UnusedResource> = all.iter().filter_map(leftover).collect();
        let behind = all.iter().filter(|it| left.contains_key(&it.arn));
        let fronts: BTreeSet<&Arn> = behind.filter_map(|it| it.load_balancer.as_ref()).collect();
        for load_balancer in
            observed.all_load_balancers().into_iter().filter(|it| sweep.looks_in(&it.vpc))
        {
            let tags = observed.tags(&load_balancer.arn);
            let is_tagged = tags::clusters(tags).any(|it| self.sweep.config.is_cluster(it))
                || tags::assignment(tags).is_some_and(|(it, _)| self.sweep.config.is_cluster(it));
            if load_balancer.arn.kind() == Some(ArnKind::NetworkLoadBalancer)
                && (is_tagged || fronts.contains(&load_balancer.arn))
            {
                self.load_balancer(load_balancer);
            }
        }
        for (target_group, left) in all.into_iter().filter_map(|it| Some((it, left.get(&it.arn)?)))
        {
            self.target_group(target_group, left);
        }
    }

    fn load_balancer(&mut self, load_balancer: &LoadBalancer) {
        let (observed, arn) = (self.observed, &load_balancer.arn);
        let tags = observed.tags(arn);
        let left = self.leftover(Kind::LoadBalancer, arn.name(), arn, tags);
        // One that was retained stays whole.
        let is_retained = left.is_none()
            && tags::OwnerTags::from_tags(tags).is_some_and(|it| {
                self.sweep.config.is_cluster(&it.cluster)
                    && self.sweep.is_gone(&it.owner)
                    && !tags.contains_key(tags::ORPHANED)
            });
        if is_retained || left.as_ref().is_some_and(|left| self.is_pinned(load_balancer, left)) {
            return;
        }
        let mut staying = Vec::new();
        for listener in observed.listeners(arn) {
            let (port, target_groups) =
                (listener.port.to_string(), || listener.settings.forward.keys());
            let ours =
                self.leftover(Kind::Listener, &port, &listener.arn, observed.tags(&listener.arn));
            match ours.filter(|it| {
                !target_groups().any(|target_group| self.is_serving(target_group, it.is_orphan))
            }) {
                Some(ours) => {
                    let step = self
                        .delete(&ours)
                        .completes(target_groups().chain([arn]).cloned().map(Barrier::Unused));
                    step.call(Write::Delete(listener.arn.clone())).add();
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
            let step = self.delete(&left).awaits([Barrier::Unused(arn.clone())]);
            let step = step.completes(
                load_balancer.security_groups.iter().cloned().map(Barrier::SecurityGroupDetached),
            );
            step.call(Write::Delete(arn.clone())).add();
        }
    }

    /// Whether AWS would refuse to delete it, which must be known before any listener goes.
    fn is_pinned(&mut self, load_balancer: &LoadBalancer, left: &UnusedResource) -> bool {
        let mut services = self.observed.endpoint_services().iter();
        let protection = self.observed.attributes(&load_balancer.arn).get(DELETION_PROTECTION);
        if let Some(service) = services.find(|it| it.load_balancers.contains(&load_balancer.arn)) {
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

    fn other_clusters(&self, load_balancer: &Arn) -> String {
        join(
            tags::clusters(self.observed.tags(load_balancer))
                .filter(|it| !self.sweep.config.is_cluster(it)),
        )
    }

    /// In what was orphaned, or is shared with another cluster, any target may be someone else's.
    fn is_serving(&self, target_group: &Arn, is_orphan: bool) -> bool {
        let targets = self.observed.registered(target_group);
        let load_balancer =
            self.observed.target_group(target_group).and_then(|it| it.load_balancer.as_ref());
        let is_shared =
            is_orphan || load_balancer.is_some_and(|it| !self.other_clusters(it).is_empty());
        !self.sweep.even_if_serving && targets.values().any(|it| is_shared || may_serve(*it))
    }

    fn target_group(&mut self, target_group: &TargetGroup, left: &UnusedResource) {
        let listeners = target_group
            .load_balancer
            .iter()
            .flat_map(|load_balancer| self.observed.listeners(load_balancer));
        let mut users = listeners.filter(|it| it.settings.forward.contains_key(&target_group.arn));
        let user = users.find(|listener| !self.doomed.contains(&*listener.arn));
        if self.is_serving(&target_group.arn, left.is_orphan) {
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
                .awaits([Barrier::Unused(target_group.arn.clone())])
                .call(Write::Delete(target_group.arn.clone()))
                .add();
        }
    }
}
