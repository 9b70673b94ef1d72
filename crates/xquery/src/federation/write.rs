//! Turns updates of the database's nodes into changes of rows and documents.
//!
//! A row's updates are applied to its element, and the columns that then differ are written.

use std::collections::{BTreeMap, BTreeSet};

use vdb_xdm::{
    Atomic, AtomicType, Builder, CopyMode, Error, Node, NodeKind, QName, Result, err, limits, names,
};

use super::relational::{Cell, RowChange, Table};
use super::schema::Place;
use super::view::{TableOrigin, View};
use crate::plan::VDB_NAMESPACE;
use crate::suggest;
use crate::update::{Edit, Edits, Insertion};

/// An update that the Update Facility allows, but that a table or a collection cannot express.
fn inexpressible(message: String) -> Error {
    Error::named(QName::new(VDB_NAMESPACE, "vdb", "UPDATE"), message)
}

/// The changes to rows, each with the position of the update that asked for it.
#[derive(Default)]
struct RowChanges {
    changes: Vec<(usize, usize, RowChange)>,
    /// The change to each existing row, which several selects may have read.
    by_key: BTreeMap<(usize, Vec<String>), usize>,
}

impl RowChanges {
    fn add(&mut self, sequence: usize, table: usize, change: RowChange) -> Result<()> {
        let known = match &change {
            RowChange::Insert { .. } => self.changes.len(),
            RowChange::Update { key, .. } | RowChange::Delete { key } => {
                let key = key
                    .iter()
                    .flat_map(|(_, value)| value)
                    .map(ToString::to_string)
                    .collect();
                *self
                    .by_key
                    .entry((table, key))
                    .or_insert(self.changes.len())
            }
        };
        match (self.changes.get_mut(known), change) {
            (None, change) => self.changes.push((sequence, table, change)),
            (
                Some((.., RowChange::Update { old, new, .. })),
                RowChange::Update {
                    old: read,
                    new: more,
                    ..
                },
            ) => {
                if more
                    .iter()
                    .any(|(column, _)| new.iter().any(|(other, _)| column == other))
                {
                    return Err(err!(
                        XUDY0017,
                        "one query cannot change a column of a row twice"
                    ));
                }
                old.extend(read);
                new.extend(more);
            }
            (Some((.., earlier)), delete @ RowChange::Delete { .. }) => *earlier = delete,
            _ => {}
        }
        Ok(())
    }
}

/// The values of a row element, by column.
fn values_of(row: &Node, table: &Table) -> Result<BTreeMap<usize, String>> {
    let fail = |what: &str| {
        Err(inexpressible(format!(
            "a row of {}.{} {what}",
            table.schema, table.name
        )))
    };
    if row.kind() != NodeKind::Element || !row.name().is_some_and(|name| name.is("", "row")) {
        return fail("must be an element named \"row\"");
    }
    let mut values = BTreeMap::new();
    for child in row
        .attributes()
        .chain(row.children())
        .filter(|child| child.kind() != NodeKind::Text || !names::trim(child.value()).is_empty())
    {
        let Some(name) = child.name().filter(|_| child.kind() == NodeKind::Element) else {
            return fail("can hold only an element for each column");
        };
        let Some(column) = table
            .columns
            .iter()
            .position(|column| name.is("", &column.name))
        else {
            let nearest = suggest::nearest(
                name.local(),
                table.columns.iter().map(|column| column.name.as_str()),
            );
            return fail(&format!("has no column \"{name}\"{nearest}"));
        };
        if child
            .attributes()
            .chain(child.children())
            .any(|inner| inner.kind() != NodeKind::Text)
        {
            return fail(&format!("can hold only text in \"{name}\""));
        }
        if values.insert(column, child.value().to_owned()).is_some() {
            return fail(&format!(
                "can hold \"{name}\" only once; replace its value instead"
            ));
        }
    }
    Ok(values)
}

/// A column's text as a value of its type.
fn cell(table: &Table, column: usize, text: Option<&String>) -> Result<Cell> {
    let kind = match table.columns[column].kind {
        AtomicType::DateTimeStamp => AtomicType::DateTime,
        kind => kind,
    };
    let parsed = text
        .map(|text| Atomic::parse(&text.as_str().into(), kind))
        .transpose()
        .map_err(|mut error| {
            error.message = format!(
                "column {} of {}.{}: {}",
                table.columns[column].name, table.schema, table.name, error.message
            );
            error
        })?;
    Ok((column, parsed))
}

