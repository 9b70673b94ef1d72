//! An index over the keys of a join's input: hashed for equality, sorted for the other comparisons.
//!
//! It answers only where it is sure to agree with comparing one by one. For operands whose types
//! would raise an error, or convert in more than one way, it declines.

use std::cell::OnceCell;
use std::cmp::Ordering;

use foldhash::HashMap;
use vdb_xdm::{
    Atomic, AtomicKey, AtomicType, Comparer, Comparison, Item, Result, Sequence, limits,
};

use crate::plan::Compare;

type Position = u32;

pub struct Index {
    pub items: Sequence,
    /// Each key with the position of its item, in the order of the items.
    keys: Vec<(Atomic, Position)>,
    /// The type that all keys have. None if there are no keys.
    family: Option<AtomicType>,
    one_key_each: bool,
    operator: Comparison,
    general: bool,
    comparer: Comparer,
    /// The keys as they are, and cast to doubles.
    tables: [OnceCell<Option<Table>>; 2],
}

enum Table {
    /// The range of `positions` that each key has.
    Hashed {
        groups: HashMap<AtomicKey, usize>,
        starts: Vec<usize>,
        positions: Vec<Position>,
    },
    Sorted {
        keys: Vec<Atomic>,
        positions: Vec<Position>,
    },
}

/// The widest type whose values all compare with this one in the same way.
fn family(value: &Atomic, general: bool) -> AtomicType {
    match value.atomic_type() {
        AtomicType::UntypedAtomic if !general => AtomicType::String,
        AtomicType::AnyUri if !general => AtomicType::String,
        ty @ (AtomicType::DayTimeDuration | AtomicType::YearMonthDuration) => ty,
        ty => ty.primitive(),
    }
}

impl Index {
    /// None if the keys are of mixed types, or if computing one fails: a search may never get to that item.
    pub fn new(
        items: Sequence,
        compare: &Compare,
        comparer: Comparer,
        key_of: &mut dyn FnMut(Item) -> Result<Sequence>,
    ) -> Result<Option<Self>> {
        let (mut keys, mut one_key_each) = (Vec::new(), true);
        if Position::try_from(items.len()).is_err() {
            return Ok(None);
        }
        for (position, item) in (0..).zip(&items) {
            let before = keys.len();
            let mut add = |key| {
                keys.push((key, position));
                Ok(())
            };
            match key_of(item).and_then(|key| key.for_each_atomic(&mut add)) {
                Err(error) if error.fatal => return Err(error),
                Err(_) => return Ok(None),
                Ok(()) => one_key_each &= keys.len() - before <= 1,
            }
        }
        let Compare {
            operator, general, ..
        } = *compare;
        let common = keys.first().map(|(key, _)| family(key, general));
        let is_usable = (general || one_key_each)
            && keys
                .iter()
                .all(|(key, _)| Some(family(key, general)) == common);
        Ok(is_usable.then(|| Self {
            items,
            keys,
            family: common,
            one_key_each,
            operator,
            general,
            comparer,
            tables: Default::default(),
        }))
    }

    fn table(&self, as_doubles: bool) -> Option<&Table> {
        let build = || {
            let convert = |(key, position): &(Atomic, Position)| {
                Some((
                    if as_doubles {
                        key.cast(AtomicType::Double).ok()?
                    } else {
                        key.clone()
                    },
                    *position,
                ))
            };
            let mut entries = self.keys.iter().map(convert).collect::<Option<Vec<_>>>()?;
            entries.retain(|(key, _)| !key.is_nan());
            if self.operator == Comparison::Eq {
                Some(self.hashed(entries))
            } else {
                self.sorted(entries)
            }
        };
        self.tables[usize::from(as_doubles)]
            .get_or_init(build)
            .as_ref()
    }

