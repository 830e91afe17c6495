//! Once every Service is gone, so is all that lbctl wrote, except what it was right to leave.

use std::collections::BTreeSet;

use super::{Verdict, ensure, facts::Fact};
use crate::{
    model::{aws::Peer, tags},
    simulation::{network::CLUSTERS, world::World},
};

impl World {
    pub fn check_no_leak(&self) -> Verdict {
        let deeds = &self.auditor.deeds;
        let kept = self.kept();
        for (cluster, name) in CLUSTERS.iter().enumerate() {
            let forgotten = &deeds.forgotten[cluster];
            for (fact, value) in &deeds.written[cluster] {
                let is_node_rule = fact.of.starts_with(&format!("sg-{name}"));
                let excused = !self.still_holds(fact, value.as_deref())
                    || kept.contains(&*fact.of)
                    || self.awaits_next_run(cluster, &fact.of)
                    || (is_node_rule && !deeds.kept.is_empty())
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
        if deeds.forgotten.iter().any(|forgotten| !forgotten.is_empty()) {
            let rules = estate.security_groups.values().flat_map(|group| group.ingress.keys());
            kept.extend(rules.filter_map(|rule| match &rule.peer {
                Peer::Group(group) => Some(&**group),
                _ => None,
            }));
        }
        kept
    }

    /// A release changes no rule, so after the last Service's the cluster's own record may be left.
    fn awaits_next_run(&self, cluster: usize, id: &str) -> bool {
        let cluster = &self.clusters[cluster];
        let name = self.estate.security_groups.get(id).map(|group| &*group.name);
        let mut entries =
            cluster.records.cluster().into_iter().flat_map(|it| it.resources.values());
        !cluster.workloads.is_empty() && entries.any(|it| it.name == id || Some(&*it.name) == name)
    }

    fn still_holds(&self, fact: &Fact, value: Option<&str>) -> bool {
        self.estate.tags_of(&fact.of).is_some()
            && super::facts::of_resource(&self.estate, &fact.of).get(fact).map(String::as_str)
                == value
    }
}
