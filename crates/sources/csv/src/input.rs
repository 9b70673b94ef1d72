//! A file's records, read from any offset.

use std::io::Write;

use vdb_model::{Error, Options, Result, SqlState, interrupt};
use vdb_recode::{Charset, Encoding};
use vdb_source_files::{OpenFile, charset, damaged, undecodable};

use crate::split::{Span, Splitter, Stuck};

/// What one thread reads at a time.
pub(crate) const PART_BYTES: u64 = 1 << 19;
/// A longer record is taken for a quote that was never closed.
const MAX_RECORD_BYTES: usize = 64 << 20;

/// A file in an encoding whose delimiters, quotes and line ends are single ASCII bytes.
pub(crate) struct Input {
    pub file: OpenFile,
    pub charset: Charset,
    /// Past the byte-order mark.
    pub start: u64,
}

/// One record, split.
pub(crate) struct Fields<'a> {
    pub bytes: &'a [u8],
    /// The start of `bytes`, as far as it is known to be the file's text as it stands.
    pub checked: &'a str,
    pub spans: &'a [Span],
    /// Where it starts and ends in the file.
    pub offset: u64,
    pub end: u64,
}

impl Fields<'_> {
    #[inline(always)]
    pub fn is_blank(&self) -> bool {
        self.spans.iter().all(|span| span.is_empty())
    }

    #[inline(always)]
    pub fn raw(&self, field: usize) -> &[u8] {
        self.spans
            .get(field)
            .map_or(&[], |span| &self.bytes[span.start..span.end])
    }

    /// A field's text, in the file's charset unless another is given.
    #[inline]
    pub fn text<'s>(
        &'s self,
        field: usize,
        file: Charset,
        own: Option<Charset>,
        scratch: &'s mut Vec<u8>,
    ) -> Result<&'s str> {
        let Some(span) = self.spans.get(field) else {
            return Ok("");
        };
        if let Some(text) = self
            .checked
            .get(span.start..span.end)
            .filter(|_| !span.escaped && own.is_none())
        {
            return Ok(text);
        }
        let (bytes, charset) = (self.raw(field), own.unwrap_or(file));
        let invalid = || undecodable(bytes, Some(charset));
        if span.escaped {
            *scratch = charset
                .decode(bytes)
                .ok_or_else(invalid)?
                .replace("\"\"", "\"")
                .into_bytes();
            return std::str::from_utf8(scratch).map_err(|_| invalid());
        }
        charset.decode_in(bytes, scratch).ok_or_else(invalid)
    }
}

impl Input {
    pub fn open(file: OpenFile, options: &Options) -> Result<Input> {
        let given = charset(options)?.unwrap_or(Encoding::UTF8.into());
        let opening = file.read(0, 4)?;
        if matches!(opening[..], [b'P', b'K', 3, 4] | [0xD0, 0xCF, 0x11, 0xE0]) {
            return Err(damaged(&file.path, "is a workbook or an archive, not text")
                .with_hint("Attach a workbook with the scheme excel."));
        }
        let (encoding, start) = match encoding_rs::Encoding::for_bom(&opening) {
            Some((marked, len)) => (Encoding::named(marked.name())?, len as u64),
            None => (given.encoding, 0),
        };
        let input = Input {
            file,
            charset: Charset { encoding, ..given },
            start,
        };
        match encoding.multi_byte().filter(|_| encoding != Encoding::UTF8) {
            Some(encoding) => input.into_utf8(encoding),
            None => Ok(input),
        }
    }

    /// Copies to a temporary file an encoding in which part of a character can look like a delimiter.
    fn into_utf8(mut self, encoding: &'static encoding_rs::Encoding) -> Result<Input> {
        let failed = |cause| Error::io("write", &std::env::temp_dir(), &cause);
        let mut copy = tempfile::tempfile().map_err(failed)?;
        let mut decoder = encoding.new_decoder_without_bom_handling();
        let (mut text, mut len) = (String::with_capacity(4 * PART_BYTES as usize), 0);
        for offset in (self.start..self.file.len).step_by(PART_BYTES as usize) {
            interrupt::check()?;
            let bytes = self.file.read(offset, PART_BYTES as usize)?;
            let (result, read) =
                decoder.decode_to_string_without_replacement(&bytes, &mut text, false);
            if result != encoding_rs::DecoderResult::InputEmpty {
                let place = format!(
                    "file \"{}\", byte {}",
                    self.file.path.display(),
                    offset + read as u64
                );
                return Err(
                    undecodable(&bytes[read.saturating_sub(8)..], Some(self.charset)).at(place),
                );
            }
            copy.write_all(text.as_bytes()).map_err(failed)?;
            len += text.len() as u64;
            text.clear();
        }
        let (end, _) = decoder.decode_to_string_without_replacement(&[], &mut text, true);
        if end != encoding_rs::DecoderResult::InputEmpty {
            return Err(damaged(&self.file.path, "is cut off inside a character")
                .with_hint("Copy the file again, or correct the option encoding."));
        }
        (
            self.file.file,
            self.file.len,
            self.start,
            self.charset.encoding,
        ) = (copy, len, 0, Encoding::UTF8);
        Ok(self)
    }

