//! Lines, and the columns of a record.

use std::ops::Range;

use crate::template::Series;

/// The complete line that starts at `at`, without its end, and the start of the next. `closed`
/// tells that the end of `bytes` also ends a line.
#[inline(always)]
pub(crate) fn line_at(bytes: &[u8], at: usize, closed: bool) -> Option<(&[u8], usize)> {
    let rest = &bytes[at..];
    // Lines of readings are too short for `memchr` to repay its call.
    let Some(len) = rest.iter().position(|&byte| byte == b'\n' || byte == b'\r') else {
        return (closed && !rest.is_empty()).then_some((rest, bytes.len()));
    };
    Some((
        &rest[..len],
        at + len
            + if rest[len..].starts_with(b"\r\n") {
                2
            } else {
                1
            },
    ))
}

#[inline(always)]
pub(crate) fn starts_with(line: &[u8], start: &str) -> bool {
    let line = line.trim_ascii_start();
    line.strip_prefix(b"\"")
        .unwrap_or(line)
        .get(..start.len())
        .is_some_and(|own| own.eq_ignore_ascii_case(start.as_bytes()))
}

/// Splits records into columns.
pub(crate) struct Splitter<'a> {
    series: &'a Series,
    is_delimiter: [bool; 256],
}

impl<'a> Splitter<'a> {
    /// Takes `only` that delimiter, or else any of the series'.
    pub fn new(series: &'a Series, only: Option<char>) -> Splitter<'a> {
        let mut is_delimiter = [false; 256];
        for byte in series
            .delimiter
            .as_deref()
            .unwrap_or(" \t")
            .bytes()
            .filter(|&byte| only.is_none_or(|only| only == char::from(byte)))
            .chain(*b"\r\n")
        {
            is_delimiter[usize::from(byte)] = true;
        }
        Splitter {
            series,
            is_delimiter,
        }
    }

    /// Whether a line holds nothing but blanks and delimiters, as a spreadsheet's empty row does.
    #[inline(always)]
    pub fn is_blank(&self, line: &[u8]) -> bool {
        line.iter()
            .all(|&byte| byte <= b' ' || self.is_delimiter[usize::from(byte)])
    }

    /// False if the record does not match the series' pattern.
    #[inline(always)]
    pub fn split(&self, record: &[u8], columns: &mut Vec<Range<usize>>) -> bool {
        columns.clear();
        if let Some(pattern) = &self.series.pattern {
            let groups = std::str::from_utf8(record)
                .ok()
                .and_then(|text| pattern.0.captures(text));
            columns.extend(
                groups
                    .iter()
                    .flat_map(|groups| groups.iter().skip(1))
                    .map(|group| group.map_or(0..0, |group| group.range())),
            );
            return groups.is_some();
        }
        let runs = self.series.delimiter.is_none();
        let (mut start, mut quoted) = (0, false);
        for (at, &byte) in record.iter().enumerate() {
            quoted ^= byte == b'"';
            if self.is_delimiter[usize::from(byte)] && !quoted {
                if start < at || !(runs || byte == b'\n') {
                    columns.push(start..at);
                }
                start = at + 1;
            }
        }
        if start < record.len() || !runs {
            columns.push(start..record.len());
        }
        true
    }
}

/// A column's text without blanks and quotes; empty if the record has no such column.
#[inline(always)]
pub(crate) fn column<'r>(record: &'r [u8], columns: &[Range<usize>], at: usize) -> &'r [u8] {
    match columns
        .get(at)
        .map_or(&[][..], |range| record[range.clone()].trim_ascii())
    {
        [b'"', inner @ .., b'"'] => inner.trim_ascii(),
        plain => plain,
    }
}
