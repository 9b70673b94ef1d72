//! The common schema as a tree of places, each of which stands for a set of nodes.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use vdb_xdm::{Axis, NameTest, NodeKind, NodeTest, Result, limits};

use super::relational::{Catalog, Database};

/// Depths within a document are counted no further.
const MAX_DEPTH: u8 = 8;

/// Tables, columns, collections and files are given by their positions. Siblings sort in document order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Root,
    Rdb,
    /// By the position of its first table.
    Schema(usize),
    Table(usize),
    Row(usize),
    Column(usize, usize),
    Text(usize, usize),
    Xmldb,
    Collection(usize),
    File(usize, usize),
    /// Any node of a file that lies at least this deep; the root element lies at depth 1.
    Within(usize, usize, u8),
}

impl Place {
    /// The table, if this is a row or lies in one.
    pub fn table_of_row(self) -> Option<usize> {
        match self {
            Self::Row(table) | Self::Column(table, _) | Self::Text(table, _) => Some(table),
            _ => None,
        }
    }
}

pub struct Schema<'a> {
    pub database: &'a dyn Database,
    pub catalog: Rc<Catalog>,
    /// For each collection. They are read only once a path may lead there.
    files: Vec<OnceCell<Vec<String>>>,
    element_names: Vec<OnceCell<Option<Vec<String>>>>,
    /// Whether each collection that was asked for a name has it.
    searched: RefCell<BTreeMap<(usize, String), bool>>,
}

pub fn cached<T>(cell: &OnceCell<T>, read: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => read().map(|value| cell.get_or_init(|| value)),
    }
}

/// The local name that a test asks an element for, if it asks for one.
pub fn wanted_name(test: &NodeTest) -> Option<&str> {
    match test {
        NodeTest::Element(NameTest::Name(name), _) => Some(name.local()),
        NodeTest::Element(NameTest::Local(local), _) => Some(local),
        _ => None,
    }
}

impl<'a> Schema<'a> {
    pub fn new(database: &'a dyn Database) -> Result<Self> {
        let catalog = database.catalog()?;
        let count = catalog.collections.len();
        Ok(Self {
            database,
            catalog,
            files: vec![OnceCell::new(); count],
            element_names: vec![OnceCell::new(); count],
            searched: RefCell::default(),
        })
    }

    pub fn files(&self, collection: usize) -> Result<&[String]> {
        cached(&self.files[collection], || {
            self.database.documents(collection)
        })
        .map(Vec::as_slice)
    }

    pub fn element_names(&self, collection: usize) -> Result<Option<&[String]>> {
        cached(&self.element_names[collection], || {
            self.database.element_names(collection)
        })
        .map(Option::as_deref)
    }

    /// The name of the element at a place.
    pub fn name(&self, place: Place) -> Option<&str> {
        let tables = &self.catalog.tables;
        Some(match place {
            Place::Root => "vdb",
            Place::Rdb => "RDB",
            Place::Schema(table) => &tables[table].schema,
            Place::Table(table) => &tables[table].name,
            Place::Row(_) => "row",
            Place::Column(table, column) => &tables[table].columns[column].name,
            Place::Xmldb => "XMLDB",
            Place::Collection(collection) => &self.catalog.collections[collection].name,
            Place::File(collection, file) => self.files[collection].get()?.get(file)?,
            Place::Text(..) | Place::Within(..) => return None,
        })
    }

    /// Whether a node at the place may pass the test.
    pub fn admits(&self, place: Place, test: &NodeTest) -> bool {
        match (place, test) {
            (_, NodeTest::Any) | (Place::Text(..), NodeTest::Text) => true,
            (Place::Within(..), _) => test.kind() != Some(NodeKind::Document),
            (Place::Text(..), _) => false,
            (_, NodeTest::Element(names, _)) => match names {
                NameTest::Any => true,
                NameTest::Name(name) => {
                    name.namespace().is_empty() && self.name(place) == Some(name.local())
                }
                NameTest::Local(local) => self.name(place) == Some(local),
                NameTest::Namespace(uri) => uri.is_empty(),
            },
            _ => false,
        }
    }

    pub fn parent(&self, place: Place) -> Option<Place> {
        let tables = &self.catalog.tables;
        Some(match place {
            Place::Root => return None,
            Place::Rdb | Place::Xmldb => Place::Root,
            Place::Schema(_) => Place::Rdb,
            Place::Table(table) => Place::Schema(
                table
                    - tables[..table]
                        .iter()
                        .rev()
                        .take_while(|other| other.schema == tables[table].schema)
                        .count(),
            ),
            Place::Row(table) => Place::Table(table),
            Place::Column(table, _) => Place::Row(table),
            Place::Text(table, column) => Place::Column(table, column),
            Place::Collection(_) => Place::Xmldb,
            Place::File(collection, _) => Place::Collection(collection),
            Place::Within(collection, file, 1) => Place::File(collection, file),
            Place::Within(collection, file, depth) => Place::Within(collection, file, depth - 1),
        })
    }

