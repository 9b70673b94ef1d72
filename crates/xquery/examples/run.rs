//! Runs queries without a database, and times them: `run DOCUMENT QUERY-FILE...`

use std::time::Instant;

use vdb_xdm::{DateTime, Sequence};
use vdb_xquery::{Host, Inputs, Options, Query};

const ROUNDS: usize = 10;

struct NoDatabase(DateTime);

impl Host for NoDatabase {
    fn now(&self) -> DateTime {
        self.0
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let text = std::fs::read_to_string(
        arguments
            .next()
            .ok_or("usage: run DOCUMENT QUERY-FILE...")?,
    )?;
    let inputs = Inputs {
        context: Some(vdb_xdm::parse_document(&text, None)?.into()),
        ..Inputs::default()
    };
    let host = NoDatabase(DateTime::from_instant(
        std::time::UNIX_EPOCH.elapsed()?.as_nanos().try_into()?,
        0,
    )?);
    for path in arguments {
        let text = std::fs::read_to_string(&path)?;
        let (mut best, mut output) = (f64::INFINITY, String::new());
        for _ in 0..ROUNDS {
            let (start, mut result) = (Instant::now(), Sequence::empty());
            let query = Query::compile(&text, &Options::default())?;
            query.run(&host, &inputs, &mut |item| result.push(item))?;
            output = vdb_xquery_lib::serialize(&result, query.output())?;
            best = best.min(start.elapsed().as_secs_f64());
        }
        println!("{output}");
        eprintln!("{path}: {:.2} ms", best * 1000.0);
    }
    Ok(())
}
