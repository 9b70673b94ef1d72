//! Plans a call of a function that can [relay](crate::pg::relay) a statement.

use std::cell::Cell;
use std::ptr::null_mut;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, List, NodeTag, PlannerInfo, RangeTblEntry, RelOptInfo};
use vdb_model::Result;

use crate::pg::call::sql_function;
use crate::pg::executor::{Methods, relay};
use crate::pg::{Call, list, node};

thread_local! {
    static NEXT_HOOK: Cell<pg_sys::set_rel_pathlist_hook_type> = const { Cell::new(None) };
}

pub(super) fn init() {
    // SAFETY: hooks are set on the backend's thread, and libraries are never unloaded.
    NEXT_HOOK.set(unsafe { (&raw mut pg_sys::set_rel_pathlist_hook).replace(Some(hook)) });
}

// The support function of those that can relay. It marks them, and has the library loaded in time.
sql_function!(vdb_relay_support);
fn vdb_relay_support(call: &mut Call) -> Result<()> {
    call.result = Some(pg_sys::Datum::null());
    Ok(())
}

#[pg_guard]
unsafe extern "C-unwind" fn hook(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    index: pg_sys::Index,
    entry: *mut RangeTblEntry,
) {
    static METHODS: Methods<pg_sys::CustomPathMethods> = Methods(pg_sys::CustomPathMethods {
        CustomName: relay::NAME.as_ptr(),
        PlanCustomPath: Some(plan),
        ReparameterizeCustomPathByChild: None,
    });
    // SAFETY: the other hook is C, whose errors must not jump over Rust frames. A function has one path.
    unsafe {
        if let Some(next) = NEXT_HOOK.get() {
            pg_sys::ffi::pg_guard_ffi_boundary(|| next(root, rel, index, entry));
        }
        if (*entry).rtekind != pg_sys::RTEKind::RTE_FUNCTION
            || call(&*entry).is_none()
            || pg_sys::is_dummy_rel(rel)
            || !is_read_once(&*root, rel)
        {
            return;
        }
        let custom = node::make::<pg_sys::CustomPath>(NodeTag::T_CustomPath);
        (*custom).path = pg_sys::Path {
            type_: NodeTag::T_CustomPath,
            pathtype: NodeTag::T_CustomScan,
            ..*list::items::<pg_sys::Path>((*rel).pathlist)[0]
        };
        (*custom).methods = &METHODS.0;
        (*rel).pathlist = list::of([custom]);
    }
}

/// The entry's only call, if its function can relay and its arguments need no planning.
unsafe fn call(entry: &RangeTblEntry) -> Option<&pg_sys::FuncExpr> {
    unsafe {
        let [function] = list::items::<pg_sys::RangeTblFunction>(entry.functions)[..] else {
            return None;
        };
        let call = node::cast::<pg_sys::FuncExpr>((*function).funcexpr, NodeTag::T_FuncExpr)?;
        let support = pg_sys::get_func_support(call.funcid);
        let is_marked = support != pg_sys::Oid::INVALID
            && std::ffi::CStr::from_ptr(pg_sys::get_func_name(support)) == c"relay_support";
        let is_plain = !entry.funcordinality && !pg_sys::contain_subplans(call.args.cast());
        (is_marked && is_plain).then_some(call)
    }
}

/// Whether the rows are all that a read-only statement scans, forwards, and column by column.
/// Anything else relies on their being stored.
unsafe fn is_read_once(root: &PlannerInfo, rel: *mut RelOptInfo) -> bool {
    unsafe {
        let is_whole_row = |leaf| {
            node::cast::<pg_sys::Var>(leaf, NodeTag::T_Var).is_none_or(|var| var.varattno == 0)
        };
        let conditions = super::clauses(&list::items((*rel).baserestrictinfo));
        let mut used = [(*(*rel).reltarget).exprs, conditions]
            .into_iter()
            .flat_map(|exprs| super::leaves(exprs, false));
        root.parent_root.is_null()
            && (*root.parse).commandType == pg_sys::CmdType::CMD_SELECT
            && !(*root.parse).hasModifyingCTE
            // A cursor, which may go backwards, is planned for a fraction of its rows.
            && root.tuple_fraction == 0.0
            && pg_sys::bms_equal(root.all_baserels, (*rel).relids)
            && !used.any(is_whole_row)
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn plan(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    _path: *mut pg_sys::CustomPath,
    targets: *mut List,
    conditions: *mut List,
    _inputs: *mut List,
) -> *mut pg_sys::Plan {
    // SAFETY: the path is one that `hook` made.
    unsafe {
        let (index, mut columns) = ((*rel).relid, null_mut());
        let entry = *(*root).simple_rte_array.add(index as usize);
        #[cfg(not(feature = "pg18"))]
        pg_sys::expandRTE(entry, index as i32, 0, -1, false, null_mut(), &mut columns);
        #[cfg(feature = "pg18")]
        pg_sys::expandRTE(
            entry,
            index as i32,
            0,
            pg_sys::VarReturningType::VAR_RETURNING_DEFAULT,
            -1,
            false,
            null_mut(),
            &mut columns,
        );
        let target = |(at, column): (usize, *mut pg_sys::Expr)| {
            let name = pg_sys::get_rte_attribute_name(entry, at as i16 + 1);
            pg_sys::makeTargetEntry(column, at as i16 + 1, name, false)
        };
        let scan = &mut *node::make::<pg_sys::CustomScan>(NodeTag::T_CustomScan);
        scan.scan.plan.targetlist = targets;
        scan.scan.plan.qual = pg_sys::extract_actual_clauses(conditions, false);
        scan.custom_scan_tlist = list::of(list::items(columns).into_iter().enumerate().map(target));
        scan.custom_exprs = list::of(call(&*entry).map(|call| std::ptr::from_ref(call).cast_mut()));
        scan.methods = &relay::METHODS.0;
        std::ptr::from_mut(scan).cast()
    }
}
