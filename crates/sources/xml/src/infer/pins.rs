//! The options `tables` and `types`, which overrule inference.

use serde_json::Value as Json;
use vdb_model::{Error, Options, Result, SqlState, Table, Type};

use super::shape::{NodeId, Shape};

/// An element that is a table whether or not it repeats.
pub(super) struct TablePin {
    pub name: Option<String>,
    path: String,
}

/// What the user has decided about the tables.
#[derive(Default)]
pub struct Pins {
    pub(super) tables: Vec<TablePin>,
    /// `table.column`, and its type.
    types: Vec<(String, Type)>,
}

impl Pins {
    /// Reads the options `tables` and `types`.
    pub fn new(options: &Options) -> Result<Self> {
        let tables = options.read(
            "tables",
            "a list of elements or paths, as in [\"item\"], or names for them, as in {\"goods\": \"/shop/item\"}",
            parse_tables,
        )?;
        let types = options.read(
            "types",
            "a type for each column, as in {\"item.zip\": \"text\"}; the types are text, smallint, integer, \
             bigint, numeric, real, double precision, boolean, date, time, timestamp, timestamptz, interval, \
             uuid, json and jsonb",
            parse_types,
        )?;
        Ok(Self {
            tables: tables.unwrap_or_default(),
            types: types.unwrap_or_default(),
        })
    }

    pub(super) fn retype(&self, tables: &mut [Table]) -> Result<()> {
        for (target, ty) in &self.types {
            let found = tables.iter_mut().find_map(|table| {
                let name = target.strip_prefix(&table.name)?.strip_prefix('.')?;
                table
                    .columns
                    .iter_mut()
                    .find(|column| column.name == name && column.options.get("path").is_some())
            });
            let column = found.ok_or_else(|| {
                Error::new(
                    SqlState::UNDEFINED_COLUMN,
                    format!("option \"types\" names no column \"{target}\""),
                )
                .with_hint(
                    "Write table.column, with the names that an attach without the option gives.",
                )
            })?;
            column.ty = ty.clone();
            column.options.0.remove("inferred");
        }
        Ok(())
    }
}

impl TablePin {
    /// The nodes whose paths end in this one, or equal it if it starts with one slash.
    pub fn nodes(&self, shape: &Shape) -> Result<Vec<NodeId>> {
        let absolute = self.path.starts_with('/') && !self.path.starts_with("//");
        let steps = self.path.rsplit('/').filter(|step| !step.is_empty());
        let steps: Vec<_> = steps
            .map(|step| step.rsplit(':').next().unwrap_or(step))
            .collect();
        let matches = |&node: &NodeId| {
            let names = shape
                .lineage(node)
                .map(|node| shape.nodes[node].name.local.as_str());
            shape.nodes[node].recurs.is_none()
                && names
                    .take(steps.len() + usize::from(absolute))
                    .eq(steps.iter().copied())
        };
        let nodes: Vec<_> = (1..shape.nodes.len()).filter(matches).collect();
        if nodes.is_empty() || steps.is_empty() {
            let message = format!("option \"tables\" names no element \"{}\"", self.path);
            return Err(Error::new(SqlState::UNDEFINED_OBJECT, message).with_hint(
                "Give an element's name, or names joined by /, that a document or its schema has.",
            ));
        }
        Ok(nodes)
    }
}

fn parse_tables(text: &str) -> Option<Vec<TablePin>> {
    let pin = |name: Option<&String>, path: &str| TablePin {
        name: name.cloned(),
        path: path.trim().to_owned(),
    };
    match serde_json::from_str(text) {
        Ok(Json::Array(paths)) => paths
            .iter()
            .map(|path| Some(pin(None, path.as_str()?)))
            .collect(),
        Ok(Json::Object(named)) => named
            .iter()
            .map(|(name, path)| Some(pin(Some(name), path.as_str()?)))
            .collect(),
        _ if text.contains(['[', '{']) => None,
        _ => Some(text.split(',').map(|path| pin(None, path)).collect()),
    }
}

fn parse_types(text: &str) -> Option<Vec<(String, Type)>> {
    let mut types = Vec::new();
    for (name, value) in serde_json::from_str::<Json>(text).ok()?.as_object()? {
        match value {
            Json::Object(columns) => {
                for (column, ty) in columns {
                    types.push((format!("{name}.{column}"), parse_type(ty.as_str()?)?));
                }
            }
            ty => types.push((name.clone(), parse_type(ty.as_str()?)?)),
        }
    }
    Some(types)
}

fn parse_type(text: &str) -> Option<Type> {
    let text = text.trim().to_ascii_lowercase();
    if let Some((name, arguments)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
        let (first, second) = arguments.split_once(',').unwrap_or((arguments, "0"));
        return match name.trim() {
            "numeric" | "decimal" => Some(Type::Numeric(Some((
                first.trim().parse().ok()?,
                second.trim().parse().ok()?,
            )))),
            "varchar" | "character varying" => Some(Type::Varchar(arguments.trim().parse().ok()?)),
            _ => None,
        };
    }
    Some(match text.as_str() {
        "text" | "varchar" => Type::Text,
        "smallint" | "int2" => Type::Int2,
        "integer" | "int" | "int4" => Type::Int4,
        "bigint" | "int8" => Type::Int8,
        "numeric" | "decimal" => Type::Numeric(None),
        "real" | "float4" => Type::Float4,
        "double precision" | "float8" | "float" => Type::Float8,
        "boolean" | "bool" => Type::Bool,
        "date" => Type::Date,
        "time" => Type::Time,
        "timestamp" | "timestamp without time zone" => Type::Timestamp,
        "timestamptz" | "timestamp with time zone" => Type::TimestampTz,
        "interval" => Type::Interval,
        "uuid" => Type::Uuid,
        "json" => Type::Json,
        "jsonb" => Type::Jsonb,
        _ => return None,
    })
}
