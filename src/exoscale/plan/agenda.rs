//! What can be settled without the cloud: which Services need it at all, and for what.

use std::collections::BTreeMap;

use super::{Context, Reservations, evidence, leave, scope, serve, take_over};
use crate::{
    config::Config,
    engine::{Adoption, Draft, Goal, Plan, Request, Scope, preconditions},
    exoscale::{
        model::{Inventory, PoolSource, Spec, labels},
        spec,
    },
    k8s::{
        migration::ServiceMigration,
        objects::{Service, ServiceType},
    },
    ledger::{Record, Records},
    model::{Code, Finding, Resource, ServiceId},
};

pub struct Agenda<'a> {
    config: &'a Config,
    request: &'a Request,
    records: &'a Records,
    items: BTreeMap<&'a ServiceId, (Draft, Option<Task<'a>>)>,
}

enum Task<'a> {
    Serve(Box<Order<'a>>),
    Destroy,
    Release,
}

/// A Service that is to be served or adopted.
pub(super) struct Order<'a> {
    pub spec: Spec,
    pub adoption: Option<&'a Adoption>,
    /// Present where it has to be taken from the cloud controller.
    pub migration: Option<ServiceMigration>,
}

impl<'a> Agenda<'a> {
    pub fn new(config: &'a Config, request: &'a Request, records: &'a Records) -> Self {
        let mut agenda = Self { config, request, records, items: BTreeMap::new() };
        for (service, goal) in &request.goals {
            let mut draft = Draft::new(service.into());
            let task = agenda.task(service, goal, &mut draft).unwrap_or_else(|refusal| {
                draft.find(refusal);
                None
            });
            agenda.items.insert(service, (draft, task));
        }
        agenda
    }

    pub fn needs_cloud(&self) -> bool {
        self.items.values().any(|(_, task)| task.is_some())
    }

    /// Returns whether instance pools must be read: to serve, or to confirm a record of format 1.
    pub fn needs_pools(&self) -> bool {
        let is_format_1 = |id| self.records.of(id).is_some_and(|record| record.ledger.is_none());
        self.pool_sources().next().is_some() || self.items.keys().any(|id| is_format_1(id))
    }

    /// Where the Services that are to be served get their pools from.
    pub fn pool_sources(&self) -> impl Iterator<Item = &PoolSource> {
        self.items.values().filter_map(|(_, task)| match task {
            Some(Task::Serve(order)) => Some(&order.spec.pool),
            _ => None,
        })
    }

    /// `estate` is empty unless the agenda needs the cloud.
    pub fn plan(self, inventory: &Inventory) -> Plan {
        let region = self.needs_cloud().then(|| inventory.zone.clone());
        let Self { config, request, records, items } = self;
        let (mut reservations, blank) = (Reservations::new(records), Record::default());
        let drafts = items.into_iter().map(|(service, (mut draft, task))| {
            let record = records.of(service).unwrap_or(&blank);
            let context = Context { config, request, records, inventory, service, record };
            match task.map(|task| {
                scope::check(context).and_then(|()| evidence::check(context)).map(|()| task)
            }) {
                Some(Ok(Task::Serve(order))) => {
                    serve::plan(context, &order, &mut reservations, &mut draft)
                }
                Some(Ok(Task::Destroy)) => leave::destroy(context, &mut reservations, &mut draft),
                Some(Ok(Task::Release)) => leave::release(context, &mut draft),
                Some(Err(refusal)) => draft.find(refusal),
                None => {}
            }
            draft
        });
        let (cluster, ledger) = (config.cluster.clone(), records.ledger.clone());
        Plan::assemble(Scope { account: None, region, cluster, ledger }, drafts)
    }

    fn task(
        &self,
        id: &ServiceId,
        goal: &'a Goal,
        draft: &mut Draft,
    ) -> Result<Option<Task<'a>>, Finding> {
        if let Some(refusal) = preconditions::refusal(id, self.request, self.records) {
            return Err(refusal);
        }
        let (of, record) = (Resource::service(id), self.records.of(id));
        let service = self.request.objects.services.get(id).map(AsRef::as_ref);
        let driven = service.is_some_and(|one| take_over::is_driven(one, &self.request.objects));
        let parked = service.is_some_and(|one| take_over::is_parked(one, record));
        let adoption = match goal {
            Goal::Serve => None,
            Goal::Adopt(adoption) if adoption.from_service.is_none() => Some(adoption),
            Goal::Adopt(_) => {
                let remedy = "`lbctl release` the other Service, then adopt without the flag";
                return Err(aws_only(&of, "--from-service", remedy));
            }
            Goal::Release(Some(_)) => {
                return Err(aws_only(&of, "--to", "run `lbctl release` without it"));
            }
            Goal::Destroy | Goal::Release(None) if record.is_none() => {
                draft.find(Finding::note(Code::NotFound, &of, "the ledger holds nothing for it"));
                return Ok(None);
            }
            Goal::Destroy | Goal::Release(None) if parked => {
                return Err(take_over::still_driven(id, record));
            }
            Goal::Release(None) => return Ok(Some(Task::Release)),
            Goal::Destroy if driven => return Err(take_over::still_driven(id, record)),
            Goal::Destroy => {
                service.map(|service| spec::retains(service, &self.request.objects)).transpose()?;
                return Ok(Some(Task::Destroy));
            }
        };
        let takes_over = adoption.is_some_and(|adoption| adoption.take_over);
        let migration = match service {
            Some(service) if takes_over => take_over::migration(service, record, driven),
            _ if driven || record.is_some_and(Record::has_unfinished_handover) => {
                return Err(take_over::still_driven(id, record));
            }
            _ => None,
        };
        let arrived = service
            .zip(migration.as_ref())
            .map(|(one, migration)| take_over::arrival(one, migration));
        let service = arrived.as_ref().or(service);
        let Some(service) = service.filter(|one| one.kind == ServiceType::LoadBalancer) else {
            return not_a_load_balancer(&of, record.is_some(), adoption.is_some());
        };
        let spec = self.read(service, draft)?;
        Ok(spec.map(|spec| Task::Serve(Box::new(Order { spec, adoption, migration }))))
    }

    fn read(&self, service: &Service, draft: &mut Draft) -> Result<Option<Spec>, Finding> {
        let cluster = &self.config.cluster;
        if !labels::can_hold(cluster) {
            return Err(Finding::blocker(
                Code::Unusable,
                &Resource::service(&service.id),
                format!("no Exoscale label can hold the cluster's name, {cluster:?}"),
                "give --cluster a name of letters, digits, dots, dashes and underscores",
            ));
        }
        let reading = spec::read(service, &self.request.objects, self.config);
        reading.findings.into_iter().for_each(|finding| draft.find(finding));
        Ok(reading.spec)
    }
}

fn aws_only(of: &Resource, flag: &str, remedy: &str) -> Finding {
    Finding::blocker(Code::Unusable, of, format!("{flag} works on AWS only"), remedy)
}

fn not_a_load_balancer<T>(of: &Resource, held: bool, adopting: bool) -> Result<Option<T>, Finding> {
    let (code, message) = (Code::NotALoadBalancer, "it is not given as a LoadBalancer Service");
    if adopting {
        Err(Finding::blocker(code, of, message, "give it `type: LoadBalancer`"))
    } else if held {
        let remedy = "`lbctl apply --destroy` removes what lbctl made; `lbctl release` keeps it";
        Err(Finding::warning(code, of, message, remedy))
    } else {
        Ok(None)
    }
}
