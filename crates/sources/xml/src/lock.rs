//! The locks that keep a collection's writers apart.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use vdb_model::{Error, Result, SqlState, interrupt};

use crate::folder::Folder;

pub(crate) const LOCK_POLL: Duration = Duration::from_millis(1);

impl Folder {
    fn handle(&self) -> Result<File> {
        File::open(&self.place.folder)
            .map_err(|error| Error::io("open", &self.place.folder, &error))
    }

    /// Whether some writer holds the lock.
    pub fn is_locked(&self) -> Result<bool> {
        Ok(self.handle()?.try_lock_shared().is_err())
    }

    /// Locks out other processes' writers until the result is dropped. A process runs one
    /// transaction, which may write several sources in one folder, so its sessions share the lock.
    pub fn lock(&self, timeout: Duration) -> Result<Arc<File>> {
        static HELD: Mutex<Vec<Weak<File>>> = Mutex::new(Vec::new());
        let held = || HELD.lock().unwrap_or_else(PoisonError::into_inner);
        let identity = |file: &File| {
            file.metadata()
                .ok()
                .map(|metadata| (metadata.dev(), metadata.ino()))
        };
        let handle = self.handle()?;
        held().retain(|lock| lock.strong_count() > 0);
        if let Some(shared) = held()
            .iter()
            .filter_map(Weak::upgrade)
            .find(|lock| identity(lock) == identity(&handle))
        {
            return Ok(shared);
        }
        let lock = Arc::new(lock_file(
            handle,
            &self.place.folder.to_string_lossy(),
            timeout,
        )?);
        held().push(Arc::downgrade(&lock));
        Ok(lock)
    }

    /// Locks a document that is about to be replaced, since another source may hold it too.
    pub fn claim(&self, name: &str) -> Result<Option<File>> {
        let Ok(file) = File::open(self.place.folder.join(name)) else {
            return Ok(None);
        };
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(Error::new(
                SqlState::SERIALIZATION_FAILURE,
                format!("document \"{name}\" is being written through another source or program"),
            )
            .with_hint("Write it through one source only, and run the transaction again."));
        }
        Ok(Some(file))
    }
}

/// Waits for the lock on `file`, which stands for the writing of `what`.
pub fn lock_file(file: File, what: &str, timeout: Duration) -> Result<File> {
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => {
                return Err(Error::io("lock", Path::new(what), &error));
            }
            Err(TryLockError::WouldBlock) if !timeout.is_zero() && started.elapsed() > timeout => {
                return Err(Error::new(
                    SqlState::DEADLOCK,
                    format!("timed out waiting for another writer of \"{what}\""),
                )
                .with_hint(
                    "Run the transaction again, or raise the source's option \"lock_timeout\".",
                ));
            }
            Err(TryLockError::WouldBlock) => interrupt::sleep(LOCK_POLL)?,
        }
    }
}
