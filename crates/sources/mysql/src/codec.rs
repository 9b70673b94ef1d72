//! Values in the binary protocol.

use mysql_common::constants::ColumnType::{self, *};
use vdb_model::{Batch, Error, MICROS_PER_DAY, Result, Type, Value, days_from_civil};
use vdb_source_sql::catalog::changed_type;
use vdb_source_sql::fit;
use vdb_source_sql::net::garbled;

use crate::wire::{Fields, put_string};

const UNSIGNED_FLAG: u16 = 32;
const BINARY_CHARSET: u16 = 63;
/// Marks a parameter's type as unsigned.
const UNSIGNED_PARAMETER: u8 = 0x80;

/// The fixed part that ends a column's definition.
pub struct Definition {
    kind: ColumnType,
    length: u32,
    unsigned: bool,
    pub binary: bool,
    scale: u8,
}

impl Definition {
    pub fn parse(packet: &[u8]) -> Result<Self> {
        let &[c0, c1, l0, l1, l2, l3, kind, f0, f1, scale, _, _] =
            packet.last_chunk().ok_or_else(garbled)?;
        Ok(Self {
            kind: ColumnType::try_from(kind).unwrap_or(MYSQL_TYPE_BLOB),
            length: u32::from_le_bytes([l0, l1, l2, l3]),
            unsigned: u16::from_le_bytes([f0, f1]) & UNSIGNED_FLAG != 0,
            binary: u16::from_le_bytes([c0, c1]) == BINARY_CHARSET,
            scale,
        })
    }

    pub fn name(packet: &[u8]) -> Result<String> {
        let mut fields = Fields(packet);
        let name = std::iter::from_fn(|| fields.string())
            .nth(4)
            .ok_or_else(garbled)?;
        Ok(String::from_utf8_lossy(name).into_owned())
    }

    /// A declared type that holds the column's values, and whether they are characters.
    pub fn declared(&self) -> (String, bool) {
        let sign = if self.unsigned { " unsigned" } else { "" };
        let name = match self.kind {
            MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG => {
                format!("int{sign}")
            }
            MYSQL_TYPE_LONGLONG => format!("bigint{sign}"),
            MYSQL_TYPE_NEWDECIMAL | MYSQL_TYPE_DECIMAL => format!(
                "decimal({},{})",
                self.length.clamp(self.scale.into(), 65),
                self.scale
            ),
            MYSQL_TYPE_YEAR => "year".into(),
            // A computed float may carry a scale, to which comparisons with it are cut.
            MYSQL_TYPE_FLOAT => if self.scale < 31 {
                "float(0,0)"
            } else {
                "float"
            }
            .into(),
            MYSQL_TYPE_DOUBLE => if self.scale < 31 {
                "double(0,0)"
            } else {
                "double"
            }
            .into(),
            MYSQL_TYPE_BIT => format!("bit({})", self.length),
            MYSQL_TYPE_DATE => "date".into(),
            MYSQL_TYPE_DATETIME => "datetime(6)".into(),
            MYSQL_TYPE_TIMESTAMP => "timestamp(6)".into(),
            MYSQL_TYPE_TIME => "time(6)".into(),
            MYSQL_TYPE_JSON => "json".into(),
            MYSQL_TYPE_GEOMETRY => "geometry".into(),
            _ if self.binary && self.kind != MYSQL_TYPE_NULL => "longblob".into(),
            _ => return ("longtext".into(), true),
        };
        (name, false)
    }
}

/// How one column's values are read.
#[derive(Clone, Copy)]
enum Decoder {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
    Decimal,
    /// A sum of integers, which arrives as a decimal.
    Integer,
    Date,
    Timestamp,
    Time,
    Bit(u32),
    Text,
    Bytes,
}

/// Reads the rows of one result.
pub struct RowDecoder<'a> {
    types: &'a [Type],
    decoders: Vec<Decoder>,
    /// May exceed the number of types.
    columns: usize,
}

impl<'a> RowDecoder<'a> {
    pub fn new(types: &'a [Type]) -> Self {
        Self {
            types,
            decoders: Vec::with_capacity(types.len()),
            columns: 0,
        }
    }

