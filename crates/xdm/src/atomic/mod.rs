//! Atomic values.

mod cast;
mod datetime;
mod duration;
mod fixed;
pub mod number;
mod types;

use std::fmt;
use std::rc::Rc;

use base64::Engine;
use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, Signed, ToPrimitive, Zero};

pub use datetime::DateTime;
pub use duration::Duration;
pub(crate) use fixed::Fixed;
pub use types::{AtomicType, ListType, SchemaType};

use crate::{QName, Result, Str, err};

/// An atomic value. A variant that several types share carries the exact one.
///
/// Casting is in [`Atomic::cast`] and [`Atomic::parse`].
#[derive(Clone)]
pub enum Atomic {
    Untyped(Str),
    String(Str, AtomicType),
    AnyUri(Str),
    Boolean(bool),
    Integer(i64, AtomicType),
    /// Only for integers outside the range of `i64`.
    BigInteger(Rc<BigInt>, AtomicType),
    /// The digits, and how many of them follow the point: at most 18.
    Decimal(i64, u8),
    BigDecimal(Rc<BigDecimal>),
    Float(f32),
    Double(f64),
    Duration(Duration, AtomicType),
    /// Any date or time type.
    DateTime(DateTime, AtomicType),
    Binary(Rc<[u8]>, AtomicType),
    QName(QName),
}

impl Atomic {
    #[inline]
    pub fn atomic_type(&self) -> AtomicType {
        match self {
            Self::Untyped(_) => AtomicType::UntypedAtomic,
            Self::AnyUri(_) => AtomicType::AnyUri,
            Self::Boolean(_) => AtomicType::Boolean,
            Self::Decimal(..) | Self::BigDecimal(_) => AtomicType::Decimal,
            Self::Float(_) => AtomicType::Float,
            Self::Double(_) => AtomicType::Double,
            Self::QName(_) => AtomicType::QName,
            Self::String(_, ty)
            | Self::Integer(_, ty)
            | Self::BigInteger(_, ty)
            | Self::Duration(_, ty)
            | Self::DateTime(_, ty)
            | Self::Binary(_, ty) => *ty,
        }
    }

    /// The text of a string, an untyped value or a URI.
    #[inline]
    pub fn as_text(&self) -> Option<&Str> {
        match self {
            Self::Untyped(text) | Self::String(text, _) | Self::AnyUri(text) => Some(text),
            _ => None,
        }
    }

    /// The value cast to a string.
    #[inline]
    pub fn to_str(&self) -> Str {
        self.as_text()
            .cloned()
            .unwrap_or_else(|| self.to_string().into())
    }

    #[inline]
    pub fn is_numeric(&self) -> bool {
        matches!(
            self,
            Self::Integer(..)
                | Self::BigInteger(..)
                | Self::Decimal(..)
                | Self::BigDecimal(_)
                | Self::Float(_)
                | Self::Double(_)
        )
    }

    #[inline]
    pub fn is_nan(&self) -> bool {
        match self {
            Self::Float(value) => value.is_nan(),
            Self::Double(value) => value.is_nan(),
            _ => false,
        }
    }

    /// An integer's value, saturated to the range of `i64`.
    #[inline]
    pub fn as_i64(&self) -> Option<i64> {
        match self {
            Self::Integer(value, _) => Some(*value),
            Self::BigInteger(value, _) if value.is_negative() => Some(i64::MIN),
            Self::BigInteger(..) => Some(i64::MAX),
            _ => None,
        }
    }

    /// A number promoted to a double.
    #[inline]
    pub fn as_f64(&self) -> Option<f64> {
        match self {
            Self::Double(value) => Some(*value),
            Self::Integer(value, _) => Some(*value as f64),
            Self::Float(value) => Some(f64::from(*value)),
            Self::Decimal(digits, scale) => Some(fixed::to_f64(*digits, *scale)),
            Self::BigDecimal(value) => Some(number::decimal_to_f64(value)),
            Self::BigInteger(value, _) => value.to_f64(),
            _ => None,
        }
    }

    /// A number rounded to a float.
    pub fn as_f32(&self) -> Option<f32> {
        match self {
            Self::Integer(value, _) => Some(*value as f32),
            Self::Decimal(..) | Self::BigDecimal(_) | Self::BigInteger(..) => {
                self.to_string().parse().ok()
            }
            _ => self.as_f64().map(|value| value as f32),
        }
    }

