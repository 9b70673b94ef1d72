//! Ends a process whose threads may still be at work.
//!
//! At exit, libraries such as OpenSSL and ODBC drivers free their state. A thread that is still within
//! one would then crash, and a crash restarts the whole server. Not every thread can be waited for, so
//! once PostgreSQL has cleaned up, the process ends without those handlers.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI32, Ordering};

use pgrx::pg_sys::{self, Datum};

unsafe extern "C" {
    fn atexit(handler: extern "C" fn()) -> c_int;
    fn fflush(stream: *mut c_void) -> c_int;
    fn _exit(code: c_int) -> !;
}

static CODE: AtomicI32 = AtomicI32::new(0);

thread_local! {
    static ARRANGED: Cell<bool> = const { Cell::new(false) };
}

/// Call it before a thread may start. Loading is too early: a child drops the postmaster's callbacks.
pub fn skip_library_handlers() {
    if !ARRANGED.replace(true) {
        // SAFETY: libraries are never unloaded.
        unsafe { pg_sys::on_proc_exit(Some(exiting), Datum::null()) };
    }
}

unsafe extern "C-unwind" fn exiting(code: c_int, _argument: Datum) {
    CODE.store(code, Ordering::Relaxed);
    // SAFETY: as above. The handler that is registered last runs first.
    unsafe { atexit(end_now) };
}

extern "C" fn end_now() {
    // SAFETY: a null stream stands for all.
    unsafe {
        fflush(std::ptr::null_mut());
        _exit(CODE.load(Ordering::Relaxed))
    }
}
