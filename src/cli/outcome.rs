//! Reports the result of applying a plan.

use std::collections::BTreeSet;

use super::{Error, Result, Status, error::cloud_hint, progress::title, terminal};
use crate::{
    engine::apply::{Failure, Outcome},
    ledger::Records,
    model::Owner,
    reconcile::{Plan, Step},
    report::{
        Summary, counted,
        style::{BOLD, paint, visible},
    },
};

/// The closing message repeats at most this many failures.
const MAX_FAILURES_SHOWN: usize = 5;

/// A count of the steps of an applied plan that were done, failed or were left.
pub struct Tally<'a> {
    plan: &'a Plan,
    done: usize,
    /// This counts the steps that were interrupted, or that follow a failed step.
    left: usize,
    failures: Vec<(&'a Step, &'a Failure)>,
    changed: BTreeSet<&'a Owner>,
}

impl<'a> Tally<'a> {
    pub fn of(plan: &'a Plan, outcomes: &'a [Outcome]) -> Self {
        let mut tally =
            Self { plan, done: 0, left: 0, failures: Vec::new(), changed: BTreeSet::new() };
        for (step, outcome) in plan.steps.iter().zip(outcomes) {
            match outcome {
                Outcome::Failed(failure) => tally.failures.push((step, failure)),
                _ if !step.is_pending() => {}
                Outcome::Done => {
                    tally.done += 1;
                    tally.changed.insert(&step.owner);
                }
                Outcome::Deferred(_) | Outcome::Skipped => tally.left += 1,
            }
        }
        tally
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
        Ok(Status::of(self.plan))
    }

    fn success(&self, records: &Records, rehearsed: bool) -> String {
        let steps = counted(self.done, "step");
        let mut line = if rehearsed {
            format!("Rehearsed {steps} on a copy of the snapshot.")
        } else {
            format!("Applied {steps}.")
        };
        let blockers = Summary::of(self.plan).blockers;
        if blockers > 0 {
            line += &format!(" The rest is held back by {}.", counted(blockers, "blocker"));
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
        for (step, failure) in failures.iter().take(MAX_FAILURES_SHOWN) {
            message += &format!("\n  {}: {}", title(step), visible(&failure.to_string()));
        }
        let hint = failures.iter().find_map(|(_, failure)| match failure {
            Failure::Cloud(error) => cloud_hint(error),
            _ => None,
        });
        Error::new(message)
            .hint(hint.unwrap_or("what was done is recorded; the next run does only the rest"))
    }
}
