//! `vdb.row_checksum`, for rows whose source does not compute it.

use std::hash::{DefaultHasher, Hash, Hasher};

use vdb_model::{Result, Value};

use crate::pg::Call;
use crate::pg::call::sql_function;

sql_function!(vdb_row_checksum);
fn vdb_row_checksum(call: &mut Call) -> Result<()> {
    let mut hasher = DefaultHasher::new();
    (0..call.arg_count()).for_each(|index| call.text(index).hash(&mut hasher));
    call.set(&Value::Int((hasher.finish() >> 4) as i64));
    Ok(())
}
