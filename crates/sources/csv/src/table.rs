//! A file as a table: its delimiter, its headings and its rows of data.

use std::collections::HashMap;

use vdb_model::{Error, Options, Result, SqlState, Value, thread};
use vdb_recode::{Encoding, suggest_charset};
use vdb_source_files::OpenFile;
use vdb_source_grid::{HEAD_ROWS, Layout, Row, SKIP_ROWS, footer_rows, refuse_totals};

use crate::input::{Fields, Input, PART_BYTES};
use crate::split::Splitter;
use crate::{DELIMITER, PAD_ROWS, QUOTING};

/// The later of two that fit equally well wins, as commas are also common inside values.
const DELIMITERS: [u8; 4] = *b",|;\t";

pub(crate) struct CsvTable {
    pub input: Input,
    pub splitter: Splitter,
    pub layout: Layout,
    data: std::ops::Range<u64>,
    /// The rows seen while finding the layout, and the bytes that they take.
    sample: (usize, u64),
    fewest_fields: usize,
    headings: Vec<String>,
}

/// The first rows that are not empty, and the offset after each.
#[derive(Default)]
struct Head {
    rows: Vec<Row>,
    ends: Vec<u64>,
    /// The rows with text that the encoding does not fit.
    undecodable: Vec<(usize, Error)>,
}

impl Head {
    fn read(input: &Input, splitter: Splitter, from: u64, limit: usize) -> Result<Head> {
        let mut head = Head::default();
        let (mut number, mut after_gap) = (0, false);
        let visit = |fields: &Fields<'_>| {
            number += 1;
            if fields.is_blank() {
                after_gap = true;
                return Ok(true);
            }
            let mut cell = |field| match fields.text(field, input.charset, None, &mut Vec::new()) {
                Ok("") => Value::Null,
                Ok(text) => Value::text(text.to_owned()),
                Err(error) => {
                    head.undecodable.push((head.rows.len(), error));
                    Value::text(
                        fields
                            .raw(field)
                            .iter()
                            .copied()
                            .map(char::from)
                            .collect::<String>(),
                    )
                }
            };
            let cells = (0..fields.spans.len()).map(&mut cell).collect();
            head.rows.push(Row {
                number,
                after_gap: std::mem::take(&mut after_gap),
                cells,
            });
            head.ends.push(fields.end);
            Ok(head.rows.len() < limit)
        };
        match input.records(splitter, from, input.file.len, visit) {
            // A scan reports the row that cannot be split, when it gets there.
            Err(error) if error.state != SqlState::BAD_FILE_FORMAT || head.rows.is_empty() => {
                Err(error)
            }
            _ => Ok(head),
        }
    }

    /// How many rows agree on having the same number of fields, above one.
    fn agreement(&self) -> usize {
        let mut rows_of_width = HashMap::new();
        for row in self.rows.iter().filter(|row| row.cells.len() > 1) {
            *rows_of_width.entry(row.cells.len()).or_insert(0) += 1;
        }
        rows_of_width.into_values().max().unwrap_or(0)
    }
}

impl CsvTable {
    pub fn open(file: OpenFile, options: &Options) -> Result<CsvTable> {
        let input = Input::open(file, options)?;
        let in_file =
            |error: Error| error.at(format_args!("file \"{}\"", input.file.path.display()));
        let (splitter, start, head) = split_head(&input, options)?;
        let layout = Layout::find(&head.rows, options).map_err(in_file)?;
        if let Some((_, error)) = head
            .undecodable
            .iter()
            .find(|(row, _)| *row < layout.first_data)
        {
            return Err(in_file(with_likely_encoding(error.clone(), &head)));
        }
        // One column whose values hold commas looks like a title above two.
        if layout.title.len() == 1
            && head.rows[0].cells.len() == 1
            && !head.rows[1].after_gap
            && options.get(DELIMITER.name).is_none()
        {
            let message = format!(
                "the first line (\"{}\") may be a title, or the heading of the only column",
                layout.title[0]
            );
            let hint = "Set the option skip_rows to '1' if it is a title, or delimiter to 'tab' if there is one column.";
            if !head.rows[2..]
                .iter()
                .flat_map(|row| &row.cells)
                .any(|cell| {
                    cell.as_str()
                        .is_some_and(|text| text.starts_with(char::is_numeric))
                })
            {
                return Err(in_file(
                    Error::new(SqlState::BAD_FILE_FORMAT, message).with_hint(hint),
                ));
            }
        }
        let first = layout
            .first_data
            .checked_sub(1)
            .map_or(start, |last| head.ends[last]);
        let end = data_end(&input, splitter, first, footer_rows(options)?).map_err(in_file)?;
        let sample = (
            head.rows.len() - layout.first_data,
            head.ends[head.ends.len() - 1] - first,
        );
        let fewest_fields = if options.flag(PAD_ROWS.name)?.unwrap_or(false) {
            0
        } else {
            layout.named_width()
        };
        Ok(CsvTable {
            headings: layout.repeated_headings().to_vec(),
            input,
            splitter,
            layout,
            data: first..end,
            sample,
            fewest_fields,
        })
    }

