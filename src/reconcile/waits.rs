//! Tracks how long each step has been waiting, across the plans that repeat it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    engine::{Verb, apply::Outcome},
    model::{Owner, ServiceId},
    reconcile::{Plan, Step},
};

/// The time at which each deferred step began to wait, by owner and step.
#[derive(Default)]
pub struct Waits(Mutex<HashMap<Owner, HashMap<String, Instant>>>);

/// Returns a key that is the same in each plan that has the step.
fn key(step: &Step) -> String {
    // One resource can have several waits. The reason of any other step can change between plans.
    let reason = if step.verb == Verb::Wait { &*step.reason } else { "" };
    format!("{} {} {reason}", step.verb, step.resource)
}

impl Waits {
    /// Tells each step how long it has already waited. The steps of a batch have waited for different
    /// times, so one value for the plan would not do.
    pub fn carry_over(&self, plan: &mut Plan, now: Instant) {
        let waits = self.0.lock();
        for step in &mut plan.steps {
            let since = waits.get(&step.owner).and_then(|waits| waits.get(&key(step)));
            step.waited = since.map_or(Duration::ZERO, |since| now - *since);
        }
    }

    /// Records when each deferred step began to wait, and forgets the steps that ended. A step that
    /// is not in the plan is forgotten too, unless the plan is `partial`. A partial plan says
    /// nothing about other steps.
    pub fn record_outcomes(&self, plan: &Plan, outcomes: &[Outcome], partial: bool, now: Instant) {
        let mut waits = self.0.lock();
        let mut planned: HashMap<&Owner, HashMap<String, bool>> =
            plan.sections.keys().map(|owner| (owner, HashMap::new())).collect();
        for (step, outcome) in plan.steps.iter().zip(outcomes) {
            if matches!(outcome, Outcome::Deferred(_)) {
                waits.entry(step.owner.clone()).or_default().entry(key(step)).or_insert(now);
            }
            let unfinished = planned.entry(&step.owner).or_default().entry(key(step)).or_default();
            *unfinished |= matches!(outcome, Outcome::Deferred(_) | Outcome::Failed(_));
        }
        for (owner, unfinished) in planned {
            if let Some(start_times) = waits.get_mut(owner) {
                start_times.retain(|key, _| unfinished.get(key).copied().unwrap_or(partial));
            }
        }
    }

    pub fn forget(&self, service: &ServiceId) {
        self.0.lock().remove(&service.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reconcile::testing::{plan, step};

    fn seconds_waited(waits: &Waits, now: Instant) -> Vec<u64> {
        let mut both = plan([step("web"), step("api")]);
        waits.carry_over(&mut both, now);
        both.steps.iter().map(|step| step.waited.as_secs()).collect()
    }

    #[test]
    fn each_step_keeps_its_own_wait_until_it_ends() {
        let (waits, start) = (Waits::default(), Instant::now());
        let later = start + Duration::from_secs(100);
        let deferred = [Outcome::Deferred("draining".into())];
        waits.record_outcomes(&plan([step("web")]), &deferred, false, start);
        waits.record_outcomes(&plan([step("web")]), &deferred, false, later);
        assert_eq!(seconds_waited(&waits, later), [100, 0]);
        waits.record_outcomes(&plan([step("web")]), &[Outcome::Done], true, later);
        assert_eq!(seconds_waited(&waits, later), [0, 0]);
    }
}
