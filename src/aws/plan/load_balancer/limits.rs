//! What `lbctl.toml` lets each namespace use.

use std::{collections::BTreeSet, fmt::Display};

use super::Nlb;
use crate::{
    aws::{
        model::{Rule, SecurityGroupId, Spec},
        plan::{Planned, Planner},
    },
    config::Limits,
    ledger::Entry,
    model::{Code, Finding, join},
};

impl<'a> Planner<'a> {
    pub(in crate::aws::plan) fn limits(&self) -> Option<&'a Limits> {
        self.config.limits(&self.mark.owner.service()?.namespace)
    }

    /// What can be judged before anything is read.
    pub(super) fn check_named_limits(&self, spec: &Spec) -> Planned {
        let Some(limits) = self.limits() else { return Ok(()) };
        self.within(
            "eips",
            limits.eips.as_ref(),
            spec.placement.eips.iter().map(ToString::to_string),
        )
    }

    pub(super) fn check_group_limits(
        &self,
        security_groups: &BTreeSet<SecurityGroupId>,
    ) -> Planned {
        let allowed = self.limits().and_then(|limits| limits.security_groups.as_ref());
        self.within("security-groups", allowed, security_groups.iter().map(ToString::to_string))
    }

    pub(super) fn check_load_balancer_limits(&self, nlb: &Nlb) -> Planned {
        let Some(limits) = self.limits() else { return Ok(()) };
        // `loadBalancerIP` is one more way to name an Elastic IP.
        let zones = nlb.now.zones.values().filter(|_| nlb.held.is_new);
        let eips = zones.filter_map(|zone| zone.allocation.as_ref().map(ToString::to_string));
        self.within("eips", limits.eips.as_ref(), eips)?;
        self.within("schemes", limits.schemes.as_ref(), [nlb.now.scheme])
    }

    /// Blocks new rules in a shared security group if the namespace would then have too many there.
    /// `rules` is given the entries of the namespace's other Services, and returns all that count.
    pub(in crate::aws::plan) fn check_namespace_rule_limit(
        &self,
        security_group: &SecurityGroupId,
        rules: impl FnOnce(&[&Entry]) -> BTreeSet<Rule>,
    ) -> Planned {
        let limit = self.limits().and_then(|limits| limits.max_rules);
        let (Some(limit), Some(service)) = (limit, self.mark.owner.service()) else {
            return Ok(());
        };
        let rules = rules(&self.neighbours.entries_in_namespace_of(service).collect::<Vec<_>>());
        let count = |ipv6| rules.iter().map(|rule| self.rule_weight(rule, ipv6)).sum::<u32>();
        let needed = count(false).max(count(true));
        if needed <= limit {
            return Ok(());
        }
        let namespace = &service.namespace;
        let message =
            format!("namespace {namespace} would need {needed} rules in it, and may have {limit}");
        let remedy = format!(
            "use fewer ports or source ranges; or have an operator raise namespaces.{namespace}.max-rules in lbctl.toml"
        );
        Err(Finding::blocker(
            Code::NamespaceLimit,
            &self.guest_in(security_group).resource,
            message,
            remedy,
        )
        .into())
    }

    fn within<T: Ord + Display>(
        &self,
        limit: &str,
        allowed: Option<&BTreeSet<T>>,
        asked: impl IntoIterator<Item = T>,
    ) -> Planned {
        let Some(allowed) = allowed else { return Ok(()) };
        let Some(refused) = asked.into_iter().find(|it| !allowed.contains(it)) else {
            return Ok(());
        };
        let allowed = if allowed.is_empty() { "none".to_owned() } else { join(allowed) };
        let message =
            format!("its namespace may not use {refused}; of {limit} it may use {allowed}");
        let remedy =
            format!("use one of those, or have it added to namespaces.NAME.{limit} in lbctl.toml");
        Err(Finding::blocker(Code::NamespaceLimit, &self.subject(), message, remedy).into())
    }
}
