//! Does what `apply` does once its plan is carried out: it writes each Service's status, and waits for
//! healthy targets.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::{
    context::{Context, LedgerBackend},
    error::{Error, Result},
    job::Job,
    terminal,
};
use crate::{
    aws::{health, spec::other_controller},
    cloud::ErrorKind,
    k8s::{metadata, objects::ServiceType},
    ledger::Records,
    model::ServiceId,
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// The Services of a plan, each with the address that its record had before the apply.
pub type Addresses = BTreeMap<ServiceId, Option<String>>;

pub fn addresses(services: BTreeSet<ServiceId>, records: &Records) -> Addresses {
    let with_address = |id: ServiceId| {
        let is_ours = records.other_ledger_of(&(&id).into()).is_none();
        let address = records.of(&id).filter(|_| is_ours).and_then(|record| record.address.clone());
        (id, address)
    };
    services.into_iter().map(with_address).collect()
}

/// Publishes each Service's address, and takes back one whose record is gone. The load balancer works
/// without that, so a failure is only a warning.
pub async fn write_status(context: &Context, before: &Addresses) {
    if let Err(error) = try_write_status(context, before).await {
        terminal::note("The apply is done, but a Service's status may be out of date:");
        terminal::note(error);
    }
}

async fn try_write_status(context: &Context, before: &Addresses) -> Result<()> {
    let cluster = context.cluster().await?;
    let (objects, records) =
        (cluster.services().await?, context.records(LedgerBackend::Cluster).await?);
    let after = addresses(before.keys().cloned().collect(), &records);
    for ((id, address), earlier) in after.iter().zip(before.values()) {
        let Some(service) = objects.services.get(id) else { continue };
        let is_ours = service.kind == ServiceType::LoadBalancer
            && !metadata::is_unmanaged(service)
            && !metadata::is_paused(service)
            && other_controller(service, &context.config()).is_none();
        let is_published = |address: &Option<String>| {
            address
                .as_ref()
                .zip(service.published.as_ref())
                .is_some_and(|(one, other)| one.eq_ignore_ascii_case(other))
        };
        let is_outdated = match address {
            Some(_) => !is_published(address),
            None => is_published(earlier) && !records.has(id),
        };
        if is_ours && is_outdated {
            cluster.publish_address(service, address.as_deref()).await?;
            terminal::dim_note(format!("Wrote the status of Service {id}"));
        }
    }
    Ok(())
}

/// Returns once the Services' targets are healthy, and fails after `timeouts.health`.
pub async fn await_healthy(
    context: &Context,
    job: &Job<'_>,
    services: &BTreeSet<ServiceId>,
) -> Result<()> {
    let (cloud, ledger_backend) = (context.aws_api()?, job.ledger_backend().await?);
    let timeout = Duration::from_secs(context.config().timeouts.health);
    let (began, mut pause, mut last_reason) = (Instant::now(), FIRST_PAUSE, None);
    let mut records = context.records(ledger_backend).await?;
    let objects = job.request(&records, Some(services)).await?.objects;
    for id in services {
        while let Some(record) = records.of(id) {
            if record.resources.values().all(|entry| entry.targets().is_empty()) {
                terminal::note(format!("Service {id} has no targets to wait for"));
                break;
            }
            let reason = match health::unhealthy_targets(&*cloud, record, &objects).await {
                Ok(None) => break,
                Ok(Some(reason)) => reason,
                Err(error)
                    if matches!(error.kind, ErrorKind::Throttled | ErrorKind::OutcomeUnknown) =>
                {
                    error.to_string()
                }
                Err(error) => return Err(error.into()),
            };
            // Nothing in a snapshot changes with time.
            if began.elapsed() >= timeout || context.rehearsal().is_some() {
                return Err(Error::new(format!(
                    "the plan is applied, but the targets of {id} are not healthy: {reason}"
                ))
                .hint("check the health check and the security groups, or raise timeouts.health"));
            }
            if last_reason.replace(reason.clone()).as_ref() != Some(&reason) {
                terminal::note(format!("Waiting for the targets of {id}: {reason}"));
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
            // The controller may have replaced some of the targets.
            records = context.records(ledger_backend).await?;
        }
    }
    Ok(())
}
