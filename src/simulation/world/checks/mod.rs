//! Checks lbctl's promises. The checks look at the account itself, and at who really wrote what.
//! They use nothing from discovery, the planner or the ledger.

mod action_log;
mod convergence;
mod exposure;
mod facts;
mod leaks;
mod ownership;
mod plans;
mod shown;
mod tenants;
mod traffic;

use std::{collections::BTreeSet, fmt};

use action_log::ActionLog;
use exposure::ExposedPort;
use facts::{Delta, Part, deltas};
use shown::Shown;
use traffic::Traffic;

use super::World;
use crate::{
    aws::{api::Inventory, model::Write},
    model::tags,
    simulation::network::ServiceRef,
};

/// A broken promise.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    /// This is the rule that should have held. Shrinking a history keeps the same rule broken.
    pub rule: &'static str,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "broken: {}\n  {}", self.rule, self.detail)
    }
}

pub type CheckResult = Result<(), Violation>;

/// Returns a violation of the rule unless the condition holds.
pub fn ensure(holds: bool, rule: &'static str, detail: impl FnOnce() -> String) -> CheckResult {
    if holds { Ok(()) } else { Err(Violation { rule, detail: detail() }) }
}

/// The state that the checks keep from one write to the next.
#[derive(Default)]
pub struct Auditor {
    pub action_log: ActionLog,
    pub permission: Permission,
    /// This is what the current plan shows.
    shown: Shown,
    /// This is set if the current plan marks the repointing of a listener as disruptive.
    repoints_disruptively: bool,
    /// These ports admitted clients against their Service's wishes, until their last target left.
    exposed_until_emptied: BTreeSet<(ServiceRef, ExposedPort)>,
}

/// The changes that the current run may make.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Permission {
    /// The run is planning.
    #[default]
    Nothing,
    /// The run adopts, which changes only tags and rule descriptions.
    Adoption,
    /// The run releases, which also changes only tags and rule descriptions.
    Release,
    Anything,
}

impl World {
    /// Checks one write by a cluster, given the inventory and the traffic before that write.
    pub fn audit(
        &mut self,
        cluster: usize,
        write: &Write,
        before: &Inventory,
        traffic: &Traffic,
    ) -> CheckResult {
        let deltas = deltas(before, &self.inventory);
        ensure(self.auditor.permission != Permission::Nothing, "plan writes nothing", String::new)?;
        self.auditor.shown.check(before, &self.inventory, &deltas)?;
        self.check_tenants(&deltas)?;
        for delta in &deltas {
            let permitted =
                self.auditor.permission == Permission::Anything || is_tag_or_description(delta);
            ensure(permitted, "adoption and release change only labels", || delta.to_string())?;
            if self.auditor.permission == Permission::Release
                && delta.fact.name == tags::SERVICE
                && delta.after.is_none()
            {
                self.auditor.action_log.untagged_by_release.insert(delta.fact.of.clone());
            }
        }
        self.check_ownership(cluster, before, &deltas)?;
        let restores_rules = self.auditor.action_log.restores_rules(cluster, &deltas);
        self.auditor.action_log.record_write(cluster, &deltas, &self.inventory);
        self.check_consent(cluster, before, &deltas)?;
        let now = self.traffic();
        // For some pairs of protocols, AWS cannot hold both target groups on one listener. The plan
        // then says that the change is disruptive.
        let is_disruptive_repoint = self.auditor.repoints_disruptively
            && (deltas.iter().any(|delta| delta.fact.name == "protocol")
                || changes_encryption(write, before))
            && deltas.iter().any(|delta| delta.fact.name == "forward");
        if !is_disruptive_repoint {
            self.check_service_goes_on(
                traffic,
                &now,
                self.auditor.action_log.was_given(cluster, write),
            )?;
        }
        if matches!(write, Write::Revoke { .. } | Write::Delete(_) | Write::DeleteSecurityGroup(_))
        {
            self.check_late_traffic_goes_on(before, &now)?;
        }
        if restores_rules { Ok(()) } else { self.check_exposure(cluster, before, &deltas) }
    }
}

/// Returns whether a TLS listener moves between a TCP and a TLS target group.
fn changes_encryption(write: &Write, before: &Inventory) -> bool {
    let Write::ModifyListener { listener, settings } = write else { return false };
    let listeners =
        before.load_balancers.values().flat_map(|load_balancer| load_balancer.listeners.values());
    let old = listeners
        .filter(|old| old.arn == *listener)
        .flat_map(|old| old.forward.keys().map(String::as_str));
    let names = old.chain(settings.forward.keys().map(|arn| arn.name()));
    let protocols: BTreeSet<_> = names.map(|name| before.target_groups[name].protocol).collect();
    settings.tls.is_some() && protocols.len() > 1
}

/// Returns whether the delta changes only a tag or a rule's description.
fn is_tag_or_description(delta: &Delta) -> bool {
    let redescribed = delta.before.is_some() && delta.after.is_some();
    delta.fact.part == Part::Tag || (delta.fact.part == Part::Rule && redescribed)
}
