//! Chooses the next job of each kind.

use std::time::{Duration, Instant};

use super::{Cause, Job, Queue, Scheduler, Work};
use crate::model::ServiceId;

/// A batch has at most this many Services, because one DescribeTags call takes this many resources.
pub const SERVICES_IN_A_BATCH: usize = 20;
/// A batch has at most this many targets, because a plan takes memory for each. A single Service
/// may exceed the limit.
const TARGETS_IN_A_BATCH: usize = 4000;
const SHORTCUTS_AT_ONCE: usize = 16;
const SELF_CONTAINED_AT_ONCE: usize = 4;
/// Drift checks are spaced by this much time for each Service, however many are due.
const CHECK_PACE: Duration = Duration::from_secs(1);

impl Scheduler {
    fn count_running(&self, kind: impl Fn(Work) -> bool) -> usize {
        self.running.iter().filter(|work| kind(**work)).count()
    }

    fn due_and_idle<'a>(
        &'a self,
        queue: &'a Queue,
        now: Instant,
    ) -> impl Iterator<Item = (Cause, &'a ServiceId)> {
        queue.due(now).filter(|(_, service)| !self.busy.contains(service))
    }

    /// Returns as many of the candidates, from the first on, as one plan should cover.
    fn take_batch<'a>(&self, candidates: impl Iterator<Item = &'a ServiceId>) -> Vec<ServiceId> {
        let (mut services, mut targets) = (Vec::new(), 0);
        for service in candidates.take(SERVICES_IN_A_BATCH) {
            targets += self.target_counts.get(service).unwrap_or(&0);
            if targets > TARGETS_IN_A_BATCH && !services.is_empty() {
                break;
            }
            services.push(service.clone());
        }
        services
    }

    pub(super) fn next_shortcut(&self, now: Instant) -> Option<Job> {
        if self.count_running(|work| matches!(work, Work::Shortcut { .. })) >= SHORTCUTS_AT_ONCE {
            return None;
        }
        let (cause, service) = self.due_and_idle(&self.shortcuts, now).next()?;
        let edited = self.states.get(service).is_some_and(|state| state.edited);
        Some(Job { work: Work::Shortcut { edited }, cause, services: vec![service.clone()] })
    }

    pub(super) fn next_self_contained(&self, now: Instant) -> Option<Job> {
        if self.count_running(|work| work == Work::SelfContained) >= SELF_CONTAINED_AT_ONCE {
            return None;
        }
        let (cause, service) = self.due_and_idle(&self.self_contained, now).next()?;
        Some(Job { work: Work::SelfContained, cause, services: vec![service.clone()] })
    }

    /// Returns the next batch. All its Services have the same cause, so that an edit never waits in
    /// a batch with twenty creations.
    pub(super) fn next_batch(&self, now: Instant) -> Option<Job> {
        if self.running.contains(&Work::Batch) {
            return None;
        }
        let alone = |service| self.states.get(service).is_some_and(|state| state.alone);
        let mut due = self.due_and_idle(&self.plans, now);
        let (cause, first) = due.next()?;
        let same_cause = due.take_while(|(other, _)| *other == cause).map(|(_, service)| service);
        let others = same_cause.take_while(|_| !alone(first)).filter(|service| !alone(service));
        let services = self.take_batch([first].into_iter().chain(others));
        Some(Job { work: Work::Batch, cause, services })
    }

    /// Returns the next drift check. It includes the Services that are nearly due, because a batch
    /// needs fewer calls for each Service.
    pub(super) fn next_drift_check(&self, now: Instant) -> Option<Job> {
        if now < self.next_check || self.running.contains(&Work::DriftCheck) {
            return None;
        }
        self.due_and_idle(&self.checks, now).next()?;
        let soon = self.due_and_idle(&self.checks, now + self.drift_interval / 4);
        let services = self.take_batch(soon.map(|(_, service)| service));
        Some(Job { work: Work::DriftCheck, cause: Cause::Drift, services })
    }

    /// Takes the Service out of the queues that the work covers, and notes that it is in a job.
    pub(super) fn begin(&mut self, work: Work, service: &ServiceId, now: Instant) {
        match work {
            Work::DriftCheck => {
                self.checks.remove(service);
                self.checking.insert(service.clone());
                self.next_check = self.next_check.max(now) + CHECK_PACE;
                return;
            }
            Work::Shortcut { .. } => drop(self.shortcuts.remove(service)),
            Work::SelfContained | Work::Batch => {
                let shortcut = self.shortcuts.remove(service);
                self.dequeue(service);
                // The shortcut stays queued, because the plan may fail before it updates the
                // targets. If the plan does update them, the shortcut makes no call.
                if let Some((Cause::Endpoints, due)) = shortcut {
                    self.shortcuts.push(service, Cause::Endpoints, due);
                }
            }
        }
        self.state(service).edited = false;
        self.busy.insert(service.clone());
    }
}
