//! A ledger whose lock is held: its records in memory, and edits written through to the store.

use std::{collections::HashMap, future::pending, sync::Arc};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{Mutex as Turn, RwLock};
use tokio_util::sync::CancellationToken;

use super::{LedgerError, Writer};
use crate::{
    apply::{Journal, JournalError},
    cluster::lease::Tenure,
    model::{Edit, Holder, Record, Records},
};

pub struct Locked(Arc<Shared>);

struct Shared {
    writer: Box<dyn Writer>,
    /// Only ever what the store has confirmed.
    records: Mutex<Arc<Records>>,
    /// A queue for each holder that is being edited.
    turns: Mutex<HashMap<Holder, Arc<Turn<()>>>>,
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
            turns: Mutex::default(),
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
        match self.0.writer.tenure() {
            Some(tenure) => tenure.wanted().await,
            None => pending().await,
        }
    }

    /// Returns once nothing more may be written. Work in flight must then be dropped.
    pub async fn lapsed(&self) {
        match self.0.writer.tenure() {
            Some(tenure) => drop(self.0.ended.run_until_cancelled(tenure.lapsed()).await),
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
impl Journal for Locked {
    async fn record(&self, holder: &Holder, edits: Vec<Edit>) -> Result<Vec<Edit>, JournalError> {
        let turn = self.0.turn_of(holder).lock_owned().await;
        let (shared, holder) = (Arc::clone(&self.0), holder.clone());
        // In a task of its own, so that a caller who gives up cannot part memory from the store.
        let write = tokio::spawn(async move {
            let _turn = turn;
            shared.edit(holder, edits).await
        });
        Ok(write.await.map_err(|error| JournalError(error.to_string()))??)
    }

    fn check_lock(&self) -> Result<(), JournalError> {
        Ok(self.0.check_lock()?)
    }
}

impl From<LedgerError> for JournalError {
    fn from(error: LedgerError) -> Self {
        Self(error.to_string())
    }
}

impl Shared {
    fn check_lock(&self) -> Result<(), LedgerError> {
        let held = !self.ended.is_cancelled() && self.writer.tenure().is_none_or(Tenure::is_safe);
        if held { Ok(()) } else { Err(LedgerError::Lapsed) }
    }

    fn turn_of(&self, holder: &Holder) -> Arc<Turn<()>> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        Arc::clone(turns.entry(holder.clone()).or_default())
    }

    async fn edit(&self, holder: Holder, edits: Vec<Edit>) -> Result<Vec<Edit>, LedgerError> {
        let _writing = self.writing.read().await;
        self.check_lock()?;
        let (old, (new, undo)) = {
            let records = self.records.lock();
            if let Some(unreadable) = records.unreadable_record(&holder) {
                return Err(LedgerError::Unreadable(unreadable.clone()));
            }
            (records.held.get(&holder).cloned().unwrap_or_default(), records.edited(&holder, edits))
        };
        if new != *old {
            self.store(holder, &old, new).await?;
        }
        Ok(undo)
    }

    async fn store(&self, holder: Holder, old: &Record, new: Record) -> Result<(), LedgerError> {
        // The name becomes part of a path, and must read back.
        if holder.to_string().parse::<Holder>().is_err() {
            return Err(LedgerError::BadName(holder));
        }
        self.writer.write(&holder, old, &new).await.inspect_err(|error| {
            if error.spoils_records() {
                self.ended.cancel();
            }
        })?;
        Arc::make_mut(&mut self.records.lock()).put(holder, new);
        Ok(())
    }
}
