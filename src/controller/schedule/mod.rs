//! Decides what runs next. It does no I/O and reads no clock.
//!
//! Shortcuts and attempts run side by side in the fast lane. Batches run one at a time in the
//! slow lane. No Service is in two of these at once. Checks only read, so they hold nothing up.

mod backoff;
mod choose;
mod follow;
mod queue;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

pub use backoff::{ErrorClass, pause_after};
use queue::Queue;

use crate::model::ServiceId;

/// Endpoint changes closer together than this are one burst, which is served once it ends.
const QUIET: Duration = Duration::from_millis(500);
/// A burst that goes on is served this often.
const LONGEST_BURST: Duration = Duration::from_secs(3);
/// Lets what changed before a start go ahead of the first check.
const FIRST_CHECK: Duration = Duration::from_secs(2);

/// Why a Service needs work. The most urgent comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Endpoints,
    Edit,
    /// It is new, or is going.
    Lifecycle,
    Retry,
    Drift,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// Targets and attributes, from the ledger. After an edit it must account for all of the edit.
    Shortcut { edited: bool },
    /// A full plan while the slow lane is busy. It is applied only if it is self-contained.
    Attempt,
    /// A full plan, applied whatever it holds.
    Batch,
    /// A full plan that is never applied.
    Check,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Job {
    pub work: Work,
    pub cause: Cause,
    pub services: Vec<ServiceId>,
}

/// How a job ended for one Service.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReconcileResult {
    Done,
    /// It is no longer the controller's.
    Gone,
    /// It takes more than this kind of work may do.
    Escalated,
    /// Something went wrong in its batch, and it may or may not be the cause.
    Suspected,
    /// The cloud has yet to catch up.
    Waiting,
    /// `targets` says that they were left behind too.
    Failed {
        error_class: ErrorClass,
        targets: bool,
    },
}

#[derive(Debug, Default)]
struct State {
    /// An edit awaits its shortcut.
    edited: bool,
    /// It stays out of others' batches until it has had no failure.
    alone: bool,
    failures: u32,
    waiting_since: Option<Instant>,
    /// When the burst in hand began, and when the endpoints last changed.
    burst: Option<(Instant, Instant)>,
    /// How often in a row its targets failed, and until when they rest.
    targets_rest: Option<(u32, Instant)>,
}

#[derive(Debug)]
pub struct Scheduler {
    drift_interval: Duration,
    states: HashMap<ServiceId, State>,
    /// About how many targets each has.
    sizes: HashMap<ServiceId, usize>,
    shortcuts: Queue,
    plans: Queue,
    /// Those in `plans` that may try the fast lane.
    attempts: Queue,
    checks: Queue,
    /// Services in the fast or the slow lane.
    busy: HashSet<ServiceId>,
    /// Services in the running check that nothing has overtaken.
    checking: HashSet<ServiceId>,
    running: Vec<Work>,
    next_check: Instant,
}

impl Scheduler {
    pub fn new(drift_interval: Duration, now: Instant) -> Self {
        Self {
            drift_interval,
            states: HashMap::new(),
            sizes: HashMap::new(),
            shortcuts: Queue::default(),
            plans: Queue::default(),
            attempts: Queue::default(),
            checks: Queue::default(),
            busy: HashSet::new(),
            checking: HashSet::new(),
            running: Vec::new(),
            next_check: now + FIRST_CHECK,
        }
    }

    /// A Service in the ledger, at the start of a term. Only drift could affect it.
    pub fn found(&mut self, service: &ServiceId, now: Instant) {
        self.state(service);
        self.checks.push(service, Cause::Drift, now);
    }

    /// A Service that is new, or is going.
    pub fn came_or_went(&mut self, service: &ServiceId, now: Instant) {
        self.start_afresh(service);
        self.needs_plan(service, Cause::Lifecycle, now);
    }

    /// An edit to a Service in the ledger. It ends any back-off, since it may be the cure.
    pub fn edited(&mut self, service: &ServiceId, now: Instant) {
        self.start_afresh(service).edited = true;
        self.shortcuts.push(service, Cause::Edit, now);
        if self.plans.holds(service) {
            self.escalate(service, Cause::Edit, now);
        }
    }

