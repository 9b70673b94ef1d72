//! What the SQL sources share. A source implements [`Dialect`], which says what it evaluates exactly
//! and how to spell it, and [`Connection`], which runs statements. [`SqlSession`] does the rest.

pub mod catalog;
mod connection;
pub mod ddl;
mod dialect;
pub mod fit;
pub mod net;
mod pushdown;
mod render;
mod session;
mod term;
mod write;

pub use connection::{Connection, Effect, Health, Sql, Step, Want, collect};
pub use dialect::{Dialect, LikePart, Purpose, listed, quoted};
pub use session::SqlSession;
pub use term::{Digits, Stored, Term, sign, substring_bounds};

use vdb_model::{OptionKind, OptionSpec, Scope};

/// The option that defines a foreign table by a query in the source's own SQL.
pub const QUERY_OPTION: OptionSpec = OptionSpec::new("query", &[Scope::Table], OptionKind::Text);
