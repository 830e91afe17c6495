//! An estate with the indexes that keep reads quick, and the look-ups that all calls share.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{
    estate::{Estate, StoredBalancer, StoredListener, StoredSecurityGroup, StoredTargetGroup},
    refusal::{Answer, Refusal},
    search::Search,
};
use crate::{
    cloud::Written,
    model::{
        aws::{Arn, ArnKind, GroupId, InstanceId, Write},
        digest,
    },
};

#[derive(Debug, Clone)]
pub(super) struct Region {
    pub estate: Estate,
    pub index: Index,
    /// How often each name has been given an id.
    minted: BTreeMap<String, u32>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Index {
    /// The load balancer that uses each target group, by the group's name.
    pub attached: BTreeMap<String, Arn>,
    /// By the name in lower case, since EC2 counts names that differ only in case as one.
    pub groups_by_name: BTreeMap<String, BTreeSet<GroupId>>,
    pub interfaces_by_instance: BTreeMap<InstanceId, Vec<String>>,
    pub interfaces_by_address: BTreeMap<IpAddr, Vec<String>>,

    search: OnceCell<Search>,
}

impl Index {
    pub fn of(estate: &Estate) -> Self {
        let mut index = Self::default();
        index.attached.extend(estate.load_balancers.values().flat_map(attachments));
        for (id, group) in &estate.security_groups {
            index.groups_by_name.entry(group.name.to_lowercase()).or_default().insert(id.clone());
        }
        for (id, interface) in &estate.interfaces {
            if let Some(instance) = &interface.instance {
                index.interfaces_by_instance.entry(instance.clone()).or_default().push(id.clone());
            }
            for address in &interface.addresses {
                index.interfaces_by_address.entry(*address).or_default().push(id.clone());
            }
        }
        index
    }
}

impl Region {
    pub fn new(estate: Estate) -> Self {
        Self { index: Index::of(&estate), minted: BTreeMap::new(), estate }
    }

    pub fn search(&self) -> &Search {
        self.index.search.get_or_init(|| Search::of(&self.estate))
    }

    /// Makes a write whole, or refuses it and changes nothing.
    pub fn write(&mut self, write: &Write) -> Answer<Written> {
        self.index.search.take();
        match write {
            Write::CreateBalancer(new) => {
                return self.create_balancer(new).map(|made| Written::Balancer(Box::new(made)));
            }
            Write::CreateListener { balancer, port, settings, tags } => {
                return self.create_listener(balancer, *port, settings, tags).map(Written::Arn);
            }
            Write::CreateTargetGroup { name, shape, health, tags } => {
                return self.create_target_group(name, shape, health, tags).map(Written::Arn);
            }
            Write::CreateGroup { name, description, vpc, tags } => {
                return self.create_group(name, description, vpc, tags).map(Written::Group);
            }
            Write::SetSubnets { balancer, zones, source_nat } => {
                self.set_subnets(balancer, zones, *source_nat)?;
            }
            Write::SetSecurityGroups { balancer, groups, private_link_rules } => {
                self.set_security_groups(balancer, groups, *private_link_rules)?;
            }
            Write::SetAddressType { balancer, to } => {
                self.balancer_mut(balancer)?.address_type = *to;
            }
            Write::SetCapacity { balancer, units } => {
                self.balancer_mut(balancer)?.capacity = *units
            }
            Write::ModifyListener { listener, settings } => {
                self.modify_listener(listener, settings)?;
            }
            Write::AddCertificate { listener, certificate } => {
                self.add_certificate(listener, certificate)?;
            }
            Write::RemoveCertificate { listener, certificate } => {
                self.remove_certificate(listener, certificate)?;
            }
            Write::SetHealthCheck { group, health } => self.set_health_check(group, health)?,
            Write::Register { group, targets } => self.register(group, targets)?,
            Write::Deregister { group, targets } => self.deregister(group, targets)?,
            Write::SetAttributes { of, attributes } => self.set_attributes(of, attributes)?,
            Write::Delete(arn) => match arn.kind() {
                Some(ArnKind::Listener) => self.delete_listener(arn)?,
                Some(ArnKind::TargetGroup) => self.delete_target_group(arn)?,
                Some(_) => self.delete_balancer(arn)?,
                None => return Err(Refusal::absent(arn)),
            },
            Write::AddTags { to, tags } => self.add_tags(to, tags)?,
            Write::RemoveTags { from, keys } => self.remove_tags(from, keys)?,
            Write::Authorize { group, rules } => self.authorize(group, rules)?,
            Write::Redescribe { group, rules } => self.redescribe(group, rules)?,
            Write::Revoke { group, rules, .. } => self.revoke(group, rules)?,
            Write::DeleteGroup(group) => self.delete_group(group)?,
        }
        Ok(Written::Nothing)
    }

