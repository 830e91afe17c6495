//! Applies writes to the load balancers of a snapshot.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    inventory::{StoredLoadBalancer, associate, dns_name},
    refusal::{Answer, Refusal, require, require_compatible, require_valid, require_valid_name},
    region::Region,
    tags::check_elb_tags,
};
use crate::{
    aws::model::{
        AddressType, Arn, ArnKind, Attributes, DELETION_PROTECTION, LoadBalancer,
        LoadBalancerState, NewLoadBalancer, Scheme, SecurityGroupId, Switch, VpcId, Zone, ZoneKind,
    },
    model::Tags,
};

type Zones = BTreeMap<String, Zone>;

impl Region {
    /// Creates a load balancer. As in AWS, if one with the same name and settings exists, it is
    /// returned, whoever made it.
    pub(super) fn create_load_balancer(&mut self, new: &NewLoadBalancer) -> Answer<LoadBalancer> {
        let NewLoadBalancer { name, scheme, address_type, security_groups, .. } = new;
        require_valid_name(name)?;
        require_valid(!name.starts_with("internal-"), "A name cannot begin with 'internal-'")?;
        check_elb_tags(&new.tags, &Tags::new())?;
        self.check_security_groups(security_groups)?;
        if let Some(existing) = self.inventory.load_balancers.get(name) {
            let subnets = |zones: &Zones| -> BTreeSet<_> {
                zones.values().map(|zone| zone.subnet.clone()).collect()
            };
            let same = existing.arn.kind() == Some(ArnKind::NetworkLoadBalancer)
                && (existing.scheme, existing.address_type) == (*scheme, *address_type)
                && existing.security_groups == *security_groups
                && subnets(&existing.zones) == subnets(&new.zones);
            let message = format!("'{name}' exists, but with different settings");
            require(same, "DuplicateLoadBalancerName", &message)?;
            return Ok(existing.describe());
        }
        let (vpc, mut zones) = self.resolve_zones(&new.zones, *scheme, &Zones::new())?;
        zones.values_mut().for_each(|zone| associate(zone, &mut self.inventory.addresses));
        let arn = self.new_arn(&format!("loadbalancer/net/{name}"));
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
        to_dualstack: bool,
    ) -> Answer {
        let load_balancer = self.load_balancer(arn)?;
        let adds_ipv6 = to_dualstack && load_balancer.address_type == AddressType::Ipv4;
        let old = load_balancer.zones.clone();
        let (vpc, mut new) = self.resolve_zones(zones, load_balancer.scheme, &old)?;
        require_compatible(vpc == load_balancer.vpc, "The subnets are in another VPC")?;
        for (name, zone) in &mut new {
            let Some(kept) = old.get(name) else { continue };
            let fixed = |zone: &Zone| (zone.allocation.clone(), zone.private_ipv4);
            let same = zone.subnet == kept.subnet
                && [(None, None), fixed(kept)].contains(&fixed(zone))
                && (adds_ipv6 || [None, kept.ipv6].contains(&zone.ipv6));
            require_compatible(
                same,
                &format!("The subnet and address in {name} cannot be changed in place"),
            )?;
            *zone = Zone { ipv6: zone.ipv6.or(kept.ipv6), ..kept.clone() };
        }
        old.iter()
            .filter(|(name, _)| !new.contains_key(*name))
            .for_each(|(_, zone)| self.release_address(zone));
        new.values_mut().for_each(|zone| associate(zone, &mut self.inventory.addresses));
        let load_balancer = self.load_balancer_mut(arn)?;
        load_balancer.zones = new;
        if to_dualstack {
            load_balancer.address_type = AddressType::Dualstack;
        }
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
        require_compatible(
            !self.load_balancer(arn)?.security_groups.is_empty(),
            "Security groups cannot be set on a Network Load Balancer created without any",
        )?;
        require_valid(!security_groups.is_empty(), "A security group must be specified")?;
        self.check_security_groups(security_groups)?;
        let load_balancer = self.load_balancer_mut(arn)?;
        load_balancer.security_groups = security_groups.clone();
        load_balancer.private_link_rules = private_link_rules.or(load_balancer.private_link_rules);
        Ok(())
    }

    /// Deletes a load balancer and its listeners. Its target groups stay.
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
            load_balancer.zones.values().for_each(|zone| self.release_address(zone));
        }
        Ok(())
    }

    fn check_security_groups(&self, security_groups: &BTreeSet<SecurityGroupId>) -> Answer {
        require_compatible(security_groups.len() <= 5, "At most 5 security groups")?;
        let known = security_groups
            .iter()
            .all(|security_group| self.inventory.security_groups.contains_key(security_group));
        require(known, "InvalidSecurityGroup", "One or more security groups are invalid")
    }

    /// Checks the requested subnets and addresses. Returns their VPC, and the mappings keyed by the
    /// real zone of each subnet.
    fn resolve_zones(
        &self,
        asked: &Zones,
        scheme: Scheme,
        current: &Zones,
    ) -> Answer<(VpcId, Zones)> {
        let (mut vpcs, mut zones) = (BTreeSet::new(), Zones::new());
        for zone in asked.values() {
            let subnet = self.inventory.subnets.get(&zone.subnet).ok_or_else(|| {
                Refusal::new("SubnetNotFound", format!("The subnet '{}' is not valid", zone.subnet))
            })?;
            require(
                subnet.zone_kind != ZoneKind::Local,
                "InvalidSubnet",
                "A Network Load Balancer cannot use a subnet in a Local Zone",
            )?;
            self.check_allocation(zone, scheme, current)?;
            if let Some(address) = zone.private_ipv4 {
                require_compatible(
                    scheme == Scheme::Internal
                        && subnet.cidr.is_some_and(|cidr| cidr.contains(&address)),
                    "A private address needs an internal scheme and must lie in its subnet",
                )?;
            }
            let existing =
                zones.insert(subnet.zone.clone(), Zone { public_ip: None, ..zone.clone() });
            require_compatible(existing.is_none(), "Only one subnet for each Availability Zone")?;
            vpcs.insert(subnet.vpc.clone());
        }
        require_compatible(vpcs.len() <= 1, "The subnets must be in one VPC")?;
        let none = || Refusal::new("ValidationError", "At least one subnet must be specified");
        Ok((vpcs.pop_first().ok_or_else(none)?, zones))
    }

    fn check_allocation(&self, zone: &Zone, scheme: Scheme, current: &Zones) -> Answer {
        let Some(allocation) = &zone.allocation else { return Ok(()) };
        let address = self.inventory.addresses.get(allocation).ok_or_else(|| {
            Refusal::new("AllocationIdNotFound", format!("'{allocation}' does not exist"))
        })?;
        require_compatible(
            scheme == Scheme::InternetFacing,
            "Elastic IPs need an internet-facing scheme",
        )?;
        let own = current.values().any(|own| own.allocation == zone.allocation);
        let message = format!("'{allocation}' is not available for use");
        require(own || address.held_by.is_none(), "ResourceInUse", &message)
    }

    fn release_address(&mut self, zone: &Zone) {
        if let Some(address) =
            zone.allocation.as_ref().and_then(|id| self.inventory.addresses.get_mut(id))
        {
            address.held_by = None;
        }
    }
}
