//! The `map` namespace.

use vdb_xdm::{Array, Atomic, Item, Map, Result, Sequence, err, limits};

use super::higher_order::concatenate;
use crate::arguments::{Call, as_map, one};
use crate::registry::Table;

pub(super) const TABLE: Table = &[
    ("map:merge(map*, [map]) map", merge),
    ("map:size(map) integer", |c| one(c.map(0).len())),
    ("map:keys(map) atomic*", |c| {
        Ok(c.map(0).iter().map(|(key, _)| key.clone()).collect())
    }),
    ("map:contains(map, atomic) boolean", |c| {
        one(c.map(0).get(c.value(1)).is_some())
    }),
    ("map:get(map, atomic) item*", |c| {
        Ok(c.map(0).get(c.value(1)).cloned().unwrap_or_default())
    }),
    ("map:find(item*, atomic) array", |c| {
        let mut found = Vec::new();
        find(&c.arguments[0], c.value(1), &mut found)?;
        one(Array::from_iter(found))
    }),
    ("map:put(map, atomic, item*) map", |c| {
        let mut map = c.map(0).clone();
        map.insert(c.value(1).clone(), c.take(2));
        one(map)
    }),
    ("map:entry(atomic, item*) map", |c| {
        let mut map = Map::new();
        map.insert(c.value(0).clone(), c.take(1));
        one(map)
    }),
    ("map:remove(map, atomic*) map", |c| {
        let mut map = c.map(0).clone();
        c.take(1).for_each_atomic(&mut |key| {
            map.remove(&key);
            Ok(())
        })?;
        one(map)
    }),
    (
        "map:for-each(map, function(atomic, item*) item*) item*",
        |c| {
            let map = c.map(0).clone();
            concatenate(
                map.iter()
                    .map(|(key, value)| c.apply(1, vec![key.clone().into(), value.clone()])),
            )
        },
    ),
];

fn merge(call: &mut Call<'_>) -> Result<Sequence> {
    let choices = ["use-first", "use-any", "use-last", "combine", "reject"];
    let duplicates = call.options(1).choice("duplicates", &choices)?;
    let mut maps = call.take(0).into_iter();
    let mut merged = maps
        .next()
        .map(|first| as_map(&first).clone())
        .unwrap_or_default();
    for map in maps {
        for (key, value) in as_map(&map).iter() {
            limits::tick()?;
            let value = match (merged.get(key), duplicates) {
                (None, _) | (_, "use-last") => value.clone(),
                (_, "reject") => return Err(err!(FOJS0003, "the key \"{key}\" occurs twice")),
                (Some(earlier), "combine") => {
                    let mut combined = earlier.clone();
                    // Giving up the map's share lets the sequence grow in place.
                    merged.insert(key.clone(), Sequence::empty());
                    combined.append(value.clone())?;
                    combined
                }
                _ => continue,
            };
            merged.insert(key.clone(), value);
        }
    }
    one(merged)
}

fn find(input: &Sequence, key: &Atomic, found: &mut Vec<Sequence>) -> Result<()> {
    let _level = limits::descend()?;
    for item in input.as_slice().unwrap_or_default() {
        match item {
            Item::Array(array) => array
                .iter()
                .try_for_each(|member| find(member, key, found))?,
            Item::Map(map) => {
                found.extend(map.get(key).cloned());
                map.iter()
                    .try_for_each(|(_, value)| find(value, key, found))?;
            }
            _ => {}
        }
    }
    Ok(())
}
