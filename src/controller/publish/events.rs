//! Writes Kubernetes Events for Services.

use k8s_openapi::{
    api::core::v1::{Event, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api,
    api::{Patch, PostParams},
};
use serde_json::json;

use super::ServiceEvent;
use crate::{
    controller::{leader::LeaderContext, store::WatchedService},
    k8s::{
        ClusterError,
        client::{patch_params, timed},
    },
    model::digest,
};

/// Creates the Event, or updates it if it exists. The name is derived from the content, so neither
/// a restart nor another replica can create a duplicate.
pub async fn emit(
    leader: &LeaderContext,
    watched: &WatchedService,
    event: &ServiceEvent,
) -> Result<(), ClusterError> {
    let (service, uid) = (&watched.service.id, &watched.service.uid);
    let name = format!("{}.{}", service.name, digest(&(uid, event.identity())));
    let now = Time(Timestamp::now());
    let mut object = Event {
        type_: Some(if event.warning { "Warning" } else { "Normal" }.into()),
        reason: Some(event.reason.clone()),
        message: Some(event.message.clone()),
        count: Some(1),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now.clone()),
        reporting_component: Some("lbctl".into()),
        reporting_instance: Some(leader.controller.settings.replica.clone()),
        ..Event::default()
    };
    object.metadata.name = Some(name.clone());
    object.involved_object = ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Service".into()),
        namespace: Some(service.namespace.to_string()),
        name: Some(service.name.to_string()),
        uid: uid.clone(),
        ..Default::default()
    };
    let api = Api::<Event>::namespaced(leader.controller.cluster.client(), &service.namespace);
    let action = format!("write an Event for Service {service}");
    match timed(&action, api.create(&PostParams::default(), &object)).await {
        Err(error) if error.is_conflict() => {
            let again = Patch::Merge(json!({"lastTimestamp": now, "message": event.message}));
            timed(action, api.patch(&name, &patch_params(), &again)).await.map(drop)
        }
        outcome => outcome.map(drop),
    }
}
