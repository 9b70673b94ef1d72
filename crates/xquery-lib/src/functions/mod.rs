//! The built-in functions, by chapter of the specification.

mod aggregates;
mod arrays;
mod dates;
mod dynamic;
mod higher_order;
mod maps;
mod nodes;
mod numbers;
mod patterns;
mod resources;
mod sequences;
mod strings;

pub(crate) use arrays::flattened;
pub(crate) use resources::text as read_text;

use crate::registry::Table;

pub(crate) const TABLES: &[Table] = &[
    aggregates::TABLE,
    arrays::TABLE,
    dates::TABLE,
    dynamic::TABLE,
    higher_order::TABLE,
    maps::TABLE,
    nodes::TABLE,
    numbers::TABLE,
    patterns::TABLE,
    resources::TABLE,
    sequences::TABLE,
    strings::TABLE,
    crate::format::TABLE,
    crate::json::TABLE,
    crate::output::TABLE,
];
