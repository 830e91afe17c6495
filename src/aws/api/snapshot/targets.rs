//! Registers and deregisters the targets of a snapshot, and reports their health.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    inventory::{StoredLoadBalancer, StoredTargetGroup},
    refusal::{Answer, require, require_valid},
    region::Region,
};
use crate::{
    aws::model::{
        Arn, CROSS_ZONE, Health, Host, INVALID_STATE, Registration, Target, TargetHealth,
        TargetType, Targets,
    },
    k8s::objects::Family,
};

impl Region {
    pub(super) fn targets(&self, arn: &Arn) -> Answer<Targets> {
        let (target_group, load_balancer) =
            (self.target_group(arn)?, self.load_balancer_using(arn.name()));
        let health = |target: &Target| match load_balancer {
            None => Health::Unused,
            Some(_) if self.is_stopped(target) => Health::Unused,
            Some(user)
                if self
                    .zone_of(target_group, target)
                    .is_some_and(|zone| !user.zones.contains_key(zone)) =>
            {
                Health::Unused
            }
            Some(_) if self.inventory.is_failing(target) => Health::Unhealthy,
            Some(_) => Health::Healthy,
        };
        Ok(target_group.targets.iter().map(|target| (target.clone(), health(target))).collect())
    }

    pub(super) fn target_health(&self, arn: &Arn) -> Answer<TargetHealth> {
        let states = self.targets(arn)?;
        let reason = |(target, health): (&Target, &Health)| {
            let reason = match health {
                Health::Unhealthy => "Target.FailedHealthChecks",
                Health::Unused if self.is_stopped(target) => INVALID_STATE,
                Health::Unused => "Target.NotInUse",
                _ => return None,
            };
            Some((target.clone(), reason.to_owned()))
        };
        let shifted = self
            .inventory
            .shifted
            .iter()
            .filter(|target| states.contains_key(target))
            .cloned()
            .collect();
        Ok(TargetHealth { reasons: states.iter().filter_map(reason).collect(), shifted, states })
    }

    fn is_stopped(&self, target: &Target) -> bool {
        matches!(&target.host, Host::Instance(id) if self.inventory.stopped.contains(id))
    }

    pub(super) fn registrations(&self, arn: &Arn) -> Answer<Vec<Registration>> {
        let target_group = self.target_group(arn)?;
        let registrations = target_group.targets.iter().map(|target| Registration {
            zone: None,
            target: target.clone(),
            outside_vpc: self.is_outside_vpc(target_group, target),
            quic_server_id: target_group.server_ids.get(target).cloned(),
        });
        Ok(registrations.collect())
    }

    pub(super) fn register(&mut self, arn: &Arn, targets: &[Registration]) -> Answer {
        let target_group = self.target_group(arn)?;
        targets
            .iter()
            .try_for_each(|registration| self.check_target(target_group, registration))?;
        let new: Vec<_> =
            targets.iter().filter(|asked| !target_group.targets.contains(&asked.target)).collect();
        self.check_quotas(target_group, &new)?;
        let target_group = self.target_group_mut(arn)?;
        for Registration { target, quic_server_id, .. } in new {
            target_group.targets.insert(target.clone());
            target_group.server_ids.extend(quic_server_id.clone().map(|id| (target.clone(), id)));
        }
        Ok(())
    }

    pub(super) fn deregister(&mut self, arn: &Arn, targets: &[Registration]) -> Answer {
        let target_group = self.target_group(arn)?;
        for registration @ Registration { target, quic_server_id, .. } in targets {
            self.check_zone(target_group, registration)?;
            let has_same_id = target_group
                .server_ids
                .get(target)
                .is_none_or(|id| Some(id) == quic_server_id.as_ref());
            require(
                has_same_id,
                "InvalidTarget",
                &format!("The target '{}' is not registered with this server id", target.host),
            )?;
        }
        let target_group = self.target_group_mut(arn)?;
        for Registration { target, .. } in targets {
            target_group.targets.remove(target);
            target_group.server_ids.remove(target);
        }
        Ok(())
    }

