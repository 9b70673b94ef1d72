//! Arrays.

use std::cell::OnceCell;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use rpds::Vector;

use crate::{Result, Sequence, err, limits};

/// An immutable array. Appending and replacing take logarithmic time, slicing constant time.
#[derive(Clone)]
pub struct Array {
    store: Rc<Store>,
    start: u32,
    end: u32,
}

/// An array starts as a plain vector. Changed copies share a persistent one, which is made once.
#[derive(Default)]
struct Members {
    plain: Vec<Sequence>,
    persistent: OnceCell<Vector<Sequence>>,
}

struct Store(Members);

impl Drop for Store {
    fn drop(&mut self) {
        limits::drop_flat(std::mem::take(&mut self.0));
    }
}

impl Array {
    fn new(members: Vector<Sequence>, start: u32, end: u32) -> Self {
        let members = Members {
            plain: Vec::new(),
            persistent: members.into(),
        };
        Self {
            store: Rc::new(Store(members)),
            start,
            end,
        }
    }

    fn members(&self) -> &Vector<Sequence> {
        let Members { plain, persistent } = &self.store.0;
        persistent.get_or_init(|| plain.iter().cloned().collect())
    }

    #[inline]
    fn stored(&self, index: usize) -> &Sequence {
        self.store
            .0
            .plain
            .get(index)
            .unwrap_or_else(|| &self.members()[index])
    }

    pub fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Sequence> + ExactSizeIterator {
        (self.start..self.end).map(|index| self.stored(index as usize))
    }

    /// Turns a position, counted from 1, into an index, or raises `FOAY0001`.
    pub fn index(&self, position: i64) -> Result<usize> {
        if position < 1 || position as usize > self.len() {
            return Err(err!(
                FOAY0001,
                "an array of size {} has no position {position}",
                self.len()
            ));
        }
        Ok(position as usize - 1)
    }

    /// The member at `position`, counted from 1.
    pub fn get(&self, position: i64) -> Result<&Sequence> {
        Ok(self.stored(self.start as usize + self.index(position)?))
    }

    /// This array with another member at `position`.
    pub fn put(&self, position: i64, member: Sequence) -> Result<Self> {
        let mut members = self.members().clone();
        members.set_mut(self.start as usize + self.index(position)?, member);
        Ok(Self::new(members, self.start, self.end))
    }

    /// This array with one more member.
    pub fn append(&self, member: Sequence) -> Self {
        let mut members = self.members().clone();
        if (self.end as usize) < members.len() {
            members.set_mut(self.end as usize, member);
        } else {
            members.push_back_mut(member);
        }
        Self::new(members, self.start, self.end + 1)
    }

    /// The members at these indexes, which must exist.
    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len());
        Self {
            store: self.store.clone(),
            start: self.start + range.start as u32,
            end: self.start + range.end as u32,
        }
    }

    /// An array of the members, within the memory budget.
    pub fn try_from_iter(members: impl IntoIterator<Item = Result<Sequence>>) -> Result<Self> {
        members
            .into_iter()
            .map(|member| limits::tick().and(member))
            .collect()
    }
}

impl FromIterator<Sequence> for Array {
    fn from_iter<I: IntoIterator<Item = Sequence>>(members: I) -> Self {
        let plain: Vec<_> = members.into_iter().collect();
        let end = plain.len() as u32;
        Self {
            store: Rc::new(Store(Members {
                plain,
                persistent: OnceCell::new(),
            })),
            start: 0,
            end,
        }
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "array of {}", self.len())
    }
}
