//! Every record as the drafts so far leave it, indexed so that no Service has to search them all.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::demand::Demand;
use crate::{
    aws::model::{Arn, NodeRule, Rule, SecurityGroupId, Target, VpcId, Write},
    engine::{Action, Draft, Signal},
    ledger::{Edit, Entry, Record, Records},
    model::{FieldKind, Key, Kind, LedgerId, Owner, ServiceId, tags},
};

type Index = HashMap<String, BTreeSet<(Owner, Key)>>;

/// It can be kept from plan to plan, and then indexes only the records that changed.
#[derive(Debug, Default, PartialEq)]
pub struct Neighbours {
    ledger: Option<LedgerId>,
    records: BTreeMap<Owner, Arc<Record>>,
    /// By resource id, [`name_handle`] and [`port_handle`].
    owners: Index,
    pub demand: Demand,
    /// The node rules that records of other ledgers need. They are neither written nor removed.
    demand_of_other_ledgers: Demand,
    /// By security group: the entries that claim it for their load balancer.
    attached: Index,
    /// The ids of what this plan deletes, and of what it marks as orphaned.
    pub deleted: BTreeSet<String>,
    pub orphaned: HashSet<String>,
    /// These targets are deregistered because their Service is destroyed.
    pub withdrawn: HashSet<(Arn, Target)>,
    /// The load balancers that some Service leaves in this plan.
    pub left: HashSet<String>,
    /// The security groups of the load balancers to which this plan gives others.
    pub regrouped: HashMap<String, BTreeSet<SecurityGroupId>>,
    /// Openings that are needed only while this plan is under way.
    pub passing: BTreeSet<NodeRule>,
    /// What the Services of this plan wait for.
    pub awaited: HashSet<Signal>,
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
        let mut old = std::mem::take(self);
        if old.ledger.as_ref() != Some(&ledger.ledger) {
            old = Self::default();
        }
        let Self { records, owners, demand, demand_of_other_ledgers, attached, .. } = old;
        *self = Self {
            ledger: Some(ledger.ledger.clone()),
            records,
            owners,
            demand,
            demand_of_other_ledgers,
            attached,
            ..Self::default()
        };
        let is_current =
            |owner, record| ledger.by_owner.get(owner).is_some_and(|it| Arc::ptr_eq(it, record));
        let stale = self.records.iter().filter(|(owner, record)| !is_current(*owner, *record));
        for owner in stale.map(|(owner, _)| owner.clone()).collect::<Vec<_>>() {
            let record = self.records.remove(&owner).unwrap_or_default();
            record
                .resources
                .iter()
                .for_each(|(key, entry)| self.forget(&owner, &record, key, entry));
        }
        for (owner, record) in &ledger.by_owner {
            if !self.records.contains_key(owner) {
                record
                    .resources
                    .iter()
                    .for_each(|(key, entry)| self.index(owner, record, key, entry));
                self.records.insert(owner.clone(), record.clone());
            }
        }
    }

    /// Takes the draft as applied.
    pub fn absorb(&mut self, draft: &Draft) {
        let mut edits = BTreeMap::<&Owner, Vec<&Edit>>::new();
        let mut widened = BTreeSet::new();
        self.awaited.extend(draft.awaited().cloned());
        let closes_record = draft.runnable().any(|step| step.result.contains(&Edit::Close));
        for step in draft.runnable() {
            edits.entry(&step.owner).or_default().extend(step.edits());
            for edit in &step.result {
                if let Edit::NodeRules(_, node_rules) = edit {
                    widened.extend(node_rules.iter().cloned());
                }
            }
            let Some(Action::Aws(write)) = &step.action else { continue };
            match write {
                Write::Deregister { target_group, targets } if closes_record => {
                    let targets = targets.iter().map(|registration| registration.target.clone());
                    self.withdrawn.extend(targets.map(|target| (target_group.clone(), target)));
                }
                Write::Delete(arn) => self.deleted.extend([arn.to_string()]),
                Write::DeleteSecurityGroup(id) => self.deleted.extend([id.to_string()]),
                Write::AddTags { to, tags } if tags.contains_key(tags::ORPHANED) => {
                    self.orphaned.insert(to.id().to_owned());
                }
                Write::SetSecurityGroups { load_balancer, security_groups, .. } => {
                    self.regrouped.insert(load_balancer.to_string(), security_groups.clone());
                }
                _ => {}
            }
        }
        // An opening is passing if no record has it before the draft, and none after.
        for (owner, edits) in edits {
            self.drop_recorded(&mut widened, owner);
            self.edit(owner, &edits);
            self.drop_recorded(&mut widened, owner);
        }
        self.passing.append(&mut widened);
    }

    fn drop_recorded(&self, node_rules: &mut BTreeSet<NodeRule>, owner: &Owner) {
        let entries = || self.record(owner).into_iter().flat_map(|it| it.resources.values());
        node_rules.retain(|node_rule| !entries().any(|entry| entry.node_rules.contains(node_rule)));
    }

    /// Indexes anew only the entries that change: the cluster may have one for each Service.
    fn edit(&mut self, owner: &Owner, edits: &[&Edit]) {
        let new = || Arc::new(Record { ledger: self.ledger.clone(), ..Record::default() });
        let mut shared = self.records.remove(owner).unwrap_or_else(new);
        let record = Arc::make_mut(&mut shared);
        let load_balancer = record.load_balancer().and_then(|entry| entry.id.clone());
        let mut keys: BTreeSet<Key> = edits.iter().filter_map(|it| it.key()).cloned().collect();
        if edits.iter().any(|edit| matches!(edit, Edit::Close | Edit::Ledger(_))) {
            keys.extend(record.resources.keys().cloned());
        }
        for (key, entry) in keys.iter().filter_map(|key| record.resources.get_key_value(key)) {
            self.forget(owner, record, key, entry);
        }
        edits.iter().for_each(|&edit| record.edit(edit.clone()));
        for (key, entry) in keys.iter().filter_map(|key| record.resources.get_key_value(key)) {
            self.index(owner, record, key, entry);
        }
        self.left.extend(load_balancer.filter(|_| record.is_empty()));
        self.records.insert(owner.clone(), shared);
    }

    fn demand_of(&mut self, record: &Record) -> &mut Demand {
        if record.ledger.is_some() && record.ledger != self.ledger {
            &mut self.demand_of_other_ledgers
        } else {
            &mut self.demand
        }
    }

    /// Returns another ledger whose copied record needs this rule of a node group.
    pub fn other_ledger_needing(
        &self,
        security_group: &SecurityGroupId,
        rule: &Rule,
    ) -> Option<&LedgerId> {
        self.record(self.demand_of_other_ledgers.users_of(security_group, rule).next()?)?
            .ledger
            .as_ref()
    }

    fn index(&mut self, owner: &Owner, record: &Record, key: &Key, entry: &Entry) {
        for handle in handles(key, entry) {
            self.owners.entry(handle).or_default().insert((owner.clone(), key.clone()));
        }
        for (security_group, _) in entry.claimed(FieldKind::SecurityGroup) {
            self.attached
                .entry(security_group.to_owned())
                .or_default()
                .insert((owner.clone(), key.clone()));
        }
        entry.node_rules.iter().for_each(|node_rule| self.demand_of(record).add(owner, node_rule));
    }

    fn forget(&mut self, owner: &Owner, record: &Record, key: &Key, entry: &Entry) {
        let member = (owner.clone(), key.clone());
        for handle in handles(key, entry) {
            unlist(&mut self.owners, &handle, &member);
        }
        for (security_group, _) in entry.claimed(FieldKind::SecurityGroup) {
            unlist(&mut self.attached, security_group, &member);
        }
        entry
            .node_rules
            .iter()
            .for_each(|node_rule| self.demand_of(record).remove(owner, node_rule));
    }

    pub fn record(&self, owner: &Owner) -> Option<&Record> {
        self.records.get(owner).map(Arc::as_ref)
    }

    pub fn entries_for<'a>(
        &'a self,
        handle: &str,
        but: &Owner,
    ) -> impl Iterator<Item = (&'a Owner, &'a Entry)> + use<'a> {
        let (owners, but) = (self.owners.get(handle).into_iter().flatten(), but.clone());
        owners
            .filter(move |(owner, _)| *owner != but && *owner != Owner::Cluster)
            .filter_map(|(owner, key)| Some((owner, self.record(owner)?.resources.get(key)?)))
    }

    /// Returns the entries of the other Services in a Service's namespace.
    pub fn entries_in_namespace_of<'a>(
        &'a self,
        service: &'a ServiceId,
    ) -> impl Iterator<Item = &'a Entry> {
        let first = Owner::Service(ServiceId::new(&service.namespace, ""));
        self.records
            .range(first..)
            .map_while(|(owner, record)| Some((owner.service()?, record)))
            .take_while(|(other, _)| other.namespace == service.namespace)
            .filter(move |(other, _)| *other != service)
            .flat_map(|(_, record)| record.resources.values())
    }

    pub fn is_attached_by_another(&self, target_group: &str, owner: &Owner) -> bool {
        self.attached.get(target_group).into_iter().flatten().any(|(other, _)| other != owner)
    }

    pub fn is_attached(&self, target_group: &str) -> bool {
        self.attached.contains_key(target_group)
    }
}

