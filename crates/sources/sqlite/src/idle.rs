//! Closes a file whose transaction has been idle for too long, as a server would close the connection.

use std::ops::Deref;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use vdb_model::{Result, interrupt, thread};
use vdb_source_sql::net;

struct State {
    /// `None` once it has been closed.
    file: Option<Connection>,
    used: Instant,
}

/// An open file, shared with the thread that watches it.
pub struct WatchedFile {
    state: Arc<Mutex<State>>,
    /// The thread ends when this is dropped.
    _watcher: Sender<()>,
}

/// The file, which stays open while this lives.
pub struct InUse<'a>(MutexGuard<'a, State>);

impl State {
    /// Closes the file if it is time, and tells how soon that could next be.
    fn close_if_idle(&mut self, limit: Duration) -> Duration {
        if self.file.as_ref().is_none_or(Connection::is_autocommit) {
            return limit;
        }
        limit.checked_sub(self.used.elapsed()).unwrap_or_else(|| {
            self.file = None;
            limit
        })
    }
}

impl WatchedFile {
    /// A `limit` of zero is none.
    pub fn new(file: Connection, limit: Duration) -> Result<Self> {
        let state = Arc::new(Mutex::new(State {
            file: Some(file),
            used: Instant::now(),
        }));
        let (watcher, ended) = mpsc::channel();
        let watched = Arc::downgrade(&state);
        if !limit.is_zero() {
            thread::spawn(move || {
                let mut wait = limit;
                while ended.recv_timeout(wait.max(interrupt::POLL))
                    == Err(RecvTimeoutError::Timeout)
                    && let Some(state) = watched.upgrade()
                {
                    wait = state
                        .try_lock()
                        .map_or(limit, |mut state| state.close_if_idle(limit));
                }
            })?;
        }
        Ok(Self {
            state,
            _watcher: watcher,
        })
    }

    pub fn get(&self) -> Result<InUse<'_>> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state
            .file
            .is_some()
            .then(|| InUse(state))
            .ok_or_else(net::idled)
    }
}

impl Deref for InUse<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.0.file.as_ref().expect("only an open file is lent")
    }
}

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        self.0.used = Instant::now();
    }
}