    /// Takes the next column's definition.
    pub fn define(&mut self, packet: &[u8]) -> Result<()> {
        self.columns += 1;
        let Some(ty) = self.types.get(self.columns - 1) else {
            return Ok(());
        };
        let definition = Definition::parse(packet)?;
        let integer = |signed, unsigned| {
            ty.is_exact_number().then_some(if definition.unsigned {
                unsigned
            } else {
                signed
            })
        };
        let decoder = match definition.kind {
            MYSQL_TYPE_TINY => integer(Decoder::I8, Decoder::U8),
            MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR => integer(Decoder::I16, Decoder::U16),
            MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG => integer(Decoder::I32, Decoder::U32),
            MYSQL_TYPE_LONGLONG => integer(Decoder::I64, Decoder::U64),
            MYSQL_TYPE_FLOAT => ty.is_float().then_some(Decoder::F32),
            MYSQL_TYPE_DOUBLE => ty.is_float().then_some(Decoder::F64),
            MYSQL_TYPE_NEWDECIMAL | MYSQL_TYPE_DECIMAL if ty.is_integer() => Some(Decoder::Integer),
            MYSQL_TYPE_NEWDECIMAL | MYSQL_TYPE_DECIMAL => {
                ty.is_exact_number().then_some(Decoder::Decimal)
            }
            MYSQL_TYPE_DATE | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => match ty {
                Type::Date => Some(Decoder::Date),
                Type::Timestamp | Type::TimestampTz => Some(Decoder::Timestamp),
                _ => None,
            },
            MYSQL_TYPE_TIME => (*ty == Type::Interval).then_some(Decoder::Time),
            _ => Some(match *ty {
                Type::Bit(width) => Decoder::Bit(width),
                Type::Bytes => Decoder::Bytes,
                _ => Decoder::Text,
            }),
        };
        self.decoders
            .push(decoder.ok_or_else(|| changed_type(self.decoders.len()))?);
        Ok(())
    }

    /// Pushes a row's values, without ending the row.
    #[inline]
    pub fn push(&self, packet: &[u8], batch: &mut Batch) -> Result<()> {
        let mut fields = Fields(packet);
        // A zero byte, then a bit for each NULL, starting at the third.
        let nulls = fields
            .bytes(1 + (self.columns + 9) / 8)
            .filter(|_| self.decoders.len() == self.types.len())
            .ok_or_else(garbled)?;
        for (at, decoder) in self.decoders.iter().enumerate() {
            if nulls[1 + (at + 2) / 8] >> ((at + 2) % 8) & 1 == 1 {
                batch.push(&Value::Null);
            } else if let Decoder::Text = decoder {
                batch.push_utf8(fields.string().ok_or_else(garbled)?)?;
            } else {
                decoder.push(&mut fields, batch).ok_or_else(garbled)?;
            }
        }
        Ok(())
    }
}

impl Decoder {
    #[inline]
    fn push(self, fields: &mut Fields<'_>, batch: &mut Batch) -> Option<()> {
        match self {
            Self::I8 => batch.push(&Value::Int(i8::from_le_bytes(fields.array()?).into())),
            Self::U8 => batch.push(&Value::Int(u8::from_le_bytes(fields.array()?).into())),
            Self::I16 => batch.push(&Value::Int(i16::from_le_bytes(fields.array()?).into())),
            Self::U16 => batch.push(&Value::Int(u16::from_le_bytes(fields.array()?).into())),
            Self::I32 => batch.push(&Value::Int(i32::from_le_bytes(fields.array()?).into())),
            Self::U32 => batch.push(&Value::Int(u32::from_le_bytes(fields.array()?).into())),
            Self::I64 => batch.push(&Value::Int(i64::from_le_bytes(fields.array()?))),
            Self::U64 => {
                let number = u64::from_le_bytes(fields.array()?);
                batch.push(
                    &i64::try_from(number)
                        .map_or_else(|_| Value::text(number.to_string()), Value::Int),
                );
            }
            Self::F32 => batch.push(&Value::Float(f32::from_le_bytes(fields.array()?).into())),
            Self::F64 => batch.push(&Value::Float(f64::from_le_bytes(fields.array()?))),
            Self::Decimal | Self::Integer => {
                let text = fields.string()?;
                match (Value::parse_decimal(text), self) {
                    (Some(Value::Decimal(number, 0)), Self::Integer) => {
                        batch.push(&Value::Int(number))
                    }
                    (Some(number), Self::Decimal) => batch.push(&number),
                    _ => batch.push_utf8(text).ok()?,
                }
            }
            Self::Date => batch.push(&day(fields.string()?).map_or(Value::Null, Value::Date)),
            Self::Timestamp => {
                let bytes = fields.string()?;
                let moment =
                    day(bytes).map(|days| i64::from(days) * MICROS_PER_DAY + clock(&bytes[4..]));
                batch.push(&moment.map_or(Value::Null, Value::Timestamp));
            }
            Self::Time => batch.push(&Value::Interval(match *fields.string()? {
                [negative, a, b, ref rest @ ..] => {
                    let span = i64::from(u16::from_le_bytes([a, b])) * MICROS_PER_DAY
                        + clock(rest.get(2..)?);
                    if negative == 0 { span } else { -span }
                }
                _ => 0,
            })),
            Self::Bit(width) => {
                let bits = fields
                    .string()?
                    .iter()
                    .fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                batch.push_str(&format!("{bits:0width$b}", width = width as usize));
            }
            Self::Text | Self::Bytes => batch.push_bytes(fields.string()?),
        }
        Some(())
    }
}

