//! FLWOR expressions. A tuple is the current content of the clauses' slots.

use std::cmp::Ordering;

use foldhash::HashMap;
use vdb_xdm::{
    Atomic, AtomicKey, AtomicType, Collation, Comparer, Result, Sequence, SequenceType, err, limits,
};

use super::{Flow, Machine, proceed};
use crate::plan::{Clause, Expr, For, OrderKey, Slot};

/// Is called once for each tuple.
pub type Visit<'s, 'a> = &'s mut dyn FnMut(&mut Machine<'a>) -> Result<Flow>;

impl<'a> Machine<'a> {
    pub(super) fn tuples(&mut self, clauses: &[Clause], visit: Visit<'_, 'a>) -> Result<Flow> {
        if self.stack_is_full() {
            return self.on_new_stack(&mut |this| this.tuples(clauses, visit));
        }
        let Some(last) = clauses.iter().rposition(|clause| !clause.is_stateless()) else {
            return self.stream(clauses, visit);
        };
        let (before, after) = (&clauses[..last], &clauses[last + 1..]);
        let mut rest = |this: &mut Self| this.stream(after, visit);
        match &clauses[last] {
            Clause::GroupBy { keys, collected } => self.group(before, keys, collected, &mut rest),
            Clause::OrderBy(keys) => self.sort(before, keys, &mut rest),
            counter => {
                let (slot, mut count) = (counter.slots()[0], 0_usize);
                self.tuples(before, &mut |this| {
                    count += 1;
                    this.bind(slot, count);
                    rest(this)
                })
            }
        }
    }

    /// Runs clauses that keep no state between tuples.
    pub(super) fn stream(&mut self, clauses: &[Clause], visit: Visit<'_, 'a>) -> Result<Flow> {
        for (index, clause) in clauses.iter().enumerate() {
            let rest = &clauses[index + 1..];
            match clause {
                Clause::Let(slot, value) => {
                    let value = self.eval(value)?;
                    self.bind(*slot, value);
                }
                Clause::Where(test) if self.test(test)? => {}
                Clause::For(clause) => return self.iterate(clause, rest, visit),
                Clause::Window(window) => {
                    return self.windows(window, &mut |this| this.tuples(rest, visit));
                }
                _ => return Ok(Flow::Next),
            }
        }
        visit(self)
    }

    fn iterate(&mut self, clause: &For, rest: &[Clause], visit: Visit<'_, 'a>) -> Result<Flow> {
        let mut position = 0_usize;
        let mut next = |this: &mut Self, value: Sequence, position: usize| {
            check_type(clause.declared.as_ref(), &value)?;
            this.bind(clause.slot, value);
            this.bind_optional(clause.position, position);
            this.stream(rest, visit)
        };
        let flow = self.each(&clause.input, &mut |this, item| {
            position += 1;
            next(this, item.into(), position)
        })?;
        if position == 0 && clause.allowing_empty {
            next(self, Sequence::empty(), 0)
        } else {
            Ok(flow)
        }
    }

    fn group(
        &mut self,
        before: &[Clause],
        keys: &[(Slot, Expr, Collation)],
        collected: &[(Slot, Expr)],
        visit: Visit<'_, 'a>,
    ) -> Result<Flow> {
        let comparers: Vec<_> = keys
            .iter()
            .map(|(.., collation)| self.comparer(collation))
            .collect();
        let mut numbers = HashMap::<Vec<Option<AtomicKey>>, usize>::default();
        let mut groups: Vec<Vec<Sequence>> = Vec::new();
        let (mut values, mut key) = (Vec::new(), Vec::new());
        self.tuples(before, &mut |this| {
            values.clear();
            key.clear();
            for ((_, expr, _), comparer) in keys.iter().zip(&comparers) {
                let value = this.atom(expr)?;
                key.push(value.clone().map(|value| AtomicKey::new(value, comparer)));
                values.push(Sequence::optional(value));
            }
            let number = numbers.get(&key).copied().unwrap_or_else(|| {
                values.resize(keys.len() + collected.len(), Sequence::empty());
                groups.push(std::mem::take(&mut values));
                numbers.insert(std::mem::take(&mut key), groups.len() - 1);
                groups.len() - 1
            });
            for (all, (_, expr)) in groups[number][keys.len()..].iter_mut().zip(collected) {
                all.append(this.eval(expr)?)?;
            }
            Ok(Flow::Next)
        })?;
        for group in groups {
            limits::tick()?;
            let slots = keys
                .iter()
                .map(|key| key.0)
                .chain(collected.iter().map(|(slot, _)| *slot));
            slots
                .zip(group)
                .for_each(|(slot, value)| self.bind(slot, value));
            proceed!(visit(self)?);
        }
        Ok(Flow::Next)
    }

