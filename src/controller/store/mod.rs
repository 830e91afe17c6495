//! The cluster as the watches show it, indexed so that one Service's change touches no other.

mod kept;
mod links;
#[cfg(test)]
mod tests;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    sync::Arc,
};

pub use kept::{CLAIMED_BY, CLAIMED_CLASS, Condition, Pod, READY, WatchedService};
use links::Links;
pub use watch::Watches;

use crate::{
    aws::spec::forwards_to,
    k8s::{
        Objects, objects,
        objects::{Binding, Node, Slice},
    },
    ledger::{Record, Records},
    model::ServiceId,
};

/// `namespace/name`, or a node's name.
pub type Name = Arc<str>;

/// An object as it now is. `None` is one that is gone, or of no interest.
pub enum Update {
    Service(Name, Option<WatchedService>),
    Slice(Name, Option<(ServiceId, Slice)>),
    Node(Name, Option<Node>),
    Pod(Name, Option<Pod>),
    Binding(Name, Option<Binding>),
}

impl Update {
    fn keeps_something(&self) -> bool {
        match self {
            Self::Service(_, kept) => kept.is_some(),
            Self::Slice(_, kept) => kept.is_some(),
            Self::Node(_, kept) => kept.is_some(),
            Self::Pod(_, kept) => kept.is_some(),
            Self::Binding(_, kept) => kept.is_some(),
        }
    }
}

/// What an update comes to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// What the Service asks for, or whether it exists.
    Spec(ServiceId),
    /// Only what the controller writes on the Service.
    Marks(ServiceId),
    Endpoints(ServiceId),
    Nodes,
}

#[derive(Default)]
pub struct Store {
    services: BTreeMap<ServiceId, WatchedService>,
    slices: BTreeMap<Name, (ServiceId, Arc<Slice>)>,
    slices_of: Links<ServiceId, Name>,
    /// By a hash of the pod's name, which is far smaller. A collision only costs a look.
    slices_with: Links<u64, Name>,
    hasher: RandomState,
    nodes: Arc<BTreeMap<String, Node>>,
    pods: BTreeMap<Name, Pod>,
    at_gate: BTreeSet<Name>,
    bindings: BTreeMap<Name, Binding>,
    /// For each Service that is served, the Services whose endpoints are its targets.
    sources: BTreeMap<ServiceId, BTreeSet<ServiceId>>,
    /// The same, the other way round.
    followers: Links<ServiceId, ServiceId>,
}

impl Store {
    pub fn apply(&mut self, update: Update) -> Vec<Change> {
        match update {
            Update::Service(name, watched) => {
                self.put_service(&name, watched).into_iter().collect()
            }
            Update::Slice(name, slice) => self.put_slice(name, slice),
            Update::Node(name, node) => self.put_node(&name, node).into_iter().collect(),
            Update::Pod(name, pod) => self.put_pod(name, pod),
            Update::Binding(name, binding) => {
                let old = put(&mut self.bindings, name, binding.clone());
                let both = old.iter().chain(&binding).filter(|_| old != binding);
                both.map(|binding| Change::Spec(binding.service.clone())).collect()
            }
        }
    }

    pub fn service(&self, id: &ServiceId) -> Option<&WatchedService> {
        self.services.get(id)
    }

    pub fn services(&self) -> impl Iterator<Item = &WatchedService> {
        self.services.values()
    }

    /// Counts the Service as served, and among the followers of each of its sources.
    pub fn follow(&mut self, id: &ServiceId, record: Option<&Record>) {
        self.unfollow(id);
        let sources = self.sources_of(id, record);
        sources.iter().for_each(|source| self.followers.link(source, id));
        self.sources.insert(id.clone(), sources);
    }

    pub fn unfollow(&mut self, id: &ServiceId) {
        for source in self.sources.remove(id).iter().flatten() {
            self.followers.unlink(source, id);
        }
    }

    pub fn served(&self) -> impl Iterator<Item = &ServiceId> {
        self.sources.keys()
    }

    /// How many targets a served Service has if they are pods: one for each endpoint and port.
    pub fn pod_targets(&self, id: &ServiceId) -> usize {
        let names = self.sources.get(id).into_iter().flatten().flat_map(|it| self.slices_of.of(it));
        let slices = names.filter_map(|name| self.slices.get(name));
        slices.map(|(_, slice)| slice.endpoints.len() * slice.ports.len()).sum()
    }

    /// The served Services whose targets are this one's endpoints.
    pub fn followers<'a>(&'a self, id: &'a ServiceId) -> impl Iterator<Item = &'a ServiceId> {
        self.followers.of(id)
    }

    /// The Services whose endpoints are this one's targets, or are to be. It is among them.
    fn sources_of(&self, id: &ServiceId, record: Option<&Record>) -> BTreeSet<ServiceId> {
        let entries = record.iter().flat_map(|record| record.resources.values());
        let fed =
            entries.filter_map(|entry| Some(entry.role.as_ref()?.target_source.service.clone()));
        let named = self.service(id).into_iter().flat_map(|watched| forwards_to(&watched.service));
        fed.chain(named).chain([id.clone()]).collect()
    }

