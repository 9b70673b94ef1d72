//! Lends the ODBC source `SQLCancel` and `SQLMoreResults`, for which odbc-api has no safe wrappers.

use vdb_sources::odbc_cancel::{self, SQLCancel};
use vdb_sources::odbc_results::{self, Statement};

pub(super) fn init() {
    // SAFETY: the statement is not freed while its `Running` is lent, and ODBC allows this call
    // from another thread than the one that runs it. It does not touch PostgreSQL.
    odbc_cancel::install(|statement| _ = unsafe { SQLCancel(statement.handle()) });
    // SAFETY: it is called only for statements with no bound columns, so no buffer can be too
    // small for the next result.
    odbc_results::install(|statement| unsafe { statement.more_results() });
}
