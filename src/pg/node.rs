//! Nodes, and Rust values that live in PostgreSQL's memory.

use std::ffi::c_void;

use pgrx::PgMemoryContexts;
use pgrx::pg_sys::{self, List, Node, NodeTag};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{datum, list};

/// A zeroed node in the current memory context.
///
/// # Safety
/// `T` is the struct of `tag`.
pub unsafe fn make<T>(tag: NodeTag) -> *mut T {
    unsafe {
        let node = pg_sys::palloc0(size_of::<T>()).cast::<Node>();
        (*node).type_ = tag;
        node.cast()
    }
}

/// # Safety
/// `node` is null or a node, and `T` is the struct of `tag`.
pub unsafe fn cast<'a, T>(node: *mut impl Sized, tag: NodeTag) -> Option<&'a mut T> {
    unsafe {
        node.cast::<Node>()
            .as_ref()
            .filter(|node| node.type_ == tag)
            .map(|_| &mut *node.cast::<T>())
    }
}

/// # Safety
/// `node` is null or a node that can be copied.
pub unsafe fn copy<T>(node: *mut T) -> *mut T {
    unsafe { pg_sys::copyObjectImpl(node.cast()).cast() }
}

/// # Safety
/// Both are null or nodes.
pub unsafe fn equal<A, B>(a: *mut A, b: *mut B) -> bool {
    unsafe { pg_sys::equal(a.cast(), b.cast()) }
}

/// Keeps a value until the current memory context goes, even by an error.
pub fn keep<T>(value: T) -> *mut c_void {
    PgMemoryContexts::CurrentMemoryContext
        .leak_and_drop_on_delete(value)
        .cast()
}

/// Private data for a plan, in a form that PostgreSQL can copy.
pub fn pack(value: &impl Serialize) -> *mut List {
    let bytes = datum::varlena(&postcard::to_stdvec(value).expect("plans serialize"));
    // SAFETY: a bytea constant.
    list::of([unsafe {
        pg_sys::makeConst(
            pg_sys::BYTEAOID,
            -1,
            pg_sys::Oid::INVALID,
            -1,
            bytes,
            false,
            false,
        )
    }])
}

/// # Safety
/// `private` comes from [`pack`].
pub unsafe fn unpack<T: DeserializeOwned>(private: *mut List) -> T {
    unsafe {
        let constant = list::items::<pg_sys::Const>(private)[0];
        postcard::from_bytes(datum::content((*constant).constvalue))
            .expect("the plan is this library's")
    }
}

/// Private data for a path, which is never copied beyond the planner's memory.
pub fn attach<T>(value: T) -> *mut List {
    // SAFETY: a bigint constant.
    list::of([unsafe {
        pg_sys::makeConst(
            pg_sys::INT8OID,
            -1,
            pg_sys::Oid::INVALID,
            8,
            keep(value).into(),
            false,
            true,
        )
    }])
}

/// # Safety
/// `private` comes from [`attach`] of a `T`.
pub unsafe fn attached<'a, T>(private: *mut List) -> &'a T {
    unsafe {
        &*(*list::items::<pg_sys::Const>(private)[0])
            .constvalue
            .cast_mut_ptr()
    }
}