    /// An id that depends on the name, and not on the order of concurrent writes. A resource that
    /// is made again gets a new one.
    pub fn mint(&mut self, name: String) -> String {
        let times = self.minted.entry(name.clone()).or_default();
        *times += 1;
        digest(&(name, times))
    }

    pub fn mint_arn(&mut self, path: &str) -> Arn {
        let id = self.mint(path.to_owned());
        format!("{}{path}/{id}", self.estate.arn_prefix()).into()
    }

    pub fn balancer(&self, arn: &Arn) -> Answer<&StoredBalancer> {
        let named = self.estate.load_balancers.get(arn.name());
        named.filter(|balancer| balancer.arn == *arn).ok_or_else(|| Refusal::absent(arn))
    }

    pub fn balancer_mut(&mut self, arn: &Arn) -> Answer<&mut StoredBalancer> {
        let named = self.estate.load_balancers.get_mut(arn.name());
        named.filter(|balancer| balancer.arn == *arn).ok_or_else(|| Refusal::absent(arn))
    }

    pub fn listener(&self, arn: &Arn) -> Answer<(&StoredBalancer, &StoredListener)> {
        let found = self.estate.load_balancers.get(arn.name()).and_then(|balancer| {
            Some((balancer, balancer.listeners.values().find(|listener| listener.arn == *arn)?))
        });
        found.ok_or_else(|| Refusal::absent(arn))
    }

    pub fn listener_mut(&mut self, arn: &Arn) -> Answer<&mut StoredListener> {
        let balancer = self.estate.load_balancers.get_mut(arn.name());
        let mut listeners = balancer.into_iter().flat_map(|found| found.listeners.values_mut());
        listeners.find(|listener| listener.arn == *arn).ok_or_else(|| Refusal::absent(arn))
    }

    pub fn target_group(&self, arn: &Arn) -> Answer<&StoredTargetGroup> {
        let named = self.estate.target_groups.get(arn.name());
        named.filter(|group| group.arn == *arn).ok_or_else(|| Refusal::absent(arn))
    }

    pub fn target_group_mut(&mut self, arn: &Arn) -> Answer<&mut StoredTargetGroup> {
        let named = self.estate.target_groups.get_mut(arn.name());
        named.filter(|group| group.arn == *arn).ok_or_else(|| Refusal::absent(arn))
    }

    pub fn security_group(&self, id: &GroupId) -> Answer<&StoredSecurityGroup> {
        self.estate.security_groups.get(id).ok_or_else(|| absent_group(id))
    }

    pub fn security_group_mut(&mut self, id: &GroupId) -> Answer<&mut StoredSecurityGroup> {
        self.estate.security_groups.get_mut(id).ok_or_else(|| absent_group(id))
    }

    /// Changes a load balancer's listeners, and keeps `attached` true.
    pub fn change_listeners(
        &mut self,
        balancer: &Arn,
        change: impl FnOnce(&mut BTreeMap<u16, StoredListener>),
    ) -> Answer {
        let balancer = self.balancer_mut(balancer)?;
        let before: Vec<_> = attachments(balancer).collect();
        change(&mut balancer.listeners);
        let after: Vec<_> = attachments(balancer).collect();
        for (group, _) in before {
            self.index.attached.remove(&group);
        }
        self.index.attached.extend(after);
        Ok(())
    }
}

fn attachments(balancer: &StoredBalancer) -> impl Iterator<Item = (String, Arn)> {
    let groups = balancer.listeners.values().flat_map(|listener| listener.forward.keys());
    groups.map(|group| (group.clone(), balancer.arn.clone()))
}

fn absent_group(id: &GroupId) -> Refusal {
    Refusal::new("InvalidGroup.NotFound", format!("The security group '{id}' does not exist"))
}
