//! Which job starts next in each lane.

use std::time::{Duration, Instant};

use super::{Cause, Job, Queue, Scheduler, Work};
use crate::model::ServiceId;

/// As many resources as one DescribeTags call takes.
pub const BATCH: usize = 20;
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
        let room = if alone(first) { 0 } else { BATCH - 1 };
        let company = alike.filter(|service| !alone(service)).take(room);
        let services = [first].into_iter().chain(company).cloned().collect();
        Some(Job { work: Work::Batch, cause, services })
    }

    /// Those that are nearly due come along, since a batch costs fewer calls for each.
    pub(super) fn check(&self, now: Instant) -> Option<Job> {
        let free = now >= self.next_check && !self.running.contains(&Work::Check);
        self.idle(&self.checks, now).next().filter(|_| free)?;
        let soon = self.idle(&self.checks, now + self.drift_interval / 4);
        let services = soon.map(|(_, service)| service.clone()).take(BATCH).collect();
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
            Work::Attempt | Work::Batch => self.dequeue(service),
        }
        self.state(service).edited = false;
        self.busy.insert(service.clone());
    }
}
