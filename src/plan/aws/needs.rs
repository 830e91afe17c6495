//! Who needs which rule in which node group.

use std::collections::{BTreeMap, btree_map::Entry};

use crate::model::{
    Holder,
    aws::{GroupId, IpProtocol, Opening, Peer, Rule},
};

type Ports = BTreeMap<(IpProtocol, i32), Users>;

#[derive(Debug, Default, PartialEq)]
pub struct Needs(BTreeMap<GroupId, BTreeMap<Peer, Ports>>);

/// Those who need one rule, each with the number of its openings for it.
#[derive(Debug, Default, PartialEq)]
pub struct Users {
    all: BTreeMap<Holder, usize>,
    restricting: BTreeMap<Holder, usize>,
}

impl Users {
    pub fn all(&self) -> impl Iterator<Item = &Holder> {
        self.all.keys()
    }

    /// Those whose source ranges rest on the rule.
    pub fn restricting(&self) -> impl Iterator<Item = &Holder> {
        self.restricting.keys()
    }

    pub fn include(&self, holder: &Holder) -> bool {
        self.all.contains_key(holder)
    }
}

impl Needs {
    pub fn add(&mut self, holder: &Holder, Opening { group, rule, restricts }: &Opening) {
        let ports = self.0.entry(group.clone()).or_default().entry(rule.peer.clone()).or_default();
        let users = ports.entry((rule.protocol, rule.from)).or_default();
        *users.all.entry(holder.clone()).or_default() += 1;
        if *restricts {
            *users.restricting.entry(holder.clone()).or_default() += 1;
        }
    }

    pub fn remove(&mut self, holder: &Holder, Opening { group, rule, restricts }: &Opening) {
        let Some(peers) = self.0.get_mut(group) else { return };
        let Some(ports) = peers.get_mut(&rule.peer) else { return };
        let port = (rule.protocol, rule.from);
        let Some(users) = ports.get_mut(&port) else { return };
        count_down(&mut users.all, holder.clone());
        if *restricts {
            count_down(&mut users.restricting, holder.clone());
        }
        if users.all.is_empty() {
            ports.remove(&port);
        }
        if ports.is_empty() {
            peers.remove(&rule.peer);
        }
        if peers.is_empty() {
            self.0.remove(group);
        }
    }

    /// The node groups in which some Service needs a rule.
    pub fn groups(&self) -> impl Iterator<Item = &GroupId> {
        self.0.keys()
    }

    pub fn has_group(&self, group: &GroupId) -> bool {
        self.0.contains_key(group)
    }

    pub fn has_peer(&self, peer: &Peer) -> bool {
        self.0.values().any(|peers| peers.contains_key(peer))
    }

    /// The rules needed in a node group. Of those that name a group, and so merge into a range,
    /// only the lowest and highest port.
    pub fn rules(&self, group: &GroupId) -> Vec<Rule> {
        let mut rules = Vec::new();
        for (peer, ports) in self.0.get(group).into_iter().flatten() {
            for protocol in [IpProtocol::Tcp, IpProtocol::Udp] {
                let mut ports = ports.range((protocol, 0)..=(protocol, i32::MAX));
                let ports: Vec<_> = match peer {
                    Peer::Group(_) => ports.next().into_iter().chain(ports.next_back()).collect(),
                    _ => ports.collect(),
                };
                let rule = |port| Rule { protocol, from: port, to: port, peer: peer.clone() };
                rules.extend(ports.into_iter().map(|((_, port), _)| rule(*port)));
            }
        }
        rules
    }

    /// From which addresses this opening's port of its group is needed, and by whom.
    pub fn on_port(&self, of: &Opening) -> impl Iterator<Item = (&Peer, &Users)> + use<'_> {
        let port = (of.rule.protocol, of.rule.from);
        let peers = self.0.get(&of.group).into_iter().flatten();
        let addresses = peers.filter(|(peer, _)| peer.group().is_none());
        addresses.filter_map(move |(peer, ports)| Some((peer, ports.get(&port)?)))
    }
}

/// A key whose count reaches zero goes.
pub(super) fn count_down<K: Ord>(counts: &mut BTreeMap<K, usize>, key: K) {
    match counts.entry(key) {
        Entry::Occupied(mut count) if *count.get() > 1 => *count.get_mut() -= 1,
        Entry::Occupied(count) => drop(count.remove()),
        Entry::Vacant(_) => {}
    }
}
