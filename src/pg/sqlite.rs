//! Lends the SQLite source `sqlite3_db_status`, for which rusqlite has no safe wrapper.

use vdb_sources::sqlite_deferred::{self, SQLITE_DBSTATUS_DEFERRED_FKS, sqlite3_db_status};

pub(super) fn init() {
    sqlite_deferred::install(|file| {
        let (mut broken, mut unused) = (0, 0);
        // SAFETY: the connection is open and this thread's alone while it is borrowed. The call
        // writes only the two integers, and does not touch PostgreSQL.
        unsafe {
            sqlite3_db_status(
                file.handle(),
                SQLITE_DBSTATUS_DEFERRED_FKS,
                &raw mut broken,
                &raw mut unused,
                0,
            );
        }
        broken > 0
    });
}
