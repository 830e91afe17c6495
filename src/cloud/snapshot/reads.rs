//! What the Describe calls answer.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    estate::{StoredBalancer, StoredListener},
    refusal::Answer,
    region::Region,
    tags::matches,
};
use crate::{
    cloud::{GroupSelect, InterfaceSelect, Select, TagFilter},
    model::aws::{
        Address, Arn, Balancer, EndpointService, Health, Interface, Listener, ListenerSettings,
        SecurityGroup, Subnet, TargetGroup, Targets, Vpc,
    },
};

impl StoredBalancer {
    pub(super) fn describe(&self) -> Balancer {
        Balancer {
            arn: self.arn.clone(),
            dns_name: self.dns_name.clone(),
            scheme: self.scheme,
            vpc: self.vpc.clone(),
            state: self.state,
            address_type: self.address_type,
            zones: self.zones.clone(),
            security_groups: self.security_groups.clone(),
            private_link_rules: self.private_link_rules,
            source_nat: self.source_nat,
        }
    }
}

impl Region {
    pub(super) fn nominate(&self, filter: &TagFilter) -> Vec<Arn> {
        let names = self.search().balancers.candidates(filter).into_iter();
        let tagged = names.filter_map(|name| self.estate.load_balancers.get(name));
        tagged.filter(|found| matches(filter, &found.tags)).map(|found| found.arn.clone()).collect()
    }

    pub(super) fn balancers(&self, select: Select<'_>) -> Vec<Balancer> {
        let found = pick(&self.estate.load_balancers, select, |balancer| &balancer.arn);
        found.into_values().map(StoredBalancer::describe).collect()
    }

    pub(super) fn listeners(&self, balancer: &Arn) -> Answer<Vec<Listener>> {
        let listeners = self.balancer(balancer)?.listeners.iter().map(|(port, listener)| {
            Listener { arn: listener.arn.clone(), port: *port, settings: self.settings(listener) }
        });
        Ok(listeners.collect())
    }

    pub(super) fn settings(&self, listener: &StoredListener) -> ListenerSettings {
        let forward = listener.forward.iter().filter_map(|(name, weight)| {
            Some((self.estate.target_groups.get(name)?.arn.clone(), *weight))
        });
        ListenerSettings {
            protocol: listener.protocol,
            forward: forward.collect(),
            sticky: listener.sticky,
            tls: listener.tls.clone(),
        }
    }

    pub(super) fn target_groups(&self, select: Select<'_>) -> Vec<TargetGroup> {
        let found = pick(&self.estate.target_groups, select, |group| &group.arn);
        let groups = found.into_iter().map(|(name, group)| TargetGroup {
            arn: group.arn.clone(),
            balancer: self.index.attached.get(name).cloned(),
            shape: group.shape(),
            health: group.health.clone(),
        });
        groups.collect()
    }

    pub(super) fn targets(&self, group: &Arn) -> Answer<Targets> {
        let probed = self.index.attached.contains_key(group.name());
        let targets = self.target_group(group)?.targets.iter().map(|target| {
            let health = match (probed, self.estate.is_failing(target)) {
                (false, _) => Health::Unused,
                (true, true) => Health::Unhealthy,
                (true, false) => Health::Healthy,
            };
            (target.clone(), health)
        });
        Ok(targets.collect())
    }

    pub(super) fn security_groups(&self, select: GroupSelect<'_>) -> Vec<SecurityGroup> {
        let all = &self.estate.security_groups;
        let found: BTreeMap<_, _> = match select {
            GroupSelect::All => all.iter().collect(),
            GroupSelect::Ids(ids) => ids.iter().filter_map(|id| all.get_key_value(id)).collect(),
            GroupSelect::Names(names) => {
                let named = names.iter().flat_map(|name| {
                    let ids =
                        self.index.groups_by_name.get(&name.to_lowercase()).into_iter().flatten();
                    ids.filter_map(|id| all.get_key_value(id)).filter(|(_, g)| g.name == *name)
                });
                named.collect()
            }
            GroupSelect::Tagged(filter) if filter.is_empty() => all.iter().collect(),
            GroupSelect::Tagged(filter) => {
                let ids = self.search().groups.candidates(filter).into_iter();
                let tagged = ids.filter_map(|id| all.get_key_value(id));
                tagged.filter(|(_, group)| matches(filter, &group.tags)).collect()
            }
            GroupSelect::Naming(ids) => {
                let naming = ids.iter().filter_map(|id| self.search().naming.get(id)).flatten();
                naming.filter_map(|id| all.get_key_value(id)).collect()
            }
        };
        let groups = found.into_iter().map(|(id, group)| SecurityGroup {
            id: id.clone(),
            name: group.name.clone(),
            vpc: group.vpc.clone(),
            description: group.description.clone(),
            tags: group.tags.clone(),
            ingress: group.ingress.clone(),
            egress: group.egress.clone(),
        });
        groups.collect()
    }

