//! Tags, on load balancing's resources and on security groups.

use std::collections::BTreeSet;

use super::{
    refusal::{Answer, fitting, require, valid},
    region::Region,
};
use crate::{
    aws::{
        api::TagFilter,
        model::{Arn, ArnKind, Taggable},
    },
    model::Tags,
};

impl Region {
    pub(super) fn tags(&self, of: &Arn) -> Answer<&Tags> {
        Ok(match of.kind() {
            Some(ArnKind::Listener) => &self.listener(of)?.1.tags,
            Some(ArnKind::TargetGroup) => &self.target_group(of)?.tags,
            _ => &self.load_balancer(of)?.tags,
        })
    }

    pub(super) fn add_tags(&mut self, to: &Taggable, tags: &Tags) -> Answer {
        let held = self.tags_mut(to)?;
        match to {
            Taggable::Elb(_) => check_elb_tags(tags, held)?,
            Taggable::SecurityGroup(_) => check_tags(tags, held)?,
        }
        held.extend(tags.clone());
        Ok(())
    }

    pub(super) fn remove_tags(&mut self, from: &Taggable, keys: &BTreeSet<String>) -> Answer {
        fitting(!keys.iter().any(|key| is_aws(key)), "aws: tags are reserved")?;
        self.tags_mut(from)?.retain(|key, _| !keys.contains(key));
        Ok(())
    }

    fn tags_mut(&mut self, of: &Taggable) -> Answer<&mut Tags> {
        Ok(match of {
            Taggable::SecurityGroup(id) => &mut self.security_group_mut(id)?.tags,
            Taggable::Elb(arn) => match arn.kind() {
                Some(ArnKind::Listener) => &mut self.listener_mut(arn)?.tags,
                Some(ArnKind::TargetGroup) => &mut self.target_group_mut(arn)?.tags,
                _ => &mut self.load_balancer_mut(arn)?.tags,
            },
        })
    }
}

pub(super) fn check_tags(new: &Tags, held: &Tags) -> Answer {
    for (key, value) in new {
        let fits = (1..=128).contains(&key.chars().count()) && value.chars().count() <= 256;
        valid(fits, &format!("Tag '{key}' is empty or too long"))?;
        fitting(!is_aws(key), "aws: tags are reserved")?;
    }
    let kept = held.keys().filter(|key| !is_aws(key) && !new.contains_key(*key));
    require(kept.count() + new.len() <= 50, "TooManyTags", "At most 50 tags")
}

/// Elastic Load Balancing allows fewer characters than EC2 does.
pub(super) fn check_elb_tags(new: &Tags, held: &Tags) -> Answer {
    for (key, value) in new {
        let allowed = |c: char| c.is_alphanumeric() || "_ .:/=+-@".contains(c);
        let message = format!("Tag '{key}' has a forbidden character");
        valid(key.chars().chain(value.chars()).all(allowed), &message)?;
    }
    check_tags(new, held)
}

pub(super) fn matches(filter: &TagFilter, tags: &Tags) -> bool {
    filter.iter().all(|(key, values)| {
        tags.get(key).is_some_and(|value| values.is_empty() || values.contains(value))
    })
}

fn is_aws(key: &str) -> bool {
    key.starts_with("aws:")
}
