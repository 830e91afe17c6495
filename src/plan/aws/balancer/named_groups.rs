//! Finds the security groups that a Service names, and refuses those that are someone else's.

use std::collections::BTreeSet;

use super::groups::{is_backend, is_frontend};
use crate::{
    model::{
        Code, Finding, Kind, Resource, Tags,
        aws::{Balancer, GroupId, Groups, SecurityGroup, VpcId},
        join, tags,
    },
    plan::aws::{Planned, Planner},
};

impl<'a> Planner<'a> {
    /// Returns the groups that the Service names by id, by `Name` tag or by other tags.
    pub(super) fn named_groups(
        &self,
        groups: &Groups,
        vpc: &VpcId,
        existing: Option<&Balancer>,
    ) -> Planned<Option<BTreeSet<GroupId>>> {
        let tagged = |tags: &Tags| self.seen.groups_tagged(&tags::filter(tags));
        let named = |name: &String| match name.starts_with("sg-") {
            true => self.seen.groups([&name.as_str().into()]),
            false => tagged(&[("Name".to_owned(), name.clone())].into()),
        };
        let found = match groups {
            Groups::Named(names) => names.iter().map(|name| (name.clone(), named(name))).collect(),
            Groups::Tagged(tags) => {
                vec![(format!("tagged {}", tags::describe(tags)), tagged(tags))]
            }
            Groups::Managed | Groups::Without | Groups::Forbidden => return Ok(None),
        };
        self.seen.so_far()?;
        let is_attached = |group: &SecurityGroup| {
            existing.is_some_and(|balancer| balancer.security_groups.contains(&group.id))
        };
        let mut chosen = Vec::new();
        for (name, mut matches) in found {
            matches.retain(|group| group.vpc == *vpc);
            // Any tenant can tag its own frontend group, which must not unsettle another's reference.
            prefer(&mut matches, |group| !self.is_another_services_frontend(group));
            prefer(&mut matches, is_attached);
            chosen.push(only_match(&name, vpc, &matches)?);
        }
        let ids = chosen.iter().map(|group| group.id.clone()).collect();
        self.check_group_limits(&ids)?;
        chosen
            .into_iter()
            .filter(|group| !is_attached(group))
            .try_for_each(|group| self.check_may_attach(group))?;
        Ok(Some(ids))
    }

    fn is_another_services_frontend(&self, group: &SecurityGroup) -> bool {
        is_frontend(group) && !self.is_assigned(tags::assignment(&group.tags))
    }

    /// A load balancer with one of these groups would be let in wherever that group is, and would
    /// keep it from being deleted. Only an operator can agree to that.
    fn check_may_attach(&self, group: &'a SecurityGroup) -> Planned {
        let allowed = self.limits().and_then(|limits| limits.security_groups.as_ref());
        if self.has_operator() || allowed.is_some_and(|allowed| allowed.contains(&*group.id)) {
            return Ok(());
        }
        let role = if self.is_another_services_frontend(group) {
            "another Service's frontend group"
        } else if is_backend(group)
            || self.config.security_groups.backend.as_ref() == Some(&group.id)
        {
            "the backend group that node rules name"
        } else if self.is_node_group(group) {
            "a security group of the nodes"
        } else {
            return Ok(());
        };
        let service = &self.mark.holder;
        let message = format!("it is {role}, and nothing allows {service} to attach it");
        let remedy = format!(
            "name another security group; or an operator can list it in \
             namespaces.NAME.security-groups in lbctl.toml, or run `lbctl apply --service {service}`"
        );
        Err(Finding::blocker(Code::NoConsent, &self.name_of_group(group), message, remedy).into())
    }
}

/// Keeps only the preferred groups, if there are any.
fn prefer(groups: &mut Vec<&SecurityGroup>, is_preferred: impl Fn(&SecurityGroup) -> bool) {
    if groups.iter().any(|group| is_preferred(group)) {
        groups.retain(|group| is_preferred(group));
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
            format!("several match: {}", join(matches.iter().map(|group| &group.id))),
        ),
    };
    let resource = Resource::new(Kind::SecurityGroup, name);
    Err(Finding::blocker(code, &resource, message, "name an existing group by its id"))
}
