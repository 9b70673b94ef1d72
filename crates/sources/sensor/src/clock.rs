//! Durations and wall-clock times as devices write them. Instants are microseconds since 1970.

use jiff::Timestamp;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;

pub(crate) const SECOND: f64 = 1e6;
/// Far beyond any recording, and small enough that sums of a few cannot overflow.
pub(crate) const MAX_MICROS: f64 = 2e17;

/// Seconds, `m:s` or `h:m:s`.
pub(crate) fn seconds(text: &str) -> Option<f64> {
    text.split(':')
        .try_fold(0.0, |seconds, part| {
            Some(seconds * 60.0 + part.trim().replace(',', ".").parse::<f64>().ok()?)
        })
        .filter(|seconds| seconds.is_finite())
}

/// The instant of a wall-clock time in the first format that fits. In the hour that repeats when
/// summer time ends, it is the first one that is not before `previous`.
pub(crate) fn instant(
    text: &str,
    formats: &[String],
    zone: &TimeZone,
    previous: i64,
) -> Option<i64> {
    let parsed = formats
        .iter()
        .find_map(|format| strtime::parse(format, text).ok())?;
    if parsed.offset().is_some() {
        return parsed.to_timestamp().ok().map(Timestamp::as_microsecond);
    }
    let candidates = zone.to_ambiguous_timestamp(parsed.to_datetime().ok()?);
    let first = candidates.compatible().ok()?.as_microsecond();
    if first < previous {
        return candidates.later().ok().map(Timestamp::as_microsecond);
    }
    Some(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_repeated_hour_follows_the_reading_before() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let formats = ["%F %R".to_owned()];
        let before = instant("2024-10-27 02:59", &formats, &zone, i64::MIN).unwrap();
        assert_eq!(
            instant("2024-10-27 02:00", &formats, &zone, before),
            Some(before + 60_000_000)
        );
    }
}
