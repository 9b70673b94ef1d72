//! Single-byte encodings, as tables that can only give UTF-8.

use std::sync::OnceLock;

/// The text of each byte. What it decodes needs no check, so it goes straight into a batch.
pub struct CodePage {
    singles: [Entry; 256],
    /// The text of each two bytes, which halves the steps. It takes 512 kB, of which the pairs of
    /// one alphabet fit a core's cache.
    pairs: OnceLock<Box<[Entry; 1 << 16]>>,
}

/// Up to seven bytes of UTF-8, then their number.
type Entry = u64;
const LEN_SHIFT: u32 = 56;
const UNDEFINED: Entry = 1 << 63;
/// What the entries of eight bytes may write to.
const WORD_ROOM: usize = 32;

#[inline(always)]
fn len_of(entry: Entry) -> usize {
    (entry >> LEN_SHIFT) as usize & 7
}

fn joined(first: Entry, second: Entry) -> Entry {
    let len = len_of(first) + len_of(second);
    if (first | second) & UNDEFINED != 0 || len > 7 {
        return UNDEFINED;
    }
    let text = |entry: Entry| entry & ((1 << LEN_SHIFT) - 1);
    text(first) | text(second) << (8 * len_of(first)) | (len as Entry) << LEN_SHIFT
}

impl CodePage {
    /// `None`, or more than four bytes of text, leaves a byte undefined. Zero is always NUL.
    pub fn new(text_of: impl Fn(u8) -> Option<String>) -> Self {
        let entry = |text: String| {
            let mut entry = [0, 0, 0, 0, 0, 0, 0, text.len() as u8];
            entry[..text.len()].copy_from_slice(text.as_bytes());
            Entry::from_le_bytes(entry)
        };
        Self {
            singles: std::array::from_fn(|byte| match byte {
                0 => 1 << LEN_SHIFT,
                _ => text_of(byte as u8)
                    .filter(|text| text.len() <= 4)
                    .map_or(UNDEFINED, entry),
            }),
            pairs: OnceLock::new(),
        }
    }

    /// Writes the text of `bytes` at the start of `out`, which has four bytes for each, and gives
    /// its length. `None` if a byte is undefined.
    #[inline]
    pub fn decode(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        let (mut end, mut seen) = (0, 0);
        for &byte in bytes {
            let entry = self.singles[usize::from(byte)];
            out[end..end + 4].copy_from_slice(&(entry as u32).to_le_bytes());
            end += len_of(entry);
            seen |= entry;
        }
        (seen & UNDEFINED == 0).then_some(end)
    }

    /// The room that [`decode_start`](Self::decode_start) needs for `len` bytes.
    #[inline(always)]
    pub(crate) fn room(len: usize) -> usize {
        len.div_ceil(8) * WORD_ROOM
    }

    /// As [`decode`](Self::decode), for the first `len` of `bytes`. It works on eight at a time, so
    /// it is faster if more follow. It also gives `None` for two bytes whose text takes eight.
    #[inline(always)]
    pub(crate) fn decode_start(&self, bytes: &[u8], len: usize, out: &mut [u8]) -> Option<usize> {
        let pairs = self.pairs.get_or_init(|| self.all_pairs());
        let (mut at, mut written, mut seen) = (0, 0, 0);
        while at < len {
            // Bytes past the text become NULs, which are cut off again. That spares a branch on
            // the text's length, which cannot be predicted.
            let excess = 8 - (len - at).min(8);
            let word = bytes[at..].first_chunk().copied();
            let word = u64::from_le_bytes(word.unwrap_or_else(|| padded(&bytes[at..len])));
            let word = word & (u64::MAX >> (8 * excess));
            let (room, mut end) = (out[written..].first_chunk_mut::<WORD_ROOM>()?, 0);
            for pair in 0..4 {
                let entry = pairs[usize::from((word >> (16 * pair)) as u16)];
                *room[end..].first_chunk_mut()? = entry.to_le_bytes();
                end += len_of(entry);
                seen |= entry;
            }
            if seen & UNDEFINED != 0 {
                return None;
            }
            written += end - excess;
            at += 8;
        }
        Some(written)
    }

    #[cold]
    fn all_pairs(&self) -> Box<[Entry; 1 << 16]> {
        let pair = |both: usize| joined(self.singles[both & 0xFF], self.singles[both >> 8]);
        let pairs: Vec<_> = (0..1 << 16).map(pair).collect();
        pairs.try_into().expect("an entry for each pair")
    }
}

#[cold]
fn padded(bytes: &[u8]) -> [u8; 8] {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    word
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Batch, Value};

    #[test]
    fn text_of_any_length_is_decoded_whatever_follows_it() {
        let texts = ["\0", "a", "س", "€", "لا"];
        let page = CodePage::new(|byte| texts.get(usize::from(byte)).map(|&text| text.into()));
        let bytes: Vec<u8> = (0..40_u8).map(|at| (at * 3 + at / 7) % 5).collect();
        let mut batch = Batch::new(1);
        for (start, len) in (0..10).flat_map(|start| (0..30).map(move |len| (start, len))) {
            let own = &bytes[start..start + len];
            let text: String = own.iter().map(|&byte| texts[usize::from(byte)]).collect();
            for undefined in [0, 1, 9] {
                let followed = [own, &vec![9; undefined]].concat();
                assert!(!batch.push_decoded(&[own, &[9]].concat(), len + 1, &page));
                assert!(batch.push_decoded(&followed, len, &page));
                batch.end_row();
                assert_eq!(batch.get(batch.len() - 1, 0), Value::text(&text));
            }
        }
        assert!(!batch.push_decoded(&[4, 4], 2, &page));
        assert_eq!(page.decode(&[4, 4], &mut [0; 8]), Some(8));
    }
}
