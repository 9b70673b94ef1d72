//! Reads and writes tables through SQL, so that pushdown, privileges, row security and the log all apply.

use vdb_model::{Error, Flow, SqlState, Type, Value};
use vdb_xdm::AtomicType;
use vdb_xquery::relational::{RowChange, RowSink, Scalar, Select};

use super::errors::from_host;
use super::sql;
use crate::api::common_schema::catalog::Relation;
use crate::pg::spi;

/// A value as XML Schema spells it, and as the export does.
pub fn lexical<'v>(
    value: &'v Value<'_>,
    kind: AtomicType,
    buffer: &'v mut String,
) -> Option<&'v str> {
    buffer.clear();
    match value {
        Value::Null => return None,
        Value::Text(text) => return Some(text),
        _ => value.write_text(&Type::Timestamp, buffer),
    }
    if matches!(value, Value::Date(_) | Value::Timestamp(_)) {
        if let Some(before_christ) = buffer.strip_suffix(" BC") {
            *buffer = format!("-{before_christ}");
        }
        if let Some(space) = buffer.find(' ') {
            buffer.replace_range(space..=space, "T");
        }
        buffer.extend((kind == AtomicType::DateTimeStamp).then_some('Z'));
    }
    Some(buffer)
}

pub fn select(tables: &[Relation], select: &Select, rows: &mut dyn RowSink) -> vdb_xdm::Result<()> {
    let statement = sql::Writer { tables, select }.statement();
    let mut buffer = String::new();
    let mut take = |row: &[Value<'_>]| {
        for (output, (value, (_, kind))) in row.iter().zip(&select.outputs).enumerate() {
            lexical(value, *kind, &mut buffer).map_or(Ok(()), |text| rows.value(output, text))?;
        }
        rows.end_row()
    };
    // A cursor bounds memory, but rules out a parallel plan.
    let is_one_row = select.group_by.is_empty()
        && select
            .outputs
            .iter()
            .any(|(value, _)| matches!(value, Scalar::Count | Scalar::Aggregate(..)));
    if is_one_row {
        return spi::query(&statement, &[])
            .iter()
            .try_for_each(|row| take(row).map(drop));
    }
    let mut outcome = Ok(true);
    spi::each(&statement, &[], true, &mut |row| {
        outcome = take(row);
        Ok(if matches!(outcome, Ok(true)) {
            Flow::Continue
        } else {
            Flow::Stop
        })
    })
    .map_err(from_host)?;
    outcome.map(drop)
}

/// Refuses to overwrite a value that is no longer the one that the query read.
pub fn change_row(table: &Relation, change: &RowChange) -> vdb_model::Result<()> {
    let (0, RowChange::Update { key, old, .. }) =
        (spi::modify(&sql::change(table, change), &[]), change)
    else {
        return Ok(());
    };
    let name = table.sql_name();
    if spi::execute(
        &format!(
            "SELECT FROM {name} WHERE {}",
            sql::row_condition(table, key, old)
        ),
        &[],
    )
    .is_empty()
    {
        return Err(changed_meanwhile(&format!("a row of {name}")));
    }
    Err(Error::new(
        SqlState::INSUFFICIENT_PRIVILEGE,
        format!("a row of {name} was not updated"),
    )
    .with_detail("Row security or a trigger kept the update from it."))
}

pub fn changed_meanwhile(what: &str) -> Error {
    Error::new(
        SqlState::SERIALIZATION_FAILURE,
        format!("{what} has changed since the query read it"),
    )
    .with_hint("Run the query again.")
}
