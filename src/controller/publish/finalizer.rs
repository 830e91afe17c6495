//! The finalizer, which goes on before the first write for a Service and comes off after the last.

use k8s_openapi::api::core::v1::Service;
use kube::{Api, api::Patch};
use serde_json::{Value, json};

use super::marks::claim;
use crate::{
    cluster::{ClusterError, patch_params, timed},
    controller::{store::Seen, term::Term},
    model::{ServiceId, marks::FINALIZER, objects::ServiceType},
};

pub(super) fn api(term: &Term, service: &ServiceId) -> Api<Service> {
    Api::namespaced(term.controller.cluster.client(), &service.namespace)
}

/// The Service as the API server has it now.
pub async fn fetch(term: &Term, service: &ServiceId) -> Result<Option<Seen>, ClusterError> {
    let api = api(term, service);
    let found = timed(format!("read Service {service}"), api.get_opt(&service.name)).await?;
    Ok(found.as_ref().map(Seen::new))
}

/// Fails for a Service that is being deleted, or that another of the same name has replaced.
pub async fn add(term: &Term, service: &ServiceId) -> Result<(), ClusterError> {
    let seen = term.seen(service);
    // On any other type of Service the finalizer would say that it has stopped being ours.
    let needless = |it: &Seen| it.has_finalizer() || it.service.kind != ServiceType::LoadBalancer;
    if seen.as_ref().is_some_and(needless) {
        return Ok(());
    }
    let uid = seen.as_ref().and_then(|seen| seen.service.uid.as_ref());
    let annotations = seen.as_ref().map(|seen| claim(seen, &term.controller.config));
    let metadata = json!({"uid": uid, "finalizers": [FINALIZER], "annotations": annotations.unwrap_or_default()});
    patch(term, service, "add the finalizer to", metadata).await
}

/// Does nothing in a dry run.
pub async fn remove(term: &Term, service: &ServiceId) -> Result<(), ClusterError> {
    let Some(seen) = term.seen(service).filter(|_| term.lock().is_some()) else { return Ok(()) };
    let metadata =
        json!({"uid": seen.service.uid, "$deleteFromPrimitiveList/finalizers": [FINALIZER]});
    match patch(term, service, "remove the finalizer from", metadata).await {
        Err(error) if error.is_not_found() => Ok(()),
        outcome => outcome,
    }
}

/// A strategic patch changes one member of a list, so it cannot undo another controller's write.
pub(super) async fn patch(
    term: &Term,
    service: &ServiceId,
    verb: &str,
    metadata: Value,
) -> Result<(), ClusterError> {
    let (api, patch) = (api(term, service), Patch::Strategic(json!({"metadata": metadata})));
    let action = format!("{verb} Service {service}");
    timed(action, api.patch(&service.name, &patch_params(), &patch)).await.map(drop)
}