    pub fn estimated_rows(&self) -> f64 {
        (self.data.end - self.data.start) as f64 * self.sample.0 as f64
            / self.sample.1.max(1) as f64
    }

    /// Has `visit` gather each part's rows into a `T`, on several threads, and gives those to
    /// `consume` in order until it answers false.
    ///
    /// A thread cannot know whether the line where its part starts lies inside a quoted value. It
    /// assumes not, and the part is read again if the part before turns out to end elsewhere.
    pub fn gather<T: Send>(
        &self,
        new: impl Fn() -> T + Sync,
        visit: impl Fn(&mut T, &Fields<'_>) -> Result<()> + Sync,
        mut consume: impl FnMut(T) -> Result<bool>,
    ) -> Result<()> {
        let boundary = |part: usize| {
            self.data
                .end
                .min(self.data.start + part as u64 * PART_BYTES)
        };
        let read = |from: u64, part: usize| {
            let (mut gathered, mut failure) = (new(), None);
            let end = self
                .input
                .records(self.splitter, from, boundary(part + 1), |fields| {
                    let visited = self.is_data(fields).and_then(|is_data| {
                        if is_data {
                            visit(&mut gathered, fields)
                        } else {
                            Ok(())
                        }
                    });
                    failure = visited.err().map(|error| (fields.offset, error));
                    Ok(failure.is_none())
                });
            (from, part, gathered, end, failure)
        };
        let mut expected = self.data.start;
        let mut settle = |mut outcome: (u64, usize, T, Result<u64>, Option<(u64, Error)>)| {
            if outcome.0 != expected {
                outcome = read(expected, outcome.1);
            }
            let (_, _, gathered, end, failure) = outcome;
            if let Some((offset, error)) = failure {
                return Err(self.input.place(offset, error));
            }
            expected = end?;
            consume(gathered)
        };
        match (self.data.end - self.data.start).div_ceil(PART_BYTES) as usize {
            0 | 1 => settle(read(self.data.start, 0)).map(drop),
            parts => {
                let produce = |part, emit: &mut dyn FnMut(_) -> bool| {
                    emit(read(
                        if part == 0 {
                            self.data.start
                        } else {
                            self.input.line_start(boundary(part))?
                        },
                        part,
                    ));
                    Ok(())
                };
                thread::in_order(parts, produce, settle)
            }
        }
    }

    /// False for empty rows and repeated headings; an error for a row of the wrong width.
    #[inline(always)]
    fn is_data(&self, fields: &Fields<'_>) -> Result<bool> {
        if fields.is_blank() || self.repeats_headings(fields) {
            return Ok(false);
        }
        let (found, width) = (fields.spans.len(), self.layout.width());
        if found >= self.fewest_fields
            && fields.spans.iter().skip(width).all(|span| span.is_empty())
        {
            return Ok(true);
        }
        Err(self.wrong_width(fields))
    }

    #[cold]
    fn wrong_width(&self, fields: &Fields<'_>) -> Error {
        let (found, width) = (fields.spans.len(), self.layout.width());
        let counts = format!("the row has {found} of the table's {width} fields");
        let (message, hint) = if found > width {
            (
                format!("the row has {found} fields, and the table has {width}"),
                "Quote any value that holds the delimiter, or set the option delimiter or skip_rows.",
            )
        } else if fields.end == self.input.file.len {
            (
                format!("the file is cut off, or ends with a note: {counts}"),
                "Copy the file again, or set the option footer_rows to leave notes out.",
            )
        } else {
            (
                counts,
                "Correct the row, or set the option pad_rows to 'true' to read missing fields as NULL, or footer_rows to leave notes out.",
            )
        };
        Error::new(SqlState::BAD_FILE_FORMAT, message).with_hint(hint)
    }

    #[inline(always)]
    fn repeats_headings(&self, fields: &Fields<'_>) -> bool {
        let is_heading = |(field, heading): (usize, &String)| {
            // Files that were joined end to end each bring a byte-order mark.
            fields
                .text(field, self.input.charset, None, &mut Vec::new())
                .is_ok_and(|text| text.trim_start_matches('\u{FEFF}') == heading)
        };
        let headings = &self.headings;
        let starts_alike = headings.last().is_some_and(|last| {
            let own = fields.raw(headings.len() - 1);
            own.first()
                .is_some_and(|&byte| !byte.is_ascii() || last.as_bytes().first() == Some(&byte))
        });
        starts_alike && headings.iter().enumerate().all(is_heading)
    }
}

/// Finds the delimiter, where the first row starts, and the first rows.
fn split_head(input: &Input, options: &Options) -> Result<(Splitter, u64, Head)> {
    let quoting = options.flag(QUOTING.name)?.unwrap_or(true);
    let mut given = options.read(
        DELIMITER.name,
        "one ASCII character, or tab",
        |text| match text.as_bytes() {
            b"tab" | b"\\t" => Some(b'\t'),
            &[byte] if !b"\"\r\n".contains(&byte) => Some(byte),
            _ => None,
        },
    )?;
    let mut skip = options.count(SKIP_ROWS.name)?.unwrap_or(0);
    let mut start = input.start;
    // Excel's own way of naming the delimiter.
    if let [b's', b'e', b'p', b'=', delimiter @ ..0x80, b'\r' | b'\n'] =
        input.file.read(start, 6)?[..]
    {
        given = given.or(Some(delimiter));
        skip = skip.max(1);
    }
    for _ in 0..skip {
        start = input.line_start(start + 1)?;
        if start == input.file.len {
            break;
        }
    }
    let read = |delimiter| {
        let splitter = Splitter { delimiter, quoting };
        let mut head = Head::read(input, splitter, start, HEAD_ROWS)?;
        head.rows.iter_mut().for_each(|row| row.number += skip);
        Ok((splitter, start, head))
    };
    if let Some(delimiter) = given {
        return read(delimiter);
    }
    let fitting = DELIMITERS
        .into_iter()
        .filter_map(|delimiter| read(delimiter).ok());
    let best = fitting
        .filter(|(.., head)| 2 * head.agreement() > head.rows.len().min(4))
        .max_by_key(|(.., head)| head.agreement());
    best.map_or_else(|| read(b','), Ok)
}

/// Where the data ends: before the footer, and before DOS's end-of-file mark.
fn data_end(input: &Input, splitter: Splitter, first: u64, footer: Option<usize>) -> Result<u64> {
    let tail_len = 4096 * (2 + footer.unwrap_or(0) as u64);
    let from = if input.file.len - first > tail_len {
        input.line_start(input.file.len - tail_len)?
    } else {
        first
    };
    // The tail may start inside a quoted value, so its rows are taken a line at a time.
    let tail = Head::read(
        input,
        Splitter {
            quoting: false,
            ..splitter
        },
        from,
        usize::MAX,
    )?;
    let rows = tail.rows.len()
        - usize::from(
            tail.rows
                .last()
                .is_some_and(|row| row.cells == [Value::text("\x1A")]),
        );
    let end_of = |rows: usize| rows.checked_sub(1).map_or(from, |last| tail.ends[last]);
    if footer.is_none() && rows > 0 {
        let last = Head::read(input, splitter, end_of(rows - 1), 1).unwrap_or_default();
        last.rows.first().map(refuse_totals).transpose()?;
    }
    Ok(match footer.unwrap_or(0) {
        0 if rows == tail.rows.len() => input.file.len,
        footer => end_of(rows.saturating_sub(footer)),
    })
}

/// Without headings there is no table to give to `vdb_suggest_encoding`, so the hint does its work.
fn with_likely_encoding(error: Error, head: &Head) -> Error {
    let cells = head
        .rows
        .iter()
        .flat_map(|row| &row.cells)
        .filter_map(Value::as_str);
    let sample: Vec<String> = cells.map(str::to_owned).collect();
    let likely = suggest_charset(&sample)
        .into_iter()
        .find_map(|found| Some((found.repair?.really, found.preview)));
    match likely.filter(|(charset, _)| charset.encoding != Encoding::UTF8) {
        Some((charset, preview)) => error.with_hint(format!(
            "Set the option encoding. The likeliest is '{charset}', which gives: {preview}"
        )),
        None => error,
    }
}