    /// The first change is served at once, and those that follow it closely are served together.
    pub fn endpoints_changed(&mut self, service: &ServiceId, now: Instant) {
        let queued = self.shortcuts.holds(service);
        let state = self.state(service);
        let burst = state.burst.filter(|(_, last)| now < *last + QUIET);
        let began = burst.filter(|_| queued).map_or(now, |(began, _)| began);
        state.burst = Some((began, now));
        let due = if burst.is_some() { (now + QUIET).min(began + LONGEST_BURST) } else { now };
        let due = state.targets_rest.map_or(due, |(_, until)| due.max(until));
        if !state.edited {
            self.shortcuts.remove(service);
        }
        self.shortcuts.push(service, Cause::Endpoints, due);
    }

    /// Large Services are planned in smaller batches.
    pub fn weigh(&mut self, service: &ServiceId, targets: usize) {
        if self.knows(service) {
            self.sizes.insert(service.clone(), targets);
        }
    }

    pub fn knows(&self, service: &ServiceId) -> bool {
        self.states.contains_key(service)
    }

    pub fn forget(&mut self, service: &ServiceId) {
        self.states.remove(service);
        self.sizes.remove(service);
        self.dequeue(service);
    }

    /// A job to start now. It counts as running until it is given to [`Self::finish`].
    pub fn next(&mut self, now: Instant) -> Option<Job> {
        let job = self
            .shortcut(now)
            .or_else(|| self.batch(now))
            .or_else(|| self.attempt(now))
            .or_else(|| self.check(now))?;
        self.running.push(job.work);
        for service in &job.services {
            self.begin(job.work, service, now);
        }
        Some(job)
    }

    /// When [`Self::next`] may have more, if nothing else happens before.
    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        let queues = [&self.shortcuts, &self.plans, &self.attempts, &self.checks];
        let pace = Some(self.next_check).filter(|at| *at > now);
        queues.iter().filter_map(|queue| queue.next_after(now)).chain(pace).min()
    }

    /// Whether what a job found out about a Service still holds. Ask before finishing the job.
    pub fn trusts(&self, job: &Job, service: &ServiceId) -> bool {
        match job.work {
            Work::Check => self.checking.contains(service),
            _ => self.knows(service),
        }
    }

    pub fn finish(&mut self, job: &Job, results: &[(ServiceId, ReconcileResult)], now: Instant) {
        for (service, result) in results {
            if self.trusts(job, service) {
                self.end(job, service, *result, now);
            }
        }
        if let Some(place) = self.running.iter().position(|work| *work == job.work) {
            self.running.swap_remove(place);
        }
        let held = if job.work == Work::Check { &mut self.checking } else { &mut self.busy };
        for service in &job.services {
            held.remove(service);
        }
    }

    /// How many Services wait in each queue, those that rest included.
    pub fn depths(&self) -> [(&'static str, usize); 3] {
        [("fast", self.shortcuts.len()), ("slow", self.plans.len()), ("drift", self.checks.len())]
    }

    fn state(&mut self, service: &ServiceId) -> &mut State {
        self.states.entry(service.clone()).or_default()
    }

    fn start_afresh(&mut self, service: &ServiceId) -> &mut State {
        if self.checking.remove(service) {
            self.checks.push(service, Cause::Drift, self.next_check);
        }
        let state = self.state(service);
        *state = State { edited: state.edited, alone: state.alone, ..State::default() };
        state
    }

    fn dequeue(&mut self, service: &ServiceId) {
        for queue in [&mut self.shortcuts, &mut self.plans, &mut self.attempts, &mut self.checks] {
            queue.remove(service);
        }
        self.checking.remove(service);
    }

    fn needs_plan(&mut self, service: &ServiceId, cause: Cause, due: Instant) {
        self.plans.push(service, cause, due);
        self.checks.remove(service);
        self.checking.remove(service);
    }

    fn escalate(&mut self, service: &ServiceId, cause: Cause, now: Instant) {
        self.needs_plan(service, cause, now);
        self.attempts.push(service, cause, now);
    }
}
