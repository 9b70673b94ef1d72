//! PostgreSQL's lists and sets.

use pgrx::pg_sys::{self, Bitmapset, List};

/// # Safety
/// `list` is null or a list of pointers to `T`.
pub unsafe fn items<T>(list: *const List) -> Vec<*mut T> {
    unsafe {
        cells(list)
            .iter()
            .map(|cell| cell.ptr_value.cast())
            .collect()
    }
}

/// # Safety
/// `list` is null or a list, which does not change while the cells are in use.
pub unsafe fn cells<'a>(list: *const List) -> &'a [pg_sys::ListCell] {
    match unsafe { list.as_ref() } {
        Some(list) => unsafe { std::slice::from_raw_parts(list.elements, list.length as usize) },
        None => &[],
    }
}

/// A list in the current memory context.
pub fn of<T>(items: impl IntoIterator<Item = *mut T>) -> *mut List {
    // SAFETY: the pointers are only stored.
    let append = |list, item: *mut T| unsafe { pg_sys::lappend(list, item.cast()) };
    items.into_iter().fold(std::ptr::null_mut(), append)
}

/// # Safety
/// `set` is null or a set.
pub unsafe fn members(set: *const Bitmapset) -> Vec<i32> {
    let next =
        |&after: &i32| Some(unsafe { pg_sys::bms_next_member(set, after) }).filter(|&m| m >= 0);
    std::iter::successors(next(&-1), next).collect()
}
