//! The format of the redo log's row changes.
//!
//! The log is a run of records. A record is the format's version (one byte), a [`Header`] in
//! postcard, then for each row its old values (all columns; not for an insert) and its new values
//! (`Header::columns`). A value is a tag and, by the tag, a postcard number or string.
//!
//! A record is of version 2 only if the source stored something else than it was sent. It then ends
//! with the columns that were sent and, for each row, their values.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use vdb_model::write::{Change, Outcome};
use vdb_model::{Batch, Cell, Column, Error, Key, Options, Result, SqlState, Table, Type, Value};

use crate::compare::same;

/// The version of all that needs no later one.
pub const VERSION: u8 = 1;
/// The version of a record with [`Record::sent`], and the latest that this build reads.
const WITH_SENT: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    Insert,
    Update,
    Delete,
}

impl Operation {
    pub fn name(self) -> &'static str {
        ["insert", "update", "delete"][self as usize]
    }
}

/// What a record keeps of a table: the source's own names, which outlive local renames.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    pub schema: Option<String>,
    pub name: String,
    pub options: Options,
    pub columns: Vec<(String, Type, Options)>,
    /// Empty if the table has no key.
    pub key: Vec<usize>,
}

impl Layout {
    pub fn of(table: &Table) -> Self {
        let column = |column: &Column| {
            let ty = match column.ty.base() {
                // Their values are text, and their definitions long.
                Type::Enum { .. } | Type::Composite { .. } | Type::Range { .. } => Type::Text,
                other => other.clone(),
            };
            (column.name.clone(), ty, column.options.clone())
        };
        Self {
            schema: table.schema.clone(),
            name: table.name.clone(),
            options: table.options.clone(),
            columns: table.columns.iter().map(column).collect(),
            key: table.row_key().unwrap_or_default(),
        }
    }

    /// The table, for a source to inspect.
    pub fn table(&self) -> Table {
        let column = |(name, ty, options): &(String, Type, Options)| Column {
            options: options.clone(),
            ..Column::new(name, ty.clone())
        };
        let key = Key {
            name: String::new(),
            columns: (self.key.iter().map(|&at| self.columns[at].0.clone())).collect(),
        };
        Table {
            schema: self.schema.clone(),
            options: self.options.clone(),
            primary_key: Some(key).filter(|key| !key.columns.is_empty()),
            ..Table::new(&self.name, self.columns.iter().map(column).collect())
        }
    }

    /// The columns that tell rows apart: the key, or else all.
    pub fn identity(&self) -> Vec<usize> {
        if self.key.is_empty() {
            return (0..self.columns.len()).collect();
        }
        self.key.clone()
    }
}

#[derive(Serialize, Deserialize)]
struct Header<'a> {
    operation: Operation,
    layout: Cow<'a, Layout>,
    columns: Cow<'a, [usize]>,
    rows: usize,
}

/// One batch of changes to one table.
#[derive(Clone, Debug)]
pub struct Record {
    pub operation: Operation,
    pub layout: Layout,
    /// The columns of `new`. An inserted row is NULL in the others.
    pub columns: Vec<usize>,
    /// No rows for an insert.
    pub old: Batch,
    /// No rows for a delete.
    pub new: Batch,
    /// The columns and values that the source made `new` from, if it altered a value or set more
    /// columns of an update. Its triggers will do so again.
    pub sent: Option<(Vec<usize>, Batch)>,
}

impl Record {
    pub fn len(&self) -> usize {
        self.old.len().max(self.new.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A whole row as it was.
    pub fn before(&self, row: usize) -> Option<Vec<Value<'_>>> {
        (self.operation != Operation::Insert).then(|| self.old.row(row).collect())
    }

    /// A whole row as it became.
    pub fn after(&self, row: usize) -> Option<Vec<Value<'_>>> {
        if self.operation == Operation::Delete {
            return None;
        }
        let blank = || vec![Value::Null; self.layout.columns.len()];
        let mut values = self.before(row).unwrap_or_else(blank);
        for (&at, value) in self.columns.iter().zip(self.new.row(row)) {
            values[at] = value;
        }
        Some(values)
    }

    /// The whole row to send so that it becomes so again. What the source filled in for a NULL, or
    /// in a column that it `generates`, is sent as it was stored.
    pub fn to_send(&self, row: usize, generates: impl Fn(usize) -> bool) -> Option<Vec<Value<'_>>> {
        let mut values = self.after(row)?;
        if let Some((columns, sent)) = &self.sent {
            let given = columns.iter().zip(sent.row(row));
            for (&at, value) in given.filter(|(at, value)| !value.is_null() && !generates(**at)) {
                values[at] = value;
            }
        }
        Some(values)
    }
}

