//! The executor's callbacks.

mod analyze;
mod explain;
pub mod key_join;
mod look_ahead;
mod parallel;
pub mod relay;
mod row;
mod scan;
mod subplans;

use pgrx::{pg_guard, pg_sys};

/// A table of callbacks, which PostgreSQL only reads.
pub struct Methods<T>(pub T);

// SAFETY: its pointers are to static strings and functions.
unsafe impl<T> Sync for Methods<T> {}

pub(super) fn register(routine: &mut pg_sys::FdwRoutine) {
    routine.BeginForeignScan = Some(scan::begin);
    routine.IterateForeignScan = Some(scan::iterate);
    routine.RecheckForeignScan = Some(recheck);
    routine.ReScanForeignScan = Some(scan::rescan);
    routine.EndForeignScan = Some(scan::end);
    routine.ForeignAsyncRequest = Some(scan::request);
    routine.ForeignAsyncConfigureWait = Some(scan::configure_wait);
    routine.ForeignAsyncNotify = Some(scan::deliver);
    routine.ExplainForeignScan = Some(explain::scan);
    routine.AnalyzeForeignTable = Some(analyze::prepare);
    parallel::register(routine);
}

/// While an updated row is checked again, the minor versions before November 2025 call only this for
/// a subquery's join or aggregate, and take the slot as its next row. Such a scan is never among
/// those being checked, so it just runs.
#[pg_guard]
unsafe extern "C-unwind" fn recheck(
    node: *mut pg_sys::ForeignScanState,
    _slot: *mut pg_sys::TupleTableSlot,
) -> bool {
    // SAFETY: the slot is the scan's own, which `iterate` fills in the memory for the current row.
    unsafe {
        let own = &(*node).ss.ps;
        if (*own.plan.cast::<pg_sys::Scan>()).scanrelid == 0 {
            let memory = (*own.ps_ExprContext).ecxt_per_tuple_memory;
            super::datum::in_context(memory, || {
                pg_sys::ffi::pg_guard_ffi_boundary(|| scan::iterate(node))
            });
        }
    }
    true
}

/// Empties a slot, and gives its values and NULL flags to be filled.
///
/// # Safety
/// `slot` is valid; [`filled`] follows before it is read.
#[inline]
unsafe fn emptied<'a>(
    slot: *mut pg_sys::TupleTableSlot,
) -> (&'a mut [pg_sys::Datum], &'a mut [bool]) {
    unsafe {
        // Clearing raises nothing, so it needs no guard.
        (*(*slot).tts_ops).clear.unwrap_unchecked()(slot);
        columns(slot)
    }
}

/// # Safety
/// `slot` is valid.
#[inline]
unsafe fn columns<'a>(
    slot: *mut pg_sys::TupleTableSlot,
) -> (&'a mut [pg_sys::Datum], &'a mut [bool]) {
    unsafe {
        let width = (*(*slot).tts_tupleDescriptor).natts as usize;
        (
            std::slice::from_raw_parts_mut((*slot).tts_values, width),
            std::slice::from_raw_parts_mut((*slot).tts_isnull, width),
        )
    }
}

/// A running plan's next row, whose [`columns`] can be read.
#[inline]
unsafe fn next_row(plan: *mut pg_sys::PlanState) -> Option<*mut pg_sys::TupleTableSlot> {
    unsafe {
        let row = pg_sys::ExecProcNode(plan)
            .as_mut()
            .filter(|row| row.tts_flags & pg_sys::TTS_FLAG_EMPTY as u16 == 0)?;
        if i32::from(row.tts_nvalid) < (*row.tts_tupleDescriptor).natts {
            pg_sys::slot_getallattrs(row);
        }
        Some(row)
    }
}

/// As `ExecStoreVirtualTuple`, without the cost of a guarded call.
#[inline]
unsafe fn filled(slot: *mut pg_sys::TupleTableSlot) {
    unsafe {
        (*slot).tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
        (*slot).tts_nvalid = (*(*slot).tts_tupleDescriptor).natts as i16;
    }
}

/// An expression's value, in the context's memory for the current row; `None` for NULL.
unsafe fn evaluate(
    expr: *mut pg_sys::ExprState,
    context: *mut pg_sys::ExprContext,
) -> Option<pg_sys::Datum> {
    let mut null = false;
    let datum = unsafe { pg_sys::ExecEvalExprSwitchContext(expr, context, &mut null) };
    (!null).then_some(datum)
}