fn unlist(index: &mut Index, key: &str, member: &(Owner, Key)) {
    if index.get_mut(key).is_some_and(|members| members.remove(member) && members.is_empty()) {
        index.remove(key);
    }
}

/// Finds whoever has, or is about to create, the load balancer of this name.
pub fn name_handle(name: &str) -> String {
    format!("named {name}")
}

/// Finds whoever has, or is about to create, a listener on this port.
pub fn port_handle(load_balancer: &str, port: impl std::fmt::Display) -> String {
    format!("port {port} of {load_balancer}")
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
        aws::model::{IpProtocol, Peer},
        engine::Verb,
        ledger::{Claim, Ownership},
        model::{Field, Resource},
    };

    fn owner(name: &str) -> Owner {
        (&ServiceId::new("shop", name)).into()
    }

    /// Of Services that each have a load balancer, a security group on it and a node rule.
    fn ledger(services: &[(&str, u16)]) -> Records {
        let record = |&(name, port): &(&str, u16)| {
            let rule = Rule::port(IpProtocol::Tcp, port, Peer::SecurityGroup("sg-backend".into()));
            let entry = Entry {
                node_rules: [NodeRule { security_group: "sg-node".into(), rule, restricts: false }]
                    .into(),
                claims: [(Field::new(FieldKind::SecurityGroup, name), Claim::default())].into(),
                ..Entry::new(name, Some(&format!("arn-{port}")), Ownership::Shared)
            };
            let resources = [(Key::load_balancer(), entry)].into();
            (owner(name), Arc::new(Record { resources, ..Record::default() }))
        };
        Records {
            by_owner: services.iter().map(record).collect(),
            ..Records::empty(LedgerId::not_yet_known())
        }
    }

    #[test]
    fn an_index_that_is_kept_equals_one_built_afresh() {
        let before = ledger(&[("kept", 80), ("edited", 81), ("gone", 82)]);
        let mut after = ledger(&[("edited", 90), ("new", 91)]);
        after.by_owner.insert(owner("kept"), before.by_owner[&owner("kept")].clone());

        let mut kept = Neighbours::new(&before);
        let (mut draft, of) =
            (Draft::new(owner("kept")), Resource::new(Kind::LoadBalancer, "kept"));
        let step = draft.step(Verb::Delete, &of, "goes").act(Write::Delete("arn-80".into()));
        step.result(Edit::Close).add();
        kept.absorb(&draft);
        assert!(kept.deleted.contains("arn-80") && !kept.is_attached("kept"));

        kept.reset(&after);
        assert_eq!(kept, Neighbours::new(&after));
        kept.reset(&ledger(&[]));
        assert_eq!(
            kept,
            Neighbours { ledger: Some(LedgerId::not_yet_known()), ..Neighbours::default() }
        );
    }

    #[test]
    fn what_two_entries_of_a_record_need_outlasts_one_of_them() {
        let before = ledger(&[("web", 80)]);
        let entry = before.by_owner[&owner("web")].resources[&Key::load_balancer()].clone();
        let (twin, of) = (Key::listener(80), Resource::new(Kind::Service, "web"));
        let mut neighbours = Neighbours::new(&before);
        let mut needed_after = |edit| {
            let mut draft = Draft::new(owner("web"));
            draft.step(Verb::Record, &of, "").result(edit).add();
            neighbours.absorb(&draft);
            let held = neighbours.records.clone().into_iter().collect();
            assert_eq!(neighbours, Neighbours::new(&Records { by_owner: held, ..before.clone() }));
            (neighbours.demand.has_group(&"sg-node".into()), neighbours.is_attached("web"))
        };
        assert_eq!(needed_after(Edit::put(&twin, entry)), (true, true));
        assert_eq!(needed_after(Edit::drop(&Key::load_balancer())), (true, true));
        assert_eq!(needed_after(Edit::NodeRules(twin.clone(), BTreeSet::new())), (false, true));
        assert_eq!(needed_after(Edit::drop(&twin)), (false, false));
        assert_eq!(before, ledger(&[("web", 80)]));
    }
}
