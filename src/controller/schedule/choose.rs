//! Which job starts next in each lane.

use std::time::{Duration, Instant};

use super::{Cause, Job, Queue, Scheduler, Work};
use crate::model::ServiceId;

/// As many resources as one DescribeTags call takes.
pub const BATCH: usize = 20;
/// A plan takes memory for each of its targets. One Service may have more than this by itself.
const TARGETS_IN_A_BATCH: usize = 4000;
const SHORTCUTS_AT_ONCE: usize = 16;
const ATTEMPTS_AT_ONCE: usize = 4;
/// The budget of the drift check: this long for each Service, however many are due.
const CHECK_PACE: Duration = Duration::from_secs(1);

impl Scheduler {
    fn count(&self, kind: impl Fn(Work) -> bool) -> usize {
        self.running.iter().filter(|work| kind(**work)).count()
    }

    fn idle<'a>(
        &'a self,
        queue: &'a Queue,
        now: Instant,
    ) -> impl Iterator<Item = (Cause, &'a ServiceId)> {
        queue.due(now).filter(|(_, service)| !self.busy.contains(service))
    }

    /// As many of these, from the first on, as one plan should cover.
    fn fill<'a>(&self, line: impl Iterator<Item = &'a ServiceId>) -> Vec<ServiceId> {
        let (mut services, mut targets) = (Vec::new(), 0);
        for service in line.take(BATCH) {
            targets += self.sizes.get(service).unwrap_or(&0);
            if targets > TARGETS_IN_A_BATCH && !services.is_empty() {
                break;
            }
            services.push(service.clone());
        }
        services
    }

    pub(super) fn shortcut(&self, now: Instant) -> Option<Job> {
        let room = self.count(|work| matches!(work, Work::Shortcut { .. })) < SHORTCUTS_AT_ONCE;
        let (cause, service) = self.idle(&self.shortcuts, now).next().filter(|_| room)?;
        let edited = self.states.get(service).is_some_and(|state| state.edited);
        Some(Job { work: Work::Shortcut { edited }, cause, services: vec![service.clone()] })
    }

    pub(super) fn attempt(&self, now: Instant) -> Option<Job> {
        let room = self.count(|work| work == Work::Attempt) < ATTEMPTS_AT_ONCE;
        let (cause, service) = self.idle(&self.attempts, now).next().filter(|_| room)?;
        Some(Job { work: Work::Attempt, cause, services: vec![service.clone()] })
    }

    /// All in a batch have one cause, so that an edit never shares a run with twenty creations.
    pub(super) fn batch(&self, now: Instant) -> Option<Job> {
        let alone = |service| self.states.get(service).is_some_and(|state| state.alone);
        let mut due = self.idle(&self.plans, now);
        let (cause, first) = due.next().filter(|_| !self.running.contains(&Work::Batch))?;
        let alike = due.take_while(|(other, _)| *other == cause).map(|(_, service)| service);
        let company = alike.take_while(|_| !alone(first)).filter(|service| !alone(service));
        let services = self.fill([first].into_iter().chain(company));
        Some(Job { work: Work::Batch, cause, services })
    }

    /// Those that are nearly due come along, since a batch costs fewer calls for each.
    pub(super) fn check(&self, now: Instant) -> Option<Job> {
        let free = now >= self.next_check && !self.running.contains(&Work::Check);
        self.idle(&self.checks, now).next().filter(|_| free)?;
        let soon = self.idle(&self.checks, now + self.drift_interval / 4);
        let services = self.fill(soon.map(|(_, service)| service));
        Some(Job { work: Work::Check, cause: Cause::Drift, services })
    }

    pub(super) fn begin(&mut self, work: Work, service: &ServiceId, now: Instant) {
        match work {
            Work::Check => {
                self.checks.remove(service);
                self.checking.insert(service.clone());
                self.next_check = self.next_check.max(now) + CHECK_PACE;
                return;
            }
            Work::Shortcut { .. } => drop(self.shortcuts.remove(service)),
            Work::Attempt | Work::Batch => {
                let shortcut = self.shortcuts.remove(service);
                self.dequeue(service);
                // The plan may fail before it gets to the targets. If it does not, this costs no call.
                if let Some((Cause::Endpoints, due)) = shortcut {
                    self.shortcuts.push(service, Cause::Endpoints, due);
                }
            }
        }
        self.state(service).edited = false;
        self.busy.insert(service.clone());
    }
}
