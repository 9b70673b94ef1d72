//! The `array` namespace.

use foldhash::HashSet;
use vdb_xdm::{Array, Item, Result, Sequence, err, limits};

use super::higher_order::sort;
use crate::arguments::{Call, as_array, one};
use crate::registry::Table;

pub(super) const TABLE: Table = &[
    ("array:size(array) integer", |c| one(c.array(0).len())),
    ("array:get(array, integer) item*", |c| {
        c.array(0).get(c.integer(1)).cloned()
    }),
    ("array:put(array, integer, item*) array", |c| {
        one(c.array(0).put(c.integer(1), c.take(2))?)
    }),
    ("array:append(array, item*) array", |c| {
        one(c.array(0).append(c.take(1)))
    }),
    ("array:subarray(array, integer, [integer]) array", subarray),
    ("array:remove(array, integer*) array", |c| {
        let array = c.array(0);
        let indexes = c
            .values(1)
            .map(|position| array.index(position.as_i64().unwrap_or(0)));
        let removed = indexes.collect::<Result<HashSet<_>>>()?;
        let kept = array
            .iter()
            .enumerate()
            .filter(|(index, _)| !removed.contains(index));
        collect(kept.map(|(_, member)| member))
    }),
    ("array:insert-before(array, integer, item*) array", |c| {
        let array = c.array(0);
        let at = boundary(&array, c.integer(1))?;
        collect(
            array
                .iter()
                .take(at)
                .chain([&c.arguments[2]])
                .chain(array.iter().skip(at)),
        )
    }),
    ("array:head(array) item*", |c| c.array(0).get(1).cloned()),
    ("array:tail(array) array", |c| {
        let array = c.array(0);
        one(array.slice(array.index(1)? + 1..array.len()))
    }),
    ("array:reverse(array) array", |c| {
        collect(c.array(0).iter().rev())
    }),
    ("array:join(array*) array", |c| {
        let arrays = c.arguments[0].as_slice().unwrap_or_default();
        collect(arrays.iter().flat_map(|item| as_array(item).iter()))
    }),
    ("array:for-each(array, function(item*) item*) array", |c| {
        one(Array::try_from_iter(
            c.array(0)
                .iter()
                .map(|member| c.apply(1, vec![member.clone()])),
        )?)
    }),
    ("array:filter(array, function(item*) boolean) array", |c| {
        let (array, mut kept) = (c.array(0), Vec::new());
        for member in array.iter() {
            if c.apply(1, vec![member.clone()])?.effective_boolean()? {
                kept.push(member);
            }
        }
        collect(kept.into_iter())
    }),
    (
        "array:fold-left(array, item*, function(item*, item*) item*) item*",
        |c| {
            c.array(0).iter().try_fold(c.take(1), |sum, member| {
                c.apply(2, vec![sum, member.clone()])
            })
        },
    ),
    (
        "array:fold-right(array, item*, function(item*, item*) item*) item*",
        |c| {
            c.array(0).iter().try_rfold(c.take(1), |sum, member| {
                c.apply(2, vec![member.clone(), sum])
            })
        },
    ),
    (
        "array:for-each-pair(array, array, function(item*, item*) item*) array",
        |c| {
            let (left, right) = (c.array(0), c.array(1));
            let pairs = left.iter().zip(right.iter());
            one(Array::try_from_iter(
                pairs.map(|(a, b)| c.apply(2, vec![a.clone(), b.clone()])),
            )?)
        },
    ),
    (
        "array:sort(array, [string?, function(item*) atomic*]) array",
        |c| {
            let array = c.array(0);
            one(Array::from_iter(sort(c, array.iter().cloned())?))
        },
    ),
    ("array:flatten(item*) item*", |c| flattened(&c.arguments[0])),
];

fn collect<'a>(members: impl Iterator<Item = &'a Sequence>) -> Result<Sequence> {
    one(Array::try_from_iter(members.cloned().map(Ok))?)
}

/// The index of a position, which may be just past the last member.
fn boundary(array: &Array, position: i64) -> Result<usize> {
    if position == array.len() as i64 + 1 {
        Ok(array.len())
    } else {
        array.index(position)
    }
}

fn subarray(call: &mut Call<'_>) -> Result<Sequence> {
    let (array, position, length) = (call.array(0), call.integer(1), call.integer(2));
    let start = boundary(&array, position)?;
    if length < 0 {
        return Err(err!(
            FOAY0002,
            "the length of a subarray cannot be negative"
        ));
    }
    let end = if call.has(2) {
        boundary(&array, position.saturating_add(length))?
    } else {
        array.len()
    };
    one(array.slice(start..end))
}

/// The items, with each array replaced by its members' items.
pub(crate) fn flattened(input: &Sequence) -> Result<Sequence> {
    let is_array = |item: &Item| matches!(item, Item::Array(_));
    if !input.as_slice().unwrap_or_default().iter().any(is_array) {
        return Ok(input.clone());
    }
    let (_level, mut flat) = (limits::descend()?, Sequence::empty());
    for item in input {
        match item {
            Item::Array(array) => array
                .iter()
                .try_for_each(|member| flat.append(flattened(member)?))?,
            item => flat.push(item)?,
        }
    }
    Ok(flat)
}
