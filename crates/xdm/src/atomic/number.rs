//! Reading, writing and rounding numbers.

use std::fmt;
use std::rc::Rc;
use std::str::FromStr;

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, Signed};

use super::fixed::{self, Fixed};
use crate::{Atomic, Result, err, names};

/// The most digits of an integer or decimal on either side of the point. It keeps every single
/// operation short.
pub const MAX_DIGITS: i64 = 20_000;
/// The fractional digits of a quotient that does not end sooner.
const QUOTIENT_SCALE: i64 = 18;

/// Reads an `xs:double`.
#[inline]
pub fn parse_double(text: &str) -> Option<f64> {
    parse_floating(text)
}

#[inline]
pub(super) fn parse_floating<T: FromStr>(text: &str) -> Option<T> {
    let text = names::trim(text);
    // Rust also reads words, such as "infinity", that XML Schema does not.
    let is_numeral = text.ends_with(|c: char| c.is_ascii_digit() || c == '.');
    (is_numeral || matches!(text, "INF" | "+INF" | "-INF" | "NaN")).then(|| text.parse().ok())?
}

/// Splits a decimal numeral into its sign and the digits before and after the point.
pub(super) fn split_numeral(text: &str) -> Option<(bool, &str, &str)> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let mut digits = whole.bytes().chain(fraction.bytes());
    (whole.len() + fraction.len() > 0 && digits.all(|digit| digit.is_ascii_digit())).then_some((
        text.starts_with('-'),
        whole,
        fraction,
    ))
}

/// Reads an `xs:decimal`; `None` if it is not one.
pub(super) fn parse_decimal(text: &str) -> Result<Option<Atomic>> {
    let Some((negative, whole, fraction)) = split_numeral(text) else {
        return Ok(None);
    };
    if whole.len().max(fraction.len()) > MAX_DIGITS as usize {
        return Err(err!(
            FOCA0006,
            "a number cannot have more than {MAX_DIGITS} digits"
        ));
    }
    let digits = whole.bytes().chain(fraction.bytes());
    if whole.len() + fraction.len() <= fixed::MAX_SCALE.into() {
        let magnitude = digits.fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
        return Ok(Some(Atomic::Decimal(
            if negative { -magnitude } else { magnitude },
            fraction.len() as u8,
        )));
    }
    let magnitude = BigInt::parse_bytes(&digits.collect::<Vec<_>>(), 10).unwrap_or_default();
    Ok(Some(
        BigDecimal::new(
            if negative { -magnitude } else { magnitude },
            fraction.len() as i64,
        )
        .into(),
    ))
}

/// The nearest double.
pub(super) fn decimal_to_f64(value: &BigDecimal) -> f64 {
    let (digits, scale) = value.as_bigint_and_scale();
    format!("{digits}e{}", -scale).parse().unwrap_or(f64::NAN)
}

/// A finite number as a decimal, a float or double with the fewest digits that identify it.
pub fn shortest_decimal(value: &Atomic) -> Option<Rc<BigDecimal>> {
    match value {
        Atomic::Float(value) => format!("{value:e}").parse().ok().map(Rc::new),
        Atomic::Double(value) => format!("{value:e}").parse().ok().map(Rc::new),
        _ => value.as_decimal(),
    }
}

/// The canonical form: no exponent and no trailing zeros.
pub fn format_decimal(value: &BigDecimal) -> String {
    let mut text = value.to_plain_string();
    if text.contains('.') {
        text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
    } else if text.starts_with('0') {
        text.truncate(1);
    }
    text
}

