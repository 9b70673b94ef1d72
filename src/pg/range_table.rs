//! What a statement's range table says about its use of a table.

use pgrx::pg_sys::{self, Bitmapset, EState, Oid, PlannerInfo, RangeTblEntry, ResultRelInfo};
use vdb_model::{Error, Result};

use super::{backend, list, text};

/// The entry that a statement's privileges are checked against.
pub struct Usage {
    table: Oid,
    as_user: Oid,
    /// The columns that the statement itself reads, unlike those that the planner adds.
    selected: *mut Bitmapset,
}

impl Usage {
    /// Of a table that is being planned. A member of a parent table has its parent's.
    ///
    /// # Safety
    /// `index` is that of a table in `root`'s range table.
    pub unsafe fn of_scan(root: &PlannerInfo, index: pg_sys::Index) -> Option<Self> {
        unsafe {
            #[cfg(any(feature = "pg14", feature = "pg15"))]
            let checks = std::ptr::null_mut();
            #[cfg(not(any(feature = "pg14", feature = "pg15")))]
            let checks = (*root.parse).rteperminfos;
            Self::of(&**root.simple_rte_array.add(index as usize), checks).or_else(|| {
                root.append_rel_array.as_ref()?;
                let link = root.append_rel_array.add(index as usize).read().as_ref()?;
                Self::of_scan(root, link.parent_relid)
            })
        }
    }

    /// Of a table that is being written.
    ///
    /// # Safety
    /// `target` belongs to the statement of `estate`.
    pub unsafe fn of_target(target: &ResultRelInfo, estate: &EState) -> Option<Self> {
        unsafe {
            #[cfg(any(feature = "pg14", feature = "pg15"))]
            let checks = std::ptr::null_mut();
            #[cfg(not(any(feature = "pg14", feature = "pg15")))]
            let checks = estate.es_rteperminfos;
            let listed = target.ri_RootResultRelInfo.as_ref().unwrap_or(target);
            let entry = &list::cells(estate.es_range_table)[listed.ri_RangeTableIndex as usize - 1];
            Self::of(&*entry.ptr_value.cast(), checks)
        }
    }

    /// From version 16 an entry keeps this in a list of `checks`.
    unsafe fn of(entry: &RangeTblEntry, _checks: *mut pg_sys::List) -> Option<Self> {
        #[cfg(not(any(feature = "pg14", feature = "pg15")))]
        let entry = unsafe {
            let check = &list::cells(_checks)[entry.perminfoindex.checked_sub(1)? as usize];
            &*check.ptr_value.cast::<pg_sys::RTEPermissionInfo>()
        };
        Some(Self {
            table: entry.relid,
            as_user: entry.checkAsUser,
            selected: entry.selectedCols,
        })
    }

    /// The user whose mapping applies: a view's owner, if the table is used through one.
    pub fn mapped_user(usage: Option<&Self>) -> Oid {
        let owner = usage.map(|usage| usage.as_user);
        owner
            .filter(|&owner| owner != Oid::INVALID)
            .unwrap_or_else(backend::current_user)
    }

    /// Refuses the columns that describe a row version of a local table. Whatever stood in for them,
    /// a statement that tells rows apart by them would pick the wrong ones.
    pub fn refuse_system_columns(&self) -> Result<()> {
        let numbers = pg_sys::MaxCommandIdAttributeNumber..=pg_sys::SelfItemPointerAttributeNumber;
        // SAFETY: the set outlives the statement, and every table has the system columns.
        unsafe {
            let is_read = |number: &i32| {
                let member = number - pg_sys::FirstLowInvalidHeapAttributeNumber;
                pg_sys::bms_is_member(member, self.selected)
            };
            numbers.into_iter().find(is_read).map_or(Ok(()), |number| {
                let name = text::from_c(pg_sys::get_attname(self.table, number as i16, false));
                Err(
                    Error::unsupported(format!("a source's rows have no system column \"{name}\""))
                        .with_hint("Tell rows apart by the table's key or other columns."),
                )
            })
        }
    }
}
