//! Makes row elements from the result of a select.

use std::rc::Rc;

use vdb_xdm::{AtomicType, Builder, Node, QName, Result, SchemaType, Sequence, limits};

use super::aggregate::output_name;
use super::relational::{Alias, RowSink, Scalar, Select};
use super::schema::Schema;
use super::view::TableOrigin;
use super::{Home, Scan};
use crate::plan::{Expr, Op, Part, Program};

/// How many rows of a streamed select share one tree.
const BATCH: usize = 256;

/// Takes the rows that have been built, and says whether it wants more.
type Drain<'d> = &'d mut dyn FnMut(&mut [Builder]) -> Result<bool>;

/// Marks the selects whose rows only one evaluation of one expression asks for, so that they need not be kept.
pub fn mark_streamed(program: &Program, scans: &mut [Scan]) {
    fn count(expr: &Expr, mut repeats: bool, reads: &mut [usize]) {
        if let Op::Rows(scan) = expr.op {
            reads[scan] += 1 + usize::from(repeats);
        }
        expr.parts(&mut |part| match part {
            Part::Child(child) => count(child, repeats, reads),
            Part::Loop(_) => repeats = true,
            Part::Bind(_) => {}
        });
    }
    let mut reads = vec![0; scans.len()];
    for (index, body) in program.bodies.iter().enumerate() {
        count(&body.expr, program.is_function(index), &mut reads);
    }
    for (scan, reads) in scans.iter_mut().zip(reads) {
        scan.streamed = reads == 1
            && scan.home == Home::Own
            && scan.joined_to.is_none()
            && scan.aliases().len() == 1;
    }
}

impl Schema<'_> {
    /// The row elements of each of a scan's aliases.
    pub fn all_rows(&self, scan: &Scan) -> Result<Vec<Sequence>> {
        let mut builders = scan
            .aliases()
            .iter()
            .map(|&alias| self.start_table(alias))
            .collect::<Result<Vec<_>>>()?;
        self.add_rows(&scan.select, scan.aggregated, &mut builders, None)?;
        scan.aliases()
            .iter()
            .zip(builders)
            .map(|(&alias, builder)| finish_table(alias, builder))
            .collect()
    }

    /// Hands the row elements of a scan to `take`, a few at a time, for as long as it wants more.
    pub fn stream_rows(
        &self,
        scan: &Scan,
        take: &mut dyn FnMut(Sequence) -> Result<bool>,
    ) -> Result<bool> {
        let (alias, mut wants_more) = (scan.aliases()[0], true);
        let mut builders = [self.start_table(alias)?];
        let mut drain = |builders: &mut [Builder]| {
            let full = std::mem::replace(&mut builders[0], self.start_table(alias)?);
            wants_more = take(finish_table(alias, full)?)?;
            Ok(wants_more)
        };
        self.add_rows(
            &scan.select,
            scan.aggregated,
            &mut builders,
            Some(&mut drain),
        )?;
        let [last] = builders;
        Ok(wants_more && take(finish_table(alias, last)?)?)
    }

    fn start_table(&self, alias: Alias) -> Result<Builder> {
        let mut builder = Builder::new();
        builder.start_element(&QName::unqualified(&*self.catalog.tables[alias.table].name))?;
        Ok(builder)
    }

    /// Adds to each builder, one for each table of the select, an element for each row.
    pub fn add_rows(
        &self,
        select: &Select,
        aggregated: bool,
        builders: &mut [Builder],
        drain: Option<Drain<'_>>,
    ) -> Result<()> {
        let target = |(position, (value, kind)): (usize, &(Scalar, AtomicType))| match value {
            Scalar::Field(field) if !aggregated => {
                let name = &self.catalog.tables[field.alias.table].columns[field.column].name;
                let builder = select
                    .tables
                    .iter()
                    .take_while(|alias| **alias != field.alias)
                    .count();
                (builder, QName::unqualified(&**name), *kind)
            }
            _ => (0, output_name(position), *kind),
        };
        let targets = select.outputs.iter().enumerate().map(target).collect();
        let row_names = builders.iter().map(|_| QName::unqualified("row")).collect();
        self.database.select(
            select,
            &mut RowBuilder {
                builders,
                drain,
                row_names,
                targets,
                in_row: false,
                rows: 0,
            },
        )
    }
}

fn finish_table(alias: Alias, builder: Builder) -> Result<Sequence> {
    let root = builder.finish();
    root.tree()
        .set_origin(Rc::new(TableOrigin::Table(alias.table)));
    rows_of(&root)
}

pub fn rows_of(table: &Node) -> Result<Sequence> {
    let mut rows = Sequence::empty();
    table.children().try_for_each(|row| rows.push(row))?;
    Ok(rows)
}

struct RowBuilder<'b, 'd> {
    builders: &'b mut [Builder],
    drain: Option<Drain<'d>>,
    /// One for each builder, as a name remembers its number in one tree.
    row_names: Vec<QName>,
    /// For each output: its builder, and the name and type of its element.
    targets: Vec<(usize, QName, AtomicType)>,
    in_row: bool,
    rows: usize,
}

impl RowBuilder<'_, '_> {
    fn start_row(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.in_row, true) {
            return Ok(());
        }
        self.builders
            .iter_mut()
            .zip(&self.row_names)
            .try_for_each(|(builder, name)| builder.start_element(name))
    }
}

impl RowSink for RowBuilder<'_, '_> {
    fn value(&mut self, output: usize, text: &str) -> Result<()> {
        self.start_row()?;
        let (builder, name, kind) = &self.targets[output];
        self.builders[*builder].leaf_element(name, SchemaType::Atomic(*kind), text)
    }

    fn end_row(&mut self) -> Result<bool> {
        limits::tick()?;
        self.start_row()?;
        self.in_row = false;
        self.builders.iter_mut().for_each(Builder::end);
        self.rows += 1;
        match &mut self.drain {
            Some(drain) if self.rows.is_multiple_of(BATCH) => drain(self.builders),
            _ => Ok(true),
        }
    }
}
