//! Indexes an inventory, dispatches writes to it, and provides the look-ups that all calls share.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{
    inventory::{
        Inventory, StoredListener, StoredLoadBalancer, StoredSecurityGroup, StoredTargetGroup,
    },
    refusal::{Answer, Refusal, require_compatible},
    search::Search,
};
use crate::{
    aws::{
        api::Written,
        model::{Arn, ArnKind, InstanceId, LoadBalancerState, SecurityGroupId, Write},
    },
    model::digest,
};

/// An inventory that answers reads and takes writes as an AWS region would.
#[derive(Debug, Clone)]
pub(super) struct Region {
    pub inventory: Inventory,
    pub index: Index,
    /// This counts how often each name has been given an id.
    ids_issued: BTreeMap<String, u32>,
}

/// The look-up tables that keep reads of an inventory quick.
#[derive(Debug, Clone, Default)]
pub(super) struct Index {
    /// This maps the name of a target group to the load balancer that uses it.
    pub attached: BTreeMap<String, Arn>,
    /// The keys are in lower case, since EC2 counts names that differ only in case as one.
    pub security_groups_by_name: BTreeMap<String, BTreeSet<SecurityGroupId>>,
    pub interfaces_by_instance: BTreeMap<InstanceId, Vec<String>>,
    pub interfaces_by_address: BTreeMap<IpAddr, Vec<String>>,

    search: OnceCell<Search>,
}

