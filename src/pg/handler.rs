//! The table of callbacks that makes vdb a foreign data wrapper.

use pgrx::PgBox;
use pgrx::pg_sys::{self, Datum};
use vdb_model::Result;

use super::Call;
use super::call::sql_function;

sql_function!(vdb_handler);
fn vdb_handler(call: &mut Call) -> Result<()> {
    // SAFETY: a zeroed routine has no callbacks.
    let mut routine =
        unsafe { PgBox::<pg_sys::FdwRoutine>::alloc_node(pg_sys::NodeTag::T_FdwRoutine) };
    super::planner::register(&mut routine);
    super::executor::register(&mut routine);
    routine.ImportForeignSchema = Some(super::ddl::import_foreign_schema);

    super::modify::register(&mut routine);
    call.result = Some(Datum::from(routine.into_pg()));
    Ok(())
}
