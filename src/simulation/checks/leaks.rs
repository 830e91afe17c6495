//! Once every Service is gone, so is all that lbctl wrote, except what it was right to leave.

use std::collections::BTreeSet;

use super::{
    Verdict, ensure,
    facts::{Fact, Part},
};
use crate::{
    model::{aws::Rule, tags},
    simulation::{network::CLUSTERS, world::World},
};

impl World {
    pub fn check_no_leak(&self) -> Verdict {
        let deeds = &self.auditor.deeds;
        let kept = self.kept();
        for (cluster, name) in CLUSTERS.iter().enumerate() {
            let forgotten = &deeds.forgotten[cluster];
            for (fact, value) in &deeds.written[cluster] {
                let excused = !self.still_holds(fact, value.as_deref())
                    || kept.contains(&*fact.of)
                    || (fact.part == Part::Rule
                        && self.serves_released_service(&fact.of, &fact.name.parse().unwrap()))
                    || (fact.part == Part::Rule && self.estate.is_rule_of_orphan(fact))
                    || (forgotten.contains(fact) && !deeds.has_made(cluster, &fact.of))
                    || forgotten.contains(&Fact::existence(&fact.of));
                ensure(excused, "nothing leaks", || format!("{name} left {fact:?} at {value:?}"))?;
            }
        }
        Ok(())
    }

    /// The ids of what was released, retained, or marked as held by someone else, and of all that
    /// those need.
    fn kept(&self) -> BTreeSet<&str> {
        let (estate, deeds) = (&self.estate, &self.auditor.deeds);
        let is_marked = |id: &str| {
            let is_forgotten = |forgotten: &BTreeSet<_>| forgotten.contains(&Fact::existence(id));
            estate.tags_of(id).is_some_and(|tags| tags.contains_key(tags::ORPHANED))
                || deeds.forgotten.iter().any(is_forgotten)
        };
        let mut kept = BTreeSet::new();
        for (name, balancer) in &estate.load_balancers {
            let whole = deeds.kept.contains(name);
            if whole || is_marked(&balancer.arn) {
                kept.insert(&*balancer.arn);
                kept.extend(balancer.security_groups.iter().map(|group| &**group));
            }
            for listener in balancer.listeners.values().filter(|it| whole || is_marked(&it.arn)) {
                kept.insert(&listener.arn);
                kept.extend(listener.forward.keys().map(|name| &*estate.target_groups[name].arn));
            }
        }
        let groups = estate.target_groups.values().map(|group| &*group.arn);
        let groups = groups.chain(estate.security_groups.keys().map(|id| &**id));
        kept.extend(groups.filter(|id| is_marked(id) || deeds.released.contains(*id)));
        // A rule that is rightly left keeps the group that it names.
        for (id, group) in &estate.security_groups {
            for rule in group.ingress.keys() {
                let fact = Fact { of: id.to_string(), part: Part::Rule, name: rule.to_string() };
                let is_forgotten =
                    deeds.forgotten.iter().any(|forgotten| forgotten.contains(&fact));
                if is_forgotten || self.serves_released_service(id, rule) {
                    kept.extend(rule.peer.group().map(|group| &**group));
                }
            }
        }
        kept
    }

    /// Returns whether it is a node rule that starts and ends at ports of released Services.
    fn serves_released_service(&self, group: &str, rule: &Rule) -> bool {
        let cluster = CLUSTERS.iter().position(|name| group.starts_with(&format!("sg-{name}")));
        cluster.is_some_and(|cluster| {
            let ports = &self.auditor.deeds.released_ports[cluster];
            [rule.from, rule.to].iter().all(|end| ports.iter().any(|port| i32::from(*port) == *end))
        })
    }

    fn still_holds(&self, fact: &Fact, value: Option<&str>) -> bool {
        self.estate.tags_of(&fact.of).is_some()
            && super::facts::of_resource(&self.estate, &fact.of).get(fact).map(String::as_str)
                == value
    }
}
