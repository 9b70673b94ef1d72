//! Splitting text into records and fields.
//!
//! The `csv` crate copies each field, cannot resume in the middle of a file, and takes a quote
//! that is never closed for a complete value, which would hide a file that was cut off.

/// A field's place in the buffer, without its quotes and padding.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub start: usize,
    pub end: usize,
    /// Whether it holds quotes, which are written twice.
    pub escaped: bool,
}

impl Span {
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }
}

/// Why a record could not be split.
#[derive(Debug, PartialEq)]
pub(crate) enum Stuck {
    /// The buffer ends inside it.
    NeedsMore,
    UnclosedQuote,
    TextAfterQuote,
}

#[derive(Clone, Copy)]
pub(crate) struct Splitter {
    pub delimiter: u8,
    pub quoting: bool,
}

impl Splitter {
    /// Splits the record at `at`, and gives the start of the next. `last` tells that the file ends
    /// with the buffer.
    #[inline(always)]
    pub fn record(
        self,
        bytes: &[u8],
        mut at: usize,
        last: bool,
        fields: &mut Vec<Span>,
    ) -> Result<usize, Stuck> {
        fields.clear();
        let is_padding = |byte: u8| byte == b' ' && self.delimiter != b' ';
        let skip_padding = |mut at: usize| {
            while bytes.get(at).is_some_and(|&byte| is_padding(byte)) {
                at += 1;
            }
            at
        };
        loop {
            let start = skip_padding(at);
            if self.quoting && bytes.get(start) == Some(&b'"') {
                let span = quoted(bytes, start + 1).ok_or(if last {
                    Stuck::UnclosedQuote
                } else {
                    Stuck::NeedsMore
                })?;
                fields.push(span);
                at = skip_padding(span.end + 1);
            } else {
                at = self.field_end(bytes, start);
                let mut end = at;
                while end > start && is_padding(bytes[end - 1]) {
                    end -= 1;
                }
                fields.push(Span {
                    start,
                    end,
                    escaped: false,
                });
            }
            match bytes[at..] {
                [byte, ..] if byte == self.delimiter => at += 1,
                [b'\r', b'\n', ..] => return Ok(at + 2),
                [] | [b'\r'] if !last => return Err(Stuck::NeedsMore),
                [b'\n' | b'\r', ..] => return Ok(at + 1),
                [] => return Ok(at),
                _ => return Err(Stuck::TextAfterQuote),
            }
        }
    }

    /// The next delimiter or line end. Fields are too short for `memchr` to repay its call, so this
    /// tests eight bytes at a time.
    #[inline(always)]
    fn field_end(self, bytes: &[u8], mut at: usize) -> usize {
        const ONES: u64 = u64::from_le_bytes([1; 8]);
        while let Some(&word) = bytes[at..].first_chunk() {
            let word = u64::from_le_bytes(word);
            let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
            let found = [self.delimiter, b'\n', b'\r']
                .iter()
                .fold(0, |found, &byte| {
                    found | zero_bytes(word ^ (ONES * u64::from(byte)))
                });
            if found != 0 {
                return at + found.trailing_zeros() as usize / 8;
            }
            at += 8;
        }
        memchr::memchr3(self.delimiter, b'\n', b'\r', &bytes[at..])
            .map_or(bytes.len(), |found| at + found)
    }
}

fn quoted(bytes: &[u8], start: usize) -> Option<Span> {
    let mut span = Span {
        start,
        end: start,
        escaped: false,
    };
    loop {
        span.end += memchr::memchr(b'"', &bytes[span.end..])?;
        if bytes.get(span.end + 1) != Some(&b'"') {
            return Some(span);
        }
        span.escaped = true;
        span.end += 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str, last: bool) -> Result<(Vec<&str>, usize), Stuck> {
        let mut fields = Vec::new();
        let next = Splitter {
            delimiter: b',',
            quoting: true,
        }
        .record(text.as_bytes(), 0, last, &mut fields)?;
        Ok((
            fields
                .iter()
                .map(|span| &text[span.start..span.end])
                .collect(),
            next,
        ))
    }

    #[test]
    fn quotes_padding_and_line_ends() {
        assert_eq!(
            split("a long field , \" b,\n\" ,5\" disk,\r\nx", true),
            Ok((vec!["a long field", " b,\n", "5\" disk", ""], 33))
        );
        assert_eq!(split("\"a\"\"b\"\rx", true), Ok((vec!["a\"\"b"], 7)));
    }

    #[test]
    fn a_record_is_never_taken_in_part() {
        let text = "one,\"t\"\"wo\",three\r\n";
        for len in 0..text.len() {
            assert_eq!(split(&text[..len], false), Err(Stuck::NeedsMore));
        }
        assert_eq!(split("a,\"b", true), Err(Stuck::UnclosedQuote));
        assert_eq!(split("\"a\"b", true), Err(Stuck::TextAfterQuote));
    }
}
