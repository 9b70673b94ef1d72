//! Sequences of items.

use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use crate::{Atomic, Error, Item, Result, err, limits};

/// A sequence. None or one item needs no allocation, nor does an integer range or a slice.
#[derive(Clone, Default)]
pub struct Sequence(Repr);

/// `Many` and `Integers` hold at least two items.
#[derive(Clone, Default)]
enum Repr {
    #[default]
    Empty,
    One(Item),
    Many {
        items: Rc<Vec<Item>>,
        start: u32,
        end: u32,
    },
    Integers {
        first: i64,
        len: usize,
    },
}

impl Sequence {
    #[inline]
    pub const fn empty() -> Self {
        Self(Repr::Empty)
    }

    /// `first to last`, computed as it is read.
    pub fn range(first: i64, last: i64) -> Result<Self> {
        if last < first {
            return Ok(Self::empty());
        }
        let len = last.checked_sub(first).and_then(|span| span.checked_add(1));
        let len = len.ok_or_else(|| Error::limit("a range has too many items"))?;
        Ok(Self::integers(first, len as usize))
    }

    fn integers(first: i64, len: usize) -> Self {
        match len {
            0 => Self::empty(),
            1 => first.into(),
            _ => Self(Repr::Integers { first, len }),
        }
    }

    /// The first and last integer, if this is a range of two or more.
    pub fn as_range(&self) -> Option<(i64, i64)> {
        match self.0 {
            Repr::Integers { first, len } => Some((first, first + (len - 1) as i64)),
            _ => None,
        }
    }

    /// The items, unless this is a range.
    #[inline]
    pub fn as_slice(&self) -> Option<&[Item]> {
        match &self.0 {
            Repr::Empty => Some(&[]),
            Repr::One(item) => Some(std::slice::from_ref(item)),
            Repr::Many { items, start, end } => Some(&items[*start as usize..*end as usize]),
            Repr::Integers { .. } => None,
        }
    }

    /// The item, if there is exactly one.
    #[inline]
    pub fn as_single(&self) -> Option<&Item> {
        match &self.0 {
            Repr::One(item) => Some(item),
            _ => None,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Repr::Empty => 0,
            Repr::One(_) => 1,
            Repr::Many { start, end, .. } => (end - start) as usize,
            Repr::Integers { len, .. } => *len,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self.0, Repr::Empty)
    }

    /// The item at `index`, counted from 0.
    #[inline]
    pub fn get(&self, index: usize) -> Option<Item> {
        match self.0 {
            Repr::Integers { first, len } => (index < len).then(|| (first + index as i64).into()),
            _ => self.as_slice()?.get(index).cloned(),
        }
    }

    #[inline]
    pub fn first(&self) -> Option<Item> {
        self.get(0)
    }

    #[inline]
    pub fn iter(&self) -> Items {
        self.clone().into_iter()
    }

