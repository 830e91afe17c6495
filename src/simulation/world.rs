//! The truth: the account, the clusters and the clock, with every change to the account checked.

use futures::FutureExt;

use super::{
    checks::{Auditor, Violation},
    cluster::Cluster,
    history::Home,
    lag::Lag,
    network::{Backend, ESTATE, Who},
    workload::Workload,
};
use crate::{
    cloud::{
        self, Cloud, Estate, Snapshot, Written,
        snapshot::estate::{StoredBalancer, StoredListener},
    },
    model::{
        Tags,
        aws::{Target, Write},
        tags,
    },
};

pub struct World {
    pub cloud: Snapshot,
    /// A copy of what `cloud` holds, to compare it with after the next write.
    pub estate: Estate,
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
pub fn tagged_for(tags: &Tags) -> Option<Who> {
    Who::named(tags.get(tags::CLUSTER)?, tags.get(tags::SERVICE)?)
}

impl World {
    pub fn new(slow: bool, traced: bool) -> Self {
        Self {
            cloud: Snapshot::new(ESTATE.clone()),
            estate: ESTATE.clone(),
            lag: Lag::new(slow, &ESTATE),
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
        self.lag.pass(seconds, &self.estate);
    }

    pub fn workload(&self, who: Who) -> Option<&Workload> {
        self.clusters[who.cluster].workloads.get(&who.service)
    }

    pub fn workload_mut(&mut self, who: Who) -> Option<&mut Workload> {
        self.clusters[who.cluster].workloads.get_mut(&who.service)
    }

    /// The load balancer that the Service names, or else the one that was made for it.
    pub fn balancer_of(&self, who: Who) -> Option<&StoredBalancer> {
        let all = &self.estate.load_balancers;
        let made = all.values().find(|it| self.auditor.deeds.made_for(&it.arn) == Some(who));
        match self.workload(who)?.home {
            Home::Joining(name) => all.get(name),
            Home::Named(name) => made.or(all.get(name)),
            Home::Own => made,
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
    pub fn catch_up(&mut self) -> Estate {
        let before = std::mem::replace(&mut self.estate, self.cloud.estate());
        self.lag.notice(&before, &self.estate);
        before
    }
}

impl Estate {
    /// The load balancer that forwards to a target group.
    pub(super) fn user_of(&self, group: &str) -> Option<&StoredBalancer> {
        let uses = |listener: &StoredListener| listener.forward.contains_key(group);
        self.load_balancers.values().find(|balancer| balancer.listeners.values().any(uses))
    }

    pub(super) fn targets_behind<'a>(
        &'a self,
        listener: &'a StoredListener,
    ) -> impl Iterator<Item = &'a Target> {
        listener.forward.keys().flat_map(|name| &self.target_groups[name].targets)
    }

    /// The Services that a listener is tagged for or leads to. One may come more than once.
    pub(super) fn users<'a>(&'a self, listener: &'a StoredListener) -> impl Iterator<Item = Who> {
        let backends = self.targets_behind(listener).filter_map(Backend::at);
        tagged_for(&listener.tags).into_iter().chain(backends.map(|backend| backend.who))
    }
}
