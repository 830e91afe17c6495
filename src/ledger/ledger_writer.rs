//! Defines how the executor writes to a locked ledger.

use async_trait::async_trait;

use super::record::Edit;
use crate::model::Owner;

/// The operations that the executor needs from a locked ledger.
#[async_trait]
pub trait LedgerWriter: Send + Sync {
    /// Applies the edits as one durable change. Returns the edits that would undo them
    /// (`Record::undo_of`), in the order in which to apply them.
    async fn record(&self, owner: &Owner, edits: Vec<Edit>) -> Result<Vec<Edit>, LedgerWriteError>;

    /// Fails once the lock may have expired. The executor calls this before every action.
    fn check_lock(&self) -> Result<(), LedgerWriteError>;
}

/// The message that says why an edit was not recorded, or why the lock is no longer held.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct LedgerWriteError(pub String);
