//! A series as one recording has it: its records, their times and their values.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use vdb_model::{Error, Flow, Result, SqlState, Value};
use vdb_source_files::undecodable;

use crate::channel::{Located, Ratio};
use crate::clock::{self, MAX_MICROS, SECOND};
use crate::headings::Headings;
use crate::index::Block;
use crate::lines::{Splitter, column, line_at, starts_with};
use crate::recording::{Header, Recording, bad_header, filled};
use crate::template::{Kind, Series, Time, TimeColumn};

/// All that is needed to go on reading from the start of a line.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub offset: u64,
    /// The lines before it.
    pub lines: u64,
    /// The readings before it.
    pub readings: u64,
    /// The time of the last of those, by the device's clock.
    pub time: i64,
    /// The line that ends the series has been seen.
    pub ended: bool,
}

pub(crate) struct Readings<'a> {
    pub recording: &'a Recording<'a>,
    pub header: &'a Header,
    pub series: &'a Series,
    pub channels: Vec<Located<'a>>,
    splitter: Splitter<'a>,
    /// The fewest columns that a record may have, the most with a value, and the most of all.
    width: (usize, usize, usize),
    /// Where the file has its columns, if not where the template does.
    moved: Option<&'a Headings>,
    semicolons: bool,
    /// Microseconds between readings, where they are regular.
    interval: f64,
    formats: Vec<String>,
}

/// One reading.
pub(crate) struct Reading<'a> {
    readings: &'a Readings<'a>,
    record: &'a [u8],
    columns: &'a [Range<usize>],
    /// For each channel; NaN where there is none.
    pub numbers: &'a [f64],
    /// Corrected by the clock offset.
    pub time: i64,
}

impl Reading<'_> {
    #[inline(always)]
    pub fn value(&self, channel: usize) -> Result<Value<'static>> {
        let located = &self.readings.channels[channel];
        let text = || column(self.record, self.columns, located.column);
        Ok(match located.channel.kind() {
            Kind::Number if self.numbers[channel].is_nan() => Value::Null,
            Kind::Number => Value::Float(self.numbers[channel]),
            Kind::Flag => Value::Bool(!matches!(text(), b"" | b"0")),
            Kind::Text if located.is_missing(text()) => Value::Null,
            Kind::Text => {
                let charset = self.readings.recording.charset;
                Value::text(charset.decode(text()).ok_or_else(|| {
                    undecodable(text(), Some(charset)).with_hint("Set encoding in the template.")
                })?)
            }
        })
    }
}

