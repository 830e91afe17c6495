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

use super::{
    api::AwsApi,
    model::{Health, Host, TargetType},
    observe::observe,
    plan::{Difference, Inputs, Neighbours, difference, shortcut, targets_follow},
};
use crate::{
    cloud::{CloudError, ErrorKind, Result},
    config::Config,
    engine::{
        Action, Plan, Request, Scope,
        apply::{Performer, Progress},
        provider::{Provider, Staleness},
    },
    k8s::Objects,
    ledger::{Entry, Location, Record, Records},
    model::{Owner, ServiceId},
};

pub struct AwsProvider {
    cloud: Arc<dyn AwsApi>,
    config: Arc<Config>,
    /// Kept, so that a plan for one Service does not index the whole ledger.
    neighbours: Mutex<Neighbours>,
}

impl AwsProvider {
    pub fn new(cloud: Arc<dyn AwsApi>, config: Arc<Config>) -> Self {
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
impl Provider for AwsProvider {
    async fn plan(&self, request: &Request, records: &Records) -> Result<Plan> {
        let mut inputs = Inputs::new(request, records, &self.config);
        if inputs.needs_cloud() {
            let account = self.cloud.account().await?;
            let here = Location { account: account.id, region: account.region };
            location::check(&here, request, records)?;
            inputs.location = Some(here);
        }
        let drafts = observe(&*self.cloud, &self.config, |observed| {
            inputs.drafts(observed, &mut self.neighbours.lock())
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
        let own = records.by_owner.get_key_value(&Owner::from(service));
        let by_owner =
            own.map(|(owner, record)| (owner.clone(), record.clone())).into_iter().collect();
        let records = Records { by_owner, ..Records::empty(records.ledger.clone()) };
        let inputs = Inputs::new(request, &records, &self.config);
        match observe(&*self.cloud, &self.config, |observed| shortcut(service, &inputs, observed))
            .await
        {
            Ok(draft) => Ok(draft.map(|draft| Plan::assemble(self.scope(None, &records), [draft]))),
            // The ledger is behind the cloud.
            Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn healthy_addresses(&self, record: &Record) -> Result<BTreeSet<IpAddr>> {
        let of_pods = |entry: &&Entry| {
            entry.role.as_ref().is_some_and(|it| it.target_source.target_type == TargetType::Ip)
        };
        let target_groups = record
            .resources
            .values()
            .filter(of_pods)
            .filter_map(|it| Some((it, it.id.as_deref()?)));
        let read = target_groups.map(|(entry, id)| async move {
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
impl Performer for AwsProvider {
    async fn perform(&self, action: &Action) -> Result<Progress> {
        match action {
            Action::Aws(write) => write::perform(&*self.cloud, write).await,
            Action::AwsWait(condition) => wait::check(&*self.cloud, condition).await,
            Action::Exoscale(_) | Action::Kube(_) => {
                Err(CloudError::new(ErrorKind::Refused, "apply", "the step is not one for AWS"))
            }
        }
    }
}
