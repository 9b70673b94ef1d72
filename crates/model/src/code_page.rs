//! Single-byte encodings, as tables that can only give UTF-8.

/// The text of each byte. What it decodes needs no check, so it goes straight into a batch.
pub struct CodePage([u64; 256]);

/// An entry has its UTF-8 in the low four bytes, and its length in the next.
const UNDEFINED: u64 = 1 << 63;

impl CodePage {
    /// `None`, or more than four bytes of text, leaves a byte undefined.
    pub fn new(text_of: impl Fn(u8) -> Option<String>) -> Self {
        Self(std::array::from_fn(|byte| {
            text_of(byte as u8)
                .filter(|text| text.len() <= 4)
                .map_or(UNDEFINED, |text| {
                    let mut entry = [0, 0, 0, 0, text.len() as u8, 0, 0, 0];
                    entry[..text.len()].copy_from_slice(text.as_bytes());
                    u64::from_le_bytes(entry)
                })
        }))
    }

    /// Writes the text of `bytes` at the start of `out`, which has four bytes for each, and gives
    /// its length. `None` if a byte is undefined.
    #[inline]
    pub fn decode(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        let (mut end, mut seen) = (0, 0);
        for &byte in bytes {
            let entry = self.0[usize::from(byte)];
            out[end..end + 4].copy_from_slice(&(entry as u32).to_le_bytes());
            end += usize::from((entry >> 32) as u8);
            seen |= entry;
        }
        (seen & UNDEFINED == 0).then_some(end)
    }
}
