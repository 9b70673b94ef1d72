//! Dates and times.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::{Date, date};

use crate::{AtomicType, Duration, Error, Result, err};

/// The Gregorian calendar repeats after 400 years. Moving a date by whole cycles lets `jiff`,
/// whose years have four digits, compute with any year.
const CYCLE_YEARS: i32 = 400;
const CYCLE_DAYS: i128 = 146_097;
const YEAR_ZERO: Date = date(0, 1, 1);
const DAYS_BEFORE_1970: i128 = 719_528;
const MAX_TIMEZONE: i16 = 14 * 60;

/// A value of any date or time type, in the proleptic Gregorian calendar with a year 0. Fields
/// that the type lacks are those of 1972-01-01T00:00:00.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DateTime {
    pub year: i32,
    pub month: u8,
    pub day: u8,
    pub hour: u8,
    pub minute: u8,
    pub second: u8,
    pub nanosecond: u32,
    /// Minutes east of UTC.
    pub timezone: Option<i16>,
}

impl DateTime {
    const REFERENCE: Self = Self {
        year: 1972,
        month: 1,
        day: 1,
        hour: 0,
        minute: 0,
        second: 0,
        nanosecond: 0,
        timezone: None,
    };

    /// The time in a timezone, `nanos` after 1970-01-01T00:00:00Z.
    pub fn from_instant(nanos: i128, timezone: i16) -> Result<Self> {
        let local = nanos + i128::from(timezone) * Duration::MINUTE;
        let days = local.div_euclid(Duration::DAY) + DAYS_BEFORE_1970;
        let time = local.rem_euclid(Duration::DAY);
        let date = YEAR_ZERO + SignedDuration::from_hours(days.rem_euclid(CYCLE_DAYS) as i64 * 24);
        let year = days.div_euclid(CYCLE_DAYS) * i128::from(CYCLE_YEARS) + i128::from(date.year());
        Ok(Self {
            year: year.try_into().map_err(|_| overflow())?,
            month: date.month() as u8,
            day: date.day() as u8,
            hour: (time / Duration::HOUR) as u8,
            minute: (time % Duration::HOUR / Duration::MINUTE) as u8,
            second: (time % Duration::MINUTE / Duration::SECOND) as u8,
            nanosecond: (time % Duration::SECOND) as u32,
            timezone: Some(timezone),
        })
    }

    /// The nanoseconds since 1970-01-01T00:00:00Z, in `implicit_timezone` if there is no other.
    pub fn instant(&self, implicit_timezone: i16) -> i128 {
        let in_cycle = self.date_in_cycle().duration_since(YEAR_ZERO).as_hours() / 24;
        let days =
            i128::from(self.year.div_euclid(CYCLE_YEARS)) * CYCLE_DAYS + i128::from(in_cycle);
        let minutes = i128::from(self.hour) * 60 + i128::from(self.minute)
            - i128::from(self.timezone.unwrap_or(implicit_timezone));
        (days - DAYS_BEFORE_1970) * Duration::DAY
            + minutes * Duration::MINUTE
            + i128::from(self.second) * Duration::SECOND
            + i128::from(self.nanosecond)
    }

    /// The date with the same weekday and week number in the years 0 to 399.
    pub fn date_in_cycle(&self) -> Date {
        date(
            self.year.rem_euclid(CYCLE_YEARS) as i16,
            self.month as i8,
            self.day as i8,
        )
    }

    /// Whether the fields name a real day and time, and a timezone within 14 hours of UTC.
    pub fn is_valid(&self) -> bool {
        (1..=12).contains(&self.month)
            && (1..=self.days_in_month()).contains(&self.day)
            && self.hour < 24
            && self.minute < 60
            && self.second < 60
            && self
                .timezone
                .is_none_or(|minutes| minutes.abs() <= MAX_TIMEZONE)
    }

    fn days_in_month(&self) -> u8 {
        Self { day: 1, ..*self }.date_in_cycle().days_in_month() as u8
    }

    pub fn plus_nanos(&self, nanos: i128) -> Result<Self> {
        let moved = Self::from_instant(self.instant(0) + nanos, self.timezone.unwrap_or(0))?;
        Ok(Self {
            timezone: self.timezone,
            ..moved
        })
    }

    /// A day that the new month lacks becomes its last.
    pub fn plus_months(&self, months: i128) -> Result<Self> {
        let total = i128::from(self.year) * 12 + i128::from(self.month - 1) + months;
        let year = total.div_euclid(12).try_into().map_err(|_| overflow())?;
        let moved = Self {
            year,
            month: total.rem_euclid(12) as u8 + 1,
            ..*self
        };
        Ok(Self {
            day: moved.day.min(moved.days_in_month()),
            ..moved
        })
    }

    /// Resets the fields that the type lacks.
    pub fn restricted_to(self, ty: AtomicType) -> Self {
        let (has, reference) = (
            Fields::of(ty),
            Self {
                timezone: self.timezone,
                ..Self::REFERENCE
            },
        );
        Self {
            year: if has.year { self.year } else { reference.year },
            month: if has.month {
                self.month
            } else {
                reference.month
            },
            day: if has.day { self.day } else { reference.day },
            ..if has.time { self } else { reference }
        }
    }

