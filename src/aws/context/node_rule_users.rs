//! Counts which Services need which rule in which node security group.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::RangeInclusive,
};

use crate::{
    aws::model::{IpProtocol, NodeRule, Peer, Rule, SecurityGroupId},
    model::Owner,
};

type Port = (IpProtocol, i32);
/// Maps each owner to the number of its entries that need a rule.
type Counts = BTreeMap<Owner, usize>;

/// The reference counts of all node rules.
#[derive(Debug, Default, PartialEq)]
pub struct NodeRuleUsers {
    rules: BTreeMap<SecurityGroupId, BTreeMap<Peer, BTreeMap<Port, RuleUsers>>>,
    /// These owners rely on some rule for the port to enforce their source ranges.
    restricting: BTreeMap<(SecurityGroupId, Port), Counts>,
}

/// The owners that need one rule.
#[derive(Debug, Default, PartialEq)]
pub struct RuleUsers {
    all: Counts,
    /// These owners rely on the rule to enforce their source ranges.
    restricting: Counts,
}

impl RuleUsers {
    pub fn all(&self) -> impl Iterator<Item = &Owner> {
        self.all.keys()
    }
}

impl NodeRuleUsers {
    pub fn add(
        &mut self,
        owner: &Owner,
        node_rule @ NodeRule { security_group, rule, .. }: &NodeRule,
    ) {
        let peers = self.rules.entry(security_group.clone()).or_default();
        let users = peers.entry(rule.peer.clone()).or_default().entry(port(rule)).or_default();
        count_up(&mut users.all, owner);
        if is_source_range(node_rule) {
            count_up(&mut users.restricting, owner);
            count_up(
                self.restricting.entry((security_group.clone(), port(rule))).or_default(),
                owner,
            );
        }
    }

    pub fn remove(
        &mut self,
        owner: &Owner,
        node_rule @ NodeRule { security_group, rule, .. }: &NodeRule,
    ) {
        let Some(peers) = self.rules.get_mut(security_group) else { return };
        let Some(ports) = peers.get_mut(&rule.peer) else { return };
        let Some(users) = ports.get_mut(&port(rule)) else { return };
        count_down(&mut users.all, owner);
        if is_source_range(node_rule)
            && let Entry::Occupied(mut on_port) =
                self.restricting.entry((security_group.clone(), port(rule)))
        {
            count_down(&mut users.restricting, owner);
            count_down(on_port.get_mut(), owner);
            if on_port.get().is_empty() {
                on_port.remove();
            }
        }
        if users.all.is_empty() {
            ports.remove(&port(rule));
        }
        if ports.is_empty() {
            peers.remove(&rule.peer);
        }
        if peers.is_empty() {
            self.rules.remove(security_group);
        }
    }

    /// Returns the node security groups in which some Service needs a rule.
    pub fn security_groups(&self) -> impl Iterator<Item = &SecurityGroupId> {
        self.rules.keys()
    }

    pub fn has_security_group(&self, security_group: &SecurityGroupId) -> bool {
        self.rules.contains_key(security_group)
    }

    pub fn has_peer(&self, peer: &Peer) -> bool {
        self.rules.values().any(|peers| peers.contains_key(peer))
    }

    /// Returns the rules that are needed in a node security group. Rules that name a security group
    /// merge into ranges, so only their lowest and highest port in each span is returned.
    pub fn rules(
        &self,
        security_group: &SecurityGroupId,
        spans: &[RangeInclusive<i32>],
    ) -> Vec<Rule> {
        let mut rules = Vec::new();
        for (peer, ports) in self.rules.get(security_group).into_iter().flatten() {
            rules.extend(Rule::path_mtu(peer).filter(|rule| ports.contains_key(&port(rule))));
            let protocols = [IpProtocol::Tcp, IpProtocol::Udp];
            for (protocol, span) in protocols
                .into_iter()
                .flat_map(|protocol| spans.iter().map(move |span| (protocol, span)))
            {
                let mut ports = ports.range((protocol, *span.start())..=(protocol, *span.end()));
                let ports: Vec<_> = match peer {
                    Peer::SecurityGroup(_) => {
                        ports.next().into_iter().chain(ports.next_back()).collect()
                    }
                    _ => ports.collect(),
                };
                let rule = |port| Rule { protocol, from: port, to: port, peer: peer.clone() };
                rules.extend(ports.into_iter().map(|((_, port), _)| rule(*port)));
            }
        }
        rules
    }

