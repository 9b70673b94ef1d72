//! Durations.

use std::fmt;

use super::datetime::{parse_nanoseconds, write_fraction};
use crate::{AtomicType, Result, err};

/// Months and nanoseconds, of the same sign.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Duration {
    seconds: i64,
    months: i32,
    nanoseconds: i32,
}

impl Duration {
    /// The nanoseconds of a second.
    pub const SECOND: i128 = 1_000_000_000;
    pub const MINUTE: i128 = 60 * Self::SECOND;
    pub const HOUR: i128 = 60 * Self::MINUTE;
    pub const DAY: i128 = 24 * Self::HOUR;

    pub fn new(months: i128, nanos: i128) -> Result<Self> {
        match (i32::try_from(months), i64::try_from(nanos / Self::SECOND)) {
            (Ok(months), Ok(seconds)) => Ok(Self {
                seconds,
                months,
                nanoseconds: (nanos % Self::SECOND) as i32,
            }),
            _ => Err(err!(FODT0002, "the duration is out of range")),
        }
    }

    pub fn months(&self) -> i32 {
        self.months
    }

    /// All but the months, in nanoseconds.
    pub fn nanos(&self) -> i128 {
        i128::from(self.seconds) * Self::SECOND + i128::from(self.nanoseconds)
    }

    /// The part that a duration type keeps.
    pub(super) fn restricted_to(self, ty: AtomicType) -> Self {
        match ty {
            AtomicType::YearMonthDuration => Self {
                months: self.months,
                ..Self::default()
            },
            AtomicType::DayTimeDuration => Self { months: 0, ..self },
            _ => self,
        }
    }

    /// `None` if the text is not of the type.
    pub(super) fn parse(text: &str, ty: AtomicType) -> Option<Result<Self>> {
        let sign = if text.starts_with('-') { -1 } else { 1 };
        let body = text.strip_prefix('-').unwrap_or(text).strip_prefix('P')?;
        let (mut date, mut time) = body.split_once('T').unwrap_or((body, ""));
        if body.is_empty() || body.ends_with('T') {
            return None;
        }
        let mut months = 0;
        if ty != AtomicType::DayTimeDuration {
            months = take(&mut date, 'Y')? * 12 + take(&mut date, 'M')?;
        }
        let mut nanos = 0;
        if ty != AtomicType::YearMonthDuration {
            nanos = take(&mut date, 'D')? * Self::DAY
                + take(&mut time, 'H')? * Self::HOUR
                + take(&mut time, 'M')? * Self::MINUTE;
            if let Some(seconds) = time.strip_suffix('S') {
                let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, "0"));
                nanos += count(whole)? * Self::SECOND + i128::from(parse_nanoseconds(fraction)?);
                time = "";
            }
        }
        (date.is_empty() && time.is_empty()).then(|| Self::new(sign * months, sign * nanos))
    }

    pub(super) fn write(&self, f: &mut fmt::Formatter<'_>, ty: AtomicType) -> fmt::Result {
        if *self == Self::default() {
            return f.write_str(if ty == AtomicType::YearMonthDuration {
                "P0M"
            } else {
                "PT0S"
            });
        }
        f.write_str(if self.months < 0 || self.nanos() < 0 {
            "-P"
        } else {
            "P"
        })?;
        let (months, nanos) = (i128::from(self.months).abs(), self.nanos().abs());
        let part = |f: &mut fmt::Formatter<'_>, count: i128, unit: char| {
            if count == 0 {
                Ok(())
            } else {
                write!(f, "{count}{unit}")
            }
        };
        part(f, months / 12, 'Y')?;
        part(f, months % 12, 'M')?;
        part(f, nanos / Self::DAY, 'D')?;
        if nanos % Self::DAY != 0 {
            f.write_str("T")?;
            part(f, nanos % Self::DAY / Self::HOUR, 'H')?;
            part(f, nanos % Self::HOUR / Self::MINUTE, 'M')?;
        }
        if nanos % Self::MINUTE != 0 {
            write!(f, "{}", nanos % Self::MINUTE / Self::SECOND)?;
            write_fraction(f, self.nanoseconds.unsigned_abs())?;
            f.write_str("S")?;
        }
        Ok(())
    }
}

/// Takes a count with its unit off the front of the text; 0 if the unit is absent.
fn take(text: &mut &str, unit: char) -> Option<i128> {
    let Some((digits, rest)) = text.split_once(unit) else {
        return Some(0);
    };
    *text = rest;
    count(digits)
}

/// A count too large for any duration saturates.
fn count(digits: &str) -> Option<i128> {
    (!digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit()))
        .then(|| digits.parse().unwrap_or(u64::MAX).into())
}
