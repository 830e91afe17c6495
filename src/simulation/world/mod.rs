//! The truth: the account, the clusters and the clock, with every change to the account checked.

pub mod checks;

use futures::FutureExt;

use self::checks::{Auditor, Violation};
use super::{
    cluster::Cluster,
    history::LoadBalancerChoice,
    lag::Lag,
    network::{Backend, INVENTORY, ServiceRef},
    workload::Workload,
};
use crate::{
    aws::{
        api::{
            AwsApi, Inventory, Snapshot, Written,
            snapshot::inventory::{StoredListener, StoredLoadBalancer},
        },
        model::{Target, Write},
    },
    cloud,
    model::{Tags, tags},
};

pub struct World {
    pub cloud: Snapshot,
    /// A copy of what `cloud` holds, to compare it with after the next write.
    pub inventory: Inventory,
    pub lag: Lag,
    pub clusters: [Cluster; 2],
    pub auditor: Auditor,
    /// The first promise that was broken.
    pub violation: Option<Violation>,
    /// What happened, line by line, when someone wants to know.
    pub trace: Option<Vec<String>>,
    /// These are the writes of lbctl's that took effect.
    pub writes: Vec<Write>,
}

/// The snapshot answers at once.
pub fn at_once<T>(call: impl Future<Output = T>) -> T {
    call.now_or_never().unwrap()
}

/// The Service that lbctl's tags name.
pub fn tagged_for(tags: &Tags) -> Option<ServiceRef> {
    ServiceRef::named(tags.get(tags::CLUSTER)?, tags.get(tags::SERVICE)?)
}

impl World {
    pub fn new(slow: bool, traced: bool) -> Self {
        Self {
            cloud: Snapshot::new(INVENTORY.clone()),
            inventory: INVENTORY.clone(),
            lag: Lag::new(slow, &INVENTORY),
            clusters: [0, 1].map(Cluster::new),
            auditor: Auditor::default(),
            violation: None,
            trace: traced.then(Vec::new),
            writes: Vec::new(),
        }
    }

    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = self.trace.as_mut().filter(|_| self.violation.is_none()) {
            trace.push(line());
        }
    }

    pub fn judge(&mut self, verdict: Result<(), Violation>) {
        self.violation = self.violation.take().or(verdict.err());
    }

    pub fn pass(&mut self, seconds: i64) {
        self.lag.pass(seconds, &self.inventory);
    }

    pub fn workload(&self, service_ref: ServiceRef) -> Option<&Workload> {
        self.clusters[service_ref.cluster].workloads.get(&service_ref.service)
    }

    pub fn workload_mut(&mut self, service_ref: ServiceRef) -> Option<&mut Workload> {
        self.clusters[service_ref.cluster].workloads.get_mut(&service_ref.service)
    }

    /// The load balancer that the Service names, or else the one that was made for it.
    pub fn load_balancer_of(&self, service_ref: ServiceRef) -> Option<&StoredLoadBalancer> {
        let all = &self.inventory.load_balancers;
        let made =
            all.values().find(|it| self.auditor.action_log.made_for(&it.arn) == Some(service_ref));
        match self.workload(service_ref)?.home {
            LoadBalancerChoice::Joining(name) => all.get(name),
            LoadBalancerChoice::Named(name) => made.or(all.get(name)),
            LoadBalancerChoice::Own => made,
        }
    }

    /// Makes one of a cluster's writes, and checks what it did.
    pub fn write(&mut self, cluster: usize, write: &Write) -> cloud::Result<Written> {
        let written = at_once(self.cloud.write(write))?;
        let traffic = self.traffic();
        let before = self.catch_up();
        self.writes.push(write.clone());
        let verdict = self.audit(cluster, write, &before, &traffic);
        self.judge(verdict);
        Ok(written)
    }

    /// Takes in what has changed in `cloud`, and returns the estate as it was.
    pub fn catch_up(&mut self) -> Inventory {
        let before = std::mem::replace(&mut self.inventory, self.cloud.inventory());
        self.lag.notice(&before, &self.inventory);
        before
    }
}

impl Inventory {
    /// The load balancer that forwards to a target group.
    pub(super) fn user_of(&self, target_group: &str) -> Option<&StoredLoadBalancer> {
        let uses = |listener: &StoredListener| listener.forward.contains_key(target_group);
        self.load_balancers
            .values()
            .find(|load_balancer| load_balancer.listeners.values().any(uses))
    }

    pub(super) fn targets_behind<'a>(
        &'a self,
        listener: &'a StoredListener,
    ) -> impl Iterator<Item = &'a Target> {
        listener.forward.keys().flat_map(|name| &self.target_groups[name].targets)
    }

    /// The Services that a listener is tagged for or leads to. One may come more than once.
    pub(super) fn users<'a>(
        &'a self,
        listener: &'a StoredListener,
    ) -> impl Iterator<Item = ServiceRef> {
        let backends = self.targets_behind(listener).filter_map(Backend::at);
        tagged_for(&listener.tags).into_iter().chain(backends.map(|backend| backend.service_ref))
    }
}
