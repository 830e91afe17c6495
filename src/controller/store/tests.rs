use serde_json::json;

use super::*;
use crate::{
    controller::testing::{watched, web},
    k8s::{convert, metadata},
};

fn service(store: &mut Store, changes: serde_json::Value) -> Vec<Change> {
    let watched = watched(changes);
    store.apply(Update::Service(watched.service.id.to_string().into(), Some(watched)))
}

fn slice(store: &mut Store, name: &str, service: &str, pod: &str) -> Vec<Change> {
    let object = json!({
        "metadata": {"namespace": "shop", "labels": {convert::SERVICE_NAME_LABEL: service}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["10.0.0.1"], "targetRef": {"kind": "Pod", "name": pod}}],
    });
    let slice = convert::slice(&serde_json::from_value(object).unwrap());
    store.apply(Update::Slice(format!("shop/{name}").into(), slice))
}

#[test]
fn the_controllers_own_writes_are_no_edit() {
    let mut store = Store::default();
    assert_eq!(service(&mut store, json!({})), [Change::Spec(web())]);
    assert_eq!(service(&mut store, json!({"metadata": {"labels": {"a": "b"}}})), []);
    let published = json!({
        "metadata": {"finalizers": [metadata::FINALIZER], "annotations": {CLAIMED_BY: "lbctl"}},
        "status": {"loadBalancer": {"ingress": [{"hostname": "web.example.com"}]}},
    });
    assert_eq!(service(&mut store, published), [Change::Published(web())]);
    assert_eq!(store.apply(Update::Service("shop/web".into(), None)), [Change::Spec(web())]);
}

#[test]
fn a_slice_that_moves_changes_both_services() {
    let (mut store, api) = (Store::default(), ServiceId::new("shop", "api"));
    slice(&mut store, "one", "web", "pod");
    assert_eq!(slice(&mut store, "one", "web", "pod"), []);
    let changes = slice(&mut store, "one", "api", "pod");
    assert_eq!(changes, [Change::Endpoints(api), Change::Endpoints(web())]);
    assert!(store.objects([&web()], &Records::empty("id".into())).slices.is_empty());
}

#[test]
fn a_gated_pod_changes_only_the_services_that_hold_it() {
    let mut store = Store::default();
    slice(&mut store, "one", "web", "gated");
    slice(&mut store, "two", "api", "other");
    let model = objects::Pod { awaits_gate: true, ..objects::Pod::default() };
    let pod = |has_passed: bool| {
        let gates = PendingGates { names: vec![convert::READINESS_GATE], labels: BTreeMap::new() };
        let pending_gates = (!has_passed).then(|| Box::new(gates));
        Update::Pod(
            "shop/gated".into(),
            Some(Pod { model: model.clone(), uid: None, pending_gates }),
        )
    };
    assert_eq!(store.apply(pod(false)), [Change::Endpoints(web())]);
    assert_eq!(store.pods_waiting_for_gate().count(), 1);
    assert_eq!(store.apply(pod(true)), []);
    assert_eq!(store.pods_waiting_for_gate().count(), 0);
}

#[test]
fn a_plan_gets_the_services_that_it_forwards_to_and_no_others() {
    let mut store = Store::default();
    let action = r#"{"type": "forward", "forwardConfig": {"baseServiceWeight": 9,
        "targetGroups": [{"serviceName": "canary", "servicePort": 80, "weight": 1}]}}"#;
    let key = "service.beta.kubernetes.io/actions.TCP-80";
    service(&mut store, json!({"metadata": {"annotations": {key: action}}}));
    for name in ["canary", "unrelated"] {
        service(&mut store, json!({"metadata": {"name": name}}));
        slice(&mut store, name, name, name);
    }
    let objects = store.objects([&web()], &Records::empty("id".into()));
    let canary = ServiceId::new("shop", "canary");
    assert_eq!(objects.services.into_keys().collect::<Vec<_>>(), [canary.clone(), web()]);
    assert_eq!(objects.slices.into_keys().collect::<Vec<_>>(), [canary]);
}
