//! Builds the database's nodes when the query first asks for them.

use std::cell::{OnceCell, RefCell};
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use vdb_xdm::{
    AtomicType, Builder, Comparison, CopyMode, Node, QName, Result, SchemaType, Sequence,
};

use super::aggregate::output_name;
use super::flow::{Nodes, Tree};
use super::relational::{
    Alias, Catalog, ChildTest, DocumentOrigin, Field, RowSink, Scalar, Select,
};
use super::schema::{Place, Schema};
use super::{Scan, translate};
use crate::plan::Op;

/// The origin of a tree made of tables.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TableOrigin {
    Shared,
    /// Its root stands for this table's element.
    Table(usize),
}

/// Document order, which between the database's trees follows the common schema.
#[inline]
pub fn document_order(a: &Node, b: &Node) -> Ordering {
    fn rank(node: &Node) -> (u8, Option<&TableOrigin>, Option<&DocumentOrigin>) {
        let (table, document) = (node.tree().origin(), node.tree().origin());
        (
            u8::from(table.is_none()) + u8::from(table.is_none() && document.is_none()),
            table,
            document,
        )
    }
    if Rc::ptr_eq(a.tree(), b.tree()) {
        a.id().cmp(&b.id())
    } else {
        rank(a).cmp(&rank(b)).then_with(|| a.cmp(b))
    }
}

/// The database as one run of a query sees it.
pub struct View<'a> {
    pub(super) schema: Schema<'a>,
    scans: RefCell<Vec<Scan>>,
    /// The row elements of each scan.
    rows: Vec<OnceCell<Sequence>>,
    /// What the shared tree holds.
    shared_places: BTreeSet<Place>,
    shared: OnceCell<Node>,
    /// For collections that need not be read whole: the tests, and the documents once made.
    excerpts: BTreeMap<usize, (Vec<ChildTest>, OnceCell<Sequence>)>,
}

/// Adds the columns that the query reads, and puts the rows in key order where nothing else orders them.
fn complete(
    select: &mut Select,
    catalog: &Catalog,
    ordered: bool,
    is_needed: &dyn Fn(Field) -> bool,
) {
    for &alias in &select.tables {
        let table = &catalog.tables[alias.table];
        let fields = (0..table.columns.len())
            .map(|column| Field { alias, column })
            .filter(|field| is_needed(*field));
        select
            .outputs
            .extend(fields.map(|field| (Scalar::Field(field), table.columns[field.column].kind)));
        for field in table
            .key
            .iter()
            .filter(|_| ordered)
            .map(|&column| Field { alias, column })
        {
            if !select
                .order_by
                .iter()
                .any(|key| matches!(key.value, Scalar::Field(known) if known == field))
            {
                select.then_by.push(field);
            }
        }
    }
}

impl<'a> View<'a> {
    pub(super) fn new(
        schema: Schema<'a>,
        mut scans: Vec<Scan>,
        needed: &Nodes,
        tests: BTreeMap<usize, Vec<ChildTest>>,
    ) -> Self {
        let is_needed = |Field { alias, column }| {
            [Place::Column, Place::Text]
                .iter()
                .any(|place| needed.contains(&(Tree::Rows(alias.id), place(alias.table, column))))
        };
        for scan in scans
            .iter_mut()
            .filter(|scan| !scan.aggregated && scan.joined_to.is_none())
        {
            complete(
                &mut scan.select,
                &schema.catalog,
                !scan.unordered,
                &is_needed,
            );
        }
        let shared = needed.iter().filter(|(tree, _)| *tree == Tree::Shared);
        let shared_places = shared
            .flat_map(|(_, place)| {
                std::iter::successors(Some(*place), |&place| schema.parent(place))
            })
            .collect();
        Self {
            rows: vec![OnceCell::new(); scans.len()],
            scans: RefCell::new(scans),
            schema,
            shared_places,
            shared: OnceCell::new(),
            excerpts: tests
                .into_iter()
                .map(|(collection, tests)| (collection, (tests, OnceCell::new())))
                .collect(),
        }
    }

    /// The value of one of the operators that read the database.
    pub fn fetch(&self, op: &Op) -> Result<Sequence> {
        match op {
            Op::Rows(scan) => {
                if self.rows[*scan].get().is_none() {
                    let leader = self.scans.borrow()[*scan].joined_to;
                    self.run(leader.unwrap_or(*scan))?;
                }
                Ok(self.rows[*scan].get().cloned().unwrap_or_default())
            }
            Op::Documents { collection, names } => self.documents(*collection, names),
            _ => {
                if self.shared.get().is_none() {
                    let mut builder = Builder::new();
                    self.build_shared(Place::Root, &mut builder)?;
                    let root = self.shared.get_or_init(|| builder.finish());
                    root.tree().set_origin(Rc::new(TableOrigin::Shared));
                }
                Ok(Sequence::optional(self.shared.get().cloned()))
            }
        }
    }

    fn documents(&self, collection: usize, names: &[String]) -> Result<Sequence> {
        let database = self.schema.database;
        let whole = |name: &String| database.document(collection, name);
        let Some((tests, made)) = self.excerpts.get(&collection) else {
            return names.iter().map(whole).collect();
        };
        if let Some(documents) = made.get() {
            return Ok(documents.clone());
        }
        let part = |name: &String| {
            database
                .excerpt(collection, name, tests)?
                .map_or_else(|| whole(name), Ok)
        };
        let documents = names.iter().map(part).collect::<Result<_>>()?;
        Ok(made.get_or_init(|| documents).clone())
    }

