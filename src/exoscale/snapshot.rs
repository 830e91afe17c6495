//! Serves the API from a recorded zone. Its operations end at once.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};

use super::{
    api::{Api, Call, Ended, LoadBalancerUpdate},
    model::{
        Instance, Inventory, Listener, ListenerId, LoadBalancer, LoadBalancerId, NewListener,
        NewLoadBalancer, Pool, Settings, SksCluster, State,
    },
};
use crate::{
    cloud::{CloudError, ErrorKind, Result, SnapshotError, snapshot_file},
    model::digest,
};

/// An inventory in memory that answers reads and takes writes in place of Exoscale.
#[derive(Debug)]
pub struct Snapshot {
    zone: String,
    inventory: Mutex<Inventory>,
    file: Option<PathBuf>,
}

impl Snapshot {
    /// Returns a snapshot whose writes stay in memory, unless [`Self::saving_to`] names a file.
    pub fn new(inventory: Inventory) -> Self {
        Self { zone: inventory.zone.clone(), inventory: Mutex::new(inventory), file: None }
    }

    pub fn open(path: &Path) -> std::result::Result<Self, SnapshotError> {
        let version = |inventory: &Inventory| inventory.version;
        snapshot_file::decode(&snapshot_file::read(path)?, path, Inventory::VERSION, version)
            .map(Self::new)
    }

    /// Makes each write save the inventory. A write that cannot be saved fails and changes nothing.
    pub fn saving_to(self, file: PathBuf) -> Self {
        Self { file: Some(file), ..self }
    }

    pub(super) fn inventory(&self) -> MutexGuard<'_, Inventory> {
        self.inventory.lock()
    }
}

#[async_trait]
impl Api for Snapshot {
    fn zone(&self) -> Result<&str> {
        Ok(&self.zone)
    }

    async fn load_balancers(&self) -> Result<Vec<LoadBalancer>> {
        Ok(self.inventory().load_balancers.clone())
    }

    async fn load_balancer(&self, id: &LoadBalancerId) -> Result<Option<LoadBalancer>> {
        Ok(self.inventory().load_balancer(id).cloned())
    }

    async fn pools(&self) -> Result<Vec<Pool>> {
        Ok(self.inventory().pools.clone())
    }

    async fn instances(&self) -> Result<Vec<Instance>> {
        Ok(self.inventory().instances.clone())
    }

    async fn sks_clusters(&self) -> Result<Vec<SksCluster>> {
        Ok(self.inventory().sks_clusters.clone())
    }

    async fn call(&self, call: &Call) -> Result<Ended> {
        let fail =
            |(kind, message): (ErrorKind, &str)| CloudError::new(kind, call.operation(), message);
        let mut inventory = self.inventory();
        let mut next = inventory.clone();
        change(&mut next, call).map_err(fail)?;
        check(&next).map_err(fail)?;
        if let Some(file) = &self.file {
            snapshot_file::save(&next, file)
                .map_err(|error| fail((ErrorKind::Refused, &error.to_string())))?;
        }
        *inventory = next;
        Ok(Ended::Done)
    }
}

type CallResult<T> = std::result::Result<T, (ErrorKind, &'static str)>;

fn change(inventory: &mut Inventory, call: &Call) -> CallResult<()> {
    // A new id must differ from those in the inventory, and be the same in every rehearsal.
    let new_id = uuid(&digest(&(&*inventory, call.operation())));
    match call {
        Call::CreateLoadBalancer(NewLoadBalancer { name, description, labels }) => {
            let is_free = |ip: &String| {
                inventory.load_balancers.iter().all(|other| other.ip.as_ref() != Some(ip))
            };
            let ip = (1..=254).map(|host| format!("192.0.2.{host}")).find(is_free);
            inventory.load_balancers.push(LoadBalancer {
                id: new_id.into(),
                name: name.clone(),
                description: description.clone(),
                ip: Some(ip.ok_or((ErrorKind::Refused, "the snapshot has no address left"))?),
                state: State::Running,
                labels: labels.clone(),
                listeners: Vec::new(),
            });
        }
        Call::UpdateLoadBalancer(id, update) => {
            let (found, LoadBalancerUpdate { name, description, labels }) =
                (load_balancer(inventory, id)?, update);
            name.iter().for_each(|name| found.name.clone_from(name));
            description.iter().for_each(|text| found.description.clone_from(text));
            labels.iter().for_each(|labels| found.labels.clone_from(labels));
        }
        Call::ClearDescription(id) => load_balancer(inventory, id)?.description.clear(),
        Call::ClearLabels(id) => load_balancer(inventory, id)?.labels.clear(),
        Call::DeleteLoadBalancer(id) => inventory.load_balancers.retain(|found| found.id != *id),
        Call::AddListener(id, NewListener { settings, instance_pool }) => {
            inventory
                .pool(&instance_pool.id)
                .ok_or((ErrorKind::NotFound, "no such instance pool"))?;
            load_balancer(inventory, id)?.listeners.push(Listener {
                id: new_id.into(),
                state: State::Running,
                settings: settings.clone(),
                instance_pool: instance_pool.clone(),
            });
        }
        Call::UpdateListener(id, listener, to) => settings(inventory, id, listener)?.clone_from(to),
        Call::ClearListenerDescription(id, listener) => {
            settings(inventory, id, listener)?.description.clear();
        }
        Call::DeleteListener(id, listener) => {
            load_balancer(inventory, id)?.listeners.retain(|found| found.id != *listener);
        }
    }
    Ok(())
}

/// Fails on a duplicate name or port, which no real zone could hold.
fn check(inventory: &Inventory) -> CallResult<()> {
    for load_balancer in &inventory.load_balancers {
        if inventory.named(&load_balancer.name) != Some(load_balancer) {
            return Err((ErrorKind::Duplicate, "Load Balancer name is already in use"));
        }
        if load_balancer
            .listeners
            .iter()
            .any(|listener| load_balancer.listener_on(listener.settings.port()) != Some(listener))
        {
            return Err((ErrorKind::Duplicate, "the port is already in use"));
        }
    }
    Ok(())
}

fn load_balancer<'a>(
    inventory: &'a mut Inventory,
    id: &LoadBalancerId,
) -> CallResult<&'a mut LoadBalancer> {
    let found = inventory.load_balancers.iter_mut().find(|found| found.id == *id);
    found.ok_or((ErrorKind::NotFound, "no such load balancer"))
}

fn settings<'a>(
    inventory: &'a mut Inventory,
    id: &LoadBalancerId,
    listener: &ListenerId,
) -> CallResult<&'a mut Settings> {
    let found =
        load_balancer(inventory, id)?.listeners.iter_mut().find(|found| found.id == *listener);
    Ok(&mut found.ok_or((ErrorKind::NotFound, "no such listener"))?.settings)
}

fn uuid(hex: &str) -> String {
    format!("{hex:.8}-0000-4000-8000-{hex:.12}")
}
