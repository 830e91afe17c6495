//! Exoscale as a provider: its dialect, planner and client, over the engine that AWS uses too.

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
    model::{Inventory, PoolSource},
    perform::LoadBalancerLocks,
    plan::Agenda,
};
use crate::{
    cloud::{CloudError, ErrorKind, Result},
    config::Config,
    engine::{
        Action, Plan, Request,
        apply::{Performer, Progress},
        provider::{Provider, Staleness},
    },
    k8s::Objects,
    ledger::Records,
    model::ServiceId,
};

pub struct Exoscale {
    api: Arc<dyn Api>,
    config: Arc<Config>,
    locks: LoadBalancerLocks,
}

/// Which listings to read besides that of the load balancers.
#[derive(Clone, Copy)]
struct Reads {
    pools: bool,
    sks_clusters: bool,
}

impl Exoscale {
    /// It makes no call, and needs no credentials, until a Service does.
    pub fn new(config: Arc<Config>) -> Self {
        let patience = Duration::from_secs(config.timeouts.provision);
        Self::over(Arc::new(Client::new(config.region.clone(), patience)), config)
    }

    pub fn offline(snapshot: Snapshot, config: Arc<Config>) -> Self {
        Self::over(Arc::new(snapshot), config)
    }

    fn over(api: Arc<dyn Api>, config: Arc<Config>) -> Self {
        Self { api, config, locks: LoadBalancerLocks::default() }
    }

    /// All of the zone that any plan could rest on.
    pub async fn capture(&self) -> Result<Inventory> {
        self.observe(Reads { pools: true, sks_clusters: true }).await
    }

    /// The API neither filters nor pages, so this is at most four calls for any number of Services.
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

#[async_trait]
impl Provider for Exoscale {
    async fn plan(&self, request: &Request, records: &Records) -> Result<Plan> {
        let agenda = Agenda::new(&self.config, request, records);
        let reads = Reads {
            pools: agenda.needs_pools(),
            sks_clusters: agenda.pool_sources().any(|pool| matches!(pool, PoolSource::Sks { .. })),
        };
        let inventory =
            if agenda.needs_cloud() { self.observe(reads).await? } else { Inventory::default() };
        Ok(agenda.plan(&inventory))
    }

    fn staleness(&self, service: &ServiceId, objects: &Objects, records: &Records) -> Staleness {
        let own =
            records.of(service).filter(|record| record.ledger.as_ref() == Some(&records.ledger));
        let recorded = own.and_then(|record| record.applied.as_ref());
        let service = objects.services.get(service);
        let spec = service.and_then(|service| spec::read(service, objects, &self.config).spec);
        match recorded.zip(spec.map(|spec| plan::applied(&spec, objects))) {
            Some((then, now)) if *then == now => Staleness::Current,
            Some((then, now)) if then.shape == now.shape => Staleness::Targets,
            _ => Staleness::Edited,
        }
    }
}

#[async_trait]
impl Performer for Exoscale {
    async fn perform(&self, action: &Action) -> Result<Progress> {
        match action {
            Action::Exoscale(write) => perform::perform(&*self.api, &self.locks, write).await,
            _ => Err(CloudError::new(ErrorKind::Refused, "apply", "this step is not for Exoscale")),
        }
    }
}
