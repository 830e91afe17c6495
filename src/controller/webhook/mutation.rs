//! Works out what the webhook adds to a pod. It does no I/O.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Container, LifecycleHandler, Pod, PodReadinessGate, PodSpec, SleepAction,
};
use serde_json::json;

use crate::k8s::{
    convert::{self, INJECTED_GATE},
    metadata::{INJECT_LABEL, LBC_INJECT_LABEL},
};

/// The kubelet creates such a pod to show one that it runs from a file. Changing it has no effect.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
const DEFAULT_GRACE_PERIOD: i64 = 30;

/// What the pods of a namespace get.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Injection {
    Gate,
    GateAndSleep { seconds: u32 },
}

impl Injection {
    pub fn of_namespace(labels: &BTreeMap<String, String>, pre_stop_sleep: u32) -> Option<Self> {
        let is_enabled = |key| labels.get(key).is_some_and(|value| value == "enabled");
        if is_enabled(INJECT_LABEL) && pre_stop_sleep > 0 {
            Some(Self::GateAndSleep { seconds: pre_stop_sleep })
        } else {
            (is_enabled(INJECT_LABEL) || is_enabled(LBC_INJECT_LABEL)).then_some(Self::Gate)
        }
    }

    /// Returns the patch for a pod. It names only what is added, so fields that lbctl does not know stay.
    pub fn patch(self, pod: &Pod) -> json_patch::Patch {
        let mut changed = pod.clone();
        let is_mirror =
            pod.metadata.annotations.iter().any(|all| all.contains_key(MIRROR_ANNOTATION));
        if let Some(spec) = &mut changed.spec
            && !is_mirror
        {
            add_gate(spec);
            if let Self::GateAndSleep { seconds } = self {
                add_sleep(spec, seconds.into());
            }
        }
        json_patch::diff(&json!(pod), &json!(changed))
    }
}

fn add_gate(spec: &mut PodSpec) {
    if convert::readiness_gates(spec).next().is_none() {
        let gate = PodReadinessGate { condition_type: INJECTED_GATE.to_owned() };
        spec.readiness_gates.get_or_insert_default().push(gate);
    }
}

fn pre_stop(container: &Container) -> Option<&LifecycleHandler> {
    container.lifecycle.as_ref()?.pre_stop.as_ref()
}

/// The grace period grows by the sleep, so the program has as long to stop as it had before.
fn add_sleep(spec: &mut PodSpec, seconds: i64) {
    let hook =
        LifecycleHandler { sleep: Some(SleepAction { seconds }), ..LifecycleHandler::default() };
    // The API server calls again after another webhook has added a container.
    let has_grown = spec.containers.iter().any(|container| pre_stop(container) == Some(&hook));
    let grace_period = spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_PERIOD);
    let mut is_added = false;
    for container in spec.containers.iter_mut().filter(|container| pre_stop(container).is_none()) {
        container.lifecycle.get_or_insert_default().pre_stop = Some(hook.clone());
        is_added = true;
    }
    if is_added && !has_grown {
        spec.termination_grace_period_seconds = Some(grace_period.max(0).saturating_add(seconds));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const BOTH: Injection = Injection::GateAndSleep { seconds: 100 };

    fn mutated(injection: Injection, spec: &Value) -> Value {
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": spec});
        let patch = injection.patch(&serde_json::from_value(pod.clone()).unwrap());
        json_patch::patch(&mut pod, &patch).unwrap();
        pod["spec"].take()
    }

    #[test]
    fn a_pod_keeps_its_own_hooks_gates_and_unknown_fields() {
        let own = json!({"name": "a", "lifecycle": {"preStop": {"exec": {"command": ["drain"]}}}});
        let spec = json!({
            "containers": [own, {"name": "b", "lifecycle": {"future": 1}}],
            "readinessGates": [{"conditionType": "theirs"}],
            "terminationGracePeriodSeconds": 45,
        });
        let sleep = json!({"sleep": {"seconds": 100}});
        let expected = json!({
            "containers": [own, {"name": "b", "lifecycle": {"future": 1, "preStop": sleep}}],
            "readinessGates": [{"conditionType": "theirs"}, {"conditionType": INJECTED_GATE}],
            "terminationGracePeriodSeconds": 145,
        });
        assert_eq!(mutated(BOTH, &spec), expected);
    }

    #[test]
    fn a_second_call_adds_only_the_sleep_of_a_new_container() {
        let mut spec = mutated(BOTH, &json!({"containers": [{"name": "a"}]}));
        assert_eq!(mutated(BOTH, &spec), spec);
        spec["containers"].as_array_mut().unwrap().push(json!({"name": "proxy"}));
        let again = mutated(BOTH, &spec);
        assert_eq!(again["containers"][1]["lifecycle"], again["containers"][0]["lifecycle"]);
        assert_eq!(again["terminationGracePeriodSeconds"], 130);
    }

    #[test]
    fn lbcs_label_gets_the_gate_alone() {
        let of = |key: &str, value: &str| {
            Injection::of_namespace(&[(key.into(), value.into())].into(), 100)
        };
        assert_eq!(of(INJECT_LABEL, "enabled"), Some(BOTH));
        assert_eq!(of(LBC_INJECT_LABEL, "enabled"), Some(Injection::Gate));
        assert_eq!(of(INJECT_LABEL, "disabled"), None);
        let gated = json!({"containers": [{"name": "a"}], "readinessGates": [{"conditionType": INJECTED_GATE}]});
        assert_eq!(mutated(Injection::Gate, &json!({"containers": [{"name": "a"}]})), gated);
    }
}
