//! Services that wait for one kind of work, by cause and then by when they fall due.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::{Duration, Instant},
};

use super::Cause;
use crate::model::ServiceId;

#[derive(Debug, Default)]
pub struct Queue {
    places: HashMap<ServiceId, (Cause, Instant)>,
    lines: BTreeMap<Cause, BTreeSet<(Instant, ServiceId)>>,
}

impl Queue {
    /// A Service that waits already keeps the more urgent cause and the earlier time.
    pub fn push(&mut self, service: &ServiceId, cause: Cause, due: Instant) {
        let (was, then) = self.remove(service).unwrap_or((cause, due));
        let (cause, due) = (cause.min(was), due.min(then));
        self.places.insert(service.clone(), (cause, due));
        self.lines.entry(cause).or_default().insert((due, service.clone()));
    }

    pub fn remove(&mut self, service: &ServiceId) -> Option<(Cause, Instant)> {
        let (cause, due) = self.places.remove(service)?;
        self.lines.get_mut(&cause)?.remove(&(due, service.clone()));
        Some((cause, due))
    }

    pub fn holds(&self, service: &ServiceId) -> bool {
        self.places.contains_key(service)
    }

    /// Those that are due by `now`, the most urgent first.
    pub fn due(&self, now: Instant) -> impl Iterator<Item = (Cause, &ServiceId)> {
        self.lines.iter().flat_map(move |(cause, line)| {
            let due = line.iter().take_while(move |(due, _)| *due <= now);
            due.map(|(_, service)| (*cause, service))
        })
    }

    /// When the next one falls due, of those that are not due yet.
    pub fn next_after(&self, now: Instant) -> Option<Instant> {
        let after = (now + Duration::from_nanos(1), ServiceId::new("", ""));
        let firsts = self.lines.values().filter_map(|line| line.range(&after..).next());
        firsts.map(|(due, _)| *due).min()
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }
}
