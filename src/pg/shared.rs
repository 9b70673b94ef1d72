//! A small table in shared memory, which a crash or a restart empties. It comes out of the spare
//! room that the server keeps, so it needs no preloading.

use std::cell::Cell;
use std::ptr::null_mut;

use pgrx::pg_sys;

/// More keys than this push out the one that was used longest ago.
const SLOTS: usize = 512;
/// `AddinShmemInitLock`, which is a macro. It is otherwise idle, so it guards the table too.
const LOCK_NUMBER: usize = 21;

/// What backends know together about one source.
#[derive(Clone, Copy, Default)]
pub struct Notes {
    pub health: u8,
    /// Counts the commits and rollbacks that could not be finished.
    pub doubts: u32,
    /// The serial that the source acknowledged most recently, or 0.
    pub witness: i64,
    /// The commits since a checkpoint was last asked for, and when that was.
    pub commits: u32,
    pub checkpoint_asked: i64,
    /// The scans that have ended, and what they took.
    pub scans: u64,
    pub traffic: vdb_model::Traffic,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    key: u64,
    used: u64,
    notes: Notes,
}

struct Table {
    clock: u64,
    slots: [Slot; SLOTS],
}

thread_local! {
    static TABLE: Cell<*mut Table> = const { Cell::new(null_mut()) };
}

/// Reads or changes the notes under `key`, which start as the default. `work` must be brief and
/// must not call PostgreSQL. Only a backend's first call can raise an error.
pub fn with_notes<T>(key: u64, work: impl FnOnce(&mut Notes) -> T) -> T {
    // SAFETY: the table is initialised once and touched only under the lock, which an error frees.
    unsafe {
        let lock = &raw mut (*pg_sys::MainLWLockArray.add(LOCK_NUMBER)).lock;
        pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_EXCLUSIVE);
        if TABLE.get().is_null() {
            let mut found = false;
            let memory = pg_sys::ShmemInitStruct(c"vdb".as_ptr(), size_of::<Table>(), &mut found);
            if !found {
                memory.cast::<Table>().write_bytes(0, 1);
            }
            TABLE.set(memory.cast());
        }
        let Table { clock, slots } = &mut *TABLE.get();
        let at = slots.iter().position(|slot| slot.key == key);
        let at = at.unwrap_or_else(|| {
            let oldest = (0..SLOTS).min_by_key(|&at| slots[at].used).unwrap_or(0);
            slots[oldest] = Slot::default();
            oldest
        });
        *clock += 1;
        (slots[at].key, slots[at].used) = (key, *clock);
        let result = work(&mut slots[at].notes);
        pg_sys::LWLockRelease(lock);
        result
    }
}
