//! Undoing a wrong decoding, and redoing it.

use std::fmt;
use std::str::FromStr;

use vdb_model::{Error, Result, SqlState};

use crate::charset::{Charset, split_visual};
use crate::encoding::Encoding;

/// Text whose bytes are really in one charset, and were decoded as another.
///
/// Written as the `stored_as` option takes it: `<really> [read as <encoding>] [visual]`, or `visual`
/// alone. The wrong decoding is latin1 (Windows-1252) unless it is named.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Repair {
    /// The encoding that was wrongly applied.
    pub read_as: Encoding,
    /// What the bytes really are.
    pub really: Charset,
}

impl FromStr for Repair {
    type Err = Error;

    fn from_str(spec: &str) -> Result<Repair> {
        let (spec, visual) = split_visual(spec);
        let (encoding, read_as) = match spec.split_once(" read as ") {
            Some((really, read_as)) => (Encoding::named(really)?, Encoding::named(read_as)?),
            None if spec.is_empty() && visual => (Encoding::UTF8, Encoding::UTF8),
            None => (Encoding::named(&spec)?, Encoding::latin1()),
        };
        Ok(Repair {
            read_as,
            really: Charset { encoding, visual },
        })
    }
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Charset { encoding, visual } = self.really;
        if visual && encoding == Encoding::UTF8 && self.read_as == Encoding::UTF8 {
            return f.write_str("visual");
        }
        write!(f, "{encoding}")?;
        if self.read_as != Encoding::latin1() {
            write!(f, " read as {}", self.read_as)?;
        }
        f.write_str(if visual { " visual" } else { "" })
    }
}

impl Repair {
    /// The text that was meant.
    pub fn apply(self, garbled: &str) -> Result<String> {
        if self.leaves_alone(garbled) {
            return Ok(garbled.to_owned());
        }
        let bytes = self
            .read_as
            .encode(garbled)
            .map_err(|c| self.not_read_as(garbled, c))?;
        self.decode(garbled, &bytes)
    }

    /// Whether `text` is the same stored and repaired, as ASCII nearly always is.
    pub fn leaves_alone(self, text: &str) -> bool {
        text.is_ascii()
            && self.read_as.is_ascii_compatible()
            && self.really.encoding.is_ascii_compatible()
    }

    fn decode(self, garbled: &str, bytes: &[u8]) -> Result<String> {
        self.really
            .decode(bytes)
            .filter(|text| !text.contains('\0'))
            .ok_or_else(|| {
                cannot_repair(garbled)
                    .with_detail(format!(
                        "Its bytes in {} are not text in {}.",
                        self.read_as, self.really.encoding
                    ))
                    .with_hint("vdb_suggest_encoding ranks the likely repairs of a column.")
            })
    }

    fn not_read_as(self, garbled: &str, c: char) -> Error {
        if c == char::REPLACEMENT_CHARACTER {
            return cannot_repair(garbled)
                .with_detail(
                    "It holds U+FFFD, which a decoder wrote in place of bytes that it dropped.",
                )
                .with_hint("Read the original data again with the right encoding.");
        }
        cannot_repair(garbled)
            .with_detail(format!("It holds \"{c}\" (U+{:04X}), which no decoding as {} gives.", u32::from(c), self.read_as))
            .with_hint("The value may be right already. vdb_suggest_encoding ranks the likely repairs of a column.")
    }

    /// What to store so that [`Repair::apply`] gives `text` back.
    pub fn undo(self, text: &str) -> Result<String> {
        let refuse = |why: String| {
            Error::new(SqlState::UNTRANSLATABLE, format!("cannot store \"{}\" as {self}", excerpt(text)))
                .with_detail(why)
                .with_hint("Change the value, or convert the column at its source and drop the option stored_as.")
        };
        let really = self.really.encoding;
        let bytes = self
            .really
            .encode(text)
            .map_err(|c| refuse(format!("{really} has no \"{c}\" (U+{:04X}).", u32::from(c))))?;
        self.read_as
            .decode(&bytes)
            .filter(|stored| self.apply(stored).is_ok_and(|again| again == text))
            .ok_or_else(|| refuse("It would not be read back the same.".to_owned()))
    }

