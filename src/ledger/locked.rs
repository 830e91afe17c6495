//! A ledger whose lock is held: its records in memory, and edits written through to the store.

use std::{future::pending, sync::Arc};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;

use super::{Edit, LedgerError, LedgerWriteError, LedgerWriter, Record, Records, Writer};
use crate::{k8s::client::lease::LeaseGuard, model::Owner};

pub struct Locked(Arc<Shared>);

struct Shared {
    writer: Box<dyn Writer>,
    /// Only ever what the store has confirmed.
    records: Mutex<Arc<Records>>,
    /// Edits to one owner's record are made one at a time.
    record_locks: crate::keyed_lock::KeyedLock<Owner>,
    /// Shared by the writes in hand, so that unlocking can wait for them.
    writing: RwLock<()>,
    /// Cancelled by unlocking, and once `records` cannot be trusted.
    ended: CancellationToken,
}

impl Locked {
    pub(super) fn new(records: Records, writer: impl Writer + 'static) -> Self {
        Self(Arc::new(Shared {
            writer: Box::new(writer),
            records: Mutex::new(Arc::new(records)),
            record_locks: Default::default(),
            writing: RwLock::default(),
            ended: CancellationToken::new(),
        }))
    }

    /// The ledger as it stands. It copies nothing.
    pub fn records(&self) -> Arc<Records> {
        Arc::clone(&self.0.records.lock())
    }

    /// Returns once a command asks for the lock. The controller then finishes up and unlocks.
    pub async fn wanted(&self) {
        match self.0.writer.lease_guard() {
            Some(lease_guard) => lease_guard.wanted().await,
            None => pending().await,
        }
    }

    /// Returns once nothing more may be written. Work in flight must then be dropped.
    pub async fn lapsed(&self) {
        match self.0.writer.lease_guard() {
            Some(lease_guard) => drop(self.0.ended.run_until_cancelled(lease_guard.lapsed()).await),
            None => self.0.ended.cancelled().await,
        }
    }

    /// Waits for the ledger writes in hand, and lets the next writer in.
    pub async fn unlock(&self) {
        self.0.ended.cancel();
        let _idle = self.0.writing.write().await;
        self.0.writer.unlock().await;
    }
}

#[async_trait]
impl LedgerWriter for Locked {
    async fn record(&self, owner: &Owner, edits: Vec<Edit>) -> Result<Vec<Edit>, LedgerWriteError> {
        let guard = self.0.record_locks.lock(owner).await;
        let (shared, owner) = (Arc::clone(&self.0), owner.clone());
        // In a task of its own, so that a caller who gives up cannot part memory from the store.
        let write = tokio::spawn(async move {
            let _guard = guard;
            shared.edit(owner, edits).await
        });
        Ok(write.await.map_err(|error| LedgerWriteError(error.to_string()))??)
    }

    fn check_lock(&self) -> Result<(), LedgerWriteError> {
        Ok(self.0.check_lock()?)
    }
}

impl From<LedgerError> for LedgerWriteError {
    fn from(error: LedgerError) -> Self {
        Self(error.to_string())
    }
}

impl Shared {
    fn check_lock(&self) -> Result<(), LedgerError> {
        let held =
            !self.ended.is_cancelled() && self.writer.lease_guard().is_none_or(LeaseGuard::is_safe);
        if held { Ok(()) } else { Err(LedgerError::Lapsed) }
    }

    async fn edit(&self, owner: Owner, edits: Vec<Edit>) -> Result<Vec<Edit>, LedgerError> {
        let _writing = self.writing.read().await;
        self.check_lock()?;
        let (old, (new, undo)) = {
            let records = self.records.lock();
            if let Some(unreadable) = records.unreadable_record(&owner) {
                return Err(LedgerError::Unreadable(unreadable.clone()));
            }
            (
                records.by_owner.get(&owner).cloned().unwrap_or_default(),
                records.edited(&owner, edits),
            )
        };
        if new != *old {
            self.store(owner, &old, new).await?;
        }
        Ok(undo)
    }

    async fn store(&self, owner: Owner, old: &Record, new: Record) -> Result<(), LedgerError> {
        // The name becomes part of a path, and must read back.
        if owner.to_string().parse::<Owner>().is_err() {
            return Err(LedgerError::BadName(owner));
        }
        self.writer.write(&owner, old, &new).await.inspect_err(|error| {
            if error.spoils_records() {
                self.ended.cancel();
            }
        })?;
        Arc::make_mut(&mut self.records.lock()).put(owner, new);
        Ok(())
    }
}
