//! With a snapshot, writes go to copies of the estate and of the ledger. Later commands over the
//! same snapshot go on from those copies.

use std::path::{Path, PathBuf};

use super::Result;
use crate::{aws::api::Snapshot, exoscale, ledger::Ledger, model::digest, source::Source};

const INVENTORY: &str = "snapshot.toml";

pub struct Rehearsal {
    recording: PathBuf,
    /// Named after the recording's contents, so that a new recording starts a new rehearsal.
    directory: PathBuf,
}

impl Rehearsal {
    pub fn of(recording: &Path, state: &Path) -> Result<Self> {
        let directory = state.join("rehearsals").join(digest(&Source::open(recording)?.text));
        Ok(Self { recording: recording.to_owned(), directory })
    }

    pub fn cloud(&self) -> Result<Snapshot> {
        Ok(Snapshot::open(&self.latest())?.saving_to(self.copy()))
    }

    pub fn exoscale(&self) -> Result<exoscale::Snapshot> {
        Ok(exoscale::Snapshot::open(&self.latest())?.saving_to(self.copy()))
    }

    fn copy(&self) -> PathBuf {
        self.directory.join(INVENTORY)
    }

    fn latest(&self) -> PathBuf {
        Some(self.copy()).filter(|copy| copy.exists()).unwrap_or_else(|| self.recording.clone())
    }

    /// The copy of the ledger, once the rehearsal has begun.
    pub fn ledger(&self) -> Option<Ledger> {
        self.directory.exists().then(|| Ledger::in_directory(&self.directory))
    }

    pub async fn begin(&self, real: &Ledger) -> Result<Ledger> {
        if !self.directory.exists() {
            real.copy_into(&self.directory).await?;
        }
        Ok(Ledger::in_directory(&self.directory))
    }

    /// Tells the operator that what they see is not the cloud.
    pub fn notice(&self) -> String {
        let (recording, directory) = (self.recording.display(), self.directory.display());
        if self.copy().exists() {
            format!("Rehearsing on a copy of {recording}; delete {directory} to start again")
        } else {
            format!("Reading {recording} in place of the cloud")
        }
    }
}
