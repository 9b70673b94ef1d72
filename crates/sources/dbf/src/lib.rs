//! The `dbf` source: tables of dBase III and IV, Clipper, FoxPro 2 and Visual FoxPro.

mod field;
mod header;
mod memo;
#[cfg(test)]
mod tests;

use vdb_model::{
    Batch, Column, Flow, OptionKind, OptionSpec, Options, Result, Scope, Sink, Statistics, Table,
    Value,
};
use vdb_source_files::{
    Described, ENCODING, FILE, Folder, Format, OpenFile, Record, Scan, Source, charset, damaged,
    no_column,
};

use field::Field;
use header::Header;
use memo::Memos;

/// The driver.
pub static DRIVER: Source<Dbf> = Source(Dbf);

/// The format.
pub struct Dbf;

const SCOPES: &[Scope] = &[Scope::Server, Scope::Import, Scope::Table];
const INCLUDE_DELETED: &str = "include_deleted";
const RECORD_COUNT: &str = "record_count";
const DELETED_COLUMN: &str = "_deleted";
/// What one thread reads at a time.
const PART_BYTES: usize = 1 << 19;

impl Format for Dbf {
    const SCHEMES: &'static [&'static str] = &["dbf"];
    const EXTENSIONS: &'static [&'static str] = &["dbf"];
    const OPTIONS: &'static [OptionSpec] = &[
        FILE,
        ENCODING,
        OptionSpec::new(INCLUDE_DELETED, SCOPES, OptionKind::Bool),
        OptionSpec::new(
            RECORD_COUNT,
            SCOPES,
            OptionKind::OneOf(&["header", "length"]),
        ),
    ];

    fn describe(
        folder: &Folder,
        file: OpenFile,
        options: &Options,
        _: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<Described>> {
        let header = Header::read(folder, &file, options)?;
        let columns = header
            .fields
            .iter()
            .filter(|field| field.name != DELETED_COLUMN || header.include_deleted);
        let columns = columns
            .map(|field| Column::new(&field.name, field.ty()))
            .collect();
        Ok(vec![(String::new(), Ok(Table::new("", columns)))])
    }

    fn inspect(
        folder: &Folder,
        file: OpenFile,
        options: &Options,
        table: &mut Table,
    ) -> Result<Statistics> {
        let header = Header::read(folder, &file, options)?;
        for column in &mut table.columns {
            if let Some(field) = header.field(&column.name) {
                column.ty = field.clone().read_as(&column.ty).ty();
            }
        }
        Ok(Statistics {
            rows: Some(header.records as f64),
            ..Statistics::default()
        })
    }

    fn scan(
        folder: &Folder,
        file: OpenFile,
        options: &Options,
        scan: &Scan,
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        let header = Header::read(folder, &file, options)?;
        let mut fields = Vec::new();
        for (at, column) in scan.table.columns.iter().enumerate() {
            let field = match header.field(&column.name) {
                Some(field) => field.clone().read_as(&column.ty),
                None if scan.uses(at) => {
                    return Err(no_column(
                        &file.path,
                        &column.name,
                        header.fields.iter().map(|field| &*field.name),
                    ));
                }
                None => Field::deletion_mark(),
            };
            fields.push(Field {
                charset: charset(&column.options)?.or(field.charset),
                ..field
            });
        }
        let needs_memos = fields
            .iter()
            .enumerate()
            .any(|(at, field)| field.is_memo() && scan.uses(at));
        let memos = needs_memos
            .then(|| Memos::open(folder, &file, header.version))
            .transpose()?;

        let per_part = (PART_BYTES / header.record_len).max(1) as u64;
        let read = |part: usize, batch: &mut _, sink: &mut Sink<'_>| {
            let first = part as u64 * per_part;
            let count = per_part.min(header.records - first) as usize;
            let bytes = file.read(
                header.len + first * header.record_len as u64,
                count * header.record_len,
            )?;
            let mut row = Row {
                bytes: &[],
                fields: &fields,
                memos: memos.as_ref(),
                memo: Vec::new(),
                scratch: Vec::new(),
            };
            for (number, record) in (first + 1..).zip(bytes.chunks_exact(header.record_len)) {
                match record[0] {
                    b'*' if !header.include_deleted => continue,
                    b' ' | b'*' | 0 => row.bytes = record,
                    mark => {
                        return Err(damaged(&file.path, format_args!("is damaged at record {number}"))
                            .with_detail(format!("A record starts with a space or an asterisk, not with byte {mark:#04x}."))
                            .with_hint("Restore the file from a backup, or repair it with the program that made it."));
                    }
                }
                let place = |error: vdb_model::Error| {
                    error.at(format_args!(
                        "file \"{}\", record {number}",
                        file.path.display()
                    ))
                };
                if scan.push(&mut row, batch, sink).map_err(place)? == Flow::Stop {
                    return Ok(Flow::Stop);
                }
            }
            Ok(Flow::Continue)
        };
        scan.in_parts(header.records.div_ceil(per_part) as usize, read, sink)
    }
}

struct Row<'a> {
    bytes: &'a [u8],
    fields: &'a [Field],
    memos: Option<&'a Memos>,
    memo: Vec<u8>,
    scratch: Vec<u8>,
}

impl Record for Row<'_> {
    #[inline(always)]
    fn push_common(&self, column: usize, batch: &mut Batch) -> bool {
        let field = &self.fields[column];
        field
            .bytes(self.bytes)
            .and_then(|bytes| field.push_common(bytes, batch))
            .is_some()
    }

    fn value(&mut self, column: usize) -> Result<Value<'_>> {
        let field = &self.fields[column];
        let Some(mut bytes) = field.bytes(self.bytes) else {
            return Ok(Value::Null);
        };
        let place = |error: vdb_model::Error| error.at(format_args!("field {}", field.name));
        if let Some(memos) = self.memos.filter(|_| field.is_memo()) {
            match memos.read(bytes).map_err(place)? {
                Some(memo) => self.memo = memo,
                None => return Ok(Value::Null),
            }
            bytes = &self.memo;
        }
        field.value(bytes, &mut self.scratch).map_err(place)
    }
}
