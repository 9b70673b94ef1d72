//! `fn:deep-equal`.

use vdb_xdm::{Comparer, Item, Node, NodeKind, Result, SchemaType, Sequence, err, limits};

/// Whether two sequences are deep-equal.
pub fn deep_equal(a: &Sequence, b: &Sequence, comparer: &Comparer) -> Result<bool> {
    let _level = limits::descend()?;
    if a.len() != b.len() {
        return Ok(false);
    }
    all(a.iter().zip(b), |(a, b)| match (&a, &b) {
        (Item::Function(_), _) | (_, Item::Function(_)) => {
            Err(err!(FOTY0015, "functions cannot be compared"))
        }
        (Item::Atomic(a), Item::Atomic(b)) => Ok(comparer.same(a, b)),
        (Item::Node(a), Item::Node(b)) => trees_equal(a, b, comparer),
        (Item::Array(a), Item::Array(b)) if a.len() == b.len() => {
            all(a.iter().zip(b.iter()), |(a, b)| deep_equal(a, b, comparer))
        }
        (Item::Map(a), Item::Map(b)) if a.len() == b.len() => all(a.iter(), |(key, value)| {
            b.get(key)
                .map_or(Ok(false), |other| deep_equal(value, other, comparer))
        }),
        _ => Ok(false),
    })
}

fn all<T>(items: impl Iterator<Item = T>, mut test: impl FnMut(T) -> Result<bool>) -> Result<bool> {
    for item in items {
        limits::tick()?;
        if !test(item)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn trees_equal(a: &Node, b: &Node, comparer: &Comparer) -> Result<bool> {
    let is_content = |node: &Node| matches!(node.kind(), NodeKind::Element | NodeKind::Text);
    let is_simple = |node: &Node| matches!(node.annotation(), SchemaType::Atomic(_));
    let mut pending = vec![(a.clone(), b.clone())];
    while let Some((a, b)) = pending.pop() {
        limits::tick()?;
        if a.kind() != b.kind() || a.name() != b.name() || is_simple(&a) != is_simple(&b) {
            return Ok(false);
        }
        let (attributes, others) = (a.attributes(), b.attributes());
        if attributes.len() != others.len() {
            return Ok(false);
        }
        for attribute in attributes {
            limits::reserve(others.len())?;
            match b
                .attributes()
                .find(|other| other.name() == attribute.name())
            {
                Some(other) => pending.push((attribute, other)),
                None => return Ok(false),
            }
        }
        if is_simple(&a) {
            if !comparer.same(&a.typed_value()?, &b.typed_value()?) {
                return Ok(false);
            }
            continue;
        }
        let (mut left, mut right) = (
            a.children().filter(is_content),
            b.children().filter(is_content),
        );
        loop {
            match (left.next(), right.next()) {
                (Some(a), Some(b)) => pending.push((a, b)),
                (None, None) => break,
                _ => return Ok(false),
            }
        }
    }
    Ok(true)
}
