//! A workbook's sheets as rows of values.

use std::fs::File;
use std::io::BufReader;
use std::sync::Arc;

use calamine::{Reader, SheetType, Xlsb, Xlsx};
use vdb_model::{Error, Result, SqlState, Value, interrupt};
use vdb_source_files::{OpenFile, damaged};
use vdb_source_grid::Row;
use zip::ZipArchive;

use crate::cell::{Cell, padding_of, value};
use crate::ods::{self, Ods};
use crate::xls::Xls;
use crate::xlsb;

/// Excel's own limit.
const MAX_COLUMNS: u32 = 16_384;

/// The rows that are not empty, in order.
pub(crate) type Rows<'a> = Box<dyn Iterator<Item = Result<Row>> + 'a>;

/// What a format's reader gives. Its error is the cause in a message about the file or the sheet.
pub(crate) type Parsed<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub(crate) type Input = BufReader<Arc<File>>;

pub(crate) enum Workbook {
    Xlsx(Box<Xlsx<Input>>),
    Xlsb(Box<Xlsb<Input>>, ZipArchive<Input>),
    Xls(Box<Xls>),
    Ods(Ods),
}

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
        let input = || BufReader::new(Arc::clone(&handle));
        let workbook = match file.read(0, 4)?[..] {
            [0xD0, 0xCF, 0x11, 0xE0] => Xls::open(input()).map(|xls| Workbook::Xls(xls.into())),
            [b'P', b'K', ..] => Workbook::zipped(input),
            _ => {
                return Err(damaged(&file.path, "is not a workbook")
                    .with_hint("If it holds delimited text, attach it with the scheme csv."));
            }
        };
        interrupt::check()?;
        workbook.map_err(|cause| {
            damaged(&file.path, "is cut off, damaged or protected by a password")
                .with_detail(format!("The reader reports: {cause}."))
                .with_hint("Copy the file again, or open it and save it without a password.")
        })
    }

    fn zipped(input: impl Fn() -> Input) -> Parsed<Workbook> {
        let mut archive = ZipArchive::new(input())?;
        Ok(if archive.index_for_name(ods::CONTENT).is_some() {
            Workbook::Ods(Ods::read(archive.by_name(ods::CONTENT)?)?)
        } else if xlsb::is_in(&archive) {
            Workbook::Xlsb(Xlsb::new(input())?.into(), archive)
        } else {
            Workbook::Xlsx(Xlsx::new(input())?.into())
        })
    }

    /// The sheets that hold cells, hidden ones too.
    pub fn sheets(&self) -> Vec<String> {
        let all = match self {
            Workbook::Xlsx(book) => book.sheets_metadata(),
            Workbook::Xlsb(book, _) => book.sheets_metadata(),
            Workbook::Xls(book) => book.sheets(),
            Workbook::Ods(book) => return book.sheets(),
        };
        let worksheets = all.iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
        worksheets.map(|sheet| sheet.name.clone()).collect()
    }

    pub fn rows(&mut self, sheet: &str) -> Result<Rows<'_>> {
        let rows = match self {
            Workbook::Xlsx(book) => xlsx_cells(book, sheet).map(into_rows),
            Workbook::Xlsb(book, archive) => xlsb::cells(book, archive, sheet).map(into_rows),
            Workbook::Xls(book) => book.cells(sheet).map(|cells| into_rows(cells.map(Ok))),
            Workbook::Ods(book) => Ok(into_rows(book.cells(sheet).map(Ok))),
        };
        interrupt::check().and(rows.map_err(unreadable))
    }
}

fn xlsx_cells<'a>(
    book: &'a mut Xlsx<Input>,
    sheet: &str,
) -> Parsed<impl Iterator<Item = Parsed<Cell>> + use<'a>> {
    let mut reader = book.worksheet_cells_reader(sheet)?;
    let padding =
        |style: &calamine::Style| padding_of(style.number_format.as_ref()?.format_code.as_bytes());
    let paddings: Vec<Option<usize>> = reader.styles().iter().map(padding).collect();
    let cells = std::iter::from_fn(move || reader.next_cell_with_style_id().transpose());
    Ok(cells.map(move |cell| {
        let (cell, style) = cell?;
        let (row, column) = cell.get_position();
        let padding = paddings.get(style).copied().flatten();
        Ok((row, column, value(cell.get_value().clone().into(), padding)))
    }))
}

fn into_rows<'a>(cells: impl Iterator<Item = Parsed<Cell>> + 'a) -> Rows<'a> {
    let checked = cells.map(|cell| interrupt::check().and(cell.map_err(unreadable)));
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
