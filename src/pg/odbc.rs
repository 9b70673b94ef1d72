//! Lends the ODBC source `SQLCancel`, for which odbc-api has no safe wrapper.

use vdb_sources::odbc_cancel::{self, SQLCancel};

pub(super) fn init() {
    // SAFETY: the statement is not freed while its `Running` is lent, and ODBC allows this call
    // from another thread than the one that runs it. It does not touch PostgreSQL.
    odbc_cancel::install(|statement| _ = unsafe { SQLCancel(statement.handle()) });
}
