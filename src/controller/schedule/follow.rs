//! What follows a job.

use std::time::{Duration, Instant};

use super::{Cause, Ending, Job, Scheduler, State, Trouble, Work, pause_after};
use crate::model::ServiceId;

/// After a check that got no answer.
const RECHECK: Duration = Duration::from_secs(60);

impl Scheduler {
    pub(super) fn end(&mut self, job: &Job, service: &ServiceId, ending: Ending, now: Instant) {
        match (job.work, ending) {
            (Work::Check, Ending::Troubled { trouble, .. }) if trouble.is_general() => {
                self.checks.push(service, Cause::Drift, now + RECHECK.min(self.drift_interval));
            }
            (_, Ending::Troubled { trouble, targets }) => self.rest(service, trouble, targets, now),
            (_, Ending::Gone) if self.plans.holds(service) || self.shortcuts.holds(service) => {}
            (_, Ending::Gone) => self.forget(service),
            (Work::Shortcut { .. }, Ending::Done) => {
                let state = self.state(service);
                (state.targets_rest, state.waiting_since) = (None, None);
            }
            (_, Ending::Done) => {
                let state = self.state(service);
                *state = State { edited: state.edited, burst: state.burst, ..State::default() };
                if !self.plans.holds(service) {
                    self.checks.push(service, Cause::Drift, now + self.drift_interval);
                }
            }
            (Work::Shortcut { .. }, Ending::Escalated) => self.escalate(service, job.cause, now),
            (_, Ending::Escalated) => self.needs_plan(service, job.cause, now),
            (_, Ending::Suspected) => {
                self.state(service).alone = true;
                self.needs_plan(service, job.cause, now);
            }
            (work, Ending::Waiting) => self.wait(work, service, now),
        }
    }

    fn wait(&mut self, work: Work, service: &ServiceId, now: Instant) {
        let due = now + pause_after(now - *self.state(service).waiting_since.get_or_insert(now));
        match work {
            Work::Shortcut { .. } => self.shortcuts.push(service, Cause::Retry, due),
            _ => self.needs_plan(service, Cause::Retry, due),
        }
    }

    fn rest(&mut self, service: &ServiceId, trouble: Trouble, targets: bool, now: Instant) {
        let state = self.state(service);
        state.failures = state.failures.saturating_add(1);
        // What was taken for a general fault keeps coming back, so one Service may be behind it.
        state.alone |= trouble == Trouble::Passing && state.failures > 1;
        let failures = state.targets_rest.map_or(1, |(failures, _)| failures.saturating_add(1));
        state.targets_rest = targets.then(|| (failures, now + trouble.rest_for_targets(failures)));
        let due = now + trouble.rest(state.failures);
        self.needs_plan(service, Cause::Retry, due);
    }
}
