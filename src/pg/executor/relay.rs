//! Scans the rows of a function: from the statement that it [relays](crate::pg::relay), or else as
//! it stored them.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, CustomScanState, Node, NodeTag, TupleTableSlot};

use super::key_join::{passes, reset};
use super::{Methods, columns, emptied, filled};
use crate::pg::datum::Scratch;
use crate::pg::relay::{self, Relay};
use crate::pg::{OrRaise, list, node};

pub const NAME: &CStr = c"vdb Function";

pub static METHODS: Methods<pg_sys::CustomScanMethods> = Methods(pg_sys::CustomScanMethods {
    CustomName: NAME.as_ptr(),
    CreateCustomScanState: Some(create),
});

#[repr(C)]
struct FunctionNode {
    base: CustomScanState,
    call: *mut pg_sys::SetExprState,
    /// Null until the function has been called.
    stored: *mut pg_sys::Tuplestorestate,
    stored_row: *mut TupleTableSlot,
    relay: *mut Option<Relay>,
}

#[pg_guard]
unsafe extern "C-unwind" fn create(_plan: *mut pg_sys::CustomScan) -> *mut Node {
    // SAFETY: the node starts with a `CustomScanState`, and zeroed callbacks are absent.
    unsafe {
        let methods = pg_sys::palloc0(size_of::<pg_sys::CustomExecMethods>()).cast();
        *methods = pg_sys::CustomExecMethods {
            CustomName: NAME.as_ptr(),
            BeginCustomScan: Some(begin),
            ExecCustomScan: Some(next),
            EndCustomScan: Some(end),
            ReScanCustomScan: Some(rescan),
            ..Default::default()
        };
        let node = node::make::<FunctionNode>(NodeTag::T_CustomScanState);
        (*node).base.methods = methods;
        node.cast()
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn begin(
    node: *mut CustomScanState,
    executor: *mut pg_sys::EState,
    _flags: c_int,
) {
    // SAFETY: the plan's one expression is the call, and the current memory context is the query's.
    unsafe {
        let scan = &mut *node.cast::<FunctionNode>();
        let own = &scan.base.ss;
        let call = list::items((*own.ps.plan.cast::<pg_sys::CustomScan>()).custom_exprs)[0];
        scan.call = pg_sys::ExecInitTableFunctionResult(call, own.ps.ps_ExprContext, node.cast());
        let descriptor = (*own.ss_ScanTupleSlot).tts_tupleDescriptor;
        scan.stored_row = pg_sys::ExecInitExtraTupleSlot(
            executor,
            descriptor,
            &raw const pg_sys::TTSOpsMinimalTuple,
        );
        scan.relay = node::keep(None::<Relay>).cast();
    }
}

impl FunctionNode {
    unsafe fn call(&mut self) {
        unsafe {
            let context = self.base.ss.ps.ps_ExprContext;
            // The function sets this for itself, but a relayed statement runs after it has returned.
            let can_relay = pg_sys::extra_float_digits > 0;
            let descriptor = pg_sys::BlessTupleDesc((*self.stored_row).tts_tupleDescriptor);
            let arguments = Scratch::new();
            *self.relay = relay::accept(if can_relay { context } else { null_mut() }, || {
                self.stored = pg_sys::ExecMakeTableFunctionResult(
                    self.call,
                    context,
                    arguments.0,
                    descriptor,
                    false,
                );
            });
            pg_sys::tuplestore_rescan(self.stored);
        }
    }

    #[inline]
    unsafe fn advance(&mut self, slot: *mut TupleTableSlot) -> bool {
        unsafe {
            if self.stored.is_null() {
                self.call();
            }
            let (values, nulls) = emptied(slot);
            if let Some(relay) = &mut *self.relay {
                return relay.next(values, nulls).or_raise();
            }
            let found = pg_sys::tuplestore_gettupleslot(self.stored, true, false, self.stored_row);
            if found {
                pg_sys::slot_getsomeattrs_int(self.stored_row, values.len() as i32);
                let (stored_values, stored_nulls) = columns(self.stored_row);
                values.copy_from_slice(stored_values);
                nulls.copy_from_slice(stored_nulls);
            }
            found
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn next(node: *mut CustomScanState) -> *mut TupleTableSlot {
    // SAFETY: `begin` has run. A row's datums last until the next call.
    unsafe {
        let scan = &mut *node.cast::<FunctionNode>();
        let (slot, context) = (
            scan.base.ss.ss_ScanTupleSlot,
            scan.base.ss.ps.ps_ExprContext,
        );
        while scan.advance(slot) {
            filled(slot);
            reset(context);
            (*context).ecxt_scantuple = slot;
            if passes(scan.base.ss.ps.qual, context) {
                let projection = scan.base.ss.ps.ps_ProjInfo;
                return if projection.is_null() {
                    slot
                } else {
                    pg_sys::ExecProject(projection)
                };
            }
        }
        null_mut()
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn rescan(node: *mut CustomScanState) {
    // SAFETY: `begin` has run.
    unsafe {
        let scan = &mut *node.cast::<FunctionNode>();
        match &mut *scan.relay {
            Some(relay) => relay.rewind(),
            None if scan.stored.is_null() => {}
            None => pg_sys::tuplestore_rescan(scan.stored),
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn end(node: *mut CustomScanState) {
    // SAFETY: `begin` has run.
    unsafe {
        let scan = &mut *node.cast::<FunctionNode>();
        if let Some(relay) = (*scan.relay).take() {
            relay.finish();
        }
        if !scan.stored.is_null() {
            pg_sys::ExecClearTuple(scan.stored_row);
            pg_sys::tuplestore_end(scan.stored);
        }
    }
}
