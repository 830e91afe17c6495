//! How long each step has been waiting, across the plans that repeat it.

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

#[derive(Default)]
pub struct Waits(Mutex<HashMap<Owner, HashMap<String, Instant>>>);

/// The same in each plan that has the step.
fn key(step: &Step) -> String {
    format!("{} {}", step.verb, step.resource)
}

impl Waits {
    /// Takes from each step's patience what it has used up. A batch has no one waiting time.
    pub fn charge(&self, plan: &mut Plan, now: Instant) {
        let waits = self.0.lock();
        for step in &mut plan.steps {
            let since = waits.get(&step.owner).and_then(|waits| waits.get(&key(step)));
            let waited = since.map_or(Duration::ZERO, |since| now - *since);
            let (Timeout::FailAfter { seconds } | Timeout::ProceedAfter { seconds }) =
                &mut step.timeout;
            *seconds = seconds.saturating_sub(waited.as_secs());
        }
    }

    /// Starts the clock of each deferred step. A step that ended or was not planned loses its
    /// clock, unless the plan is `partial` and so tells nothing of other steps.
    pub fn note(&self, plan: &Plan, outcomes: &[Outcome], partial: bool, now: Instant) {
        let mut waits = self.0.lock();
        let mut planned: HashMap<&Owner, HashMap<String, bool>> =
            plan.sections.keys().map(|owner| (owner, HashMap::new())).collect();
        for (step, outcome) in plan.steps.iter().zip(outcomes) {
            if matches!(outcome, Outcome::Deferred(_)) {
                waits.entry(step.owner.clone()).or_default().entry(key(step)).or_insert(now);
            }
            let open = planned.entry(&step.owner).or_default().entry(key(step)).or_default();
            *open |= matches!(outcome, Outcome::Deferred(_) | Outcome::Failed(_));
        }
        for (owner, open) in planned {
            if let Some(clocks) = waits.get_mut(owner) {
                clocks.retain(|key, _| open.get(key).copied().unwrap_or(partial));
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

    fn patience_left(waits: &Waits, now: Instant) -> Vec<Timeout> {
        let mut both = plan([step("web"), step("api")]);
        waits.charge(&mut both, now);
        both.steps.iter().map(|step| step.timeout).collect()
    }

    #[test]
    fn each_step_is_charged_its_own_wait_until_it_ends() {
        let (waits, start) = (Waits::default(), Instant::now());
        let later = start + Duration::from_secs(100);
        let left = |seconds| Timeout::ProceedAfter { seconds };
        let deferred = [Outcome::Deferred("draining".into())];
        waits.note(&plan([step("web")]), &deferred, false, start);
        waits.note(&plan([step("web")]), &deferred, false, later);
        assert_eq!(patience_left(&waits, later), [left(500), left(600)]);

        waits.note(&plan([step("web")]), &[Outcome::Done], true, later);
        assert_eq!(patience_left(&waits, later), [left(600), left(600)]);
    }
}
