//! Room on the stack for recursion whose depth the query decides.

/// More than any run of calls between two checks needs, even without optimisation.
pub const RED_ZONE: usize = 1 << 20;
pub const SEGMENT: usize = 8 << 20;

/// Runs `work`, on a new stack segment if this one is nearly full. The caller bounds the depth.
pub fn with_room<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(RED_ZONE, SEGMENT, work)
}
