//! Indexes every record, so that no Service has to search them all.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::node_rule_users::NodeRuleUsers;
use crate::{
    aws::model::{NodeRule, Rule, SecurityGroupId},
    ledger::{Edit, Entry, Record, Records},
    model::{FieldKind, Key, Kind, LedgerId, ManagedKind, Owner, ServiceId},
};

/// What an entry can be looked up by.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum IndexKey {
    /// This finds the entries for an existing resource.
    Id(String),
    /// This finds whoever has, or is about to create, the load balancer of this name.
    LoadBalancerName(String),
    /// This finds whoever has, or is about to create, a listener on this port.
    Port { load_balancer: String, port: u16 },
    /// This finds the load balancers to which lbctl has attached the security group.
    AttachedSecurityGroup(SecurityGroupId),
}

/// Every record as the drafts so far leave it. It can be kept from plan to plan, and then indexes
/// only the records that have changed.
#[derive(Debug, Default, PartialEq)]
pub struct LedgerIndex {
    ledger: Option<LedgerId>,
    records: BTreeMap<Owner, Arc<Record>>,
    entries: HashMap<IndexKey, BTreeSet<(Owner, Key)>>,
    pub node_rules: NodeRuleUsers,
    /// Records of other ledgers need these node rules. They are neither written nor removed.
    node_rules_of_other_ledgers: NodeRuleUsers,
}

impl LedgerIndex {
    pub fn new(records: &Records) -> Self {
        let mut index = Self::default();
        index.reset(records);
        index
    }

    /// Goes back to what the ledger has, and forgets every draft.
    pub fn reset(&mut self, ledger: &Records) {
        if self.ledger.as_ref() != Some(&ledger.ledger) {
            *self = Self { ledger: Some(ledger.ledger.clone()), ..Self::default() };
        }
        let is_current = |owner: &Owner, record: &Arc<Record>| {
            ledger.by_owner.get(owner).is_some_and(|stored| Arc::ptr_eq(stored, record))
        };
        let stale = self.records.iter().filter(|(owner, record)| !is_current(owner, record));
        for owner in stale.map(|(owner, _)| owner.clone()).collect::<Vec<_>>() {
            let record = self.records.remove(&owner).unwrap_or_default();
            record
                .resources
                .iter()
                .for_each(|(key, entry)| self.remove(&owner, &record, key, entry));
        }
        for (owner, record) in &ledger.by_owner {
            if !self.records.contains_key(owner) {
                record
                    .resources
                    .iter()
                    .for_each(|(key, entry)| self.insert(owner, record, key, entry));
                self.records.insert(owner.clone(), record.clone());
            }
        }
    }

    /// Edits a record. Only the entries that change are indexed again, because the cluster's record
    /// may have one for each Service.
    pub(super) fn edit(&mut self, owner: &Owner, edits: &[&Edit]) {
        let new = || Arc::new(Record { ledger: self.ledger.clone(), ..Record::default() });
        let mut shared = self.records.remove(owner).unwrap_or_else(new);
        let record = Arc::make_mut(&mut shared);
        let mut keys: BTreeSet<Key> = edits.iter().filter_map(|edit| edit.key()).cloned().collect();
        if edits.iter().any(|edit| matches!(edit, Edit::Clear | Edit::Ledger(_))) {
            keys.extend(record.resources.keys().cloned());
        }
        for (key, entry) in keys.iter().filter_map(|key| record.resources.get_key_value(key)) {
            self.remove(owner, record, key, entry);
        }
        edits.iter().for_each(|&edit| record.edit(edit.clone()));
        for (key, entry) in keys.iter().filter_map(|key| record.resources.get_key_value(key)) {
            self.insert(owner, record, key, entry);
        }
        self.records.insert(owner.clone(), shared);
    }

    fn insert(&mut self, owner: &Owner, record: &Record, key: &Key, entry: &Entry) {
        for index_key in index_keys(key, entry) {
            self.entries.entry(index_key).or_default().insert((owner.clone(), key.clone()));
        }
        entry.node_rules.iter().for_each(|node_rule| self.users_for(record).add(owner, node_rule));
    }

    fn remove(&mut self, owner: &Owner, record: &Record, key: &Key, entry: &Entry) {
        let member = (owner.clone(), key.clone());
        for index_key in index_keys(key, entry) {
            let members = self.entries.get_mut(&index_key);
            if members.is_some_and(|members| members.remove(&member) && members.is_empty()) {
                self.entries.remove(&index_key);
            }
        }
        entry
            .node_rules
            .iter()
            .for_each(|node_rule| self.users_for(record).remove(owner, node_rule));
    }

    fn users_for(&mut self, record: &Record) -> &mut NodeRuleUsers {
        if record.ledger.is_some() && record.ledger != self.ledger {
            &mut self.node_rules_of_other_ledgers
        } else {
            &mut self.node_rules
        }
    }

    pub fn record(&self, owner: &Owner) -> Option<&Record> {
        self.records.get(owner).map(Arc::as_ref)
    }

    pub fn cluster_entry(&self, key: &Key) -> Option<&Entry> {
        self.record(&Owner::Cluster)?.resources.get(key)
    }

