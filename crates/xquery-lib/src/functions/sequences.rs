//! Functions on sequences.

use std::ops::Range;

use foldhash::HashSet;
use vdb_xdm::number::round_f64;
use vdb_xdm::{Atomic, AtomicKey, Error, Item, Occurrence, Result, Sequence, limits};

use crate::arguments::{Call, one, optional};
use crate::deep_equal;
use crate::registry::Table;

pub(super) const TABLE: Table = &[
    ("empty(item*) boolean", |c| one(c.arguments[0].is_empty())),
    ("exists(item*) boolean", |c| one(!c.arguments[0].is_empty())),
    ("head(item*) item?", |c| optional(c.arguments[0].first())),
    ("tail(item*) item*", |c| {
        Ok(c.arguments[0].slice(1..usize::MAX))
    }),
    ("insert-before(item*, integer, item*) item*", |c| {
        let at = c.integer(1).max(1) as usize - 1;
        splice(&c.take(0), at..at, c.take(2))
    }),
    ("remove(item*, integer) item*", |c| {
        let end = c.integer(1).max(0) as usize;
        splice(&c.take(0), end.saturating_sub(1)..end, Sequence::empty())
    }),
    ("reverse(item*) item*", |c| {
        let mut items = c.take(0).into_vec()?;
        items.reverse();
        Ok(items.into())
    }),
    ("subsequence(item*, double, [double]) item*", |c| {
        Ok(c.arguments[0].slice(selected_positions(c)))
    }),
    ("unordered(item*) item*", |c| Ok(c.take(0))),
    ("data(.item*) atomic*", |c| c.take(0).atomized()),
    ("distinct-values(atomic*, [string]) atomic*", distinct),
    ("index-of(atomic*, atomic, [string]) integer*", index_of),
    ("deep-equal(item*, item*, [string]) boolean", |c| {
        one(deep_equal(
            &c.arguments[0],
            &c.arguments[1],
            &c.comparer(2)?,
        )?)
    }),
    ("zero-or-one(item*) item?", |c| {
        counted(c, Occurrence::ZeroOrOne, "FORG0003", "at most one item")
    }),
    ("one-or-more(item*) item+", |c| {
        counted(c, Occurrence::OneOrMore, "FORG0004", "at least one item")
    }),
    ("exactly-one(item*) item", |c| {
        counted(c, Occurrence::One, "FORG0005", "exactly one item")
    }),
];

/// The indexes that the start and length arguments of `fn:subsequence` and `fn:substring` select.
pub(super) fn selected_positions(call: &Call<'_>) -> Range<usize> {
    let start = call.double(1).map_or(1.0, round_f64);
    let end = call
        .double(2)
        .map_or(f64::INFINITY, |length| start + round_f64(length));
    // The casts saturate.
    if start < end {
        (start - 1.0) as usize..(end - 1.0) as usize
    } else {
        0..0
    }
}

fn splice(items: &Sequence, removed: Range<usize>, inserted: Sequence) -> Result<Sequence> {
    let mut result = items.slice(0..removed.start);
    result.append(inserted)?;
    result.append(items.slice(removed.end..usize::MAX))?;
    Ok(result)
}

fn counted(call: &mut Call<'_>, allowed: Occurrence, code: &str, wanted: &str) -> Result<Sequence> {
    match call.arguments[0].len() {
        count if allowed.allows(count) => Ok(call.take(0)),
        count => Err(Error::new(
            code,
            format!("expected {wanted}, found {count}"),
        )),
    }
}

fn distinct(call: &mut Call<'_>) -> Result<Sequence> {
    let comparer = call.comparer(1)?;
    let Some(items) = call.arguments[0].as_slice() else {
        return Ok(call.take(0));
    };
    let has_floats = items
        .iter()
        .any(|item| matches!(item, Item::Atomic(Atomic::Float(_))));
    let key = if has_floats {
        AtomicKey::among_floats
    } else {
        AtomicKey::new
    };
    let (mut seen, mut result) = (HashSet::default(), Sequence::empty());
    for value in call.values(0) {
        limits::tick()?;
        if seen.insert(key(value.clone(), &comparer)) {
            result.push(value)?;
        }
    }
    Ok(result)
}

fn index_of(call: &mut Call<'_>) -> Result<Sequence> {
    let (comparer, mut positions) = (call.comparer(2)?, Sequence::empty());
    for (index, value) in call.values(0).enumerate() {
        limits::tick()?;
        if comparer.same(&value, call.value(1)) && !value.is_nan() {
            positions.push(index + 1)?;
        }
    }
    Ok(positions)
}
