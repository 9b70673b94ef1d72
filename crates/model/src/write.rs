//! What a writable source implements.

/// Writes to a source, and its part in commit and recovery.
pub trait Writer {}
