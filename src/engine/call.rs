//! Says what the engine needs to know about a cloud's calls. It knows nothing else about a cloud.

use std::{fmt::Debug, hash::Hash};

use super::IdFiller;
use crate::k8s::migration::KubeWrite;

/// A call that a step makes to a cloud. Each cloud has an enum of its own.
pub trait CloudCall: Clone + Debug + PartialEq + Send + Sync {
    /// An event that orders steps which cannot name each other, such as steps of two Services.
    type Barrier: Clone + Debug + Eq + Hash;

    /// Passes each field that holds the id of a resource to `ids`. Other text must be left alone.
    fn fill_ids(&mut self, ids: &mut IdFiller<'_>);
}

/// What a step does outside the ledger.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action<C> {
    Cloud(C),
    Kubernetes(KubeWrite),
}

impl<C> Action<C> {
    /// Converts the cloud's call, if the action is one.
    pub fn map<D>(self, convert: impl FnOnce(C) -> D) -> Action<D> {
        match self {
            Self::Cloud(call) => Action::Cloud(convert(call)),
            Self::Kubernetes(write) => Action::Kubernetes(write),
        }
    }
}

/// This call stands in for a cloud's in the engine's own tests.
#[cfg(test)]
impl CloudCall for () {
    type Barrier = u8;

    fn fill_ids(&mut self, _: &mut IdFiller<'_>) {}
}