    /// Returns the owners that need some port which this rule admits from its peer.
    pub fn users_of(
        &self,
        security_group: &SecurityGroupId,
        rule: &Rule,
    ) -> impl Iterator<Item = &Owner> + use<'_> {
        self.needs_within(security_group, rule).flat_map(|(_, users)| users.all())
    }

    /// Returns the needed ports that this rule admits from its peer.
    pub fn ports_in(
        &self,
        security_group: &SecurityGroupId,
        rule: &Rule,
    ) -> impl Iterator<Item = i32> + use<'_> {
        self.needs_within(security_group, rule).map(|((_, port), _)| *port)
    }

    fn needs_within(
        &self,
        security_group: &SecurityGroupId,
        rule: &Rule,
    ) -> impl Iterator<Item = (&Port, &RuleUsers)> + use<'_> {
        let ports = self.rules.get(security_group).and_then(|peers| peers.get(&rule.peer));
        let range = (rule.protocol, rule.from)..=(rule.protocol, rule.to.max(rule.from));
        ports.into_iter().flat_map(move |ports| ports.range(range.clone()))
    }

    /// Returns the address sources from which some owner needs this node rule's port, each with
    /// those owners.
    pub fn on_port(
        &self,
        node_rule: &NodeRule,
    ) -> impl Iterator<Item = (&Peer, &RuleUsers)> + use<'_> {
        let port = port(&node_rule.rule);
        let peers = self.rules.get(&node_rule.security_group).into_iter().flatten();
        let addresses = peers.filter(|(peer, _)| peer.security_group().is_none());
        addresses.filter_map(move |(peer, ports)| Some((peer, ports.get(&port)?)))
    }

    /// Returns the owners whose source ranges would no longer be enforced if this node rule
    /// existed.
    pub fn undone_by(&self, node_rule: &NodeRule) -> impl Iterator<Item = &Owner> + use<'_> {
        let NodeRule { security_group, rule, .. } = node_rule;
        let covering = self.on_port(node_rule).filter(|(theirs, _)| theirs.covers(&rule.peer));
        let covering: Vec<&RuleUsers> = covering.map(|(_, users)| users).collect();
        // If all owners have the same ranges, comparing counts saves each Service from checking all
        // the others.
        let all_share_a_rule =
            |all: &&Counts| covering.iter().any(|users| users.restricting.len() == all.len());
        let restricting = self.restricting.get(&(security_group.clone(), port(rule)));
        let candidates =
            restricting.filter(|all| !all_share_a_rule(all)).into_iter().flat_map(Counts::keys);
        candidates.filter(move |owner| !covering.iter().any(|users| users.all.contains_key(owner)))
    }
}

fn port(rule: &Rule) -> Port {
    (rule.protocol, rule.from)
}

fn is_source_range(node_rule: &NodeRule) -> bool {
    node_rule.restricts && node_rule.rule.peer.security_group().is_none()
}

fn count_up(counts: &mut Counts, owner: &Owner) {
    *counts.entry(owner.clone()).or_default() += 1;
}

/// Removes the owner when its count reaches zero.
fn count_down(counts: &mut Counts, owner: &Owner) {
    match counts.entry(owner.clone()) {
        Entry::Occupied(mut count) if *count.get() > 1 => *count.get_mut() -= 1,
        Entry::Occupied(count) => drop(count.remove()),
        Entry::Vacant(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ServiceId;

    #[test]
    fn a_rule_undoes_the_ranges_of_just_those_who_need_nothing_as_wide() {
        let peers = ["10.0.0.0/8", "10.1.0.0/16", "10.2.0.0/16", "192.0.2.0/24"];
        let mut random = fastrand::Rng::with_seed(7);
        let mut any = || {
            let rule = format!("tcp {} {}", random.u16(80..82), peers[random.usize(..peers.len())]);
            let owner = Owner::from(&ServiceId::new("shop", ["a", "b", "c"][random.usize(..3)]));
            let restricts = random.bool();
            (
                owner,
                NodeRule {
                    security_group: "sg-node".into(),
                    rule: rule.parse().unwrap(),
                    restricts,
                },
            )
        };
        let (mut users, mut held) = (NodeRuleUsers::default(), Vec::new());
        for _ in 0..2000 {
            let (owner, new) = any();
            let on_port = || {
                held.iter()
                    .filter(|(_, other): &&(Owner, NodeRule)| other.rule.from == new.rule.from)
            };
            let covered = |owner| {
                on_port().any(|(other_owner, other)| {
                    other_owner == owner && other.rule.peer.covers(&new.rule.peer)
                })
            };
            let undone = on_port().filter(|(owner, other)| other.restricts && !covered(owner));
            let undone: std::collections::BTreeSet<_> = undone.map(|(owner, _)| owner).collect();
            assert!(users.undone_by(&new).eq(undone), "{new:?} beside {held:?}");

            users.add(&owner, &new);
            held.push((owner, new));
            if held.len() > 6 {
                let (owner, old) = held.remove(0);
                users.remove(&owner, &old);
            }
        }
        held.iter().for_each(|(owner, node_rule)| users.remove(owner, node_rule));
        assert_eq!(users, NodeRuleUsers::default());
    }
}
