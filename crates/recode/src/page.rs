//! Code pages of one byte a character.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use crate::arabic;

/// A byte's text, padded so that it is copied with one fixed-size store.
#[derive(Clone, Copy, Default)]
#[repr(align(8))]
struct Glyph {
    utf8: [u8; 4],
    /// Zero where the page leaves the byte undefined.
    len: u8,
}

/// A single-byte code page whose lower half is ASCII.
pub(crate) struct Page {
    pub name: String,
    /// Whether the page holds Arabic letters in their contextual shapes.
    pub shaped: bool,
    chars: [Option<char>; 256],
    glyphs: [Glyph; 256],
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
        let mut page = Page {
            name: name.to_owned(),
            shaped: false,
            chars: [None; 256],
            glyphs: [Glyph::default(); 256],
            bytes: Vec::new(),
        };
        for byte in 0..=u8::MAX {
            let Some(c) = (if byte.is_ascii() {
                Some(byte.into())
            } else {
                upper(byte)
            }) else {
                continue;
            };
            page.chars[usize::from(byte)] = Some(c);
            page.shaped |= arabic::is_presentation_form(c);
            // A lam-alef ligature becomes two letters of two bytes, which just fit.
            let plain = arabic::unshape(&c.to_string());
            let glyph = &mut page.glyphs[usize::from(byte)];
            glyph.utf8[..plain.len()].copy_from_slice(plain.as_bytes());
            glyph.len = plain.len() as u8;
            if !byte.is_ascii() {
                page.bytes.push((c, byte));
            }
        }
        page.bytes.sort_unstable();
        page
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

    /// `bytes` in ordinary letters, or `None` if one is undefined.
    #[inline]
    pub fn decode<'a>(&self, bytes: &[u8], scratch: &'a mut Vec<u8>) -> Option<&'a str> {
        /// Safe code must check the result, and simdutf8 is fast only on whole blocks.
        const BLOCK: usize = 64;
        let room = 4 * bytes.len() + BLOCK;
        if scratch.len() < room {
            scratch.resize(room, 0);
        }
        let out = scratch.as_mut_slice();
        let (mut end, mut defined) = (0, true);
        for &byte in bytes {
            let glyph = &self.glyphs[usize::from(byte)];
            out[end..end + 4].copy_from_slice(&glyph.utf8);
            end += usize::from(glyph.len);
            defined &= glyph.len != 0;
        }
        out[end..end + BLOCK].fill(0);
        let padded = simdutf8::basic::from_utf8(&out[..end.next_multiple_of(BLOCK)]).ok()?;
        padded.get(..end).filter(|_| defined)
    }
}
