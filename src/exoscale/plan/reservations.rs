//! Keeps two Services of one plan from taking the same thing.

use std::collections::BTreeMap;

use super::context::{listener_entries, load_balancer_id};
use crate::{
    exoscale::model::LoadBalancerId,
    ledger::Records,
    model::{Key, ServiceId},
};

/// Something that only one Service can have.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reservation {
    LoadBalancerName(String),
    Port(LoadBalancerId, Key),
    Ownership(LoadBalancerId),
    Deletion(LoadBalancerId),
}

/// Which Service has each thing, by the ledger or by the drafts so far.
pub struct Reservations(BTreeMap<Reservation, ServiceId>);

impl Reservations {
    pub fn new(records: &Records) -> Self {
        let mut reserved = BTreeMap::new();
        for service in records.services() {
            let Some(record) = records.of(service) else { continue };
            let Some(id) = load_balancer_id(record) else { continue };
            let ports =
                listener_entries(record).map(|(key, _)| Reservation::Port(id.into(), key.clone()));
            let is_owned = record.load_balancer().is_some_and(|entry| entry.ownership.is_owned());
            let all = ports.chain(is_owned.then(|| Reservation::Ownership(id.into())));
            reserved.extend(all.map(|reservation| (reservation, service.clone())));
        }
        Self(reserved)
    }

    /// Fails with the other Service, if one has it already.
    pub fn reserve(
        &mut self,
        reservation: Reservation,
        service: &ServiceId,
    ) -> Result<(), ServiceId> {
        let holder = self.0.entry(reservation).or_insert_with(|| service.clone());
        if holder == service { Ok(()) } else { Err(holder.clone()) }
    }
}
