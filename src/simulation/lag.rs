//! Simulates the clock and the delays of AWS. The snapshot alone does everything at once.

use std::collections::BTreeMap;

use crate::{
    aws::{
        api::{Inventory, TagFilter},
        model::{Arn, Target},
    },
    model::Tags,
};

/// All of these durations are in seconds.
const PROVISIONING: i64 = 60;
const FIRST_PROBE: i64 = 20;
/// A load balancer acts on a change this late. A security group's rules act at once.
const PROPAGATION: i64 = 15;
const DRAINING: i64 = 30;
const LINGERING: i64 = 30;
const UNSEEN: i64 = 10;
const TAG_LAG: i64 = 3600;

/// The simulated clock, and the changes that AWS has not yet finished or does not yet show.
#[derive(Default)]
pub struct Lag {
    pub now: i64,
    slow: bool,
    /// This map and the next four hold the time at which each delay ends.
    provisioning: BTreeMap<Arn, i64>,
    unprobed: BTreeMap<(Arn, Target), i64>,
    draining: BTreeMap<(Arn, Target), i64>,
    lingering: BTreeMap<String, i64>,
    unseen: BTreeMap<String, i64>,
    /// A load balancer may still act on each of these earlier states, until the time beside it.
    earlier_states: Vec<(i64, Inventory)>,
    /// These are the tags that the Tagging API reports, and the time at which it last refreshed
    /// them.
    listed: (Vec<(Arn, Tags)>, i64),
}

impl Lag {
    pub fn new(slow: bool, inventory: &Inventory) -> Self {
        let mut lag = Self { now: 1_800_000_000, slow, ..Self::default() };
        lag.pass(0, inventory);
        lag
    }

    /// Advances the clock, and ends the delays that have run out.
    pub fn pass(&mut self, seconds: i64, inventory: &Inventory) {
        self.now += seconds;
        let now = self.now;
        self.provisioning.retain(|_, end| *end > now);
        self.unprobed.retain(|_, end| *end > now);
        self.draining.retain(|_, end| *end > now);
        self.lingering.retain(|_, end| *end > now);
        self.unseen.retain(|_, end| *end > now);
        self.earlier_states.retain(|(end, _)| *end > now);
        if self.slow && now - self.listed.1 >= TAG_LAG {
            let load_balancers = inventory.load_balancers.values();
            self.listed = (
                load_balancers
                    .map(|load_balancer| (load_balancer.arn.clone(), load_balancer.tags.clone()))
                    .collect(),
                now,
            );
        }
    }

    /// Starts the delays that a change to the inventory causes.
    pub fn start_delays(&mut self, before: &Inventory, after: &Inventory) {
        if !self.slow {
            return;
        }
        for (name, load_balancer) in &after.load_balancers {
            if !before.load_balancers.contains_key(name) {
                self.provisioning.insert(load_balancer.arn.clone(), self.now + PROVISIONING);
            }
        }
        for (name, load_balancer) in &before.load_balancers {
            if !after.load_balancers.contains_key(name) {
                let held = load_balancer.security_groups.iter();
                self.lingering.extend(
                    held.map(|security_group| (security_group.to_string(), self.now + LINGERING)),
                );
            }
        }
        for (name, target_group) in &after.target_groups {
            let Some(old) = before.target_groups.get(name) else { continue };
            if !is_attached(after, name) {
                continue;
            }
            let key = |target: &Target| (target_group.arn.clone(), target.clone());
            let probed = |target| is_attached(before, name) && old.targets.contains(target);
            for target in target_group.targets.iter().filter(|target| !probed(target)) {
                self.draining.remove(&key(target));
                self.unprobed.insert(key(target), self.now + FIRST_PROBE);
            }
            let gone = old.targets.difference(&target_group.targets);
            self.draining.extend(gone.map(|target| (key(target), self.now + DRAINING)));
        }
    }

    /// Keeps the state from before a write, on which the load balancers go on acting for a while.
    pub fn keep_acting_on(&mut self, before: Inventory) {
        if self.slow {
            self.earlier_states.push((self.now + PROPAGATION, before));
        }
    }

    pub fn earlier_states(&self) -> impl Iterator<Item = &Inventory> {
        self.earlier_states.iter().map(|(_, state)| state)
    }

    /// Hides a resource from reads for a while.
    pub fn hide(&mut self, id: &str) {
        self.unseen.insert(id.to_owned(), self.now + UNSEEN);
    }

    pub fn shows(&self, id: &str) -> bool {
        !self.unseen.contains_key(id)
    }

    pub fn unseen(&self) -> impl Iterator<Item = &String> {
        self.unseen.keys()
    }

    pub fn is_provisioning(&self, load_balancer: &Arn) -> bool {
        self.provisioning.contains_key(load_balancer)
    }

    pub fn is_probed(&self, target_group: &Arn, target: &Target) -> bool {
        self.unprobed.is_empty()
            || !self.unprobed.contains_key(&(target_group.clone(), target.clone()))
    }

    pub fn draining(&self, target_group: &Arn) -> impl Iterator<Item = &Target> {
        self.draining.keys().filter(move |(arn, _)| arn == target_group).map(|(_, target)| target)
    }

    /// Returns whether a deleted load balancer's network interfaces still use the security group.
    pub fn is_still_in_use(&self, security_group: &str) -> bool {
        self.lingering.contains_key(security_group)
    }

    /// Returns the Tagging API's outdated answer, or `None` if the Tagging API does not lag.
    pub fn outdated_tag_matches(&self, filter: &TagFilter) -> Option<Vec<Arn>> {
        let matches = |tags: &Tags| {
            filter.iter().all(|(key, values)| {
                tags.get(key).is_some_and(|value| values.is_empty() || values.contains(value))
            })
        };
        let listed = self.listed.0.iter().filter(|(_, tags)| matches(tags));
        self.slow.then(|| listed.map(|(arn, _)| arn.clone()).collect())
    }
}

fn is_attached(inventory: &Inventory, target_group: &str) -> bool {
    inventory.load_balancer_forwarding_to(target_group).is_some()
}
