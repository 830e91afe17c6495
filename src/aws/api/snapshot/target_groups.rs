//! Applies writes to the target groups of a snapshot.

use std::collections::BTreeSet;

use super::{
    inventory::StoredTargetGroup,
    refusal::{Answer, require, require_compatible, require_valid, require_valid_name},
    region::Region,
    tags::check_elb_tags,
};
use crate::{
    aws::model::{Arn, Attributes, HealthCheck, HealthProtocol, TargetGroupShape},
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
            server_ids: std::collections::BTreeMap::new(),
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
