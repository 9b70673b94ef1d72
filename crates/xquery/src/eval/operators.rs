//! Comparisons, ranges, casts, set operators, maps and lookups.

use std::cmp::Ordering;
use std::rc::Rc;

use vdb_xdm::{
    Atomic, AtomicType, BigInt, Collation, Comparer, Comparison, Error, Item, Map, Node,
    Occurrence, Result, Sequence, SequenceType, err, limits,
};
use vdb_xquery_lib::coerce;

use super::index::Index;
use super::{Kept, Machine};
use crate::federation::document_order;
use crate::plan::{Cast, CastTarget, Compare, Expr, SetOperator};

/// An operand of `=` with more items is indexed once it has been seen twice.
const LONG_OPERAND: usize = 16;

pub fn cast(value: Sequence, cast: &Cast) -> Result<Sequence> {
    match (value.into_optional_atomic()?, cast.target) {
        (None, _) if cast.optional => Ok(Sequence::empty()),
        (None, _) => Err(err!(
            XPTY0004,
            "an empty sequence cannot be cast, unless the type ends in \"?\""
        )),
        (Some(value), CastTarget::List(list)) => value.cast_to_list(list),
        (Some(value), CastTarget::Atomic(ty)) => value
            .cast_in(ty, &|prefix| cast.statics.resolve_prefix(prefix))
            .map(Into::into),
    }
}

/// Puts nodes in document order and drops repeats.
pub fn sort_nodes(nodes: &mut Vec<Node>) {
    if !nodes.is_sorted_by(|a, b| document_order(a, b).is_lt()) {
        nodes.sort_by(document_order);
        nodes.dedup();
    }
}

/// The items as nodes; `code` is the error for any other item.
pub fn nodes_of(items: Sequence, code: &str) -> Result<Vec<Node>> {
    let node = |item| match item {
        Item::Node(node) => Ok(node),
        other => Err(Error::new(
            code,
            format!("expected a node, found {}", other.type_name()),
        )),
    };
    items.into_iter().map(node).collect()
}