/// Writes a float or double, without an exponent if it is `plain`.
pub(super) fn write_floating<T>(f: &mut fmt::Formatter<'_>, value: T, plain: bool) -> fmt::Result
where
    T: Copy + Into<f64> + fmt::Display + fmt::UpperExp,
{
    let wide: f64 = value.into();
    if wide.is_infinite() {
        f.write_str(if wide < 0.0 { "-INF" } else { "INF" })
    } else if plain || wide == 0.0 || wide.is_nan() {
        write!(f, "{value}")
    } else {
        let text = format!("{value:E}");
        f.write_str(&if text.contains('.') {
            text
        } else {
            text.replace('E', ".0E")
        })
    }
}

/// The integer part.
pub fn truncate(value: &BigDecimal) -> BigInt {
    value.with_scale(0).into_bigint_and_scale().0
}

/// Holds a result to [`MAX_DIGITS`]: rounds the fraction, and refuses a longer integer part.
pub(crate) fn bounded(value: BigDecimal) -> Result<BigDecimal> {
    let (digits, scale) = value.as_bigint_and_scale();
    let digit_count = (digits.bits() as f64 * std::f64::consts::LOG10_2) as i64;
    if digit_count - scale > MAX_DIGITS {
        return Err(err!(
            FOAR0002,
            "the result has more than {MAX_DIGITS} digits"
        ));
    }
    if scale > MAX_DIGITS {
        return Ok(value.with_scale_round(MAX_DIGITS, RoundingMode::HalfEven));
    }
    Ok(value)
}

/// A quotient with at least 18 fractional digits, and 18 significant ones if it is small.
pub(crate) fn divide(a: &BigDecimal, b: &BigDecimal) -> BigDecimal {
    let smallness = b.order_of_magnitude() - a.order_of_magnitude() - 1;
    let scale = (QUOTIENT_SCALE + smallness.max(0)).max(a.normalized().fractional_digit_count());
    let (divisor, divisor_scale) = b.as_bigint_and_scale();
    // One more digit decides the rounding.
    let dividend = a
        .with_scale(scale + 1 + divisor_scale)
        .into_bigint_and_scale()
        .0;
    BigDecimal::new(dividend / &*divisor, scale + 1)
        .with_scale_round(scale, RoundingMode::HalfUp)
        .normalized()
}

/// The ways to round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Floor,
    Ceiling,
    /// Halves go towards positive infinity, as in `fn:round`.
    HalfCeiling,
    HalfEven,
}

/// Rounds a double to a whole number, as `fn:round` does.
pub fn round_f64(value: f64) -> f64 {
    let rounded = value.round();
    if rounded - value == -0.5 {
        (rounded + 1.0).copysign(value)
    } else {
        rounded
    }
}

/// Rounds a number to `precision` digits after the point. The result has the same primitive type,
/// and is an integer if the number is.
pub fn round(value: &Atomic, precision: i64, rounding: Rounding) -> Atomic {
    let whole = |value: f64| match rounding {
        Rounding::Floor => value.floor(),
        Rounding::Ceiling => value.ceil(),
        Rounding::HalfCeiling => round_f64(value),
        Rounding::HalfEven => value.round_ties_even(),
    };
    match value {
        Atomic::Integer(value, _) if precision >= 0 => return (*value).into(),
        Atomic::Decimal(digits, scale) if precision >= 0 => {
            let short = Fixed {
                digits: (*digits).into(),
                scale: *scale,
            };
            return short
                .round(precision.try_into().unwrap_or(u8::MAX), rounding)
                .into();
        }
        Atomic::Double(value) if precision == 0 => return whole(*value).into(),
        Atomic::Float(value) if precision == 0 => return (whole(f64::from(*value)) as f32).into(),
        _ => {}
    }
    let Some(exact) = value.as_decimal() else {
        return value.clone();
    };
    let mode = match rounding {
        Rounding::Floor => RoundingMode::Floor,
        Rounding::Ceiling => RoundingMode::Ceiling,
        Rounding::HalfCeiling if exact.is_negative() => RoundingMode::HalfDown,
        Rounding::HalfCeiling => RoundingMode::HalfUp,
        Rounding::HalfEven => RoundingMode::HalfEven,
    };
    let scale = precision
        .min(exact.fractional_digit_count())
        .max(-MAX_DIGITS - 2);
    let rounded = exact.with_scale_round(scale, mode);
    match value {
        Atomic::Double(value) => decimal_to_f64(&rounded).copysign(*value).into(),
        Atomic::Float(value) => (decimal_to_f64(&rounded) as f32).copysign(*value).into(),
        Atomic::Decimal(..) | Atomic::BigDecimal(_) => rounded.into(),
        _ => truncate(&rounded).into(),
    }
}
