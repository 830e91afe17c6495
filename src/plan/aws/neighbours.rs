//! Every record as the drafts so far leave it, indexed so that no Service has to search them all.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use crate::{
    model::{
        Edit, Entry, Facet, Holder, Key, Kind, Record, Records,
        aws::{GroupId, IpProtocol, Opening, Peer, Rule, VpcId, Write},
        tags,
    },
    plan::{Action, Draft},
};

/// For one group and peer: by protocol and port, who needs it and whether that restricts.
type Ports = BTreeMap<(IpProtocol, i32), BTreeMap<Holder, bool>>;

/// It can be kept from plan to plan, and then indexes only the records that changed.
#[derive(Debug, Default, PartialEq)]
pub struct Neighbours {
    records: HashMap<Holder, Arc<Record>>,
    /// By resource id, [`name_handle`] and [`port_handle`].
    holders: HashMap<String, BTreeSet<(Holder, Key)>>,
    needs: BTreeMap<GroupId, BTreeMap<Peer, Ports>>,
    /// Who has given each security group to its load balancer.
    attached: HashMap<String, BTreeSet<Holder>>,
    /// The ids of what this plan deletes, and of what it marks as orphaned.
    pub deleted: BTreeSet<String>,
    pub orphaned: HashSet<String>,
    /// The load balancers that some Service leaves in this plan.
    pub left: HashSet<String>,
    /// The security groups of the load balancers to which this plan gives others.
    pub regrouped: HashMap<String, BTreeSet<GroupId>>,
    /// Openings that are needed only while this plan is under way.
    pub passing: BTreeSet<Opening>,
    pub backend_vpc: Option<VpcId>,
}

impl Neighbours {
    pub fn new(records: &Records) -> Self {
        let mut neighbours = Self::default();
        neighbours.reset(records);
        neighbours
    }

    /// Goes back to the ledger, and forgets every draft.
    pub fn reset(&mut self, ledger: &Records) {
        let Self { records, holders, needs, attached, .. } = std::mem::take(self);
        *self = Self { records, holders, needs, attached, ..Self::default() };
        let is_current =
            |holder, record| ledger.held.get(holder).is_some_and(|it| Arc::ptr_eq(it, record));
        let stale = self.records.iter().filter(|(holder, record)| !is_current(*holder, *record));
        for holder in stale.map(|(holder, _)| holder.clone()).collect::<Vec<_>>() {
            self.forget(&holder);
        }
        for (holder, record) in &ledger.held {
            if !self.records.contains_key(holder) {
                self.index(holder, record.clone());
            }
        }
    }

    /// Takes the draft as applied.
    pub fn absorb(&mut self, draft: &Draft) {
        let mut changed: BTreeMap<&Holder, Record> = BTreeMap::new();
        let mut widened = BTreeSet::new();
        for step in draft.runnable() {
            let was = || self.record(&step.holder).cloned().unwrap_or_default();
            step.foresee(changed.entry(&step.holder).or_insert_with(was));
            for edit in &step.result {
                if let Edit::Openings(_, openings) = edit {
                    widened.extend(openings.iter().cloned());
                }
            }
            let Some(Action::Aws(write)) = &step.action else { continue };
            match write {
                Write::Delete(arn) => self.deleted.extend([arn.to_string()]),
                Write::DeleteGroup(id) => self.deleted.extend([id.to_string()]),
                Write::AddTags { to, tags } if tags.contains_key(tags::ORPHANED) => {
                    self.orphaned.insert(to.id().to_owned());
                }
                Write::SetSecurityGroups { balancer, groups, .. } => {
                    self.regrouped.insert(balancer.to_string(), groups.clone());
                }
                _ => {}
            }
        }
        for (holder, record) in changed {
            let entries = self
                .record(holder)
                .into_iter()
                .chain([&record])
                .flat_map(|it| it.resources.values());
            for opening in entries.flat_map(|entry| &entry.openings) {
                widened.remove(opening);
            }
            let balancer = self.record(holder).and_then(|it| it.balancer()?.id.clone());
            self.left.extend(balancer.filter(|_| record.is_empty()));
            self.forget(holder);
            self.index(holder, record.into());
        }
        self.passing.append(&mut widened);
    }

    fn index(&mut self, holder: &Holder, record: Arc<Record>) {
        for (key, entry) in &record.resources {
            for handle in handles(key, entry) {
                self.holders.entry(handle).or_default().insert((holder.clone(), key.clone()));
            }
            for (group, _) in entry.claimed(Facet::SecurityGroup) {
                self.attached.entry(group.to_owned()).or_default().insert(holder.clone());
            }
            for Opening { group, rule, restricts } in &entry.openings {
                let peers = self.needs.entry(group.clone()).or_default();
                let ports = peers.entry(rule.peer.clone()).or_default();
                let users = ports.entry((rule.protocol, rule.from)).or_default();
                *users.entry(holder.clone()).or_default() |= restricts;
            }
        }
        self.records.insert(holder.clone(), record);
    }

    fn forget(&mut self, holder: &Holder) {
        let Some(record) = self.records.remove(holder) else { return };
        for (key, entry) in &record.resources {
            for handle in handles(key, entry) {
                unlist(&mut self.holders, &handle, &(holder.clone(), key.clone()));
            }
            for (group, _) in entry.claimed(Facet::SecurityGroup) {
                unlist(&mut self.attached, group, holder);
            }
            for Opening { group, rule, .. } in &entry.openings {
                let Some(peers) = self.needs.get_mut(group) else { continue };
                let Some(ports) = peers.get_mut(&rule.peer) else { continue };
                let port = (rule.protocol, rule.from);
                let users = ports.entry(port).or_default();
                users.remove(holder);
                if users.is_empty() {
                    ports.remove(&port);
                }
                if ports.is_empty() {
                    peers.remove(&rule.peer);
                }
                if peers.is_empty() {
                    self.needs.remove(group);
                }
            }
        }
    }

