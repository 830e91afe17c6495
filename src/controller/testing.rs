//! Builds objects for the controller's unit tests.

use serde_json::{Value, json};

use super::store::WatchedService;
use crate::{
    config::CLASS,
    engine::{Impact, Scope, Section, Timeout, Verb},
    model::{Kind, Resource, ServiceId},
    reconcile::{Plan, Step},
};

pub fn web() -> ServiceId {
    ServiceId::new("shop", "web")
}

/// Returns the LoadBalancer Service `shop/web` of lbctl's class, with a merge patch applied.
pub fn watched(patch: Value) -> WatchedService {
    let mut object = json!({
        "metadata": {"namespace": "shop", "name": "web", "uid": "1"},
        "spec": {"type": "LoadBalancer", "loadBalancerClass": CLASS, "ports": [{"port": 80}]},
    });
    merge(&mut object, patch);
    WatchedService::new(&serde_json::from_value(object).unwrap())
}

fn merge(into: &mut Value, patch: Value) {
    match patch {
        Value::Object(fields) => {
            fields.into_iter().for_each(|(key, value)| merge(&mut into[key], value))
        }
        other => *into = other,
    }
}

/// Returns a step of the Service `shop/NAME` that waits for up to ten minutes.
pub fn step(name: &str) -> Step {
    Step {
        owner: (&ServiceId::new("shop", name)).into(),
        verb: Verb::Update,
        resource: Resource::new(Kind::TargetGroup, name),
        reason: "differs".into(),
        impact: Impact::Harmless,
        changes: Vec::new(),
        implied: Vec::new(),
        withheld: None,
        after: Vec::new(),
        intent: Vec::new(),
        action: None,
        result: Vec::new(),
        creates: None,
        tolerates_refused_targets: false,
        timeout: Timeout::ProceedAfter { seconds: 600 },
    }
}

pub fn plan(steps: impl IntoIterator<Item = Step>) -> Plan {
    let steps: Vec<_> = steps.into_iter().collect();
    Plan {
        scope: Scope { account: None, region: None, cluster: "prod".into(), ledger: "id".into() },
        sections: steps.iter().map(|step| (step.owner.clone(), Section::default())).collect(),
        steps,
        next_apply: None,
    }
}
