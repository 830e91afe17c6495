//! Last-applied, kept in files or in ConfigMaps: one record for each holder, and one lock.

mod config_maps;
mod error;
mod files;
mod format;
mod ledger_writer;
mod locked;
mod record;
mod role;
mod stored;
#[cfg(test)]
mod tests;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
pub use error::LedgerError;
pub use ledger_writer::{LedgerWriteError, LedgerWriter};
pub use locked::Locked;
pub use record::{
    AppliedDigest, Claim, Edit, Entry, IdIndex, Location, OnDelete, Ownership, Record, Records,
    UnreadableRecord,
};
pub use role::{TargetGroupRole, TargetSource};

pub use crate::k8s::client::lease::{Candidate, OnWait};
use crate::{
    k8s::{Cluster, client::lease::LeaseGuard},
    model::Owner,
};

#[derive(Clone)]
pub struct Ledger(Arc<dyn Store>);

impl Ledger {
    pub fn in_directory(directory: impl Into<PathBuf>) -> Self {
        Self(Arc::new(files::Directory::new(directory.into())))
    }

    /// Its lock is also the controller's leadership: whichever replica holds it leads.
    pub fn in_cluster(cluster: &Cluster, namespace: &str) -> Self {
        Self(Arc::new(config_maps::Namespace::new(cluster, namespace)))
    }

    /// Takes no lock and writes nothing. A ledger that does not exist yet reads as empty.
    pub async fn read(&self) -> Result<Records, LedgerError> {
        self.0.read().await
    }

    /// Copies the ledger, id and all, whole or not at all. A directory that exists is left alone.
    pub async fn copy_into(&self, directory: &Path) -> Result<(), LedgerError> {
        if directory.exists() {
            return Ok(());
        }
        let records = self.read().await?;
        records.require_all_readable().map_err(LedgerError::Unreadable)?;
        files::Directory::new(directory.to_owned()).create(records).await
    }

    /// Waits for the lock, and then reads the ledger afresh.
    pub async fn lock(
        &self,
        candidate: &Candidate,
        on_wait: OnWait<'_>,
    ) -> Result<Locked, LedgerError> {
        self.0.lock(candidate, on_wait).await
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Where a ledger is kept.
#[async_trait]
trait Store: fmt::Display + Send + Sync {
    async fn read(&self) -> Result<Records, LedgerError>;

    async fn lock(&self, candidate: &Candidate, on_wait: OnWait<'_>)
    -> Result<Locked, LedgerError>;
}

/// A store whose lock is held.
#[async_trait]
trait Writer: Send + Sync {
    /// Replaces a record durably. An empty one is not stored. Calls for one holder never overlap.
    async fn write(&self, owner: &Owner, old: &Record, new: &Record) -> Result<(), LedgerError>;

    /// Present where the lock can lapse, or be asked for.
    fn lease_guard(&self) -> Option<&LeaseGuard>;

    async fn unlock(&self);
}
