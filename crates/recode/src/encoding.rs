//! Encodings by name, over the tables of `encoding_rs` and `oem_cp`.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{LazyLock, Mutex, PoisonError};

use encoding_rs as whatwg;
use oem_cp::code_table::DECODING_TABLE_CP_MAP;
use vdb_model::{Error, Result, SqlState};

use crate::page::Page;

/// A mapping between bytes and characters.
#[derive(Clone, Copy)]
pub struct Encoding(pub(crate) Kind);

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Single(&'static Page),
    Multi(&'static whatwg::Encoding),
}

impl Encoding {
    /// UTF-8.
    pub const UTF8: Encoding = Encoding(Kind::Multi(whatwg::UTF_8));

    /// True ISO 8859-1, in which every byte is the character of the same number.
    pub fn bytes_as_chars() -> Encoding {
        Encoding(Kind::Single(Page::get("iso-8859-1", |byte| {
            Some(byte.into())
        })))
    }

    /// Windows-1252, which is what MySQL and the web call latin1.
    pub fn latin1() -> Encoding {
        Encoding::wrap(whatwg::WINDOWS_1252)
    }

    /// The encoding of a web label, a code page number (`cp720`, `ANSI 1256`) or a database's name
    /// for it (`WIN1256`, `utf8mb4`).
    pub fn named(label: &str) -> Result<Encoding> {
        let label = label.trim().to_ascii_lowercase();
        let compact = label.replace(['-', '_', ' '], "");
        let number = ["cp", "windows", "win", "ibm", "dos", "oem", "ansi", ""]
            .iter()
            .find_map(|prefix| compact.strip_prefix(prefix)?.parse().ok());
        let web = |label: &str| {
            whatwg::Encoding::for_label_no_replacement(label.as_bytes()).map(Encoding::wrap)
        };
        match compact.as_str() {
            "iso88591" | "88591" => Some(Encoding::bytes_as_chars()),
            "utf8mb3" | "utf8mb4" | "utf8bom" => Some(Encoding::UTF8),
            "euckr" | "uhc" => web("euc-kr"),
            "eucjp" | "ujis" => web("euc-jp"),
            "koi8r" => web("koi8-r"),
            "koi8u" => web("koi8-u"),
            "macroman" => web("macintosh"),
            "maccyrillic" => web("x-mac-cyrillic"),
            _ if compact.starts_with("8859") => web(&format!("iso{compact}")),
            _ => number.and_then(Encoding::of_code_page).or_else(|| web(&label)).or_else(|| web(&compact)),
        }
        .ok_or_else(|| {
            Error::new(SqlState::INVALID_PARAMETER, format!("unknown encoding \"{label}\""))
                .with_hint("Use a name such as utf-8, windows-1256, cp720, cp864, cp866, koi8-r, iso-8859-6, gbk or shift_jis.")
        })
    }

    /// The encoding of a Windows or DOS code page number.
    pub fn of_code_page(number: u16) -> Option<Encoding> {
        if let Some(table) = DECODING_TABLE_CP_MAP.get(&number) {
            let page = Page::get(&format!("cp{number}"), |byte| {
                table.decode_char_checked(byte)
            });
            return Some(Encoding(Kind::Single(page)));
        }
        if number == 28591 {
            return Some(Encoding::bytes_as_chars());
        }
        codepage::to_encoding_no_replacement(number).map(Encoding::wrap)
    }

    fn wrap(encoding: &'static whatwg::Encoding) -> Encoding {
        if !encoding.is_single_byte() {
            return Encoding(Kind::Multi(encoding));
        }
        let upper = |byte| {
            encoding
                .decode_without_bom_handling_and_without_replacement(&[byte])?
                .chars()
                .next()
        };
        Encoding(Kind::Single(Page::get(
            &encoding.name().to_ascii_lowercase(),
            upper,
        )))
    }

    /// Whether bytes below 128 at the start of a character are ASCII. UTF-16's are not.
    pub fn is_ascii_compatible(self) -> bool {
        match self.0 {
            Kind::Single(_) => true,
            Kind::Multi(encoding) => encoding.is_ascii_compatible(),
        }
    }

    /// Whether every character is one byte.
    pub fn is_single_byte(self) -> bool {
        matches!(self.0, Kind::Single(_))
    }

    /// The `encoding_rs` decoder of an encoding whose characters can span bytes, for streams.
    pub fn multi_byte(self) -> Option<&'static whatwg::Encoding> {
        match self.0 {
            Kind::Single(_) => None,
            Kind::Multi(encoding) => Some(encoding),
        }
    }

    pub(crate) fn is_shaped(self) -> bool {
        matches!(self.0, Kind::Single(page) if page.shaped)
    }

    /// The characters that the encoding's table gives, or `None` if the bytes are not valid in it.
    pub(crate) fn decode(self, bytes: &[u8]) -> Option<String> {
        match self.0 {
            Kind::Single(page) => bytes.iter().map(|&byte| page.char(byte)).collect(),
            Kind::Multi(encoding) => encoding
                .decode_without_bom_handling_and_without_replacement(bytes)
                .map(Into::into),
        }
    }

    /// The bytes of `text`, or the first character that has none.
    pub(crate) fn encode(self, text: &str) -> std::result::Result<Vec<u8>, char> {
        match self.0 {
            Kind::Single(page) => text.chars().map(|c| page.byte(c).ok_or(c)).collect(),
            // encoding_rs only decodes UTF-16.
            Kind::Multi(e) if e == whatwg::UTF_16LE => {
                Ok(text.encode_utf16().flat_map(u16::to_le_bytes).collect())
            }
            Kind::Multi(e) if e == whatwg::UTF_16BE => {
                Ok(text.encode_utf16().flat_map(u16::to_be_bytes).collect())
            }
            Kind::Multi(encoding) => match encoding.encode(text) {
                (bytes, _, false) => Ok(bytes.into_owned()),
                _ => Err(text
                    .chars()
                    .find(|c| encoding.encode(&c.to_string()).2)
                    .unwrap_or(char::REPLACEMENT_CHARACTER)),
            },
        }
    }

    /// Whether `text` can be spelled in one way only. Vendors added some characters to the East
    /// Asian encodings twice, and a shaped page has several bytes for a letter.
    pub(crate) fn spells_once(self, text: &str) -> bool {
        static TWICE: LazyLock<Mutex<HashMap<&str, HashSet<char>>>> = LazyLock::new(Mutex::default);
        match self.0 {
            _ if !self.is_ascii_compatible() => false,
            _ if text.is_ascii() || self == Encoding::UTF8 => true,
            Kind::Single(page) => !page.shaped,
            Kind::Multi(encoding) => {
                let mut cache = TWICE.lock().unwrap_or_else(PoisonError::into_inner);
                let twice = cache
                    .entry(encoding.name())
                    .or_insert_with(|| self.spelled_twice());
                !text.chars().any(|c| twice.contains(&c))
            }
        }
    }

    fn spelled_twice(self) -> HashSet<char> {
        let pairs =
            || (0x81..=0xFE_u8).flat_map(|lead| (0x30..=0xFE_u8).map(move |trail| [lead, trail]));
        let digit_pairs = || pairs().filter(|pair| pair[1].is_ascii_digit());
        let euc_jp = pairs().map(|[a, b]| vec![0x8F, a, b]);
        let gb18030 = digit_pairs()
            .take(40)
            .flat_map(|head| digit_pairs().map(move |tail| [head, tail].concat()));
        let sequences = (0x80..=0xFF)
            .map(|byte| vec![byte])
            .chain(pairs().map(Vec::from))
            .chain(euc_jp)
            .chain(gb18030);
        let mut seen = HashSet::new();
        let single = |text: String| text.chars().next().filter(|c| c.len_utf8() == text.len());
        sequences
            .filter_map(|bytes| single(self.decode(&bytes)?))
            .filter(|&c| !seen.insert(c))
            .collect()
    }
}

