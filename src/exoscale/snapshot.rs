//! A recorded zone in Exoscale's place. Its operations end at once.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};

use super::api::{Api, BalancerUpdate, Call, Ended};
use crate::{
    cloud::{CloudError, Fault, Result, SnapshotError, recording},
    model::{
        digest,
        exoscale::{
            Balancer, BalancerId, Estate, Instance, Listener, ListenerId, NewBalancer, NewListener,
            Pool, Settings, SksCluster, State,
        },
    },
};

#[derive(Debug)]
pub struct Snapshot {
    zone: String,
    estate: Mutex<Estate>,
    file: Option<PathBuf>,
}

impl Snapshot {
    /// Writes change only the copy in memory, unless [`Self::saving_to`] names a file.
    pub fn new(estate: Estate) -> Self {
        Self { zone: estate.zone.clone(), estate: Mutex::new(estate), file: None }
    }

    pub fn open(path: &Path) -> std::result::Result<Self, SnapshotError> {
        let version = |estate: &Estate| estate.version;
        recording::decode(&recording::read(path)?, path, Estate::VERSION, version).map(Self::new)
    }

    /// Saves the estate after each write. A write that cannot be saved fails and changes nothing.
    pub fn saving_to(self, file: PathBuf) -> Self {
        Self { file: Some(file), ..self }
    }

    pub(super) fn estate(&self) -> MutexGuard<'_, Estate> {
        self.estate.lock()
    }
}

#[async_trait]
impl Api for Snapshot {
    fn zone(&self) -> Result<&str> {
        Ok(&self.zone)
    }

    async fn balancers(&self) -> Result<Vec<Balancer>> {
        Ok(self.estate().balancers.clone())
    }

    async fn balancer(&self, id: &BalancerId) -> Result<Option<Balancer>> {
        Ok(self.estate().balancer(id).cloned())
    }

    async fn pools(&self) -> Result<Vec<Pool>> {
        Ok(self.estate().pools.clone())
    }

    async fn instances(&self) -> Result<Vec<Instance>> {
        Ok(self.estate().instances.clone())
    }

    async fn sks_clusters(&self) -> Result<Vec<SksCluster>> {
        Ok(self.estate().sks_clusters.clone())
    }

    async fn call(&self, call: &Call) -> Result<Ended> {
        let fail =
            |(fault, message): (Fault, &str)| CloudError::new(fault, call.operation(), message);
        let mut estate = self.estate();
        let mut next = estate.clone();
        change(&mut next, call).map_err(fail)?;
        check(&next).map_err(fail)?;
        if let Some(file) = &self.file {
            recording::save(&next, file)
                .map_err(|error| fail((Fault::Refused, &error.to_string())))?;
        }
        *estate = next;
        Ok(Ended::Done)
    }
}

type Answer<T> = std::result::Result<T, (Fault, &'static str)>;

fn change(estate: &mut Estate, call: &Call) -> Answer<()> {
    // An id must differ from those in the estate, and be the same in every rehearsal.
    let fresh = uuid(&digest(&(&*estate, call.operation())));
    match call {
        Call::CreateBalancer(NewBalancer { name, description, labels }) => {
            let is_free = |ip: &String| estate.balancers.iter().all(|b| b.ip.as_ref() != Some(ip));
            let ip = (1..=254).map(|host| format!("192.0.2.{host}")).find(is_free);
            estate.balancers.push(Balancer {
                id: fresh.into(),
                name: name.clone(),
                description: description.clone(),
                ip: Some(ip.ok_or((Fault::Refused, "the snapshot has no address left"))?),
                state: State::Running,
                labels: labels.clone(),
                listeners: Vec::new(),
            });
        }
        Call::UpdateBalancer(id, update) => {
            let (found, BalancerUpdate { name, description, labels }) =
                (balancer(estate, id)?, update);
            name.iter().for_each(|name| found.name.clone_from(name));
            description.iter().for_each(|text| found.description.clone_from(text));
            labels.iter().for_each(|labels| found.labels.clone_from(labels));
        }
        Call::ClearDescription(id) => balancer(estate, id)?.description.clear(),
        Call::ClearLabels(id) => balancer(estate, id)?.labels.clear(),
        Call::DeleteBalancer(id) => estate.balancers.retain(|found| found.id != *id),
        Call::AddListener(id, NewListener { settings, instance_pool }) => {
            estate.pool(&instance_pool.id).ok_or((Fault::NotFound, "no such instance pool"))?;
            balancer(estate, id)?.listeners.push(Listener {
                id: fresh.into(),
                state: State::Running,
                settings: settings.clone(),
                instance_pool: instance_pool.clone(),
            });
        }
        Call::UpdateListener(id, listener, to) => settings(estate, id, listener)?.clone_from(to),
        Call::ClearListenerDescription(id, listener) => {
            settings(estate, id, listener)?.description.clear();
        }
        Call::DeleteListener(id, listener) => {
            balancer(estate, id)?.listeners.retain(|found| found.id != *listener);
        }
    }
    Ok(())
}

/// Finds what no real zone could hold.
fn check(estate: &Estate) -> Answer<()> {
    for balancer in &estate.balancers {
        if estate.named(&balancer.name) != Some(balancer) {
            return Err((Fault::Duplicate, "Load Balancer name is already in use"));
        }
        if balancer
            .listeners
            .iter()
            .any(|one| balancer.listener_on(one.settings.port()) != Some(one))
        {
            return Err((Fault::Duplicate, "the port is already in use"));
        }
    }
    Ok(())
}

fn balancer<'a>(estate: &'a mut Estate, id: &BalancerId) -> Answer<&'a mut Balancer> {
    let found = estate.balancers.iter_mut().find(|found| found.id == *id);
    found.ok_or((Fault::NotFound, "no such load balancer"))
}

fn settings<'a>(
    estate: &'a mut Estate,
    id: &BalancerId,
    listener: &ListenerId,
) -> Answer<&'a mut Settings> {
    let found = balancer(estate, id)?.listeners.iter_mut().find(|found| found.id == *listener);
    Ok(&mut found.ok_or((Fault::NotFound, "no such listener"))?.settings)
}

fn uuid(hex: &str) -> String {
    format!("{hex:.8}-0000-4000-8000-{hex:.12}")
}
