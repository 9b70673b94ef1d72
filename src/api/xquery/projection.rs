//! Makes a function's rows straight from those of a select, where a query asks for nothing more.
//!
//! Each function here says whether it did. If not, it has read nothing.

use vdb_model::{Type, Value};
use vdb_xdm::{Atomic, AtomicType, Result};
use vdb_xquery::relational::{Member, Projection, Shape};
use vdb_xquery_lib::{Method, Output};

use super::host::Session;
use super::results::{Column, Columns, is_alike, scalar};
use super::tables::lexical;
use crate::pg::Call;

/// The value that atomizing its column's element would give.
fn atomic(value: &Value<'_>, kind: AtomicType) -> Result<Option<Atomic>> {
    lexical(value, kind, &mut String::new())
        .map(|text| Atomic::parse(&text.into(), kind))
        .transpose()
}

/// A decimal without zeros at the end of its fraction, as XQuery has it.
fn trimmed(mut digits: i64, mut scale: u8) -> Value<'static> {
    while scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    Value::Decimal(digits, scale)
}

/// The rows of `vdb_xquery`.
pub fn as_texts(
    rows: Projection<'_>,
    output: &Output,
    session: &Session,
    call: &mut Call,
) -> Result<bool> {
    let Projection {
        mut select,
        shape: Shape::Value(value, kind),
    } = rows
    else {
        return Ok(false);
    };
    if matches!(output.method, Method::Json | Method::Adaptive) {
        return Ok(false);
    }
    select.outputs.push((value.clone(), *kind));
    let mut buffer = String::new();
    session.each_row(&select, &mut |row| {
        let spelled = match &row[0] {
            Value::Text(_) if *kind == AtomicType::String => &row[0],
            Value::Decimal(digits, scale) => &trimmed(*digits, *scale),
            plain @ (Value::Null | Value::Int(_) | Value::Bool(_) | Value::Date(_)) => plain,
            other => {
                &atomic(other, *kind)?.map_or(Value::Null, |value| Value::text(value.to_string()))
            }
        };
        if let Some(text) = lexical(spelled, *kind, &mut buffer) {
            call.emit(&[Value::text(text)]);
        }
        Ok(true)
    })?;
    Ok(true)
}

/// The rows of `vdb_xquery_table`. Only the members that have a column are read.
pub fn as_records(
    rows: Projection<'_>,
    columns: &Columns,
    session: &Session,
    call: &mut Call,
) -> Result<bool> {
    let Projection { mut select, shape } = rows;
    let (Shape::Element(members) | Shape::Map(members)) = shape else {
        return Ok(false);
    };
    let mut sources = Vec::new();
    for column in columns.iter() {
        let name = match shape {
            Shape::Map(_) => &column.name,
            _ => &column.xml_name,
        };
        // Which of several members a column takes depends on which are there in each row.
        let mut alike = members.iter().filter(|member| is_alike(&member.name, name));
        let member = alike.next();
        let takes_nodes = matches!(
            column.ty,
            Type::Xml | Type::Json | Type::Jsonb | Type::Array(_)
        );
        if takes_nodes || alike.next().is_some() {
            return Ok(false);
        }
        sources.push((column, member.map(|member| (member, select.outputs.len()))));
        select
            .outputs
            .extend(member.map(|member| (member.value.clone(), member.kind)));
    }
    session.each_row(&select, &mut |row| {
        call.emit_with(|at| match sources[at] {
            (column, Some((member, output))) => column.located(cell(&row[output], member, column)),
            (_, None) => Ok(Value::Null),
        })?;
        Ok(true)
    })?;
    Ok(true)
}

fn cell<'v>(value: &'v Value<'_>, member: &Member, column: &Column) -> Result<Value<'v>> {
    use AtomicType as T;
    Ok(match (value, member.kind, &column.ty) {
        (Value::Null, ..) if !member.is_spelled => Value::Null,
        (Value::Text(text), T::String, Type::Text | Type::Varchar(_) | Type::Char(_)) => {
            Value::text(&**text)
        }
        (Value::Decimal(digits, scale), _, Type::Numeric(_)) => trimmed(*digits, *scale),
        (Value::Int(_), _, Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric(_))
        | (Value::Bool(_), _, Type::Bool)
        | (Value::Date(_), _, Type::Date)
        | (Value::Timestamp(_), T::DateTime, Type::Timestamp)
        | (Value::Timestamp(_), T::DateTimeStamp, Type::TimestampTz) => value.clone(),
        _ => {
            let typed = atomic(value, member.kind)?;
            let value = match typed {
                Some(value) if !member.is_spelled => value,
                _ => Atomic::Untyped(typed.map(|value| value.to_str()).unwrap_or_default()),
            };
            scalar(value, &column.ty)?
        }
    })
}