impl PartialEq for Encoding {
    fn eq(&self, other: &Encoding) -> bool {
        match (self.0, other.0) {
            (Kind::Single(a), Kind::Single(b)) => std::ptr::eq(a, b),
            (Kind::Multi(a), Kind::Multi(b)) => a == b,
            _ => false,
        }
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Kind::Single(page) => f.write_str(&page.name),
            Kind::Multi(encoding) => f.write_str(&encoding.name().to_ascii_lowercase()),
        }
    }
}

impl fmt::Debug for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_of_every_origin_are_known() {
        for (label, name) in [
            ("CP1256", "windows-1256"),
            ("WIN1256", "windows-1256"),
            ("ANSI 1251", "windows-1251"),
            ("DOS-720", "cp720"),
            ("864", "cp864"),
            ("latin1", "windows-1252"),
            ("ISO_8859_1", "iso-8859-1"),
            ("88596", "iso-8859-6"),
            ("utf8mb4", "utf-8"),
            ("65001", "utf-8"),
            ("cp936", "gbk"),
            ("SJIS", "shift_jis"),
        ] {
            assert_eq!(Encoding::named(label).unwrap().to_string(), name, "{label}");
        }
        assert!(Encoding::named("cp9999").is_err());
    }

    #[test]
    fn characters_with_two_codes_are_known() {
        let japanese = Encoding::named("shift_jis").unwrap();
        assert!(japanese.spells_once("東京"));
        assert!(!japanese.spells_once("㈱"));
    }
}
