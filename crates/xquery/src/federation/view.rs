//! Builds the database's nodes when the query first asks for them.

use std::cell::{OnceCell, RefCell};
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use vdb_xdm::{Builder, Comparison, CopyMode, Node, NodeId, QName, Result, Sequence};

use super::flow::{Nodes, Tree};
use super::relational::{
    Alias, Catalog, ChildTest, Condition, DocumentOrigin, Field, Projection, Scalar, Select, Shape,
};
use super::rows::rows_of;
use super::schema::{Place, Schema, cached};
use super::{Home, Scan, translate};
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

/// For each table, lists of conditions. A row is needed if it meets all of any one list.
pub type Alternatives = BTreeMap<usize, Vec<Vec<Condition>>>;

/// The database as one run of a query sees it.
pub struct View<'a> {
    pub(super) schema: Schema<'a>,
    scans: Vec<RefCell<Scan>>,
    /// The row elements of each scan.
    rows: Vec<OnceCell<Sequence>>,
    /// What the shared tree holds.
    shared_places: BTreeSet<Place>,
    /// The rows that it holds besides those of scans.
    pub(super) entrances: Alternatives,
    /// Its root, and the element of each table.
    shared: OnceCell<(Node, BTreeMap<usize, NodeId>)>,
    /// The scan that gives the whole result, if one does.
    pub(super) projection: Option<(usize, Shape)>,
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
            .filter(|scan| !scan.aggregated && scan.joined_to.is_none() && scan.home == Home::Own)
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
            scans: scans.into_iter().map(RefCell::new).collect(),
            schema,
            shared_places,
            entrances: Alternatives::new(),
            shared: OnceCell::new(),
            projection: None,
            excerpts: tests
                .into_iter()
                .map(|(collection, tests)| (collection, (tests, OnceCell::new())))
                .collect(),
        }
    }

    /// The value of one of the operators that read the database.
    pub fn fetch(&self, op: &Op) -> Result<Sequence> {
        match op {
            Op::Rows(scan) => self.all_rows(*scan),
            Op::Documents { collection, names } => self.documents(*collection, names),
            _ => Ok(self.shared()?.0.clone().into()),
        }
    }

    pub fn projection(&self) -> Option<Projection<'_>> {
        let (scan, shape) = self.projection.as_ref()?;
        let mut select = self.scans[*scan].borrow().select.clone();
        select.outputs.clear();
        Some(Projection { select, shape })
    }

    fn shared(&self) -> Result<&(Node, BTreeMap<usize, NodeId>)> {
        cached(&self.shared, || {
            let (mut builder, mut tables) = (Builder::new(), BTreeMap::new());
            self.build_shared(Place::Root, &mut builder, &mut tables)?;
            let root = builder.finish();
            root.tree().set_origin(Rc::new(TableOrigin::Shared));
            Ok((root, tables))
        })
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

    pub fn is_unread(&self, alias: Alias) -> bool {
        match self.scans[alias.id].borrow().home {
            Home::Own => self.rows[alias.id].get().is_none(),
            Home::Alone | Home::Among => self.shared.get().is_none(),
        }
    }

    /// Adds a condition to a select that has not yet run, if the database can test it.
    pub fn restrict(&self, field: Field, compare: (Comparison, bool), values: &Sequence) {
        let column = self.schema.catalog.comparable(field);
        let condition = column.and_then(|column| translate::compare_with(column, compare, values));
        self.scans[field.alias.id]
            .borrow_mut()
            .select
            .conditions
            .extend(condition);
    }

    fn all_rows(&self, scan: usize) -> Result<Sequence> {
        if self.scans[scan].borrow().home != Home::Own {
            let rows = cached(&self.rows[scan], || {
                let (root, tables) = self.shared()?;
                rows_of(&root.at(tables[&self.scans[scan].borrow().table()]))
            });
            return rows.cloned();
        }
        if self.rows[scan].get().is_none() {
            let leader = self.scans[self.scans[scan].borrow().joined_to.unwrap_or(scan)].borrow();
            for (alias, rows) in leader.aliases().iter().zip(self.schema.all_rows(&leader)?) {
                self.rows[alias.id].get_or_init(|| rows);
            }
        }
        Ok(self.rows[scan].get().cloned().unwrap_or_default())
    }

    /// Hands a scan's rows to `take` for as long as it wants more, and says whether it still does.
    pub fn stream(
        &self,
        scan: usize,
        take: &mut dyn FnMut(Sequence) -> Result<bool>,
    ) -> Result<bool> {
        if self.scans[scan].borrow().streamed {
            self.schema.stream_rows(&self.scans[scan].borrow(), take)
        } else {
            take(self.all_rows(scan)?)
        }
    }

    fn shared_select(&self, table: usize) -> Select {
        let mut select = Select {
            tables: vec![Alias { id: 0, table }],
            ..Select::default()
        };
        let mut ways = self.entrances.get(&table).cloned().unwrap_or_default();
        for scan in self.scans.iter().map(RefCell::borrow) {
            if scan.home != Home::Own && scan.table() == table {
                // Only a scan that is alone can have a limit.
                (select.offset, select.limit) = (scan.select.offset, scan.select.limit);
                ways.push(scan.select.conditions.clone());
            }
        }
        if ways.len() == 1 {
            select.conditions = ways.remove(0);
        } else if !ways.iter().any(Vec::is_empty) {
            select.conditions = vec![Condition::Any(
                ways.into_iter().map(Condition::All).collect(),
            )];
        }
        complete(&mut select, &self.schema.catalog, true, &|field| {
            self.shared_places
                .contains(&Place::Column(table, field.column))
        });
        select
    }

    fn build_shared(
        &self,
        place: Place,
        builder: &mut Builder,
        tables: &mut BTreeMap<usize, NodeId>,
    ) -> Result<()> {
        if let Place::Table(table) = place {
            tables.insert(table, builder.next_id());
        }
        match place {
            Place::Row(table) => self.schema.add_rows(
                &self.shared_select(table),
                false,
                std::slice::from_mut(builder),
                None,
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
                        self.build_shared(child, builder, tables)?;
                    }
                }
                builder.end();
                Ok(())
            }
        }
    }

    /// Whether one of the operators that read the database gives nodes of the shared tree.
    pub fn is_shared(&self, op: &Op) -> bool {
        match op {
            Op::Rows(scan) => self.scans[*scan].borrow().home != Home::Own,
            _ => matches!(op, Op::Database),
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
            Op::Rows(scan) => Ok(vec![match &*self.scans[*scan].borrow() {
                Scan {
                    joined_to: Some(_),
                    select,
                    ..
                } => format!(
                    "the joined rows of {}",
                    catalog.tables[select.tables[0].table].name
                ),
                Scan {
                    home: Home::Own,
                    select,
                    ..
                } => database.describe(select)?,
                scan => database.describe(&self.shared_select(scan.table()))?,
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
