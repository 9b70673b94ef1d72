//! A workbook's sheets as rows of values.

use std::fs::File;
use std::io::BufReader;
use std::sync::Arc;

use calamine::{Data, ExcelDateTime, Reader, SheetType, Sheets};
use vdb_model::{Error, MICROS_PER_DAY, Result, SqlState, Value, days_from_civil, interrupt};
use vdb_source_files::{OpenFile, damaged};
use vdb_source_grid::{Order, Row, parse_moment};

use crate::padding::{self, Paddings};

/// Excel's own limit.
pub(crate) const MAX_COLUMNS: u32 = 16_384;

/// The rows that are not empty, in order.
pub(crate) type Rows<'a> = Box<dyn Iterator<Item = Result<Row>> + 'a>;

/// A row, a column and a value.
type Cell = (u32, u32, Value<'static>);

pub(crate) struct Workbook(Sheets<BufReader<Arc<File>>>, Arc<File>);

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::new(
        SqlState::BAD_FILE_FORMAT,
        format!("the sheet cannot be read: {cause}"),
    )
    .with_hint("Open the workbook and save it again.")
}

impl Workbook {
    /// Goes by the content, as exports often carry the wrong extension.
    pub fn open(file: &OpenFile) -> Result<Workbook> {
        let handle = Arc::new(file.whole()?);
        let reader = || BufReader::new(Arc::clone(&handle));
        let opening = file.read(0, 128)?;
        let sheets = if opening.starts_with(&[0xD0, 0xCF, 0x11, 0xE0]) {
            calamine::Xls::new(reader())
                .map(Sheets::Xls)
                .map_err(|cause| cause.to_string())
        } else if !opening.starts_with(b"PK") {
            return Err(damaged(&file.path, "is not a workbook")
                .with_hint("If it holds delimited text, attach it with the scheme csv."));
        } else if opening
            .get(30..)
            .is_some_and(|name| name.starts_with(b"mimetype"))
        {
            calamine::Ods::new(reader())
                .map(Sheets::Ods)
                .map_err(|cause| cause.to_string())
        } else {
            calamine::Xlsx::new(reader())
                .map_err(|cause| cause.to_string())
                .map(Sheets::Xlsx)
                .or_else(|cause| {
                    let ods = || calamine::Ods::new(reader()).ok().map(Sheets::Ods);
                    ods()
                        .or_else(|| calamine::Xlsb::new(reader()).ok().map(Sheets::Xlsb))
                        .ok_or(cause)
                })
        };
        sheets
            .map(|sheets| Workbook(sheets, handle))
            .map_err(|cause| {
                damaged(
                    &file.path,
                    "is cut off, damaged, too large or protected by a password",
                )
                .with_detail(format!("The reader reports: {cause}."))
                .with_hint("Copy the file again, or open it and save it without a password.")
            })
    }

    /// The sheets that hold cells, hidden ones too.
    pub fn sheets(&self) -> Vec<String> {
        let worksheets = self
            .0
            .sheets_metadata()
            .iter()
            .filter(|sheet| sheet.typ == SheetType::WorkSheet);
        worksheets.map(|sheet| sheet.name.clone()).collect()
    }

    fn paddings(&self, sheet: &str) -> Result<Paddings> {
        let sheets = self.0.sheets_metadata();
        let at = sheets.iter().take_while(|own| own.name != sheet).count();
        let file = BufReader::new(Arc::clone(&self.1));
        let found = match self.0 {
            // calamine also reads containers that break the format's rules.
            Sheets::Xls(_) => Ok(Paddings::of_xls(file, at).unwrap_or_default()),
            Sheets::Ods(_) => Paddings::of_ods(file, at).map_err(unreadable),
            _ => Ok(Paddings::default()),
        };
        interrupt::check().and(found)
    }

    pub fn rows(&mut self, sheet: &str) -> Result<Rows<'_>> {
        let paddings = self.paddings(sheet)?;
        // Only .xlsx is read as a stream.
        let xlsx = match &mut self.0 {
            Sheets::Xlsx(xlsx) => xlsx,
            other => {
                let range = other.worksheet_range(sheet).map_err(unreadable)?;
                let (top, left) = range.start().unwrap_or_default();
                let rows = (top..).zip(range.into_rows());
                let cells = rows.flat_map(move |(row, cells)| {
                    (left..)
                        .zip(cells)
                        .map(move |(column, data)| (row, column, data))
                });
                let cells =
                    cells
                        .filter(|cell| cell.2 != Data::Empty)
                        .map(move |(row, column, data)| {
                            Ok((row, column, value(data, paddings.at(row, column))))
                        });
                return Ok(into_rows(cells));
            }
        };
        let mut reader = xlsx.worksheet_cells_reader(sheet).map_err(unreadable)?;
        let padding = |style: &calamine::Style| {
            padding::width_of(style.number_format.as_ref()?.format_code.as_bytes())
        };
        let paddings: Vec<Option<usize>> = reader.styles().iter().map(padding).collect();
        let cells = std::iter::from_fn(move || reader.next_cell_with_style_id().transpose()).map(
            move |cell| {
                let (cell, style) = cell.map_err(unreadable)?;
                let (row, column) = cell.get_position();
                Ok((
                    row,
                    column,
                    value(
                        cell.get_value().clone().into(),
                        paddings.get(style).copied().flatten(),
                    ),
                ))
            },
        );
        Ok(into_rows(cells))
    }
}

