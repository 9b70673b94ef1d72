//! What `vdb.sources` learns by asking a source.

use vdb_model::{Result, SqlState, Value};

use crate::link::{Link, Source};
use crate::pg::call::sql_function;
use crate::pg::{Call, backend, catalog};

sql_function!(vdb_probe);
fn vdb_probe(call: &mut Call) -> Result<()> {
    let Some(server) = catalog::server_named(&call.required(0, "source")?) else {
        return Ok(());
    };
    // A session of its own, since an open one may outlive the server's willingness to accept more.
    let reached = Source::resolve(server, backend::current_user())
        .and_then(|source| Link::new(source).call(|_| Ok(())));
    backend::process_interrupts();
    let (state, detail) = match reached {
        Ok(()) => ("ok", Value::Null),
        Err(error) if error.state == SqlState::UNDEFINED_OBJECT => {
            ("unknown", Value::text(error.to_string()))
        }
        Err(error) => ("unreachable", Value::text(error.to_string())),
    };
    call.emit(&[Value::text(state), detail]);
    Ok(())
}