    fn hashed(&self, entries: Vec<(Atomic, Position)>) -> Table {
        let mut groups = HashMap::with_capacity_and_hasher(entries.len(), Default::default());
        let number = |(key, position)| {
            let next = groups.len();
            (
                *groups
                    .entry(AtomicKey::new(key, &self.comparer))
                    .or_insert(next),
                position,
            )
        };
        let numbered: Vec<(usize, Position)> = entries.into_iter().map(number).collect();
        // A counting sort by group, which keeps each group's positions ascending.
        let mut starts = vec![0; groups.len() + 1];
        numbered.iter().for_each(|(group, _)| starts[*group] += 1);
        (1..starts.len()).for_each(|group| starts[group] += starts[group - 1]);
        let mut positions = vec![0; numbered.len()];
        for (group, position) in numbered.into_iter().rev() {
            starts[group] -= 1;
            positions[starts[group]] = position;
        }
        Table::Hashed {
            groups,
            starts,
            positions,
        }
    }

    fn sorted(&self, mut entries: Vec<(Atomic, Position)>) -> Option<Table> {
        if let Some((key, _)) = entries.first() {
            self.comparer.order(key, key).ok()?;
        }
        entries.sort_by(|a, b| self.order(&a.0, &b.0));
        let (keys, positions) = entries.into_iter().unzip();
        Some(Table::Sorted { keys, positions })
    }

    fn order(&self, a: &Atomic, b: &Atomic) -> Ordering {
        self.comparer
            .order(a, b)
            .ok()
            .flatten()
            .unwrap_or(Ordering::Equal)
    }

    /// The positions of the keys that match one value. An item with several keys may occur more than once.
    fn matching(&self, probe: &Atomic) -> Option<&[Position]> {
        use AtomicType::{Decimal, Double, Float, String, UntypedAtomic};
        let Some(keys) = self.family else {
            return Some(&[]);
        };
        let as_doubles = match (keys, family(probe, self.general)) {
            (UntypedAtomic | String, UntypedAtomic | String) => false,
            (keys, probe) if keys == probe => false,
            (UntypedAtomic | Double, Decimal | Float | Double)
            | (Decimal | Float | Double, UntypedAtomic | Double) => true,
            _ => return None,
        };
        let probe = if as_doubles {
            probe.cast(Double).ok()?
        } else {
            probe.clone()
        };
        match self.table(as_doubles && keys != Double)? {
            _ if probe.is_nan() => Some(&[]),
            Table::Hashed {
                groups,
                starts,
                positions,
            } => {
                let group = groups.get(&AtomicKey::new(probe, &self.comparer));
                Some(group.map_or(&[], |&group| &positions[starts[group]..starts[group + 1]]))
            }
            Table::Sorted { keys, positions } => {
                let holds = |key: &Atomic| self.operator.holds(Some(self.order(key, &probe)));
                Some(match self.operator {
                    Comparison::Lt | Comparison::Le => &positions[..keys.partition_point(holds)],
                    _ => &positions[keys.partition_point(|key| !holds(key))..],
                })
            }
        }
    }

    /// The positions of the items that match any of the atomic `probes`, ascending.
    pub fn search(&self, probes: &Sequence) -> Result<Option<Vec<Position>>> {
        if probes.len() > 1 && !self.general {
            return Ok(None);
        }
        let mut found = Vec::new();
        for probe in probes {
            let Some(positions) = probe.as_atomic().and_then(|probe| self.matching(probe)) else {
                return Ok(None);
            };
            limits::reserve(size_of_val(positions))?;
            found.extend_from_slice(positions);
            if found.len() > 2 * self.keys.len() {
                found.sort_unstable();
                found.dedup();
            }
        }
        found.sort_unstable();
        found.dedup();
        Ok(Some(found))
    }

    pub fn count(&self, probes: &Sequence) -> Result<Option<usize>> {
        match probes.as_single() {
            Some(Item::Atomic(probe)) if self.one_key_each => {
                Ok(self.matching(probe).map(<[_]>::len))
            }
            _ => Ok(self.search(probes)?.map(|found| found.len())),
        }
    }
}