    /// The items in `range`, cut to those that exist, in constant time.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let to = range.end.min(self.len());
        let from = range.start.min(to);
        match &self.0 {
            _ if from == to => Self::empty(),
            Repr::Integers { first, .. } => Self::integers(first + from as i64, to - from),
            Repr::Many { items, start, .. } if to - from > 1 => Self(Repr::Many {
                items: items.clone(),
                start: start + from as u32,
                end: start + to as u32,
            }),
            _ => Self::optional(self.get(from)),
        }
    }

    /// A sequence of none or one item.
    #[inline]
    pub fn optional(item: Option<impl Into<Item>>) -> Self {
        item.map_or(Self::empty(), |item| Self(Repr::One(item.into())))
    }

    /// The items as a vector, within the memory budget. Takes no copy if they are not shared.
    pub fn into_vec(self) -> Result<Vec<Item>> {
        let shared = match self.0 {
            Repr::Many {
                items,
                start: 0,
                end,
            } if end as usize == items.len() => match Rc::try_unwrap(items) {
                Ok(items) => return Ok(items),
                Err(items) => Self(Repr::Many {
                    items,
                    start: 0,
                    end,
                }),
            },
            other => Self(other),
        };
        reserve_items(shared.len())?;
        Ok(shared.into_iter().collect())
    }

    /// Adds an item at the end.
    #[inline]
    pub fn push(&mut self, item: impl Into<Item>) -> Result<()> {
        if self.is_empty() {
            self.0 = Repr::One(item.into());
        } else {
            self.grow(1)?.push(item.into());
        }
        Ok(())
    }

    /// Adds the items of `other` at the end.
    #[inline]
    pub fn append(&mut self, other: Self) -> Result<()> {
        match other.0 {
            Repr::Empty => {}
            _ if self.is_empty() => *self = other,
            Repr::One(item) => self.grow(1)?.push(item),
            _ => self.grow(other.len())?.extend(other),
        }
        Ok(())
    }

    /// Makes room for `extra` items, which the caller must then add.
    fn grow(&mut self, extra: usize) -> Result<&mut Vec<Item>> {
        let needed = self.len().saturating_add(extra);
        let has_room = matches!(&self.0, Repr::Many { items, start: 0, end }
            if *end as usize == items.len() && Rc::strong_count(items) == 1 && needed <= items.capacity());
        if !has_room {
            let capacity = needed.max(self.len().saturating_mul(2)).max(4);
            reserve_items(capacity)?;
            let mut items = match std::mem::take(self) {
                many @ Self(Repr::Many { .. }) => many.into_vec()?,
                few => {
                    let mut items = Vec::with_capacity(capacity);
                    items.extend(few);
                    items
                }
            };
            items.reserve_exact(capacity - items.len());
            self.0 = Repr::Many {
                items: Rc::new(items),
                start: 0,
                end: 0,
            };
        }
        let Repr::Many { items, end, .. } = &mut self.0 else {
            unreachable!("the sequence was just made a vector")
        };
        *end = needed as u32;
        Ok(Rc::make_mut(items))
    }

    /// Hands each value of the atomized sequence to `sink`.
    pub fn for_each_atomic(&self, sink: &mut dyn FnMut(Atomic) -> Result<()>) -> Result<()> {
        self.iter().try_for_each(|item| {
            limits::tick()?;
            item.atomize(sink)
        })
    }

    /// What `fn:data` gives.
    #[inline]
    pub fn atomized(self) -> Result<Self> {
        if let Repr::One(Item::Node(node)) = &self.0 {
            return node.typed_value().map(Into::into);
        }
        let is_atomic = |item: &Item| matches!(item, Item::Atomic(_));
        if self
            .as_slice()
            .is_none_or(|items| items.iter().all(is_atomic))
        {
            return Ok(self);
        }
        let mut values = Self::empty();
        self.for_each_atomic(&mut |value| values.push(value))?;
        Ok(values)
    }

    /// Atomizes an operand that must give at most one value.
    #[inline]
    pub fn into_optional_atomic(self) -> Result<Option<Atomic>> {
        match self.0 {
            Repr::Empty => Ok(None),
            Repr::One(Item::Atomic(value)) => Ok(Some(value)),
            Repr::One(Item::Node(node)) => node.typed_value().map(Some),
            _ => {
                let mut only = None;
                self.for_each_atomic(&mut |value| match only.replace(value) {
                    None => Ok(()),
                    Some(_) => Err(err!(XPTY0004, "expected at most one value, found several")),
                })?;
                Ok(only)
            }
        }
    }

    /// The effective boolean value.
    #[inline]
    pub fn effective_boolean(&self) -> Result<bool> {
        match &self.0 {
            Repr::Empty => Ok(false),
            Repr::One(Item::Atomic(value)) => value.effective_boolean(),
            _ => match self.as_slice() {
                Some([Item::Node(_), ..]) => Ok(true),
                _ => Err(err!(
                    FORG0006,
                    "{} has no effective boolean value",
                    self.type_name()
                )),
            },
        }
    }

    /// The sequence's type, as messages name it.
    pub fn type_name(&self) -> String {
        match (self.first(), self.len()) {
            (None, _) => "an empty sequence".to_owned(),
            (Some(item), 1) => item.type_name(),
            (Some(item), len) => {
                format!(
                    "a sequence of {len} items starting with {}",
                    item.type_name()
                )
            }
        }
    }
}

fn reserve_items(count: usize) -> Result<()> {
    limits::reserve(count.saturating_mul(size_of::<Item>()))
}

impl<T: Into<Item>> From<T> for Sequence {
    #[inline]
    fn from(item: T) -> Self {
        Self(Repr::One(item.into()))
    }
}

impl From<Vec<Item>> for Sequence {
    fn from(mut items: Vec<Item>) -> Self {
        if items.len() < 2 {
            return Self::optional(items.pop());
        }
        let end = u32::try_from(items.len()).expect("fewer than 2^32 items fit in memory");
        Self(Repr::Many {
            items: Rc::new(items),
            start: 0,
            end,
        })
    }
}

/// For iterators whose length is bounded by data already in memory.
impl<T: Into<Item>> FromIterator<T> for Sequence {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut items = items.into_iter().map(Into::into);
        let Some(first) = items.next() else {
            return Self::empty();
        };
        match items.next() {
            None => Self(Repr::One(first)),
            Some(second) => [first, second]
                .into_iter()
                .chain(items)
                .collect::<Vec<Item>>()
                .into(),
        }
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().take(20)).finish()
    }
}

/// The items of a [`Sequence`], by value.
#[derive(Clone)]
pub struct Items {
    sequence: Sequence,
    indexes: Range<usize>,
}

impl Items {
    #[inline]
    fn take_item(&mut self, index: usize) -> Option<Item> {
        if let Repr::One(_) = self.sequence.0
            && let Repr::One(item) = std::mem::take(&mut self.sequence.0)
        {
            return Some(item);
        }
        self.sequence.get(index)
    }
}

impl Iterator for Items {
    type Item = Item;

    #[inline]
    fn next(&mut self) -> Option<Item> {
        let index = self.indexes.next()?;
        self.take_item(index)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.indexes.size_hint()
    }
}

impl DoubleEndedIterator for Items {
    fn next_back(&mut self) -> Option<Item> {
        let index = self.indexes.next_back()?;
        self.take_item(index)
    }
}

impl ExactSizeIterator for Items {}

impl IntoIterator for Sequence {
    type Item = Item;
    type IntoIter = Items;

    #[inline]
    fn into_iter(self) -> Items {
        Items {
            indexes: 0..self.len(),
            sequence: self,
        }
    }
}

impl IntoIterator for &Sequence {
    type Item = Item;
    type IntoIter = Items;

    fn into_iter(self) -> Items {
        self.iter()
    }
}
