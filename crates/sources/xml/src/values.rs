//! Between the text in a document and typed values.

use vdb_model::{MICROS_PER_DAY, Type, Value, days_from_civil};
use vdb_xml::trim_space;

const MICROS_PER_SECOND: i64 = 1_000_000;
/// Well inside what `numeric` holds.
const MAX_NUMERIC_BYTES: usize = 1000;

/// The value of `text` as `ty`, or `None` if it has none. With `exact`, only a spelling that the
/// type keeps will do: `007` is then no integer, and an empty text is not NULL.
pub fn parse<'t>(text: &'t str, ty: &Type, exact: bool) -> Option<Value<'t>> {
    match ty {
        Type::Text => return Some(Value::text(text)),
        Type::Varchar(length) | Type::Char(length) => {
            let fits = text.trim_end_matches(' ').chars().count() <= *length as usize;
            return fits.then(|| Value::text(text));
        }
        Type::Domain { base, .. } => return parse(text, base, exact),
        _ => {}
    }
    let text = trim_space(text);
    if text.is_empty() {
        return (!exact).then_some(Value::Null);
    }
    match ty {
        Type::Bool => match text {
            "true" => Some(true),
            "false" => Some(false),
            _ if exact => None,
            _ => match text.to_ascii_lowercase().as_str() {
                "1" | "true" | "t" | "yes" | "y" | "on" => Some(true),
                "0" | "false" | "f" | "no" | "n" | "off" => Some(false),
                _ => None,
            },
        }
        .map(Value::Bool),
        Type::Int2 | Type::Int4 | Type::Int8 => {
            let number: i64 = text.parse().ok()?;
            let fits = match ty {
                Type::Int2 => i16::try_from(number).is_ok(),
                Type::Int4 => i32::try_from(number).is_ok(),
                _ => true,
            };
            (fits && (!exact || is_plain_number(text))).then_some(Value::Int(number))
        }
        Type::Numeric(_) if exact && !is_plain_number(text) => None,
        Type::Numeric(_) => Value::parse_decimal(text.as_bytes())
            .or_else(|| is_number(text).then(|| Value::text(text))),
        Type::Float4 => float(text, text.parse::<f32>().ok()?.into()),
        Type::Float8 => float(text, text.parse().ok()?),
        Type::Date => match date(text.as_bytes())? {
            (days, []) => Some(Value::Date(days)),
            _ => None,
        },
        Type::Time => match clock(text.as_bytes(), exact)? {
            (micros, []) => Some(Value::Time(micros)),
            _ => None,
        },
        Type::Timestamp | Type::TimestampTz => {
            timestamp(text.as_bytes(), *ty == Type::TimestampTz, exact).map(Value::Timestamp)
        }
        _ => Some(Value::text(text)),
    }
}

/// Infinity is a value only where it is spelled out, not where digits overflow.
fn float(text: &str, value: f64) -> Option<Value<'static>> {
    (!value.is_infinite() || !is_number(text)).then_some(Value::Float(value))
}

fn all_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

pub(crate) fn is_number(text: &str) -> bool {
    let unsigned = |text| str::strip_prefix(text, ['+', '-']).unwrap_or(text);
    let (mantissa, exponent) = unsigned(text)
        .split_once(['e', 'E'])
        .unwrap_or((unsigned(text), "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let exponent = unsigned(exponent);
    text.len() <= MAX_NUMERIC_BYTES
        && whole.len() + fraction.len() > 0
        && (1..=3).contains(&exponent.len())
        && [whole, fraction, exponent].into_iter().all(all_digits)
}

/// Whether a number is written as programs write numbers, and not as codes like `007`, `+44`,
/// `1.` and `12E3` are.
fn is_plain_number(text: &str) -> bool {
    let bytes = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let whole = bytes
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    let unpadded = whole == 1 || (whole > 1 && bytes[0] != b'0');
    unpadded && text != "-0" && matches!(bytes[whole..], [] | [b'.', b'0'..=b'9', ..])
}

fn number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |sum, digit| {
        digit
            .is_ascii_digit()
            .then(|| sum * 10 + u32::from(digit - b'0'))
    })
}

pub(crate) fn date(bytes: &[u8]) -> Option<(i32, &[u8])> {
    let (head, rest) = bytes.split_at_checked(10)?;
    let year = number(&head[..4]).filter(|&year| year > 0 && head[4] == b'-' && head[7] == b'-')?;
    Some((
        days_from_civil(year as i32, number(&head[5..7])?, number(&head[8..])?)?,
        rest,
    ))
}

/// `hh:mm:ss[.fraction]`, rounded to microseconds.
pub(crate) fn clock(bytes: &[u8], exact: bool) -> Option<(i64, &[u8])> {
    let (head, mut rest) = bytes
        .split_at_checked(8)
        .filter(|(head, _)| head[2] == b':' && head[5] == b':')?;
    let (hours, minutes, seconds) = (
        number(&head[..2])?,
        number(&head[3..5])?,
        number(&head[6..])?,
    );
    let mut micros = i64::from(hours * 3600 + minutes * 60 + seconds) * MICROS_PER_SECOND;
    if let [b'.', fraction @ ..] = rest {
        let count = fraction
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        let kept = count.checked_sub(1)?.min(6) + 1;
        micros += (i64::from(number(&fraction[..kept])?) * 10i64.pow(7 - kept as u32) + 5) / 10;
        rest = &fraction[count..];
    }
    let end_of_day = !exact && micros == MICROS_PER_DAY;
    ((hours < 24 || end_of_day) && minutes < 60 && seconds < 60).then_some((micros, rest))
}

