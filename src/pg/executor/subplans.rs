//! Tells the scans of correlated subqueries that they will run again, and for which outer values.

use pgrx::pg_sys::{self, Node, NodeTag, Plan, PlanState};
use vdb_model::Value;

use super::scan;
use crate::pg::{list, node};

/// The scans of vdb's within a plan.
unsafe fn scans(plan: *mut PlanState, found: &mut Vec<&mut scan::State>) {
    unsafe {
        if plan.is_null() {
            return;
        }
        found.extend(scan::state(plan));
        let mut inputs = vec![(*plan).lefttree, (*plan).righttree];
        if let Some(custom) =
            node::cast::<pg_sys::CustomScanState>(plan, NodeTag::T_CustomScanState)
        {
            inputs.extend(list::items(custom.custom_ps));
        }
        inputs.into_iter().for_each(|input| scans(input, found));
    }
}

/// Whether a node, or one above it, takes parameters whose change starts it anew.
pub unsafe fn depends_on_params(node: &PlanState) -> bool {
    /// `None` unless `wanted` is within `plan`.
    unsafe fn search(plan: *mut Plan, wanted: *mut Plan) -> Option<bool> {
        unsafe {
            let own = plan.as_ref()?;
            let more = match own.type_ {
                NodeTag::T_Append => list::items((*plan.cast::<pg_sys::Append>()).appendplans),
                NodeTag::T_MergeAppend => {
                    list::items((*plan.cast::<pg_sys::MergeAppend>()).mergeplans)
                }
                NodeTag::T_CustomScan => {
                    list::items((*plan.cast::<pg_sys::CustomScan>()).custom_plans)
                }
                NodeTag::T_SubqueryScan => vec![(*plan.cast::<pg_sys::SubqueryScan>()).subplan],
                _ => Vec::new(),
            };
            let mut inputs = [own.lefttree, own.righttree].into_iter().chain(more);
            let below = plan != wanted && inputs.find_map(|input| search(input, wanted))?;
            Some(below || !own.extParam.is_null())
        }
    }
    unsafe {
        let statement = &*(*node.state).es_plannedstmt;
        let roots = || {
            list::items(statement.subplans)
                .into_iter()
                .chain([statement.planTree])
        };
        !(*node.plan).extParam.is_null()
            || !statement.paramExecTypes.is_null()
                && roots()
                    .find_map(|root| search(root, node.plan))
                    .unwrap_or(true)
    }
}

pub unsafe fn unlabelled(expr: *mut Node) -> *mut Node {
    unsafe {
        node::cast::<pg_sys::RelabelType>(expr, NodeTag::T_RelabelType)
            .map_or(expr, |label| label.arg.cast())
    }
}

/// What a subquery is given for its parameter `id`, if it has that one.
pub unsafe fn argument(subplan: &pg_sys::SubPlan, id: i32) -> Option<*mut Node> {
    unsafe {
        let at = list::cells(subplan.parParam)
            .iter()
            .position(|own| own.int_value == id)?;
        Some(list::items(subplan.args)[at])
    }
}

/// `column` gives the coming values at a position of the row that `plan` scans, if it knows them.
///
/// # Safety
/// `plan` is a running scan or key join.
pub unsafe fn announce(
    plan: *mut PlanState,
    column: impl Fn(usize) -> Option<Vec<Value<'static>>>,
) {
    unsafe {
        for subplan in list::items::<pg_sys::SubPlanState>((*plan).subPlan) {
            let planned = &*(*subplan).subplan;
            let mut found = Vec::new();
            scans((*subplan).planstate, &mut found);
            for state in found {
                let values = || {
                    let value = unlabelled(argument(planned, state.outer_key?)?);
                    let var = node::cast::<pg_sys::Var>(value, NodeTag::T_Var)?;
                    column(usize::try_from(var.varattno - 1).ok()?)
                };
                if let Some((values, correlation)) = values().zip(state.scan.correlation.as_mut()) {
                    correlation.expect(values, true);
                }
            }
        }
    }
}
