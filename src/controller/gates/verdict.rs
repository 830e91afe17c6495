//! Decides whether a pod passes a readiness gate. It does no I/O.

use std::time::Duration;

use crate::{aws::health::PodHealth, k8s::convert::INJECTED_GATE};

/// A pod that a Service selects, and that no target group wants after this time, is not going to be a
/// target. It may lack the Service's port.
pub const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(120);

/// Returns the reason for which a pod passes a gate, or `None` while it has to wait.
///
/// `states` has the pod's health for each served Service whose target it should be. A state is absent
/// if the Service's record does not have the pod yet.
pub fn passes(gate: &str, states: &[Option<PodHealth>], waited: Duration) -> Option<&'static str> {
    let worst = states.iter().flatten().max();
    let is_unregistered = states.contains(&None);
    if worst == Some(&PodHealth::Healthy) && !is_unregistered {
        return Some("TargetHealthy");
    }
    // Nobody asked for an injected gate, so it must not hold a pod that can never be healthy.
    if gate != INJECTED_GATE || (is_unregistered && waited < REGISTRATION_TIMEOUT) {
        return None;
    }
    match worst {
        None => Some("NotATarget"),
        Some(PodHealth::Healthy) => Some("TargetHealthy"),
        Some(PodHealth::Unused) => Some("TargetUnused"),
        Some(PodHealth::NotHealthy) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::{PodHealth::*, *};
    use crate::k8s::convert::READINESS_GATE;

    #[test]
    fn only_the_injected_gate_passes_a_pod_that_cannot_turn_healthy() {
        let (soon, late) = (Duration::ZERO, REGISTRATION_TIMEOUT);
        let healthy = Some("TargetHealthy");
        for (states, waited, declared, injected) in [
            (&[Some(Healthy), Some(Healthy)][..], soon, healthy, healthy),
            (&[Some(Healthy), Some(NotHealthy)], late, None, None),
            (&[Some(Healthy), None], soon, None, None),
            (&[Some(Healthy), Some(Unused)], soon, None, Some("TargetUnused")),
            (&[], soon, None, Some("NotATarget")),
            (&[None], soon, None, None),
            (&[None], late, None, Some("NotATarget")),
            (&[None, Some(NotHealthy)], late, None, None),
        ] {
            assert_eq!(passes(READINESS_GATE, states, waited), declared, "{states:?}");
            assert_eq!(passes(INJECTED_GATE, states, waited), injected, "{states:?}");
        }
    }
}