    pub fn children(&self, place: Place) -> Result<Vec<Place>> {
        let tables = &self.catalog.tables;
        limits::tick()?;
        Ok(match place {
            Place::Root => vec![Place::Rdb, Place::Xmldb],
            Place::Rdb => (0..tables.len())
                .filter(|&at| at == 0 || tables[at - 1].schema != tables[at].schema)
                .map(Place::Schema)
                .collect(),
            Place::Schema(first) => (first..tables.len())
                .take_while(|&at| tables[at].schema == tables[first].schema)
                .map(Place::Table)
                .collect(),
            Place::Table(table) => vec![Place::Row(table)],
            Place::Row(table) => (0..tables[table].columns.len())
                .map(|column| Place::Column(table, column))
                .collect(),
            Place::Column(table, column) => vec![Place::Text(table, column)],
            Place::Text(..) => Vec::new(),
            Place::Xmldb => (0..self.catalog.collections.len())
                .map(Place::Collection)
                .collect(),
            Place::Collection(collection) => (0..self.files(collection)?.len())
                .map(|file| Place::File(collection, file))
                .collect(),
            Place::File(collection, file) => vec![Place::Within(collection, file, 1)],
            Place::Within(collection, file, depth) => {
                vec![Place::Within(collection, file, MAX_DEPTH.min(depth + 1))]
            }
        })
    }

    /// Whether a search from above for elements that pass `test` must look into `place`.
    ///
    /// A name may have come into a collection since its schema was read, so the schema can show
    /// only that it is there.
    pub fn must_search(&self, place: Place, test: &NodeTest) -> Result<bool> {
        let (Place::Collection(collection), Some(name)) = (place, wanted_name(test)) else {
            return Ok(true);
        };
        let known = self.element_names(collection)?;
        if known.is_some_and(|names| names.iter().any(|known| known == name)) {
            return Ok(true);
        }
        let key = (collection, name.to_owned());
        if let Some(&found) = self.searched.borrow().get(&key) {
            return Ok(found);
        }
        let found = self.database.holds_name(collection, name)?;
        self.searched.borrow_mut().insert(key, found);
        Ok(found)
    }

    fn descendants(&self, place: Place, test: &NodeTest, found: &mut Vec<Place>) -> Result<()> {
        for child in self.children(place)? {
            found.push(child);
            if !matches!(child, Place::Within(..)) && self.must_search(child, test)? {
                self.descendants(child, test, found)?;
            }
        }
        Ok(())
    }

    /// The places that an axis may lead to, in a search for nodes that pass `test`.
    pub fn along(&self, place: Place, axis: Axis, test: &NodeTest) -> Result<Vec<Place>> {
        let is_within = matches!(place, Place::Within(..));
        let mut found = Vec::new();
        if matches!(
            axis,
            Axis::Itself | Axis::DescendantOrSelf | Axis::AncestorOrSelf
        ) {
            found.push(place);
        }
        match axis {
            Axis::Itself => {}
            Axis::Attribute if !is_within => {}
            Axis::Child | Axis::Attribute => found = self.children(place)?,
            Axis::Descendant | Axis::DescendantOrSelf => {
                self.descendants(place, test, &mut found)?
            }
            // The node may lie deeper than its place says, and then so does its parent.
            Axis::Parent => found.extend(
                self.parent(place)
                    .into_iter()
                    .chain(is_within.then_some(place)),
            ),
            Axis::Ancestor | Axis::AncestorOrSelf => {
                found.extend(
                    std::iter::successors(self.parent(place), |&place| self.parent(place))
                        .chain(is_within.then_some(place)),
                );
            }
            Axis::FollowingSibling | Axis::PrecedingSibling if is_within => found.push(place),
            Axis::FollowingSibling | Axis::PrecedingSibling => {
                found = self
                    .parent(place)
                    .map_or(Ok(Vec::new()), |parent| self.children(parent))?;
            }
            Axis::Following | Axis::Preceding => self.descendants(Place::Root, test, &mut found)?,
        }
        Ok(found)
    }

    /// The places that a step may reach from any of `from`.
    pub fn step(
        &self,
        from: &BTreeSet<Place>,
        axis: Axis,
        test: &NodeTest,
    ) -> Result<BTreeSet<Place>> {
        let mut reached = BTreeSet::new();
        for &place in from {
            reached.extend(
                self.along(place, axis, test)?
                    .into_iter()
                    .filter(|&place| self.admits(place, test)),
            );
        }
        Ok(reached)
    }
}
