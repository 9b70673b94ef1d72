//! Tests of the function library that need no W3C suite.

mod examples;
mod robustness;

use vdb_xdm::{DateTime, Result, Sequence};
use vdb_xquery::{Host, Inputs, Options, Query};

struct Epoch;

impl Host for Epoch {
    fn now(&self) -> DateTime {
        DateTime::from_instant(0, 0).unwrap()
    }
}

fn run(query: &str, inputs: &Inputs) -> Result<Sequence> {
    let mut result = Sequence::empty();
    Query::compile(query, &Options::default())?
        .run(&Epoch, inputs, &mut |item| result.push(item))?;
    Ok(result)
}

/// The items' strings with bars between them, or the error's code.
fn outcome(query: &str) -> String {
    match run(query, &Inputs::default()) {
        Ok(items) => items
            .iter()
            .map(|item| item.string_value().unwrap().to_string())
            .collect::<Vec<_>>()
            .join("|"),
        Err(error) => error.code.local().to_string(),
    }
}
