//! Functions on dates, times and durations.

use vdb_xdm::AtomicType;
use vdb_xdm::{Atomic, DateTime, Duration, Result, Sequence, err};

use super::dynamic::offset;
use crate::arguments::{Call, one, optional};
use crate::registry::Table;

pub(super) const TABLE: Table = &[
    ("years-from-duration(duration?) integer?", |c| {
        span(c, |d| (d.months() / 12).into())
    }),
    ("months-from-duration(duration?) integer?", |c| {
        span(c, |d| (d.months() % 12).into())
    }),
    ("days-from-duration(duration?) integer?", |c| {
        span(c, |d| whole(d.nanos(), Duration::DAY))
    }),
    ("hours-from-duration(duration?) integer?", |c| {
        span(c, |d| whole(d.nanos() % Duration::DAY, Duration::HOUR))
    }),
    ("minutes-from-duration(duration?) integer?", |c| {
        span(c, |d| whole(d.nanos() % Duration::HOUR, Duration::MINUTE))
    }),
    ("seconds-from-duration(duration?) decimal?", |c| {
        span(c, |d| in_seconds(d.nanos() % Duration::MINUTE))
    }),
    ("year-from-dateTime(dateTime?) integer?", year),
    ("year-from-date(date?) integer?", year),
    ("month-from-dateTime(dateTime?) integer?", month),
    ("month-from-date(date?) integer?", month),
    ("day-from-dateTime(dateTime?) integer?", day),
    ("day-from-date(date?) integer?", day),
    ("hours-from-dateTime(dateTime?) integer?", hours),
    ("hours-from-time(time?) integer?", hours),
    ("minutes-from-dateTime(dateTime?) integer?", minutes),
    ("minutes-from-time(time?) integer?", minutes),
    ("seconds-from-dateTime(dateTime?) decimal?", seconds),
    ("seconds-from-time(time?) decimal?", seconds),
    (
        "timezone-from-dateTime(dateTime?) dayTimeDuration?",
        timezone,
    ),
    ("timezone-from-date(date?) dayTimeDuration?", timezone),
    ("timezone-from-time(time?) dayTimeDuration?", timezone),
    (
        "adjust-dateTime-to-timezone(dateTime?, [dayTimeDuration?]) dateTime?",
        adjust,
    ),
    (
        "adjust-date-to-timezone(date?, [dayTimeDuration?]) date?",
        adjust,
    ),
    (
        "adjust-time-to-timezone(time?, [dayTimeDuration?]) time?",
        adjust,
    ),
    ("dateTime(date?, time?) dateTime?", combine),
];

fn span(call: &Call<'_>, part: fn(&Duration) -> Atomic) -> Result<Sequence> {
    match call.atomic(0) {
        Some(Atomic::Duration(duration, _)) => one(part(duration)),
        _ => Ok(Sequence::empty()),
    }
}

fn whole(nanos: i128, unit: i128) -> Atomic {
    ((nanos / unit) as i64).into()
}

fn in_seconds(nanos: i128) -> Atomic {
    Atomic::Decimal(nanos as i64, 9)
}

fn moment(call: &Call<'_>, index: usize) -> Option<DateTime> {
    match call.atomic(index)? {
        Atomic::DateTime(moment, _) => Some(*moment),
        _ => None,
    }
}

fn year(call: &mut Call<'_>) -> Result<Sequence> {
    optional(moment(call, 0).map(|m| m.year))
}

fn month(call: &mut Call<'_>) -> Result<Sequence> {
    optional(moment(call, 0).map(|m| i32::from(m.month)))
}

fn day(call: &mut Call<'_>) -> Result<Sequence> {
    optional(moment(call, 0).map(|m| i32::from(m.day)))
}

fn hours(call: &mut Call<'_>) -> Result<Sequence> {
    optional(moment(call, 0).map(|m| i32::from(m.hour)))
}

fn minutes(call: &mut Call<'_>) -> Result<Sequence> {
    optional(moment(call, 0).map(|m| i32::from(m.minute)))
}

fn seconds(call: &mut Call<'_>) -> Result<Sequence> {
    let nanos = |m: DateTime| i128::from(m.second) * Duration::SECOND + i128::from(m.nanosecond);
    optional(moment(call, 0).map(nanos).map(in_seconds))
}

fn timezone(call: &mut Call<'_>) -> Result<Sequence> {
    optional(
        moment(call, 0)
            .and_then(|m| m.timezone)
            .map(offset)
            .transpose()?,
    )
}

fn adjust(call: &mut Call<'_>) -> Result<Sequence> {
    let timezone = match call.atomic(1) {
        Some(given @ Atomic::Duration(duration, _)) => {
            let nanos = duration.nanos();
            if nanos % Duration::MINUTE != 0 || nanos.abs() > 14 * Duration::HOUR {
                return Err(err!(FODT0003, "{given} is not a timezone"));
            }
            Some((nanos / Duration::MINUTE) as i16)
        }
        _ => (!call.has(1)).then(|| call.timezone()),
    };
    let Some(Atomic::DateTime(moment, ty)) = call.atomic(0) else {
        return Ok(Sequence::empty());
    };
    let adjusted = match (moment.timezone, timezone) {
        (Some(_), Some(timezone)) => DateTime::from_instant(moment.instant(0), timezone)?,
        _ => DateTime {
            timezone,
            ..*moment
        },
    };
    one(Atomic::DateTime(
        adjusted.restricted_to(*ty),
        ty.primitive(),
    ))
}

fn combine(call: &mut Call<'_>) -> Result<Sequence> {
    let Some((date, time)) = moment(call, 0).zip(moment(call, 1)) else {
        return Ok(Sequence::empty());
    };
    let timezone = date.timezone.or(time.timezone);
    if time.timezone.is_some() && time.timezone != timezone {
        return Err(err!(
            FORG0008,
            "the date and the time have different timezones"
        ));
    }
    let combined = DateTime {
        year: date.year,
        month: date.month,
        day: date.day,
        timezone,
        ..time
    };
    one(Atomic::DateTime(combined, AtomicType::DateTime))
}