/// Appends the record of a change that was made.
pub fn encode(layout: &Layout, change: Change<'_>, outcome: &Outcome, out: &mut Vec<u8>) {
    let (operation, given, old, new) = match change {
        Change::Insert { columns, new, .. } => (Operation::Insert, columns, None, Some(new)),
        Change::Update {
            columns, old, new, ..
        } => (Operation::Update, columns, Some(old), Some(new)),
        Change::Delete { old } => (Operation::Delete, &[][..], Some(old), None),
    };
    let stored = new.and(outcome.stored.as_ref());
    let columns = match stored {
        Some(stored) => {
            let differs = |old: &Batch, at| {
                (0..stored.len()).any(|row| old.get(row, at) != stored.get(row, at))
            };
            let kept = |at: &usize| given.contains(at) || old.is_none_or(|old| differs(old, *at));
            (0..layout.columns.len()).filter(kept).collect()
        }
        None => Cow::Borrowed(given),
    };
    let header = Header {
        operation,
        layout: Cow::Borrowed(layout),
        columns,
        rows: stored.or(new).or(old).map_or(0, Batch::len),
    };
    let sent = new.zip(stored).filter(|(new, stored)| {
        let altered = |row| {
            given.iter().zip(new.row(row)).any(|(&at, value)| {
                !value.is_null() && !same(&stored.get(row, at), &value, &layout.columns[at].1)
            })
        };
        // Where rows were skipped, it is not known which.
        new.len() == stored.len()
            && (old.is_some() && header.columns.len() > given.len() || (0..new.len()).any(altered))
    });
    out.push(if sent.is_some() { WITH_SENT } else { VERSION });
    postcard::to_io(&header, &mut *out).expect("a vector takes any header");
    for row in 0..header.rows {
        if let Some(old) = old {
            old.cells(row).iter().for_each(|&cell| put(old, cell, out));
        }
        if let Some(stored) = stored {
            let cells = stored.cells(row);
            (header.columns.iter()).for_each(|&at| put(stored, cells[at], out));
        } else if let Some(new) = new {
            new.cells(row).iter().for_each(|&cell| put(new, cell, out));
        }
    }
    if let Some((new, _)) = sent {
        postcard::to_io(given, &mut *out).expect("a vector takes any list");
        for row in 0..new.len() {
            new.cells(row).iter().for_each(|&cell| put(new, cell, out));
        }
    }
}

/// Writes what postcard would write for the [`Value`], without checking text for UTF-8 again.
#[inline]
fn put(batch: &Batch, cell: Cell, out: &mut Vec<u8>) {
    let zigzag = |number: i64| ((number << 1) ^ (number >> 63)) as u64;
    let (tag, mut number) = match cell {
        Cell::Null => return out.push(0),
        Cell::Bool(value) => (1, value.into()),
        Cell::Int(value) => (2, zigzag(value)),
        Cell::Float(value) => {
            out.push(3);
            return out.extend_from_slice(&value.to_le_bytes());
        }
        Cell::Decimal(digits, _) => (4, zigzag(digits)),
        Cell::Text { len, .. } => (5, len.into()),
        Cell::Bytes { len, .. } => (6, len.into()),
        Cell::Date(days) => (7, zigzag(days.into())),
        Cell::Time(micros) => (8, zigzag(micros)),
        Cell::Timestamp(micros) => (9, zigzag(micros)),
        Cell::Interval(micros) => (10, zigzag(micros)),
    };
    out.push(tag);
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
    match cell {
        Cell::Decimal(_, scale) => out.push(scale),
        Cell::Text { at, len } | Cell::Bytes { at, len } => {
            out.extend_from_slice(batch.content(at, len));
        }
        _ => {}
    }
}

/// The records in a piece of the log, in order.
pub fn decode(mut bytes: &[u8]) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let has_sent = bytes[0] == WITH_SENT;
        let header: Header<'_> = take_versioned(&mut bytes, WITH_SENT)?;
        let width = header.layout.columns.len();
        let named = || header.columns.iter().chain(&header.layout.key);
        if named().any(|&at| at >= width) {
            return Err(damaged());
        }
        let (mut old, mut new) = (Batch::new(width), Batch::new(header.columns.len()));
        for _ in 0..header.rows {
            vdb_model::interrupt::check()?;
            if header.operation != Operation::Insert {
                take_row(&mut bytes, &mut old)?;
            }
            if header.operation != Operation::Delete {
                take_row(&mut bytes, &mut new)?;
            }
        }
        let sent = has_sent.then(|| take_sent(&mut bytes, width, header.rows));
        records.push(Record {
            sent: sent.transpose()?,
            operation: header.operation,
            layout: header.layout.into_owned(),
            columns: header.columns.into_owned(),
            old,
            new,
        });
    }
    Ok(records)
}

fn take_sent(bytes: &mut &[u8], width: usize, rows: usize) -> Result<(Vec<usize>, Batch)> {
    let columns: Vec<usize> = take(bytes)?;
    if columns.iter().any(|&at| at >= width) {
        return Err(damaged());
    }
    let mut sent = Batch::new(columns.len());
    (0..rows).try_for_each(|_| take_row(bytes, &mut sent))?;
    Ok((columns, sent))
}

