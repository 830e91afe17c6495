//! Builds objects for the controller's unit tests.

use serde_json::{Value, json};

use super::store::WatchedService;
use crate::{config::CLASS, model::ServiceId};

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
