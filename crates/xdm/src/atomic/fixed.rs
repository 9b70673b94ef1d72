//! Decimals of up to 18 digits, which need no allocation.

use std::cmp::Ordering;

use bigdecimal::BigDecimal;

use super::Atomic;
use super::number::Rounding;
use crate::arithmetic::Operator;

/// The greatest scale of an [`Atomic::Decimal`].
pub(super) const MAX_SCALE: u8 = 18;

/// `digits` divided by ten to the power of `scale`. No operation on two that come from
/// [`Fixed::of`] overflows.
#[derive(Clone, Copy)]
pub(crate) struct Fixed {
    pub digits: i128,
    pub scale: u8,
}

#[inline]
fn power_of_ten(exponent: u8) -> i128 {
    10_i64.pow(exponent.into()).into()
}

impl Fixed {
    /// The value of a short integer or decimal.
    #[inline]
    pub fn of(value: &Atomic) -> Option<Self> {
        match *value {
            Atomic::Integer(digits, _) => Some(Self {
                digits: digits.into(),
                scale: 0,
            }),
            Atomic::Decimal(digits, scale) => Some(Self {
                digits: digits.into(),
                scale,
            }),
            _ => None,
        }
    }

    /// The digits of both at their common scale.
    #[inline]
    fn aligned(self, other: Self) -> (i128, i128, u8) {
        let scale = self.scale.max(other.scale);
        let widen = |value: Self| value.digits * power_of_ten(scale - value.scale);
        (widen(self), widen(other), scale)
    }

    #[inline]
    pub fn compare(self, other: Self) -> Ordering {
        let (a, b, _) = self.aligned(other);
        a.cmp(&b)
    }

    /// `None` for the operators that divide.
    #[inline]
    pub fn apply(self, op: Operator, other: Self) -> Option<Self> {
        let (a, b, common) = self.aligned(other);
        let (digits, scale) = match op {
            Operator::Add => (a + b, common),
            Operator::Subtract => (a - b, common),
            Operator::Multiply => (self.digits * other.digits, self.scale + other.scale),
            _ => return None,
        };
        Some(Self { digits, scale })
    }

    pub fn round(self, precision: u8, rounding: Rounding) -> Self {
        let scale = precision.min(self.scale);
        let unit = power_of_ten(self.scale - scale);
        let (floor, rest) = (self.digits.div_euclid(unit), self.digits.rem_euclid(unit));
        let goes_up = match rounding {
            Rounding::Floor => false,
            Rounding::Ceiling => rest > 0,
            Rounding::HalfCeiling => 2 * rest >= unit,
            Rounding::HalfEven => 2 * rest + (floor & 1) > unit,
        };
        Self {
            digits: floor + i128::from(goes_up),
            scale,
        }
    }
}

impl From<Fixed> for Atomic {
    #[inline]
    fn from(Fixed { digits, scale }: Fixed) -> Self {
        match i64::try_from(digits) {
            Ok(digits) if scale <= MAX_SCALE => Self::Decimal(digits, scale),
            _ => BigDecimal::new(digits.into(), scale.into()).into(),
        }
    }
}

/// The nearest double to an [`Atomic::Decimal`].
#[inline]
pub(super) fn to_f64(digits: i64, scale: u8) -> f64 {
    if digits.unsigned_abs() < 1 << f64::MANTISSA_DIGITS {
        // Both operands are exact, so the quotient is rounded once.
        return digits as f64 / 10_i64.pow(scale.into()) as f64;
    }
    format(digits, scale).parse().unwrap_or(f64::NAN)
}

/// The canonical form of an [`Atomic::Decimal`].
pub(super) fn format(mut digits: i64, mut scale: u8) -> String {
    while scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    let mut text = format!(
        "{digits:00$}",
        usize::from(scale) + 1 + usize::from(digits < 0)
    );
    if scale > 0 {
        text.insert(text.len() - usize::from(scale), '.');
    }
    text
}
