//! Waits to see whether a Service that has lost its EndpointSlices gets them back.

use std::{collections::BTreeSet, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::terminal;
use crate::{
    aws::model::TargetType,
    k8s::{
        Objects,
        client::{Cluster, ClusterError},
        objects::MISSING_SLICES_TIMEOUT,
    },
    ledger::Record,
    model::{ServiceId, join},
};

const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// The Services that have been seen without EndpointSlices for long enough. A command that plans
/// twice waits only once.
#[derive(Default)]
pub struct MissingSlices(Mutex<BTreeSet<ServiceId>>);

impl MissingSlices {
    /// Marks in `objects` the Services that an earlier plan has confirmed to have no endpoints.
    pub fn recall(&self, objects: &mut Objects) {
        for service in self.0.lock().iter() {
            objects.slices.entry(service.clone()).or_default();
        }
    }

    /// Marks in `objects` those of the `target_sources` that have no endpoints. It waits only for a
    /// Service whose targets would be deregistered because of that.
    pub async fn confirm<'r>(
        &self,
        cluster: &Cluster,
        records: impl Iterator<Item = &'r Record>,
        target_sources: &BTreeSet<ServiceId>,
        objects: &mut Objects,
    ) -> Result<(), ClusterError> {
        let entries = records.flat_map(|record| record.resources.values());
        let suspects = entries.filter_map(|entry| {
            let source = &entry.role.as_ref()?.target_source;
            let lacks_slices = source.target_type == TargetType::Ip
                && !objects.slices.contains_key(&source.service);
            let is_missing = match objects.services.get(&source.service) {
                Some(service) => service.uid.is_some() && lacks_slices,
                None => true,
            };
            (is_missing && target_sources.contains(&source.service) && !entry.targets().is_empty())
                .then(|| source.service.clone())
        });
        let mut missing = cluster.without_slices(&suspects.collect()).await?;
        if !missing.is_subset(&self.0.lock()) {
            terminal::note(format!(
                "Waiting up to {} s for the EndpointSlices of {}.",
                MISSING_SLICES_TIMEOUT.as_secs(),
                join(&missing)
            ));
            let deadline = Instant::now() + MISSING_SLICES_TIMEOUT;
            while !missing.is_empty() && Instant::now() < deadline {
                sleep(POLL_INTERVAL).await;
                missing = cluster.without_slices(&missing).await?;
            }
            self.0.lock().clone_from(&missing);
        }
        objects.slices.extend(missing.into_iter().map(|service| (service, Vec::new())));
        Ok(())
    }
}
