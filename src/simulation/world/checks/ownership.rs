//! Checks that nothing of someone else's changes, and that no Service takes what it was not given.

use super::{
    CheckResult, ensure,
    facts::{Delta, Fact, Part},
};
use crate::{
    aws::{
        api::{Inventory, snapshot::inventory::StoredLoadBalancer},
        model::{Arn, PROXY_PROTOCOL, Rule, Target},
    },
    ledger::OnDelete,
    model::{Tags, tags},
    simulation::{
        network::{Backend, CLUSTERS},
        workload::Workload,
        world::{World, tagged_for},
    },
};

impl World {
    pub(super) fn check_ownership(
        &self,
        cluster: usize,
        before: &Inventory,
        deltas: &[Delta],
    ) -> CheckResult {
        let is_deletion = |delta: &&Delta| delta.fact.part == Part::Itself && delta.after.is_none();
        let deleted: Vec<_> =
            deltas.iter().filter(is_deletion).map(|delta| &delta.fact.of).collect();
        for delta in deltas {
            let Fact { of, part, name } = &delta.fact;
            let describe = || delta.to_string();
            match part {
                Part::Itself if delta.after.is_none() => {
                    self.check_deletion(cluster, before, of)?
                }
                Part::Target => {
                    let own = is_of(cluster, &name.parse().unwrap());
                    ensure(own, "foreign targets stay", describe)?;
                }
                Part::Rule
                    if delta.after.is_none()
                        && before.is_rule_of_orphan(&delta.fact)
                        && self.auditor.action_log.written[1 - cluster]
                            .contains_key(&delta.fact) => {}
                _ if !deleted.is_empty() || !before.has_resource(of) => {}
                _ => ensure(self.may_change(cluster, delta), "foreign fields stay", describe)?,
            }
        }
        Ok(())
    }

    fn check_deletion(&self, cluster: usize, before: &Inventory, id: &str) -> CheckResult {
        let action_log = &self.auditor.action_log;
        let abandoned = before.tags_of(id).is_some_and(|tags| tags.contains_key(tags::ORPHANED));
        let own = action_log.has_made(cluster, id)
            || action_log.granted[cluster].get(id) == Some(&OnDelete::Delete)
            || (abandoned && action_log.has_made(1 - cluster, id));
        ensure(own, "only what lbctl made or was given is deleted", || id.to_owned())?;

        let is_released = action_log.untagged_by_release.contains(id);
        ensure(!is_released, "what was released is not deleted", || id.to_owned())?;
        let Some(load_balancer) = before.load_balancer_containing(id) else { return Ok(()) };
        for listener in load_balancer.listeners.values().filter(|listener| *listener.arn == *id) {
            let own = before.targets_behind(listener).all(|target| is_of(cluster, target));
            ensure(own, "a listener with foreign targets is not deleted", || id.to_owned())?;
        }
        let owner =
            tagged_for(&load_balancer.tags).and_then(|service_ref| self.workload(service_ref));
        let retained = owner.is_some_and(Workload::retains) || action_log.retained.contains_key(id);
        let spared = *load_balancer.arn != *id || !retained || abandoned;
        ensure(spared, "a retained load balancer stays", || id.to_owned())
    }

    fn may_change(&self, cluster: usize, delta: &Delta) -> bool {
        let Delta { fact, before, after } = delta;
        let action_log = &self.auditor.action_log;
        let last_written = action_log.written[cluster].get(fact);
        let always_set = matches!(fact.part, Part::Setting | Part::Attribute);
        if last_written == Some(before) || (before.is_none() && !always_set) {
            return true;
        }
        let entitled = last_written.is_some()
            || action_log.has_made(cluster, &fact.of)
            || action_log.granted[cluster].contains_key(&fact.of)
            || action_log.forced[cluster].contains(&fact.of);
        entitled
            && match fact.part {
                Part::Tag if tags::is_reserved(&fact.name) => true,
                Part::Attribute if fact.name == PROXY_PROTOCOL => true,
                Part::Tag | Part::Attribute => after.as_ref().is_some_and(|value| {
                    let mut workloads = self.clusters[cluster].workloads.values();
                    workloads.any(|workload| workload.states(&fact.name, value))
                }),
                Part::Rule => false,
                _ => true,
            }
    }