    /// Adds a condition to a select that has not yet run, if the database can test it.
    pub fn restrict(&self, field: Field, compare: (Comparison, bool), values: &Sequence) {
        let column = self
            .schema
            .catalog
            .comparable(field)
            .filter(|_| self.rows[field.alias.id].get().is_none());
        let condition = column.and_then(|column| translate::compare_with(column, compare, values));
        self.scans.borrow_mut()[field.alias.id]
            .select
            .conditions
            .extend(condition);
    }

    fn run(&self, scan: usize) -> Result<()> {
        let Scan {
            select, aggregated, ..
        } = &self.scans.borrow()[scan];
        let aliases = if *aggregated {
            &select.tables[..1]
        } else {
            &select.tables
        };
        let mut builders = Vec::new();
        for alias in aliases {
            builders.push(Builder::new());
            let name = QName::unqualified(&*self.schema.catalog.tables[alias.table].name);
            builders
                .last_mut()
                .map_or(Ok(()), |builder| builder.start_element(&name))?;
        }
        self.read(select, *aggregated, &mut builders)?;
        for (alias, builder) in aliases.iter().zip(builders) {
            let root = builder.finish();
            root.tree()
                .set_origin(Rc::new(TableOrigin::Table(alias.table)));
            self.rows[alias.id].get_or_init(|| root.children().collect());
        }
        Ok(())
    }

    /// Adds to each builder a row element for each row of the select.
    fn read(&self, select: &Select, aggregated: bool, builders: &mut [Builder]) -> Result<()> {
        let target = |(position, (value, kind)): (usize, &(Scalar, AtomicType))| match value {
            Scalar::Field(field) if !aggregated => {
                let name =
                    &self.schema.catalog.tables[field.alias.table].columns[field.column].name;
                (
                    select
                        .tables
                        .iter()
                        .position(|alias| *alias == field.alias)
                        .unwrap_or_default(),
                    QName::unqualified(&**name),
                    *kind,
                )
            }
            _ => (0, output_name(position), *kind),
        };
        let targets = select.outputs.iter().enumerate().map(target).collect();
        let row_names = builders.iter().map(|_| QName::unqualified("row")).collect();
        self.schema.database.select(
            select,
            &mut RowBuilder {
                builders,
                row_names,
                targets,
                in_row: false,
            },
        )
    }

    fn shared_select(&self, table: usize) -> Select {
        let mut select = Select {
            tables: vec![Alias { id: 0, table }],
            ..Select::default()
        };
        complete(&mut select, &self.schema.catalog, true, &|field| {
            self.shared_places
                .contains(&Place::Column(table, field.column))
        });
        select
    }

    fn build_shared(&self, place: Place, builder: &mut Builder) -> Result<()> {
        match place {
            Place::Row(table) => self.read(
                &self.shared_select(table),
                false,
                std::slice::from_mut(builder),
            ),
            Place::Within(collection, file, _) => {
                let document = self
                    .schema
                    .database
                    .document(collection, &self.schema.files(collection)?[file])?;
                builder.copy(&document, CopyMode::default())
            }
            _ => {
                builder.start_element(&QName::unqualified(
                    self.schema.name(place).unwrap_or_default(),
                ))?;
                // Listing a collection's files would contact it, so children are looked for among the needed places.
                let is_leaf = matches!(place, Place::Collection(_))
                    && !self
                        .shared_places
                        .iter()
                        .any(|&other| self.schema.parent(other) == Some(place));
                for child in if is_leaf {
                    Vec::new()
                } else {
                    self.schema.children(place)?
                } {
                    if self.shared_places.contains(&child) {
                        self.build_shared(child, builder)?;
                    }
                }
                builder.end();
                Ok(())
            }
        }
    }

    /// What `fetch` would ask of the database, for people to read.
    pub fn describe(&self, op: &Op) -> Result<Vec<String>> {
        let Schema {
            database, catalog, ..
        } = &self.schema;
        let file = |collection: usize, name: &str| {
            format!("document {}/{name}", catalog.collections[collection].name)
        };
        match op {
            Op::Rows(scan) => Ok(vec![match &self.scans.borrow()[*scan] {
                Scan {
                    joined_to: Some(_),
                    select,
                    ..
                } => format!(
                    "the joined rows of {}",
                    catalog.tables[select.tables[0].table].name
                ),
                Scan { select, .. } => database.describe(select)?,
            }]),
            Op::Documents { collection, names } => {
                Ok(names.iter().map(|name| file(*collection, name)).collect())
            }
            _ => {
                let part = |place: &Place| match *place {
                    Place::Row(table) => Some(database.describe(&self.shared_select(table))),
                    Place::Within(collection, number, 1) => Some(
                        self.schema
                            .files(collection)
                            .map(|names| file(collection, &names[number])),
                    ),
                    _ => None,
                };
                self.shared_places.iter().filter_map(part).collect()
            }
        }
    }
}

struct RowBuilder<'b> {
    builders: &'b mut [Builder],
    /// One for each builder, as a name remembers its number in one tree.
    row_names: Vec<QName>,
    /// For each output: its builder, and the name and type of its element.
    targets: Vec<(usize, QName, AtomicType)>,
    in_row: bool,
}

impl RowBuilder<'_> {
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

impl RowSink for RowBuilder<'_> {
    fn value(&mut self, output: usize, text: &str) -> Result<()> {
        self.start_row()?;
        let (builder, name, kind) = &self.targets[output];
        self.builders[*builder].leaf_element(name, SchemaType::Atomic(*kind), text)
    }

    fn end_row(&mut self) -> Result<()> {
        self.start_row()?;
        self.in_row = false;
        self.builders.iter_mut().for_each(Builder::end);
        vdb_xdm::limits::tick()
    }
}
