//! An XQuery 3.1 processor with the Update Facility, over documents and tables.
//!
//! A query passes through `syntax`, `compile` (which gives a `plan`), `optimise` and `eval`. One
//! that calls `common-schema()` also passes through `federation`, each time that it runs.

mod compile;
mod eval;
mod explain;
mod fault;
mod federation;
mod optimise;
mod plan;
mod stack;
mod suggest;
mod syntax;
mod update;

use vdb_xdm::{DateTime, Item, Node, QName, Result, Sequence, SequenceType, err};
use vdb_xquery_lib::Output;

pub use compile::{DocumentResolver, ModuleResolver, Options};
use eval::{Machine, Shelf};
use fault::Sources;
use federation::View;
pub use federation::relational;
pub use plan::VDB_NAMESPACE as NAMESPACE;
use plan::{Op, Program};
pub use suggest::nearest;

/// What a query can reach outside itself.
pub trait Host {
    /// The current time. Its timezone is the implicit one.
    fn now(&self) -> DateTime;

    /// `fn:doc`. The URI is resolved against the static base URI, if there is one.
    fn document(&self, uri: &str) -> Result<Node> {
        Err(err!(FODC0002, "no document is available at \"{uri}\""))
    }

    /// `fn:collection`: the same nodes each time. `None` asks for the default collection.
    fn collection(&self, uri: Option<&str>) -> Result<Sequence> {
        Err(err!(
            FODC0002,
            "no collection is available at \"{}\"",
            uri.unwrap_or_default()
        ))
    }

    /// The bytes of a text resource, and its encoding if that is known.
    fn resource(&self, uri: &str) -> Result<(Vec<u8>, Option<String>)> {
        Err(err!(FOUT1170, "no text resource is available at \"{uri}\""))
    }

    /// For `fn:load-xquery-module`, the texts of the library modules that have a namespace.
    fn modules(&self, _namespace: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The environment variables that a query may see.
    fn environment(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Reports the output of `fn:trace`.
    fn trace(&self, _message: &str) {}

    /// Reports something that is probably a mistake, but no error.
    fn warn(&self, _message: &str) {}

    /// What `common-schema()` stands for.
    fn database(&self) -> Option<&dyn relational::Database> {
        None
    }
}

/// The values that a query runs on.
#[derive(Default)]
pub struct Inputs {
    pub context: Option<Item>,
    pub variables: Vec<(QName, Sequence)>,
}

impl Inputs {
    /// The value of a variable, or without a name that of the context item.
    fn value_of(&self, name: Option<&QName>) -> Option<Sequence> {
        let Some(name) = name else {
            return self.context.clone().map(Sequence::from);
        };
        let (_, value) = self.variables.iter().find(|(known, _)| known == name)?;
        Some(value.clone())
    }
}

/// What an updating query did to documents. Changes to tables have already gone to the database.
#[derive(Default)]
pub struct Changes {
    /// The old and the new root of each tree that changed.
    pub trees: Vec<(Node, Node)>,
    /// The nodes given to `fn:put`, as the updates leave them, with their URIs.
    pub puts: Vec<(Node, String)>,
}

/// A compiled query, which can be run any number of times.
pub struct Query {
    program: Program,
    sources: Sources,
    output: Output,
    /// Whether it calls `common-schema()`, so that its plan is finished only when it runs.
    federated: bool,
}

impl Query {
    pub fn compile(text: &str, options: &Options<'_>) -> Result<Self> {
        let mut sources = Sources::default();
        let (mut program, output) = compile::compile(text, options, &mut sources)?;
        optimise::normalise(&mut program);
        let federated = program
            .bodies
            .iter()
            .any(|body| body.expr.any(&|expr| matches!(expr.op, Op::Database)));
        if !federated {
            optimise::finish(&mut program);
        }
        Ok(Self {
            program,
            sources,
            output,
            federated,
        })
    }

    /// The serialization parameters that the prolog sets.
    pub fn output(&self) -> &Output {
        &self.output
    }

    /// The type that the prolog gives a variable.
    pub fn declared_type(&self, variable: &QName) -> Option<&SequenceType> {
        self.program
            .globals
            .iter()
            .find(|global| global.name.as_ref() == Some(variable))?
            .declared
            .first()
    }

    /// Finishes the plan for one run.
    pub fn plan<'a>(&'a self, host: &'a dyn Host, inputs: &'a Inputs) -> Result<Plan<'a>> {
        let mut federated = None;
        if self.federated {
            let (mut program, view) = federation::plan(&self.program, &self.sources, host, inputs)?;
            optimise::finish(&mut program);
            federated = Some((program, view));
        }
        Ok(Plan {
            query: self,
            host,
            inputs,
            federated,
        })
    }

    /// Plans the query, and [runs](Plan::run) it.
    pub fn run(
        &self,
        host: &dyn Host,
        inputs: &Inputs,
        emit: &mut dyn FnMut(Item) -> Result<()>,
    ) -> Result<Changes> {
        self.plan(host, inputs)?.run(emit)
    }

    /// The plan, with the statements that it would send to the database, line by line.
    pub fn explain(&self, host: &dyn Host, inputs: &Inputs) -> Result<Vec<String>> {
        let plan = self.plan(host, inputs)?;
        if let Some(relational::Projection {
            mut select,
            shape: relational::Shape::Value(value, kind),
        }) = plan.projection()
            && let Some(database) = host.database()
        {
            select.outputs.push((value.clone(), *kind));
            return Ok(vec![database.describe(&select)?]);
        }
        let (program, view) = plan.parts();
        explain::lines(program, view)
    }
}

/// A query that is ready to run once.
pub struct Plan<'a> {
    query: &'a Query,
    host: &'a dyn Host,
    inputs: &'a Inputs,
    federated: Option<(Program, View<'a>)>,
}

impl<'a> Plan<'a> {
    fn parts(&self) -> (&Program, Option<&View<'a>>) {
        match &self.federated {
            Some((program, view)) => (program, Some(view)),
            None => (&self.query.program, None),
        }
    }

    /// The select that gives the whole result, if there is one.
    pub fn projection(&self) -> Option<relational::Projection<'_>> {
        self.parts().1?.projection()
    }

    /// Hands each item of the result to `emit`, and then applies the query's updates.
    pub fn run(self, emit: &mut dyn FnMut(Item) -> Result<()>) -> Result<Changes> {
        let (program, view) = self.parts();
        let shelf = Shelf::default();
        let mut machine = Machine::new(program, &self.query.sources, self.host, self.inputs, view);
        machine.run(&shelf, emit)?;
        let (mut edits, puts) = machine.pending.into_edits()?;
        let mut changes = Changes::default();
        for (node, uri) in puts {
            let updated = edits
                .iter()
                .find(|edits| edits.root == node.root())
                .map(|edits| edits.apply(&node));
            changes.puts.push((updated.unwrap_or(Ok(node))?, uri));
        }
        if let Some(view) = view {
            changes.trees = view.write(&mut edits)?;
        }
        for edits in edits {
            changes
                .trees
                .push((edits.root.clone(), edits.apply(&edits.root)?));
        }
        Ok(changes)
    }
}
