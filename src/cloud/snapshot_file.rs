//! Reads and writes the snapshot files of any cloud.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};

use crate::storage;

/// The reason why a snapshot file could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error("cannot read the snapshot {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write the snapshot {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("{}:{line}: {message}", path.display())]
    Invalid { path: PathBuf, line: usize, message: String },
    #[error(
        "{} is a snapshot of version {found}, and this lbctl reads version {known}: upgrade lbctl",
        path.display()
    )]
    Newer { path: PathBuf, found: u32, known: u32 },
    #[error("cannot write the snapshot as TOML: {0}")]
    Encode(#[from] toml::ser::Error),
}

impl SnapshotError {
    /// Returns the error for a mistake at a byte offset of the file's text.
    pub fn at(path: &Path, text: &str, offset: usize, message: String) -> Self {
        let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        Self::Invalid { path: path.to_owned(), line, message }
    }
}

pub fn read(path: &Path) -> Result<String, SnapshotError> {
    fs::read_to_string(path).map_err(|cause| SnapshotError::Read { path: path.to_owned(), cause })
}

/// Returns whether the text is a snapshot of any version. A snapshot names an account or a zone,
/// and no cluster.
pub fn is_snapshot(text: &str) -> bool {
    let has_snapshot_keys = |keys: toml::Table| {
        keys.contains_key("version")
            && ["account", "zone"].iter().any(|key| keys.contains_key(*key))
            && !keys.contains_key("cluster")
    };
    text.parse().is_ok_and(has_snapshot_keys)
}

/// Parses a snapshot, and refuses a version above `known`. `path` is used only in messages.
pub fn decode<T: DeserializeOwned>(
    text: &str,
    path: &Path,
    known: u32,
    version: impl Fn(&T) -> u32,
) -> Result<T, SnapshotError> {
    let unreadable = |error: toml::de::Error| {
        let offset = error.span().map_or(0, |span| span.start);
        SnapshotError::at(path, text, offset, error.message().to_owned())
    };
    let parsed = toml::from_str::<T>(text);
    // A newer file may well fail to parse, and its version is then the better explanation.
    let found = match &parsed {
        Ok(inventory) => version(inventory),
        Err(_) => toml::from_str::<storage::VersionHeader>(text).map_err(unreadable)?.version,
    };
    if found > known {
        return Err(SnapshotError::Newer { path: path.to_owned(), found, known });
    }
    parsed.map_err(unreadable)
}

/// Replaces the file in one step, so that a crash leaves either the old inventory or the new one.
pub fn save(inventory: &impl Serialize, path: &Path) -> Result<(), SnapshotError> {
    let text = toml::to_string(inventory)?;
    let created = path.parent().map_or(Ok(()), fs::create_dir_all);
    created
        .and_then(|()| storage::replace_file(path, &text))
        .map_err(|cause| SnapshotError::Write { path: path.to_owned(), cause })
}
