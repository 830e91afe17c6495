//! Sends the writes of a run with `--snapshot` to copies of the snapshot and of the ledger. Later
//! commands over the same snapshot continue from those copies.

use std::path::{Path, PathBuf};

use super::Result;
use crate::{aws::api::Snapshot, exoscale, ledger::Ledger, model::digest, source::Source};

const INVENTORY: &str = "snapshot.toml";

/// A snapshot file, and the directory that holds the copies to which writes go.
pub struct Rehearsal {
    original: PathBuf,
    /// This is named after the snapshot's contents, so that a new snapshot starts a new rehearsal.
    directory: PathBuf,
}

impl Rehearsal {
    pub fn of(original: &Path, state: &Path) -> Result<Self> {
        let directory = state.join("rehearsals").join(digest(&Source::open(original)?.text));
        Ok(Self { original: original.to_owned(), directory })
    }

    /// Opens the latest state of an AWS snapshot. Writes are saved to the copy.
    pub fn aws(&self) -> Result<Snapshot> {
        Ok(Snapshot::open(&self.latest())?.saving_to(self.copy()))
    }

    /// Opens the latest state of an Exoscale snapshot. Writes are saved to the copy.
    pub fn exoscale(&self) -> Result<exoscale::Snapshot> {
        Ok(exoscale::Snapshot::open(&self.latest())?.saving_to(self.copy()))
    }

    fn copy(&self) -> PathBuf {
        self.directory.join(INVENTORY)
    }

    fn latest(&self) -> PathBuf {
        Some(self.copy()).filter(|copy| copy.exists()).unwrap_or_else(|| self.original.clone())
    }

    /// Returns the copy of the ledger, if the rehearsal has begun.
    pub fn ledger(&self) -> Option<Ledger> {
        self.directory.exists().then(|| Ledger::in_directory(&self.directory))
    }

    /// Returns the copy of the ledger. The first call makes that copy from `real`.
    pub async fn begin(&self, real: &Ledger) -> Result<Ledger> {
        if !self.directory.exists() {
            real.copy_into(&self.directory).await?;
        }
        Ok(Ledger::in_directory(&self.directory))
    }

    /// Returns the line that tells the operator that a snapshot replaces the cloud.
    pub fn notice(&self) -> String {
        let (original, directory) = (self.original.display(), self.directory.display());
        if self.copy().exists() {
            format!("Rehearsing on a copy of {original}; delete {directory} to start again")
        } else {
            format!("Reading {original} in place of the cloud")
        }
    }
}