    /// Whether [`Repair::undo`] gives the only stored value that means `text`, so that a source can
    /// be asked for it.
    pub fn is_stored_once(self, text: &str) -> bool {
        self.really.encoding.spells_once(text) && (!self.really.visual || text.is_ascii())
    }

    /// Whether that holds for every text, so that stored values are equal when repaired ones are.
    pub fn is_one_to_one(self) -> bool {
        let really = self.really.encoding;
        !self.really.visual
            && (really == Encoding::UTF8 || really.is_single_byte() && !really.is_shaped())
    }

    /// Whether a text has as many characters stored as repaired.
    pub fn keeps_length(self) -> bool {
        self.is_one_to_one()
            && self.read_as.is_single_byte()
            && self.really.encoding.is_single_byte()
    }

    /// Whether the stored form of a text is the stored forms of its characters in turn, each told
    /// from the others wherever it stands. A pattern can then be matched piece by piece.
    pub fn keeps_substrings(self) -> bool {
        self.is_one_to_one() && self.read_as.is_single_byte()
    }
}

fn cannot_repair(garbled: &str) -> Error {
    Error::new(
        SqlState::UNTRANSLATABLE,
        format!("cannot repair \"{}\"", excerpt(garbled)),
    )
}

fn excerpt(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// Undoes the decoding of `value` as `read_as`, when its bytes were `really` something else.
///
/// Programs disagree on whether latin1 is ISO 8859-1 or Windows-1252. The two never give the same
/// character for different bytes, so either name undoes both.
pub fn recode(value: &str, read_as: Encoding, really: Charset) -> Result<String> {
    let repair = Repair { read_as, really };
    let (iso, windows) = (Encoding::bytes_as_chars(), Encoding::latin1());
    if read_as != iso && read_as != windows {
        return repair.apply(value);
    }
    let byte = |c: char| {
        u8::try_from(c).or_else(|_| {
            windows
                .encode(c.encode_utf8(&mut [0; 4]))
                .map(|bytes| bytes[0])
        })
    };
    let bytes: Vec<u8> = value
        .chars()
        .map(byte)
        .collect::<std::result::Result<_, _>>()
        .map_err(|c| repair.not_read_as(value, c))?;
    repair.decode(value, &bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recoded(value: &str, read_as: &str, really: &str) -> Option<String> {
        recode(
            value,
            Encoding::named(read_as).unwrap(),
            really.parse().unwrap(),
        )
        .ok()
    }

    #[test]
    fn a_wrong_decoding_is_undone() {
        assert_eq!(
            recoded("ÇáÓáÇã", "windows-1252", "windows-1256").unwrap(),
            "السلام"
        );
        assert_eq!(recoded("ƒΘ½ΘƒΩ", "cp437", "cp720").unwrap(), "السلام");
        assert_eq!(recoded("РњРѕСЃРєРІР°", "cp1251", "utf8").unwrap(), "Москва");
        assert_eq!(recoded("â‚¬", "iso-8859-1", "utf8").unwrap(), "€");
        assert_eq!(recoded("â\u{82}¬", "latin1", "utf8").unwrap(), "€");
    }

    #[test]
    fn what_cannot_be_undone_is_an_error() {
        assert_eq!(recoded("Ç\u{FFFD}", "latin1", "cp1256"), None);
        assert_eq!(recoded("السلام", "latin1", "cp1256"), None);
        assert_eq!(recoded("café", "latin1", "utf8"), None);
    }

    #[test]
    fn a_repair_is_redone_for_writes() {
        for spec in [
            "windows-1256",
            "utf-8",
            "cp720 read as cp437",
            "cp864 visual",
            "visual",
        ] {
            let repair: Repair = spec.parse().unwrap();
            assert_eq!(repair.to_string(), spec);
            let stored = repair.undo("شارع السلام 12").unwrap();
            assert_ne!(stored, "شارع السلام 12");
            assert_eq!(repair.apply(&stored).unwrap(), "شارع السلام 12");
        }
        assert!("cp1256".parse::<Repair>().unwrap().undo("Москва").is_err());
    }
}