/// `None` for a date with a zero part, or a day that its month lacks.
#[inline]
fn day(bytes: &[u8]) -> Option<i32> {
    let &[y0, y1, month, day] = bytes.first_chunk()?;
    let year = Some(u16::from_le_bytes([y0, y1])).filter(|&year| year > 0)?;
    days_from_civil(year.into(), month.into(), day.into())
}

#[inline]
fn clock(bytes: &[u8]) -> i64 {
    let [hours, minutes, seconds, ref rest @ ..] = *bytes else {
        return 0;
    };
    let micros = rest
        .first_chunk()
        .map_or(0, |micros| u32::from_le_bytes(*micros));
    (i64::from(hours) * 3600 + i64::from(minutes) * 60 + i64::from(seconds)) * 1_000_000
        + i64::from(micros)
}

/// The two bytes that announce a parameter of this type.
pub fn parameter_type(ty: &Type) -> [u8; 2] {
    let kind = match ty {
        Type::Int2 | Type::Int4 | Type::Int8 => MYSQL_TYPE_LONGLONG,
        Type::Bit(_) => return [MYSQL_TYPE_LONGLONG as u8, UNSIGNED_PARAMETER],
        Type::Float4 | Type::Float8 => MYSQL_TYPE_DOUBLE,
        Type::Numeric(_) => MYSQL_TYPE_NEWDECIMAL,
        Type::Date => MYSQL_TYPE_DATE,
        Type::Timestamp | Type::TimestampTz => MYSQL_TYPE_DATETIME,
        Type::Interval => MYSQL_TYPE_TIME,
        Type::Bytes => MYSQL_TYPE_BLOB,
        _ => MYSQL_TYPE_VAR_STRING,
    };
    [kind as u8, 0]
}

/// Appends a parameter's value, which is not NULL. `scratch` is for reuse.
pub fn put_value(
    value: &Value<'_>,
    ty: &Type,
    scratch: &mut String,
    out: &mut Vec<u8>,
) -> Result<()> {
    match (ty, value) {
        (Type::Int2 | Type::Int4 | Type::Int8, Value::Int(number) | Value::Decimal(number, 0)) => {
            out.extend(number.to_le_bytes())
        }
        (Type::Float4 | Type::Float8, Value::Float(number)) => out.extend(number.to_le_bytes()),
        (Type::Bit(_), Value::Text(bits)) => out.extend(
            u64::from_str_radix(bits, 2)
                .map_err(|_| fit::unfit(value, ty))?
                .to_le_bytes(),
        ),
        (Type::Date, &Value::Date(days)) => {
            let (year, month, day) = Value::civil(days);
            out.extend([4, year as u8, (year >> 8) as u8, month as u8, day as u8]);
        }
        (Type::Timestamp | Type::TimestampTz, &Value::Timestamp(micros)) => {
            let [year, month, day, hour, minute, second, micros] = fit::moment_fields(micros);
            out.extend(
                [11, year, year >> 8, month, day, hour, minute, second].map(|field| field as u8),
            );
            out.extend(micros.to_le_bytes());
        }
        (Type::Interval, &Value::Interval(span)) => {
            let [.., hour, minute, second, micros] = fit::moment_fields(span.abs());
            out.extend([12, u8::from(span < 0)]);
            out.extend(((span.abs() / MICROS_PER_DAY) as u32).to_le_bytes());
            out.extend([hour, minute, second].map(|field| field as u8));
            out.extend(micros.to_le_bytes());
        }
        (Type::Bytes, Value::Bytes(bytes)) => put_string(bytes, out),
        (Type::Numeric(_), Value::Int(_) | Value::Decimal(..)) => {
            scratch.clear();
            value.write_text(ty, scratch);
            put_string(scratch.as_bytes(), out);
        }
        (_, Value::Text(text))
            if matches!(ty, Type::Numeric(_))
                || parameter_type(ty) == parameter_type(&Type::Text) =>
        {
            put_string(text.as_bytes(), out);
        }
        _ => {
            return Err(Error::internal(format!(
                "a value of the wrong kind was given for type {ty}"
            )));
        }
    }
    Ok(())
}

/// Appends what follows the statement's number in a request to execute it once.
pub fn put_execution<'v>(
    params: impl ExactSizeIterator<Item = (Value<'v>, &'v Type)> + Clone,
    out: &mut Vec<u8>,
) -> Result<()> {
    // No cursor, and one iteration.
    out.extend([0, 1, 0, 0, 0]);
    if params.len() == 0 {
        return Ok(());
    }
    let nulls = out.len();
    out.resize(nulls + params.len().div_ceil(8), 0);
    // The types follow.
    out.push(1);
    out.extend(params.clone().flat_map(|(_, ty)| parameter_type(ty)));
    let mut scratch = String::new();
    for (at, (value, ty)) in params.enumerate() {
        match value {
            Value::Null => out[nulls + at / 8] |= 1 << (at % 8),
            _ => put_value(&value, ty, &mut scratch, out)?,
        }
    }
    Ok(())
}
