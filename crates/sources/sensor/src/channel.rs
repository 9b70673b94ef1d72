//! From a column's text to a channel's value.

use vdb_model::Value;

use crate::settings::Calibration;
use crate::template::Channel;

/// A number as a quotient. Scaling it before the one division keeps 247 × 0.1 at exactly 24.7.
#[derive(Clone, Copy)]
pub(crate) struct Ratio(f64, f64);

impl Ratio {
    #[inline(always)]
    pub fn parse(text: &[u8], decimal_comma: bool) -> Option<Ratio> {
        const POWERS: [f64; 19] = [
            1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
            1e16, 1e17, 1e18,
        ];
        match Value::parse_decimal(text) {
            Some(Value::Decimal(digits, scale)) if digits.unsigned_abs() < 1 << 53 => {
                Some(Ratio(digits as f64, POWERS[usize::from(scale)]))
            }
            _ => Ratio::parse_unusual(text, decimal_comma),
        }
    }

    fn parse_unusual(text: &[u8], decimal_comma: bool) -> Option<Ratio> {
        let text = std::str::from_utf8(text).ok()?;
        if decimal_comma && text.contains(',') {
            return Ratio::parse(text.replace(',', ".").as_bytes(), false);
        }
        text.parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
            .map(|number| Ratio(number, 1.0))
    }

    fn of(number: f64) -> Ratio {
        Ratio::parse(number.to_string().as_bytes(), false).unwrap_or(Ratio(number, 1.0))
    }

    #[inline]
    pub fn value(self) -> f64 {
        self.0 / self.1
    }

    #[inline]
    fn scaled(self, (scale, offset): (Ratio, Ratio)) -> Ratio {
        let (above, below) = (self.0 * scale.0, self.1 * scale.1);
        Ratio(above * offset.1 + offset.0 * below, below * offset.1)
    }
}

/// A channel as one recording has it.
pub(crate) struct Located<'a> {
    pub channel: &'a Channel,
    pub name: &'a str,
    /// From 0.
    pub column: usize,
    /// The template's scale and offset, then the recording's calibration.
    line: Option<(Ratio, Ratio)>,
}

impl<'a> Located<'a> {
    pub fn new(
        channel: &'a Channel,
        name: &'a str,
        column: usize,
        calibration: Option<Calibration>,
    ) -> Located<'a> {
        let line = |scale: Option<f64>, offset: Option<f64>| {
            scale.or(offset).map(|_| {
                (
                    Ratio::of(scale.unwrap_or(1.0)),
                    Ratio::of(offset.unwrap_or(0.0)),
                )
            })
        };
        let lines = [
            line(channel.scale, channel.offset),
            calibration.and_then(|given| line(given.scale, given.offset)),
        ];
        let compose = |first: (Ratio, Ratio), then: (Ratio, Ratio)| {
            (
                first.0.scaled((then.0, Ratio(0.0, 1.0))),
                first.1.scaled(then),
            )
        };
        Located {
            channel,
            name,
            column,
            line: lines.into_iter().flatten().reduce(compose),
        }
    }

    #[inline(always)]
    pub fn is_missing(&self, text: &[u8]) -> bool {
        text.is_empty()
            || self
                .channel
                .missing
                .iter()
                .any(|marker| marker.as_bytes().eq_ignore_ascii_case(text))
    }

    /// The value, which is NaN if there is none; `None` if the text is not a number.
    #[inline(always)]
    pub fn number(&self, text: &[u8], decimal_comma: bool) -> Option<f64> {
        if self.is_missing(text) {
            return Some(f64::NAN);
        }
        let Some(mut number) = Ratio::parse(text, decimal_comma) else {
            return text.eq_ignore_ascii_case(b"nan").then_some(f64::NAN);
        };
        if self.channel.whole && number.1 != 1.0 {
            return None;
        }
        if let Some((lowest, count)) = self.channel.bits {
            number = Ratio(
                ((number.value() as i64 >> lowest) & ((1 << count) - 1)) as f64,
                1.0,
            );
        }
        if let Some(dividend) = self.channel.inverse {
            number = if number.0 == 0.0 {
                Ratio(f64::NAN, 1.0)
            } else {
                Ratio(dividend * number.1, number.0)
            };
        }
        Some(self.line.map_or(number, |line| number.scaled(line)).value())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimal_scales_are_exact() {
        let channel: Channel = serde_json::from_str(r#"{"scale": 0.1}"#).unwrap();
        assert_eq!(
            Located::new(&channel, "", 0, None).number(b"247", false),
            Some(24.7)
        );
        let calibration = Calibration {
            scale: Some(1.1),
            offset: Some(-0.2),
        };
        assert_eq!(
            Located::new(&channel, "", 0, Some(calibration)).number(b"24,7", true),
            Some(2.517)
        );
        assert_eq!(
            Located::new(&channel, "", 0, None).number(b"24,7", false),
            None
        );
    }
}
