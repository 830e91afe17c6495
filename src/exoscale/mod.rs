//! Implements the Exoscale provider: its annotations, planner and client. It uses the same engine
//! as AWS.

mod api;
mod client;
pub mod model;
mod perform;
mod plan;
mod snapshot;
mod spec;
#[cfg(test)]
mod testing;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::try_join;
pub use snapshot::Snapshot;

use self::{
    api::Api,
    client::Client,
    model::{Inventory, Plan, PoolSource, Write},
    perform::LoadBalancerLocks,
    plan::ParsedRequest,
};
use crate::{
    cloud::Result,
    config::Config,
    engine::{
        PlanInputs, Staleness,
        apply::{Performer, Progress},
    },
    k8s::Objects,
    ledger::Records,
    model::ServiceId,
};

/// The provider that plans for one Exoscale zone, and sends its calls there.
pub struct ExoscaleProvider {
    api: Arc<dyn Api>,
    locks: LoadBalancerLocks,
}

/// The listings to read besides that of the load balancers.
#[derive(Clone, Copy)]
struct Reads {
    pools: bool,
    sks_clusters: bool,
}

impl ExoscaleProvider {
    /// Returns a provider that calls the API. It makes no call, and needs no credentials, until a
    /// Service needs them.
    pub fn new(config: &Config) -> Self {
        let timeout = Duration::from_secs(config.timeouts.provision);
        Self::with_api(Arc::new(Client::new(config.region.clone(), timeout)))
    }

    /// Returns a provider that reads and writes a snapshot instead of the API.
    pub fn offline(snapshot: Snapshot) -> Self {
        Self::with_api(Arc::new(snapshot))
    }

    fn with_api(api: Arc<dyn Api>) -> Self {
        Self { api, locks: LoadBalancerLocks::default() }
    }

    /// Reads the zone and makes a plan. It makes no call unless some Service needs one.
    pub async fn plan(&self, inputs: PlanInputs<'_>) -> Result<Plan> {
        let parsed = ParsedRequest::new(inputs);
        let reads = Reads {
            pools: parsed.needs_pools(),
            sks_clusters: parsed.pool_sources().any(|pool| matches!(pool, PoolSource::Sks { .. })),
        };
        let inventory =
            if parsed.needs_cloud() { self.observe(reads).await? } else { Inventory::default() };
        Ok(plan::plan(parsed, &inventory))
    }

    /// Reads everything in the zone that any plan could depend on.
    pub async fn capture(&self) -> Result<Inventory> {
        self.observe(Reads { pools: true, sks_clusters: true }).await
    }

    /// Reads the zone. The API neither filters nor pages, so this takes at most four calls for any
    /// number of Services.
    async fn observe(&self, reads: Reads) -> Result<Inventory> {
        let zone = self.api.zone()?.to_owned();
        let (load_balancers, pools, instances, sks_clusters) = try_join!(
            self.api.load_balancers(),
            only_if(reads.pools, self.api.pools()),
            only_if(reads.pools, self.api.instances()),
            only_if(reads.sks_clusters, self.api.sks_clusters()),
        )?;
        Ok(Inventory {
            zone,
            load_balancers,
            pools,
            instances,
            sks_clusters,
            ..Inventory::default()
        })
    }
}

async fn only_if<T>(needed: bool, list: impl Future<Output = Result<Vec<T>>>) -> Result<Vec<T>> {
    if needed { list.await } else { Ok(Vec::new()) }
}

/// Returns how a Service differs from what was last applied. It makes no call.
pub fn staleness(
    id: &ServiceId,
    objects: &Objects,
    records: &Records,
    config: &Config,
) -> Staleness {
    let own = records.of(id).filter(|record| record.ledger.as_ref() == Some(&records.ledger));
    let desired =
        objects.services.get(id).and_then(|service| spec::read(service, objects, config).spec);
    let current = desired.map(|desired| plan::applied_digest(&desired, objects));
    match own.and_then(|record| record.applied.as_ref()).zip(current) {
        Some((applied, current)) if *applied == current => Staleness::Current,
        Some((applied, current)) if applied.shape == current.shape => Staleness::Targets,
        Some(_) | None => Staleness::Edited,
    }
}

#[async_trait]
impl Performer<Write> for ExoscaleProvider {
    async fn perform(&self, write: &Write) -> Result<Progress> {
        perform::perform(&*self.api, &self.locks, write).await
    }
}