    /// All that a plan for these Services rests on.
    pub fn objects<'a>(
        &self,
        services: impl IntoIterator<Item = &'a ServiceId>,
        records: &Records,
    ) -> Objects {
        let mut objects = Objects { live: true, nodes: self.nodes.clone(), ..Objects::default() };
        objects.bindings.extend(self.bindings.values().cloned());
        for id in services.into_iter().flat_map(|id| self.sources_of(id, records.of(id))) {
            let names = self.slices_of.of(&id);
            let slices: Vec<_> =
                names.filter_map(|it| Some(self.slices.get(it)?.1.clone())).collect();
            objects.pods.extend(slices.iter().flat_map(|slice| self.pods_in(&id, slice)));
            objects.services.extend(self.service(&id).map(|it| (id.clone(), it.service.clone())));
            if !slices.is_empty() {
                objects.slices.insert(id, slices);
            }
        }
        objects
    }

    /// The pods that wait for nothing but lbctl's readiness gate.
    pub fn pods_at_gate(&self) -> impl Iterator<Item = (&Name, &Pod)> {
        self.at_gate.iter().filter_map(|name| self.pods.get_key_value(name))
    }

    /// Each Service that has the pod as an endpoint, with the pod's address there.
    pub fn endpoints_of(&self, pod: &str) -> Vec<(ServiceId, IpAddr)> {
        let Some((namespace, pod)) = pod.split_once('/') else { return Vec::new() };
        let hash = self.hasher.hash_one((namespace, pod));
        let slices = self.slices_with.of(&hash).filter_map(|name| self.slices.get(name));
        let near = slices.filter(|(service, _)| &*service.namespace == namespace);
        let found = near.filter_map(|(service, slice)| {
            let endpoint = slice.endpoints.iter().find(|it| it.pod.as_deref() == Some(pod))?;
            Some((service.clone(), endpoint.address))
        });
        found.collect()
    }

    fn pods_in<'a>(
        &'a self,
        service: &'a ServiceId,
        slice: &'a Slice,
    ) -> impl Iterator<Item = (String, objects::Pod)> {
        let endpoints = slice.endpoints.iter().take_while(|_| !self.pods.is_empty());
        endpoints.filter_map(move |endpoint| {
            let name = format!("{}/{}", service.namespace, endpoint.pod.as_ref()?);
            let pod = self.pods.get(name.as_str())?.model.clone();
            Some((name, pod))
        })
    }

    fn put_service(&mut self, name: &str, watched: Option<WatchedService>) -> Option<Change> {
        let id = watched
            .as_ref()
            .map(|watched| watched.service.id.clone())
            .or_else(|| name.parse().ok())?;
        let old = put(&mut self.services, id.clone(), watched);
        match (old.as_ref(), self.services.get(&id)) {
            (old, new) if old == new => None,
            (Some(old), Some(new)) if !new.is_edit_of(old) => Some(Change::Marks(id)),
            _ => Some(Change::Spec(id)),
        }
    }

    fn put_node(&mut self, name: &str, node: Option<Node>) -> Option<Change> {
        (self.nodes.get(name) != node.as_ref()).then(|| {
            put(Arc::make_mut(&mut self.nodes), name.to_owned(), node);
            Change::Nodes
        })
    }

    fn put_slice(&mut self, name: Name, slice: Option<(ServiceId, Slice)>) -> Vec<Change> {
        let new = slice.map(|(service, mut slice)| {
            slice.endpoints.shrink_to_fit();
            (service, Arc::new(slice))
        });
        let old = put(&mut self.slices, name.clone(), new.clone());
        if old == new {
            return Vec::new();
        }
        if let Some((service, slice)) = &old {
            self.slices_of.unlink(service, &name);
            pod_hashes(&self.hasher, service, slice)
                .for_each(|pod| self.slices_with.unlink(&pod, &name));
        }
        if let Some((service, slice)) = &new {
            self.slices_of.link(service, &name);
            pod_hashes(&self.hasher, service, slice)
                .for_each(|pod| self.slices_with.link(&pod, &name));
        }
        let services: BTreeSet<_> = old.into_iter().chain(new).map(|(id, _)| id).collect();
        services.into_iter().map(Change::Endpoints).collect()
    }

    fn put_pod(&mut self, name: Name, pod: Option<Pod>) -> Vec<Change> {
        if pod.as_ref().is_some_and(Pod::is_at_gate) {
            self.at_gate.insert(name.clone());
        } else {
            self.at_gate.remove(&name);
        }
        let new = pod.as_ref().map(|pod| pod.model.clone());
        if put(&mut self.pods, name.clone(), pod).map(|old| old.model) == new {
            return Vec::new();
        }
        self.endpoints_of(&name).into_iter().map(|(id, _)| Change::Endpoints(id)).collect()
    }
}

fn pod_hashes<'a>(
    hasher: &'a RandomState,
    service: &'a ServiceId,
    slice: &'a Slice,
) -> impl Iterator<Item = u64> {
    let pods = slice.endpoints.iter().filter_map(|endpoint| endpoint.pod.as_deref());
    pods.map(|pod| hasher.hash_one((&*service.namespace, pod)))
}

/// Inserts or removes, and returns what was there.
fn put<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}
