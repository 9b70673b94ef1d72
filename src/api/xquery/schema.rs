//! The common schema in the engine's terms, kept until the catalog or the user changes.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use vdb_model::{Result, Value};
use vdb_xdm::AtomicType;
use vdb_xml::escape_name;
use vdb_xquery::relational::{self, Catalog, Collection, Table};

use crate::api::common_schema::catalog::{Column, Relation, Tree};
use crate::api::common_schema::xs_type::XsType;
use crate::pg::{Oid, backend, reuse, spi, text};

/// The two forms list their tables, columns and collections in the same order.
pub struct Schema {
    pub tree: Tree,
    pub catalog: Rc<Catalog>,
    element_names: Vec<OnceCell<Option<Vec<String>>>>,
    /// The generation of the catalog, and the user, that it was read for.
    key: (u64, Oid),
}

thread_local! {
    static LAST: RefCell<Option<Rc<Schema>>> = const { RefCell::new(None) };
}

impl Schema {
    /// What the current user may see now.
    pub fn current() -> Result<Rc<Self>> {
        let key = (reuse::schema_generation(), backend::current_user());
        if let Some(schema) = LAST
            .with_borrow(Clone::clone)
            .filter(|last| last.key == key)
        {
            return Ok(schema);
        }
        let tree = reuse::with_latest_snapshot(|| Tree::load(None))?;
        let collections = tree
            .collections
            .iter()
            .map(|source| Collection {
                name: escape_name(&source.name).into(),
            })
            .collect();
        let catalog = Rc::new(Catalog {
            tables: tree.tables.iter().map(table).collect(),
            collections,
        });
        let schema = Rc::new(Self {
            element_names: vec![OnceCell::new(); tree.collections.len()],
            tree,
            catalog,
            key,
        });
        LAST.set(Some(schema.clone()));
        Ok(schema)
    }

    /// The names in the paths of a collection's tables and columns, which the import found in its
    /// documents. None if it has no tables, or if the import was told which to make.
    pub fn element_names(&self, collection: usize) -> Option<Vec<String>> {
        self.element_names[collection]
            .get_or_init(|| self.read_element_names(collection))
            .clone()
    }

    fn read_element_names(&self, collection: usize) -> Option<Vec<String>> {
        let server = Value::Int(self.tree.collections[collection].server.into());
        let rows = reuse::with_latest_snapshot(|| spi::query(include_str!("paths.sql"), &[server]));
        let paths = rows.iter().filter_map(|row| row[0].as_str());
        let mut names: Vec<String> = paths
            .flat_map(|path| path.split(|c| !vdb_xdm::names::is_name_char(c)))
            .map(Into::into)
            .collect();
        names.sort_unstable();
        names.dedup();
        (!names.is_empty()).then_some(names)
    }
}

fn table(relation: &Relation) -> Table {
    let position = |name: &String| {
        relation
            .columns
            .iter()
            .position(|column| column.name == *name)
    };
    Table {
        schema: escape_name(&relation.schema).into(),
        name: escape_name(&relation.name).into(),
        columns: relation.columns.iter().map(column).collect(),
        key: relation
            .primary_key
            .iter()
            .flat_map(|key| &key.columns)
            .filter_map(position)
            .collect(),
    }
}

fn column(column: &Column) -> relational::Column {
    let kind = match column.xs_type() {
        XsType::Instant => Some(AtomicType::DateTimeStamp),
        other => other
            .name()
            .strip_prefix("xs:")
            .and_then(AtomicType::from_name),
    };
    let comparable = match column.xs_type() {
        // Only in UTF-8 is the order of bytes that of code points.
        XsType::String => text::database_is_utf8(),
        // PostgreSQL takes a month for 30 days, and 24:00:00 for the end of a day.
        XsType::Duration | XsType::Time | XsType::Base64Binary => false,
        _ => true,
    };
    relational::Column {
        name: escape_name(&column.name).into(),
        kind: kind.unwrap_or(AtomicType::String),
        comparable,
        nullable: !column.not_null,
    }
}