/// The offset from UTC in `Z`, `+09:00`, `+0900` or `+09`, in microseconds.
pub(crate) fn zone(bytes: &[u8]) -> Option<i64> {
    let (sign, hours, minutes) = match *bytes.strip_prefix(b" ").unwrap_or(bytes) {
        [b'Z'] => return Some(0),
        [sign, a, b] => (sign, [a, b], *b"00"),
        [sign, a, b, c, d] | [sign, a, b, b':', c, d] => (sign, [a, b], [c, d]),
        _ => return None,
    };
    let minutes =
        number(&hours).filter(|&h| h < 16)? * 60 + number(&minutes).filter(|&m| m < 60)?;
    let micros = i64::from(minutes) * 60 * MICROS_PER_SECOND;
    match sign {
        b'+' => Some(micros),
        b'-' => Some(-micros),
        _ => None,
    }
}

pub(crate) fn timestamp(bytes: &[u8], zoned: bool, exact: bool) -> Option<i64> {
    let (days, rest) = date(bytes)?;
    let (micros, rest) = match rest {
        [] if !exact => (0, rest),
        [b'T' | b' ', time @ ..] => clock(time, exact)?,
        _ => return None,
    };
    // A time is never given a zone that it lacks, nor stripped of one that it has.
    let offset = if zoned {
        zone(rest)?
    } else {
        rest.is_empty().then_some(0)?
    };
    Some(i64::from(days) * MICROS_PER_DAY + micros - offset)
}

/// `value` as XML Schema spells it; `None` for NULL.
pub(crate) fn format(value: &Value<'_>, ty: &Type) -> Option<String> {
    let text = value.to_text(ty)?;
    Some(match (value, ty.base()) {
        (Value::Timestamp(_), _) => text.replacen(' ', "T", 1).replace("+00", "Z"),
        (Value::Float(_), _) => text.replace("Infinity", "INF"),
        _ => text.into_owned(),
    })
}

/// The types that inference tries, narrowest first.
const INFERRED: [Type; 7] = [
    Type::Int8,
    Type::Numeric(None),
    Type::Bool,
    Type::Date,
    Type::Time,
    Type::Timestamp,
    Type::TimestampTz,
];

/// What the values seen at one place have in common.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Evidence {
    /// A bit for each of [`INFERRED`] that every value fits.
    fitting: u8,
    pub seen: bool,
    /// Whether XML Schema's matching type also reads every value.
    pub standard: bool,
}

impl Default for Evidence {
    fn default() -> Self {
        Self {
            fitting: (1 << INFERRED.len()) - 1,
            seen: false,
            standard: true,
        }
    }
}

impl Evidence {
    /// Whether more values could still change the type.
    #[inline]
    pub fn is_open(self) -> bool {
        self.fitting != 0
    }

    pub fn rule_out_all(&mut self) {
        (self.fitting, self.seen) = (0, true);
    }

    pub fn add(&mut self, text: &str) {
        self.seen = true;
        for (bit, ty) in INFERRED.iter().enumerate() {
            if self.fitting & 1 << bit == 0 {
                continue;
            }
            if parse(text, ty, true).is_none() {
                self.fitting &= !(1 << bit);
                continue;
            }
            // No text fits two of the types, except that an integer is a numeric.
            self.fitting &= if *ty == Type::Int8 { 0b11 } else { 1 << bit };
            self.standard &= match ty {
                Type::Int8 | Type::Bool => true,
                Type::Numeric(_) => text.len() <= 18 && !text.contains(['e', 'E']),
                Type::TimestampTz => {
                    !text.contains(' ') && matches!(text.as_bytes(), [.., b'Z'] | [.., b':', _, _])
                }
                _ => !text.contains(vdb_xml::is_space),
            };
            break;
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.fitting &= other.fitting;
        self.seen |= other.seen;
        self.standard &= other.standard;
    }

    pub fn ty(self) -> Type {
        let narrowest = INFERRED.get(self.fitting.trailing_zeros() as usize);
        narrowest
            .filter(|_| self.seen)
            .cloned()
            .unwrap_or(Type::Text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inferred_type_changes_no_value() {
        for (values, ty) in [
            (&["1", " -20\n"][..], Type::Int8),
            (
                &["1", "2.50", "1.5E-4", "123456789012345678901234"],
                Type::Numeric(None),
            ),
            (&["true", "false"], Type::Bool),
            (&["2024-02-29"], Type::Date),
            (&["23:59:59.5"], Type::Time),
            (
                &["2024-02-29T01:02:03", "2024-02-29 01:02:03.25"],
                Type::Timestamp,
            ),
            (
                &["2024-02-29T01:02:03Z", "2019-07-19 10:36:11 -0700"],
                Type::TimestampTz,
            ),
            (&["2024-02-29T01:02:03Z", "2024-02-29T01:02:03"], Type::Text),
            (&["2024-02-29", "2024-02-29T01:02:03"], Type::Text),
            (&["1", ""], Type::Text),
            (&["1", "true"], Type::Text),
        ] {
            let mut evidence = Evidence::default();
            values.iter().for_each(|value| evidence.add(value));
            assert_eq!(evidence.ty(), ty, "{values:?}");
        }
        for text in [
            "007",
            "+44",
            "1.",
            ".5",
            "-0",
            "12E3",
            "1,5",
            "NaN",
            "2023-02-29",
            "01/02/2024",
            "TRUE",
        ] {
            let mut evidence = Evidence::default();
            evidence.add(text);
            assert_eq!(evidence.ty(), Type::Text, "{text}");
        }
    }

    #[test]
    fn times_round_to_microseconds_and_come_back() {
        let value = parse(
            "1901-12-13T22:45:52.2073437+02:00",
            &Type::TimestampTz,
            true,
        )
        .unwrap();
        assert_eq!(
            format(&value, &Type::TimestampTz).unwrap(),
            "1901-12-13T20:45:52.207344Z"
        );
    }
}
