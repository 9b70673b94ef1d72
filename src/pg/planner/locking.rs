//! The row locks that a statement takes.

use pgrx::pg_sys::{self, CmdType, LockClauseStrength, LockWaitPolicy, NodeTag, PlannerInfo};
use vdb_model::query::{IfLocked, Lock};

use crate::pg::{list, node};

/// The lock that the statement needs on the rows of a table in its range table.
pub unsafe fn needed(root: &PlannerInfo, index: pg_sys::Index) -> Option<(Lock, IfLocked)> {
    unsafe {
        let modifies = matches!(
            (*root.parse).commandType,
            CmdType::CMD_UPDATE | CmdType::CMD_DELETE
        );
        if modifies && pg_sys::bms_is_member(index as i32, root.all_result_relids) {
            return Some((Lock::Update, IfLocked::Wait));
        }
        let marks = list::items::<pg_sys::PlanRowMark>(root.rowMarks);
        let mark = &*marks.into_iter().find(|&mark| (*mark).rti == index)?;
        let lock = match mark.strength {
            LockClauseStrength::LCS_NONE => return None,
            LockClauseStrength::LCS_FORKEYSHARE | LockClauseStrength::LCS_FORSHARE => Lock::Share,
            _ => Lock::Update,
        };
        let if_locked = match mark.waitPolicy {
            LockWaitPolicy::LockWaitError => IfLocked::Fail,
            LockWaitPolicy::LockWaitSkip => IfLocked::Skip,
            _ => IfLocked::Wait,
        };
        Some((lock, if_locked))
    }
}

/// Whether a join must lock only the rows that match. A statement with NOWAIT or SKIP LOCKED
/// expects others to be locked, as in `UPDATE … WHERE id IN (SELECT … SKIP LOCKED)`.
pub unsafe fn needs_keys(root: &PlannerInfo) -> bool {
    unsafe { pg_sys::bms_num_members(root.all_baserels) > 1 && avoids_waiting(root.parse) }
}

unsafe fn avoids_waiting(query: *mut impl Sized) -> bool {
    unsafe {
        node::cast::<pg_sys::Query>(query, NodeTag::T_Query).is_some_and(|query| {
            let marks = list::items::<pg_sys::RowMarkClause>(query.rowMarks);
            let entries = list::items::<pg_sys::RangeTblEntry>(query.rtable);
            let tables = list::items::<pg_sys::CommonTableExpr>(query.cteList);
            marks
                .iter()
                .any(|&mark| (*mark).waitPolicy != LockWaitPolicy::LockWaitBlock)
                || entries
                    .iter()
                    .any(|&entry| avoids_waiting((*entry).subquery))
                || tables
                    .iter()
                    .any(|&table| avoids_waiting((*table).ctequery))
        })
    }
}
