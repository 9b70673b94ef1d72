//! How a file's bytes spell text: an encoding and an order.

use std::fmt;
use std::str::FromStr;

use vdb_model::{CodePage, Error, Result};

use crate::encoding::{Encoding, Kind};
use crate::{arabic, visual};

/// An encoding, and whether right-to-left text is stored in visual order. Written `cp864 visual`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Charset {
    /// What the bytes mean.
    pub encoding: Encoding,
    /// Whether lines are stored leftmost character first.
    pub visual: bool,
}

impl From<Encoding> for Charset {
    fn from(encoding: Encoding) -> Charset {
        Charset {
            encoding,
            visual: false,
        }
    }
}

/// Splits a trailing `visual` off an option's value.
pub(crate) fn split_visual(spec: &str) -> (String, bool) {
    let spec = spec.to_ascii_lowercase().replace(',', " ");
    let mut words: Vec<&str> = spec.split_whitespace().collect();
    let visual = words.pop_if(|word| *word == "visual").is_some();
    (words.join(" "), visual)
}

impl FromStr for Charset {
    type Err = Error;

    fn from_str(spec: &str) -> Result<Charset> {
        let (label, visual) = split_visual(spec);
        Ok(Charset {
            encoding: Encoding::named(&label)?,
            visual,
        })
    }
}

impl fmt::Display for Charset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}",
            self.encoding,
            if self.visual { " visual" } else { "" }
        )
    }
}

impl Charset {
    /// The text in ordinary letters and logical order, or `None` if the bytes are not valid.
    pub fn decode(self, bytes: &[u8]) -> Option<String> {
        let text = self.encoding.decode(bytes)?;
        Some(match self.visual {
            // The order comes first, while a ligature is still one character.
            true => arabic::unshape(&visual::reorder(&text)),
            false if self.encoding.is_shaped() => arabic::unshape(&text),
            false => text,
        })
    }

    /// As [`Charset::decode`], without allocating for the common encodings.
    #[inline]
    pub fn decode_in<'a>(self, bytes: &'a [u8], scratch: &'a mut Vec<u8>) -> Option<&'a str> {
        match self.encoding.0 {
            Kind::Single(page) if !self.visual => {
                scratch.resize(4 * bytes.len(), 0);
                let len = page.plain.decode(bytes, scratch)?;
                simdutf8::basic::from_utf8(&scratch[..len]).ok()
            }
            _ if !self.visual && self.encoding == Encoding::UTF8 => {
                simdutf8::basic::from_utf8(bytes).ok()
            }
            _ => {
                *scratch = self.decode(bytes)?.into_bytes();
                simdutf8::basic::from_utf8(scratch).ok()
            }
        }
    }

    /// The table that gives what [`Charset::decode`] does, if one byte at a time is enough.
    #[inline]
    pub fn code_page(self) -> Option<&'static CodePage> {
        match self.encoding.0 {
            Kind::Single(page) if !self.visual => Some(&page.plain),
            _ => None,
        }
    }

    /// The bytes of `text`, or the first character that has none.
    pub fn encode(self, text: &str) -> std::result::Result<Vec<u8>, char> {
        let mut text = match self.encoding.0 {
            Kind::Single(page) if page.shaped => {
                arabic::shape(text, |form| page.byte(form).is_some())
            }
            _ => text.to_owned(),
        };
        if self.visual {
            text = visual::reorder(&text);
        }
        self.encoding.encode(&text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(charset: &str, bytes: &[u8]) -> Option<String> {
        let charset: Charset = charset.parse().unwrap();
        let fast = charset
            .decode_in(bytes, &mut vec![0xFF; 200])
            .map(str::to_owned);
        assert_eq!(fast, charset.decode(bytes));
        fast
    }

    #[test]
    fn the_arabic_pages_agree() {
        assert_eq!(
            decode("cp1256", b"\xC7\xE1\xD3\xE1\xC7\xE3").unwrap(),
            "السلام"
        );
        assert_eq!(
            decode("cp720", b"\x9F\xE9\xAB\xE9\x9F\xEA").unwrap(),
            "السلام"
        );
        assert_eq!(decode("cp864", b"\xC7\xE4\xD3\x9E\xEF").unwrap(), "السلام");
        assert_eq!(
            decode("cp864 visual", b"12 \xEF\x9E\xD3\xE4\xC7").unwrap(),
            "السلام 12"
        );
    }

    #[test]
    fn every_byte_decodes_alike_on_both_paths() {
        for charset in [
            "cp720",
            "cp864",
            "cp866",
            "cp1255",
            "iso-8859-6",
            "gbk",
            "utf-8",
        ] {
            for byte in 0..=u8::MAX {
                let text = decode(charset, &[b'a', byte]).unwrap_or_default();
                assert!(!text.chars().any(arabic::is_presentation_form));
            }
        }
        assert_eq!(decode("cp864", b"\xA6"), None);
    }

    #[test]
    fn shaped_text_survives_a_round_trip() {
        for charset in ["cp864", "cp864 visual"] {
            let charset: Charset = charset.parse().unwrap();
            let text = "عبد الله بن علاء الأمين 12";
            assert_eq!(
                charset.decode(&charset.encode(text).unwrap()).unwrap(),
                text
            );
        }
    }
}
