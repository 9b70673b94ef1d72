//! Values on the wire. Numbers and times are read in binary, and all else as text.

use std::fmt::Write;

use bytes::{BufMut, BytesMut};
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;
use vdb_model::{Batch, MICROS_PER_DAY, Result, Type, Value};
use vdb_source_sql::catalog::changed_type;
use vdb_source_sql::net::garbled;

use crate::types::scalar;
use crate::wire::{self, Values};

/// From 1970-01-01 to the server's epoch, 2000-01-01.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * MICROS_PER_DAY;

/// How one column's values are read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Decoder {
    Bool,
    Integer,
    Float,
    Numeric,
    Bytes,
    Date,
    Time,
    Timestamp,
    Text,
}

impl Decoder {
    fn of(ty: &Type) -> Self {
        match ty.base() {
            Type::Bool => Self::Bool,
            Type::Int2 | Type::Int4 | Type::Int8 => Self::Integer,
            Type::Float4 | Type::Float8 => Self::Float,
            Type::Numeric(_) => Self::Numeric,
            Type::Bytes => Self::Bytes,
            Type::Date => Self::Date,
            Type::Time => Self::Time,
            Type::Timestamp | Type::TimestampTz => Self::Timestamp,
            _ => Self::Text,
        }
    }

    #[inline]
    fn push(self, bytes: &[u8], batch: &mut Batch) -> Option<()> {
        let infinity = |low| Value::text(if low { "-infinity" } else { "infinity" });
        match (self, bytes) {
            (Self::Bool, &[truth]) => batch.push(&Value::Bool(truth != 0)),
            (Self::Integer, &[a, b]) => batch.push(&Value::Int(i16::from_be_bytes([a, b]).into())),
            (Self::Integer, &[a, b, c, d]) => {
                batch.push(&Value::Int(i32::from_be_bytes([a, b, c, d]).into()))
            }
            (Self::Integer, _) => {
                batch.push(&Value::Int(i64::from_be_bytes(bytes.try_into().ok()?)))
            }
            (Self::Float, &[a, b, c, d]) => {
                batch.push(&Value::Float(f32::from_be_bytes([a, b, c, d]).into()))
            }
            (Self::Float, _) => {
                batch.push(&Value::Float(f64::from_be_bytes(bytes.try_into().ok()?)))
            }
            (Self::Numeric, _) => match short_numeric(bytes) {
                Some((digits, scale)) => batch.push(&Value::Decimal(digits, scale)),
                None => batch.push_str(&numeric_text(bytes)?),
            },
            (Self::Date, _) => match i32::from_be_bytes(bytes.try_into().ok()?) {
                days @ (i32::MIN | i32::MAX) => batch.push(&infinity(days < 0)),
                days => batch.push(&Value::Date(days.checked_add(EPOCH_DAYS)?)),
            },
            (Self::Time, _) => batch.push(&Value::Time(i64::from_be_bytes(bytes.try_into().ok()?))),
            (Self::Timestamp, _) => match i64::from_be_bytes(bytes.try_into().ok()?) {
                micros @ (i64::MIN | i64::MAX) => batch.push(&infinity(micros < 0)),
                micros => batch.push(
                    &micros
                        .checked_add(EPOCH_MICROS)
                        .map_or_else(|| far_timestamp(micros), Value::Timestamp),
                ),
            },
            (Self::Bytes, _) => batch.push_bytes(bytes),
            _ => return None,
        }
        Some(())
    }
}

/// One of the last thirty years that PostgreSQL can hold, which lie beyond the model's range.
#[cold]
fn far_timestamp(micros: i64) -> Value<'static> {
    let date = Value::Date((micros / MICROS_PER_DAY) as i32 + EPOCH_DAYS);
    let parts = [date, Value::Time(micros % MICROS_PER_DAY)]
        .map(|part| part.to_text(&Type::Text).unwrap_or_default().into_owned());
    Value::text(parts.join(" ") + "+00")
}

/// A numeric's weight, sign, scale, and digits to the base 10,000.
#[inline]
fn numeric_parts(bytes: &[u8]) -> Option<(i32, u16, u16, &[[u8; 2]])> {
    let [_, weight, sign, scale, ref digits @ ..] = *bytes.as_chunks::<2>().0 else {
        return None;
    };
    Some((
        i16::from_be_bytes(weight).into(),
        u16::from_be_bytes(sign),
        u16::from_be_bytes(scale),
        digits,
    ))
}

/// The digits and scale of a finite numeric, if they are few.
#[inline]
fn short_numeric(bytes: &[u8]) -> Option<(i64, u8)> {
    let (
        weight,
        sign @ (0 | 0x4000),
        scale @ ..=18,
        digits @ ([] | [_] | [_, _] | [_, _, _] | [_, _, _, _]),
    ) = numeric_parts(bytes)?
    else {
        return None;
    };
    let number = digits.iter().fold(0, |number, digit| {
        number * 10_000 + u64::from(u16::from_be_bytes(*digit))
    });
    let number = match 4 * (weight + 1 - digits.len() as i32) + i32::from(scale) {
        -1 => number / 10,
        -2 => number / 100,
        -3 => number / 1000,
        zeros => number.checked_mul(10u64.checked_pow(zeros.try_into().ok()?)?)?,
    };
    let number = i64::try_from(number)
        .ok()
        .filter(|&number| number < 10i64.pow(18))?;
    Some((if sign == 0 { number } else { -number }, scale as u8))
}

