//! Reads and writes the tags of Elastic Load Balancing resources and of security groups.

use std::collections::BTreeSet;

use super::{
    refusal::{Answer, require, require_compatible, require_valid},
    region::Region,
};
use crate::{
    aws::model::{Arn, ArnKind, Taggable},
    model::Tags,
};

impl Region {
    pub(super) fn tags(&self, of: &Arn) -> Answer<&Tags> {
        Ok(match of.kind() {
            Some(ArnKind::Listener) => &self.listener(of)?.1.tags,
            Some(ArnKind::TargetGroup) => &self.target_group(of)?.tags,
            Some(ArnKind::NetworkLoadBalancer | ArnKind::OtherLoadBalancer) | None => {
                &self.load_balancer(of)?.tags
            }
        })
    }

    pub(super) fn add_tags(&mut self, to: &Taggable, tags: &Tags) -> Answer {
        let current = self.tags_mut(to)?;
        match to {
            Taggable::Elb(_) => check_elb_tags(tags, current)?,
            Taggable::SecurityGroup(_) => check_tags(tags, current)?,
        }
        current.extend(tags.clone());
        Ok(())
    }

    pub(super) fn remove_tags(&mut self, from: &Taggable, keys: &BTreeSet<String>) -> Answer {
        require_compatible(!keys.iter().any(|key| is_aws(key)), "aws: tags are reserved")?;
        self.tags_mut(from)?.retain(|key, _| !keys.contains(key));
        Ok(())
    }

    fn tags_mut(&mut self, of: &Taggable) -> Answer<&mut Tags> {
        Ok(match of {
            Taggable::SecurityGroup(id) => &mut self.security_group_mut(id)?.tags,
            Taggable::Elb(arn) => match arn.kind() {
                Some(ArnKind::Listener) => &mut self.listener_mut(arn)?.tags,
                Some(ArnKind::TargetGroup) => &mut self.target_group_mut(arn)?.tags,
                Some(ArnKind::NetworkLoadBalancer | ArnKind::OtherLoadBalancer) | None => {
                    &mut self.load_balancer_mut(arn)?.tags
                }
            },
        })
    }
}

pub(super) fn check_tags(new: &Tags, current: &Tags) -> Answer {
    for (key, value) in new {
        let fits = (1..=128).contains(&key.chars().count()) && value.chars().count() <= 256;
        require_valid(fits, &format!("Tag '{key}' is empty or too long"))?;
        require_compatible(!is_aws(key), "aws: tags are reserved")?;
    }
    let kept = current.keys().filter(|key| !is_aws(key) && !new.contains_key(*key));
    require(kept.count() + new.len() <= 50, "TooManyTags", "At most 50 tags")
}

/// Checks tags for Elastic Load Balancing, which allows fewer characters than EC2 does.
pub(super) fn check_elb_tags(new: &Tags, current: &Tags) -> Answer {
    for (key, value) in new {
        let allowed = |c: char| c.is_alphanumeric() || "_ .:/=+-@".contains(c);
        let message = format!("Tag '{key}' has a forbidden character");
        require_valid(key.chars().chain(value.chars()).all(allowed), &message)?;
    }
    check_tags(new, current)
}

fn is_aws(key: &str) -> bool {
    key.starts_with("aws:")
}