    /// `None` if the text is not of the type.
    pub(super) fn parse(mut text: &str, ty: AtomicType) -> Option<Result<Self>> {
        let (has, mut value, rest) = (Fields::of(ty), Self::REFERENCE, &mut text);
        let mut overflows = false;
        if has.year {
            let unsigned = rest.strip_prefix('-').unwrap_or(rest);
            let digits = unsigned.bytes().take_while(u8::is_ascii_digit).count();
            if digits < 4 || (digits > 4 && unsigned.starts_with('0')) {
                return None;
            }
            let year = rest[..rest.len() - unsigned.len() + digits].parse();
            overflows = year.is_err();
            value.year = year.unwrap_or(value.year);
            *rest = &unsigned[digits..];
        }
        if has.month {
            value.month = two_digits(rest, if has.year { "-" } else { "--" })?;
        }
        if has.day {
            value.day = two_digits(rest, if has.month { "-" } else { "---" })?;
        }
        if has.time {
            value.hour = two_digits(rest, if has.day { "T" } else { "" })?;
            value.minute = two_digits(rest, ":")?;
            value.second = two_digits(rest, ":")?;
            if let Some(after) = rest.strip_prefix('.') {
                let digits = after.bytes().take_while(u8::is_ascii_digit).count();
                value.nanosecond = parse_nanoseconds(&after[..digits])?;
                *rest = &after[digits..];
            }
        }
        value.timezone = match *rest {
            "" => None,
            "Z" => Some(0),
            _ => {
                let (mark, sign) = if rest.starts_with('-') {
                    ("-", -1)
                } else {
                    ("+", 1)
                };
                let (hours, minutes) = (two_digits(rest, mark)?, two_digits(rest, ":")?);
                let offset = sign * (i16::from(hours) * 60 + i16::from(minutes));
                Some((minutes < 60 && rest.is_empty()).then_some(offset)?)
            }
        };
        let ends_day = (value.hour, value.minute, value.second, value.nanosecond) == (24, 0, 0, 0);
        if ends_day {
            value.hour = 0;
        }
        value
            .is_valid()
            .then(|| match (overflows, ends_day && has.day) {
                (true, _) => Err(overflow()),
                (_, true) => value.plus_nanos(Duration::DAY),
                _ => Ok(value),
            })
    }

    pub(super) fn write(&self, f: &mut fmt::Formatter<'_>, ty: AtomicType) -> fmt::Result {
        let has = Fields::of(ty);
        if has.year {
            write!(
                f,
                "{}{:04}",
                if self.year < 0 { "-" } else { "" },
                self.year.unsigned_abs()
            )?;
        }
        if has.month {
            write!(f, "{}{:02}", if has.year { "-" } else { "--" }, self.month)?;
        }
        if has.day {
            write!(f, "{}{:02}", if has.month { "-" } else { "---" }, self.day)?;
        }
        if has.time {
            let separator = if has.day { "T" } else { "" };
            write!(
                f,
                "{separator}{:02}:{:02}:{:02}",
                self.hour, self.minute, self.second
            )?;
            write_fraction(f, self.nanosecond)?;
        }
        match self.timezone {
            None => Ok(()),
            Some(0) => f.write_str("Z"),
            Some(minutes) => {
                let sign = if minutes < 0 { '-' } else { '+' };
                write!(
                    f,
                    "{sign}{:02}:{:02}",
                    minutes.abs() / 60,
                    minutes.abs() % 60
                )
            }
        }
    }
}

/// The fields that a type has.
struct Fields {
    year: bool,
    month: bool,
    day: bool,
    time: bool,
}

impl Fields {
    fn of(ty: AtomicType) -> Self {
        use AtomicType as T;
        let ty = ty.primitive();
        Self {
            year: matches!(ty, T::DateTime | T::Date | T::GYearMonth | T::GYear),
            month: matches!(
                ty,
                T::DateTime | T::Date | T::GYearMonth | T::GMonthDay | T::GMonth
            ),
            day: matches!(ty, T::DateTime | T::Date | T::GMonthDay | T::GDay),
            time: matches!(ty, T::DateTime | T::Time),
        }
    }
}

fn overflow() -> Error {
    err!(FODT0001, "the year is out of range")
}

fn two_digits(rest: &mut &str, separator: &str) -> Option<u8> {
    let (digits, after) = rest.strip_prefix(separator)?.split_at_checked(2)?;
    *rest = after;
    digits
        .starts_with(|c: char| c.is_ascii_digit())
        .then(|| digits.parse().ok())?
}

/// Reads the digits after a decimal point, dropping those beyond the ninth.
pub(super) fn parse_nanoseconds(digits: &str) -> Option<u32> {
    let padded = digits.bytes().chain(std::iter::repeat(b'0')).take(9);
    (!digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit()))
        .then(|| padded.fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0')))
}

pub(super) fn write_fraction(f: &mut fmt::Formatter<'_>, nanoseconds: u32) -> fmt::Result {
    f.write_str(
        format!(".{nanoseconds:09}")
            .trim_end_matches('0')
            .trim_end_matches('.'),
    )
}
