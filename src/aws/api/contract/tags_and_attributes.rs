//! Holds the test cases for tags and attributes.

use std::collections::BTreeSet;

use super::{
    account::{Outcome, TestAccount},
    requests::{absent, tags},
    resources::Resources,
};
use crate::{
    aws::model::{
        Arn, Attributes, DELETION_PROTECTION, DEREGISTRATION_DELAY, Protocol, Scheme, Taggable,
        TargetType, Write, default_listener_attributes, default_load_balancer_attributes,
        default_target_group_attributes,
    },
    cloud::ErrorKind::Refused,
};

/// Returns the attributes that lbctl expects on each kind of new resource.
pub fn default_attributes(created: &Resources) -> [(&Arn, Attributes); 3] {
    [
        (&created.edge, default_load_balancer_attributes(Scheme::Internal)),
        (&created.listener, default_listener_attributes()),
        (&created.web, default_target_group_attributes(Protocol::Tcp, TargetType::Ip)),
    ]
}

impl TestAccount<'_> {
    /// AWS adds attributes over time, and a region can lack some. So this compares only the
    /// attributes that both AWS and lbctl know.
    pub async fn new_resources_have_the_default_attributes(&self, created: &Resources) -> Outcome {
        for (arn, mut defaults) in default_attributes(created) {
            let mut found = self.cloud.attributes(arn).await?;
            found.retain(|key, _| defaults.contains_key(key));
            defaults.retain(|key, _| found.contains_key(key));
            assert!(!found.is_empty(), "{arn} has no attribute that lbctl knows");
            assert_eq!(found, defaults, "the attributes of {arn}");
        }
        Ok(())
    }

    pub async fn tags_change_key_by_key(&self, created: &Resources) -> Outcome {
        let wanted = tags([("empty", ""), (&self.tag_key(), "core")]);
        let arns = [&created.edge, &created.listener, &created.web];
        let elb = arns.map(|arn| Taggable::Elb(arn.clone()));
        let security_group = Taggable::SecurityGroup(created.frontend.clone());
        for subject in elb.iter().cloned().chain([security_group]) {
            let remove = |keys| Write::RemoveTags { from: subject.clone(), keys };
            for tags in [tags([("old", "1")]), wanted.clone()] {
                self.write(Write::AddTags { to: subject.clone(), tags }).await?;
            }
            self.write(remove(["old".into(), "never".into()].into())).await?;
            self.write(remove(BTreeSet::new())).await?;
        }
        for tags in [tags([("list", "a,b")]), tags([("aws:made-by", "me")])] {
            self.refuses(Refused, Write::AddTags { to: elb[0].clone(), tags }).await?;
        }
        let asked = Vec::from_iter(arns.iter().flat_map(|&arn| [arn.clone(), absent(arn)]));
        let each = arns.map(|arn| (arn.clone(), wanted.clone()));
        assert_eq!(self.cloud.tags(&asked).await?, each.into());
        assert_eq!(self.security_group(&created.frontend).await?.tags, wanted);
        Ok(())
    }

    pub async fn attributes_change_key_by_key(&self, created: &Resources) -> Outcome {
        for (arn, change) in [
            (&created.edge, (DELETION_PROTECTION, "true")),
            (&created.web, (DEREGISTRATION_DELAY, "5")),
        ] {
            let set = |attributes| Write::SetAttributes { of: arn.clone(), attributes };
            let mut wanted = self.cloud.attributes(arn).await?;
            self.refuses(Refused, set(tags([change, ("no.such.key", "1")]))).await?;
            assert_eq!(self.cloud.attributes(arn).await?, wanted);
            self.write(set(tags([change]))).await?;
            wanted.extend(tags([change]));
            assert_eq!(self.cloud.attributes(arn).await?, wanted);
        }
        Ok(())
    }
}
