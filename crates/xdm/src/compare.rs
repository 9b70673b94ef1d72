//! Comparison of atomic values.

use std::cmp::Ordering;
use std::rc::Rc;

use crate::atomic::Fixed;
use crate::{Atomic, AtomicType, Error, Result, Str, err};

/// A way to order strings other than by code point.
pub trait Collator {
    fn compare(&self, a: &str, b: &str) -> Ordering;

    /// Bytes that compare as the text does.
    fn key(&self, text: &str) -> Vec<u8>;
}

/// A collation. The default compares code points.
#[derive(Clone, Default)]
pub struct Collation(pub Option<Rc<dyn Collator>>);

impl Collation {
    #[inline]
    pub fn is_codepoint(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn compare(&self, a: &str, b: &str) -> Ordering {
        match &self.0 {
            None => a.cmp(b),
            Some(collator) => collator.compare(a, b),
        }
    }
}

/// A comparison operator, in its value or its general form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Comparison {
    /// Whether the operator accepts this outcome. `None` stands for NaN, or for unequal values
    /// that have no order.
    #[inline]
    pub fn holds(self, order: Option<Ordering>) -> bool {
        match self {
            Self::Eq => order == Some(Ordering::Equal),
            Self::Ne => order != Some(Ordering::Equal),
            Self::Lt => order == Some(Ordering::Less),
            Self::Le => order.is_some_and(Ordering::is_le),
            Self::Gt => order == Some(Ordering::Greater),
            Self::Ge => order.is_some_and(Ordering::is_ge),
        }
    }

    /// The operator that gives the same answer with the operands swapped.
    pub fn flipped(self) -> Self {
        match self {
            Self::Lt => Self::Gt,
            Self::Le => Self::Ge,
            Self::Gt => Self::Lt,
            Self::Ge => Self::Le,
            Self::Eq | Self::Ne => self,
        }
    }
}

/// What a comparison depends on besides its operands. It treats untyped values as strings,
/// except in [`Comparer::general`].
#[derive(Clone, Default)]
pub struct Comparer {
    pub collation: Collation,
    /// The implicit timezone, in minutes east of UTC.
    pub timezone: i16,
}

impl Comparer {
    /// A value comparison: `eq`, `lt` and so on.
    #[inline]
    pub fn value(&self, op: Comparison, a: &Atomic, b: &Atomic) -> Result<bool> {
        let needs_order = !matches!(op, Comparison::Eq | Comparison::Ne);
        match self.relate(a, b, needs_order) {
            Some(order) => Ok(op.holds(order)),
            None => Err(incomparable(a, b)),
        }
    }

    /// One pair of a general comparison: `=`, `<` and so on. `namespaces` resolves the prefix of
    /// an untyped value that meets a QName.
    #[inline]
    pub fn general(
        &self,
        op: Comparison,
        a: &Atomic,
        b: &Atomic,
        namespaces: &dyn Fn(&str) -> Option<Str>,
    ) -> Result<bool> {
        let convert = |untyped: &Atomic, other: &Atomic| {
            let ty = match other.atomic_type() {
                _ if other.is_numeric() => AtomicType::Double,
                ty @ (AtomicType::DayTimeDuration | AtomicType::YearMonthDuration) => ty,
                ty => ty.primitive(),
            };
            untyped.cast_in(ty, namespaces)
        };
        match (a, b) {
            (Atomic::Untyped(_) | Atomic::String(..), Atomic::Untyped(_) | Atomic::String(..)) => {
                self.value(op, a, b)
            }
            (Atomic::Untyped(_), _) => self.value(op, &convert(a, b)?, b),
            (_, Atomic::Untyped(_)) => self.value(op, a, &convert(b, a)?),
            _ => self.value(op, a, b),
        }
    }

    /// The order of two values, which is `None` if either is NaN.
    #[inline]
    pub fn order(&self, a: &Atomic, b: &Atomic) -> Result<Option<Ordering>> {
        self.relate(a, b, true).ok_or_else(|| incomparable(a, b))
    }

    /// Equality as `fn:deep-equal` and `switch` see it: NaN equals itself, and values that cannot
    /// be compared differ.
    pub fn same(&self, a: &Atomic, b: &Atomic) -> bool {
        self.relate(a, b, false) == Some(Some(Ordering::Equal)) || (a.is_nan() && b.is_nan())
    }

    /// `None` if the types cannot be compared.
    fn relate(&self, a: &Atomic, b: &Atomic, needs_order: bool) -> Option<Option<Ordering>> {
        use Atomic as A;
        use AtomicType as T;
        let unordered = |equal: bool| (!needs_order).then_some(equal.then_some(Ordering::Equal));
        let order = match (a, b) {
            (A::Integer(a, _), A::Integer(b, _)) => a.cmp(b),
            (A::Double(_), _) | (_, A::Double(_)) => {
                return Some(a.as_f64()?.partial_cmp(&b.as_f64()?));
            }
            (A::Float(_), _) | (_, A::Float(_)) => {
                return Some(a.as_f32()?.partial_cmp(&b.as_f32()?));
            }
            (A::Untyped(a) | A::String(a, _) | A::AnyUri(a), _) => {
                self.collation.compare(a, b.as_text()?)
            }
            (A::Boolean(a), A::Boolean(b)) => a.cmp(b),
            (A::DateTime(a, s), A::DateTime(b, t)) if s.primitive() == t.primitive() => {
                let order = a.instant(self.timezone).cmp(&b.instant(self.timezone));
                if !matches!(s.primitive(), T::DateTime | T::Date | T::Time) {
                    return unordered(order.is_eq());
                }
                order
            }
            (A::Duration(a, s), A::Duration(b, t)) => {
                if s != t || *s == T::Duration {
                    return unordered(a == b);
                }
                (a.months(), a.nanos()).cmp(&(b.months(), b.nanos()))
            }
            (A::Binary(a, s), A::Binary(b, t)) if s == t => a.cmp(b),
            (A::QName(a), A::QName(b)) => return unordered(a == b),
            _ => match Fixed::of(a).zip(Fixed::of(b)) {
                Some((a, b)) => a.compare(b),
                None => a.as_decimal()?.cmp(&b.as_decimal()?),
            },
        };
        Some(Some(order))
    }
}

fn incomparable(a: &Atomic, b: &Atomic) -> Error {
    err!(
        XPTY0004,
        "cannot compare {} with {}",
        a.atomic_type(),
        b.atomic_type()
    )
}
