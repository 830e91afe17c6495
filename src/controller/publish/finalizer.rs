//! Adds the finalizer before the first write for a Service, and removes it after the last.

use k8s_openapi::api::core::v1::Service;
use kube::{Api, api::Patch};
use serde_json::{Value, json};

use super::patches::claim_annotations;
use crate::{
    controller::{leader::LeaderContext, store::WatchedService},
    k8s::{
        ClusterError,
        client::{patch_params, timed},
        metadata::FINALIZER,
        objects::ServiceType,
    },
    model::ServiceId,
};

pub(super) fn api(leader: &LeaderContext, service: &ServiceId) -> Api<Service> {
    Api::namespaced(leader.controller.cluster.client(), &service.namespace)
}

/// Reads the Service from the API server, and not from the store.
pub async fn fetch(
    leader: &LeaderContext,
    service: &ServiceId,
) -> Result<Option<WatchedService>, ClusterError> {
    let api = api(leader, service);
    let found = timed(format!("read Service {service}"), api.get_opt(&service.name)).await?;
    Ok(found.as_ref().map(WatchedService::new))
}

/// Adds the finalizer. This fails if the Service is being deleted, or if another Service of the
/// same name has replaced it.
pub async fn add(leader: &LeaderContext, service: &ServiceId) -> Result<(), ClusterError> {
    let watched = leader.watched(service);
    // On any other type of Service, the finalizer would mean that lbctl has to destroy its
    // resources.
    let needless = |watched: &WatchedService| {
        watched.has_finalizer() || watched.service.kind != ServiceType::LoadBalancer
    };
    if watched.as_ref().is_some_and(needless) {
        return Ok(());
    }
    let uid = watched.as_ref().and_then(|watched| watched.service.uid.as_ref());
    let annotations =
        watched.as_ref().map(|watched| claim_annotations(watched, &leader.controller.config));
    let metadata = json!({"uid": uid, "finalizers": [FINALIZER], "annotations": annotations.unwrap_or_default()});
    patch(leader, service, "add the finalizer to", metadata).await
}

/// Removes the finalizer. It does nothing in a dry run.
pub async fn remove(leader: &LeaderContext, service: &ServiceId) -> Result<(), ClusterError> {
    let Some(watched) = leader.watched(service) else { return Ok(()) };
    if leader.lock().is_none() {
        return Ok(());
    }
    let metadata =
        json!({"uid": watched.service.uid, "$deleteFromPrimitiveList/finalizers": [FINALIZER]});
    match patch(leader, service, "remove the finalizer from", metadata).await {
        Err(error) if error.is_not_found() => Ok(()),
        outcome => outcome,
    }
}

/// Patches the Service's metadata. A strategic merge patch changes single members of a list, so it
/// cannot undo another controller's write.
pub(super) async fn patch(
    leader: &LeaderContext,
    service: &ServiceId,
    verb: &str,
    metadata: Value,
) -> Result<(), ClusterError> {
    let (api, patch) = (api(leader, service), Patch::Strategic(json!({"metadata": metadata})));
    let action = format!("{verb} Service {service}");
    timed(action, api.patch(&service.name, &patch_params(), &patch)).await.map(drop)
}