    pub(super) fn check_consent(
        &self,
        cluster: usize,
        before: &Inventory,
        deltas: &[Delta],
    ) -> CheckResult {
        let consented = &self.auditor.action_log.consented;
        for delta in deltas {
            let of = delta.fact.of.as_str();
            let others = of == "sg-vault"
                || of == "sg-legacy"
                || of.starts_with(&format!("sg-{}", CLUSTERS[1 - cluster]));
            ensure(!others, "unrelated security groups stay", || delta.to_string())?;
            let Some(load_balancer) =
                self.inventory.load_balancer_containing(of).or(before.load_balancer_containing(of))
            else {
                continue;
            };
            if load_balancer.tags.contains_key(tags::ALLOW) {
                continue;
            }
            let name = load_balancer.arn.name();
            let mut allowed = consented
                .iter()
                .filter(|(_, consented_name)| consented_name == name)
                .map(|(service_ref, _)| *service_ref);
            let mut users = load_balancer
                .listeners
                .values()
                .flat_map(|listener| self.inventory.users(listener));
            let intruder = before
                .load_balancer_containing(of)
                .is_none_or(|old| old != load_balancer || delta.fact.part == Part::Target)
                && self.inventory.load_balancer_containing(of).is_some()
                && users.any(|user| !allowed.clone().any(|service_ref| service_ref == user));
            let has_consent =
                !intruder && allowed.any(|service_ref| service_ref.cluster == cluster);
            ensure(has_consent, "no load balancer is used without consent", || delta.to_string())?;
        }
        Ok(())
    }
}

fn is_of(cluster: usize, target: &Target) -> bool {
    Backend::at(target).is_some_and(|backend| backend.service_ref.cluster == cluster)
}

impl Inventory {
    /// Returns the load balancer that a resource is, or is part of.
    pub(super) fn load_balancer_containing(&self, id: &str) -> Option<&StoredLoadBalancer> {
        let arn = Arn::from(id);
        match id.contains(":targetgroup/") {
            true => self.load_balancer_forwarding_to(arn.name()),
            false => self.load_balancers.get(arn.name()),
        }
    }

    /// Returns whether the rule admits clients to a listener that is tagged as orphaned.
    pub(super) fn is_rule_of_orphan(&self, rule: &Fact) -> bool {
        let port = rule.name.parse().ok().and_then(|rule: Rule| rule.single_port());
        let load_balancers = self
            .load_balancers
            .values()
            .filter(|load_balancer| load_balancer.security_groups.contains(&*rule.of));
        let mut listeners =
            load_balancers.filter_map(|load_balancer| load_balancer.listeners.get(&port?));
        listeners.any(|listener| listener.tags.contains_key(tags::ORPHANED))
    }

    fn has_resource(&self, id: &str) -> bool {
        self.tags_of(id).is_some()
    }

    pub(super) fn tags_of(&self, id: &str) -> Option<&Tags> {
        let load_balancers = self.load_balancers.values();
        let listeners =
            load_balancers.clone().flat_map(|load_balancer| load_balancer.listeners.values());
        let mut all = (load_balancers
            .map(|load_balancer| (&*load_balancer.arn, &load_balancer.tags)))
        .chain(listeners.map(|listener| (&*listener.arn, &listener.tags)))
        .chain(
            self.target_groups
                .values()
                .map(|target_group| (&*target_group.arn, &target_group.tags)),
        )
        .chain(
            self.security_groups.iter().map(|(id, security_group)| (&**id, &security_group.tags)),
        );
        all.find(|(known, _)| *known == id).map(|(_, tags)| tags)
    }
}
