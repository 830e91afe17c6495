//! Records who really wrote what, and what operators have agreed to.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::{Delta, Fact, Part};
use crate::{
    aws::{
        api::Inventory,
        model::{Arn, Write},
    },
    ledger::OnDelete,
    simulation::{network::ServiceRef, world::tagged_for},
};

/// The checks' own record of writes and consent, which is independent of the ledger. Each array has
/// one element for each cluster.
#[derive(Default)]
pub struct ActionLog {
    /// These are the facts that the cluster wrote and has not undone, each with its last written
    /// value.
    pub(super) written: [BTreeMap<Fact, Option<String>>; 2],
    /// These are the values that the cluster found before it overwrote them.
    found: [BTreeSet<(Fact, Option<String>)>; 2],
    /// These are the facts that the cluster wrote and then lost the record of.
    pub(super) forgotten: [BTreeSet<Fact>; 2],
    made_for: BTreeMap<Arn, ServiceRef>,
    /// These are the names of the load balancers that each Service may use.
    pub(super) consented: BTreeSet<(ServiceRef, String)>,
    /// These are the resources that the cluster was told to adopt as owned.
    pub(super) granted: [BTreeMap<String, OnDelete>; 2],
    /// These are the resources whose conflicting fields the cluster was told to take.
    pub(super) forced: [BTreeSet<String>; 2],
    /// These are the names of the load balancers that were released or retained.
    pub(super) kept: BTreeSet<String>,
    /// These are the ids of the resources that a Service used when it was released or retained.
    pub(super) released: BTreeSet<String>,
    /// These are the resources from which a release has removed lbctl's tags. A resource leaves the
    /// set when an operator adopts it with `--on-delete delete`.
    pub(super) untagged_by_release: BTreeSet<String>,
    /// These are the load balancers that lbctl has tagged as retained, each with its Service.
    pub(super) retained: BTreeMap<String, ServiceRef>,
    /// These are all the ports on which each Service has asked for traffic or health checks.
    target_ports: BTreeMap<ServiceRef, BTreeSet<u16>>,
    /// These are the target ports of the cluster's released Services, whose node rules stay.
    pub(super) released_ports: [BTreeSet<u16>; 2],
    /// This tells whether the cluster's ledger was ever restored from a backup.
    pub restored: [bool; 2],
}

impl ActionLog {
    pub(super) fn record_write(&mut self, cluster: usize, deltas: &[Delta], inventory: &Inventory) {
        let (written, found) = (&mut self.written[cluster], &mut self.found[cluster]);
        for Delta { fact, before, after } in deltas {
            if written.get(fact) != Some(before) {
                found.insert((fact.clone(), before.clone()));
            }
            if found.contains(&(fact.clone(), after.clone())) {
                written.remove(fact);
            } else {
                written.insert(fact.clone(), after.clone());
            }
        }
        // Revoking the other cluster's rule takes that cluster's write back.
        for delta in
            deltas.iter().filter(|delta| delta.fact.part == Part::Rule && delta.after.is_none())
        {
            if self.written[1 - cluster].get(&delta.fact) == Some(&delta.before) {
                self.written.iter_mut().for_each(|written| drop(written.remove(&delta.fact)));
            }
        }
        let made = deltas.iter().filter(|delta| delta.fact.part == Part::Itself);
        for delta in made {
            let mut load_balancers = inventory.load_balancers.iter();
            if let Some((name, load_balancer)) =
                load_balancers.find(|(_, load_balancer)| *load_balancer.arn == delta.fact.of)
                && let Some(service_ref) = tagged_for(&load_balancer.tags)
            {
                self.made_for.insert(load_balancer.arn.clone(), service_ref);
                self.consented.insert((service_ref, name.clone()));
            }
        }
    }

    /// Returns whether a write puts back rules of the cluster's that someone else removed.
    pub(super) fn restores_rules(&self, cluster: usize, deltas: &[Delta]) -> bool {
        deltas.iter().any(|delta| {
            delta.fact.part == Part::Rule
                && self.written[cluster].get(&delta.fact) == Some(&delta.after)
        })
    }

    /// Returns whether the write changes a listener that an operator handed over, together with
    /// everything behind that listener.
    pub(super) fn was_given(&self, cluster: usize, write: &Write) -> bool {
        let Write::ModifyListener { listener, .. } = write else { return false };
        self.forced[cluster].contains(&**listener)
            || self.granted[cluster].contains_key(&**listener)
    }

    pub fn made_for(&self, load_balancer: &Arn) -> Option<ServiceRef> {
        self.made_for.get(load_balancer).copied()
    }

    pub(super) fn has_made(&self, cluster: usize, id: &str) -> bool {
        self.written[cluster].contains_key(&Fact::existence(id))
    }

    /// Records that the Service may use the load balancer.
    pub fn consent(&mut self, service_ref: ServiceRef, load_balancer: &str) {
        self.consented.insert((service_ref, load_balancer.to_owned()));
    }

    pub fn has_consent(&self, service_ref: ServiceRef, load_balancer: &str) -> bool {
        self.consented.contains(&(service_ref, load_balancer.to_owned()))
    }

    /// Records that an operator ran `adopt --owned` on these resources.
    pub fn grant(&mut self, cluster: usize, ids: Vec<String>, on_delete: OnDelete) {
        for id in ids {
            if on_delete == OnDelete::Delete {
                self.untagged_by_release.remove(&id);
                self.retained.remove(&id);
            }
            let granted = self.granted[cluster].entry(id).or_insert(on_delete);
            *granted = on_delete.min(*granted);
        }
    }

    /// Records that an operator used `--force-conflicts` on these resources.
    pub fn force(&mut self, cluster: usize, ids: Vec<String>) {
        self.forced[cluster].extend(ids);
    }

    /// Records that the load balancer with this name was released or retained.
    pub fn keep(&mut self, load_balancer: &str) {
        self.kept.insert(load_balancer.to_owned());
    }

    pub fn release(&mut self, ids: Vec<String>) {
        self.released.extend(ids);
    }

    pub fn retain(&mut self, service_ref: ServiceRef, load_balancer: &Arn) {
        self.retained.insert(load_balancer.to_string(), service_ref);
    }

    pub fn stop_retaining(&mut self, service_ref: ServiceRef) {
        self.retained.retain(|_, owner| *owner != service_ref);
    }

    pub fn note_target_ports(&mut self, service_ref: ServiceRef, ports: Vec<u16>) {
        self.target_ports.entry(service_ref).or_default().extend(ports);
    }

    pub fn release_node_rules(&mut self, service_ref: ServiceRef) {
        self.released_ports[service_ref.cluster]
            .extend(self.target_ports.get(&service_ref).into_iter().flatten());
    }

    pub fn was_granted(&self, cluster: usize, id: &str) -> bool {
        self.granted[cluster].contains_key(id)
    }

    pub fn is_kept(&self, load_balancer: &str) -> bool {
        self.kept.contains(load_balancer)
    }

    /// Records that the cluster has lost the record of everything that it has written.
    pub fn forget(&mut self, cluster: usize) {
        self.forgotten[cluster].extend(self.written[cluster].keys().cloned());
    }

    /// Records that a ledger has the resource again, so that lbctl must delete it.
    pub fn recall(&mut self, cluster: usize, id: &str) {
        self.forgotten[cluster].remove(&Fact::existence(id));
    }
}
