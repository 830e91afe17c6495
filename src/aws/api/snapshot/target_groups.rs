//! Applies writes to the target groups of a snapshot.

use std::collections::BTreeSet;

use super::{
    inventory::StoredTargetGroup,
    refusal::{Answer, require, require_compatible, require_valid, require_valid_name},
    region::Region,
    tags::check_elb_tags,
};
use crate::{
    aws::model::{
        Arn, Attributes, HealthCheck, HealthProtocol, Host, Registration, TargetGroupShape,
        TargetType,
    },
    k8s::objects::Family,
    model::Tags,
};

impl Region {
    /// Creates a target group. As in AWS, if one with the same name and settings exists, it is
    /// returned, whoever made it.
    pub(super) fn create_target_group(
        &mut self,
        name: &str,
        shape: &TargetGroupShape,
        health: &HealthCheck,
        tags: &Tags,
    ) -> Answer<Arn> {
        require_valid_name(name)?;
        require_valid(shape.port > 0, "A port must be specified")?;
        require_valid(self.inventory.vpcs.contains_key(&shape.vpc), "The VPC ID is not found")?;
        check_elb_tags(tags, &Tags::new())?;
        let health = validated_health_check(health, None)?;
        if let Some(existing) = self.inventory.target_groups.get(name) {
            let message = format!("'{name}' exists, but with different settings");
            let same = existing.shape() == *shape && existing.health == health;
            require(same, "DuplicateTargetGroupName", &message)?;
            return Ok(existing.arn.clone());
        }
        let arn = self.new_arn(&format!("targetgroup/{name}"));
        let target_group = StoredTargetGroup {
            arn: arn.clone(),
            protocol: shape.protocol,
            port: shape.port,
            vpc: shape.vpc.clone(),
            target_type: shape.target_type,
            family: shape.family,
            targets: BTreeSet::new(),
            health,
            attributes: Attributes::new(),
            tags: tags.clone(),
        };
        self.inventory.target_groups.insert(name.to_owned(), target_group);
        Ok(arn)
    }

    pub(super) fn set_health_check(&mut self, arn: &Arn, health: &HealthCheck) -> Answer {
        let target_group = self.target_group_mut(arn)?;
        target_group.health = validated_health_check(health, Some(&target_group.health))?;
        Ok(())
    }

    pub(super) fn delete_target_group(&mut self, arn: &Arn) -> Answer {
        if self.target_group(arn).is_ok() {
            let unused = !self.index.attached.contains_key(arn.name());
            require(unused, "ResourceInUse", "The target group is in use by a listener")?;
            self.inventory.target_groups.remove(arn.name());
        }
        Ok(())
    }

    pub(super) fn register(&mut self, arn: &Arn, targets: &[Registration]) -> Answer {
        let target_group = self.target_group(arn)?;
        targets
            .iter()
            .try_for_each(|registration| self.check_target(target_group, registration))?;
        let asked = targets.iter().map(|registration| registration.target.clone());
        let new: BTreeSet<_> =
            asked.filter(|target| !target_group.targets.contains(target)).collect();
        require(
            target_group.targets.len() + new.len() <= 1000,
            "TooManyTargets",
            "At most 1000 targets",
        )?;
        self.target_group_mut(arn)?.targets.extend(new);
        Ok(())
    }

    pub(super) fn deregister(&mut self, arn: &Arn, targets: &[Registration]) -> Answer {
        let target_group = self.target_group_mut(arn)?;
        for registration in targets {
            target_group.targets.remove(&registration.target);
        }
        Ok(())
    }

    fn check_target(
        &self,
        target_group: &StoredTargetGroup,
        registration: &Registration,
    ) -> Answer {
        let host = &registration.target.host;
        match (target_group.target_type, host) {
            (TargetType::Ip, Host::Ip(address)) => {
                let family = Family::of(*address);
                require_valid(
                    family == target_group.family,
                    "The address is of the wrong IP version",
                )?;
                let mut cidrs = self
                    .inventory
                    .vpcs
                    .get(&target_group.vpc)
                    .into_iter()
                    .flat_map(|vpc| &vpc.cidrs);
                let inside = address.is_ipv6() || cidrs.any(|cidr| cidr.contains(address));
                let message = "An Availability Zone is required for an address outside the VPC";
                require_valid(inside || registration.outside_vpc, message)
            }
            (TargetType::Ip, _) => require_valid(false, &format!("'{host}' is not an IP address")),
            (TargetType::Instance, Host::Instance(id))
                if self.index.interfaces_by_instance.contains_key(id) =>
            {
                Ok(())
            }
            _ => require(false, "InvalidTarget", &format!("'{host}' is not a running instance")),
        }
    }
}

/// Validates a health check, and returns it as AWS stores it. An HTTP health check that omits its
/// path or success codes keeps those that it had.
fn validated_health_check(
    asked: &HealthCheck,
    current: Option<&HealthCheck>,
) -> Answer<HealthCheck> {
    for (name, value, low, high) in [
        ("interval", asked.interval, 5, 300),
        ("timeout", asked.timeout, 2, 120.min(asked.interval)),
        ("healthy threshold", asked.healthy_threshold, 2, 10),
        ("unhealthy threshold", asked.unhealthy_threshold, 2, 10),
    ] {
        let message = format!("The health check's {name} must be {low} to {high}");
        require_valid((low..=high).contains(&value), &message)?;
    }
    let mut check = asked.clone();
    if asked.protocol == HealthProtocol::Tcp {
        let bare = asked.path.is_none() && asked.success_codes.is_none();
        require_compatible(bare, "TCP health checks take no path or matcher")?;
    } else {
        let (path, codes) = current
            .map(|current| (current.path.clone(), current.success_codes.clone()))
            .unwrap_or_default();
        check.path.get_or_insert(path.unwrap_or("/".into()));
        check.success_codes.get_or_insert(codes.unwrap_or("200-399".into()));
    }
    Ok(check)
}
