//! The arithmetic operators.

use std::ops::{Add, Div, Mul, Rem, Sub};

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};

use crate::atomic::Fixed;
use crate::{Atomic, AtomicType, Duration, Error, Result, err, limits, number};

/// A binary arithmetic operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    IntegerDivide,
    Modulo,
}

impl Operator {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "div",
            Self::IntegerDivide => "idiv",
            Self::Modulo => "mod",
        }
    }
}

/// Applies an operator. Untyped operands count as doubles; `timezone` is the implicit one.
#[inline]
pub fn apply(op: Operator, a: &Atomic, b: &Atomic, timezone: i16) -> Result<Atomic> {
    if let (Atomic::Integer(a, _), Atomic::Integer(b, _)) = (a, b) {
        let exact = match op {
            Operator::Add => a.checked_add(*b),
            Operator::Subtract => a.checked_sub(*b),
            Operator::Multiply => a.checked_mul(*b),
            Operator::IntegerDivide => a.checked_div(*b),
            Operator::Modulo => a.checked_rem(*b),
            Operator::Divide => None,
        };
        if let Some(result) = exact {
            return Ok(result.into());
        }
    }
    promote_and_apply(op, a, b, timezone)
}

fn promote_and_apply(op: Operator, a: &Atomic, b: &Atomic, timezone: i16) -> Result<Atomic> {
    use Atomic::{Double, Float, Untyped};
    let result = match (a, b) {
        (Untyped(_), _) => return apply(op, &a.cast(AtomicType::Double)?, b, timezone),
        (_, Untyped(_)) => return apply(op, a, &b.cast(AtomicType::Double)?, timezone),
        _ if !a.is_numeric() || !b.is_numeric() => temporal(op, a, b, timezone).transpose(),
        (Double(_), _) | (_, Double(_)) => {
            a.as_f64().zip(b.as_f64()).map(|(a, b)| floating(op, a, b))
        }
        (Float(_), _) | (_, Float(_)) => {
            a.as_f32().zip(b.as_f32()).map(|(a, b)| floating(op, a, b))
        }
        _ => {
            let integers = a.as_i64().is_some() && b.as_i64().is_some();
            if !integers
                && let Some((a, b)) = Fixed::of(a).zip(Fixed::of(b))
                && let Some(result) = a.apply(op, b)
            {
                return Ok(result.into());
            }
            a.as_decimal()
                .zip(b.as_decimal())
                .map(|(a, b)| exact(op, &a, &b, integers))
        }
    };
    result.unwrap_or_else(|| {
        let (a, op, b) = (a.atomic_type(), op.symbol(), b.atomic_type());
        Err(err!(XPTY0004, "there is no operator {a} {op} {b}"))
    })
}

/// Unary plus, which checks its operand, or unary minus.
pub fn unary(negate: bool, value: &Atomic) -> Result<Atomic> {
    Ok(match value {
        Atomic::Untyped(_) => return unary(negate, &value.cast(AtomicType::Double)?),
        _ if !value.is_numeric() => {
            return Err(err!(
                XPTY0004,
                "a sign needs a number, not {}",
                value.atomic_type()
            ));
        }
        _ if !negate => value.clone(),
        Atomic::Float(value) => (-value).into(),
        Atomic::Double(value) => (-value).into(),
        _ => return apply(Operator::Subtract, &0.into(), value, 0),
    })
}

fn division_by_zero() -> Error {
    err!(FOAR0001, "division by zero")
}

fn floating<T>(op: Operator, a: T, b: T) -> Result<Atomic>
where
    T: Copy + Into<Atomic> + Into<f64>,
    T: Add<Output = T> + Sub<Output = T> + Mul<Output = T> + Div<Output = T> + Rem<Output = T>,
{
    let result = match op {
        Operator::Add => a + b,
        Operator::Subtract => a - b,
        Operator::Multiply => a * b,
        Operator::Divide => a / b,
        Operator::Modulo => a % b,
        Operator::IntegerDivide if Into::<f64>::into(b) == 0.0 => return Err(division_by_zero()),
        Operator::IntegerDivide => {
            let quotient: Atomic = (a / b).into();
            return quotient
                .cast(AtomicType::Integer)
                .map_err(|error| error.recode("FOAR0002"));
        }
    };
    Ok(result.into())
}

