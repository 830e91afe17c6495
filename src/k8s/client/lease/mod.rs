//! A lock on a Kubernetes Lease.
//!
//! Every write to the Lease is a compare-and-swap. Others take it only after watching it go
//! unrenewed for a whole term, and the holder stops at half a term, so no two clocks need agree
//! and calls in flight have the other half in which to land.

mod candidate;
mod lease_guard;
mod terms;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use candidate::{Candidate, Role};
use k8s_openapi::api::coordination::v1::Lease as Object;
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
pub use lease_guard::LeaseGuard;
use lease_guard::Moment;
use terms::{Candidacy, LeaseAction};
use tokio::time::{Instant, sleep};

use super::timed;
use crate::k8s::{Cluster, ClusterError};

/// Told who holds a lock, each time that changes while a claimant waits.
pub type OnWait<'a> = &'a (dyn Fn(&str) + Sync);

#[derive(Debug, thiserror::Error)]
pub enum LeaseError {
    #[error("{0} holds the Lease")]
    Held(String),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
}

#[derive(Clone)]
pub struct Lease {
    api: Api<Object>,
    name: String,
    /// As messages name it.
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

    /// A command outlasts its patience while the holder shows no sign of life: otherwise a
    /// holder that died would keep out every impatient command for ever.
    pub async fn acquire(
        &self,
        candidate: &Candidate,
        on_wait: OnWait<'_>,
    ) -> Result<LeaseGuard, LeaseError> {
        let candidacy = Candidacy::new(candidate);
        let mut lease = self.get().await?;
        let mut observed_lease = ObservedLease::new(&lease);
        let mut announced = None;
        loop {
            if let Some(lease_guard) =
                self.make_move(&candidacy, lease.clone(), observed_lease.silence()).await?
            {
                return Ok(lease_guard);
            }
            if let Some(holder) = terms::holder(&lease) {
                if observed_lease.saw_life
                    && candidate.gives_up_after(observed_lease.began.elapsed())
                {
                    // If this fails, the controller yields once for nothing.
                    let _ = self.amend(|lease| candidacy.withdraw(lease)).await;
                    return Err(LeaseError::Held(holder.to_owned()));
                }
                if announced.replace(holder.to_owned()).as_deref() != Some(holder) {
                    on_wait(holder);
                }
            }
            sleep(poll_interval(candidate)).await;
            lease = self.get().await?;
            observed_lease.observe(&lease);
        }
    }

    async fn make_move(
        &self,
        candidacy: &Candidacy,
        mut lease: Object,
        silence: Duration,
    ) -> Result<Option<LeaseGuard>, ClusterError> {
        match candidacy.next_move(&lease, silence) {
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

    /// A Lease that does not exist reads as a free one.
    async fn get(&self) -> Result<Object, ClusterError> {
        let found = timed(format!("read {}", self.title), self.api.get_opt(&self.name)).await?;
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        Ok(found.unwrap_or(Object { metadata, spec: None }))
    }

    async fn put(&self, lease: &Object) -> Result<Object, ClusterError> {
        let (action, params) = (format!("write {}", self.title), PostParams::default());
        match lease.metadata.resource_version {
            Some(_) => timed(action, self.api.replace(&self.name, &params, lease)).await,
            None => timed(action, self.api.create(&params, lease)).await,
        }
    }

    /// Reads, edits and swaps until no other write comes between. `None` if the edit declines.
    async fn amend(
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

fn poll_interval(candidate: &Candidate) -> Duration {
    match candidate.role {
        Role::Command { .. } => Duration::from_millis(300),
        Role::Controller => Duration::from_secs(1),
    }
}

/// A claimant's watch over the holder's pulse.
struct ObservedLease {
    began: Instant,
    renewal: terms::LeaseRenewal,
    changed: Instant,
    saw_life: bool,
}

impl ObservedLease {
    fn new(lease: &Object) -> Self {
        let now = Instant::now();
        Self { began: now, renewal: terms::renewal(lease), changed: now, saw_life: false }
    }

    fn observe(&mut self, lease: &Object) {
        if self.renewal != terms::renewal(lease) {
            *self = Self { began: self.began, saw_life: true, ..Self::new(lease) };
        }
    }

    fn silence(&self) -> Duration {
        self.changed.elapsed()
    }
}
