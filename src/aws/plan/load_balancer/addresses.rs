//! Elastic IPs, private and IPv6 addresses, and `loadBalancerIP`.

use std::{collections::BTreeMap, net::IpAddr};

use super::{Nlb, subnets::check_ipv6};
use crate::{
    aws::{
        model::{AddressType, AllocationId, LoadBalancer, Placement, Scheme, Spec, Subnet, Zone},
        plan::{Halt, Planned, Planner},
    },
    model::{Change, Code, Field, Finding, Resource, join},
};

fn refuse(of: &Resource, message: String, remedy: &str) -> Halt {
    Finding::blocker(Code::Address, of, message, remedy).into()
}

/// Gives the address to the zone whose subnet holds it. False if none does.
fn put(address: IpAddr, subnets: &[&Subnet], zones: &mut [Zone]) -> bool {
    let found = subnets.iter().zip(zones).find(|(subnet, _)| subnet.holds(address));
    let Some((_, zone)) = found else { return false };
    match address {
        IpAddr::V4(v4) => zone.private_ipv4 = Some(v4),
        IpAddr::V6(v6) => zone.ipv6 = Some(v6),
    }
    true
}

fn own_addresses(placement: &Placement) -> impl Iterator<Item = IpAddr> {
    let v4 = placement.private_ipv4.iter().copied().map(IpAddr::V4);
    v4.chain(placement.ipv6.iter().copied().map(IpAddr::V6))
}

impl Planner<'_> {
    /// Pairs the Service's addresses with these subnets. `existing` is the load balancer, if any.
    pub(super) fn place(
        &self,
        spec: &Spec,
        of: &Resource,
        subnets: &[&Subnet],
        existing: Option<&LoadBalancer>,
    ) -> Planned<BTreeMap<String, Zone>> {
        let placement = &spec.placement;
        let lists = [
            ("eip-allocations", placement.eips.len()),
            ("private-ipv4-addresses", placement.private_ipv4.len()),
            ("ipv6-addresses", placement.ipv6.len()),
            ("source-nat-ipv6-prefixes", placement.source_nat_prefixes.len()),
        ];
        if let Some((name, count)) = lists.iter().find(|(_, it)| ![0, subnets.len()].contains(it)) {
            let ids = join(subnets.iter().map(|subnet| &subnet.id));
            let message = format!("aws-load-balancer-{name} lists {count}, for the subnets {ids}");
            return Err(refuse(of, message, "list one for each, or name the subnets to use"));
        }
        if spec.address_type.or_default() == AddressType::Dualstack {
            check_ipv6(subnets, of)?;
        }
        let zone = |(at, subnet): (usize, &&Subnet)| Zone {
            allocation: placement.eips.get(at).cloned(),
            source_nat_prefix: placement.source_nat_prefixes.get(at).cloned(),
            ..Zone::new(subnet.id.clone())
        };
        let mut zones: Vec<Zone> = subnets.iter().enumerate().map(zone).collect();
        if let Some(address) = own_addresses(placement).find(|it| !put(*it, subnets, &mut zones)) {
            let message = format!("{address} is in none of its subnets");
            return Err(refuse(of, message, "give one address from each subnet's range"));
        }
        if let (Some(address), None) = (placement.load_balancer_ip, existing) {
            self.meet(address, spec, subnets, &mut zones).map_err(|(why, remedy)| {
                refuse(of, format!("loadBalancerIP {address} {why}"), remedy)
            })?;
        }
        for allocation in zones.iter().filter_map(|zone| zone.allocation.as_ref()) {
            if !existing.is_some_and(|it| it.has_allocation(allocation)) {
                self.check_free(allocation, of)?;
            }
        }
        Ok(subnets.iter().map(|subnet| subnet.zone.clone()).zip(zones).collect())
    }

    /// Gives a new load balancer the Service's `loadBalancerIP`, or says why not and what to do.
    fn meet(
        &self,
        address: IpAddr,
        spec: &Spec,
        subnets: &[&Subnet],
        zones: &mut [Zone],
    ) -> Result<(), (String, &'static str)> {
        let (placement, agree) = (&spec.placement, "make the two agree");
        if address.is_ipv6() || spec.scheme.or_default() == Scheme::Internal {
            let listed: Vec<_> =
                own_addresses(placement).filter(|it| it.is_ipv6() == address.is_ipv6()).collect();
            if !listed.is_empty() && !listed.contains(&address) {
                return Err(("is not among the annotated addresses".into(), agree));
            }
            let remedy =
                "choose an address in one; for an Elastic IP, set the scheme to internet-facing";
            return put(address, subnets, zones)
                .then_some(())
                .ok_or(("is in none of its subnets".into(), remedy));
        }
        match (self.seen.addresses().iter().find(|eip| eip.ip == address), zones) {
            (None, _) => {
                Err(("is no Elastic IP of this account and region".into(), "name one that is"))
            }
            (Some(eip), _) if placement.eips.contains(&eip.allocation) => Ok(()),
            (Some(eip), _) if !placement.eips.is_empty() => Err((
                format!("is {}, which aws-load-balancer-eip-allocations lacks", eip.allocation),
                agree,
            )),
            (Some(eip), [only]) => {
                only.allocation = Some(eip.allocation.clone());
                Ok(())
            }
            (Some(_), several) => Err((
                format!("is one address, and it would have {} subnets", several.len()),
                "name one in aws-load-balancer-subnets, or list an Elastic IP for each in \
                 aws-load-balancer-eip-allocations",
            )),
        }
    }

    fn check_free(&self, allocation: &AllocationId, of: &Resource) -> Planned {
        let eip = self.seen.addresses().iter().find(|eip| eip.allocation == *allocation);
        let message = match eip.map(|eip| (eip.ip, &eip.held_by)) {
            Some((_, None)) => return Ok(()),
            Some((ip, Some(owner))) => format!("{allocation} ({ip}) is held by {owner}"),
            None => format!("{allocation} is no Elastic IP of this account and region"),
        };
        Err(refuse(of, message, "name one that is free, or adopt the load balancer that has it"))
    }

    /// AWS cannot change an address in place, so one that is missing is only reported.
    pub(super) fn check_addresses(&mut self, nlb: &Nlb, spec: &Spec) {
        let (placement, after) = (&spec.placement, &nlb.after);
        let eips = placement.eips.iter().filter(|eip| !after.has_allocation(eip));
        let addresses = own_addresses(placement).chain(placement.load_balancer_ip);
        let missing =
            addresses.filter(|address| !after.has_address(*address)).map(|it| it.to_string());
        let missing: Vec<String> = eips.map(ToString::to_string).chain(missing).collect();
        if missing.is_empty() {
            return;
        }
        let has =
            join(after.zones.values().filter_map(|zone| zone.public_ip.or(zone.private_ipv4)));
        let change = Change::between(Field::setting("addresses"), has, join(&missing));
        let message =
            format!("it lacks {}, and AWS cannot change an address in place", join(missing));
        let remedy = "make the Service agree, or add the address together with a new subnet";
        self.draft.find(
            Finding::warning(Code::Address, &nlb.held.resource, message, remedy).about(change),
        );
    }
}
