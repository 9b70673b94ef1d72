//! Runs `common-schema()` on a database without reading more of it than the query needs.
//!
//! There are two ways to give a query its nodes.
//!
//! - **Directly.** A path that leads to a table's rows becomes a select, which then absorbs what it
//!   can of the filters, joins, order, limits and aggregates around it. A path that leads into
//!   documents runs on their cached trees. This is sound as long as the query neither climbs out of
//!   a row or a document nor asks whether nodes from two selects are the same.
//! - **Through one shared tree**, shaped like the export, that holds only the tables, columns and
//!   files that the query can reach, and of each table the rows that pass the conditions of one of
//!   the ways into it. This is always sound.
//!
//! `flow` finds out which nodes reach which expression, and so which way is open to each select.

mod advice;
mod aggregate;
mod excerpt;
mod flow;
mod projection;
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
use schema::Schema;
pub use view::{View, document_order};

pub fn no_database() -> Error {
    err!(FODC0002, "common-schema() has no database here")
}

/// Where the row elements of a scan are.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Home {
    /// In trees of their own.
    #[default]
    Own,
    /// In the shared tree, as the only rows of their table there.
    Alone,
    /// In the shared tree among other rows, so that the query must test its conditions again.
    Among,
}

/// One use of a table's rows, under the alias that is its position among the query's scans.
#[derive(Default)]
struct Scan {
    select: Select,
    home: Home,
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

    /// Whether it is open, and gives no rows but those of its select.
    fn is_exact(&self) -> bool {
        self.is_open() && self.home != Home::Among
    }

    fn table(&self) -> usize {
        self.select.tables[0].table
    }
}

/// Resolves the program's paths, and puts in the shared tree what cannot be read directly.
fn place(spelled_out: &Program, schema: &Schema<'_>) -> Result<(Program, Vec<Scan>)> {
    let mut direct_documents = true;
    let mut program = spelled_out.clone();
    let mut scans = resolve::paths(&mut program, schema, direct_documents)?;
    let facts = loop {
        let facts = flow::analyse(&program, schema, &scans)?;
        if facts.needs_shared_documents && std::mem::take(&mut direct_documents) {
            program = spelled_out.clone();
            scans = resolve::paths(&mut program, schema, direct_documents)?;
        } else if facts.misplaced.is_empty() {
            break facts;
        } else {
            for scan in facts.misplaced {
                (scans[scan].home, scans[scan].needs_identity) = (Home::Among, true);
            }
        }
    };
    for &scan in &facts.identified {
        scans[scan].needs_identity = true;
    }
    let mut ways = vec![0; schema.catalog.tables.len()];
    let entered = facts.entrances.iter().flat_map(|entrance| &entrance.places);
    let shared = scans.iter().filter(|scan| scan.home != Home::Own);
    for table in entered
        .filter_map(|place| place.table_of_row())
        .chain(shared.map(Scan::table))
    {
        ways[table] += 1;
    }
    for scan in &mut scans {
        if scan.home == Home::Among && ways[scan.table()] == 1 {
            scan.home = Home::Alone;
        }
    }
    Ok((program, scans))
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
    let (mut program, mut scans) = place(&spelled_out, &schema)?;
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
    pusher.slots = program
        .bodies
        .iter()
        .map(|body| body.slots)
        .max()
        .unwrap_or_default();
    let projection = pusher.projection(&program.bodies[0].expr);
    let facts = flow::analyse(&program, &schema, pusher.scans)?;
    let entrances = pusher.entrance_conditions(&facts.entrances);
    if let Some(error) = pusher.failure {
        return Err(error);
    }
    rows::mark_streamed(&program, &mut scans);
    let mut view = View::new(schema, scans, &facts.needed, excerpt::tests(&program));
    (view.entrances, view.projection) = (entrances, projection);
    Ok((program, view))
}
