//! Checks that, once every Service is gone, lbctl has left only what it was right to leave.

use std::collections::BTreeSet;

use super::{
    CheckResult, ensure,
    facts::{Fact, Part},
};
use crate::{
    aws::model::Rule,
    model::tags,
    simulation::{network::CLUSTERS, world::World},
};

impl World {
    pub fn check_no_leak(&self) -> CheckResult {
        let action_log = &self.auditor.action_log;
        let kept = self.kept();
        for (cluster, name) in CLUSTERS.iter().enumerate() {
            let forgotten = &action_log.forgotten[cluster];
            for (fact, value) in &action_log.written[cluster] {
                let excused = !self.still_holds(fact, value.as_deref())
                    || kept.contains(&*fact.of)
                    || (fact.part == Part::Rule
                        && self.serves_released_service(&fact.of, &fact.name.parse().unwrap()))
                    || (fact.part == Part::Rule && self.inventory.is_rule_of_orphan(fact))
                    || (forgotten.contains(fact) && !action_log.has_made(cluster, &fact.of))
                    || forgotten.contains(&Fact::existence(&fact.of));
                ensure(excused, "nothing leaks", || format!("{name} left {fact:?} at {value:?}"))?;
            }
        }
        Ok(())
    }

    /// Returns the ids of the resources that were released, retained, tagged as orphaned or lost
    /// from the ledger. It also returns the ids of everything that those resources need.
    fn kept(&self) -> BTreeSet<&str> {
        let (inventory, action_log) = (&self.inventory, &self.auditor.action_log);
        let is_orphaned_or_forgotten = |id: &str| {
            let is_forgotten = |forgotten: &BTreeSet<_>| forgotten.contains(&Fact::existence(id));
            inventory.tags_of(id).is_some_and(|tags| tags.contains_key(tags::ORPHANED))
                || action_log.forgotten.iter().any(is_forgotten)
        };
        let mut kept = BTreeSet::new();
        for (name, load_balancer) in &inventory.load_balancers {
            let whole = action_log.kept.contains(name);
            if whole || is_orphaned_or_forgotten(&load_balancer.arn) {
                kept.insert(&*load_balancer.arn);
                kept.extend(
                    load_balancer.security_groups.iter().map(|security_group| &**security_group),
                );
            }
            for listener in load_balancer
                .listeners
                .values()
                .filter(|listener| whole || is_orphaned_or_forgotten(&listener.arn))
            {
                kept.insert(&listener.arn);
                kept.extend(
                    listener.forward.keys().map(|name| &*inventory.target_groups[name].arn),
                );
            }
        }
        let target_groups = inventory.target_groups.values().map(|target_group| &*target_group.arn);
        let ids = target_groups.chain(inventory.security_groups.keys().map(|id| &**id));
        kept.extend(
            ids.filter(|id| is_orphaned_or_forgotten(id) || action_log.released.contains(*id)),
        );
        // A rule that rightly stays keeps the security group that it names.
        for (id, security_group) in &inventory.security_groups {
            for rule in security_group.ingress.keys() {
                let fact = Fact { of: id.to_string(), part: Part::Rule, name: rule.to_string() };
                let is_forgotten =
                    action_log.forgotten.iter().any(|forgotten| forgotten.contains(&fact));
                if is_forgotten || self.serves_released_service(id, rule) {
                    kept.extend(rule.peer.security_group().map(|security_group| &**security_group));
                }
            }
        }
        kept
    }

    /// Returns whether the rule is a node rule that starts and ends at ports of released Services.
    fn serves_released_service(&self, security_group: &str, rule: &Rule) -> bool {
        let cluster =
            CLUSTERS.iter().position(|name| security_group.starts_with(&format!("sg-{name}")));
        cluster.is_some_and(|cluster| {
            let ports = &self.auditor.action_log.released_ports[cluster];
            [rule.from, rule.to].iter().all(|end| ports.iter().any(|port| i32::from(*port) == *end))
        })
    }

    fn still_holds(&self, fact: &Fact, value: Option<&str>) -> bool {
        self.inventory.tags_of(&fact.of).is_some()
            && super::facts::of_resource(&self.inventory, &fact.of).get(fact).map(String::as_str)
                == value
    }
}
