//! Carries out a plan's steps concurrently. The plan has already made every decision.

mod clock;
mod executor;

use async_trait::async_trait;
pub use clock::{Clock, StoppedClock, SystemClock};
use tokio_util::sync::CancellationToken;

use crate::{
    cloud::CloudError,
    engine::UnknownId,
    k8s::client::Cluster,
    ledger::{LedgerWriteError, LedgerWriter},
};

/// A client that sends a plan's calls to a cloud.
#[async_trait]
pub trait Performer<C>: Send + Sync {
    /// Sends one call. It must be safe to send the same call again.
    async fn perform(&self, call: &C) -> Result<Progress, CloudError>;
}

/// The result of a call that did not fail.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// The call created a resource.
    Created {
        id: String,
        /// This is the DNS name or IP address, if the resource is a load balancer.
        address: Option<String>,
    },
    /// The call wrote some of its fields, and could not write these.
    InPart {
        not_written: std::collections::BTreeSet<crate::model::Field>,
        error: CloudError,
    },
    /// The call changed nothing, for this reason. It may succeed later.
    NotYet(String),
}

/// What the executor does about a step that is not possible yet.
#[derive(Debug, Clone, Copy)]
pub enum Waiting {
    /// The executor retries until the step's timeout, less and less often. Only the pauses count
    /// towards the timeout.
    Poll,
    /// The executor leaves the step to a later plan.
    Defer,
    /// The executor leaves a step that may take minutes to a later plan, and polls for any other.
    DeferLongWaits,
}

/// The runner of a plan. It starts each step as soon as those before it are done.
pub struct Executor<'a, C> {
    pub performer: &'a dyn Performer<C>,
    /// If this is absent, writes to Kubernetes count as done. It is absent in a rehearsal, which
    /// must not change the cluster.
    pub cluster: Option<&'a Cluster>,
    pub ledger_writer: &'a dyn LedgerWriter,
    pub waiting: Waiting,
    /// No step starts once this is cancelled. Steps that have started get a few more seconds, even
    /// if they are only waiting to send a call.
    pub stop: CancellationToken,
    /// This is called for each event, with the index of the step in the plan.
    pub observer: &'a (dyn Fn(usize, Event<'_>) + Sync),
    pub clock: &'a dyn Clock,
}

/// A change in the state of a step, which the executor reports to its observer.
#[derive(Debug, Clone, Copy)]
pub enum Event<'a> {
    Started,
    /// The step is not possible yet, for this reason.
    Waiting(&'a str),
    Ended(&'a Outcome),
}

/// How a step ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The step is not possible yet, for this reason.
    Deferred(String),
    Failed(Failure),
    /// The step was withheld, or the run was stopped, or a step that it needs was not done.
    Skipped,
}

/// Why a step failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Cloud(#[from] CloudError),
    /// The cloud refused some targets. The steps that follow run all the same.
    #[error(transparent)]
    SomeTargets(CloudError),
    #[error(transparent)]
    Ledger(#[from] LedgerWriteError),
    #[error("gave up after {seconds} s: {why}")]
    TimedOut { seconds: u64, why: String },
    #[error(transparent)]
    UnknownId(#[from] UnknownId),
}
