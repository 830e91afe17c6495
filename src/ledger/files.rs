//! Stores a ledger in a directory. `ledger.json` has the ledger's id, and `records/` has a file for
//! each owner.

use std::{
    fmt,
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;

use super::{Candidate, LedgerError, Locked, OnWait, Record, Records, Store, Writer, format};
use crate::{
    k8s::client::lease::LeaseGuard,
    model::{LedgerId, Owner},
    storage::{replace_file, sync_parent},
};

const ID_FILE: &str = "ledger.json";
const RECORDS_DIRECTORY: &str = "records";
/// The lock file, which names its holder. The operating system locks it, so the lock ends when the
/// holder's process does.
const LOCK_FILE: &str = "lock";
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A directory that stores a ledger.
#[derive(Clone)]
pub struct Directory(Arc<Path>);

impl Directory {
    pub fn new(path: PathBuf) -> Self {
        Self(path.into())
    }

    /// Writes the records into a temporary directory beside this one, and then renames that.
    pub async fn create(&self, records: Records) -> Result<(), LedgerError> {
        self.blocking(move |Self(path)| {
            let failed = || LedgerError::file("create", path);
            let parent = path.parent().unwrap_or(path);
            fs::create_dir_all(parent).map_err(failed())?;
            let temporary_directory = tempfile::tempdir_in(parent).map_err(failed())?;
            fs::create_dir(temporary_directory.path().join(RECORDS_DIRECTORY)).map_err(failed())?;
            Self(temporary_directory.path().into()).save_all(&records)?;
            match fs::rename(&temporary_directory, path) {
                // Another run has just created the directory.
                Err(_) if path.is_dir() => Ok(()),
                moved => moved.map_err(failed()),
            }
        })
        .await
    }

    /// Runs file operations on a thread where they may block.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, LedgerError> + Send + 'static,
    ) -> Result<T, LedgerError> {
        let directory = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&directory)).await;
        done.map_err(|error| LedgerError::file("use", &self.0)(error.into()))?
    }

    /// Reads the ledger. The id is written before any record, so it is read after the records. A
    /// reader without the lock then never finds records but no id.
    fn load(&self) -> Result<Records, LedgerError> {
        let records = self.load_records()?;
        let path = self.0.join(ID_FILE);
        let place = path.display().to_string();
        let ledger = match read(&path)? {
            Some(text) => format::decode_id(&place, &text)?,
            None if records.by_owner.is_empty() && records.unreadable.is_empty() => {
                LedgerId::not_yet_known()
            }
            None => {
                let problem = "this file is missing, though there are records".to_owned();
                return Err(LedgerError::Corrupt { place, problem });
            }
        };
        Ok(Records { ledger, ..records })
    }

    fn load_records(&self) -> Result<Records, LedgerError> {
        let folder = self.0.join(RECORDS_DIRECTORY);
        let listing = fs::read_dir(&folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let listing = if_present(listing).map_err(LedgerError::file("list", &folder))?;
        let mut records = Records::empty(LedgerId::not_yet_known());
        for entry in listing.unwrap_or_default() {
            let (name, path) = (entry.file_name(), entry.path());
            // Hidden files belong to editors and file managers.
            let visible = name.to_str().filter(|name| !name.starts_with('.'));
            if let Some(slug) = visible.and_then(|name| name.strip_suffix(".json"))
                && let Some(text) = read(&path)?
            {
                let place = path.display().to_string();
                format::add_record(&mut records, slug, format::decode_record(&place, slug, &text))?;
            }
        }
        Ok(records)
    }

    /// Reads the ledger, and gives it an id if it is new.
    fn load_or_initialize(&self) -> Result<Records, LedgerError> {
        let mut records = self.load()?;
        if records.ledger == LedgerId::not_yet_known() {
            records.ledger = format!("{:032x}", fastrand::u128(..)).into();
            self.save_id(&records.ledger)?;
        }
        Ok(records)
    }

    fn try_lock(&self, name: &str) -> io::Result<LockAttempt> {
        fs::create_dir_all(self.0.join(RECORDS_DIRECTORY))?;
        let path = self.0.join(LOCK_FILE);
        let mut file = File::options().create(true).append(true).open(&path)?;
        match file.try_lock() {
            Ok(()) => {
                file.set_len(0)?;
                file.write_all(format!("{name}\n").as_bytes())?;
                Ok(LockAttempt::Locked(file))
            }
            Err(TryLockError::WouldBlock) => {
                let holder = fs::read_to_string(&path).ok().filter(|name| !name.is_empty());
                Ok(LockAttempt::HeldBy(
                    holder.as_deref().map_or("another lbctl", str::trim).to_owned(),
                ))
            }
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn save_all(&self, records: &Records) -> Result<(), LedgerError> {
        if records.ledger != LedgerId::not_yet_known() {
            self.save_id(&records.ledger)?;
        }
        records.by_owner.iter().try_for_each(|(owner, record)| self.save(owner, record))
    }

    fn save_id(&self, id: &LedgerId) -> Result<(), LedgerError> {
        let path = self.0.join(ID_FILE);
        replace_file(&path, &format::encode_id(id))
            .and_then(|()| sync_parent(&self.0.canonicalize()?))
            .map_err(LedgerError::file("write", &path))
    }

    fn save(&self, owner: &Owner, record: &Record) -> Result<(), LedgerError> {
        let path = self.0.join(RECORDS_DIRECTORY).join(format!("{}.json", format::slug(owner)));
        if record.is_empty() {
            let removed = if_present(fs::remove_file(&path)).and_then(|_| sync_parent(&path));
            return removed.map_err(LedgerError::file("remove", &path));
        }
        let text = format::encode_record(owner, record);
        replace_file(&path, &text).map_err(LedgerError::file("write", &path))
    }
}

/// The result of one attempt to take the lock.
enum LockAttempt {
    Locked(File),
    HeldBy(String),
}

impl fmt::Display for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the ledger in {}", self.0.display())
    }
}