impl<'a> Readings<'a> {
    /// `None` if the recording has no such series, or no header yet.
    pub fn new(recording: &'a Recording<'a>, table: &str) -> Result<Option<Readings<'a>>> {
        let Some(header) = &recording.header else {
            return Ok(None);
        };
        let Some(series) = recording
            .settings
            .template
            .series
            .iter()
            .find(|series| series.name == table && series.when.holds(&header.fields))
        else {
            return Ok(None);
        };
        let place =
            |error: Error| error.at(format_args!("file \"{}\"", recording.file.path.display()));
        let (mut interval, mut formats) = (0.0, Vec::new());
        let mut fewest = match &series.time {
            Time::Interval(text) => {
                let text = filled(text, &header.fields).map_err(place)?;
                let seconds = clock::seconds(&text).filter(|&seconds| seconds > 0.0);
                interval = SECOND
                    * seconds.ok_or_else(|| {
                        place(bad_header(format!(
                            "the interval \"{text}\" is not a length of time"
                        )))
                    })?;
                0
            }
            Time::Elapsed(at) | Time::Cumulative(at) | Time::Epoch(at) => at.column,
            Time::Clock {
                columns,
                formats: given,
            } => {
                formats = given
                    .iter()
                    .map(|format| filled(format, &header.fields))
                    .collect::<Result<_>>()
                    .map_err(place)?;
                columns.iter().copied().max().unwrap_or(0)
            }
        };
        let (mut channels, mut most, mut at) = (Vec::new(), fewest, 0);
        for channel in series
            .channels
            .iter()
            .filter(|channel| channel.when.holds(&header.fields))
        {
            at = channel
                .column
                .unwrap_or(at + usize::from(!channel.same_column || at == 0));
            most = most.max(at);
            fewest = if channel.optional {
                fewest
            } else {
                fewest.max(at)
            };
            let calibrated = |name| {
                Located::new(
                    channel,
                    name,
                    at - 1,
                    recording.context.calibration.get(name).copied(),
                )
            };
            channels.extend(channel.name.as_deref().map(calibrated));
        }
        let headings = header
            .headings
            .as_ref()
            .filter(|_| !series.headings.is_empty());
        let width = match headings {
            _ if series.more_columns => (
                headings.map_or(fewest, |own| own.width(fewest)),
                usize::MAX,
                usize::MAX,
            ),
            // A stray delimiter would push values into an added column that was empty.
            Some(own) if own.named > own.width(most) => (own.width(fewest), own.named, own.cells),
            Some(own) => (own.width(fewest), own.named, usize::MAX),
            None => (fewest, most, usize::MAX),
        };
        let delimiter = headings.map(|own| own.delimiter);
        Ok(Some(Readings {
            recording,
            header,
            series,
            channels,
            splitter: Splitter::new(series, delimiter),
            moved: headings.filter(|own| own.are_moved()),
            semicolons: delimiter == Some(';'),
            width,
            interval,
            formats,
        }))
    }

    fn decimal_comma(&self) -> bool {
        self.series.decimal_comma || self.semicolons
    }

    /// The channel of this name, if the recording has it.
    pub fn channel(&self, name: &str) -> Option<usize> {
        self.channels
            .iter()
            .position(|channel| channel.name == name)
    }

    /// The time that a cursor has before the first reading.
    pub fn origin(&self) -> i64 {
        self.header
            .start
            .filter(|_| !matches!(self.series.time, Time::Clock { .. }))
            .unwrap_or(i64::MIN)
    }

    /// No reading is earlier than this, by the device's clock.
    pub fn earliest(&self) -> i64 {
        if matches!(self.series.time, Time::Interval(_)) {
            self.origin()
        } else {
            i64::MIN
        }
    }

    /// Visits the readings of a block of the index.
    pub fn read(
        &self,
        block: &Block,
        visit: impl FnMut(&Reading<'_>) -> Result<Flow>,
    ) -> Result<Flow> {
        let bytes = self.recording.file.read(block.start.offset, block.len)?;
        self.walk(&bytes, &mut { block.start }, true, true, visit)
    }

    /// Visits the complete records of `bytes`, which start at the cursor, and moves the cursor past
    /// them. `closed` tells that the last one is complete. Without `values`, only times are read.
    pub fn walk(
        &self,
        bytes: &[u8],
        cursor: &mut Cursor,
        closed: bool,
        values: bool,
        mut visit: impl FnMut(&Reading<'_>) -> Result<Flow>,
    ) -> Result<Flow> {
        let (mut columns, mut numbers) = (Vec::new(), vec![f64::NAN; self.channels.len()]);
        let needs_columns = values || !matches!(self.series.time, Time::Interval(_));
        let ends = |line: &[u8]| {
            self.series
                .until
                .as_ref()
                .is_some_and(|until| starts_with(line, until))
        };
        let mut at = 0;
        while let Some((mut record, mut next)) = line_at(bytes, at, closed) {
            let mut lines = 1;
            if ends(record) {
                cursor.ended = true;
                break;
            }
            if !self.splitter.is_blank(record)
                && !self
                    .series
                    .ignore
                    .iter()
                    .any(|start| starts_with(record, start))
            {
                // A record of several lines is known to be complete only when the next one starts.
                while let Some(start) = &self.series.record_start {
                    match line_at(bytes, next, closed) {
                        Some((line, after))
                            if !ends(line) && !start.0.is_match(&String::from_utf8_lossy(line)) =>
                        {
                            (record, next, lines) =
                                (&bytes[at..next + line.len()], after, lines + 1);
                        }
                        None if !closed => return Ok(Flow::Continue),
                        _ => break,
                    }
                }
                let line = cursor.lines + 1;
                let place = |error: Error| {
                    error.at(format_args!(
                        "file \"{}\", line {line}",
                        self.recording.file.path.display()
                    ))
                };
                if needs_columns {
                    self.split(record, &mut columns).map_err(place)?;
                }
                cursor.time = self
                    .time(record, &columns, cursor)
                    .ok_or_else(|| place(bad_line(record, "its time is not valid".to_owned())))?;
                cursor.readings += 1;
                if values {
                    self.read_numbers(record, &columns, &mut numbers)
                        .map_err(place)?;
                }
                let time = cursor.time + self.recording.context.clock_offset;
                if visit(&Reading {
                    readings: self,
                    record,
                    columns: &columns,
                    numbers: &numbers,
                    time,
                })
                .map_err(place)?
                    == Flow::Stop
                {
                    return Ok(Flow::Stop);
                }
            }
            cursor.lines += lines;
            cursor.offset += (next - at) as u64;
            at = next;
        }
        Ok(Flow::Continue)
    }

    #[inline(always)]
    fn split(&self, record: &[u8], columns: &mut Vec<Range<usize>>) -> Result<()> {
        if !self.splitter.split(record, columns) {
            return Err(bad_line(
                record,
                "it does not match the template's pattern".to_owned(),
            ));
        }
        let (fewest, most, cells) = self.width;
        if !(fewest..=cells).contains(&columns.len())
            || (most..columns.len()).any(|extra| !column(record, columns, extra).is_empty())
        {
            let expected = if columns.len() < fewest { fewest } else { most };
            return Err(bad_line(
                record,
                format!("it has {} columns, not {expected}", columns.len()),
            ));
        }
        if let Some(headings) = self.moved {
            headings.arrange(columns);
        }
        Ok(())
    }

    #[inline(always)]
    fn read_numbers(
        &self,
        record: &[u8],
        columns: &[Range<usize>],
        numbers: &mut [f64],
    ) -> Result<()> {
        for (located, number) in self
            .channels
            .iter()
            .zip(numbers)
            .filter(|(located, _)| located.channel.kind() == Kind::Number)
        {
            let text = column(record, columns, located.column);
            *number = located.number(text, self.decimal_comma()).ok_or_else(|| {
                bad_line(
                    record,
                    format!("its {} is not a valid number", located.name),
                )
            })?;
        }
        Ok(())
    }

    #[inline(always)]
    fn time(&self, record: &[u8], columns: &[Range<usize>], cursor: &Cursor) -> Option<i64> {
        let micros = |at: &TimeColumn| {
            let text = column(record, columns, at.column - 1);
            // Between semicolons, the point of `1.000` may well separate thousands.
            if self.semicolons && matches!(text, [.., b'.', _, _, _]) {
                return None;
            }
            let number = Ratio::parse(text, self.decimal_comma())
                .map(Ratio::value)
                .or_else(|| {
                    clock::seconds(
                        std::str::from_utf8(text)
                            .ok()
                            .filter(|text| text.contains(':'))?,
                    )
                })?;
            Some(number * (at.scale.unwrap_or(1.0) * SECOND))
        };
        let (base, micros) = match &self.series.time {
            Time::Interval(_) => (self.header.start?, cursor.readings as f64 * self.interval),
            Time::Elapsed(at) => (self.header.start?, micros(at)?),
            Time::Cumulative(at) => (cursor.time, micros(at)?),
            Time::Epoch(at) => (0, micros(at)?),
            Time::Clock { columns: parts, .. } => {
                let parts: Vec<_> = parts
                    .iter()
                    .map(|at| column(record, columns, at - 1))
                    .collect();
                return clock::instant(
                    std::str::from_utf8(&parts.join(&b' ')).ok()?,
                    &self.formats,
                    &self.recording.settings.zone,
                    cursor.time,
                );
            }
        };
        ((base as f64 + micros).abs() < MAX_MICROS)
            .then(|| base + (micros + 0.5_f64.copysign(micros)) as i64)
    }
}

#[cold]
fn bad_line(record: &[u8], why: String) -> Error {
    Error::new(SqlState::BAD_FILE_FORMAT, format!("bad reading: {why}"))
        .with_detail(format!(
            "The line is \"{}\".",
            record[..record.len().min(120)].escape_ascii()
        ))
        .with_hint("Correct or remove the line, or use a template that fits the file.")
}