    /// Returns whether lbctl wrote this rule of a node security group.
    pub fn cluster_claims(&self, security_group: &SecurityGroupId, rule: &Rule) -> bool {
        let entry = self.cluster_entry(&Key::new(Kind::SecurityGroup, security_group));
        entry.is_some_and(|entry| entry.claims_rule(rule))
    }

    pub(super) fn needs_node_rule(&self, owner: &Owner, node_rule: &NodeRule) -> bool {
        let mut entries =
            self.record(owner).into_iter().flat_map(|record| record.resources.values());
        entries.any(|entry| entry.node_rules.contains(node_rule))
    }

    /// Returns another ledger whose copied record needs this rule of a node security group.
    pub fn other_ledger_needing(
        &self,
        security_group: &SecurityGroupId,
        rule: &Rule,
    ) -> Option<&LedgerId> {
        let owner = self.node_rules_of_other_ledgers.users_of(security_group, rule).next()?;
        self.record(owner)?.ledger.as_ref()
    }

    /// Returns the matching entries of every Service except one.
    pub fn other_entries<'a>(
        &'a self,
        index_key: &IndexKey,
        except: &Owner,
    ) -> impl Iterator<Item = (&'a Owner, &'a Entry)> + use<'a> {
        let (members, except) = (self.entries.get(index_key).into_iter().flatten(), except.clone());
        members
            .filter(move |(owner, _)| *owner != except && *owner != Owner::Cluster)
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

    /// Returns the owners that have attached the security group to their load balancer.
    pub fn attached_by(
        &self,
        security_group: &SecurityGroupId,
    ) -> impl Iterator<Item = &Owner> + use<'_> {
        let members = self.entries.get(&IndexKey::AttachedSecurityGroup(security_group.clone()));
        members.into_iter().flatten().map(|(owner, _)| owner)
    }
}

fn index_keys(key: &Key, entry: &Entry) -> Vec<IndexKey> {
    let mut keys = Vec::from_iter(entry.id.clone().map(IndexKey::Id));
    match key.managed_kind() {
        Some(ManagedKind::LoadBalancer) => {
            keys.push(IndexKey::LoadBalancerName(entry.name.clone()))
        }
        // A listener's entry has the name of its load balancer.
        Some(ManagedKind::Listener) => {
            let port = key.name.parse().ok();
            keys.extend(
                port.map(|port| IndexKey::Port { load_balancer: entry.name.clone(), port }),
            );
        }
        Some(ManagedKind::TargetGroup | ManagedKind::SecurityGroup) | None => {}
    }
    let attached = entry.claimed(FieldKind::SecurityGroup);
    keys.extend(attached.map(|(id, _)| IndexKey::AttachedSecurityGroup(id.into())));
    keys
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        aws::model::{IpProtocol, Peer},
        ledger::{Claim, Ownership},
        model::Field,
    };

    fn owner(name: &str) -> Owner {
        (&ServiceId::new("shop", name)).into()
    }

    /// Each Service has a load balancer, a security group of the same name on it, and a node rule.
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

    fn is_attached(index: &LedgerIndex, security_group: &str) -> bool {
        index.attached_by(&security_group.into()).next().is_some()
    }

    #[test]
    fn an_index_that_is_kept_equals_one_built_afresh() {
        let before = ledger(&[("same", 80), ("edited", 81), ("gone", 82)]);
        let mut after = ledger(&[("edited", 90), ("new", 91)]);
        after.by_owner.insert(owner("same"), before.by_owner[&owner("same")].clone());

        let mut index = LedgerIndex::new(&before);
        index.edit(&owner("same"), &[&Edit::Clear]);
        assert!(!is_attached(&index, "same"));

        index.reset(&after);
        assert_eq!(index, LedgerIndex::new(&after));
        index.reset(&ledger(&[]));
        assert_eq!(
            index,
            LedgerIndex { ledger: Some(LedgerId::not_yet_known()), ..LedgerIndex::default() }
        );
    }

    #[test]
    fn what_two_entries_of_a_record_need_outlasts_one_of_them() {
        let before = ledger(&[("web", 80)]);
        let entry = before.by_owner[&owner("web")].resources[&Key::load_balancer()].clone();
        let twin = Key::listener(80);
        let mut index = LedgerIndex::new(&before);
        let mut needed_after = |edit| {
            index.edit(&owner("web"), &[&edit]);
            let by_owner = index.records.clone();
            assert_eq!(index, LedgerIndex::new(&Records { by_owner, ..before.clone() }));
            (index.node_rules.has_security_group(&"sg-node".into()), is_attached(&index, "web"))
        };
        assert_eq!(needed_after(Edit::put(&twin, entry)), (true, true));
        assert_eq!(needed_after(Edit::drop(&Key::load_balancer())), (true, true));
        assert_eq!(needed_after(Edit::NodeRules(twin.clone(), BTreeSet::new())), (false, true));
        assert_eq!(needed_after(Edit::drop(&twin)), (false, false));
        assert_eq!(before, ledger(&[("web", 80)]));
    }
}
