//! Defines how the executor writes to a locked ledger.

use async_trait::async_trait;

use super::record::Edit;
use crate::model::Owner;

/// A locked ledger, as the executor sees it.
#[async_trait]
pub trait LedgerWriter: Send + Sync {
    /// Makes the edits as one durable change, and returns those that would take them back
    /// (`Record::undo_of`), in the order to make them.
    async fn record(&self, owner: &Owner, edits: Vec<Edit>) -> Result<Vec<Edit>, LedgerWriteError>;

    /// Fails once the lock may have lapsed. Asked before every action.
    fn check_lock(&self) -> Result<(), LedgerWriteError>;
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct LedgerWriteError(pub String);
