//! The result columns of a query, without running it.

use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::panic::CaughtError;
use pgrx::pg_sys::{self, PgTryBuilder};
use vdb_model::{Error, Result, SqlState};

use super::text;
use super::types::PgType;

/// The names and types of the columns of one query with this many text parameters. A query that
/// PostgreSQL refuses gives its error here and leaves the transaction usable.
pub fn columns(query: &str, parameters: usize) -> Result<Vec<(String, PgType)>> {
    // SAFETY: the subtransaction is closed on both paths, which also closes the SPI connection, and
    // the caller's context and owner are put back. The descriptor is read before the plan is freed.
    unsafe {
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        let restore =
            move || (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        let columns = PgTryBuilder::new(|| {
            pg_sys::SPI_connect();
            let mut types = vec![pg_sys::TEXTOID; parameters];
            let plan =
                pg_sys::SPI_prepare(text::to_c(query), parameters as i32, types.as_mut_ptr());
            let source = pg_sys::list_nth(pg_sys::SPI_plan_get_plan_sources(plan), 0)
                .cast::<pg_sys::CachedPlanSource>();
            let descriptor = (*source).resultDesc;
            let columns = match descriptor.is_null() {
                true => Err(Error::new(
                    SqlState::SYNTAX_ERROR,
                    "the statement returns no rows",
                )),
                false => Ok(PgType::named(descriptor)),
            };
            pg_sys::SPI_finish();
            pg_sys::ReleaseCurrentSubTransaction();
            columns
        })
        .catch_others(|caught| {
            pg_sys::RollbackAndReleaseCurrentSubTransaction();
            restore();
            match &caught {
                CaughtError::PostgresError(report)
                    if report.sql_error_code() != PgSqlErrorCode::ERRCODE_QUERY_CANCELED =>
                {
                    let code = report.sql_error_code() as i32;
                    let state = SqlState(std::array::from_fn(|at| {
                        (code >> (6 * at) & 0x3F) as u8 + b'0'
                    }));
                    Err(report
                        .hint()
                        .into_iter()
                        .fold(Error::new(state, report.message()), Error::with_hint))
                }
                _ => caught.rethrow(),
            }
        })
        .execute();
        restore();
        columns
    }
}