impl View<'_> {
    /// Applies, and removes from `all`, the updates of tables. Gives the old and new documents of files in the shared tree.
    pub fn write(&self, all: &mut Vec<Edits>) -> Result<Vec<(Node, Node)>> {
        let (mut rows, mut documents) = (RowChanges::default(), Vec::new());
        for edits in all.extract_if(.., |edits| {
            edits.root.tree().origin::<TableOrigin>().is_some()
        }) {
            let mut done = BTreeSet::new();
            for (&id, edit) in &edits.by_node {
                limits::tick()?;
                let (place, node) = self.locate(&edits.root.at(id))?;
                match place {
                    Place::Row(table) if done.insert(node.id()) => {
                        self.change_row(table, &node, &edits, &mut rows)?
                    }
                    Place::File(collection, file) if node.id() != id => {
                        if done.insert(node.id()) {
                            let old = self
                                .schema
                                .database
                                .document(collection, &self.schema.files(collection)?[file])?;
                            documents.push((old, as_document(&edits.apply(&node)?)?));
                        }
                    }
                    Place::Row(_) => {}
                    Place::Table(table) if only_inserts_children(edit) => {
                        self.insert_rows(
                            table,
                            edit.first.iter().chain(&edit.anywhere).chain(&edit.last),
                            edit.sequence,
                            &mut rows,
                        )?;
                    }
                    _ => {
                        let name = self.schema.name(place).unwrap_or_default();
                        return Err(inexpressible(format!(
                            "the element \"{name}\" cannot be changed in this way: only rows and the content of files can"
                        )));
                    }
                }
            }
        }
        // The order is the query's, so that it can insert a parent row before its children.
        rows.changes.sort_by_key(|(sequence, ..)| *sequence);
        rows.changes
            .iter()
            .try_for_each(|(_, table, change)| self.schema.database.change_row(*table, change))?;
        Ok(documents)
    }

    /// The row or file that holds a node, or else the node itself, with its place.
    fn locate(&self, node: &Node) -> Result<(Place, Node)> {
        let mut found = match node.tree().origin() {
            Some(TableOrigin::Table(table)) => (Place::Table(*table), node.root()),
            _ => (Place::Root, node.root()),
        };
        for ancestor in node
            .ancestry()
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
            .skip(1)
        {
            if matches!(found.0, Place::Row(_) | Place::File(..)) {
                break;
            }
            let is_named = |place: &Place| {
                self.schema.name(*place) == ancestor.name().map(|name| name.local().as_str())
            };
            let place = self.schema.children(found.0)?.into_iter().find(is_named);
            found = (place.expect("the tree was built from the schema"), ancestor);
        }
        Ok(found)
    }

    fn insert_rows<'n>(
        &self,
        table: usize,
        nodes: impl Iterator<Item = &'n Insertion>,
        sequence: usize,
        rows: &mut RowChanges,
    ) -> Result<()> {
        let definition = &self.schema.catalog.tables[table];
        for (row, _) in nodes {
            let values = values_of(row, definition)?
                .iter()
                .map(|(column, text)| cell(definition, *column, Some(text)))
                .collect::<Result<_>>()?;
            rows.add(sequence, table, RowChange::Insert { values })?;
        }
        Ok(())
    }

    fn change_row(
        &self,
        table: usize,
        row: &Node,
        edits: &Edits,
        rows: &mut RowChanges,
    ) -> Result<()> {
        let (definition, unedited) = (&self.schema.catalog.tables[table], Edit::default());
        let within = || {
            edits
                .by_node
                .range(row.id()..row.tree().end(row.id()))
                .map(|(_, edit)| edit)
        };
        let sequence = within().map(|edit| edit.sequence).min().unwrap_or_default();
        let own = edits.by_node.get(&row.id()).unwrap_or(&unedited);
        let old = values_of(row, definition)?;
        let cells = |columns: &[usize], values: &BTreeMap<usize, String>| -> Result<Vec<Cell>> {
            columns
                .iter()
                .map(|&column| cell(definition, column, values.get(&column)))
                .collect()
        };
        let key = || {
            if definition.key.is_empty() {
                let Table { schema, name, .. } = definition;
                return Err(inexpressible(format!(
                    "the rows of {schema}.{name} cannot be changed, as it has no primary key; use SQL"
                )));
            }
            cells(&definition.key, &old)
        };
        let (kept, added) = match own.replacement.as_deref() {
            Some([(first, _), more @ ..]) => (Some(first.clone()), more),
            Some([]) => (None, &[][..]),
            None => (
                (!own.deleted).then(|| edits.apply(row)).transpose()?,
                &[][..],
            ),
        };
        if let Some(new) = kept {
            let new = values_of(&new, definition)?;
            let changed: Vec<_> = (0..definition.columns.len())
                .filter(|column| old.get(column) != new.get(column))
                .collect();
            if !changed.is_empty() {
                // A value that its type lacks, such as an infinite date, can still be replaced.
                let as_read = |&column: &usize| {
                    cell(definition, column, old.get(&column)).unwrap_or_else(|_| {
                        (column, old.get(&column).map(|text| text.as_str().into()))
                    })
                };
                let (key, old, new) = (
                    key()?,
                    changed.iter().map(as_read).collect(),
                    cells(&changed, &new)?,
                );
                rows.add(sequence, table, RowChange::Update { key, old, new })?;
            }
        } else {
            rows.add(sequence, table, RowChange::Delete { key: key()? })?;
        }
        self.insert_rows(
            table,
            own.before.iter().chain(added).chain(&own.after),
            sequence,
            rows,
        )
    }
}

fn only_inserts_children(edit: &Edit) -> bool {
    let inserts_beside =
        !(edit.before.is_empty() && edit.after.is_empty() && edit.attributes.is_empty());
    !inserts_beside
        && !edit.deleted
        && edit.replacement.is_none()
        && edit.value.is_none()
        && edit.name.is_none()
}

/// A document with the children of a file's element.
fn as_document(file: &Node) -> Result<Node> {
    let mut builder = Builder::new();
    builder.start_document()?;
    file.children()
        .try_for_each(|child| builder.copy(&child, CopyMode::default()))?;
    Ok(builder.finish())
}
