//! Writes status, annotations and Events, apart from the lanes so that it never holds one up.

mod events;
pub mod finalizer;
mod marks;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::api::Patch;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    leader::LeaderContext,
    status::{ServiceEvent, ServiceStatus},
    store::WatchedService,
};
use crate::{
    aws::spec::other_controller,
    k8s::{
        ClusterError,
        client::{patch_params, timed},
    },
    model::ServiceId,
    reconcile::ReconcileAction,
};

const AT_ONCE: usize = 8;
/// Between rounds. It lets the watch show our own writes, and slows a fight with another writer.
const PAUSE: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(10);

/// Publishes until it is dropped, or until `done` and one last round.
pub async fn run(leader: Arc<LeaderContext>, done: CancellationToken) {
    while done.run_until_cancelled(leader.status_queue.has_news(RETRY)).await.is_some() {
        flush(&leader).await;
        done.run_until_cancelled(tokio::time::sleep(PAUSE)).await;
    }
    flush(&leader).await;
}

async fn flush(leader: &LeaderContext) {
    let each = |(service, events): (ServiceId, Vec<ServiceEvent>)| async move {
        let Some(watched) = leader.watched(&service) else { return };
        for event in &events {
            if let Err(error) = events::emit(leader, &watched, event).await {
                tracing::warn!(%service, "{error}");
            }
        }
        match mark(leader, &watched).await {
            Err(error) if !error.is_not_found() => {
                tracing::warn!(%service, "{error}");
                leader.status_queue.retry(&service);
            }
            _ => {}
        }
    };
    stream::iter(leader.status_queue.take_news()).for_each_concurrent(AT_ONCE, each).await;
}

/// Makes the Service show how it stands.
async fn mark(leader: &LeaderContext, watched: &WatchedService) -> Result<(), ClusterError> {
    let (service, config) = (&watched.service.id, &leader.controller.config);
    let (record, is_held) = {
        let (records, owner) = (leader.records(), service.into());
        let is_held = records.unreadable_record(&owner).is_some()
            || records.other_ledger_of(&owner).is_some();
        (records.by_owner.get(&owner).cloned(), is_held)
    };
    if leader.lock().is_none() || record.as_ref().is_some_and(|it| it.has_unfinished_handover()) {
        return Ok(());
    }
    let status = leader.status_queue.status(service);
    match leader.action_if(service, Some(watched)) {
        ReconcileAction::Ignore
            if watched.notes.is_empty() || watched.claimed().is_other_installations(config) =>
        {
            Ok(())
        }
        ReconcileAction::Ignore => {
            write_status(leader, watched, marks::condition_removal(watched)).await?;
            annotate(leader, watched, &marks::Notes::new()).await
        }
        // A record that is unreadable or another ledger's gives no ids and no address to publish.
        ReconcileAction::Serve if !is_held => {
            let record = record.filter(|_| other_controller(&watched.service, config).is_none());
            let mut notes = marks::claim(watched, config);
            if let Some(record) = &record {
                finalizer::add(leader, service).await?;
                notes.extend(marks::ids(record));
            }
            annotate(leader, watched, &notes).await?;
            let address = record.as_ref().and_then(|record| record.address.as_deref());
            write_status(leader, watched, marks::status_patch(watched, address, status.as_ref()))
                .await
        }
        _ => {
            write_status(leader, watched, marks::status_patch(watched, None, status.as_ref())).await
        }
    }
}

async fn annotate(
    leader: &LeaderContext,
    watched: &WatchedService,
    notes: &marks::Notes,
) -> Result<(), ClusterError> {
    let Some(annotations) = marks::annotations_patch(watched, notes) else { return Ok(()) };
    let metadata = json!({"uid": watched.service.uid, "annotations": annotations});
    finalizer::patch(leader, &watched.service.id, "annotate", metadata).await
}

async fn write_status(
    leader: &LeaderContext,
    watched: &WatchedService,
    status: Option<Value>,
) -> Result<(), ClusterError> {
    let Some(status) = status else { return Ok(()) };
    let service = &watched.service.id;
    let patch =
        Patch::Strategic(json!({"metadata": {"uid": watched.service.uid}, "status": status}));
    let (api, params) = (finalizer::api(leader, service), patch_params());
    let action = format!("write the status of Service {service}");
    timed(action, api.patch_status(&service.name, &params, &patch)).await.map(drop)
}
