//! The `csv` source: a table for each file of delimited text.

mod input;
mod split;
mod table;

use vdb_model::{
    Batch, Flow, OptionKind, OptionSpec, Options, Result, Scope, Sink, Statistics, Table, Value,
};
use vdb_recode::Charset;
use vdb_source_files::{
    Described, ENCODING, FILE, Folder, Format, OpenFile, Record, Scan, Source, charset, no_column,
};
use vdb_source_grid::{self as grid, Inference, Reader};

use input::Fields;
use table::CsvTable;

/// The driver.
pub static DRIVER: Source<Csv> = Source(Csv);

/// The format.
pub struct Csv;

const SCOPES: &[Scope] = &[Scope::Server, Scope::Import, Scope::Table];
const DELIMITER: OptionSpec = OptionSpec::new("delimiter", SCOPES, OptionKind::Text);
const QUOTING: OptionSpec = OptionSpec::new("quoting", SCOPES, OptionKind::Bool);
const PAD_ROWS: OptionSpec = OptionSpec::new("pad_rows", SCOPES, OptionKind::Bool);

impl Format for Csv {
    const SCHEMES: &'static [&'static str] = &["csv"];
    const EXTENSIONS: &'static [&'static str] = &["csv", "tsv"];
    const OPTIONS: &'static [OptionSpec] = &[
        FILE,
        ENCODING,
        DELIMITER,
        QUOTING,
        PAD_ROWS,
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
        _: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<Described>> {
        let csv = CsvTable::open(file, options)?;
        let mut inference = Inference::default();
        let observe = |(inference, scratch): &mut (Inference, Vec<u8>), fields: &Fields<'_>| {
            for (field, span) in fields.spans.iter().enumerate() {
                if !span.is_empty() && inference.is_open(field) {
                    // What cannot be decoded is text, and vdb_suggest_encoding needs the table to exist.
                    let text = fields
                        .text(field, csv.input.charset, None, scratch)
                        .unwrap_or("\u{FFFD}");
                    inference.observe(field, &Value::text(text));
                }
            }
            Ok(())
        };
        csv.gather(Default::default, observe, |(part, _)| {
            inference.merge(part);
            Ok(true)
        })?;
        let columns = inference
            .columns(&csv.layout, options, csv.splitter.delimiter == b';')
            .map_err(|error| {
                error.at(format_args!("file \"{}\"", csv.input.file.path.display()))
            })?;
        Ok(vec![(
            String::new(),
            Ok(Table {
                comment: csv.layout.comment(),
                ..Table::new("", columns)
            }),
        )])
    }

    fn inspect(_: &Folder, file: OpenFile, options: &Options, _: &mut Table) -> Result<Statistics> {
        Ok(Statistics {
            rows: Some(CsvTable::open(file, options)?.estimated_rows()),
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
        let csv = CsvTable::open(file, options)?;
        let mut columns = Vec::new();
        for (at, column) in scan.table.columns.iter().enumerate() {
            let field = csv
                .layout
                .position(&column.name, at)
                .or((!scan.uses(at)).then_some(0));
            let field = field
                .ok_or_else(|| no_column(&csv.input.file.path, &column.name, csv.layout.names()))?;
            columns.push((
                field,
                charset(&column.options)?,
                Reader::new(column, options)?,
            ));
        }
        let new = || Part {
            full: Vec::new(),
            batch: scan.batch(),
            scratch: Vec::new(),
        };
        let visit = |Part {
                         full,
                         batch,
                         scratch,
                     }: &mut Part,
                     fields: &Fields<'_>| {
            let mut keep = |batch: &mut Batch| {
                full.push(batch.take());
                Ok(Flow::Continue)
            };
            scan.push(
                &mut Row {
                    fields,
                    columns: &columns,
                    charset: csv.input.charset,
                    scratch,
                },
                batch,
                &mut keep,
            )
            .map(drop)
        };
        csv.gather(new, visit, |part| {
            for mut batch in part.full.into_iter().chain([part.batch]) {
                if batch.flush(sink)? == Flow::Stop {
                    return Ok(false);
                }
            }
            Ok(true)
        })
    }
}

/// The rows of one part of the file.
struct Part {
    full: Vec<Batch>,
    batch: Batch,
    scratch: Vec<u8>,
}

struct Row<'a> {
    fields: &'a Fields<'a>,
    /// Each column's field, its own charset and its reader.
    columns: &'a [(usize, Option<Charset>, Reader)],
    charset: Charset,
    scratch: &'a mut Vec<u8>,
}

impl Record for Row<'_> {
    #[inline(always)]
    fn push_common(&self, column: usize, batch: &mut Batch) -> bool {
        let (field, own, reader) = &self.columns[column];
        let Some(span) = self
            .fields
            .spans
            .get(*field)
            .filter(|span| !span.escaped && !span.is_empty() && own.is_none())
        else {
            return false;
        };
        let bytes = &self.fields.bytes[span.start..span.end];
        if !reader.is_text() {
            return reader.push_plain(bytes, batch).is_some();
        }
        match self.fields.checked.get(span.start..span.end) {
            Some(text) => {
                batch.push_str(text);
                true
            }
            None => self.charset.code_page().is_some_and(|page| {
                batch.push_decoded(&self.fields.bytes[span.start..], bytes.len(), page)
            }),
        }
    }

    fn value(&mut self, column: usize) -> Result<Value<'_>> {
        let (field, own, reader) = &self.columns[column];
        reader.text(self.fields.text(*field, self.charset, *own, self.scratch)?)
    }
}