impl Machine<'_> {
    pub(super) fn comparer(&self, collation: &Collation) -> Comparer {
        Comparer {
            collation: collation.clone(),
            timezone: self.timezone(),
        }
    }

    /// None if an operand of a value comparison is empty.
    pub(super) fn compare(&mut self, compare: &Compare) -> Result<Option<bool>> {
        let comparer = self.comparer(&compare.statics.collation);
        if !compare.general {
            let pair = self.atom(&compare.left)?.zip(self.atom(&compare.right)?);
            return pair
                .map(|(a, b)| comparer.value(compare.operator, &a, &b))
                .transpose();
        }
        let left = self.eval(&compare.left)?;
        if left.is_empty() {
            return Ok(Some(false));
        }
        let right = self.eval(&compare.right)?;
        let holds = |a: &Atomic, b: &Atomic| {
            comparer.general(compare.operator, a, b, &|prefix| {
                compare.statics.resolve_prefix(prefix)
            })
        };
        match (left.as_single(), right.as_single()) {
            (Some(Item::Atomic(a)), Some(Item::Atomic(b))) => return holds(a, b).map(Some),
            (Some(Item::Node(a)), Some(Item::Atomic(b))) => {
                return holds(&a.typed_value()?, b).map(Some);
            }
            (Some(Item::Atomic(a)), Some(Item::Node(b))) => {
                return holds(a, &b.typed_value()?).map(Some);
            }
            (Some(Item::Node(a)), Some(Item::Node(b))) => {
                return holds(&a.typed_value()?, &b.typed_value()?).map(Some);
            }
            _ => {}
        }
        if compare.operator == Comparison::Eq
            && let Some(found) = self.search_long_operand(compare, &left, &right)?
        {
            return Ok(Some(found));
        }
        let right = right.atomized()?;
        for item in left {
            for a in Sequence::from(item).atomized()? {
                for b in &right {
                    limits::tick()?;
                    if let (Item::Atomic(a), Item::Atomic(b)) = (&a, &b)
                        && holds(a, b)?
                    {
                        return Ok(Some(true));
                    }
                }
            }
        }
        Ok(Some(false))
    }

    /// Answers `=` from an index of its longer operand, where that is possible and pays.
    fn search_long_operand(
        &mut self,
        compare: &Compare,
        left: &Sequence,
        right: &Sequence,
    ) -> Result<Option<bool>> {
        let (short, long) = if left.len() < right.len() {
            (left, right)
        } else {
            (right, left)
        };
        if let (Some((first, last)), Some(Item::Atomic(Atomic::Integer(value, _)))) =
            (long.as_range(), short.as_single())
        {
            return Ok(Some((first..=last).contains(value)));
        }
        let Some(items) = long.as_slice().filter(|items| items.len() > LONG_OPERAND) else {
            return Ok(None);
        };
        let comparer = self.comparer(&compare.statics.collation);
        let (seen, kept) = self
            .long_operands
            .entry(std::ptr::from_ref(compare).addr())
            .or_default();
        if !seen
            .as_slice()
            .is_some_and(|seen| std::ptr::eq(seen, items))
        {
            (*seen, *kept) = (long.clone(), Kept::Searched);
        }
        match kept {
            Kept::Searched if short.len() <= LONG_OPERAND => *kept = Kept::Nothing,
            Kept::Index(_) => {}
            _ => {
                let index =
                    Index::new(long.clone(), compare, comparer, &mut |item| Ok(item.into()))?;
                *kept = Kept::Index(index.map(Rc::new));
            }
        }
        match kept {
            Kept::Index(Some(index)) => Ok(index
                .count(&short.clone().atomized()?)?
                .map(|count| count > 0)),
            _ => Ok(None),
        }
    }

    pub(super) fn compare_nodes(
        &mut self,
        operator: Comparison,
        left: &Expr,
        right: &Expr,
    ) -> Result<Sequence> {
        let mut operand = |expr| {
            let value = self.eval(expr)?;
            match value.as_slice() {
                Some([]) => Ok(None),
                Some([Item::Node(node)]) => Ok(Some(node.clone())),
                _ => Err(err!(
                    XPTY0004,
                    "expected at most one node, found {}",
                    value.type_name()
                )),
            }
        };
        let pair = operand(left)?.zip(operand(right)?);
        Ok(Sequence::optional(pair.map(|(a, b)| {
            operator.holds(Some(document_order(&a, &b)))
        })))
    }

    pub(super) fn combine(
        &mut self,
        operator: SetOperator,
        left: &Expr,
        right: &Expr,
    ) -> Result<Sequence> {
        let mut left = nodes_of(self.eval(left)?, "XPTY0004")?;
        let mut right = nodes_of(self.eval(right)?, "XPTY0004")?;
        if operator == SetOperator::Union {
            left.append(&mut right);
        } else {
            sort_nodes(&mut right);
            let is_right = |node: &Node| {
                right
                    .binary_search_by(|other| document_order(other, node))
                    .is_ok()
            };
            left.retain(|node| is_right(node) == (operator == SetOperator::Intersect));
        }
        sort_nodes(&mut left);
        Ok(left.into_iter().collect())
    }

    pub(super) fn range(&mut self, first: &Expr, last: &Expr) -> Result<Sequence> {
        const BOUND: SequenceType =
            SequenceType::atomic(AtomicType::Integer, Occurrence::ZeroOrOne);
        let mut bound = |expr| coerce(self.eval(expr)?, &BOUND)?.into_optional_atomic();
        let big = |value: Atomic| match value {
            Atomic::BigInteger(value, _) => BigInt::clone(&value),
            small => small.as_i64().unwrap_or_default().into(),
        };
        match (bound(first)?, bound(last)?) {
            (Some(Atomic::Integer(first, _)), Some(Atomic::Integer(last, _))) => {
                Sequence::range(first, last)
            }
            (Some(first), Some(last)) => {
                let (mut next, last, mut all) = (big(first), big(last), Sequence::empty());
                if (&last - &next).cmp(&u32::MAX.into()) == Ordering::Greater {
                    return Err(Error::limit("a range has too many items"));
                }
                while next <= last {
                    limits::tick()?;
                    all.push(next.clone())?;
                    next += 1;
                }
                Ok(all)
            }
            _ => Ok(Sequence::empty()),
        }
    }

    /// Joins the parts with nothing between them, and the values within a part with spaces.
    pub(super) fn concatenate(&mut self, parts: &[Expr], single: bool) -> Result<String> {
        let mut text = String::new();
        for part in parts {
            if single {
                if let Some(value) = self.atom(part)? {
                    limits::push_str(&mut text, &value.to_str())?;
                }
            } else {
                push_spaced(&mut text, &self.eval(part)?)?;
            }
        }
        Ok(text)
    }

    pub(super) fn construct_map(&mut self, entries: &[(Expr, Expr)]) -> Result<Sequence> {
        let mut map = Map::new();
        for (key, value) in entries {
            let key = self
                .atom(key)?
                .ok_or_else(|| err!(XPTY0004, "a map's key cannot be empty"))?;
            if !map.insert(key.clone(), self.eval(value)?) {
                return Err(err!(XQDY0137, "the key \"{key}\" occurs twice"));
            }
        }
        Ok(map.into())
    }

    pub(super) fn look_up(&mut self, input: &Expr, key: Option<&Expr>) -> Result<Sequence> {
        const POSITIONS: SequenceType =
            SequenceType::atomic(AtomicType::Integer, Occurrence::ZeroOrMore);
        let input = self.eval(input)?;
        let keys = key
            .filter(|_| !input.is_empty())
            .map(|key| self.eval(key)?.atomized())
            .transpose()?;
        let mut found = Sequence::empty();
        for item in input {
            match (&item, &keys) {
                (Item::Map(map), None) => map
                    .iter()
                    .try_for_each(|(_, value)| found.append(value.clone())),
                (Item::Array(array), None) => array
                    .iter()
                    .try_for_each(|member| found.append(member.clone())),
                (Item::Map(map), Some(keys)) => keys.for_each_atomic(&mut |key| {
                    found.append(map.get(&key).cloned().unwrap_or_default())
                }),
                (Item::Array(array), Some(keys)) => coerce(keys.clone(), &POSITIONS)?
                    .for_each_atomic(&mut |key| {
                        found.append(array.get(key.as_i64().unwrap_or_default())?.clone())
                    }),
                _ => Err(err!(
                    XPTY0004,
                    "\"?\" needs a map or an array, not {}",
                    item.type_name()
                )),
            }?;
        }
        Ok(found)
    }
}

/// Appends the atomized items, with spaces between them.
pub fn push_spaced(text: &mut String, items: &Sequence) -> Result<()> {
    let mut separator = "";
    items.for_each_atomic(&mut |value| {
        limits::push_str(text, std::mem::replace(&mut separator, " "))?;
        limits::push_str(text, &value.to_str())
    })
}
