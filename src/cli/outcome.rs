//! Reports the result of applying a plan.

use std::collections::BTreeSet;

use super::{Error, Result, Status, error::cloud_hint, progress::title, terminal};
use crate::{
    engine::apply::{Failure, Outcome},
    ledger::Records,
    model::Owner,
    reconcile::Plan,
    report::{
        Summary, counted,
        style::{BOLD, paint, visible},
    },
};

/// The closing message repeats at most this many failures.
const MAX_FAILURES_SHOWN: usize = 5;

/// A count of the steps of an applied plan that were done, failed or were left.
#[derive(Default)]
pub struct Tally {
    done: usize,
    /// This counts the steps that were interrupted, or that follow a failed step.
    left: usize,
    /// Each failure comes with the title of its step.
    failures: Vec<(String, Failure)>,
    blockers: usize,
    changed: BTreeSet<Owner>,
}

impl Tally {
    /// Counts the outcomes of a plan. An earlier plan's failed and left steps are in this one again.
    pub fn add(&mut self, plan: &Plan, outcomes: &[Outcome]) {
        (self.left, self.failures) = (0, Vec::new());
        self.blockers = self.blockers.max(Summary::of(plan).blockers);
        for (step, outcome) in plan.steps.iter().zip(outcomes) {
            match outcome {
                Outcome::Failed(failure) => self.failures.push((title(step), failure.clone())),
                _ if !step.is_pending() => {}
                Outcome::Done => {
                    self.done += 1;
                    self.changed.insert(step.owner.clone());
                }
                Outcome::Deferred(_) | Outcome::Skipped => self.left += 1,
            }
        }
    }

    /// Prints the closing message and returns the exit status. It fails if a step failed or was
    /// left.
    pub fn report(&self, records: &Records, rehearsed: bool) -> Result<Status> {
        if self.left > 0 || !self.failures.is_empty() {
            terminal::note("");
            return Err(self.error());
        }
        if self.done > 0 {
            terminal::print(self.success(records, rehearsed))?;
        }
        Ok(if self.blockers > 0 { Status::Blocked } else { Status::Done })
    }

    fn success(&self, records: &Records, rehearsed: bool) -> String {
        let steps = counted(self.done, "step");
        let mut line = if rehearsed {
            format!("Rehearsed {steps} on a copy of the snapshot.")
        } else {
            format!("Applied {steps}.")
        };
        if self.blockers > 0 {
            line += &format!(" The rest is held back by {}.", counted(self.blockers, "blocker"));
        }
        let addresses = self.changed.iter().filter_map(|owner| {
            let address = records.by_owner.get(owner)?.address.as_ref()?;
            Some(format!("{} is at {}\n", owner.service()?, visible(address)))
        });
        format!("\n{}\n{}", paint(BOLD, line), addresses.collect::<String>())
    }

    fn error(&self) -> Error {
        let Self { done, left, failures, .. } = self;
        if failures.is_empty() {
            return Error::new(format!(
                "interrupted with {} done and {left} left",
                counted(*done, "step")
            ))
            .hint("run the command again to finish");
        }
        let mut message =
            format!("{} failed ({done} done, {left} not begun)", counted(failures.len(), "step"));
        for (title, failure) in failures.iter().take(MAX_FAILURES_SHOWN) {
            message += &format!("\n  {title}: {}", visible(&failure.to_string()));
        }
        let hint = failures.iter().find_map(|(_, failure)| match failure {
            Failure::Cloud(error) => cloud_hint(error),
            _ => None,
        });
        Error::failed_step(message)
            .hint(hint.unwrap_or("what was done is recorded; the next run does only the rest"))
    }
}
