//! The table of callbacks that makes vdb a foreign data wrapper.

use pgrx::pg_sys::{self, Datum};
use pgrx::{PgBox, pg_guard};
use vdb_model::Result;

use super::Call;
use super::call::sql_function;

pub(super) fn init() {
    #[pg_guard]
    unsafe extern "C-unwind" fn ended(event: pg_sys::XactEvent::Type, _arg: *mut std::ffi::c_void) {
        if matches!(
            event,
            pg_sys::XactEvent::XACT_EVENT_COMMIT | pg_sys::XactEvent::XACT_EVENT_ABORT
        ) {
            crate::link::end_transaction();
        }
    }
    // SAFETY: libraries are never unloaded.
    unsafe { pg_sys::RegisterXactCallback(Some(ended), std::ptr::null_mut()) };
}

sql_function!(vdb_handler);
fn vdb_handler(call: &mut Call) -> Result<()> {
    // SAFETY: a zeroed routine has no callbacks.
    let mut routine =
        unsafe { PgBox::<pg_sys::FdwRoutine>::alloc_node(pg_sys::NodeTag::T_FdwRoutine) };
    super::planner::register(&mut routine);
    super::executor::register(&mut routine);
    routine.ImportForeignSchema = Some(super::ddl::import_foreign_schema);

    call.result = Some(Datum::from(routine.into_pg()));
    Ok(())
}
