//! Measures the memory that Rust code takes, which PostgreSQL's memory contexts do not see.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

/// In kilobytes.
static XQUERY_MEMORY: GucSetting<i32> = GucSetting::<i32>::new(1 << 20);
static METERS: AtomicUsize = AtomicUsize::new(0);
/// Bytes allocated less bytes freed while there was a meter.
static BALANCE: AtomicIsize = AtomicIsize::new(0);

pub(super) fn init() {
    GucRegistry::define_int_guc(
        c"vdb.xquery_memory",
        c"The most memory that one XQuery may take.",
        c"Parsed documents are kept between queries in up to half as much again.",
        &XQUERY_MEMORY,
        1 << 10,
        i32::MAX,
        GucContext::Userset,
        GucFlags::UNIT_KB,
    );
}

/// `vdb.xquery_memory`, in bytes.
pub fn xquery_limit() -> usize {
    XQUERY_MEMORY.get() as usize * 1024
}

/// Counts allocations for as long as it lives. Without one, they cost one load more than usual.
pub struct Meter(isize);

impl Meter {
    pub fn start() -> Self {
        METERS.fetch_add(1, Relaxed);
        Self(BALANCE.load(Relaxed))
    }

    /// How many more bytes are allocated than at the start.
    pub fn used(&self) -> usize {
        usize::try_from(BALANCE.load(Relaxed).wrapping_sub(self.0)).unwrap_or(0)
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        METERS.fetch_sub(1, Relaxed);
    }
}

struct Metered;

#[global_allocator]
static ALLOCATOR: Metered = Metered;

#[inline]
fn count(allocated: usize, freed: usize) {
    if METERS.load(Relaxed) > 0 {
        BALANCE.fetch_add(allocated as isize - freed as isize, Relaxed);
    }
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(0, layout.size());
        unsafe { System.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size, layout.size());
        unsafe { System.realloc(pointer, layout, size) }
    }
}
