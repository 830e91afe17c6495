//! Who really wrote what, and what operators have agreed to.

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

#[derive(Default)]
pub struct ActionLog {
    /// By cluster: what it wrote and has not taken back, with the value that it last wrote.
    pub(super) written: [BTreeMap<Fact, Option<String>>; 2],
    /// By cluster: what it found where it wrote.
    found: [BTreeSet<(Fact, Option<String>)>; 2],
    /// By cluster: what it wrote and then lost the record of.
    pub(super) forgotten: [BTreeSet<Fact>; 2],
    made_for: BTreeMap<Arn, ServiceRef>,
    /// The load balancers that each Service may use, by name.
    pub(super) consented: BTreeSet<(ServiceRef, String)>,
    /// By cluster: what it was told to adopt as its own.
    pub(super) granted: [BTreeMap<String, OnDelete>; 2],
    /// By cluster: the resources whose fields it was told to take.
    pub(super) forced: [BTreeSet<String>; 2],
    /// The load balancers that were released or retained, by name.
    pub(super) kept: BTreeSet<String>,
    /// The ids of their parts at that moment.
    pub(super) released: BTreeSet<String>,
    /// The resources that a release has taken lbctl's tags off, until an operator dooms them again.
    pub(super) untagged_by_release: BTreeSet<String>,
    /// The load balancers that lbctl has tagged as retained, each with its Service.
    pub(super) retained: BTreeMap<String, ServiceRef>,
    /// Every port on which each Service has asked to be reached or probed.
    target_ports: BTreeMap<ServiceRef, BTreeSet<u16>>,
    /// By cluster: the target ports of released Services, whose node rules stay.
    pub(super) released_ports: [BTreeSet<u16>; 2],
    /// By cluster: whether its ledger was ever restored from a backup.
    pub restored: [bool; 2],
}

impl ActionLog {
    pub(super) fn learn(&mut self, cluster: usize, deltas: &[Delta], inventory: &Inventory) {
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
                load_balancers.find(|(_, it)| *it.arn == delta.fact.of)
                && let Some(service_ref) = tagged_for(&load_balancer.tags)
            {
                self.made_for.insert(load_balancer.arn.clone(), service_ref);
                self.consented.insert((service_ref, name.clone()));
            }
        }
    }

    /// Whether a write puts back rules of the cluster's that someone else removed.
    pub(super) fn restores_rules(&self, cluster: usize, deltas: &[Delta]) -> bool {
        deltas.iter().any(|it| {
            it.fact.part == Part::Rule && self.written[cluster].get(&it.fact) == Some(&it.after)
        })
    }

    /// Whether it changes a listener that an operator handed over, with all that is behind it.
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

    pub fn consent(&mut self, service_ref: ServiceRef, load_balancer: &str) {
        self.consented.insert((service_ref, load_balancer.to_owned()));
    }

    pub fn has_consent(&self, service_ref: ServiceRef, load_balancer: &str) -> bool {
        self.consented.contains(&(service_ref, load_balancer.to_owned()))
    }

    /// `adopt --owned`, of these resources.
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

    /// `--force-conflicts`, on these resources.
    pub fn force(&mut self, cluster: usize, ids: Vec<String>) {
        self.forced[cluster].extend(ids);
    }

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

    pub fn forget(&mut self, cluster: usize) {
        self.forgotten[cluster].extend(self.written[cluster].keys().cloned());
    }

    /// A ledger has the resource again, and must see it deleted.
    pub fn recall(&mut self, cluster: usize, id: &str) {
        self.forgotten[cluster].remove(&Fact::existence(id));
    }
}