    /// Visits the records that start in `from..until`, while `visit` answers true, and gives the
    /// offset after the last. `from` must be the start of a record.
    pub fn records(
        &self,
        splitter: Splitter,
        mut from: u64,
        until: u64,
        mut visit: impl FnMut(&Fields<'_>) -> Result<bool>,
    ) -> Result<u64> {
        let mut spans = Vec::new();
        let mut len = until.saturating_sub(from).min(PART_BYTES) as usize + 4096;
        while from < until.min(self.file.len) {
            interrupt::check()?;
            let bytes = self.file.read(from, len)?;
            let last = from + bytes.len() as u64 == self.file.len;
            let checked = self.checked(&bytes);
            let mut at = 0;
            while at < bytes.len() && from + (at as u64) < until {
                let offset = from + at as u64;
                match splitter.record(&bytes, at, last, &mut spans) {
                    Ok(next) => at = next,
                    Err(Stuck::NeedsMore) if at > 0 || len < MAX_RECORD_BYTES => break,
                    Err(stuck) => return Err(self.place(offset, unsplittable(&stuck))),
                }
                if !visit(&Fields {
                    bytes: &bytes,
                    checked,
                    spans: &spans,
                    offset,
                    end: from + at as u64,
                })? {
                    return Ok(from + at as u64);
                }
            }
            from += at as u64;
            if at == 0 {
                len *= 2;
            }
        }
        Ok(from)
    }

    /// Checking a whole buffer at once is many times faster than checking each field.
    fn checked<'a>(&self, bytes: &'a [u8]) -> &'a str {
        let lines = &bytes[..memchr::memrchr2(b'\n', b'\r', bytes).unwrap_or(0)];
        let as_it_stands = self.charset == Encoding::UTF8.into() || lines.is_ascii();
        simdutf8::basic::from_utf8(lines)
            .ok()
            .filter(|_| as_it_stands)
            .unwrap_or("")
    }

    /// The start of the first line that starts at or after `offset`.
    pub fn line_start(&self, offset: u64) -> Result<u64> {
        let mut at = offset - 1;
        while at < self.file.len {
            interrupt::check()?;
            let bytes = self.file.read(at, 4096)?;
            if let Some(end) = memchr::memchr2(b'\n', b'\r', &bytes) {
                at += end as u64;
                return Ok(at
                    + if self.file.read(at, 2)? == b"\r\n" {
                        2
                    } else {
                        1
                    });
            }
            at += bytes.len() as u64;
        }
        Ok(self.file.len)
    }

    /// Puts the file and the line of `offset` before an error's message.
    pub fn place(&self, offset: u64, error: Error) -> Error {
        let mut line = 1;
        for start in (0..offset).step_by(PART_BYTES as usize) {
            let len = PART_BYTES.min(offset - start) as usize;
            match interrupt::check().and_then(|()| self.file.read(start, len + 1)) {
                Ok(bytes) => line += line_ends(&bytes, len),
                Err(error) => return error,
            }
        }
        error.at(format_args!(
            "file \"{}\", line {line}",
            self.file.path.display()
        ))
    }
}

/// The number of lines that end within the first `len` bytes.
fn line_ends(bytes: &[u8], len: usize) -> u64 {
    memchr::memchr2_iter(b'\n', b'\r', &bytes[..len])
        .filter(|&at| !bytes[at..].starts_with(b"\r\n"))
        .count() as u64
}

fn unsplittable(stuck: &Stuck) -> Error {
    let message = match stuck {
        Stuck::NeedsMore => "a quote is not closed within 64 MB, the longest that a row may be",
        Stuck::UnclosedQuote => "the file is cut off inside a quoted value",
        Stuck::TextAfterQuote => "text follows a closing quote",
    };
    Error::new(SqlState::BAD_FILE_FORMAT, message)
        .with_hint("A quote inside a quoted value is written twice. If quotes are ordinary text in this file, set the option quoting to 'false'.")
}