#[async_trait]
impl Store for Directory {
    async fn read(&self) -> Result<Records, LedgerError> {
        self.blocking(Self::load).await
    }

    async fn lock(
        &self,
        candidate: &Candidate,
        on_wait: OnWait<'_>,
    ) -> Result<Locked, LedgerError> {
        let began = Instant::now();
        let mut reported_holder = None;
        let lock = loop {
            match self.try_lock(&candidate.name).map_err(LedgerError::file("lock", &self.0))? {
                LockAttempt::Locked(file) => break file,
                LockAttempt::HeldBy(holder) if candidate.gives_up_after(began.elapsed()) => {
                    return Err(LedgerError::Held { ledger: self.to_string(), holder });
                }
                LockAttempt::HeldBy(holder) if reported_holder.as_ref() != Some(&holder) => {
                    on_wait(reported_holder.insert(holder));
                }
                LockAttempt::HeldBy(_) => tokio::time::sleep(LOCK_POLL_INTERVAL).await,
            }
        };
        let records = self.blocking(Self::load_or_initialize).await?;
        Ok(Locked::new(records, LockedDirectory { directory: self.clone(), lock }))
    }
}

struct LockedDirectory {
    directory: Directory,
    lock: File,
}

#[async_trait]
impl Writer for LockedDirectory {
    async fn write(&self, owner: &Owner, _: &Record, new: &Record) -> Result<(), LedgerError> {
        let (owner, new) = (owner.clone(), new.clone());
        self.directory.blocking(move |directory| directory.save(&owner, &new)).await
    }

    fn lease_guard(&self) -> Option<&LeaseGuard> {
        None
    }

    async fn unlock(&self) {
        // An error is harmless, because the lock also ends later, when the file is closed.
        let _ = self.lock.unlock();
    }
}

fn read(path: &Path) -> Result<Option<Vec<u8>>, LedgerError> {
    if_present(fs::read(path)).map_err(LedgerError::file("read", path))
}

/// Turns a "not found" error into `None`.
fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
