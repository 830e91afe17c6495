//! Requeues each Service according to the result of its job.

use std::time::{Duration, Instant};

use super::{
    Cause, ErrorClass, Job, ReconcileResult, Scheduler, ServiceState, Work, poll_interval,
};
use crate::model::ServiceId;

/// A drift check that got no answer is repeated after this long.
const RECHECK: Duration = Duration::from_secs(60);

impl Scheduler {
    pub(super) fn requeue(
        &mut self,
        job: &Job,
        service: &ServiceId,
        result: ReconcileResult,
        now: Instant,
    ) {
        match (job.work, result) {
            (Work::DriftCheck, ReconcileResult::Failed { error_class, .. })
                if error_class.is_unrelated_to_service() =>
            {
                self.checks.push(service, Cause::Drift, now + RECHECK.min(self.drift_interval));
            }
            (_, ReconcileResult::Failed { error_class, targets_failed }) => {
                self.back_off(service, error_class, targets_failed, now)
            }
            (_, ReconcileResult::Gone)
                if self.plans.contains(service) || self.shortcuts.contains(service) => {}
            (_, ReconcileResult::Gone) => self.forget(service),
            (Work::Shortcut { .. }, ReconcileResult::Done) => {
                let state = self.state(service);
                state.waiting_since = None;
                // The error has ended, so the full plan that backs off from it can set the status.
                if state.targets_back_off.take().is_some() && self.plans.contains(service) {
                    self.enqueue_plan(service, Cause::Retry, now);
                }
            }
            (_, ReconcileResult::Done) => {
                let state = self.state(service);
                *state = ServiceState {
                    edited: state.edited,
                    burst: state.burst,
                    ..ServiceState::default()
                };
                if !self.plans.contains(service) {
                    self.checks.push(service, Cause::Drift, now + self.drift_interval);
                }
            }
            (Work::Shortcut { .. }, ReconcileResult::Escalated) => {
                self.escalate(service, job.cause, now)
            }
            (_, ReconcileResult::Escalated) => self.enqueue_plan(service, job.cause, now),
            (_, ReconcileResult::BatchFailed) => {
                self.state(service).alone = true;
                self.enqueue_plan(service, job.cause, now);
            }
            (work, ReconcileResult::Waiting) => self.poll_later(work, service, now),
            (_, ReconcileResult::WaitingFor(time_left)) => {
                self.state(service).waiting_since = None;
                self.enqueue_plan(service, Cause::Retry, now + time_left.min(self.drift_interval));
            }
        }
    }

    fn poll_later(&mut self, work: Work, service: &ServiceId, now: Instant) {
        let due = now + poll_interval(now - *self.state(service).waiting_since.get_or_insert(now));
        match work {
            Work::Shortcut { .. } => self.shortcuts.push(service, Cause::Retry, due),
            _ => self.enqueue_plan(service, Cause::Retry, due),
        }
    }

    fn back_off(
        &mut self,
        service: &ServiceId,
        error_class: ErrorClass,
        targets_failed: bool,
        now: Instant,
    ) {
        let state = self.state(service);
        state.failures = state.failures.saturating_add(1);
        // If a transient error repeats, one Service of the batch may be causing it.
        state.alone |= matches!(error_class, ErrorClass::Transient | ErrorClass::Unanswered)
            && state.failures > 1;
        let failures = state.targets_back_off.map_or(1, |(failures, _)| failures.saturating_add(1));
        state.targets_back_off =
            targets_failed.then(|| (failures, now + error_class.back_off_for_targets(failures)));
        let due = now + error_class.back_off(state.failures);
        // The targets must not wait for the full plan's back-off once AWS answers again.
        if let (ErrorClass::Unanswered, Some((_, until))) = (error_class, state.targets_back_off) {
            self.shortcuts.push(service, Cause::Endpoints, until);
        }
        self.enqueue_plan(service, Cause::Retry, due);
    }
}
