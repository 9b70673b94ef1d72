//! The `vars` argument as external variables. Numbers keep all their digits.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use vdb_model::{Error, SqlState};
use vdb_xdm::{
    Array, Atomic, AtomicType, Item, ItemType, Map, QName, Result, Sequence, SequenceType, err,
    limits, names,
};
use vdb_xquery::Query;

/// The members of a JSON object, each under the name of its variable.
pub fn split(vars: &str) -> vdb_model::Result<Vec<(QName, &RawValue)>> {
    let invalid = |message: String| Error::new(SqlState::INVALID_PARAMETER, message);
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(vars).map_err(|_| {
        invalid("argument \"vars\" must be a JSON object".into())
            .with_hint("For example, '{\"id\": 7}' binds $id.")
    })?;
    let name = |key: &str| {
        let (namespace, local) = key
            .strip_prefix("Q{")
            .and_then(|rest| rest.split_once('}'))
            .unwrap_or(("", key));
        let name = names::is_ncname(local).then(|| QName::new(namespace, "", local));
        name.ok_or_else(|| {
            invalid(format!("\"{key}\" cannot name a variable"))
                .with_hint("Write the name without \"$\", or as Q{namespace}name.")
        })
    };
    members
        .into_iter()
        .map(|(key, value)| Ok((name(&key)?, value)))
        .collect()
}

pub fn bind(vars: &[(QName, &RawValue)], query: &Query) -> Result<Vec<(QName, Sequence)>> {
    let bind = |(name, json): &(QName, &RawValue)| {
        let value = value(json)
            .and_then(|value| as_declared(value, query.declared_type(name)))
            .map_err(|mut error| {
                error.message = format!("${name}: {}", error.message);
                error
            });
        Ok((name.clone(), value?))
    };
    vars.iter().map(bind).collect()
}

fn read<'a, T: serde::Deserialize<'a>>(json: &'a RawValue) -> Result<T> {
    serde_json::from_str(json.get()).map_err(|error| err!(FOJS0001, "{error}"))
}

fn value(json: &RawValue) -> Result<Sequence> {
    let _level = limits::descend()?;
    let text = json.get();
    Ok(match text.as_bytes()[0] {
        b'n' => Sequence::empty(),
        b't' | b'f' => read::<bool>(json)?.into(),
        b'"' => read::<String>(json)?.into(),
        b'[' => Array::try_from_iter(read::<Vec<&RawValue>>(json)?.into_iter().map(value))?.into(),
        b'{' => {
            let mut map = Map::new();
            for (key, member) in read::<BTreeMap<String, &RawValue>>(json)? {
                map.insert(key, value(member)?);
            }
            map.into()
        }
        // jsonb writes no exponents.
        _ => Atomic::parse(
            &text.into(),
            if text.contains('.') {
                AtomicType::Decimal
            } else {
                AtomicType::Integer
            },
        )?
        .into(),
    })
}

/// A list is a sequence unless an array is declared, and a declared atomic type is cast to.
fn as_declared(value: Sequence, declared: Option<&SequenceType>) -> Result<Sequence> {
    let wanted = declared.map(|ty| &ty.item);
    let items = match (value.as_single(), wanted) {
        (_, Some(ItemType::Array(_))) => return Ok(value),
        (Some(Item::Array(array)), _) => array.iter().flatten().collect(),
        _ => value,
    };
    let convert = |item: Item| match (&item, wanted) {
        (Item::Atomic(value), Some(ItemType::Atomic(ty)))
            if !value.atomic_type().is_subtype_of(*ty) =>
        {
            // Read from its text, 1.5 is refused as an integer and not cut short.
            Atomic::Untyped(value.to_str()).cast(*ty).map(Item::from)
        }
        _ => Ok(item),
    };
    items.into_iter().map(convert).collect()
}