fn take_row(bytes: &mut &[u8], batch: &mut Batch) -> Result<()> {
    for _ in 0..batch.width() {
        match take::<u8>(bytes)? {
            0 => batch.push(&Value::Null),
            1 => batch.push(&Value::Bool(take(bytes)?)),
            2 => batch.push(&Value::Int(take(bytes)?)),
            3 => batch.push(&Value::Float(take(bytes)?)),
            4 => batch.push(&Value::Decimal(take(bytes)?, take(bytes)?)),
            5 => batch.push_str(take(bytes)?),
            6 => batch.push_bytes(take(bytes)?),
            7 => batch.push(&Value::Date(take(bytes)?)),
            8 => batch.push(&Value::Time(take(bytes)?)),
            9 => batch.push(&Value::Timestamp(take(bytes)?)),
            10 => batch.push(&Value::Interval(take(bytes)?)),
            _ => return Err(damaged()),
        }
    }
    batch.end_row();
    Ok(())
}

pub(crate) fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| damaged())?;
    *bytes = rest;
    Ok(value)
}

pub(crate) fn take_versioned<'a, T: Deserialize<'a>>(
    bytes: &mut &'a [u8],
    latest: u8,
) -> Result<T> {
    match take::<u8>(bytes)? {
        known if (VERSION..=latest).contains(&known) => take(bytes),
        other => Err(Error::unsupported(format!(
            "the redo log holds format {other}, and this build of vdb reads up to format {latest}"
        ))
        .with_hint("Install the version of vdb that wrote it, or a later one.")),
    }
}

pub(crate) fn damaged() -> Error {
    Error::new(SqlState::DATA_CORRUPTED, "a redo log entry is damaged")
        .with_hint("Restore the tables in schema vdb from a backup, or skip it with vdb_resolve().")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(width: usize) -> Layout {
        let column = |at| (format!("c{at}"), Type::Int8, Options::default());
        Layout {
            schema: None,
            name: "t".into(),
            options: Options::default(),
            columns: (0..width).map(column).collect(),
            key: vec![0],
        }
    }

    fn batch(row: &[Value<'_>]) -> Batch {
        let mut batch = Batch::new(row.len());
        batch.push_row(row.iter().cloned());
        batch
    }

    fn update(stored: Option<Batch>) -> Vec<u8> {
        let change = Change::Update {
            guarded: &[],
            columns: &[1],
            defaulted: &[],
            old: &batch(&[Value::Int(1), Value::Int(-2), Value::Null]),
            new: &batch(&[Value::Int(300)]),
        };
        let mut bytes = Vec::new();
        encode(
            &layout(3),
            change,
            &Outcome { count: 1, stored },
            &mut bytes,
        );
        bytes
    }

    #[test]
    fn every_kind_of_value_reads_back() {
        let row = [
            Value::Null,
            Value::Bool(true),
            Value::Int(i64::MIN),
            Value::Float(-0.1),
            Value::Decimal(i64::MAX, 200),
            Value::text("é".repeat(100)),
            Value::Bytes(vec![0, 255].into()),
            Value::Date(i32::MIN),
            Value::Time(1),
            Value::Timestamp(-1),
            Value::Interval(1 << 40),
        ];
        let (mut bytes, old) = (Vec::new(), &batch(&row));
        let outcome = Outcome::default();
        encode(&layout(11), Change::Delete { old }, &outcome, &mut bytes);
        assert_eq!(decode(&bytes).unwrap()[0].before(0).unwrap(), row);
    }

    /// Logs outlive builds. If this fails, add a version and keep reading the old format.
    #[test]
    fn format_1_is_fixed() {
        let expected =
            b"\x01\x01\0\x01t\0\x03\x02c0\x03\0\x02c1\x03\0\x02c2\x03\0\x01\0\x01\x01\x01\
                         \x02\x02\x02\x03\0\x02\xd8\x04";
        assert_eq!(update(None), expected);
        let types = [
            Type::Varchar(1),
            Type::TimestampTz,
            Type::Builtin("".into()),
        ];
        assert_eq!(postcard::to_stdvec(&types).unwrap(), [8, 1, 14, 22, 0]);
    }

    #[test]
    fn what_the_source_changed_by_itself_is_logged() {
        let stored = [Value::Int(1), Value::Int(300), Value::Int(9)];
        let records = decode(&update(Some(batch(&stored)))).unwrap();
        assert_eq!(records[0].columns, [1, 2]);
        assert_eq!(records[0].after(0).unwrap(), stored);
        let stored = [Value::Int(1), Value::Int(600), Value::Null];
        let records = decode(&update(Some(batch(&stored)))).unwrap();
        assert_eq!(records[0].after(0).unwrap(), stored);
        assert_eq!(
            records[0].to_send(0, |_| false).unwrap()[1],
            Value::Int(300)
        );
    }

    #[test]
    fn a_cut_record_and_a_later_format_are_refused() {
        let mut bytes = update(None);
        for length in 1..bytes.len() {
            let error = decode(&bytes[..length]).unwrap_err();
            assert_eq!(error.state, SqlState::DATA_CORRUPTED);
        }
        bytes[0] = 3;
        assert!(decode(&bytes).unwrap_err().message.contains("format 3"));
    }
}
