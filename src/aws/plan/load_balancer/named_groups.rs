//! Finds the security groups that a Service names, and refuses those that are someone else's.

use std::collections::BTreeSet;

use super::security_groups::{is_backend, is_frontend};
use crate::{
    aws::{
        model::{LoadBalancer, SecurityGroup, SecurityGroupId, SecurityGroupsSpec, VpcId},
        plan::{Planned, Planner},
    },
    model::{Code, Finding, Kind, Resource, Tags, join, tags},
};

impl<'a> Planner<'a> {
    /// Returns the groups that the Service names by id, by `Name` tag or by other tags.
    pub(super) fn named_groups(
        &self,
        security_groups: &SecurityGroupsSpec,
        vpc: &VpcId,
        existing: Option<&LoadBalancer>,
    ) -> Planned<Option<BTreeSet<SecurityGroupId>>> {
        let tagged = |tags: &Tags| self.seen.security_groups_tagged(&tags::filter(tags));
        let named = |name: &String| match name.starts_with("sg-") {
            true => self.seen.security_groups([&name.as_str().into()]),
            false => tagged(&[("Name".to_owned(), name.clone())].into()),
        };
        let found = match security_groups {
            SecurityGroupsSpec::Named(names) => {
                names.iter().map(|name| (name.clone(), named(name))).collect()
            }
            SecurityGroupsSpec::Tagged(tags) => {
                vec![(format!("tagged {}", tags::describe(tags)), tagged(tags))]
            }
            SecurityGroupsSpec::Managed
            | SecurityGroupsSpec::Without
            | SecurityGroupsSpec::Forbidden => return Ok(None),
        };
        self.seen.require_complete()?;
        let is_attached = |security_group: &SecurityGroup| {
            existing.is_some_and(|load_balancer| {
                load_balancer.security_groups.contains(&security_group.id)
            })
        };
        let mut chosen = Vec::new();
        for (name, mut matches) in found {
            matches.retain(|security_group| security_group.vpc == *vpc);
            // Any tenant can tag its own frontend group, which must not unsettle another's reference.
            prefer(&mut matches, |security_group| {
                !self.is_another_services_frontend(security_group)
            });
            prefer(&mut matches, is_attached);
            chosen.push(only_match(&name, vpc, &matches)?);
        }
        let ids = chosen.iter().map(|security_group| security_group.id.clone()).collect();
        self.check_group_limits(&ids)?;
        chosen
            .into_iter()
            .filter(|security_group| !is_attached(security_group))
            .try_for_each(|security_group| self.check_may_attach(security_group))?;
        Ok(Some(ids))
    }

    fn is_another_services_frontend(&self, security_group: &SecurityGroup) -> bool {
        is_frontend(security_group) && !self.is_assigned(tags::assignment(&security_group.tags))
    }

    /// A load balancer with one of these groups would be let in wherever that group is, and would
    /// keep it from being deleted. Only an operator can agree to that.
    fn check_may_attach(&self, security_group: &'a SecurityGroup) -> Planned {
        let allowed = self.limits().and_then(|limits| limits.security_groups.as_ref());
        if self.has_operator()
            || allowed.is_some_and(|allowed| allowed.contains(&*security_group.id))
        {
            return Ok(());
        }
        let role = if self.is_another_services_frontend(security_group) {
            "another Service's frontend group"
        } else if is_backend(security_group)
            || self.config.security_groups.backend.as_ref() == Some(&security_group.id)
        {
            "the backend group that node rules name"
        } else if self.is_node_group(security_group) {
            "a security group of the nodes"
        } else {
            return Ok(());
        };
        let service = &self.mark.owner;
        let message = format!("it is {role}, and nothing allows {service} to attach it");
        let remedy = format!(
            "name another security group; or an operator can list it in \
             namespaces.NAME.security-groups in lbctl.toml, or run `lbctl apply --service {service}`"
        );
        Err(Finding::blocker(
            Code::NoConsent,
            &self.name_of_security_group(security_group),
            message,
            remedy,
        )
        .into())
    }
}

/// Keeps only the preferred groups, if there are any.
fn prefer(
    security_groups: &mut Vec<&SecurityGroup>,
    is_preferred: impl Fn(&SecurityGroup) -> bool,
) {
    if security_groups.iter().any(|security_group| is_preferred(security_group)) {
        security_groups.retain(|security_group| is_preferred(security_group));
    }
}

fn only_match<'a>(
    name: &str,
    vpc: &VpcId,
    matches: &[&'a SecurityGroup],
) -> Result<&'a SecurityGroup, Finding> {
    let (code, message) = match matches {
        [only] => return Ok(only),
        [] => (Code::NotFound, format!("{vpc} has none")),
        _ => (
            Code::Ambiguous,
            format!(
                "several match: {}",
                join(matches.iter().map(|security_group| &security_group.id))
            ),
        ),
    };
    let resource = Resource::new(Kind::SecurityGroup, name);
    Err(Finding::blocker(code, &resource, message, "name an existing group by its id"))
}
