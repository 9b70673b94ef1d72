//! What a document may demand. Past one of these, reading stops at once.

/// Elements open at one time.
pub const DEPTH: usize = 2048;
/// Entities within entities.
pub const ENTITY_DEPTH: usize = 40;
/// Groups within groups in a content model, and conditional sections within each other.
pub const DTD_DEPTH: usize = 128;
/// Bytes that entities may expand to in any document.
pub const EXPANSION_ALLOWANCE: u64 = 8 << 20;
/// Further bytes of expansion allowed for each byte read.
pub const EXPANSION_RATIO: u64 = 10;
/// Bytes in one tag, text node, comment or external entity.
pub const TOKEN_BYTES: usize = 256 << 20;
/// Bytes in a name.
pub const NAME_BYTES: usize = 8192;
/// Distinct names and namespaces.
pub const NAMES: usize = 1 << 18;
