//! SQL run within the backend, with the model's values going in and out.
//!
//! A parameter has the type of its variant (`Int` is bigint, `Text` and `Null` are text), so cast it
//! where another is meant: `$1::regclass`. SQL errors are raised, not returned.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, Oid};
use vdb_model::{Flow, Result, Value};

use super::datum::{Builder, Reader, Scratch};
use super::text;
use super::types::PgType;

/// Rows fetched from a cursor at a time.
const FETCH: i64 = 1000;

/// A result row.
pub type Row = Vec<Value<'static>>;

/// Runs a query under the calling statement's snapshot, so it does not see that statement's writes.
pub fn query(sql: &str, params: &[Value<'_>]) -> Vec<Row> {
    perform(sql, params, true).0
}

/// Runs any statements, each under a fresh snapshot, and gives the last one's rows.
pub fn execute(sql: &str, params: &[Value<'_>]) -> Vec<Row> {
    perform(sql, params, false).0
}

/// As [`execute`], for statements without parameters or a result.
pub fn run(sql: &str) {
    execute(sql, &[]);
}

/// As [`execute`], for a query of text parameters whose one value is JSON.
pub fn json<T: serde::de::DeserializeOwned>(sql: &str, params: &[&str]) -> Result<T> {
    let params: Vec<_> = params.iter().map(|&param| Value::text(param)).collect();
    let rows = execute(sql, &params);
    let text = rows.first().and_then(|row| row.first()?.as_str());
    serde_json::from_str(text.unwrap_or("null")).map_err(vdb_model::Error::internal)
}

/// As [`execute`], but gives the number of rows affected.
pub fn modify(sql: &str, params: &[Value<'_>]) -> u64 {
    perform(sql, params, false).1
}

/// Streams a query's rows in bounded memory. `read_only` chooses between the snapshots of
/// [`query`] and [`execute`]. `visit` may run SQL itself.
pub fn each(
    sql: &str,
    params: &[Value<'_>],
    read_only: bool,
    visit: &mut dyn FnMut(&[Value<'_>]) -> Result<Flow>,
) -> Result<()> {
    // SAFETY: the arguments and tuples live in the connection's memory until it is finished.
    unsafe {
        connected(params, |args| {
            let portal = pg_sys::SPI_cursor_open_with_args(
                null_mut(),
                text::to_c(sql),
                args.types.len() as i32,
                args.types.as_mut_ptr(),
                args.datums.as_mut_ptr(),
                args.nulls.as_ptr(),
                read_only,
                pg_sys::CURSOR_OPT_NO_SCROLL as i32,
            );
            let scratch = Scratch::new();
            let result = loop {
                pg_sys::SPI_cursor_fetch(portal, true, FETCH);
                let (table, count) = (pg_sys::SPI_tuptable, pg_sys::SPI_processed);
                let flow = visit_rows(table, &scratch, visit);
                pg_sys::SPI_freetuptable(table);
                scratch.reset();
                if !matches!(flow, Ok(Flow::Continue)) || count < FETCH as u64 {
                    break flow.map(|_| ());
                }
            };
            pg_sys::SPI_cursor_close(portal);
            result
        })
    }
}

fn perform(sql: &str, params: &[Value<'_>], read_only: bool) -> (Vec<Row>, u64) {
    // SAFETY: as in `each`.
    unsafe {
        connected(params, |args| {
            let status = pg_sys::SPI_execute_with_args(
                text::to_c(sql),
                args.types.len() as i32,
                args.types.as_mut_ptr(),
                args.datums.as_mut_ptr(),
                args.nulls.as_ptr(),
                read_only,
                0,
            );
            assert!(
                status >= 0,
                "this kind of statement cannot run within a function"
            );
            let (mut rows, count) = (Vec::new(), pg_sys::SPI_processed);
            let _ = visit_rows(pg_sys::SPI_tuptable, &Scratch::new(), &mut |row| {
                rows.push(row.iter().cloned().map(Value::into_owned).collect());
                Ok(Flow::Continue)
            });
            (rows, count)
        })
    }
}

#[derive(Default)]
struct Arguments {
    types: Vec<Oid>,
    datums: Vec<Datum>,
    nulls: Vec<std::ffi::c_char>,
}

/// After an error, the abort of the (sub)transaction closes the connection.
unsafe fn connected<T>(params: &[Value<'_>], work: impl FnOnce(&mut Arguments) -> T) -> T {
    unsafe {
        pg_sys::SPI_connect();
        let mut args = Arguments {
            types: params.iter().map(type_of).collect(),
            ..Arguments::default()
        };
        let builder = |&oid: &Oid| Builder::new(PgType::new(oid, -1), PgType::new(oid, -1).model());
        let mut builders: Vec<_> = args.types.iter().map(builder).collect();
        for (builder, value) in builders.iter_mut().zip(params) {
            let datum = builder.value(value);
            args.datums.push(datum.unwrap_or(Datum::null()));
            args.nulls
                .push(if datum.is_some() { b' ' } else { b'n' } as _);
        }
        let result = work(&mut args);
        pg_sys::SPI_finish();
        result
    }
}

fn type_of(value: &Value<'_>) -> Oid {
    match value {
        Value::Null | Value::Text(_) => pg_sys::TEXTOID,
        Value::Bool(_) => pg_sys::BOOLOID,
        Value::Int(_) => pg_sys::INT8OID,
        Value::Float(_) => pg_sys::FLOAT8OID,
        Value::Decimal(..) => pg_sys::NUMERICOID,
        Value::Bytes(_) => pg_sys::BYTEAOID,
        Value::Date(_) => pg_sys::DATEOID,
        Value::Time(_) => pg_sys::TIMEOID,
        Value::Timestamp(_) => pg_sys::TIMESTAMPTZOID,
        Value::Interval(_) => pg_sys::INTERVALOID,
    }
}

unsafe fn visit_rows(
    table: *mut pg_sys::SPITupleTable,
    scratch: &Scratch,
    visit: &mut dyn FnMut(&[Value<'_>]) -> Result<Flow>,
) -> Result<Flow> {
    unsafe {
        let Some(table) = table.as_ref() else {
            return Ok(Flow::Stop);
        };
        let readers: Vec<_> = PgType::of_row(table.tupdesc)
            .into_iter()
            .map(Reader::new)
            .collect();
        let (mut datums, mut nulls) = (
            vec![Datum::null(); readers.len()],
            vec![false; readers.len()],
        );
        let mut row = Vec::with_capacity(readers.len());
        for at in 0..table.numvals as usize {
            pg_sys::heap_deform_tuple(
                *table.vals.add(at),
                table.tupdesc,
                datums.as_mut_ptr(),
                nulls.as_mut_ptr(),
            );
            row.clear();
            let read =
                |(column, reader): (usize, &Reader)| reader.read(datums[column], nulls[column]);
            scratch.run(|| row.extend(readers.iter().enumerate().map(read)));
            if visit(&row)? == Flow::Stop {
                return Ok(Flow::Stop);
            }
        }
        Ok(Flow::Continue)
    }
}