    fn load_balancer_using(&self, target_group: &str) -> Option<&StoredLoadBalancer> {
        self.load_balancer(self.index.attached.get(target_group)?).ok()
    }

    /// Returns the zone of the subnet that a target is in.
    fn zone_of(&self, target_group: &StoredTargetGroup, target: &Target) -> Option<&String> {
        let address = match &target.host {
            Host::Ip(address) => address,
            Host::Instance(id) => self
                .inventory
                .interfaces
                .get(self.index.interfaces_by_instance.get(id)?.first()?)?
                .addresses
                .first()?,
        };
        let mut subnets =
            self.inventory.subnets.values().filter(|subnet| subnet.vpc == target_group.vpc);
        let subnet = subnets.find(|subnet| match address {
            std::net::IpAddr::V4(address) => subnet.cidr.is_some_and(|cidr| cidr.contains(address)),
            std::net::IpAddr::V6(address) => {
                subnet.ipv6_cidr.is_some_and(|cidr| cidr.contains(address))
            }
        });
        subnet.map(|subnet| &subnet.zone)
    }

    fn is_outside_vpc(&self, target_group: &StoredTargetGroup, target: &Target) -> bool {
        matches!(target.host, Host::Ip(address) if address.is_ipv4())
            && self.zone_of(target_group, target).is_none()
    }

    fn check_zone(
        &self,
        target_group: &StoredTargetGroup,
        Registration { target, outside_vpc, .. }: &Registration,
    ) -> Answer {
        let message = format!(
            "The Availability Zone is required for '{}', which is not in the VPC",
            target.host
        );
        require_valid(*outside_vpc || !self.is_outside_vpc(target_group, target), &message)
    }

    fn check_target(
        &self,
        target_group: &StoredTargetGroup,
        registration: &Registration,
    ) -> Answer {
        let host = &registration.target.host;
        require_valid(
            registration.quic_server_id.is_some() == target_group.protocol.is_quic(),
            "A server id is required for QUIC targets, and is not allowed for others",
        )?;
        match (target_group.target_type, host) {
            (TargetType::Ip, Host::Ip(address)) => {
                require_valid(
                    Family::of(*address) == target_group.family,
                    "The address is of the wrong IP version",
                )?;
                self.check_zone(target_group, registration)
            }
            (TargetType::Ip, _) => require_valid(false, &format!("'{host}' is not an IP address")),
            (TargetType::Instance, Host::Instance(id))
                if self.index.interfaces_by_instance.contains_key(id)
                    && !self.inventory.stopped.contains(id) =>
            {
                Ok(())
            }
            _ => require(false, "InvalidTarget", &format!("'{host}' is not a running instance")),
        }
    }

    fn check_quotas(&self, target_group: &StoredTargetGroup, new: &[&Registration]) -> Answer {
        require(
            target_group.targets.len() + new.len() <= 1000,
            "TooManyTargets",
            "The target group has too many targets",
        )?;
        let Some(load_balancer) = self.load_balancer_using(target_group.arn.name()) else {
            return Ok(());
        };
        let names: BTreeSet<_> = load_balancer
            .listeners
            .values()
            .flat_map(|listener| listener.target_groups())
            .collect();
        let registered = names
            .into_iter()
            .filter_map(|name| self.inventory.target_groups.get(name))
            .flat_map(|other| &other.targets);
        let new = || new.iter().map(|registration| &registration.target);
        let mut by_zone = BTreeMap::<_, usize>::new();
        for target in registered.chain(new()) {
            *by_zone.entry(self.zone_of(target_group, target)).or_default() += 1;
        }
        let is_cross_zone =
            load_balancer.attributes.get(CROSS_ZONE).is_some_and(|value| value == "true");
        let fits_zone = |target| {
            self.zone_of(target_group, target)
                .is_none_or(|zone| by_zone.get(&Some(zone)) <= Some(&500))
        };
        let fits = by_zone.values().sum::<usize>() <= if is_cross_zone { 500 } else { 3000 }
            && new().all(fits_zone);
        require(fits, "TooManyTargets", "The load balancer has too many targets")
    }
}