    pub fn record(&self, holder: &Holder) -> Option<&Record> {
        self.records.get(holder).map(Arc::as_ref)
    }

    pub fn entries_for<'a>(
        &'a self,
        handle: &str,
        but: &Holder,
    ) -> impl Iterator<Item = (&'a Holder, &'a Entry)> + use<'a> {
        let (holders, but) = (self.holders.get(handle).into_iter().flatten(), but.clone());
        holders
            .filter(move |(holder, _)| *holder != but && *holder != Holder::Cluster)
            .filter_map(|(holder, key)| Some((holder, self.record(holder)?.resources.get(key)?)))
    }

    pub fn is_attached(&self, group: &str) -> bool {
        self.attached.contains_key(group)
    }

    /// The node groups in which some Service needs a rule.
    pub fn node_groups(&self) -> impl Iterator<Item = &GroupId> {
        self.needs.keys()
    }

    pub fn uses_node_group(&self, group: &GroupId) -> bool {
        self.needs.contains_key(group)
    }

    pub fn needs_peer(&self, peer: &Peer) -> bool {
        self.needs.values().any(|peers| peers.contains_key(peer))
    }

    /// The rules needed in a node group. Of those that name a group, and so merge into a range,
    /// only the lowest and highest port.
    pub fn needed(&self, group: &GroupId) -> Vec<Rule> {
        let mut rules = Vec::new();
        for (peer, ports) in self.needs.get(group).into_iter().flatten() {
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

    /// Who needs this opening's port of its group, from which addresses, and whether that restricts.
    pub fn on_port(&self, of: &Opening) -> impl Iterator<Item = (&Holder, &Peer, bool)> + use<'_> {
        let port = (of.rule.protocol, of.rule.from);
        let peers = self.needs.get(&of.group).into_iter().flatten();
        peers.filter(|(peer, _)| peer.group().is_none()).flat_map(move |(peer, ports)| {
            let users = ports.get(&port).into_iter().flatten();
            users.map(move |(holder, restricts)| (holder, peer, *restricts))
        })
    }
}

fn unlist<T: Ord>(index: &mut HashMap<String, BTreeSet<T>>, key: &str, member: &T) {
    if index.get_mut(key).is_some_and(|members| members.remove(member) && members.is_empty()) {
        index.remove(key);
    }
}

/// Finds whoever has, or is about to create, the load balancer of this name.
pub fn name_handle(name: &str) -> String {
    format!("named {name}")
}

/// Finds whoever has, or is about to create, a listener on this port.
pub fn port_handle(balancer: &str, port: impl std::fmt::Display) -> String {
    format!("port {port} of {balancer}")
}

/// A listener's entry has the name of its load balancer.
fn handles(key: &Key, entry: &Entry) -> impl Iterator<Item = String> + use<> {
    let second = match key.kind {
        Kind::LoadBalancer => Some(name_handle(&entry.name)),
        Kind::Listener => Some(port_handle(&entry.name, &key.name)),
        _ => None,
    };
    entry.id.clone().into_iter().chain(second)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{Claim, Field, LedgerId, Ownership, Resource, ServiceId},
        plan::Verb,
    };

    fn holder(name: &str) -> Holder {
        (&ServiceId::new("shop", name)).into()
    }

    /// Of Services that each have a load balancer, a security group on it and a node rule.
    fn ledger(services: &[(&str, u16)]) -> Records {
        let record = |&(name, port): &(&str, u16)| {
            let rule = Rule::port(IpProtocol::Tcp, port, Peer::Group("sg-backend".into()));
            let entry = Entry {
                openings: [Opening { group: "sg-node".into(), rule, restricts: false }].into(),
                claims: [(Field::new(Facet::SecurityGroup, name), Claim::default())].into(),
                ..Entry::new(name, Some(&format!("arn-{port}")), Ownership::Shared)
            };
            let resources = [(Key::balancer(), entry)].into();
            (holder(name), Arc::new(Record { resources, ..Record::default() }))
        };
        Records { ledger: LedgerId::unborn(), held: services.iter().map(record).collect() }
    }

    #[test]
    fn an_index_that_is_kept_equals_one_built_afresh() {
        let before = ledger(&[("kept", 80), ("edited", 81), ("gone", 82)]);
        let mut after = ledger(&[("edited", 90), ("new", 91)]);
        after.held.insert(holder("kept"), before.held[&holder("kept")].clone());

        let mut kept = Neighbours::new(&before);
        let (mut draft, of) =
            (Draft::new(holder("kept")), Resource::new(Kind::LoadBalancer, "kept"));
        let step = draft.step(Verb::Delete, &of, "goes").act(Write::Delete("arn-80".into()));
        step.result(Edit::Close).add();
        kept.absorb(&draft);
        assert!(kept.deleted.contains("arn-80") && !kept.is_attached("kept"));

        kept.reset(&after);
        assert_eq!(kept, Neighbours::new(&after));
        kept.reset(&ledger(&[]));
        assert_eq!(kept, Neighbours::default());
    }
}