fn numeric_text(bytes: &[u8]) -> Option<String> {
    let (weight, sign, scale, digits) = numeric_parts(bytes)?;
    let mut text = String::from(match sign {
        0 => "",
        0x4000 => "-",
        0xd000 => return Some("Infinity".into()),
        0xf000 => return Some("-Infinity".into()),
        _ => return Some("NaN".into()),
    });
    let digit = |at: i32| {
        usize::try_from(at)
            .ok()
            .and_then(|at| digits.get(at))
            .map_or(0, |digit| u16::from_be_bytes(*digit))
    };
    write!(text, "{}", digit(weight.min(0))).ok()?;
    (1..=weight)
        .try_for_each(|at| write!(text, "{:04}", digit(at)))
        .ok()?;
    if scale > 0 {
        text.push('.');
        let end = text.len() + usize::from(scale);
        (1..=scale.div_ceil(4))
            .try_for_each(|at| write!(text, "{:04}", digit(weight + i32::from(at))))
            .ok()?;
        text.truncate(end);
    }
    Some(text)
}

/// Reads the rows of one result.
pub struct RowDecoder(Vec<Decoder>);

impl RowDecoder {
    pub fn new(types: &[Type]) -> Self {
        Self(types.iter().map(Decoder::of).collect())
    }

    /// Makes sure, from a RowDescription, that no column has changed to a type with another binary form.
    pub fn check(&self, description: &[u8]) -> Result<()> {
        let differs = |(field, decoder): (wire::Field<'_>, &Decoder)| {
            *decoder != Decoder::Text
                && scalar(field.type_oid, field.modifier)
                    .is_none_or(|ty| Decoder::of(&ty) != *decoder)
        };
        wire::fields(description)
            .zip(&self.0)
            .position(differs)
            .map_or(Ok(()), |at| Err(changed_type(at)))
    }

    /// Pushes a row's values, without ending the row.
    #[inline]
    pub fn push(&self, body: &[u8], batch: &mut Batch) -> Result<()> {
        let mut values = Values::new(body);
        for decoder in &self.0 {
            match (values.next().ok_or_else(garbled)?, decoder) {
                (None, _) => batch.push(&Value::Null),
                (Some(text), Decoder::Text) => batch.push_utf8(text)?,
                (Some(bytes), _) => decoder.push(bytes, batch).ok_or_else(garbled)?,
            }
        }
        Ok(())
    }

    /// Appends a Bind message that asks for the result in the forms that this decodes.
    pub fn bind<'v>(
        &self,
        statement: &str,
        params: impl Iterator<Item = (Value<'v>, &'v Type)> + Clone,
        out: &mut BytesMut,
    ) -> std::io::Result<()> {
        let formats = params
            .clone()
            .map(|(value, _)| i16::from(matches!(value, Value::Bytes(_))));
        let mut text = String::new();
        let write = |(value, ty): (Value<'_>, &Type), out: &mut BytesMut| {
            match &value {
                Value::Null => return Ok(IsNull::Yes),
                Value::Bytes(bytes) => out.put_slice(bytes),
                Value::Text(text) => out.put_slice(text.as_bytes()),
                _ => {
                    text.clear();
                    value.write_text(ty, &mut text);
                    out.put_slice(text.as_bytes());
                }
            }
            Ok(IsNull::No)
        };
        let results = self
            .0
            .iter()
            .map(|decoder| i16::from(*decoder != Decoder::Text));
        frontend::bind("", statement, formats, params, write, results, out)
            .map_err(|_| std::io::Error::other("its values are too large"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numerics_decode_alike_on_both_paths() {
        let numeric = |weight: i16, scale: u16, digits: &[u16]| -> Vec<u8> {
            [&[digits.len() as u16, weight as u16, 0x4000, scale], digits]
                .concat()
                .into_iter()
                .flat_map(u16::to_be_bytes)
                .collect()
        };
        for (bytes, text) in [
            (numeric(1, 2, &[12, 3456, 7800]), "-123456.78"),
            (numeric(-2, 7, &[50]), "-0.0000005"),
            (numeric(2, 1, &[1]), "-100000000.0"),
        ] {
            assert_eq!(numeric_text(&bytes).unwrap(), text);
            let (digits, scale) = short_numeric(&bytes).unwrap();
            assert_eq!(
                Value::Decimal(digits, scale)
                    .to_text(&Type::Numeric(None))
                    .unwrap(),
                text
            );
        }
    }
}
