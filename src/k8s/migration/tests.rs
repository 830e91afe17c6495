//! Tests that a migration can be resumed and undone from every state that it passes through.

use serde_json::{Value, json};

use super::*;
use crate::k8s::convert;

fn service(spec: Value) -> Service {
    let metadata = json!({"name": "web", "uid": "1", "annotations": {"lbctl.io/held": "before"}});
    convert::service(&serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap())
}

fn services() -> [Service; 4] {
    let ports = json!([{"port": 80, "nodePort": 30080}]);
    [
        json!({"type": "LoadBalancer", "ports": ports, "loadBalancerClass": "old", "loadBalancerSourceRanges": ["10.0.0.0/8"]}),
        json!({"type": "LoadBalancer", "ports": ports, "healthCheckNodePort": 32000}),
        json!({"type": "NodePort", "ports": ports}),
        json!({"type": "ClusterIP", "ports": [{"port": 80}]}),
    ]
    .map(service)
}

/// Returns a migration to the class `new`, and each state of the Service on the way.
fn states(original: &Service) -> (ServiceMigration, Vec<Service>) {
    let mut migration =
        ServiceMigration::annotating(original, SOURCE_RANGES, Some("198.51.100.0/24"));
    migration.class_change = Some(ClassChange::new(original, "new"));
    migration.set_temporarily(original, "lbctl.io/held", Some("meanwhile"));
    let mut states = vec![original.clone()];
    for phase in [Phase::Interim, Phase::Final] {
        while let Some(next) = migration.next(states.last().unwrap(), phase) {
            states.push(next);
        }
    }
    (migration, states)
}

#[test]
fn a_rollback_restores_the_service_from_every_state() {
    for original in services() {
        let (migration, states) = states(&original);
        let rollback = Rollback::of(&original, &migration);
        for state in &states {
            let back = rollback.undoing(&migration.resumed(state).unwrap());
            assert_eq!(back.at(state, Phase::Final), original, "from {state:?}");
        }
    }
}

#[test]
fn an_edit_is_not_taken_for_a_change_by_the_migration() {
    for mut original in services().into_iter().take(2) {
        let (migration, states) = states(&original);
        assert!(states[1..].iter().all(|state| migration.has_changed(state)));
        original.annotations.insert("lbctl.io/held".into(), "edited".into());
        assert!(!migration.has_changed(&original));
    }
}

#[test]
fn a_service_has_not_arrived_without_its_last_annotation() {
    let [original, ..] = services();
    let (mut migration, _) = states(&original);
    migration.final_annotations.put("lbctl.io/held", Some("meanwhile"));
    assert!(!migration.has_arrived(&migration.at(&original, Phase::Interim)));
}

#[test]
fn only_the_last_state_has_arrived() {
    for original in services() {
        let (migration, mut states) = states(&original);
        assert!(migration.has_arrived(&states.pop().unwrap()));
        assert!(states.iter().all(|state| !migration.has_arrived(state)));
    }
}
