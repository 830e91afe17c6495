//! Plans for Exoscale. Pure and synchronous, like every planner.

mod agenda;
mod balancer;
mod evidence;
mod leave;
mod listeners;
mod locate;
mod pools;
#[cfg(test)]
mod rig;
mod scope;
mod seats;
mod serve;
mod switches;
mod take_over;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use agenda::Agenda;
pub use serve::settled;

use crate::{
    config::Config,
    model::{
        Consent, Entry, Goal, Key, Kind, Record, Records, Request, Resource, ServiceId,
        exoscale::{Balancer, Estate},
        tags::Mark,
    },
};

/// All that one Service's plan rests on.
#[derive(Clone, Copy)]
struct Case<'a> {
    config: &'a Config,
    request: &'a Request,
    records: &'a Records,
    estate: &'a Estate,
    service: &'a ServiceId,
    record: &'a Record,
}

impl<'a> Case<'a> {
    fn goal_of(&self, service: &ServiceId) -> Option<&'a Goal> {
        self.request.goals.get(service)
    }

    fn has_operator(&self) -> bool {
        self.request.options.consent == Consent::Operator
            || matches!(self.goal_of(self.service), Some(Goal::Adopt(_)))
    }

    /// Whether a mark names this cluster and Service, in whichever ledger.
    fn is_named_by(&self, mark: &Mark) -> bool {
        self.config.is_cluster(&mark.cluster) && mark.holder.service() == Some(self.service)
    }

    /// The owner that a load balancer's labels name, unless that is this Service in this ledger.
    fn rival(&self, balancer: &Balancer) -> Option<Mark> {
        let mark = Mark::from_tags(&balancer.tags())?;
        (!self.is_named_by(&mark) || mark.ledger != self.records.ledger).then_some(mark)
    }

    /// The record's load balancer: by its id or, if the create's reply was lost, by name and labels.
    fn recorded(&self) -> Option<&'a Balancer> {
        let entry = self.record.balancer()?;
        let is_ours = |found: &&Balancer| {
            Mark::from_tags(&found.tags()).is_some() && self.rival(found).is_none()
        };
        match &entry.id {
            Some(id) => self.estate.balancer(id),
            None => self.estate.named(&entry.name).filter(is_ours),
        }
    }

    /// The records of the other Services that use a load balancer.
    fn neighbours(
        &self,
        balancer: &'a Balancer,
    ) -> impl Iterator<Item = (&'a ServiceId, &'a Record)> {
        let (records, me) = (self.records, self.service);
        let others = records.services().filter(move |other| *other != me);
        let others = others.filter_map(|other| Some((other, records.of(other)?)));
        others.filter(|(_, record)| balancer_id(record) == Some(&balancer.id))
    }

    fn listener_entries(&self) -> impl Iterator<Item = (&'a Key, &'a Entry)> {
        listener_entries(self.record)
    }

    fn resource(&self, balancer: &Balancer) -> Resource {
        let resource = balancer.resource();
        let maker = self.request.makers.get(&*balancer.id).cloned();
        Resource { maker: maker.or(resource.maker), ..resource }
    }

    fn adopt_command(&self, balancer: &Balancer, flags: &str) -> String {
        format!("`lbctl adopt --nlb {} --service {}{flags}`", balancer.id, self.service)
    }
}

fn balancer_id(record: &Record) -> Option<&str> {
    record.balancer()?.id.as_deref()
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

struct Bookings(BTreeMap<Unique, ServiceId>);

impl Bookings {
    fn new(records: &Records) -> Self {
        let mut held = BTreeMap::new();
        for service in records.services() {
            let Some(record) = records.of(service) else { continue };
            let Some(id) = balancer_id(record) else { continue };
            let ports =
                listener_entries(record).map(|(key, _)| Unique::Port(id.into(), key.clone()));
            let owns = record.balancer().is_some_and(|entry| entry.ownership.is_owned());
            let all = ports.chain(owns.then(|| Unique::Ownership(id.into())));
            held.extend(all.map(|unique| (unique, service.clone())));
        }
        Self(held)
    }

    /// Fails with the Service that has it.
    fn book(&mut self, unique: Unique, service: &ServiceId) -> Result<(), ServiceId> {
        let holder = self.0.entry(unique).or_insert_with(|| service.clone());
        if holder == service { Ok(()) } else { Err(holder.clone()) }
    }
}