impl Index {
    pub fn of(inventory: &Inventory) -> Self {
        let mut index = Self::default();
        index.attached.extend(inventory.load_balancers.values().flat_map(attachments));
        for (id, security_group) in &inventory.security_groups {
            index
                .security_groups_by_name
                .entry(security_group.name.to_lowercase())
                .or_default()
                .insert(id.clone());
        }
        for (id, interface) in &inventory.interfaces {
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
    pub fn new(inventory: Inventory) -> Self {
        Self { index: Index::of(&inventory), ids_issued: BTreeMap::new(), inventory }
    }

    /// Returns the index for filters, and builds it if a write has discarded it.
    pub fn search(&self) -> &Search {
        self.index.search.get_or_init(|| Search::of(&self.inventory))
    }

    /// Applies a write in full, or refuses it and changes nothing.
    pub fn write(&mut self, write: &Write) -> Answer<Written> {
        self.index.search.take();
        match write {
            Write::CreateLoadBalancer(new) => {
                return self
                    .create_load_balancer(new)
                    .map(|made| Written::LoadBalancer(Box::new(made)));
            }
            Write::CreateListener { load_balancer, port, settings, tags } => {
                return self
                    .create_listener(load_balancer, *port, settings, tags)
                    .map(Written::Arn);
            }
            Write::CreateTargetGroup { name, shape, health, tags } => {
                return self.create_target_group(name, shape, health, tags).map(Written::Arn);
            }
            Write::CreateSecurityGroup { name, description, vpc, tags } => {
                return self
                    .create_security_group(name, description, vpc, tags)
                    .map(Written::SecurityGroup);
            }
            Write::SetSubnets { load_balancer, zones, source_nat, to_dualstack } => {
                self.set_subnets(load_balancer, zones, *source_nat, *to_dualstack)?;
            }
            Write::SetSecurityGroups { load_balancer, security_groups, private_link_rules } => {
                self.set_security_groups(load_balancer, security_groups, *private_link_rules)?;
            }
            Write::SetAddressType { load_balancer, to } => {
                self.load_balancer_mut(load_balancer)?.address_type = *to;
            }
            Write::SetCapacity { load_balancer, units } => {
                let stored = self.load_balancer_mut(load_balancer)?;
                require_compatible(
                    stored.state != LoadBalancerState::Provisioning,
                    "The load balancer is not active",
                )?;
                stored.capacity = *units;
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
            Write::SetHealthCheck { target_group, health } => {
                self.set_health_check(target_group, health)?
            }
            Write::Register { target_group, targets } => self.register(target_group, targets)?,
            Write::Deregister { target_group, targets } => {
                self.deregister(target_group, targets)?
            }
            Write::SetAttributes { of, attributes } => self.set_attributes(of, attributes)?,
            Write::Delete(arn) => match arn.kind() {
                Some(ArnKind::Listener) => self.delete_listener(arn)?,
                Some(ArnKind::TargetGroup) => self.delete_target_group(arn)?,
                Some(ArnKind::NetworkLoadBalancer | ArnKind::OtherLoadBalancer) => {
                    self.delete_load_balancer(arn)?
                }
                None => return Err(Refusal::absent(arn)),
            },
            Write::AddTags { to, tags } => self.add_tags(to, tags)?,
            Write::RemoveTags { from, keys } => self.remove_tags(from, keys)?,
            Write::Authorize { security_group, rules } => self.authorize(security_group, rules)?,
            Write::Redescribe { security_group, rules } => {
                self.redescribe(security_group, rules)?
            }
            Write::Revoke { security_group, rules, .. } => self.revoke(security_group, rules)?,
            Write::DeleteSecurityGroup(security_group) => {
                self.delete_security_group(security_group)?
            }
        }
        Ok(Written::Nothing)
    }

    /// Returns a new id that depends on the name, and not on the order of concurrent writes. A
    /// resource that is created again gets a different id.
    pub fn new_id(&mut self, name: String) -> String {
        let times = self.ids_issued.entry(name.clone()).or_default();
        *times += 1;
        digest(&(name, times))
    }

    pub fn new_arn(&mut self, path: &str) -> Arn {
        let id = self.new_id(path.to_owned());
        format!("{}{path}/{id}", self.inventory.arn_prefix()).into()
    }

    pub fn load_balancer(&self, arn: &Arn) -> Answer<&StoredLoadBalancer> {
        let named = self.inventory.load_balancers.get(arn.name());
        named.filter(|load_balancer| load_balancer.arn == *arn).ok_or_else(|| Refusal::absent(arn))
    }

    pub fn load_balancer_mut(&mut self, arn: &Arn) -> Answer<&mut StoredLoadBalancer> {
        let named = self.inventory.load_balancers.get_mut(arn.name());
        named.filter(|load_balancer| load_balancer.arn == *arn).ok_or_else(|| Refusal::absent(arn))
    }

    pub fn listener(&self, arn: &Arn) -> Answer<(&StoredLoadBalancer, &StoredListener)> {
        let found = self.inventory.load_balancers.get(arn.name()).and_then(|load_balancer| {
            Some((
                load_balancer,
                load_balancer.listeners.values().find(|listener| listener.arn == *arn)?,
            ))
        });
        found.ok_or_else(|| Refusal::absent(arn))
    }

    pub fn listener_mut(&mut self, arn: &Arn) -> Answer<&mut StoredListener> {
        let load_balancer = self.inventory.load_balancers.get_mut(arn.name());
        let mut listeners =
            load_balancer.into_iter().flat_map(|found| found.listeners.values_mut());
        listeners.find(|listener| listener.arn == *arn).ok_or_else(|| Refusal::absent(arn))
    }

    pub fn target_group(&self, arn: &Arn) -> Answer<&StoredTargetGroup> {
        let named = self.inventory.target_groups.get(arn.name());
        named.filter(|target_group| target_group.arn == *arn).ok_or_else(|| Refusal::absent(arn))
    }

    pub fn target_group_mut(&mut self, arn: &Arn) -> Answer<&mut StoredTargetGroup> {
        let named = self.inventory.target_groups.get_mut(arn.name());
        named.filter(|target_group| target_group.arn == *arn).ok_or_else(|| Refusal::absent(arn))
    }

    pub fn security_group(&self, id: &SecurityGroupId) -> Answer<&StoredSecurityGroup> {
        self.inventory.security_groups.get(id).ok_or_else(|| absent_security_group(id))
    }

    pub fn security_group_mut(&mut self, id: &SecurityGroupId) -> Answer<&mut StoredSecurityGroup> {
        self.inventory.security_groups.get_mut(id).ok_or_else(|| absent_security_group(id))
    }

    /// Changes a load balancer's listeners, and keeps [`Index::attached`] up to date.
    pub fn change_listeners(
        &mut self,
        load_balancer: &Arn,
        change: impl FnOnce(&mut BTreeMap<u16, StoredListener>),
    ) -> Answer {
        let load_balancer = self.load_balancer_mut(load_balancer)?;
        let before: Vec<_> = attachments(load_balancer).collect();
        change(&mut load_balancer.listeners);
        let after: Vec<_> = attachments(load_balancer).collect();
        for (target_group, _) in before {
            self.index.attached.remove(&target_group);
        }
        self.index.attached.extend(after);
        Ok(())
    }
}

fn attachments(load_balancer: &StoredLoadBalancer) -> impl Iterator<Item = (String, Arn)> {
    let target_groups = load_balancer.listeners.values().flat_map(StoredListener::target_groups);
    target_groups.map(|target_group| (target_group.clone(), load_balancer.arn.clone()))
}

fn absent_security_group(id: &SecurityGroupId) -> Refusal {
    Refusal::new("InvalidGroup.NotFound", format!("The security group '{id}' does not exist"))
}
