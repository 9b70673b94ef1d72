//! `fn:count`, `fn:sum`, `fn:avg`, `fn:min` and `fn:max`.

use std::cmp::Ordering;

use vdb_xdm::arithmetic::{self, Operator};
use vdb_xdm::{Atomic, AtomicType, Error, Result, Sequence, err, limits};

use crate::arguments::{Call, one, optional};
use crate::registry::Table;

pub(super) const TABLE: Table = &[
    ("count(item*) integer", |c| one(c.arguments[0].len())),
    (
        "sum(atomic*) atomic",
        |c| one(total(c)?.unwrap_or(0.into())),
    ),
    ("sum(atomic*, atomic?) atomic?", |c| {
        optional(total(c)?.or(c.atomic(1).cloned()))
    }),
    ("avg(atomic*) atomic?", |c| {
        let count = c.arguments[0].len().into();
        let mean = total(c)?.map(|sum| arithmetic::apply(Operator::Divide, &sum, &count, 0));
        optional(mean.transpose()?)
    }),
    ("min(atomic*, [string]) atomic?", |c| {
        extreme(c, Ordering::Less)
    }),
    ("max(atomic*, [string]) atomic?", |c| {
        extreme(c, Ordering::Greater)
    }),
];

fn operand(value: Atomic) -> Result<Atomic> {
    limits::tick()?;
    if let Atomic::Untyped(_) = value {
        value.cast(AtomicType::Double)
    } else {
        Ok(value)
    }
}

/// Aggregates have their own code for operands of the wrong type.
fn wrong_type(error: Error) -> Error {
    if error.is("XPTY0004") {
        error.recode("FORG0006")
    } else {
        error
    }
}

fn total(call: &mut Call<'_>) -> Result<Option<Atomic>> {
    let mut sum = None;
    for value in call.values(0) {
        let value = operand(value)?;
        let ty = value.atomic_type();
        if !value.is_numeric()
            && !matches!(
                ty,
                AtomicType::DayTimeDuration | AtomicType::YearMonthDuration
            )
        {
            return Err(err!(FORG0006, "values of type {ty} cannot be summed"));
        }
        sum = Some(match sum {
            Some(sum) => arithmetic::apply(Operator::Add, &sum, &value, 0).map_err(wrong_type)?,
            None => value,
        });
    }
    Ok(sum)
}

fn extreme(call: &mut Call<'_>, better: Ordering) -> Result<Sequence> {
    use AtomicType as T;
    let comparer = call.comparer(1)?;
    let mut best: Option<Atomic> = None;
    let mut promoted = None;
    for value in call.values(0) {
        let value = operand(value)?;
        promoted = match (promoted, value.atomic_type().primitive()) {
            (Some(T::Double), _) => promoted,
            (_, ty @ (T::Double | T::Float | T::String)) => Some(ty),
            _ => promoted,
        };
        let order = comparer
            .order(&value, best.as_ref().unwrap_or(&value))
            .map_err(wrong_type)?;
        if best.is_none() || order == Some(better) || value.is_nan() {
            best = Some(value);
        }
    }
    match (best, promoted) {
        (Some(best), Some(ty)) if !best.atomic_type().is_subtype_of(ty) => one(best.cast(ty)?),
        (best, _) => optional(best),
    }
}
