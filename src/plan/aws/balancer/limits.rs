//! What `lbctl.toml` lets each namespace use.

use std::{collections::BTreeSet, fmt::Display};

use super::Nlb;
use crate::{
    config::Limits,
    model::{
        Code, Finding,
        aws::{GroupId, Intent},
        join,
    },
    plan::aws::{Planned, Planner},
};

impl<'a> Planner<'a> {
    fn limits(&self) -> Option<&'a Limits> {
        self.config.limits(&self.mark.holder.service()?.namespace)
    }

    /// What can be judged before anything is read.
    pub(super) fn check_named_limits(&self, intent: &Intent) -> Planned {
        let Some(limits) = self.limits() else { return Ok(()) };
        self.within(
            "eips",
            limits.eips.as_ref(),
            intent.placement.eips.iter().map(ToString::to_string),
        )
    }

    pub(super) fn check_group_limits(&self, groups: &BTreeSet<GroupId>) -> Planned {
        let allowed = self.limits().and_then(|limits| limits.security_groups.as_ref());
        self.within("security-groups", allowed, groups.iter().map(ToString::to_string))
    }

    pub(super) fn check_balancer_limits(&self, nlb: &Nlb) -> Planned {
        let Some(limits) = self.limits() else { return Ok(()) };
        // `loadBalancerIP` is one more way to name an Elastic IP.
        let zones = nlb.now.zones.values().filter(|_| nlb.held.is_new);
        let eips = zones.filter_map(|zone| zone.allocation.as_ref().map(ToString::to_string));
        self.within("eips", limits.eips.as_ref(), eips)?;
        self.within("schemes", limits.schemes.as_ref(), [nlb.now.scheme])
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
