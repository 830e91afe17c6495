//! Implements a lock on a Kubernetes Lease.
//!
//! Every write to the Lease is a compare-and-swap. Another candidate takes a held Lease only after
//! it has seen no renewal for the whole lease duration. The holder stops writing after half of that
//! duration. Therefore no two clocks have to agree, and calls in flight have the other half in
//! which to finish.

mod candidacy;
mod candidate;
mod lease_guard;
#[cfg(test)]
mod tests;

use std::time::Duration;

use candidacy::{Candidacy, LeaseAction};
pub use candidate::{Candidate, Role};
use k8s_openapi::api::coordination::v1::Lease as Object;
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
pub use lease_guard::LeaseGuard;
use lease_guard::Moment;
use tokio::time::{Instant, sleep};

use super::timed;
use crate::k8s::{Cluster, ClusterError};

const STANDBY_POLL_INTERVAL: Duration = Duration::from_secs(1);
const POLL_TIMEOUT: Duration = Duration::from_secs(3);

/// A callback that gets the name of a lock's holder each time it changes while a candidate waits.
pub type OnWait<'a> = &'a (dyn Fn(&str) + Sync);

/// The reason why a candidate did not get a Lease.
#[derive(Debug, thiserror::Error)]
pub enum LeaseError {
    #[error("{0} holds the Lease")]
    Held(String),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
}

/// A client for one Kubernetes Lease that is used as a lock.
#[derive(Clone)]
pub struct Lease {
    api: Api<Object>,
    name: String,
    /// Messages refer to the Lease by this text.
    title: String,
}

impl Lease {
    pub fn new(cluster: &Cluster, namespace: &str, name: &str) -> Self {
        Self {
            api: Api::namespaced(cluster.client(), namespace),
            name: name.to_owned(),
            title: format!("Lease {namespace}/{name}"),
        }
    }

    /// Waits for the Lease and takes it.
    ///
    /// A command waits beyond its timeout as long as it has seen no renewal. Otherwise a holder
    /// that died would keep out every command with a short timeout for ever.
    pub async fn acquire(
        &self,
        candidate: &Candidate,
        on_wait: OnWait<'_>,
    ) -> Result<LeaseGuard, LeaseError> {
        let candidacy = Candidacy::new(candidate);
        let mut lease = self.poll(candidate).await?;
        let mut observed_lease = ObservedLease::new(&lease);
        let mut reported_holder = None;
        loop {
            if let Some(lease_guard) =
                self.try_acquire(&candidacy, lease.clone(), observed_lease.unchanged_for()).await?
            {
                return Ok(lease_guard);
            }
            if let Some(holder) = candidacy::holder(&lease) {
                if observed_lease.saw_renewal
                    && candidate.gives_up_after(observed_lease.began.elapsed())
                {
                    // If the withdrawal fails, the controller releases the Lease once without need.
                    let _ = self.update(|lease| candidacy.withdraw(lease)).await;
                    return Err(LeaseError::Held(holder.to_owned()));
                }
                if reported_holder.replace(holder.to_owned()).as_deref() != Some(holder) {
                    on_wait(holder);
                }
            }
            sleep(poll_interval(&candidacy, &lease)).await;
            lease = loop {
                match self.poll(candidate).await {
                    // The time without a renewal goes on counting while the API server is down.
                    Err(error) if error.is_transient() && candidate.role == Role::Controller => {
                        tracing::warn!("{error}");
                        sleep(STANDBY_POLL_INTERVAL).await;
                    }
                    read => break read?,
                }
            };
            observed_lease.observe(&lease);
        }
    }

    /// Takes the Lease or asks for it, if the candidate may. Returns a guard if it took the Lease.
    async fn try_acquire(
        &self,
        candidacy: &Candidacy,
        mut lease: Object,
        unchanged_for: Duration,
    ) -> Result<Option<LeaseGuard>, ClusterError> {
        match candidacy.next_action(&lease, unchanged_for) {
            LeaseAction::Wait => return Ok(None),
            LeaseAction::Ask => candidacy.ask(&mut lease),
            LeaseAction::Take => candidacy.take(&mut lease),
        }
        let sent = Moment::now();
        let stored = match self.put(&lease).await {
            Ok(stored) => stored,
            Err(error) if error.is_conflict() => return Ok(None),
            Err(error) if error.is_transient() => match self.get().await {
                Ok(stored) if candidacy.holds(&stored) => stored,
                _ => return Err(error),
            },
            Err(error) => return Err(error),
        };
        Ok(candidacy
            .holds(&stored)
            .then(|| LeaseGuard::begin(self.clone(), candidacy.clone(), sent)))
    }

    /// Reads the Lease. A Lease that does not exist is returned as a free one.
    async fn get(&self) -> Result<Object, ClusterError> {
        let found = timed(format!("read {}", self.title), self.api.get_opt(&self.name)).await?;
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        Ok(found.unwrap_or(Object { metadata, spec: None }))
    }

    /// Reads the Lease for a candidate. A controller soon abandons a call that hangs, and sends
    /// another, so that it notices the end of an outage.
    async fn poll(&self, candidate: &Candidate) -> Result<Object, ClusterError> {
        if candidate.role != Role::Controller {
            return self.get().await;
        }
        tokio::time::timeout(POLL_TIMEOUT, self.get()).await.unwrap_or_else(|_| {
            let cause = format!("timed out after {} s", POLL_TIMEOUT.as_secs());
            Err(ClusterError::Unanswered { action: format!("read {}", self.title), cause })
        })
    }

    async fn put(&self, lease: &Object) -> Result<Object, ClusterError> {
        let (action, params) = (format!("write {}", self.title), PostParams::default());
        match lease.metadata.resource_version {
            Some(_) => timed(action, self.api.replace(&self.name, &params, lease)).await,
            None => timed(action, self.api.create(&params, lease)).await,
        }
    }

    /// Reads, edits and writes the Lease, and starts again after a conflict. Returns `None` without
    /// writing if `edit` returns false.
    async fn update(
        &self,
        edit: impl Fn(&mut Object) -> bool,
    ) -> Result<Option<Object>, ClusterError> {
        loop {
            let mut lease = self.get().await?;
            if !edit(&mut lease) {
                return Ok(None);
            }
            match self.put(&lease).await {
                Err(error) if error.is_conflict() => {}
                outcome => return outcome.map(Some),
            }
        }
    }
}

/// No pod is registered while the Lease is free, so a command and the replica that lent it the Lease
/// look often.
fn poll_interval(candidacy: &Candidacy, lease: &Object) -> Duration {
    match candidacy.candidate.role {
        Role::Controller if !candidacy.has_lent(lease) => STANDBY_POLL_INTERVAL,
        Role::Controller | Role::Command { .. } => Duration::from_millis(100),
    }
}

/// What a waiting candidate has seen of the holder's renewals.
struct ObservedLease {
    began: Instant,
    renewal: candidacy::LeaseRenewal,
    changed: Instant,
    saw_renewal: bool,
}

impl ObservedLease {
    fn new(lease: &Object) -> Self {
        let now = Instant::now();
        Self { began: now, renewal: candidacy::renewal(lease), changed: now, saw_renewal: false }
    }

    fn observe(&mut self, lease: &Object) {
        if self.renewal != candidacy::renewal(lease) {
            *self = Self { began: self.began, saw_renewal: true, ..Self::new(lease) };
        }
    }

    fn unchanged_for(&self) -> Duration {
        self.changed.elapsed()
    }
}
