//! Writes to load balancers.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    inventory::{StoredLoadBalancer, associate, dns_name},
    refusal::{Answer, Refusal, fitting, require, valid, valid_name},
    region::Region,
    tags::check_elb_tags,
};
use crate::{
    aws::model::{
        Arn, ArnKind, Attributes, DELETION_PROTECTION, LoadBalancer, LoadBalancerState,
        NewLoadBalancer, Scheme, SecurityGroupId, Switch, VpcId, Zone,
    },
    model::Tags,
};

type Zones = BTreeMap<String, Zone>;

impl Region {
    /// As in AWS, equal settings give back the load balancer that has the name, whoever made it.
    pub(super) fn create_load_balancer(&mut self, new: &NewLoadBalancer) -> Answer<LoadBalancer> {
        let NewLoadBalancer { name, scheme, address_type, security_groups, .. } = new;
        valid_name(name)?;
        valid(!name.starts_with("internal-"), "A name cannot begin with 'internal-'")?;
        check_elb_tags(&new.tags, &Tags::new())?;
        self.check_security_groups(security_groups)?;
        if let Some(twin) = self.inventory.load_balancers.get(name) {
            let subnets = |zones: &Zones| -> BTreeSet<_> {
                zones.values().map(|zone| zone.subnet.clone()).collect()
            };
            let same = twin.arn.kind() == Some(ArnKind::NetworkLoadBalancer)
                && (twin.scheme, twin.address_type) == (*scheme, *address_type)
                && twin.security_groups == *security_groups
                && subnets(&twin.zones) == subnets(&new.zones);
            let message = format!("'{name}' exists, but with different settings");
            require(same, "DuplicateLoadBalancerName", &message)?;
            return Ok(twin.describe());
        }
        let (vpc, mut zones) = self.place(&new.zones, *scheme, &Zones::new())?;
        zones.values_mut().for_each(|zone| associate(zone, &mut self.inventory.addresses));
        let arn = self.mint_arn(&format!("loadbalancer/net/{name}"));
        let stored = StoredLoadBalancer {
            dns_name: dns_name(&arn, &self.inventory.region),
            arn,
            scheme: *scheme,
            vpc,
            state: LoadBalancerState::Active,
            address_type: *address_type,
            security_groups: security_groups.clone(),
            private_link_rules: None,
            source_nat: new.source_nat,
            capacity: 0,
            zones,
            attributes: Attributes::new(),
            tags: new.tags.clone(),
            listeners: BTreeMap::new(),
        };
        Ok(self.inventory.load_balancers.entry(name.clone()).or_insert(stored).describe())
    }

    pub(super) fn set_subnets(
        &mut self,
        arn: &Arn,
        zones: &Zones,
        source_nat: Option<Switch>,
    ) -> Answer {
        let load_balancer = self.load_balancer(arn)?;
        let old = load_balancer.zones.clone();
        let (vpc, mut new) = self.place(zones, load_balancer.scheme, &old)?;
        fitting(vpc == load_balancer.vpc, "The subnets are in another VPC")?;
        for (name, zone) in &mut new {
            let Some(kept) = old.get(name) else { continue };
            let fixed = |zone: &Zone| (zone.allocation.clone(), zone.private_ipv4);
            let same = zone.subnet == kept.subnet
                && [(None, None), fixed(kept)].contains(&fixed(zone))
                && zone.ipv6.zip(kept.ipv6).is_none_or(|(asked, held)| asked == held);
            fitting(same, &format!("The subnet and address in {name} cannot be changed in place"))?;
            *zone = kept.clone();
        }
        old.iter().filter(|(name, _)| !new.contains_key(*name)).for_each(|(_, z)| self.free(z));
        new.values_mut().for_each(|zone| associate(zone, &mut self.inventory.addresses));
        let load_balancer = self.load_balancer_mut(arn)?;
        load_balancer.zones = new;
        load_balancer.source_nat =
            source_nat.map_or(load_balancer.source_nat, |to| to == Switch::On);
        Ok(())
    }

