//! The word `DEFAULT` in a list of rows to insert, which should stand for the source's default.
//!
//! For want of a local default the rewriter makes it a NULL, which the planner leaves no different
//! from one that was given. So the statement's text is parsed again.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, List, Node, NodeTag, PlanState, ValuesScanState};

use super::{list, node};

/// The attributes that each row of a running insert leaves to their defaults.
pub struct Defaults {
    scan: *mut ValuesScanState,
    rows: Vec<Vec<i16>>,
}

impl Defaults {
    /// `None` if no row does.
    ///
    /// # Safety
    /// `insert` is the node that inserts, and outlives the result.
    pub unsafe fn of(insert: &PlanState) -> Option<Self> {
        unsafe {
            let scan = node::cast::<ValuesScanState>(insert.lefttree, NodeTag::T_ValuesScanState)?;
            let plan = &*scan.ss.ps.plan.cast::<pg_sys::ValuesScan>();
            let planned = cells(plan.values_lists);
            let is_made_null = |&cell: &*mut Node| {
                node::cast::<pg_sys::Const>(cell, NodeTag::T_Const)
                    .is_some_and(|constant| constant.constisnull && constant.location < 0)
            };
            planned.iter().flatten().copied().find(is_made_null)?;
            let written = as_written(insert, &planned)?;
            let entries = list::items::<pg_sys::TargetEntry>(plan.scan.plan.targetlist);
            let attributes = |row: &Vec<*mut Node>| {
                let defaulted = |&entry: &*mut pg_sys::TargetEntry| {
                    let column = node::cast::<pg_sys::Var>((*entry).expr, NodeTag::T_Var)?;
                    let cell = *row.get(column.varattno as usize - 1)?;
                    ((*cell).type_ == NodeTag::T_SetToDefault).then_some((*entry).resno)
                };
                entries.iter().filter_map(defaulted).collect()
            };
            let rows: Vec<Vec<i16>> = written.iter().map(attributes).collect();
            rows.iter()
                .any(|row| !row.is_empty())
                .then_some(Self { scan, rows })
        }
    }

    /// Those of the row that the plan gave last.
    pub fn current(&self) -> &[i16] {
        // SAFETY: as `of` requires.
        &self.rows[unsafe { (*self.scan).curr_idx } as usize]
    }
}

unsafe fn cells(rows: *mut List) -> Vec<Vec<*mut Node>> {
    unsafe {
        list::items::<List>(rows)
            .into_iter()
            .map(|row| list::items(row))
            .collect()
    }
}

/// The list in the statement's text that `planned` came from.
unsafe fn as_written(
    insert: &PlanState,
    planned: &[Vec<*mut Node>],
) -> Option<Vec<Vec<*mut Node>>> {
    unsafe {
        let state = &*insert.state;
        let statement = state.es_plannedstmt.as_ref()?;
        let start = statement.stmt_location.max(0);
        let rest = state
            .es_sourceText
            .as_ref()
            .map(|_| state.es_sourceText.add(start as usize))?;
        let text = match statement.stmt_len {
            0 => rest,
            length => pg_sys::pnstrdup(rest, length as usize),
        };
        let parsed = list::items::<pg_sys::RawStmt>(pg_sys::raw_parser(
            text,
            pg_sys::RawParseMode::RAW_PARSE_DEFAULT,
        ));
        // The plans of a statement's inserts come in the order of its text.
        let plans = list::items::<pg_sys::Plan>(statement.subplans)
            .into_iter()
            .chain([statement.planTree]);
        let mut inserts = plans.filter(|&plan| {
            node::cast::<pg_sys::ModifyTable>(plan, NodeTag::T_ModifyTable)
                .is_some_and(|plan| plan.operation == pg_sys::CmdType::CMD_INSERT)
        });
        let own = inserts.position(|plan| plan == insert.plan)?;
        let rows = cells(*inserted_lists((**parsed.first()?).stmt).get(own)?);
        (rows.len() == planned.len() && rows[0].len() == planned[0].len()).then_some(rows)
    }
}

/// The list of rows, or null, of each insert in a statement. Those in a WITH can be only at its top.
unsafe fn inserted_lists(statement: *mut Node) -> Vec<*mut List> {
    unsafe {
        let within = |inner| inserted_lists(inner);
        let (with, rows) = match statement.as_ref().map(|statement| statement.type_) {
            Some(NodeTag::T_ExplainStmt) => {
                return within((*statement.cast::<pg_sys::ExplainStmt>()).query);
            }
            Some(NodeTag::T_PrepareStmt) => {
                return within((*statement.cast::<pg_sys::PrepareStmt>()).query);
            }
            Some(NodeTag::T_CopyStmt) => {
                return within((*statement.cast::<pg_sys::CopyStmt>()).query);
            }
            Some(NodeTag::T_CreateTableAsStmt) => {
                return within((*statement.cast::<pg_sys::CreateTableAsStmt>()).query);
            }
            Some(NodeTag::T_SelectStmt) => {
                ((*statement.cast::<pg_sys::SelectStmt>()).withClause, None)
            }
            Some(NodeTag::T_UpdateStmt) => {
                ((*statement.cast::<pg_sys::UpdateStmt>()).withClause, None)
            }
            Some(NodeTag::T_DeleteStmt) => {
                ((*statement.cast::<pg_sys::DeleteStmt>()).withClause, None)
            }
            Some(NodeTag::T_InsertStmt) => {
                let insert = &*statement.cast::<pg_sys::InsertStmt>();
                let rows =
                    node::cast::<pg_sys::SelectStmt>(insert.selectStmt, NodeTag::T_SelectStmt);
                (
                    insert.withClause,
                    Some(rows.map_or(null_mut(), |rows| rows.valuesLists)),
                )
            }
            _ => return Vec::new(),
        };
        let tables = with
            .as_ref()
            .into_iter()
            .flat_map(|with| list::items::<pg_sys::CommonTableExpr>(with.ctes));
        tables
            .flat_map(|table| within((*table).ctequery))
            .chain(rows)
            .collect()
    }
}
