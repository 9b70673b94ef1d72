//! Columns that are found by their headings, so that a spreadsheet may have moved or added some.

use std::ops::Range;

use vdb_model::Result;

use crate::lines::{Splitter, column, line_at, starts_with};
use crate::recording::bad_header;
use crate::template::Series;

/// Where one file has the columns of its template's first series.
pub(crate) struct Headings {
    /// The file's column for each of the template's.
    positions: Vec<Option<usize>>,
    /// The one of the series' delimiters that the file uses.
    pub delimiter: char,
    /// The columns up to the last heading, and with the empty ones after it.
    pub named: usize,
    pub cells: usize,
}

impl Series {
    /// Whether the readings come after this line.
    pub(crate) fn is_opened_by(&self, line: &[u8]) -> bool {
        let opens = |text| {
            self.after
                .as_ref()
                .is_some_and(|after| starts_with(text, after))
        };
        opens(line)
            || !self.headings.is_empty() && cells(&Splitter::new(self, None), line).any(opens)
    }

    /// Whether a line counts towards `skip_lines`.
    pub(crate) fn skips(&self, line: &[u8]) -> bool {
        self.headings.is_empty() || !Splitter::new(self, None).is_blank(line)
    }

    /// Whether text ends with a row of numbers, which is no header that is still being written.
    pub(crate) fn ends_with_readings(&self, bytes: &[u8]) -> bool {
        let splitter = Splitter::new(self, None);
        let last = lines(bytes).filter(|line| !splitter.is_blank(line)).last();
        let numbers = cells(&splitter, last.unwrap_or_default())
            .filter(|cell| cell.first().is_some_and(u8::is_ascii_digit));
        self.delimiter.is_some() && numbers.count() >= self.channels.len().max(3)
    }
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(line_at(bytes, 0, false), |&(_, next)| {
        line_at(bytes, next, false)
    })
    .map(|(line, _)| line)
}

fn cells<'l>(splitter: &Splitter<'_>, line: &'l [u8]) -> impl Iterator<Item = &'l [u8]> + use<'l> {
    let mut columns = Vec::new();
    splitter.split(line, &mut columns);
    (0..columns.len()).map(move |at| column(line, &columns, at))
}

impl Headings {
    /// `None` if the series goes by position. A heading that takes several lines is joined.
    pub fn find(series: &Series, header: &str) -> Result<Option<Headings>> {
        let rows: Vec<_> = lines(header.as_bytes())
            .skip_while(|line| !series.is_opened_by(line))
            .collect();
        let uses = |&delimiter: &char| {
            let bytes = rows.iter().copied().flatten();
            bytes.filter(|&&byte| char::from(byte) == delimiter).count()
        };
        let delimiters = series.delimiter.iter().flat_map(|all| all.chars());
        let Some(delimiter) = delimiters
            .filter(|_| !series.headings.is_empty())
            .max_by_key(uses)
        else {
            return Ok(None);
        };
        let splitter = Splitter::new(series, Some(delimiter));
        let mut words: Vec<Vec<_>> = Vec::new();
        for (at, cell) in rows
            .iter()
            .flat_map(|row| cells(&splitter, row).enumerate())
        {
            words.resize(words.len().max(at + 1), Vec::new());
            words[at].extend((!cell.is_empty()).then(|| String::from_utf8_lossy(cell)));
        }
        let found: Vec<_> = words.iter().map(|words| words.join(" ")).collect();
        let position = |pattern: &regex::Regex| {
            let mut matching = (0..found.len()).filter(|&at| pattern.is_match(&found[at]));
            let how_many = match (matching.next(), matching.next()) {
                (Some(only), None) => return Ok(only),
                (None, _) => "none",
                _ => "more than one",
            };
            Err(
                bad_header(format!("{how_many} of the headings matches \"{pattern}\""))
                    .with_detail(format!("The headings are: {}.", found.join(", "))),
            )
        };
        let positions = series.headings.iter().map(|heading| {
            heading
                .as_ref()
                .map(|pattern| position(&pattern.0))
                .transpose()
        });
        Ok(Some(Headings {
            positions: positions.collect::<Result<_>>()?,
            delimiter,
            named: found
                .iter()
                .rposition(|text| !text.is_empty())
                .map_or(0, |last| last + 1),
            cells: found.len(),
        }))
    }

    /// The file's columns that hold the first `count` of the template's.
    pub fn width(&self, count: usize) -> usize {
        let needed = self.positions.iter().take(count).flatten();
        needed.max().map_or(0, |last| last + 1)
    }

    /// Whether any column is not where the template has it.
    pub fn are_moved(&self) -> bool {
        let mut positions = self.positions.iter().enumerate();
        positions.any(|(own, at)| at.is_some_and(|at| at != own))
    }

    /// Puts a record's columns into the template's order.
    pub fn arrange(&self, columns: &mut Vec<Range<usize>>) {
        let len = columns.len();
        for at in &self.positions {
            let range = at.and_then(|at| columns[..len].get(at).cloned());
            columns.push(range.unwrap_or(0..0));
        }
        columns.drain(..len);
    }
}
