//! Access's types and values as PostgreSQL's.

use jetdb::{ColumnType, Value as Stored};
use vdb_model::{Error, Result, SqlState, Type, Value};

/// Access counts days from 1899-12-30.
const DAYS_BEFORE_1970: i64 = 25_569;
const MILLIS_PER_DAY: i64 = 86_400_000;

pub(crate) fn type_of(stored: ColumnType) -> Type {
    match stored {
        ColumnType::Boolean => Type::Bool,
        ColumnType::Byte | ColumnType::Int => Type::Int2,
        ColumnType::Long | ColumnType::ComplexType => Type::Int4,
        ColumnType::BigInt => Type::Int8,
        ColumnType::Money | ColumnType::Numeric => Type::Numeric(None),
        ColumnType::Float => Type::Float4,
        ColumnType::Double => Type::Float8,
        ColumnType::Timestamp | ColumnType::DateTimeExtended => Type::Timestamp,
        ColumnType::Text | ColumnType::Memo => Type::Text,
        ColumnType::Guid => Type::Uuid,
        _ => Type::Bytes,
    }
}

pub(crate) fn value_of(stored: &Stored) -> Result<Value<'_>> {
    Ok(match stored {
        Stored::Null => Value::Null,
        Stored::Bool(truth) => Value::Bool(*truth),
        Stored::Byte(number) => Value::Int((*number).into()),
        Stored::Int(number) => Value::Int((*number).into()),
        Stored::Long(number) => Value::Int((*number).into()),
        Stored::BigInt(number) => Value::Int(*number),
        Stored::Float(number) => Value::Float((*number).into()),
        Stored::Double(number) => Value::Float(*number),
        Stored::Binary(bytes) => Value::Bytes(bytes.into()),
        Stored::Money(text) | Stored::Numeric(text) => {
            Value::parse_decimal(text.as_bytes()).unwrap_or(Value::text(text))
        }
        Stored::Text(text) | Stored::Guid(text) | Stored::DateTimeExtended(text) => {
            Value::text(text)
        }
        Stored::Timestamp(days) => timestamp(*days)?,
        other => {
            return Err(Error::unsupported(format!(
                "cannot read the Access value {other:?}"
            )));
        }
    })
}

/// The fraction is the time of day even before 1899, so -1.25 is 06:00 and not 18:00.
fn timestamp(days: f64) -> Result<Value<'static>> {
    if !(-657_435.0..2_958_466.0).contains(&days) {
        return Err(Error::new(
            SqlState::DATETIME_OVERFLOW,
            format!("day number {days} is outside Access's years 100 to 9999"),
        ));
    }
    let millis = (days.fract().abs() * MILLIS_PER_DAY as f64).round() as i64;
    Ok(Value::Timestamp(
        ((days.trunc() as i64 - DAYS_BEFORE_1970) * MILLIS_PER_DAY + millis) * 1000,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fraction_of_a_negative_day_runs_forwards() {
        let text = |days| {
            timestamp(days)
                .unwrap()
                .to_text(&Type::Timestamp)
                .unwrap()
                .into_owned()
        };
        assert_eq!(text(-1.25), "1899-12-29 06:00:00");
        assert_eq!(text(25_569.75), "1970-01-01 18:00:00");
        assert!(timestamp(f64::NAN).is_err());
    }
}