fn into_rows<'a>(cells: impl Iterator<Item = Result<Cell>> + 'a) -> Rows<'a> {
    let checked = cells.map(|cell| interrupt::check().and(cell));
    let mut cells = checked
        .filter(|cell| !matches!(cell, Ok((_, _, Value::Null))))
        .peekable();
    let mut previous = 0;
    Box::new(std::iter::from_fn(move || {
        let index = match cells.peek()? {
            Ok((row, ..)) => *row,
            Err(error) => return Some(Err(error.clone())),
        };
        let number = u64::from(index) + 1;
        let mut row = Row {
            number,
            after_gap: number > previous + 1,
            cells: Vec::new(),
        };
        previous = number;
        while let Some(Ok((_, column, value))) =
            cells.next_if(|cell| matches!(cell, Ok((row, ..)) if *row == index))
        {
            if column >= MAX_COLUMNS {
                return Some(Err(unreadable(format_args!(
                    "row {number} has more than {MAX_COLUMNS} columns"
                ))));
            }
            row.cells
                .resize(row.cells.len().max(column as usize + 1), Value::Null);
            row.cells[column as usize] = value;
        }
        Some(Ok(row))
    }))
}

/// `padding` is the width of a format such as `00000`, which shows a number as a code.
fn value(data: Data, padding: Option<usize>) -> Value<'static> {
    match data {
        Data::Empty => Value::Null,
        Data::Bool(truth) => Value::Bool(truth),
        Data::Int(whole) => value(Data::Float(whole as f64), padding),
        Data::Float(number) => match padding {
            Some(width) if number.fract() == 0.0 && number >= 0.0 => {
                Value::text(format!("{number:0width$}"))
            }
            _ => {
                Value::parse_decimal(number.to_string().as_bytes()).unwrap_or(Value::Float(number))
            }
        },
        Data::String(text) if text.trim().is_empty() => Value::Null,
        Data::String(text) if text.trim().len() == text.len() => Value::text(text),
        Data::String(text) => Value::text(text.trim().to_owned()),
        Data::DateTime(serial) => moment(&serial).unwrap_or(Value::Float(serial.as_f64())),
        Data::DateTimeIso(text) => match parse_moment(&text, Order::DayFirst, 2000) {
            Some(spelling) if !spelling.zoned => date_if_midnight(spelling.value),
            _ => Value::text(text),
        },
        Data::DurationIso(text) => {
            duration(&text).map_or_else(|| Value::text(text), time_or_interval)
        }
        Data::Error(error) => Value::text(error.to_string()),
    }
}

fn moment(serial: &ExcelDateTime) -> Option<Value<'static>> {
    let days = serial.as_f64();
    // A serial number is exact to about a millisecond.
    let micros = ((days * 86_400_000.0).round() as i64).checked_mul(1000)?;
    if serial.is_duration() {
        return Some(Value::Interval(micros));
    }
    if days < 1.0 {
        return Some(time_or_interval(micros));
    }
    let (year, month, day, hour, minute, second, milli) = serial.to_ymd_hms_milli();
    let seconds = i64::from(days_from_civil(year.into(), month.into(), day.into())?) * 86_400
        + i64::from(hour) * 3600
        + i64::from(minute) * 60
        + i64::from(second);
    Some(date_if_midnight(Value::Timestamp(
        (seconds * 1000 + i64::from(milli)) * 1000,
    )))
}

fn date_if_midnight(value: Value<'static>) -> Value<'static> {
    match value {
        Value::Timestamp(micros) if micros % MICROS_PER_DAY == 0 => {
            Value::Date((micros / MICROS_PER_DAY) as i32)
        }
        other => other,
    }
}

fn time_or_interval(micros: i64) -> Value<'static> {
    if (0..MICROS_PER_DAY).contains(&micros) {
        Value::Time(micros)
    } else {
        Value::Interval(micros)
    }
}

/// OpenDocument writes a time as `PT13H30M00S`.
fn duration(text: &str) -> Option<i64> {
    text.parse::<jiff::SignedDuration>()
        .ok()?
        .as_micros()
        .try_into()
        .ok()
}