fn exact(op: Operator, a: &BigDecimal, b: &BigDecimal, integers: bool) -> Result<Atomic> {
    // Long operands take long, so each bit counts as work.
    limits::reserve(
        (a.as_bigint_and_scale().0.bits() + b.as_bigint_and_scale().0.bits()) as usize,
    )?;
    let result = match op {
        Operator::Add => a + b,
        Operator::Subtract => a - b,
        Operator::Multiply => a * b,
        _ if b.is_zero() => return Err(division_by_zero()),
        Operator::Divide => return number::bounded(number::divide(a, b)).map(Atomic::from),
        Operator::Modulo => a % b,
        Operator::IntegerDivide => {
            let scale = a.fractional_digit_count().max(b.fractional_digit_count());
            let digits = |value: &BigDecimal| value.with_scale(scale).into_bigint_and_scale().0;
            return Ok((digits(a) / digits(b)).into());
        }
    };
    let result = number::bounded(result)?;
    Ok(if integers {
        number::truncate(&result).into()
    } else {
        result.into()
    })
}

/// Arithmetic on durations, dates and times; `None` if there is no such operator.
fn temporal(op: Operator, a: &Atomic, b: &Atomic, timezone: i16) -> Result<Option<Atomic>> {
    use Atomic::{DateTime as Moment, Duration as Span};
    use AtomicType::{Date, DateTime, DayTimeDuration, Time, YearMonthDuration};
    use Operator as Op;
    let is_point = |ty: &AtomicType| matches!(ty.primitive(), DateTime | Date | Time);
    let sign = if op == Op::Subtract { -1 } else { 1 };
    Ok(Some(match (op, a, b) {
        (_, Span(_, AtomicType::Duration), _) | (_, _, Span(_, AtomicType::Duration)) => {
            return Ok(None);
        }
        (Op::Add | Op::Subtract, Span(a, s), Span(b, t)) if s == t => {
            let months = i128::from(a.months()) + sign * i128::from(b.months());
            Span(Duration::new(months, a.nanos() + sign * b.nanos())?, *s)
        }
        (Op::Divide, Span(a, s), Span(b, t)) if s == t => {
            exact(Op::Divide, &magnitude(a), &magnitude(b), false)?
        }
        (Op::Multiply | Op::Divide, Span(span, ty), factor) if factor.is_numeric() => {
            Span(scale(span, op, factor)?, *ty)
        }
        (Op::Multiply, factor, Span(..)) if factor.is_numeric() => {
            return temporal(op, b, a, timezone);
        }
        (Op::Add, Span(..), Moment(..)) => return temporal(op, b, a, timezone),
        (Op::Subtract, Moment(a, s), Moment(b, t))
            if is_point(s) && s.primitive() == t.primitive() =>
        {
            Span(
                Duration::new(0, a.instant(timezone) - b.instant(timezone))?,
                DayTimeDuration,
            )
        }
        (Op::Add | Op::Subtract, Moment(moment, ty), Span(span, kind)) if is_point(ty) => {
            let moved = match (*ty, *kind) {
                (Time, YearMonthDuration) => return Ok(None),
                (Time, _) => moment.plus_nanos(sign * (span.nanos() % Duration::DAY))?,
                (_, YearMonthDuration) => moment.plus_months(sign * i128::from(span.months()))?,
                _ => moment.plus_nanos(sign * span.nanos())?,
            };
            Moment(moved.restricted_to(*ty), ty.primitive())
        }
        _ => return Ok(None),
    }))
}

/// The months or the nanoseconds of a duration that has only one of them.
fn magnitude(span: &Duration) -> BigDecimal {
    (i128::from(span.months()) + span.nanos()).into()
}

fn scale(span: &Duration, op: Operator, factor: &Atomic) -> Result<Duration> {
    let overflow = || err!(FODT0002, "the duration is out of range");
    if factor.is_nan() {
        return Err(err!(
            FOCA0005,
            "a duration cannot be multiplied or divided by NaN"
        ));
    }
    let scaled = match (op, number::shortest_decimal(factor)) {
        (Operator::Multiply, Some(factor)) => magnitude(span) * &*factor,
        (Operator::Divide, Some(factor)) if !factor.is_zero() => magnitude(span) / &*factor,
        (Operator::Divide, None) => BigDecimal::zero(),
        _ => return Err(overflow()),
    };
    let rounded = (scaled + BigDecimal::new(5.into(), 1)).with_scale_round(0, RoundingMode::Floor);
    let units = rounded.to_i128().ok_or_else(overflow)?;
    if span.months() == 0 {
        Duration::new(0, units)
    } else {
        Duration::new(units, 0)
    }
}
