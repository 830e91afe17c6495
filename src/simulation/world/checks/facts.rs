//! An estate as a flat list of facts, so that any write comes down to the facts that it changed.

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

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// That the resource exists.
    Itself,
    Setting,
    /// Absent while it has AWS's default.
    Attribute,
    Tag,
    Target,
    Certificate,
    SecurityGroup,
    Rule,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fact {
    /// The resource's ARN or id.
    pub of: String,
    pub part: Part,
    pub name: String,
}

impl Fact {
    pub fn existence(of: &str) -> Self {
        Self { of: of.to_owned(), part: Part::Itself, name: String::new() }
    }
}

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

pub fn deltas(before: &Inventory, after: &Inventory) -> Vec<Delta> {
    let mut sides = [Facts::default(), Facts::default()];
    for (facts, (this, other)) in sides.iter_mut().zip([(before, after), (after, before)]) {
        for (name, load_balancer) in changed(&this.load_balancers, &other.load_balancers) {
            facts.load_balancer(load_balancer);
            let theirs = other.load_balancers.get(name).map(|it| &it.listeners);
            changed(&load_balancer.listeners, theirs.unwrap_or(&BTreeMap::new()))
                .for_each(|(_, listener)| facts.listener(listener));
        }
        changed(&this.target_groups, &other.target_groups)
            .for_each(|(_, target_group)| facts.target_group(target_group));
        changed(&this.security_groups, &other.security_groups)
            .for_each(|(id, security_group)| facts.security_group(id, security_group));
    }
    let [Facts(old), Facts(new)] = sides;
    let facts: BTreeSet<_> =
        changed(&old, &new).chain(changed(&new, &old)).map(|it| it.0).collect();
    let delta = |fact: &Fact| Delta {
        fact: fact.clone(),
        before: old.get(fact).cloned(),
        after: new.get(fact).cloned(),
    };
    facts.into_iter().map(delta).collect()
}

pub fn of_resource(inventory: &Inventory, id: &str) -> BTreeMap<Fact, String> {
    let mut facts = Facts::default();
    let load_balancers = inventory.load_balancers.values();
    let listeners =
        load_balancers.clone().flat_map(|load_balancer| load_balancer.listeners.values());
    load_balancers.filter(|it| *it.arn == *id).for_each(|it| facts.load_balancer(it));
    listeners.filter(|it| *it.arn == *id).for_each(|it| facts.listener(it));
    inventory
        .target_groups
        .values()
        .filter(|it| *it.arn == *id)
        .for_each(|it| facts.target_group(it));
    inventory.security_groups.get(id).into_iter().for_each(|it| facts.security_group(id, it));
    facts.0
}

/// The entries of one map that the other lacks, or has otherwise.
fn changed<'a, K: Ord, V: PartialEq>(
    this: &'a BTreeMap<K, V>,
    other: &BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, &'a V)> {
    this.iter().filter(|(key, value)| other.get(key) != Some(value))
}

#[derive(Default)]
struct Facts(BTreeMap<Fact, String>);

impl Facts {
    fn load_balancer(&mut self, it: &StoredLoadBalancer) {
        self.resource(&it.arn, &it.tags);
        self.pairs(&it.arn, Part::Attribute, &it.attributes);
        self.members(&it.arn, Part::SecurityGroup, &it.security_groups);
        let zones = join(it.zones.values().map(|zone| &zone.subnet));
        let rest =
            format!("{:?}", (it.address_type, it.private_link_rules, it.source_nat, it.capacity));
        self.pairs(&it.arn, Part::Setting, [("subnets", zones), ("others", rest)]);
    }

    fn listener(&mut self, it: &StoredListener) {
        self.resource(&it.arn, &it.tags);
        self.pairs(&it.arn, Part::Attribute, &it.attributes);
        self.members(&it.arn, Part::Certificate, &it.certificates);
        let settings = [
            ("protocol", it.protocol.to_string()),
            ("forward", format!("{:?}", it.forward)),
            ("tls", format!("{:?}", it.tls)),
        ];
        self.pairs(&it.arn, Part::Setting, settings);
    }

    fn target_group(&mut self, it: &StoredTargetGroup) {
        self.resource(&it.arn, &it.tags);
        self.pairs(&it.arn, Part::Attribute, &it.attributes);
        self.members(&it.arn, Part::Target, &it.targets);
        self.pairs(&it.arn, Part::Setting, [("health", format!("{:?}", it.health))]);
    }

    fn security_group(&mut self, id: &str, it: &StoredSecurityGroup) {
        self.resource(id, &it.tags);
        self.pairs(id, Part::Rule, &it.ingress);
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
