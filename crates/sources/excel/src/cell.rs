//! What a cell holds, as a value.

use calamine::{Data, ExcelDateTime};
use vdb_model::{MICROS_PER_DAY, Value, days_from_civil};
use vdb_source_grid::{Order, parse_moment};

/// A row, a column and a value.
pub(crate) type Cell = (u32, u32, Value<'static>);

/// The width of a format such as `00000`, which shows a number as a code.
pub(crate) fn padding_of(format: &[u8]) -> Option<usize> {
    (format.len() > 1 && format.iter().all(|&byte| byte == b'0')).then_some(format.len())
}

/// `padding` is what [`padding_of`] gives for the cell's format.
pub(crate) fn value(data: Data, padding: Option<usize>) -> Value<'static> {
    match data {
        Data::Empty => Value::Null,
        Data::Bool(truth) => Value::Bool(truth),
        Data::Int(whole) => value(Data::Float(whole as f64), padding),
        Data::Float(number) => match padding {
            Some(width) if number.fract() == 0.0 && number >= 0.0 => {
                Value::text(format!("{number:0width$}"))
            }
            _ => {
                Value::parse_decimal(number.to_string().as_bytes()).unwrap_or(Value::Float(number))
            }
        },
        Data::String(text) if text.trim().is_empty() => Value::Null,
        Data::String(text) if text.trim().len() == text.len() => Value::text(text),
        Data::String(text) => Value::text(text.trim().to_owned()),
        Data::DateTime(serial) => moment(&serial).unwrap_or(Value::Float(serial.as_f64())),
        Data::DateTimeIso(text) => match parse_moment(&text, Order::DayFirst, 2000) {
            Some(spelling) if !spelling.zoned => date_if_midnight(spelling.value),
            _ => Value::text(text),
        },
        Data::DurationIso(text) => {
            duration(&text).map_or_else(|| Value::text(text), time_or_interval)
        }
        Data::Error(error) => Value::text(error.to_string()),
    }
}

fn moment(serial: &ExcelDateTime) -> Option<Value<'static>> {
    let days = serial.as_f64();
    // A serial number is exact to about a millisecond.
    let micros = ((days * 86_400_000.0).round() as i64).checked_mul(1000)?;
    if serial.is_duration() {
        return Some(Value::Interval(micros));
    }
    if days < 1.0 {
        return Some(time_or_interval(micros));
    }
    let (year, month, day, hour, minute, second, milli) = serial.to_ymd_hms_milli();
    let seconds = i64::from(days_from_civil(year.into(), month.into(), day.into())?) * 86_400
        + i64::from(hour) * 3600
        + i64::from(minute) * 60
        + i64::from(second);
    Some(date_if_midnight(Value::Timestamp(
        (seconds * 1000 + i64::from(milli)) * 1000,
    )))
}

fn date_if_midnight(value: Value<'static>) -> Value<'static> {
    match value {
        Value::Timestamp(micros) if micros % MICROS_PER_DAY == 0 => {
            Value::Date((micros / MICROS_PER_DAY) as i32)
        }
        other => other,
    }
}

fn time_or_interval(micros: i64) -> Value<'static> {
    if (0..MICROS_PER_DAY).contains(&micros) {
        Value::Time(micros)
    } else {
        Value::Interval(micros)
    }
}

/// OpenDocument writes a time as `PT13H30M00S`.
fn duration(text: &str) -> Option<i64> {
    text.parse::<jiff::SignedDuration>()
        .ok()?
        .as_micros()
        .try_into()
        .ok()
}
