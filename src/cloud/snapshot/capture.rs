//! Records a cloud as an estate.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};

use super::{
    attributes::beyond,
    estate::{
        Estate, StoredAddress, StoredBalancer, StoredInterface, StoredListener,
        StoredSecurityGroup, StoredSubnet, StoredTargetGroup, StoredVpc,
    },
    listeners::forward_by_name,
};
use crate::{
    cloud::{Cloud, Fault, GroupSelect, InterfaceSelect, Result, Select},
    model::{
        Tags,
        aws::{
            Arn, ArnKind, Attributes, Balancer, Health, Listener, Peer, TargetGroup,
            default_balancer_attributes, default_group_attributes, default_listener_attributes,
        },
    },
};

/// How many resources are read at once. The cloud does its own pacing.
const AT_ONCE: usize = 16;

/// Reads all that lbctl could ask about. What is deleted meanwhile is left out.
pub async fn capture(cloud: &dyn Cloud) -> Result<Estate> {
    let account = cloud.account().await?;
    let mut estate = Estate::empty(account.id, account.region);
    // Each kind is read before the kinds that it names, so that nothing names what is too new.
    let services = cloud.endpoint_services().await?;
    let balancers = cloud.balancers(Select::All).await?;
    let balancers = each(balancers, |balancer| capture_balancer(cloud, balancer)).await?;
    estate.load_balancers = balancers.into_iter().map(|b| (b.arn.name().to_owned(), b)).collect();
    let groups = cloud.target_groups(Select::All).await?;
    for (group, failing) in each(groups, |group| capture_target_group(cloud, group)).await? {
        estate.failing.extend(failing);
        estate.target_groups.insert(group.arn.name().to_owned(), group);
    }
    for service in services {
        let names = service.balancers.iter().map(|arn| arn.name().to_owned());
        let known = names.filter(|name| estate.load_balancers.contains_key(name));
        estate.endpoint_services.insert(service.id, known.collect());
    }
    capture_tags(cloud, &mut estate).await?;
    capture_security(cloud, &mut estate).await?;
    capture_network(cloud, &mut estate).await?;
    Ok(estate)
}

async fn each<T, U, F>(found: Vec<T>, read: impl FnMut(T) -> F) -> Result<Vec<U>>
where
    F: Future<Output = Result<U>>,
{
    let reads = stream::iter(found).map(read).buffered(AT_ONCE);
    let vanished = |read: &Result<U>| read.as_ref().is_err_and(|e| e.fault == Fault::NotFound);
    reads.filter(|read| std::future::ready(!vanished(read))).try_collect().await
}

async fn capture_balancer(cloud: &dyn Cloud, balancer: Balancer) -> Result<StoredBalancer> {
    let mut stored = StoredBalancer {
        arn: balancer.arn,
        dns_name: balancer.dns_name,
        scheme: balancer.scheme,
        vpc: balancer.vpc,
        state: balancer.state,
        address_type: balancer.address_type,
        security_groups: balancer.security_groups,
        private_link_rules: balancer.private_link_rules,
        source_nat: balancer.source_nat,
        capacity: 0,
        zones: balancer.zones,
        attributes: Attributes::new(),
        tags: Tags::new(),
        listeners: BTreeMap::new(),
    };
    // Of another type, lbctl only ever needs the name, tags and groups.
    if stored.arn.kind() == Some(ArnKind::NetworkBalancer) {
        let defaults = default_balancer_attributes(stored.scheme);
        stored.attributes = beyond(&defaults, cloud.attributes(&stored.arn).await?);
        stored.capacity = cloud.capacity(&stored.arn).await?;
        let listeners = cloud.listeners(&stored.arn).await?;
        stored.listeners.extend(each(listeners, |found| capture_listener(cloud, found)).await?);
    }
    Ok(stored)
}

async fn capture_listener(cloud: &dyn Cloud, listener: Listener) -> Result<(u16, StoredListener)> {
    let Listener { arn, port, settings } = listener;
    let stored = StoredListener {
        protocol: settings.protocol,
        forward: forward_by_name(&settings),
        sticky: settings.sticky,
        certificates: match settings.tls {
            Some(_) => cloud.certificates(&arn).await?,
            None => BTreeSet::new(),
        },
        tls: settings.tls,
        attributes: beyond(&default_listener_attributes(), cloud.attributes(&arn).await?),
        tags: Tags::new(),
        arn,
    };
    Ok((port, stored))
}

