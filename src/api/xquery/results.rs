//! A query's items as PostgreSQL's values.

use std::fmt::Write;

use vdb_model::{Type, Value};
use vdb_xdm::{Atomic, AtomicType, Item, NodeKind, Result, Sequence, err};
use vdb_xquery_lib::{Method, Output, serialize, serialize_into, serialize_node};

use super::sql::input_text;
use crate::pg::types::PgType;

fn json(value: &Sequence) -> Result<String> {
    let mut output = Output::default();
    output.method = Method::Json;
    serialize(value, &output)
}

/// Writes one row of `vdb_xquery`. It takes the item, so that a large tree is freed before its text is copied.
pub fn write_text(item: Item, output: &Output, buffer: &mut String) -> Result<()> {
    buffer.clear();
    match &item {
        _ if matches!(output.method, Method::Json | Method::Adaptive) => {
            serialize_into(&item.clone().into(), output, buffer)?;
        }
        Item::Atomic(value) => match value.as_text() {
            Some(text) => buffer.push_str(text),
            // Writing to a string cannot fail.
            None => drop(write!(buffer, "{value}")),
        },
        Item::Node(node) if matches!(node.kind(), NodeKind::Attribute | NodeKind::Namespace) => {
            serialize_node(node, buffer)?;
        }
        Item::Map(_) | Item::Array(_) => *buffer = json(&item.clone().into())?,
        _ => serialize_into(&item.clone().into(), output, buffer)?,
    }
    Ok(())
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub xml_name: String,
    pub ty: Type,
}

/// The columns that a call of `vdb_xquery_table` declares.
pub struct Columns(Vec<Column>);

/// Whether two names differ at most in case, as SQL folds names.
pub fn is_alike(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        return a.eq_ignore_ascii_case(b);
    }
    let folded = |name| str::chars(name).flat_map(char::to_lowercase);
    folded(a).eq(folded(b))
}

/// The values whose names are `name`, or else are like it.
fn named<'n, T: Into<Sequence>>(
    name: &str,
    members: impl Iterator<Item = (&'n str, T)>,
) -> Result<Sequence> {
    let (mut found, mut is_exact) = (Sequence::empty(), false);
    for (known, value) in members {
        if known == name && !is_exact {
            (found, is_exact) = (value.into(), true);
        } else if known == name || (!is_exact && is_alike(known, name)) {
            found.append(value.into())?;
        }
    }
    Ok(found)
}

impl Columns {
    pub fn new(declared: Vec<(String, PgType)>) -> Self {
        let column = |(name, ty): (String, PgType)| Column {
            xml_name: vdb_xml::escape_name(&name).into(),
            name,
            ty: ty.model(),
        };
        Self(declared.into_iter().map(column).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Column> {
        self.0.iter()
    }

    /// The value that an item has for the column at a position.
    pub fn cell(&self, item: &Item, at: usize) -> Result<Value<'static>> {
        let column = &self.0[at];
        let found = match item {
            Item::Node(element) if element.kind() == NodeKind::Element => {
                let tree = element.tree();
                let members = element.attributes().chain(element.elements());
                let members =
                    members.filter_map(|node| Some((tree.name(node.id())?.local().as_str(), node)));
                named(&column.xml_name, members)?
            }
            Item::Map(map) => {
                let members = map
                    .iter()
                    .filter_map(|(key, value)| Some((key.as_text()?.as_str(), value.clone())));
                named(&column.name, members)?
            }
            _ => {
                return Err(err!(
                    XPTY0004,
                    "a row of vdb_xquery_table is made from an element or a map, not from {}",
                    item.type_name()
                ));
            }
        };
        column.located(column.value(found))
    }
}

impl Column {
    /// Has an error name this column.
    #[inline]
    pub fn located<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|mut error| {
            error.message = format!("column \"{}\": {}", self.name, error.message);
            error
        })
    }

    fn value(&self, found: Sequence) -> Result<Value<'static>> {
        let is_structured =
            |item: Item| matches!(item, Item::Map(_) | Item::Array(_) | Item::Atomic(_));
        let text = match &self.ty {
            _ if found.is_empty() => None,
            Type::Json | Type::Jsonb if found.iter().all(is_structured) => Some(json(&found)?),
            Type::Xml
                if found.iter().all(|item| {
                    item.as_node()
                        .is_none_or(|node| node.kind() != NodeKind::Attribute)
                }) =>
            {
                Some(serialize(&found, &Output::default())?)
            }
            Type::Xml => Some(serialize(&found.atomized()?, &Output::default())?),
            Type::Array(member) => {
                let mut members = Vec::new();
                found.for_each_atomic(&mut |value| {
                    let quoted = spelled(value, member)?.map(|text| {
                        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
                    });
                    members.push(quoted.unwrap_or_else(|| "NULL".into()));
                    Ok(())
                })?;
                Some(format!("{{{}}}", members.join(",")))
            }
            _ if found.len() > 1 => {
                return Err(err!(
                    XPTY0004,
                    "found {} values; declare the column as an array, or as xml",
                    found.len()
                ));
            }
            ty => {
                let value = found.into_optional_atomic()?;
                return value.map_or(Ok(Value::Null), |value| scalar(value, ty));
            }
        };
        Ok(text.map_or(Value::Null, Value::text))
    }
}

/// A value for a column of a type that takes one value.
pub fn scalar(value: Atomic, ty: &Type) -> Result<Value<'static>> {
    Ok(match (&value, ty) {
        (&Atomic::Integer(number, _), Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric(_)) => {
            Value::Int(number)
        }
        _ => spelled(value, ty)?.map_or(Value::Null, Value::text),
    })
}

/// A value in the input syntax of a column's type. An empty element is NULL, unless it is read as text.
fn spelled(value: Atomic, ty: &Type) -> Result<Option<String>> {
    let value = match (ty, &value) {
        (Type::Text | Type::Varchar(_) | Type::Char(_), _) => return Ok(Some(value.to_string())),
        (_, Atomic::Untyped(text)) if text.trim().is_empty() => return Ok(None),
        (Type::Bytes, Atomic::Untyped(_)) => value.cast(AtomicType::Base64Binary)?,
        (Type::Interval, Atomic::Untyped(_)) => value.cast(AtomicType::Duration).unwrap_or(value),
        // A sum of untyped values is a double, and a large one is written with an exponent.
        (Type::Int2 | Type::Int4 | Type::Int8, _) if value.to_str().contains('E') => {
            value.cast(AtomicType::Double)?.cast(AtomicType::Decimal)?
        }
        _ => value,
    };
    Ok(Some(input_text(&value)))
}
