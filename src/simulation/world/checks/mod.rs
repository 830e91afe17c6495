//! The promises as checks. They judge the account itself, by who really wrote what, and use
//! nothing of discovery, the planner or the ledger to do so.

mod action_log;
mod exposure;
mod facts;
mod leaks;
mod ownership;
mod plans;
mod rest;
mod shown;
mod tenants;
mod traffic;

use std::{collections::BTreeSet, fmt};

use action_log::ActionLog;
use facts::{Delta, Part, deltas};
use shown::Shown;
use traffic::Traffic;

use super::World;
use crate::{
    aws::{api::Inventory, model::Write},
    model::tags,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    /// What should have held. Shrinking keeps to it.
    pub rule: &'static str,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "broken: {}\n  {}", self.rule, self.detail)
    }
}

pub type CheckResult = Result<(), Violation>;

pub fn ensure(holds: bool, rule: &'static str, detail: impl FnOnce() -> String) -> CheckResult {
    if holds { Ok(()) } else { Err(Violation { rule, detail: detail() }) }
}

/// What the checks remember from one write to the next.
#[derive(Default)]
pub struct Auditor {
    pub action_log: ActionLog,
    pub permission: Permission,
    /// What the plan under way shows.
    shown: Shown,
    /// It marks the repointing of a listener as disruptive.
    flips: bool,
}

/// What the run under way may do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Permission {
    /// It is planning.
    #[default]
    Nothing,
    /// It adopts, which changes only labels.
    Labels,
    /// It releases, which changes only labels too.
    Release,
    Anything,
}

impl World {
    /// Checks one write by a cluster, given the estate and the traffic before it.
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
            let licensed = self.auditor.permission == Permission::Anything || is_label(delta);
            ensure(licensed, "adoption and release change only labels", || delta.to_string())?;
            if self.auditor.permission == Permission::Release
                && delta.fact.name == tags::SERVICE
                && delta.after.is_none()
            {
                self.auditor.action_log.untagged_by_release.insert(delta.fact.of.clone());
            }
        }
        self.check_ownership(cluster, before, &deltas)?;
        let mends = self.auditor.action_log.restores_rules(cluster, &deltas);
        self.auditor.action_log.learn(cluster, &deltas, &self.inventory);
        self.check_consent(cluster, before, &deltas)?;
        let now = self.traffic();
        // AWS cannot hold groups of every two protocols on one listener, and the plan says so.
        let is_flip = self.auditor.flips
            && (deltas.iter().any(|it| it.fact.name == "protocol")
                || changes_encryption(write, before))
            && deltas.iter().any(|it| it.fact.name == "forward");
        if !is_flip {
            self.check_service_goes_on(
                traffic,
                &now,
                self.auditor.action_log.was_given(cluster, write),
            )?;
        }
        if mends { Ok(()) } else { self.check_exposure(cluster, before, &deltas) }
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

/// A tag, or a rule's description.
fn is_label(delta: &Delta) -> bool {
    let redescribed = delta.before.is_some() && delta.after.is_some();
    delta.fact.part == Part::Tag || (delta.fact.part == Part::Rule && redescribed)
}
