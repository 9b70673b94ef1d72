//! Makes a function's rows straight from those of a select, where a query asks for nothing more.

use vdb_model::{Type, Value};
use vdb_xdm::{Atomic, AtomicType, Result};
use vdb_xquery::relational::{Projection, Select, Shape};
use vdb_xquery_lib::{Method, Output};

use super::errors::to_host;
use super::results::{Column, Columns, is_alike, scalar};
use super::tables::lexical;
use crate::pg::relay::Mapping;

/// The select's output that a column is made from.
#[derive(Clone, Copy)]
struct Source {
    output: usize,
    kind: AtomicType,
    /// As for a member of a [`Shape`].
    is_spelled: bool,
}

pub struct Mapped(Vec<(Column, Option<Source>)>);

/// The select that gives the rows of `vdb_xquery`, if one does.
pub fn as_texts(
    rows: Projection<'_>,
    output: &Output,
    columns: &Columns,
) -> Option<(Select, Mapped)> {
    let Projection {
        mut select,
        shape: Shape::Value(value, kind),
    } = rows
    else {
        return None;
    };
    select.outputs.push((value.clone(), *kind));
    let source = Source {
        output: 0,
        kind: *kind,
        is_spelled: false,
    };
    let mapped = Mapped(vec![(columns.iter().next()?.clone(), Some(source))]);
    (!matches!(output.method, Method::Json | Method::Adaptive)).then_some((select, mapped))
}

/// The same for `vdb_xquery_table`. Only the members that have a column are read.
pub fn as_records(rows: Projection<'_>, columns: &Columns) -> Option<(Select, Mapped)> {
    let Projection { mut select, shape } = rows;
    let (Shape::Element(members) | Shape::Map(members)) = shape else {
        return None;
    };
    let mut mapped = Vec::new();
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
            return None;
        }
        let source = member.map(|member| {
            select.outputs.push((member.value.clone(), member.kind));
            Source {
                output: select.outputs.len() - 1,
                kind: member.kind,
                is_spelled: member.is_spelled,
            }
        });
        mapped.push((column.clone(), source));
    }
    Some((select, Mapped(mapped)))
}

impl Mapping for Mapped {
    fn source(&self, column: usize) -> Option<usize> {
        self.0[column].1.map(|source| source.output)
    }

    fn keeps(&self, column: usize) -> bool {
        let (column, source) = &self.0[column];
        source.is_some_and(|source| is_same(source.kind, &column.ty))
    }

    fn convert<'v>(&self, column: usize, value: &'v Value<'_>) -> vdb_model::Result<Value<'v>> {
        let (column, Some(source)) = &self.0[column] else {
            return Ok(Value::Null);
        };
        column
            .located(cell(value, *source, &column.ty))
            .map_err(to_host)
    }
}

/// Whether XQuery would read a value of this kind from the database, and write it to a column, unchanged.
fn is_same(kind: AtomicType, ty: &Type) -> bool {
    use AtomicType as T;
    match ty {
        Type::Text | Type::Varchar(_) | Type::Char(_) => kind == T::String,
        Type::Int2 | Type::Int4 | Type::Int8 => kind.is_subtype_of(T::Integer),
        Type::Numeric(Some(_)) => kind.is_subtype_of(T::Decimal),
        Type::Bool => kind == T::Boolean,
        Type::Date => kind == T::Date,
        Type::Timestamp => kind == T::DateTime,
        Type::TimestampTz => kind == T::DateTimeStamp,
        _ => false,
    }
}

fn cell<'v>(value: &'v Value<'_>, source: Source, ty: &Type) -> Result<Value<'v>> {
    let is_number = matches!(ty, Type::Text | Type::Numeric(_));
    let number = |number: Value<'v>| match ty {
        Type::Text => number
            .to_text(ty)
            .map_or(Value::Null, |text| Value::text(text.into_owned())),
        _ => number,
    };
    Ok(match *value {
        Value::Null if !source.is_spelled => Value::Null,
        Value::Text(ref text) if is_same(source.kind, ty) => Value::text(&**text),
        Value::Int(_) if is_number => number(value.clone()),
        // XQuery's decimals have no zeros at the end of their fractions.
        Value::Decimal(mut digits, mut scale) if is_number => {
            while scale > 0 && digits % 10 == 0 {
                (digits, scale) = (digits / 10, scale - 1);
            }
            number(Value::Decimal(digits, scale))
        }
        _ if !value.is_null() && is_same(source.kind, ty) => value.clone(),
        _ => {
            let typed = lexical(value, source.kind, &mut String::new())
                .map(|text| Atomic::parse(&text.into(), source.kind))
                .transpose()?;
            let value = match typed {
                Some(value) if !source.is_spelled => value,
                _ => Atomic::Untyped(typed.map(|value| value.to_str()).unwrap_or_default()),
            };
            scalar(value, ty)?
        }
    })
}
