//! The engine without a database. `make conformance` runs the W3C suites besides.

mod fuzz;
mod language;
mod limits;
mod optimiser;

use vdb_xdm::{DateTime, Error, Sequence};
use vdb_xquery::{Host, Inputs, Options, Query};

struct NoDatabase;

impl Host for NoDatabase {
    fn now(&self) -> DateTime {
        DateTime::from_instant(0, 0).unwrap()
    }
}

/// The serialized result.
fn run(text: &str) -> Result<String, Error> {
    let query = Query::compile(text, &Options::default())?;
    let mut result = Sequence::empty();
    query.run(&NoDatabase, &Inputs::default(), &mut |item| {
        result.push(item)
    })?;
    vdb_xquery_lib::serialize(&result, query.output())
}

/// The serialized result, or the error's code.
fn outcome(text: &str) -> String {
    run(text).unwrap_or_else(|error| error.code.local().to_string())
}

fn plan(text: &str) -> String {
    let query = Query::compile(text, &Options::default()).unwrap();
    query
        .explain(&NoDatabase, &Inputs::default())
        .unwrap()
        .join("\n")
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (query, expected) in cases {
        assert_eq!(outcome(query), *expected, "{query}");
    }
}
