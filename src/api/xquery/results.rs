//! A query's items as PostgreSQL's values.

use vdb_model::{Type, Value};
use vdb_xdm::{Atomic, AtomicType, Item, Node, NodeKind, Result, Sequence, Str, err};
use vdb_xquery_lib::{Method, Output, serialize, serialize_node};

use super::sql::input_text;
use crate::pg::types::PgType;

fn json(value: &Sequence) -> Result<String> {
    let mut output = Output::default();
    output.method = Method::Json;
    serialize(value, &output)
}

fn xml(node: &Node) -> Result<String> {
    let mut text = String::new();
    serialize_node(node, &mut text).map(|()| text)
}

/// One row of `vdb_xquery`.
pub fn text(item: &Item, output: &Output) -> Result<Str> {
    Ok(match item {
        _ if matches!(output.method, Method::Json | Method::Adaptive) => {
            serialize(&item.clone().into(), output)?
        }
        Item::Atomic(value) => return Ok(value.to_str()),
        Item::Node(node) if matches!(node.kind(), NodeKind::Attribute | NodeKind::Namespace) => {
            xml(node)?
        }
        Item::Map(_) | Item::Array(_) => json(&item.clone().into())?,
        _ => serialize(&item.clone().into(), output)?,
    }
    .into())
}

struct Column {
    name: String,
    xml_name: String,
    ty: Type,
}

/// The columns that a call of `vdb_xquery_table` declares.
pub struct Columns(Vec<Column>);

/// The values whose names are `name`, or else differ from it only in case, as SQL folds names.
fn named<'n, T>(name: &str, members: impl Iterator<Item = (&'n str, T)>) -> Vec<T> {
    let is_alike = |known: &str| {
        known
            .chars()
            .flat_map(char::to_lowercase)
            .eq(name.chars().flat_map(char::to_lowercase))
    };
    let mut alike: Vec<_> = members.filter(|(known, _)| is_alike(known)).collect();
    if alike.iter().any(|(known, _)| *known == name) {
        alike.retain(|(known, _)| *known == name);
    }
    alike.into_iter().map(|(_, value)| value).collect()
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

    pub fn row(&self, item: &Item) -> Result<Vec<Value<'static>>> {
        let cell = |column: &Column| {
            let found = match item {
                Item::Node(element) if element.kind() == NodeKind::Element => {
                    let tree = element.tree();
                    let members = element.attributes().chain(element.elements());
                    let members = members
                        .filter_map(|node| Some((tree.name(node.id())?.local().as_str(), node)));
                    named(&column.xml_name, members).into_iter().collect()
                }
                Item::Map(map) => {
                    let members = map
                        .iter()
                        .filter_map(|(key, value)| Some((key.as_text()?.as_str(), value)));
                    named(&column.name, members).into_iter().flatten().collect()
                }
                _ => {
                    return Err(err!(
                        XPTY0004,
                        "a row of vdb_xquery_table is made from an element or a map, not from {}",
                        item.type_name()
                    ));
                }
            };
            column.value(found).map_err(|mut error| {
                error.message = format!("column \"{}\": {}", column.name, error.message);
                error
            })
        };
        self.0.iter().map(cell).collect()
    }
}

impl Column {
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
                    let quoted = scalar(value, member)?.map(|text| {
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
            ty => found
                .into_optional_atomic()?
                .map(|value| scalar(value, ty))
                .transpose()?
                .flatten(),
        };
        Ok(text.map_or(Value::Null, Value::text))
    }
}

/// A value in the input syntax of a column's type. An empty element is NULL, unless it is read as text.
fn scalar(value: Atomic, ty: &Type) -> Result<Option<String>> {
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
