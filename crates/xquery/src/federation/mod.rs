//! Runs `common-schema()` on a database without reading more of it than the query needs.
//!
//! There are two ways to give a query its nodes.
//!
//! - **Directly.** A path that leads to a table's rows becomes a select, which then absorbs what it
//!   can of the filters, joins, order, limits and aggregates around it. A path that leads into
//!   documents runs on their cached trees. This is sound as long as the query neither climbs out of
//!   a row or a document nor asks whether nodes from two selects are the same.
//! - **Through one shared tree**, shaped like the export, that holds only the tables, columns and
//!   files that the query can reach. This is always sound.
//!
//! `flow` finds out which nodes reach which expression, and so which way is open.

mod advice;
mod aggregate;
mod excerpt;
mod flow;
mod push;
pub mod relational;
mod resolve;
mod restrict;
mod rows;
mod schema;
mod translate;
mod view;
mod write;

use vdb_xdm::{Error, Result, err};

use crate::eval::Machine;
use crate::fault::Sources;
use crate::optimise::{self, Stability};
use crate::plan::Program;
use crate::{Host, Inputs};
use relational::{Alias, Select};
use resolve::Direct;
use schema::Schema;
pub use view::{View, document_order};

pub fn no_database() -> Error {
    err!(FODC0002, "common-schema() has no database here")
}

/// One use of a table's rows, under the alias that is its position among the query's scans.
#[derive(Default)]
struct Scan {
    select: Select,
    /// The scan whose select reads this table too, if it was joined to another.
    joined_to: Option<usize>,
    /// Whether the query relies on each row being one node, in document order.
    needs_identity: bool,
    /// Whether nothing depends on the order of the rows.
    unordered: bool,
    /// Whether the select gives groups, whose outputs are the children of its row elements.
    aggregated: bool,
    /// Whether the rows are asked for only once.
    streamed: bool,
}

impl Scan {
    fn new(alias: Alias) -> Self {
        Self {
            select: Select {
                tables: vec![alias],
                ..Select::default()
            },
            ..Self::default()
        }
    }

    /// Those that get row elements of their own.
    fn aliases(&self) -> &[Alias] {
        if self.aggregated {
            &self.select.tables[..1]
        } else {
            &self.select.tables
        }
    }

    /// Whether a further condition, order or grouping would apply to the rows that it gives now.
    fn is_open(&self) -> bool {
        !self.aggregated && self.select.limit.is_none() && self.select.offset == 0
    }
}

/// Specialises a normalised program to the database and to the values of its external variables.
pub fn plan<'a>(
    generic: &Program,
    sources: &Sources,
    host: &'a dyn Host,
    inputs: &Inputs,
) -> Result<(Program, View<'a>)> {
    let schema = Schema::new(host.database().ok_or_else(no_database)?)?;
    let mut spelled_out = generic.clone();
    resolve::inline_paths(&mut spelled_out, &schema);
    for (at, message) in flow::unknown_names(&spelled_out, &schema)? {
        let place = sources.locate(err!(XPST0005, "{message}"), at).location;
        host.warn(&place.map_or_else(
            || message.clone(),
            |place| format!("line {}, column {}: {message}", place.line, place.column),
        ));
    }
    let mut direct = Direct {
        tables: true,
        documents: true,
    };
    let (mut program, mut scans) = loop {
        let mut program = spelled_out.clone();
        let mut scans = resolve::paths(&mut program, &schema, direct)?;
        let facts = flow::analyse(&program, &schema, &scans)?;
        let allowed = Direct {
            tables: direct.tables && facts.sound.tables,
            documents: direct.documents && facts.sound.documents,
        };
        if allowed == direct {
            facts
                .identified
                .iter()
                .for_each(|&scan| scans[scan].needs_identity = true);
            break (program, scans);
        }
        direct = allowed;
    };
    let stability = Stability::of(&program);
    let mut machine = Machine::new(generic, sources, host, inputs, None);
    let mut pusher = push::Pusher {
        catalog: &schema.catalog,
        scans: &mut scans,
        machine: &mut machine,
        stability: &stability,
        slots: 0,
        failure: None,
    };
    for body in &mut program.bodies {
        pusher.slots = body.slots;
        body.expr.rewrite(&mut |expr| {
            optimise::simplify(expr);
            pusher.push(expr);
            optimise::simplify(expr);
        });
        body.slots = pusher.slots;
    }
    pusher.restrict(&mut program);
    if let Some(error) = pusher.failure {
        return Err(error);
    }
    rows::mark_streamed(&program, &mut scans);
    let needed = flow::analyse(&program, &schema, &scans)?.needed;
    let view = View::new(schema, scans, &needed, excerpt::tests(&program));
    Ok((program, view))
}
