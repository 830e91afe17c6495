//! Plans for Exoscale. Pure and synchronous, like every planner.

mod agenda;
mod evidence;
#[cfg(test)]
mod fixture;
mod leave;
mod listeners;
mod load_balancer;
mod locate;
mod pools;
mod scope;
mod seats;
mod serve;
mod switches;
mod take_over;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use agenda::Agenda;
pub use serve::applied;

use super::model::{Inventory, LoadBalancer};
use crate::{
    config::Config,
    engine::{Consent, Goal, Request},
    ledger::{Entry, Record, Records},
    model::{Key, Kind, Resource, ServiceId, tags::OwnerTags},
};

/// All that one Service's plan rests on.
#[derive(Clone, Copy)]
struct Context<'a> {
    config: &'a Config,
    request: &'a Request,
    records: &'a Records,
    inventory: &'a Inventory,
    service: &'a ServiceId,
    record: &'a Record,
}

impl<'a> Context<'a> {
    fn goal_of(&self, service: &ServiceId) -> Option<&'a Goal> {
        self.request.goals.get(service)
    }

    fn has_operator(&self) -> bool {
        self.request.options.consent == Consent::Operator
            || matches!(self.goal_of(self.service), Some(Goal::Adopt(_)))
    }

    /// Whether a mark names this cluster and Service, in whichever ledger.
    fn is_named_by(&self, mark: &OwnerTags) -> bool {
        self.config.is_cluster(&mark.cluster) && mark.owner.service() == Some(self.service)
    }

    /// The owner that a load balancer's labels name, unless that is this Service in this ledger.
    fn rival(&self, load_balancer: &LoadBalancer) -> Option<OwnerTags> {
        let mark = OwnerTags::from_tags(&load_balancer.tags())?;
        (!self.is_named_by(&mark) || mark.ledger != self.records.ledger).then_some(mark)
    }

    /// The record's load balancer: by its id or, if the create's reply was lost, by name and labels.
    fn recorded(&self) -> Option<&'a LoadBalancer> {
        let entry = self.record.load_balancer()?;
        let is_ours = |found: &&LoadBalancer| {
            OwnerTags::from_tags(&found.tags()).is_some() && self.rival(found).is_none()
        };
        match &entry.id {
            Some(id) => self.inventory.load_balancer(id),
            None => self.inventory.named(&entry.name).filter(is_ours),
        }
    }

    /// The records of the other Services that use a load balancer.
    fn neighbours(
        &self,
        load_balancer: &'a LoadBalancer,
    ) -> impl Iterator<Item = (&'a ServiceId, &'a Record)> {
        let (records, me) = (self.records, self.service);
        let others = records.services().filter(move |other| *other != me);
        let others = others.filter_map(|other| Some((other, records.of(other)?)));
        others.filter(|(_, record)| load_balancer_id(record) == Some(&load_balancer.id))
    }

    fn listener_entries(&self) -> impl Iterator<Item = (&'a Key, &'a Entry)> {
        listener_entries(self.record)
    }

    fn resource(&self, load_balancer: &LoadBalancer) -> Resource {
        let resource = load_balancer.resource();
        let maker = self.request.makers.get(&*load_balancer.id).cloned();
        Resource { maker: maker.or(resource.maker), ..resource }
    }

    fn adopt_command(&self, load_balancer: &LoadBalancer, flags: &str) -> String {
        format!("`lbctl adopt --nlb {} --service {}{flags}`", load_balancer.id, self.service)
    }
}

fn load_balancer_id(record: &Record) -> Option<&str> {
    record.load_balancer()?.id.as_deref()
}

fn listener_entries(record: &Record) -> impl Iterator<Item = (&Key, &Entry)> {
    record.resources.iter().filter(|(key, _)| key.kind == Kind::Listener)
}

/// What only one Service can have, so that two in one plan do not both take it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Unique {
    Name(String),
    /// By the load balancer's id, as are those below.
    Port(String, Key),
    Ownership(String),
    Deletion(String),
}

struct Reservations(BTreeMap<Unique, ServiceId>);

impl Reservations {
    fn new(records: &Records) -> Self {
        let mut held = BTreeMap::new();
        for service in records.services() {
            let Some(record) = records.of(service) else { continue };
            let Some(id) = load_balancer_id(record) else { continue };
            let ports =
                listener_entries(record).map(|(key, _)| Unique::Port(id.into(), key.clone()));
            let owns = record.load_balancer().is_some_and(|entry| entry.ownership.is_owned());
            let all = ports.chain(owns.then(|| Unique::Ownership(id.into())));
            held.extend(all.map(|unique| (unique, service.clone())));
        }
        Self(held)
    }

    /// Fails with the Service that has it.
    fn reserve(&mut self, unique: Unique, service: &ServiceId) -> Result<(), ServiceId> {
        let owner = self.0.entry(unique).or_insert_with(|| service.clone());
        if owner == service { Ok(()) } else { Err(owner.clone()) }
    }
}
