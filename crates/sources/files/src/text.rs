//! The `encoding` option of formats that hold text as plain bytes.

use vdb_model::{Error, OptionKind, OptionSpec, Options, Result, Scope, SqlState};
use vdb_recode::{Charset, Encoding};

/// The option that names a [`Charset`].
pub const ENCODING: OptionSpec = OptionSpec::new(
    "encoding",
    &[Scope::Server, Scope::Import, Scope::Table, Scope::Column],
    OptionKind::Text,
);

/// The charset that these options name.
pub fn charset(options: &Options) -> Result<Option<Charset>> {
    options.get(ENCODING.name).map(str::parse).transpose()
}

/// The error for bytes that are not text in `charset`, or not ASCII where none is known.
pub fn undecodable(bytes: &[u8], charset: Option<Charset>) -> Error {
    let message = match charset {
        Some(charset) => format!("text is not valid in encoding {charset}"),
        None => "text is not ASCII, and the file does not name its encoding".to_owned(),
    };
    let is_cut = charset == Some(Encoding::UTF8.into())
        && std::str::from_utf8(bytes).is_err_and(|cause| cause.error_len().is_none());
    let cut = if is_cut {
        " They may be cut off inside a character."
    } else {
        ""
    };
    Error::new(SqlState::BAD_CHARACTER, message)
        .with_detail(format!("The bytes are \"{}\".{cut}", bytes[..bytes.len().min(40)].escape_ascii()))
        .with_hint(
            "Set the option encoding on the server or the table, for example to cp720 or windows-1256. \
             vdb_suggest_encoding(table, column) ranks the likely ones.",
        )
}
