//! Orders the Services that wait for one kind of job.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::{Duration, Instant},
};

use super::Cause;
use crate::model::ServiceId;

/// A queue of Services, ordered by cause and then by the time at which they are due.
#[derive(Debug, Default)]
pub struct Queue {
    by_service: HashMap<ServiceId, (Cause, Instant)>,
    by_cause: BTreeMap<Cause, BTreeSet<(Instant, ServiceId)>>,
}

impl Queue {
    /// Enqueues a Service. One that is already queued keeps the more urgent cause and the earlier
    /// time.
    pub fn push(&mut self, service: &ServiceId, cause: Cause, due: Instant) {
        let (old_cause, old_due) = self.remove(service).unwrap_or((cause, due));
        let (cause, due) = (cause.min(old_cause), due.min(old_due));
        self.by_service.insert(service.clone(), (cause, due));
        self.by_cause.entry(cause).or_default().insert((due, service.clone()));
    }

    pub fn remove(&mut self, service: &ServiceId) -> Option<(Cause, Instant)> {
        let (cause, due) = self.by_service.remove(service)?;
        self.by_cause.get_mut(&cause)?.remove(&(due, service.clone()));
        Some((cause, due))
    }

    pub fn contains(&self, service: &ServiceId) -> bool {
        self.by_service.contains_key(service)
    }

    /// Returns the Services that are due by `now`, the most urgent first.
    pub fn due(&self, now: Instant) -> impl Iterator<Item = (Cause, &ServiceId)> {
        self.by_cause.iter().flat_map(move |(cause, services)| {
            let due = services.iter().take_while(move |(due, _)| *due <= now);
            due.map(|(_, service)| (*cause, service))
        })
    }

    /// Returns the earliest time after `now` at which a Service is due.
    pub fn next_after(&self, now: Instant) -> Option<Instant> {
        let after = (now + Duration::from_nanos(1), ServiceId::new("", ""));
        let firsts = self.by_cause.values().filter_map(|services| services.range(&after..).next());
        firsts.map(|(due, _)| *due).min()
    }

    pub fn len(&self) -> usize {
        self.by_service.len()
    }
}
