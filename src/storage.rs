//! Holds what all the files that lbctl writes have in common.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use serde::Deserialize;

/// The start of every stored format. It is read first, so that a file of a newer lbctl is not taken
/// for a broken one.
#[derive(Deserialize)]
#[serde(expecting = "an object with a version")]
pub struct VersionHeader {
    pub version: u32,
}

/// Replaces a file durably and in one step, so that a crash leaves either the old text or the new.
pub fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    // The temporary file has a fixed name, so the next write clears what a crash has left.
    let mut name = OsString::from(".");
    name.extend([path.file_name().unwrap_or_default(), ".draft".as_ref()]);
    let temporary = path.with_file_name(name);
    let write = || {
        let mut file = File::create(&temporary)?;
        if let Ok(old) = fs::metadata(path) {
            file.set_permissions(old.permissions())?;
        }
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&temporary, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&temporary)))?;
    sync_parent(path)
}

/// Makes the creation, renaming or removal of a file durable.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    if cfg!(unix) { File::open(parent)?.sync_all() } else { Ok(()) }
}
