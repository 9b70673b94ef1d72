//! Character expansion: character maps, Unicode normalization and escaping.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Write;

use encoding_rs::{Encoding, UTF_8};
use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use vdb_xdm::{Result, err, limits};

use super::Output;
use crate::json;

/// Where text is written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Content,
    Attribute,
    HtmlAttribute,
    Cdata,
    JsonString,
    /// Nothing can be escaped, as in a script.
    Plain,
    /// Nothing is changed at all, as in a name or a comment.
    Verbatim,
}

/// The characters that an encoding has.
enum Repertoire {
    UpTo(char),
    Of(&'static Encoding),
}

pub(super) struct Characters<'a> {
    map: &'a HashMap<char, String>,
    normalize: Option<fn(&str) -> Cow<'_, str>>,
    repertoire: Repertoire,
}

/// The function that puts text into a Unicode normalization form.
pub(crate) fn normalizer(form: &str) -> Option<fn(&str) -> Cow<'_, str>> {
    match form {
        "NFC" => Some(|text| ComposingNormalizerBorrowed::new_nfc().normalize(text)),
        "NFKC" => Some(|text| ComposingNormalizerBorrowed::new_nfkc().normalize(text)),
        "NFD" => Some(|text| DecomposingNormalizerBorrowed::new_nfd().normalize(text)),
        "NFKD" => Some(|text| DecomposingNormalizerBorrowed::new_nfkd().normalize(text)),
        _ => None,
    }
}

impl<'a> Characters<'a> {
    pub fn new(output: &'a Output) -> Result<Self> {
        let repertoire = match output
            .encoding
            .as_deref()
            .map(str::to_ascii_uppercase)
            .as_deref()
        {
            None => Repertoire::UpTo(char::MAX),
            // To `encoding_rs`, as to browsers, these two mean windows-1252.
            Some("US-ASCII" | "ASCII") => Repertoire::UpTo('\u{7F}'),
            Some("ISO-8859-1" | "LATIN1") => Repertoire::UpTo('\u{FF}'),
            Some(label) => match Encoding::for_label_no_replacement(label.as_bytes()) {
                Some(encoding) if encoding.output_encoding() == UTF_8 => {
                    Repertoire::UpTo(char::MAX)
                }
                Some(encoding) => Repertoire::Of(encoding),
                None => return Err(err!(SESU0007, "the encoding {label} is not supported")),
            },
        };
        let normalize = output.normalization.as_deref().map(|form| {
            normalizer(form)
                .ok_or_else(|| err!(SESU0011, "the normalization form {form} is not supported"))
        });
        Ok(Self {
            map: &output.character_map,
            normalize: normalize.transpose()?,
            repertoire,
        })
    }

    fn can_encode(&self, c: char) -> bool {
        match self.repertoire {
            Repertoire::UpTo(last) => c <= last,
            Repertoire::Of(encoding) => !encoding.encode(c.encode_utf8(&mut [0; 4])).2,
        }
    }

    #[inline]
    pub fn write(&self, mut text: &str, place: Place, out: &mut String) -> Result<()> {
        if place == Place::Verbatim {
            return self.escape(text, place, out);
        }
        while !self.map.is_empty()
            && place != Place::Cdata
            && let Some((at, c)) = text.char_indices().find(|(_, c)| self.map.contains_key(c))
        {
            self.write_unmapped(&text[..at], place, out)?;
            limits::push_str(out, &self.map[&c])?;
            text = &text[at + c.len_utf8()..];
        }
        self.write_unmapped(text, place, out)
    }

    #[inline]
    fn write_unmapped(&self, text: &str, place: Place, out: &mut String) -> Result<()> {
        match self.normalize {
            Some(normalize) => self.escape(&normalize(text), place, out),
            None => self.escape(text, place, out),
        }
    }

    fn escape(&self, mut text: &str, place: Place, out: &mut String) -> Result<()> {
        let mut in_cdata = false;
        while !text.is_empty() {
            let plain = if place == Place::Cdata {
                0
            } else {
                plain_length(text)
            };
            limits::push_str(out, &text[..plain])?;
            let Some(c) = text[plain..].chars().next() else {
                break;
            };
            text = &text[plain + c.len_utf8()..];
            let is_attribute = matches!(place, Place::Attribute | Place::HtmlAttribute);
            let needs_reference = !self.can_encode(c)
                || matches!(c, '\r' | '\u{7F}'..='\u{9F}' | '\u{2028}')
                || (is_attribute && c < ' ');
            if place == Place::Cdata
                && (in_cdata == needs_reference || (c == '>' && out.ends_with("]]")))
            {
                out.push_str(if in_cdata { "]]>" } else { "" });
                in_cdata = !needs_reference;
                out.push_str(if in_cdata { "<![CDATA[" } else { "" });
            }
            match (place, c) {
                (Place::JsonString, _) if self.can_encode(c) => json::push_char(out, c),
                (Place::JsonString, _) => json::push_escape(out, c as u32),
                (Place::Plain | Place::Verbatim, _) if self.can_encode(c) => out.push(c),
                (Place::Plain | Place::Verbatim, _) => {
                    return Err(err!(
                        SERE0008,
                        "the output's encoding lacks the character \"{c}\""
                    ));
                }
                _ if needs_reference => drop(write!(out, "&#x{:X};", c as u32)),
                (Place::HtmlAttribute, '&') if text.starts_with('{') => out.push(c),
                (Place::Content | Place::Attribute | Place::HtmlAttribute, '&') => {
                    out.push_str("&amp;")
                }
                (Place::Content | Place::Attribute, '<') => out.push_str("&lt;"),
                (Place::Content | Place::Attribute, '>') => out.push_str("&gt;"),
                (_, '"') if is_attribute => out.push_str("&quot;"),
                _ => out.push(c),
            }
        }
        limits::push_str(out, if in_cdata { "]]>" } else { "" })
    }
}

/// The length of the start of the text that needs no attention anywhere.
#[inline]
fn plain_length(text: &str) -> usize {
    const CHUNK: usize = 16;
    // Without branches, so that the test of a chunk is vectorized.
    let is_special = |b: u8| {
        (b.wrapping_sub(b' ') >= 0x5F)
            | (b == b'<')
            | (b == b'>')
            | (b == b'&')
            | (b == b'"')
            | (b == b'\\')
            | (b == b'/')
    };
    let (chunks, _) = text.as_bytes().as_chunks::<CHUNK>();
    let is_plain =
        |chunk: &&[u8; CHUNK]| !chunk.iter().fold(false, |found, &b| found | is_special(b));
    let skipped = chunks.iter().take_while(is_plain).count() * CHUNK;
    skipped
        + text.as_bytes()[skipped..]
            .iter()
            .take_while(|&&b| !is_special(b))
            .count()
}
