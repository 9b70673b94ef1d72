//! Rows of a JSON reply. Values stay unparsed until a path enters them, so numbers keep every digit.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use vdb_model::{Result, Type};

use crate::path::Path;
use crate::reply::{Field, Found, Layout, Visit, malformed, no_rows_at};

type Members<'a> = BTreeMap<String, &'a RawValue>;

enum Step<'a> {
    Member(&'a str),
    Item(usize),
    EachItem,
}

fn steps(path: &Path) -> Result<Vec<Step<'_>>> {
    let mut steps = Vec::new();
    for step in path.steps(if path.text.contains('/') { '/' } else { '.' })? {
        steps.extend((!step.name.is_empty()).then_some(Step::Member(step.name)));
        for condition in step.conditions {
            steps.push(match condition.parse() {
                Ok(position) => Step::Item(position),
                Err(_) if matches!(condition, "*" | "") => Step::EachItem,
                Err(_) if condition.starts_with(['"', '\'']) => {
                    Step::Member(condition.trim_matches(['"', '\'']))
                }
                Err(_) => {
                    return Err(
                        path.invalid("in JSON, brackets hold a position, * or a quoted name")
                    );
                }
            });
        }
    }
    Ok(steps)
}

fn parsed<T>(outcome: serde_json::Result<T>) -> Result<T> {
    outcome.map_err(|cause| malformed(format!("the reply is not valid JSON: {cause}")))
}

fn members(value: &RawValue) -> Result<Members<'_>> {
    if value.get().starts_with('{') {
        parsed(serde_json::from_str(value.get()))
    } else {
        Ok(Members::new())
    }
}

fn member<'a>(members: &Members<'a>, name: &str) -> Option<&'a RawValue> {
    let any_case = || {
        members
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    };
    members.get(name).or_else(any_case).copied()
}

/// An array's items; any other value is its own one item.
fn items(value: &RawValue) -> Result<Vec<&RawValue>> {
    if value.get().starts_with('[') {
        parsed(serde_json::from_str(value.get()))
    } else {
        Ok(vec![value])
    }
}

fn is_null(value: &RawValue) -> bool {
    value.get() == "null"
}

/// What the steps reach, or `None` if they name a member that nothing has.
fn follow<'a>(start: &'a RawValue, steps: &[Step]) -> Result<Option<Vec<&'a RawValue>>> {
    let mut reached = vec![start];
    for step in steps {
        let (mut next, mut lacking) = (Vec::new(), false);
        for value in reached {
            let items = items(value)?;
            match step {
                Step::EachItem => next.extend(items),
                Step::Item(position) => next.extend(items.get(*position)),
                Step::Member(name) => {
                    for item in items {
                        let found = if is_null(item) {
                            Some(item)
                        } else {
                            member(&members(item)?, name)
                        };
                        lacking |= found.is_none();
                        next.extend(found);
                    }
                }
            }
        }
        if next.is_empty() && lacking {
            return Ok(None);
        }
        reached = next;
    }
    Ok(Some(reached))
}

fn text(value: &RawValue, ty: &Type) -> Result<Option<String>> {
    match value.get() {
        "null" => Ok(None),
        string if string.starts_with('"') && !matches!(ty.base(), Type::Json | Type::Jsonb) => {
            parsed(serde_json::from_str(string))
        }
        other => Ok(Some(other.to_owned())),
    }
}

fn value(field: &Field, reached: Option<Vec<&RawValue>>) -> Result<Found> {
    match (reached, field.ty.base()) {
        (None, _) => Ok(Found::Absent),
        (Some(one), _) if one.len() == 1 && is_null(one[0]) => Ok(Found::Null),
        (Some(values), Type::Array(element)) => {
            let items = values
                .into_iter()
                .map(items)
                .collect::<Result<Vec<_>>>()?
                .concat();
            field.value(
                items
                    .into_iter()
                    .map(|item| text(item, element))
                    .collect::<Result<_>>()?,
            )
        }
        (Some(values), ty) => field.value(
            values
                .into_iter()
                .map(|value| text(value, ty))
                .collect::<Result<_>>()?,
        ),
    }
}

fn field_steps(field: &Field) -> Result<Vec<Step<'_>>> {
    let by_name = || Ok(vec![Step::Member(&field.name)]);
    field.path.as_ref().map_or_else(by_name, steps)
}

/// Whether the reply is an object around the rows, or an error message, rather than one row.
fn is_wrapper(root: &RawValue, layout: &Layout) -> Result<bool> {
    if !root.get().starts_with('{') {
        return Ok(false);
    }
    for column in &layout.columns {
        if follow(root, &field_steps(column)?)?.is_some() {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(crate) fn read(body: &[u8], layout: &Layout, visit: Visit) -> Result<Option<String>> {
    let root: &RawValue = parsed(serde_json::from_slice(body))?;
    let lists = match &layout.rows {
        None if is_wrapper(root, layout)? => {
            let names: Vec<_> = members(root)?.into_keys().collect();
            return Err(
                malformed("the reply has none of the table's columns".into())
                    .with_detail(format!("It has: {}.", names.join(", ")))
                    .with_hint("Give the table the path of its rows."),
            );
        }
        None => vec![root],
        Some(path) => follow(root, &steps(path)?)?
            .or(path.optional.then(Vec::new))
            .ok_or_else(|| no_rows_at(path))?,
    };
    let paths = layout.fields.iter().map(field_steps);
    let paths = paths.collect::<Result<Vec<_>>>()?;
    for list in lists {
        for row in items(list)?.into_iter().filter(|row| !is_null(row)) {
            // The row's own members are parsed once for all of its columns.
            let members = members(row)?;
            let reach = |steps: &[Step]| match steps {
                [Step::Member(name), rest @ ..] => {
                    member(&members, name).map_or(Ok(None), |value| follow(value, rest))
                }
                _ => follow(row, steps),
            };
            visit(
                layout
                    .fields
                    .iter()
                    .zip(&paths)
                    .map(|(field, steps)| value(field, reach(steps)?))
                    .collect::<Result<_>>()?,
            )?;
        }
    }
    let Some(path) = &layout.next else {
        return Ok(None);
    };
    let next = follow(root, &steps(path)?)?.and_then(|mut reached| reached.pop());
    next.filter(|next| next.get() != "false")
        .map_or(Ok(None), |next| text(next, &Type::Text))
}
