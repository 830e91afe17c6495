//! Walks a plan's graph concurrently. It makes no choice.

mod executor;

use std::time::Duration;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use crate::{
    cloud::CloudError,
    engine::UnknownId,
    k8s::client::Cluster,
    ledger::{LedgerWriteError, LedgerWriter},
};

/// Sends a cloud's calls.
#[async_trait]
pub trait Performer<C>: Send + Sync {
    /// It must be safe to send the same call again.
    async fn perform(&self, call: &C) -> Result<Progress, CloudError>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    Done,
    Made {
        id: String,
        /// A load balancer's DNS name or address.
        address: Option<String>,
    },
    /// Nothing was changed, for this reason; it is worth trying again.
    NotYet(String),
}

/// What to do about a step that is not possible yet.
#[derive(Debug, Clone, Copy)]
pub enum Waiting {
    /// Try again, at first after this pause and then less often, until its patience ends.
    /// Only pauses count against patience.
    Poll(Duration),
    /// Leave it to a later plan. The caller says how long it has been waiting already.
    Defer { waited: Duration },
}

/// Carries out the steps of a plan, each as soon as those before it are done.
pub struct Executor<'a, C> {
    pub performer: &'a dyn Performer<C>,
    /// Without a cluster, writes to Kubernetes count as done. A rehearsal must leave the cluster alone.
    pub cluster: Option<&'a Cluster>,
    pub ledger_writer: &'a dyn LedgerWriter,
    pub waiting: Waiting,
    /// Once cancelled, no step starts. Those that have, if only to queue, get a few more seconds.
    pub stop: CancellationToken,
    /// Told of each step by its place in the plan.
    pub observer: &'a (dyn Fn(usize, Event<'_>) + Sync),
    /// Unix seconds.
    pub clock: &'a (dyn Fn() -> i64 + Sync),
}

#[derive(Debug, Clone, Copy)]
pub enum Event<'a> {
    Started,
    Waiting(&'a str),
    Ended(&'a Outcome),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// Not possible yet, for this reason.
    Deferred(String),
    Failed(Failure),
    /// Withheld, stopped, or after a step that was not done.
    Skipped,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Cloud(#[from] CloudError),
    #[error(transparent)]
    Ledger(#[from] LedgerWriteError),
    #[error("gave up after {seconds} s: {why}")]
    TimedOut { seconds: u64, why: String },
    #[error(transparent)]
    UnknownId(#[from] UnknownId),
}