    /// A finite number's exact value.
    pub fn as_decimal(&self) -> Option<Rc<BigDecimal>> {
        match self {
            Self::Decimal(digits, scale) => {
                Some(Rc::new(BigDecimal::new((*digits).into(), (*scale).into())))
            }
            Self::BigDecimal(value) => Some(value.clone()),
            Self::Integer(value, _) => Some(Rc::new((*value).into())),
            Self::BigInteger(value, _) => Some(Rc::new(BigInt::clone(value).into())),
            _ => BigDecimal::try_from(self.as_f64()?).ok().map(Rc::new),
        }
    }

    /// The effective boolean value.
    #[inline]
    pub fn effective_boolean(&self) -> Result<bool> {
        Ok(match self {
            Self::Boolean(value) => *value,
            Self::Untyped(text) | Self::String(text, _) | Self::AnyUri(text) => !text.is_empty(),
            Self::Integer(value, _) | Self::Decimal(value, _) => *value != 0,
            Self::BigInteger(..) => true,
            Self::BigDecimal(value) => !value.is_zero(),
            Self::Float(value) => *value != 0.0 && !value.is_nan(),
            Self::Double(value) => *value != 0.0 && !value.is_nan(),
            _ => {
                let ty = self.atomic_type();
                return Err(err!(FORG0006, "{ty} has no effective boolean value"));
            }
        })
    }
}

/// The canonical lexical form.
impl fmt::Display for Atomic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Untyped(text) | Self::String(text, _) | Self::AnyUri(text) => f.write_str(text),
            Self::Boolean(value) => write!(f, "{value}"),
            Self::Integer(value, _) => write!(f, "{value}"),
            Self::BigInteger(value, _) => write!(f, "{value}"),
            Self::Decimal(digits, scale) => f.write_str(&fixed::format(*digits, *scale)),
            Self::BigDecimal(value) => f.write_str(&number::format_decimal(value)),
            Self::Float(value) => {
                number::write_floating(f, *value, (1e-6..1e6).contains(&value.abs()))
            }
            Self::Double(value) => {
                number::write_floating(f, *value, (1e-6..1e6).contains(&value.abs()))
            }
            Self::Duration(value, ty) => value.write(f, *ty),
            Self::DateTime(value, ty) => value.write(f, *ty),
            Self::Binary(bytes, AtomicType::HexBinary) => f.write_str(&hex::encode_upper(bytes)),
            Self::Binary(bytes, _) => f.write_str(&base64::prelude::BASE64_STANDARD.encode(bytes)),
            Self::QName(name) => f.write_str(&name.lexical()),
        }
    }
}

impl fmt::Debug for Atomic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({:?})", self.atomic_type(), self.to_str())
    }
}

macro_rules! conversions {
    ($($source:ty => |$value:ident| $atomic:expr,)*) => {$(
        impl From<$source> for Atomic {
            #[inline]
            fn from($value: $source) -> Self {
                $atomic
            }
        }
    )*};
}

conversions! {
    bool => |value| Self::Boolean(value),
    i32 => |value| Self::Integer(value.into(), AtomicType::Integer),
    i64 => |value| Self::Integer(value, AtomicType::Integer),
    usize => |value| Self::Integer(value as i64, AtomicType::Integer),
    f32 => |value| Self::Float(value),
    f64 => |value| Self::Double(value),
    Str => |value| Self::String(value, AtomicType::String),
    &str => |value| Self::String(value.into(), AtomicType::String),
    String => |value| Self::String(value.into(), AtomicType::String),
    QName => |value| Self::QName(value),
    BigDecimal => |value| {
        let (digits, scale) = value.as_bigint_and_scale();
        match (digits.to_i64(), u8::try_from(scale)) {
            (Some(digits), Ok(scale @ ..=fixed::MAX_SCALE)) => Self::Decimal(digits, scale),
            _ => Self::BigDecimal(Rc::new(value)),
        }
    },
    BigInt => |value| match value.to_i64() {
        Some(small) => small.into(),
        None => Self::BigInteger(Rc::new(value), AtomicType::Integer),
    },
}
