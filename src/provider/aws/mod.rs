//! AWS as a provider: it joins discovery, the planner and the cloud.

mod location;
mod wait;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use async_trait::async_trait;
use futures::future::try_join_all;
use parking_lot::Mutex;

use super::{Provider, Staleness};
use crate::{
    apply::{Performer, Progress},
    cloud::{Cloud, CloudError, Fault, Result},
    config::Config,
    discover::observe,
    model::{
        Entry, Holder, Location, Objects, Record, Records, Request, ServiceId,
        aws::{Health, Host, TargetType},
    },
    plan::{
        Action, Plan, Scope,
        aws::{Difference, Inputs, Neighbours, difference, shortcut, targets_follow},
    },
};

pub struct Aws {
    cloud: Arc<dyn Cloud>,
    config: Arc<Config>,
    /// Kept, so that a plan for one Service does not index the whole ledger.
    neighbours: Mutex<Neighbours>,
}

impl Aws {
    pub fn new(cloud: Arc<dyn Cloud>, config: Arc<Config>) -> Self {
        Self { cloud, config, neighbours: Mutex::default() }
    }

    fn scope(&self, location: Option<Location>, records: &Records) -> Scope {
        let (account, region) =
            location.map(|location| (location.account, location.region)).unzip();
        Scope {
            account,
            region,
            cluster: self.config.cluster.clone(),
            ledger: records.ledger.clone(),
        }
    }
}

#[async_trait]
impl Provider for Aws {
    async fn plan(&self, request: &Request, records: &Records) -> Result<Plan> {
        let mut inputs = Inputs::new(request, records, &self.config);
        if inputs.needs_cloud() {
            let account = self.cloud.account().await?;
            let here = Location { account: account.id, region: account.region };
            location::check(&here, request, records)?;
            inputs.location = Some(here);
        }
        let drafts = observe(&*self.cloud, &self.config, |seen| {
            inputs.drafts(seen, &mut self.neighbours.lock())
        });
        let drafts = drafts.await?;
        let mut plan = Plan::assemble(self.scope(inputs.location.clone(), records), drafts);
        if let Some(here) = &inputs.location {
            location::record(here, records, &mut plan);
        }
        Ok(plan)
    }

    fn staleness(&self, service: &ServiceId, objects: &Objects, records: &Records) -> Staleness {
        match difference(service, objects, records, &self.config) {
            Difference::None => Staleness::Current,
            Difference::Targets => Staleness::Targets,
            Difference::Attributes | Difference::Shape => Staleness::Edited,
        }
    }

    fn targets_lag(&self, service: &ServiceId, objects: &Objects, records: &Records) -> bool {
        records.of(service).is_some_and(|record| !targets_follow(record, objects))
    }

    async fn plan_shortcut(
        &self,
        service: &ServiceId,
        request: &Request,
        records: &Records,
    ) -> Result<Option<Plan>> {
        let own = records.held.get_key_value(&Holder::from(service));
        let held =
            own.map(|(holder, record)| (holder.clone(), record.clone())).into_iter().collect();
        let records = Records { held, ..Records::empty(records.ledger.clone()) };
        let inputs = Inputs::new(request, &records, &self.config);
        match observe(&*self.cloud, &self.config, |seen| shortcut(service, &inputs, seen)).await {
            Ok(draft) => Ok(draft.map(|draft| Plan::assemble(self.scope(None, &records), [draft]))),
            // The ledger is behind the cloud.
            Err(error) if error.fault == Fault::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn healthy_addresses(&self, record: &Record) -> Result<BTreeSet<IpAddr>> {
        let of_pods = |entry: &&Entry| {
            entry.backing.as_ref().is_some_and(|it| it.feed.target_type == TargetType::Ip)
        };
        let groups = record
            .resources
            .values()
            .filter(of_pods)
            .filter_map(|it| Some((it, it.id.as_deref()?)));
        let read = groups.map(|(entry, id)| async move {
            Ok::<_, CloudError>((entry, self.cloud.targets(&id.into()).await?))
        });
        let mut healthy = BTreeMap::new();
        for (entry, targets) in try_join_all(read).await? {
            for target in entry.targets() {
                let Host::Ip(address) = target.host else { continue };
                *healthy.entry(address).or_insert(true) &=
                    targets.get(&target) == Some(&Health::Healthy);
            }
        }
        Ok(healthy.into_iter().filter_map(|(address, is)| is.then_some(address)).collect())
    }
}

#[async_trait]
impl Performer for Aws {
    async fn perform(&self, action: &Action) -> Result<Progress> {
        match action {
            Action::Aws(write) => write::perform(&*self.cloud, write).await,
            Action::AwsWait(condition) => wait::check(&*self.cloud, condition).await,
            Action::Exoscale(_) | Action::Kube(_) => {
                Err(CloudError::new(Fault::Refused, "apply", "the step is not one for AWS"))
            }
        }
    }
}
