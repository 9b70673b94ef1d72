//! Gives each of many rows its own value within one UPDATE. See [`Dialect::pick`].

use vdb_model::{Column, Type, Value};
use vdb_source_sql::{Dialect, Term, listed};

use crate::types::Declared;

/// A slot for each key is worth its bytes while there are at most so many for each value.
const MOST_SLOTS: usize = 8;

pub fn pick(
    dialect: &dyn Dialect,
    key: &Term,
    bounds: &[i64],
    values: &[Value<'_>],
    column: &Column,
) -> Option<String> {
    // The key is compared as a double.
    if !reads_text(column) || bounds.iter().any(|bound| bound.unsigned_abs() >= 1 << 53) {
        return None;
    }
    slotted(key, bounds, values, &column.ty).or_else(|| {
        let bounds = listed(bounds, |&bound, out| {
            Value::Int(bound).write_text(&Type::Int8, out)
        });
        let values = listed(values, |value, out| {
            dialect.write_literal(value, &column.ty, out)
        });
        Some(format!(
            "ELT(INTERVAL({} + 0e0,{bounds}) + 1,{values})",
            key.sql
        ))
    })
}

/// Whether the column stores the text of a value as that value.
fn reads_text(column: &Column) -> bool {
    let declared = Declared::of(column);
    declared.is_string()
        || declared.name.ends_with("int") && column.ty.is_exact_number()
        || matches!(declared.name, "decimal" | "date" | "datetime" | "timestamp")
}

/// Numbers as one string, with a slot for each key. The server then has no literal to parse for
/// each row.
fn slotted(key: &Term, bounds: &[i64], values: &[Value<'_>], ty: &Type) -> Option<String> {
    let (low, high) = (bounds.first()? - 1, *bounds.last()?);
    let slots = (high - low + 1) as usize;
    let is_number = |value: &Value<'_>| matches!(value, Value::Int(_) | Value::Decimal(..));
    if slots > MOST_SLOTS * values.len() || !values.iter().all(is_number) {
        return None;
    }
    let texts = listed(values, |value, out| value.write_text(ty, out));
    let width = texts.split(',').map(str::len).max()?;
    let (mut string, mut from, blanks) =
        (String::with_capacity(slots * width), low, " ".repeat(width));
    for (text, &until) in texts.split(',').zip(bounds.iter().chain([&(high + 1)])) {
        for _ in from..until {
            string.extend([&blanks[text.len()..], text]);
        }
        from = until;
    }
    Some(format!(
        "SUBSTRING(_latin1'{string}', (LEAST(GREATEST({}, {low}), {high}) - ({low})) * {width} + 1, {width})",
        key.sql
    ))
}
