//! Tables that people type, as CSV files and spreadsheets hold them: where the headings are, what
//! type each column has, and how its numbers and dates are spelled.
//!
//! A cell is a [`Value`](vdb_model::Value): `Null` if it is empty, `Text` if it is yet to be read.

mod dates;
mod infer;
mod layout;
mod numbers;
mod reader;

pub use dates::{Order, Spelling, parse_moment};
pub use infer::Inference;
pub use layout::{HEAD_ROWS, Layout, Row, footer_rows, refuse_totals};
pub use reader::Reader;

use vdb_model::{Error, OptionKind, OptionSpec, Scope, SqlState};

const TABLE: &[Scope] = &[Scope::Server, Scope::Import, Scope::Table];
const COLUMN: &[Scope] = &[Scope::Server, Scope::Import, Scope::Table, Scope::Column];

/// The number of rows above the headings.
pub const SKIP_ROWS: OptionSpec = OptionSpec::new("skip_rows", TABLE, OptionKind::Count);
/// The number of rows of headings; the first names the columns.
pub const HEADER_ROWS: OptionSpec = OptionSpec::new("header_rows", TABLE, OptionKind::Count);
/// The number of rows below the data, not counting empty ones.
pub const FOOTER_ROWS: OptionSpec = OptionSpec::new("footer_rows", TABLE, OptionKind::Count);
/// Off makes every column text.
pub const INFER_TYPES: OptionSpec = OptionSpec::new("infer_types", TABLE, OptionKind::Bool);
/// What stands before a number's fraction.
pub const DECIMAL_MARK: OptionSpec =
    OptionSpec::new("decimal_mark", COLUMN, OptionKind::OneOf(&[".", ","]));
/// Whether 01/02/2024 has its day or its month first.
pub const DATE_ORDER: OptionSpec =
    OptionSpec::new("date_order", COLUMN, OptionKind::OneOf(&["dmy", "mdy"]));
/// The earliest year that two digits can mean.
pub const FIRST_YEAR: OptionSpec = OptionSpec::new("first_year", COLUMN, OptionKind::Count);

fn ambiguous(message: String, hint: &str) -> Error {
    Error::new(SqlState::BAD_FILE_FORMAT, message).with_hint(hint)
}
