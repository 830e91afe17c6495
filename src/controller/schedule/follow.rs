//! What follows a job.

use std::time::{Duration, Instant};

use super::{Cause, ErrorClass, Job, ReconcileResult, Scheduler, State, Work, pause_after};
use crate::model::ServiceId;

/// After a check that got no answer.
const RECHECK: Duration = Duration::from_secs(60);

impl Scheduler {
    pub(super) fn end(
        &mut self,
        job: &Job,
        service: &ServiceId,
        result: ReconcileResult,
        now: Instant,
    ) {
        match (job.work, result) {
            (Work::Check, ReconcileResult::Failed { error_class, .. })
                if error_class.is_general() =>
            {
                self.checks.push(service, Cause::Drift, now + RECHECK.min(self.drift_interval));
            }
            (_, ReconcileResult::Failed { error_class, targets }) => {
                self.rest(service, error_class, targets, now)
            }
            (_, ReconcileResult::Gone)
                if self.plans.holds(service) || self.shortcuts.holds(service) => {}
            (_, ReconcileResult::Gone) => self.forget(service),
            (Work::Shortcut { .. }, ReconcileResult::Done) => {
                let state = self.state(service);
                (state.targets_rest, state.waiting_since) = (None, None);
            }
            (_, ReconcileResult::Done) => {
                let state = self.state(service);
                *state = State { edited: state.edited, burst: state.burst, ..State::default() };
                if !self.plans.holds(service) {
                    self.checks.push(service, Cause::Drift, now + self.drift_interval);
                }
            }
            (Work::Shortcut { .. }, ReconcileResult::Escalated) => {
                self.escalate(service, job.cause, now)
            }
            (_, ReconcileResult::Escalated) => self.needs_plan(service, job.cause, now),
            (_, ReconcileResult::Suspected) => {
                self.state(service).alone = true;
                self.needs_plan(service, job.cause, now);
            }
            (work, ReconcileResult::Waiting) => self.wait(work, service, now),
        }
    }

    fn wait(&mut self, work: Work, service: &ServiceId, now: Instant) {
        let due = now + pause_after(now - *self.state(service).waiting_since.get_or_insert(now));
        match work {
            Work::Shortcut { .. } => self.shortcuts.push(service, Cause::Retry, due),
            _ => self.needs_plan(service, Cause::Retry, due),
        }
    }

    fn rest(&mut self, service: &ServiceId, error_class: ErrorClass, targets: bool, now: Instant) {
        let state = self.state(service);
        state.failures = state.failures.saturating_add(1);
        // What was taken for a general fault keeps coming back, so one Service may be behind it.
        state.alone |= error_class == ErrorClass::Transient && state.failures > 1;
        let failures = state.targets_rest.map_or(1, |(failures, _)| failures.saturating_add(1));
        state.targets_rest =
            targets.then(|| (failures, now + error_class.rest_for_targets(failures)));
        let due = now + error_class.rest(state.failures);
        self.needs_plan(service, Cause::Retry, due);
    }
}
