//! Holds the real state of the simulation, and checks every write that lbctl makes to the account.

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

/// The simulated account, the two clusters and the clock.
pub struct World {
    pub cloud: Snapshot,
    /// This is a copy of what `cloud` holds. It is compared with `cloud` after the next write.
    pub inventory: Inventory,
    pub lag: Lag,
    pub clusters: [Cluster; 2],
    pub auditor: Auditor,
    /// This is the first promise that was broken.
    pub violation: Option<Violation>,
    /// This lists what happened, line by line. It is absent unless the history is traced.
    pub trace: Option<Vec<String>>,
    /// These are lbctl's writes that took effect.
    pub writes: Vec<Write>,
}

/// Returns the result of a call to the snapshot, which never has to wait.
pub fn expect_ready<T>(call: impl Future<Output = T>) -> T {
    call.now_or_never().unwrap()
}

/// Returns the Service that lbctl's ownership tags name.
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

    /// Adds a line to the trace, if there is a trace and no promise has been broken yet.
    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if self.violation.is_none()
            && let Some(trace) = &mut self.trace
        {
            trace.push(line());
        }
    }

    /// Records the violation in a check's result, unless an earlier one is recorded.
    pub fn record_result(&mut self, result: Result<(), Violation>) {
        self.violation = self.violation.take().or(result.err());
    }

    /// Advances the simulated clock.
    pub fn pass(&mut self, seconds: i64) {
        self.lag.pass(seconds, &self.inventory);
    }

    pub fn workload(&self, service_ref: ServiceRef) -> Option<&Workload> {
        self.clusters[service_ref.cluster].workloads.get(&service_ref.service)
    }

    pub fn workload_mut(&mut self, service_ref: ServiceRef) -> Option<&mut Workload> {
        self.clusters[service_ref.cluster].workloads.get_mut(&service_ref.service)
    }

    /// Returns the load balancer that the Service names, or else the one that was created for it.
    pub fn load_balancer_of(&self, service_ref: ServiceRef) -> Option<&StoredLoadBalancer> {
        let all = &self.inventory.load_balancers;
        let made = all.values().find(|load_balancer| {
            self.auditor.action_log.made_for(&load_balancer.arn) == Some(service_ref)
        });
        match self.workload(service_ref)?.load_balancer_choice {
            LoadBalancerChoice::Joining(name) => all.get(name),
            LoadBalancerChoice::Named(name) => made.or(all.get(name)),
            LoadBalancerChoice::Own => made,
        }
    }

    /// Makes one of a cluster's writes, and checks what it did.
    pub fn write(&mut self, cluster: usize, write: &Write) -> cloud::Result<Written> {
        let written = expect_ready(self.cloud.write(write))?;
        let traffic = self.traffic();
        let before = self.refresh_inventory();
        self.writes.push(write.clone());
        let result = self.audit(cluster, write, &before, &traffic);
        self.record_result(result);
        self.lag.keep_acting_on(before);
        Ok(written)
    }

    /// Copies the current state of `cloud` into `inventory`, and returns the previous inventory.
    pub fn refresh_inventory(&mut self) -> Inventory {
        let before = std::mem::replace(&mut self.inventory, self.cloud.inventory());
        self.lag.start_delays(&before, &self.inventory);
        before
    }
}

impl Inventory {
    /// Returns the load balancer that forwards to a target group.
    pub(super) fn load_balancer_forwarding_to(
        &self,
        target_group: &str,
    ) -> Option<&StoredLoadBalancer> {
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

    /// Returns the Services that a listener is tagged for or forwards to. A Service may appear more
    /// than once.
    pub(super) fn users<'a>(
        &'a self,
        listener: &'a StoredListener,
    ) -> impl Iterator<Item = ServiceRef> {
        let backends = self.targets_behind(listener).filter_map(Backend::at);
        tagged_for(&listener.tags).into_iter().chain(backends.map(|backend| backend.service_ref))
    }
}
