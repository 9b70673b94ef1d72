//! Cancels a statement from another thread. odbc-api has no safe way to, and this crate may not use
//! `unsafe`, so the program that links it supplies the call.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use odbc_api::handles::{AsStatementRef, Statement};
use odbc_api::sys::HStmt;
pub use odbc_api::sys::SQLCancel;
use vdb_model::{Result, interrupt};

static CANCEL: OnceLock<fn(&Running)> = OnceLock::new();

/// A statement that another thread is running. It is not freed while this is borrowed.
pub struct Running(AtomicPtr<c_void>);

impl Running {
    /// The argument for [`SQLCancel`].
    pub fn handle(&self) -> HStmt {
        HStmt(self.0.load(Ordering::Relaxed))
    }
}

/// Sets the function that calls [`SQLCancel`]. Without one, a statement runs to its end.
pub fn install(cancel: fn(&Running)) {
    CANCEL.get_or_init(|| cancel);
}

/// One job's statement, as other threads see it.
#[derive(Default)]
pub(crate) struct Watch {
    running: Mutex<Option<Running>>,
    abandoned: AtomicBool,
}

impl Watch {
    fn running(&self) -> MutexGuard<'_, Option<Running>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` on a statement that can be cancelled meanwhile, unless the job is abandoned.
    pub fn during<S: AsStatementRef, T>(
        &self,
        statement: &mut S,
        work: impl FnOnce(&mut S) -> Result<T>,
    ) -> Result<T> {
        struct Release<'a>(&'a Watch);
        impl Drop for Release<'_> {
            fn drop(&mut self) {
                self.0.release();
            }
        }
        if self.abandoned.load(Ordering::Relaxed) {
            return Err(interrupt::canceled());
        }
        let _release = Release(self);
        *self.running() = Some(Running(AtomicPtr::new(statement.as_stmt_ref().as_sys().0)));
        work(statement)
    }

    /// Puts the statement out of reach. It waits for a cancel that is under way, which could
    /// otherwise hit the next statement.
    pub fn release(&self) {
        *self.running() = None;
    }

    /// Keeps the job from starting another statement. Answers whether that is news.
    pub fn abandon(&self) -> bool {
        !self.abandoned.swap(true, Ordering::Relaxed)
    }

    /// Asks the driver to stop the statement, which may take a round trip. Answers whether one was running.
    pub fn cancel(&self) -> bool {
        let running = self.running();
        running
            .as_ref()
            .zip(CANCEL.get())
            .map(|(statement, cancel)| cancel(statement))
            .is_some()
    }
}
