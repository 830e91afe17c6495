//! Tracks how long each step has been waiting, across the plans that repeat it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    engine::{Timeout, apply::Outcome},
    model::{Owner, ServiceId},
    reconcile::{Plan, Step},
};

/// The time at which each deferred step began to wait, by owner and step.
#[derive(Default)]
pub struct Waits(Mutex<HashMap<Owner, HashMap<String, Instant>>>);

/// Returns a key that is the same in each plan that has the step.
fn key(step: &Step) -> String {
    format!("{} {}", step.verb, step.resource)
}

impl Waits {
    /// Subtracts from each step's timeout the time that the step has already waited. The steps of a
    /// batch have waited for different times, so one value for the plan would not do.
    pub fn subtract_from_timeouts(&self, plan: &mut Plan, now: Instant) {
        let waits = self.0.lock();
        for step in &mut plan.steps {
            let since = waits.get(&step.owner).and_then(|waits| waits.get(&key(step)));
            let waited = since.map_or(Duration::ZERO, |since| now - *since);
            let (Timeout::FailAfter { seconds } | Timeout::ProceedAfter { seconds }) =
                &mut step.timeout;
            *seconds = seconds.saturating_sub(waited.as_secs());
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
    use crate::controller::testing::{plan, step};

    fn timeouts_left(waits: &Waits, now: Instant) -> Vec<Timeout> {
        let mut both = plan([step("web"), step("api")]);
        waits.subtract_from_timeouts(&mut both, now);
        both.steps.iter().map(|step| step.timeout).collect()
    }

    #[test]
    fn each_steps_timeout_shrinks_by_its_own_wait_until_it_ends() {
        let (waits, start) = (Waits::default(), Instant::now());
        let later = start + Duration::from_secs(100);
        let left = |seconds| Timeout::ProceedAfter { seconds };
        let deferred = [Outcome::Deferred("draining".into())];
        waits.record_outcomes(&plan([step("web")]), &deferred, false, start);
        waits.record_outcomes(&plan([step("web")]), &deferred, false, later);
        assert_eq!(timeouts_left(&waits, later), [left(500), left(600)]);

        waits.record_outcomes(&plan([step("web")]), &[Outcome::Done], true, later);
        assert_eq!(timeouts_left(&waits, later), [left(600), left(600)]);
    }
}
