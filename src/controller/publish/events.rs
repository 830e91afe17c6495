//! Events on Services.

use k8s_openapi::jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api,
    api::{Patch, PostParams},
};
use serde_json::json;

use super::Notice;
use crate::{
    cluster::{ClusterError, patch_params, timed},
    controller::{store::Seen, term::Term},
    model::digest,
};

/// An Event is named after what it tells, so no restart or other replica can make it twice.
pub async fn emit(term: &Term, seen: &Seen, notice: &Notice) -> Result<(), ClusterError> {
    let (service, uid) = (&seen.service.id, &seen.service.uid);
    let name = format!("{}.{}", service.name, digest(&(uid, notice.identity())));
    let now = Time(Timestamp::now());
    let mut event = Event {
        type_: Some(if notice.warning { "Warning" } else { "Normal" }.into()),
        reason: Some(notice.reason.clone()),
        message: Some(notice.message.clone()),
        count: Some(1),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now.clone()),
        reporting_component: Some("lbctl".into()),
        reporting_instance: Some(term.controller.settings.replica.clone()),
        ..Event::default()
    };
    event.metadata.name = Some(name.clone());
    event.involved_object = ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Service".into()),
        namespace: Some(service.namespace.to_string()),
        name: Some(service.name.to_string()),
        uid: uid.clone(),
        ..Default::default()
    };
    let api = Api::<Event>::namespaced(term.controller.cluster.client(), &service.namespace);
    let action = format!("write an Event for Service {service}");
    match timed(&action, api.create(&PostParams::default(), &event)).await {
        Err(error) if error.is_conflict() => {
            let again = Patch::Merge(json!({"lastTimestamp": now, "message": notice.message}));
            timed(action, api.patch(&name, &patch_params(), &again)).await.map(drop)
        }
        outcome => outcome.map(drop),
    }
}
