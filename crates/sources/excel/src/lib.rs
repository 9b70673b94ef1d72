//! The `excel` source: a table for each sheet of an .xlsx, .xlsb, .xls or .ods workbook.

mod cell;
mod ods;
mod workbook;
mod xls;
mod xlsb;

use std::collections::VecDeque;

use vdb_model::{
    Error, Flow, OptionKind, OptionSpec, Options, Result, Scope, Sink, SqlState, Statistics, Table,
    Type, Value, interrupt,
};
use vdb_source_files::{
    Described, FILE, Folder, Format, OpenFile, Record, Scan, Source, no_column,
};
use vdb_source_grid::{self as grid, Inference, Layout, Reader, Row};

use workbook::{Rows, Workbook};

/// The driver.
pub static DRIVER: Source<Excel> = Source(Excel);

/// The format.
pub struct Excel;

const SHEET: &str = "sheet";
/// Counting a sheet's rows would cost as much as reading them.
const BYTES_PER_ROW: f64 = 50.0;

impl Format for Excel {
    const SCHEMES: &'static [&'static str] = &["excel"];
    const EXTENSIONS: &'static [&'static str] = &["xlsx", "xlsm", "xlsb", "xls", "ods"];
    const PART: Option<&'static str> = Some(SHEET);
    const OPTIONS: &'static [OptionSpec] = &[
        FILE,
        OptionSpec::new(SHEET, &[Scope::Table], OptionKind::Text),
        grid::SKIP_ROWS,
        grid::HEADER_ROWS,
        grid::FOOTER_ROWS,
        grid::INFER_TYPES,
        grid::DECIMAL_MARK,
        grid::DATE_ORDER,
        grid::FIRST_YEAR,
    ];

    fn describe(
        _: &Folder,
        file: OpenFile,
        options: &Options,
        wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<Described>> {
        let mut workbook = Workbook::open(&file)?;
        let mut tables = Vec::new();
        for name in workbook.sheets().into_iter().filter(|name| wanted(name)) {
            let table = workbook
                .rows(&name)
                .and_then(|rows| describe(rows, options))
                .map_err(|error| in_sheet(&file, &name, error));
            tables.push((name, table));
        }
        Ok(tables)
    }

    fn inspect(_: &Folder, file: OpenFile, _: &Options, _: &mut Table) -> Result<Statistics> {
        Ok(Statistics {
            rows: Some(file.len as f64 / BYTES_PER_ROW),
            ..Statistics::default()
        })
    }

    fn scan(
        _: &Folder,
        file: OpenFile,
        options: &Options,
        scan: &Scan,
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        let mut workbook = Workbook::open(&file)?;
        let (sheets, wanted) = (workbook.sheets(), options.get(SHEET).unwrap_or_default());
        let name = sheets
            .iter()
            .find(|name| name.to_lowercase() == wanted.to_lowercase())
            .ok_or_else(|| {
                Error::new(
                    SqlState::UNDEFINED_TABLE,
                    format!("file \"{}\" has no sheet \"{wanted}\"", file.path.display()),
                )
                .with_hint(format!(
                    "Set the option sheet to one of: {}.",
                    sheets.join(", ")
                ))
            })?;
        let place = |error| in_sheet(&file, name, error);
        let mut sheet = workbook
            .rows(name)
            .and_then(|rows| Sheet::new(rows, options))
            .map_err(place)?;
        let mut columns = Vec::new();
        for (at, column) in scan.table.columns.iter().enumerate() {
            let cell = sheet
                .layout
                .position(&column.name, at)
                .or((!scan.uses(at)).then_some(0));
            let cell =
                cell.ok_or_else(|| no_column(&file.path, &column.name, sheet.layout.names()))?;
            columns.push((cell, Reader::new(column, options)?));
        }
        let mut batch = scan.batch();
        while let Some(row) = sheet.next_row().map_err(place)? {
            let pushed = scan.push(
                &mut Cells {
                    row: &row,
                    columns: &columns,
                },
                &mut batch,
                sink,
            );
            if pushed.map_err(|error| place(error.at(format_args!("row {}", row.number))))?
                == Flow::Stop
            {
                return Ok(());
            }
        }
        batch.flush(sink).map(drop)
    }
}

fn in_sheet(file: &OpenFile, sheet: &str, error: Error) -> Error {
    error.at(format_args!(
        "file \"{}\", sheet \"{sheet}\"",
        file.path.display()
    ))
}

fn describe(rows: Rows<'_>, options: &Options) -> Result<Table> {
    let mut sheet = Sheet::new(rows, options)?;
    let mut inference = Inference::default();
    while let Some(row) = sheet.next_row()? {
        row.cells
            .iter()
            .enumerate()
            .for_each(|(column, cell)| inference.observe(column, cell));
    }
    Ok(Table {
        comment: sheet.layout.comment(),
        ..Table::new("", inference.columns(&sheet.layout, options, false)?)
    })
}

/// A sheet's rows of data.
struct Sheet<'a> {
    layout: Layout,
    /// Rows read ahead, to tell which are the last.
    ahead: VecDeque<Row>,
    rest: Rows<'a>,
    footer: Option<usize>,
}

impl<'a> Sheet<'a> {
    fn new(rows: Rows<'a>, options: &Options) -> Result<Sheet<'a>> {
        let skip = options.count(grid::SKIP_ROWS.name)?.unwrap_or(0);
        let mut rest = Box::new(
            rows.skip_while(move |row| row.as_ref().is_ok_and(|row| row.number <= skip))
                .fuse(),
        );
        let mut head = rest
            .by_ref()
            .take(grid::HEAD_ROWS)
            .collect::<Result<Vec<_>>>()?;
        let layout = Layout::find(&head, options)?;
        Ok(Sheet {
            ahead: head.split_off(layout.first_data).into(),
            layout,
            rest,
            footer: grid::footer_rows(options)?,
        })
    }

    fn next_row(&mut self) -> Result<Option<Row>> {
        let footer = self.footer.unwrap_or(0);
        loop {
            interrupt::check()?;
            while self.ahead.len() < footer + 2 {
                let Some(row) = self.rest.next() else { break };
                self.ahead.push_back(row?);
            }
            let Some(row) = self
                .ahead
                .pop_front()
                .filter(|_| self.ahead.len() >= footer)
            else {
                return Ok(None);
            };
            if self.ahead.is_empty() && self.footer.is_none() {
                grid::refuse_totals(&row)?;
            }
            let headings = self.layout.repeated_headings();
            let texts = row
                .cells
                .iter()
                .map(|cell| cell.to_text(&Type::Text).unwrap_or_default());
            if !texts.eq(headings.iter().map(String::as_str)) {
                return Ok(Some(row));
            }
        }
    }
}

struct Cells<'a> {
    row: &'a Row,
    columns: &'a [(usize, Reader)],
}

impl Record for Cells<'_> {
    fn value(&mut self, column: usize) -> Result<Value<'_>> {
        let (cell, reader) = &self.columns[column];
        self.row
            .cells
            .get(*cell)
            .map_or(Ok(Value::Null), |cell| reader.cell(cell))
    }
}