    fn sort(&mut self, before: &[Clause], keys: &[OrderKey], visit: Visit<'_, 'a>) -> Result<Flow> {
        let visible = before
            .iter()
            .rposition(|clause| matches!(clause, Clause::GroupBy { .. }))
            .unwrap_or(0);
        let slots: Vec<Slot> = before[visible..].iter().flat_map(Clause::slots).collect();
        let mut saved = Vec::new();
        let mut columns = vec![Vec::new(); keys.len()];
        self.tuples(before, &mut |this| {
            limits::reserve((slots.len() + keys.len()) * size_of::<Sequence>())?;
            for (column, key) in columns.iter_mut().zip(keys) {
                column.push(this.atom(&key.value)?);
            }
            saved.extend(slots.iter().map(|&slot| this.local(slot).clone()));
            Ok(Flow::Next)
        })?;
        let comparers: Vec<_> = keys
            .iter()
            .map(|key| self.comparer(&key.collation))
            .collect();
        for ((column, comparer), key) in columns.iter_mut().zip(&comparers).zip(keys) {
            self.located(make_comparable(column, comparer), key.value.at)?;
        }
        let mut order: Vec<usize> = (0..columns[0].len()).collect();
        sort_interruptibly(&mut order, |a, b| {
            let by_key = keys.iter().zip(&columns).zip(&comparers);
            let mut orders = by_key.map(|((key, column), comparer)| {
                compare_keys(key, comparer, &column[a], &column[b])
            });
            orders
                .find(|order| order.is_ne())
                .unwrap_or(Ordering::Equal)
        })?;
        for tuple in order {
            limits::tick()?;
            for (&slot, value) in slots.iter().zip(&mut saved[tuple * slots.len()..]) {
                self.bind(slot, std::mem::take(value));
            }
            proceed!(visit(self)?);
        }
        Ok(Flow::Next)
    }
}

pub fn check_type(declared: Option<&SequenceType>, value: &Sequence) -> Result<()> {
    match declared {
        Some(ty) if !ty.matches(value) => {
            Err(err!(XPTY0004, "expected {ty}, found {}", value.type_name()))
        }
        _ => Ok(()),
    }
}

/// Checks that the keys have an order, and promotes numbers to one type so that it is a total one.
fn make_comparable(column: &mut [Option<Atomic>], comparer: &Comparer) -> Result<()> {
    let mut values = column.iter().flatten();
    if let Some(first) = values.next() {
        values.try_for_each(|value| comparer.order(first, value).map(drop))?;
    }
    let occurs = |ty: &AtomicType| {
        column
            .iter()
            .flatten()
            .any(|value| value.atomic_type() == *ty)
    };
    if let Some(widest) = [AtomicType::Double, AtomicType::Float]
        .into_iter()
        .find(occurs)
    {
        for value in column.iter_mut().flatten() {
            *value = value.cast(widest)?;
        }
    }
    Ok(())
}

#[inline]
fn compare_keys(
    key: &OrderKey,
    comparer: &Comparer,
    a: &Option<Atomic>,
    b: &Option<Atomic>,
) -> Ordering {
    let known = a
        .as_ref()
        .zip(b.as_ref())
        .and_then(|(a, b)| comparer.order(a, b).ok().flatten());
    let order = known.unwrap_or_else(|| {
        // NaN sorts between the empty sequence and all other values.
        let rank = |value: &Option<Atomic>| value.as_ref().map(|value| !value.is_nan());
        if key.empty_greatest {
            rank(b).cmp(&rank(a))
        } else {
            rank(a).cmp(&rank(b))
        }
    });
    if key.descending {
        order.reverse()
    } else {
        order
    }
}

/// A stable sort that lets the host cancel it: runs are sorted alone, then merged in pairs.
fn sort_interruptibly(
    order: &mut [usize],
    compare: impl Fn(usize, usize) -> Ordering,
) -> Result<()> {
    let mut run = 1 << 16;
    loop {
        for chunk in order.chunks_mut(run) {
            limits::reserve(size_of_val(chunk) * size_of::<Sequence>())?;
            chunk.sort_by(|&a, &b| compare(a, b));
        }
        if run >= order.len() {
            return Ok(());
        }
        run *= 2;
    }
}
