//! Functions that take or describe functions.

use std::cmp::Ordering;

use vdb_xdm::{Atomic, Comparer, Item, QName, Result, Sequence, err, limits};

use crate::arguments::{Call, as_map, one, optional};
use crate::registry::Table;

pub(super) const TABLE: Table = &[
    (
        "function-lookup(QName, integer) function? !focus",
        |c| match (c.value(0).clone(), usize::try_from(c.integer(1))) {
            (Atomic::QName(name), Ok(arity)) => optional(c.context.lookup_function(&name, arity)?),
            _ => Ok(Sequence::empty()),
        },
    ),
    (
        "load-xquery-module(string, [map]) map !volatile",
        load_module,
    ),
    ("function-name(function) QName?", |c| match c.item(0) {
        Some(Item::Function(function)) => optional(function.name().cloned()),
        _ => Ok(Sequence::empty()),
    }),
    ("function-arity(function) integer", |c| {
        optional(c.item(0).and_then(Item::arity))
    }),
    ("for-each(item*, function(item) item*) item*", |c| {
        let items = c.take(0);
        concatenate(items.iter().map(|item| c.apply(1, vec![item.into()])))
    }),
    (
        "for-each-pair(item*, item*, function(item, item) item*) item*",
        |c| {
            let pairs = c.take(0).into_iter().zip(c.take(1));
            concatenate(pairs.map(|(a, b)| c.apply(2, vec![a.into(), b.into()])))
        },
    ),
    ("filter(item*, function(item) boolean) item*", |c| {
        let mut kept = Sequence::empty();
        for item in c.take(0) {
            if c.apply(1, vec![item.clone().into()])?.effective_boolean()? {
                kept.push(item)?;
            }
        }
        Ok(kept)
    }),
    (
        "fold-left(item*, item*, function(item*, item) item*) item*",
        |c| {
            c.take(0)
                .into_iter()
                .try_fold(c.take(1), |sum, item| c.apply(2, vec![sum, item.into()]))
        },
    ),
    (
        "fold-right(item*, item*, function(item, item*) item*) item*",
        |c| {
            c.take(0)
                .into_iter()
                .try_rfold(c.take(1), |sum, item| c.apply(2, vec![item.into(), sum]))
        },
    ),
    (
        "sort(item*, [string?, function(item) atomic*]) item*",
        |c| {
            let items = c.take(0).into_vec()?.into_iter().map(Sequence::from);
            concatenate(sort(c, items)?.into_iter().map(Ok))
        },
    ),
    ("apply(function, array) item*", |c| {
        let (arguments, arity) = (c.array(1), c.item(0).and_then(Item::arity).unwrap_or(0));
        if arguments.len() != arity {
            return Err(err!(
                FOAP0001,
                "the function takes {arity} arguments, not {}",
                arguments.len()
            ));
        }
        c.apply(0, arguments.iter().cloned().collect())
    }),
    ("transform(map) map", |_| {
        Err(err!(FOXT0004, "XSLT transformations are not available"))
    }),
];

pub(super) fn concatenate(parts: impl Iterator<Item = Result<Sequence>>) -> Result<Sequence> {
    let mut whole = Sequence::empty();
    for part in parts {
        whole.append(part?)?;
    }
    Ok(whole)
}

/// Sorts by the collation and key function that are the second and third arguments.
pub(super) fn sort(
    call: &mut Call<'_>,
    members: impl Iterator<Item = Sequence>,
) -> Result<Vec<Sequence>> {
    let comparer = call.comparer(1)?;
    let (mut members, mut keys) = (Vec::from_iter(members), Vec::new());
    for member in &members {
        limits::tick()?;
        let key = if call.has(2) {
            call.apply(2, vec![member.clone()])?
        } else {
            member.clone()
        };
        keys.push(key.atomized()?);
    }
    let mut order: Vec<_> = keys.iter().zip(0..).collect();
    merge_sort(&mut order, &mut Vec::new(), &comparer)?;
    Ok(order
        .into_iter()
        .map(|(_, index)| std::mem::take(&mut members[index]))
        .collect())
}

/// A sort key, and the index of its member.
type Keyed<'a> = (&'a Sequence, usize);

/// A stable sort whose comparison may fail, and need not be transitive, as that of mixed numbers
/// is not. The standard library's allows neither.
fn merge_sort<'a>(
    order: &mut [Keyed<'a>],
    scratch: &mut Vec<Keyed<'a>>,
    comparer: &Comparer,
) -> Result<()> {
    if order.len() < 2 {
        return Ok(());
    }
    let middle = order.len() / 2;
    merge_sort(&mut order[..middle], scratch, comparer)?;
    merge_sort(&mut order[middle..], scratch, comparer)?;
    scratch.clear();
    scratch.extend_from_slice(&order[..middle]);
    let (mut next, mut right) = (0, middle);
    for &left in scratch.iter() {
        while right < order.len() && compare_keys(order[right].0, left.0, comparer)?.is_lt() {
            order[next] = order[right];
            (next, right) = (next + 1, right + 1);
        }
        order[next] = left;
        next += 1;
    }
    Ok(())
}

fn compare_keys(a: &Sequence, b: &Sequence, comparer: &Comparer) -> Result<Ordering> {
    let compare = |a: &Atomic, b: &Atomic| {
        limits::tick()?;
        match comparer.order(a, b) {
            Ok(order) => Ok(order.unwrap_or_else(|| b.is_nan().cmp(&a.is_nan()))),
            // Equal values need no order.
            Err(_) if comparer.same(a, b) => Ok(Ordering::Equal),
            Err(error) => Err(error),
        }
    };
    if let (Some(Item::Atomic(a)), Some(Item::Atomic(b))) = (a.as_single(), b.as_single()) {
        return compare(a, b);
    }
    for pair in a.iter().zip(b) {
        if let (Item::Atomic(a), Item::Atomic(b)) = &pair
            && let order @ (Ordering::Less | Ordering::Greater) = compare(a, b)?
        {
            return Ok(order);
        }
    }
    Ok(a.len().cmp(&b.len()))
}

fn load_module(call: &mut Call<'_>) -> Result<Sequence> {
    let (namespace, options) = (call.text(0).to_owned(), call.options(1));
    if namespace.is_empty() {
        return Err(err!(FOQM0001, "a module's namespace cannot be empty"));
    }
    let first = |name, ty| Ok(options.get(name, ty)?.and_then(|value| value.first()));
    let by_name = |option| -> Result<Vec<(QName, Sequence)>> {
        let map: Option<Item> = first(option, "map")?;
        let entry = |(key, value): (&Atomic, &Sequence)| match key {
            Atomic::QName(name) => Ok((name.clone(), value.clone())),
            _ => Err(err!(
                XPTY0004,
                "the keys of the option \"{option}\" must be QNames"
            )),
        };
        map.iter()
            .flat_map(|map| as_map(map).iter())
            .map(entry)
            .collect()
    };
    // These say nothing to vdb, but must have their types.
    options.get("location-hints", "string*")?;
    by_name("vendor-options")?;
    let version = first("xquery-version", "decimal")?.and_then(|item| item.as_atomic()?.as_f64());
    if version.is_some_and(|version| version > 3.1) {
        return Err(err!(FOQM0006, "the latest version of XQuery here is 3.1"));
    }
    let (context, variables) = (first("context-item", "item?")?, by_name("variables")?);
    one(call.context.load_module(&namespace, context, variables)?)
}
