//! Writes status, annotations and Events, apart from the lanes so that it never holds one up.

mod board;
mod events;
pub mod finalizer;
mod marks;
mod verdict;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::api::Patch;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub use board::Board;
pub use verdict::{Notice, Verdict};

use super::{
    stance::{Stance, is_anothers},
    store::Seen,
    term::Term,
};
use crate::{
    cluster::{ClusterError, patch_params, timed},
    model::ServiceId,
    service::driver,
};

const AT_ONCE: usize = 8;
/// Between rounds. It lets the watch show our own writes, and slows a fight with another writer.
const PAUSE: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(10);

/// Publishes until it is dropped, or until `done` and one last round.
pub async fn run(term: Arc<Term>, done: CancellationToken) {
    while done.run_until_cancelled(term.board.has_news(RETRY)).await.is_some() {
        flush(&term).await;
        done.run_until_cancelled(tokio::time::sleep(PAUSE)).await;
    }
    flush(&term).await;
}

async fn flush(term: &Term) {
    let each = |(service, notices): (ServiceId, Vec<Notice>)| async move {
        let Some(seen) = term.seen(&service) else { return };
        for notice in &notices {
            if let Err(error) = events::emit(term, &seen, notice).await {
                tracing::warn!(%service, "{error}");
            }
        }
        match mark(term, &seen).await {
            Err(error) if !error.is_not_found() => {
                tracing::warn!(%service, "{error}");
                term.board.retry(&service);
            }
            _ => {}
        }
    };
    stream::iter(term.board.take_news()).for_each_concurrent(AT_ONCE, each).await;
}

/// Makes the Service show how it stands.
async fn mark(term: &Term, seen: &Seen) -> Result<(), ClusterError> {
    let (service, config) = (&seen.service.id, &term.controller.config);
    let (record, is_held) = {
        let (records, holder) = (term.records(), service.into());
        let is_held = records.unreadable_record(&holder).is_some()
            || records.other_ledger_of(&holder).is_some();
        (records.held.get(&holder).cloned(), is_held)
    };
    if term.lock().is_none() || record.as_ref().is_some_and(|it| it.is_changing_hands()) {
        return Ok(());
    }
    let verdict = term.board.verdict(service);
    match term.stance_if(service, Some(seen)) {
        Stance::Ignore if seen.notes.is_empty() || is_anothers(seen, config) => Ok(()),
        Stance::Ignore => {
            write_status(term, seen, marks::condition_removal(seen)).await?;
            annotate(term, seen, &marks::Notes::new()).await
        }
        // A record that is unreadable or another ledger's gives no ids and no address to publish.
        Stance::Serve if !is_held => {
            let record = record.filter(|_| driver(&seen.service, config).is_none());
            let mut notes = marks::claim(seen, config);
            if let Some(record) = &record {
                finalizer::add(term, service).await?;
                notes.extend(marks::ids(record));
            }
            annotate(term, seen, &notes).await?;
            let address = record.as_ref().and_then(|record| record.address.as_deref());
            write_status(term, seen, marks::status_patch(seen, address, verdict.as_ref())).await
        }
        _ => write_status(term, seen, marks::status_patch(seen, None, verdict.as_ref())).await,
    }
}

async fn annotate(term: &Term, seen: &Seen, notes: &marks::Notes) -> Result<(), ClusterError> {
    let Some(annotations) = marks::annotations_patch(seen, notes) else { return Ok(()) };
    let metadata = json!({"uid": seen.service.uid, "annotations": annotations});
    finalizer::patch(term, &seen.service.id, "annotate", metadata).await
}

async fn write_status(term: &Term, seen: &Seen, status: Option<Value>) -> Result<(), ClusterError> {
    let Some(status) = status else { return Ok(()) };
    let service = &seen.service.id;
    let patch = Patch::Strategic(json!({"metadata": {"uid": seen.service.uid}, "status": status}));
    let (api, params) = (finalizer::api(term, service), patch_params());
    let action = format!("write the status of Service {service}");
    timed(action, api.patch_status(&service.name, &params, &patch)).await.map(drop)
}
