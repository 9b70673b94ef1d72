//! Code pages of one byte a character.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use vdb_model::CodePage;

use crate::arabic;

/// A single-byte code page whose lower half is ASCII.
pub(crate) struct Page {
    pub name: String,
    /// Whether the page holds Arabic letters in their contextual shapes.
    pub shaped: bool,
    chars: [Option<char>; 256],
    /// In ordinary letters. A lam-alef ligature becomes two of two bytes, which just fit.
    pub plain: CodePage,
    /// The upper half, sorted by character.
    bytes: Vec<(char, u8)>,
}

impl Page {
    /// The page of this name, built once from its upper half.
    pub fn get(name: &str, upper: impl Fn(u8) -> Option<char>) -> &'static Page {
        static PAGES: Mutex<BTreeMap<String, &'static Page>> = Mutex::new(BTreeMap::new());
        let mut pages = PAGES.lock().unwrap_or_else(PoisonError::into_inner);
        pages
            .entry(name.to_owned())
            .or_insert_with(|| Box::leak(Box::new(Page::new(name, upper))))
    }

    fn new(name: &str, upper: impl Fn(u8) -> Option<char>) -> Page {
        let char_of = |byte: u8| {
            if byte.is_ascii() {
                Some(byte.into())
            } else {
                upper(byte)
            }
        };
        let mut bytes: Vec<_> = (0x80..=u8::MAX)
            .filter_map(|byte| Some((upper(byte)?, byte)))
            .collect();
        bytes.sort_unstable();
        Page {
            name: name.to_owned(),
            shaped: bytes.iter().any(|&(c, _)| arabic::is_presentation_form(c)),
            chars: std::array::from_fn(|byte| char_of(byte as u8)),
            plain: CodePage::new(|byte| Some(arabic::unshape(&char_of(byte)?.to_string()))),
            bytes,
        }
    }

    /// The character that the page's table gives, shapes included.
    pub fn char(&self, byte: u8) -> Option<char> {
        self.chars[usize::from(byte)]
    }

    pub fn byte(&self, c: char) -> Option<u8> {
        // True of ASCII, and of nearly all of latin1, which is the usual wrong decoding.
        if let Some(byte) = u8::try_from(c)
            .ok()
            .filter(|&byte| self.char(byte) == Some(c))
        {
            return Some(byte);
        }
        let at = self.bytes.binary_search_by_key(&c, |&(c, _)| c).ok()?;
        Some(self.bytes[at].1)
    }
}
