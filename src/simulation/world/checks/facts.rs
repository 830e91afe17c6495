//! Turns an inventory into a flat list of facts, so that any write can be described by the facts
//! that it changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use crate::{
    aws::api::{
        Inventory,
        snapshot::inventory::{
            StoredListener, StoredLoadBalancer, StoredSecurityGroup, StoredTargetGroup,
        },
    },
    model::{Tags, join},
};

/// The part of a resource that a fact is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// The fact is that the resource exists.
    Itself,
    Setting,
    /// An attribute has no fact while it has AWS's default value.
    Attribute,
    Tag,
    Target,
    Certificate,
    SecurityGroup,
    Rule,
}

/// One thing about a resource that can have a value, such as a tag or a rule.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fact {
    /// This is the resource's ARN or id.
    pub of: String,
    pub part: Part,
    pub name: String,
}

impl Fact {
    pub fn existence(of: &str) -> Self {
        Self { of: of.to_owned(), part: Part::Itself, name: String::new() }
    }
}

/// A change to one fact. A value is absent if the fact did not exist at that time.
pub struct Delta {
    pub fact: Fact,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl fmt::Display for Delta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fact: Fact { of, part, name }, before, after } = self;
        write!(f, "{part:?} {name} of {of} went from {before:?} to {after:?}")
    }
}

/// Returns the facts that differ between two inventories.
pub fn deltas(before: &Inventory, after: &Inventory) -> Vec<Delta> {
    let mut values = [Facts::default(), Facts::default()];
    for (facts, (this, other)) in values.iter_mut().zip([(before, after), (after, before)]) {
        for (name, load_balancer) in changed(&this.load_balancers, &other.load_balancers) {
            facts.load_balancer(load_balancer);
            let theirs =
                other.load_balancers.get(name).map(|load_balancer| &load_balancer.listeners);
            changed(&load_balancer.listeners, theirs.unwrap_or(&BTreeMap::new()))
                .for_each(|(_, listener)| facts.listener(listener));
        }
        changed(&this.target_groups, &other.target_groups)
            .for_each(|(_, target_group)| facts.target_group(target_group));
        changed(&this.security_groups, &other.security_groups)
            .for_each(|(id, security_group)| facts.security_group(id, security_group));
    }
    let [Facts(old), Facts(new)] = values;
    let facts: BTreeSet<_> =
        changed(&old, &new).chain(changed(&new, &old)).map(|(fact, _)| fact).collect();
    let delta = |fact: &Fact| Delta {
        fact: fact.clone(),
        before: old.get(fact).cloned(),
        after: new.get(fact).cloned(),
    };
    facts.into_iter().map(delta).collect()
}

/// Returns every fact about one resource, with its value.
pub fn of_resource(inventory: &Inventory, id: &str) -> BTreeMap<Fact, String> {
    let mut facts = Facts::default();
    let load_balancers = inventory.load_balancers.values();
    let listeners =
        load_balancers.clone().flat_map(|load_balancer| load_balancer.listeners.values());
    load_balancers
        .filter(|load_balancer| *load_balancer.arn == *id)
        .for_each(|load_balancer| facts.load_balancer(load_balancer));
    listeners.filter(|listener| *listener.arn == *id).for_each(|listener| facts.listener(listener));
    inventory
        .target_groups
        .values()
        .filter(|target_group| *target_group.arn == *id)
        .for_each(|target_group| facts.target_group(target_group));
    inventory
        .security_groups
        .get(id)
        .into_iter()
        .for_each(|security_group| facts.security_group(id, security_group));
    facts.0
}

/// Returns the entries of `this` that `other` lacks or has with a different value.
fn changed<'a, K: Ord, V: PartialEq>(
    this: &'a BTreeMap<K, V>,
    other: &BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, &'a V)> {
    this.iter().filter(|(key, value)| other.get(key) != Some(value))
}

#[derive(Default)]
struct Facts(BTreeMap<Fact, String>);

impl Facts {
    fn load_balancer(&mut self, load_balancer: &StoredLoadBalancer) {
        self.resource(&load_balancer.arn, &load_balancer.tags);
        self.pairs(&load_balancer.arn, Part::Attribute, &load_balancer.attributes);
        self.members(&load_balancer.arn, Part::SecurityGroup, &load_balancer.security_groups);
        let zones = join(load_balancer.zones.values().map(|zone| &zone.subnet));
        let others = format!(
            "{:?}",
            (
                load_balancer.address_type,
                load_balancer.private_link_rules,
                load_balancer.source_nat,
                load_balancer.capacity
            )
        );
        self.pairs(&load_balancer.arn, Part::Setting, [("subnets", zones), ("others", others)]);
    }

    fn listener(&mut self, listener: &StoredListener) {
        self.resource(&listener.arn, &listener.tags);
        self.pairs(&listener.arn, Part::Attribute, &listener.attributes);
        self.members(&listener.arn, Part::Certificate, &listener.certificates);
        let settings = [
            ("protocol", listener.protocol.to_string()),
            ("forward", format!("{:?}", listener.forward)),
            ("tls", format!("{:?}", listener.tls)),
        ];
        self.pairs(&listener.arn, Part::Setting, settings);
    }

    fn target_group(&mut self, target_group: &StoredTargetGroup) {
        self.resource(&target_group.arn, &target_group.tags);
        self.pairs(&target_group.arn, Part::Attribute, &target_group.attributes);
        self.members(&target_group.arn, Part::Target, &target_group.targets);
        self.pairs(
            &target_group.arn,
            Part::Setting,
            [("health", format!("{:?}", target_group.health))],
        );
    }

    fn security_group(&mut self, id: &str, security_group: &StoredSecurityGroup) {
        self.resource(id, &security_group.tags);
        self.pairs(id, Part::Rule, &security_group.ingress);
    }

    fn resource(&mut self, id: &str, tags: &Tags) {
        self.0.insert(Fact::existence(id), String::new());
        self.pairs(id, Part::Tag, tags);
    }

    fn members(&mut self, of: &str, part: Part, members: &BTreeSet<impl fmt::Display>) {
        self.pairs(of, part, members.iter().map(|member| (member, "")));
    }

    fn pairs(
        &mut self,
        of: &str,
        part: Part,
        pairs: impl IntoIterator<Item = (impl ToString, impl ToString)>,
    ) {
        for (name, value) in pairs {
            self.0.insert(
                Fact { of: of.to_owned(), part, name: name.to_string() },
                value.to_string(),
            );
        }
    }
}