    pub(super) fn interfaces(&self, select: InterfaceSelect<'_>) -> Vec<Interface> {
        let all = &self.estate.interfaces;
        let ids: BTreeSet<&String> = match select {
            InterfaceSelect::OfInstances(ids) => ids
                .iter()
                .filter_map(|id| self.index.interfaces_by_instance.get(id))
                .flatten()
                .collect(),
            InterfaceSelect::WithAddresses(ips) => ips
                .iter()
                .filter_map(|ip| self.index.interfaces_by_address.get(ip))
                .flatten()
                .collect(),
            InterfaceSelect::InGroups(ids) => {
                let ids: BTreeSet<_> = ids.iter().collect();
                let members = all.iter().filter(|(_, i)| i.groups.iter().any(|g| ids.contains(g)));
                members.map(|(id, _)| id).collect()
            }
        };
        let found = ids.into_iter().filter_map(|id| all.get_key_value(id));
        let interfaces = found.map(|(id, interface)| Interface {
            id: id.clone(),
            vpc: interface.vpc.clone(),
            instance: interface.instance.clone(),
            primary: interface.primary,
            addresses: interface.addresses.clone(),
            prefixes: interface.prefixes.clone(),
            groups: interface.groups.clone(),
        });
        interfaces.collect()
    }

    pub(super) fn vpcs(&self) -> Vec<Vpc> {
        let vpcs = self.estate.vpcs.iter();
        vpcs.map(|(id, vpc)| Vpc { id: id.clone(), cidrs: vpc.cidrs.clone() }).collect()
    }

    pub(super) fn subnets(&self) -> Vec<Subnet> {
        let subnets = self.estate.subnets.iter().map(|(id, subnet)| Subnet {
            id: id.clone(),
            vpc: subnet.vpc.clone(),
            zone: subnet.zone.clone(),
            zone_kind: subnet.zone_kind,
            cidr: subnet.cidr,
            ipv6_cidr: subnet.ipv6_cidr,
            free_addresses: subnet.free_addresses,
            tags: subnet.tags.clone(),
        });
        subnets.collect()
    }

    pub(super) fn addresses(&self) -> Vec<Address> {
        let addresses = self.estate.addresses.iter().map(|(id, address)| Address {
            allocation: id.clone(),
            ip: address.ip,
            held_by: address.held_by.clone(),
        });
        addresses.collect()
    }

    pub(super) fn endpoint_services(&self) -> Vec<EndpointService> {
        let arn = |name| Some(self.estate.load_balancers.get(name)?.arn.clone());
        let services = self.estate.endpoint_services.iter().map(|(id, names)| EndpointService {
            id: id.clone(),
            balancers: names.iter().filter_map(arn).collect(),
        });
        services.collect()
    }
}

/// The selected resources of a table that goes by name.
fn pick<'a, T>(
    table: &'a BTreeMap<String, T>,
    select: Select<'_>,
    arn_of: impl Fn(&T) -> &Arn,
) -> BTreeMap<&'a String, &'a T> {
    let by_arn = |arn: &Arn| table.get_key_value(arn.name()).filter(|(_, it)| arn_of(it) == arn);
    match select {
        Select::All => table.iter().collect(),
        Select::Arns(arns) => arns.iter().filter_map(by_arn).collect(),
        Select::Names(names) => names.iter().filter_map(|name| table.get_key_value(name)).collect(),
    }
}
