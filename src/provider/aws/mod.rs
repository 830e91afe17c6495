//! AWS as a provider: it joins discovery, the planner and the cloud.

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
    cloud::{Account, Cloud, CloudError, Fault, Result},
    config::Config,
    discover::observe,
    model::{
        Entry, Holder, Objects, Record, Records, Request, ServiceId,
        aws::{Arn, Health, Host, TargetType},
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

    fn scope(&self, account: Option<Account>, records: &Records) -> Scope {
        let (account, region) = account.map(|it| (it.id, it.region)).unzip();
        Scope {
            account,
            region,
            cluster: self.config.cluster.clone(),
            ledger: records.ledger.clone(),
        }
    }
}

/// In another account or region everything would seem to be gone, and be forgotten or made again.
fn check_place(here: &Account, request: &Request, records: &Records) -> Result<()> {
    let ids = request.goals.keys().filter_map(|id| records.of(id)?.balancer()?.id.as_deref());
    let is_elsewhere =
        |arn: &Arn| arn.region() != Some(&here.region) || arn.account() != Some(&here.id);
    let Some(arn) = ids.map(Arn::from).find(is_elsewhere) else { return Ok(()) };
    let message = format!(
        "the ledger holds {arn}, and lbctl is working in account {} and {}",
        here.id, here.region
    );
    Err(CloudError::new(Fault::Credentials, "sts:GetCallerIdentity", message))
}

#[async_trait]
impl Provider for Aws {
    async fn plan(&self, request: &Request, records: &Records) -> Result<Plan> {
        let inputs = Inputs::new(request, records, &self.config);
        let account = if inputs.needs_cloud() { Some(self.cloud.account().await?) } else { None };
        account.iter().try_for_each(|account| check_place(account, request, records))?;
        let drafts = observe(&*self.cloud, &self.config, |seen| {
            inputs.drafts(seen, &mut self.neighbours.lock())
        });
        let drafts = drafts.await?;
        Ok(Plan::assemble(self.scope(account, records), drafts))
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
        let records = Records { ledger: records.ledger.clone(), held };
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