    pub(super) fn set_security_groups(
        &mut self,
        arn: &Arn,
        security_groups: &BTreeSet<SecurityGroupId>,
        private_link_rules: Option<Switch>,
    ) -> Answer {
        fitting(
            !self.load_balancer(arn)?.security_groups.is_empty(),
            "Security groups cannot be set on a Network Load Balancer created without any",
        )?;
        valid(!security_groups.is_empty(), "A security group must be specified")?;
        self.check_security_groups(security_groups)?;
        let load_balancer = self.load_balancer_mut(arn)?;
        load_balancer.security_groups = security_groups.clone();
        load_balancer.private_link_rules = private_link_rules.or(load_balancer.private_link_rules);
        Ok(())
    }

    /// Its listeners go with it, and its target groups stay.
    pub(super) fn delete_load_balancer(&mut self, arn: &Arn) -> Answer {
        let Ok(load_balancer) = self.load_balancer(arn) else { return Ok(()) };
        require(
            load_balancer.attributes.get(DELETION_PROTECTION).is_none_or(|value| value != "true"),
            "OperationNotPermitted",
            &format!("'{arn}' cannot be deleted because deletion protection is enabled"),
        )?;
        require(
            self.inventory.endpoint_services.values().all(|behind| !behind.contains(arn.name())),
            "ResourceInUse",
            &format!("'{arn}' cannot be deleted because it is associated with another service"),
        )?;
        self.change_listeners(arn, BTreeMap::clear)?;
        if let Some(load_balancer) = self.inventory.load_balancers.remove(arn.name()) {
            load_balancer.zones.values().for_each(|zone| self.free(zone));
        }
        Ok(())
    }

    fn check_security_groups(&self, security_groups: &BTreeSet<SecurityGroupId>) -> Answer {
        fitting(security_groups.len() <= 5, "At most 5 security groups")?;
        let known = security_groups
            .iter()
            .all(|security_group| self.inventory.security_groups.contains_key(security_group));
        require(known, "InvalidSecurityGroup", "One or more security groups are invalid")
    }

    /// Checks the subnets and addresses asked for, and files each under its subnet's real zone.
    fn place(&self, asked: &Zones, scheme: Scheme, held: &Zones) -> Answer<(VpcId, Zones)> {
        let (mut vpcs, mut zones) = (BTreeSet::new(), Zones::new());
        for zone in asked.values() {
            let subnet = self.inventory.subnets.get(&zone.subnet).ok_or_else(|| {
                Refusal::new("SubnetNotFound", format!("The subnet '{}' is not valid", zone.subnet))
            })?;
            self.check_allocation(zone, scheme, held)?;
            if let Some(address) = zone.private_ipv4 {
                fitting(
                    scheme == Scheme::Internal && subnet.cidr.is_some_and(|c| c.contains(&address)),
                    "A private address needs an internal scheme and must lie in its subnet",
                )?;
            }
            let twin = zones.insert(subnet.zone.clone(), Zone { public_ip: None, ..zone.clone() });
            fitting(twin.is_none(), "Only one subnet for each Availability Zone")?;
            vpcs.insert(subnet.vpc.clone());
        }
        fitting(vpcs.len() <= 1, "The subnets must be in one VPC")?;
        let none = || Refusal::new("ValidationError", "At least one subnet must be specified");
        Ok((vpcs.pop_first().ok_or_else(none)?, zones))
    }

    fn check_allocation(&self, zone: &Zone, scheme: Scheme, held: &Zones) -> Answer {
        let Some(allocation) = &zone.allocation else { return Ok(()) };
        let address = self.inventory.addresses.get(allocation).ok_or_else(|| {
            Refusal::new("AllocationIdNotFound", format!("'{allocation}' does not exist"))
        })?;
        fitting(scheme == Scheme::InternetFacing, "Elastic IPs need an internet-facing scheme")?;
        let own = held.values().any(|own| own.allocation == zone.allocation);
        let message = format!("'{allocation}' is not available for use");
        require(own || address.held_by.is_none(), "ResourceInUse", &message)
    }

    fn free(&mut self, zone: &Zone) {
        if let Some(address) =
            zone.allocation.as_ref().and_then(|a| self.inventory.addresses.get_mut(a))
        {
            address.held_by = None;
        }
    }
}