/// The group, and those of its targets that fail. An estate has no clock, so a draining target
/// counts as gone.
async fn capture_target_group(
    cloud: &dyn Cloud,
    group: TargetGroup,
) -> Result<(StoredTargetGroup, Vec<String>)> {
    let TargetGroup { arn, shape, health, .. } = group;
    let mut targets = cloud.targets(&arn).await?;
    targets.retain(|_, health| *health != Health::Draining);
    let failing = targets.iter().filter(|(_, health)| **health == Health::Unhealthy);
    let failing = failing.map(|(target, _)| target.to_string()).collect();
    let defaults = default_group_attributes(shape.protocol, shape.target_type);
    let stored = StoredTargetGroup {
        protocol: shape.protocol,
        port: shape.port,
        vpc: shape.vpc,
        target_type: shape.target_type,
        family: shape.family,
        targets: targets.into_keys().collect(),
        health,
        attributes: beyond(&defaults, cloud.attributes(&arn).await?),
        tags: Tags::new(),
        arn,
    };
    Ok((stored, failing))
}

async fn capture_tags(cloud: &dyn Cloud, estate: &mut Estate) -> Result<()> {
    let mut slots: Vec<(&Arn, &mut Tags)> = Vec::new();
    for balancer in estate.load_balancers.values_mut() {
        slots.push((&balancer.arn, &mut balancer.tags));
        slots.extend(balancer.listeners.values_mut().map(|it| (&it.arn, &mut it.tags)));
    }
    slots.extend(estate.target_groups.values_mut().map(|group| (&group.arn, &mut group.tags)));
    let arns: Vec<_> = slots.iter().map(|(arn, _)| (*arn).clone()).collect();
    let mut tags = cloud.tags(&arns).await?;
    for (arn, slot) in slots {
        *slot = tags.remove(arn).unwrap_or_default();
    }
    Ok(())
}

async fn capture_security(cloud: &dyn Cloud, estate: &mut Estate) -> Result<()> {
    let groups = cloud.security_groups(GroupSelect::All).await?;
    let ids: Vec<_> = groups.iter().map(|group| group.id.clone()).collect();
    let rules = groups.iter().flat_map(|group| group.ingress.keys());
    let lists = rules.filter_map(|rule| match &rule.peer {
        Peer::PrefixList(list) => Some(list.to_string()),
        _ => None,
    });
    let lists = Vec::from_iter(lists.collect::<BTreeSet<_>>());
    estate.prefix_lists = cloud.prefix_list_weights(&lists).await?;
    for group in groups {
        let stored = StoredSecurityGroup {
            name: group.name,
            vpc: group.vpc,
            description: group.description,
            tags: group.tags,
            ingress: group.ingress,
            egress: group.egress,
        };
        estate.security_groups.insert(group.id, stored);
    }
    for interface in cloud.interfaces(InterfaceSelect::InGroups(&ids)).await? {
        let mut interface = Arc::unwrap_or_clone(interface);
        interface.groups.retain(|group| estate.security_groups.contains_key(group));
        let stored = StoredInterface {
            vpc: interface.vpc,
            instance: interface.instance,
            primary: interface.primary,
            addresses: interface.addresses,
            prefixes: interface.prefixes,
            groups: interface.groups,
        };
        estate.interfaces.insert(interface.id, stored);
    }
    Ok(())
}

async fn capture_network(cloud: &dyn Cloud, estate: &mut Estate) -> Result<()> {
    for address in cloud.addresses().await? {
        let stored = StoredAddress { ip: address.ip, held_by: address.held_by };
        estate.addresses.insert(address.allocation, stored);
    }
    let subnets = cloud.subnets().await?;
    let mut public = BTreeSet::new();
    for vpc in cloud.vpcs().await? {
        public.extend(cloud.public_subnets(&vpc.id).await?);
        estate.vpcs.insert(vpc.id, StoredVpc { cidrs: vpc.cidrs });
    }
    for subnet in subnets {
        let stored = StoredSubnet {
            public: public.contains(&subnet.id),
            vpc: subnet.vpc,
            zone: subnet.zone,
            zone_kind: subnet.zone_kind,
            cidr: subnet.cidr,
            ipv6_cidr: subnet.ipv6_cidr,
            free_addresses: subnet.free_addresses,
            tags: subnet.tags,
        };
        estate.subnets.insert(subnet.id, stored);
    }
    Ok(())
}
