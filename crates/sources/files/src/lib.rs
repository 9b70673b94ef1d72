//! What the file sources share: a folder of files, a session over it, and scans.

mod folder;
mod names;
mod scan;
mod session;
mod text;

pub use folder::{Folder, OpenFile, is_hidden};
pub use names::ColumnNames;
pub use scan::{Record, Scan};
pub use session::{Described, FILE, Format, OpenRanges, Source};
pub use text::{ENCODING, charset, undecodable};

use std::path::Path;

use vdb_model::{Error, SqlState};

/// The error for a file that breaks its format's rules.
pub fn damaged(path: &Path, what: impl std::fmt::Display) -> Error {
    Error::new(
        SqlState::BAD_FILE_FORMAT,
        format!("file \"{}\" {what}", path.display()),
    )
}

/// The error for a column that a file does not have.
pub fn no_column<'a>(path: &Path, name: &str, present: impl Iterator<Item = &'a str>) -> Error {
    let message = format!("file \"{}\" has no column \"{name}\"", path.display());
    Error::new(SqlState::UNDEFINED_COLUMN, message)
        .with_detail(format!(
            "Its columns are: {}.",
            present.collect::<Vec<_>>().join(", ")
        ))
        .with_hint("Run vdb_sync if the file has changed, or set the column's option column_name.")
}
