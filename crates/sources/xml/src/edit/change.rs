//! Takes batches of changed rows, finds their elements, and queues the operations.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use vdb_model::write::{Change, Outcome};
use vdb_model::{Batch, Error, Flow, Result, SqlState, Table, Type, Value};
use vdb_xml::forbidden_char;

use super::rows::{Assignments, Operation, is_definite, no_parent};
use super::{Collection, Editor, Pending, exists_already, merge};
use crate::doc::{Content, Doc};
use crate::grammar::When;
use crate::layout::{Field, Layout, Source, excerpt};
use crate::path::{Axis, NameTest, Path, Space, Step, Take};
use crate::read::Scan;
use crate::text::write_attribute;
use crate::values;

/// This many operations are carried out without waiting for the statement's end.
const MAX_PENDING: usize = 250_000;

/// Where new rows go.
#[derive(Clone)]
pub(super) struct Anchor {
    doc: String,
    id: i64,
    /// The way from there, unless it is a parent row.
    steps: Option<Arc<[Step]>>,
}

fn null_in(column: &str, hint: &str) -> Error {
    Error::new(
        SqlState::NOT_NULL_VIOLATION,
        format!("column \"{column}\" needs a value"),
    )
    .with_hint(hint)
}

fn fixed(field: &Field) -> Error {
    Error::new(
        SqlState(*b"428C9"),
        format!("column \"{}\" cannot be written", field.name),
    )
    .with_hint(match field.source {
        Source::Paths(_) => "Its path does not name one place in the row.",
        _ => "It follows from where the element is. To move a row, delete it and insert it again.",
    })
}

/// The text to write for `value`.
fn text_for(field: &Field, value: &Value<'_>) -> Result<Option<String>> {
    let writable = |path: &Path| path.up == 0 && path.steps.iter().all(is_definite);
    if field.paths().is_empty() || !field.paths().iter().all(writable) {
        return Err(fixed(field));
    }
    let Some(text) = values::format(value, &field.ty) else {
        return Ok(None);
    };
    if let Some((_, c)) = forbidden_char(&text) {
        let message = format!(
            "column \"{}\": XML cannot hold the character U+{:04X}",
            field.name,
            u32::from(c)
        );
        return Err(Error::new(SqlState::UNTRANSLATABLE, message));
    }
    if values::parse(&text, &field.ty, field.exact).is_none() {
        let message = format!(
            "column \"{}\": an XML document cannot hold \"{}\" as {}",
            field.name,
            excerpt(&text),
            field.ty
        );
        return Err(Error::new(SqlState::OUT_OF_RANGE, message));
    }
    Ok(Some(text))
}

/// The same table, with other rows and parents, and with `_doc`, `_id` and `_parent` before `fields`.
fn with_ids(layout: &Layout, rows: Vec<Path>, parents: Vec<Path>, fields: &[Field]) -> Scan {
    let own = [
        (Source::Doc, Type::Text),
        (Source::Id, Type::Int8),
        (Source::Parent, Type::Int8),
    ];
    let own = own.map(|(source, ty)| Field {
        name: String::new(),
        ty,
        exact: false,
        source,
    });
    let fields = [&own[..], fields].concat();
    let select = (0..fields.len()).collect();
    Scan::of(
        Layout {
            rows,
            parents,
            elsewhere: None,
            fields,
            ..layout.clone()
        },
        select,
    )
}

/// Rows that are equal give equal keys, whatever form their values come in.
fn row_key<'v>(fields: &[Field], values: impl Iterator<Item = Value<'v>>) -> Vec<Option<String>> {
    let key = |(field, value): (&Field, Value<'_>)| {
        let text = value.to_text(&field.ty)?;
        Some(match field.ty.base() {
            Type::Numeric(_) if text.contains('.') => {
                text.trim_end_matches('0').trim_end_matches('.').to_owned()
            }
            Type::Char(_) => text.trim_end_matches(' ').to_owned(),
            _ => text.into_owned(),
        })
    };
    fields.iter().zip(values).map(key).collect()
}

/// Finds documents by the ids of their elements.
struct ById(Arc<Vec<Doc>>, Vec<usize>);

impl ById {
    fn new(docs: Arc<Vec<Doc>>) -> Self {
        let mut order: Vec<usize> = (0..docs.len()).collect();
        order.sort_unstable_by_key(|&at| docs[at].base);
        Self(docs, order)
    }

    fn get(&self, id: i64) -> Option<&Doc> {
        let after = self.1.partition_point(|&at| self.0[at].base < id);
        Some(&self.0[self.1[after.checked_sub(1)?]]).filter(|doc| doc.may_hold(id))
    }
}

impl Editor {
    /// Queues changes to a table's rows. [`settle`](Self::settle) reports what goes wrong later.
    pub fn apply(
        &mut self,
        collection: &mut dyn Collection,
        table: &Table,
        change: Change<'_>,
    ) -> Result<Outcome> {
        if self
            .pending
            .as_ref()
            .is_some_and(|pending| pending.table != *table || pending.count >= MAX_PENDING)
        {
            self.settle(collection)?;
        }
        let layout = match &self.pending {
            Some(pending) => pending.layout.clone(),
            None => Arc::new(Layout::new(table)?),
        };
        let mut writing = Writing {
            editor: self,
            collection,
            table,
            layout: &layout,
            by_id: None,
        };
        match change {
            _ if layout.is_documents() => writing.documents(change),
            Change::Insert {
                columns,
                new,
                skip_conflicts,
            } => writing.insert(columns, new, skip_conflicts),
            Change::Update { columns, old, new } => writing.update(columns, old, new),
            Change::Delete { old } => writing.delete(old),
        }
    }
}

struct Writing<'w> {
    editor: &'w mut Editor,
    collection: &'w mut dyn Collection,
    table: &'w Table,
    layout: &'w Arc<Layout>,
    by_id: Option<ById>,
}

impl Writing<'_> {
    fn pending(&mut self) -> &mut Pending {
        self.editor.pending.get_or_insert_with(|| Pending {
            table: self.table.clone(),
            layout: self.layout.clone(),
            operations: BTreeMap::new(),
            count: 0,
            anchors: BTreeMap::new(),
        })
    }

    fn queue(&mut self, doc: &str, operation: Operation) {
        let pending = self.pending();
        pending.count += 1;
        pending
            .operations
            .entry(doc.to_owned())
            .or_default()
            .push(operation);
    }

    /// The number of the element `id` in `doc`, once any insert that makes it has been done.
    fn number(&mut self, doc: &str, id: i64) -> Result<u32> {
        let base = self.editor.numbered(self.collection, doc)?.base;
        let number = id
            .checked_sub(base)
            .and_then(|number| u32::try_from(number).ok())
            .unwrap_or(0);
        let waiting = self
            .editor
            .pending
            .as_ref()
            .and_then(|pending| pending.operations.get(doc)?.first());
        let is_blocked = match waiting {
            Some(Operation::Insert { number: first, .. }) => number >= *first,
            _ => false,
        };
        if is_blocked {
            self.editor.settle(self.collection)?;
        }
        Ok(number)
    }

    /// Operations of one kind do not depend on each other's results, so only they wait together.
    fn settle_unless(&mut self, is_same_kind: fn(&Operation) -> bool) -> Result<()> {
        let first = self
            .editor
            .pending
            .as_ref()
            .and_then(|pending| pending.operations.values().next()?.first());
        if first.is_some_and(|operation| !is_same_kind(operation)) {
            self.editor.settle(self.collection)?;
        }
        Ok(())
    }

    fn document_of(&mut self, id: i64) -> Result<Option<String>> {
        if self.by_id.is_none() {
            self.by_id = Some(ById::new(self.editor.view(self.collection.stored()?)));
        }
        Ok(self
            .by_id
            .as_ref()
            .and_then(|by_id| by_id.get(id))
            .map(|doc| doc.name.clone()))
    }

    /// Gives `visit` the rows of `scan`, in the document `only` or in all, until it says to stop.
    fn scan(
        &mut self,
        scan: &Scan,
        only: Option<&str>,
        visit: &mut dyn FnMut(&Batch, usize) -> Flow,
    ) -> Result<()> {
        let stored = self.collection.stored()?;
        let wanted = |doc: &&Doc| only.is_none_or(|name| doc.name == name);
        for doc in stored
            .iter()
            .filter(wanted)
            .filter(|doc| matches!(doc.content, Content::Remote))
        {
            self.editor.draft(self.collection, &doc.name)?;
        }
        let docs: Vec<Doc> = self
            .editor
            .view(stored)
            .iter()
            .filter(wanted)
            .cloned()
            .collect();
        let mut sink = |batch: &mut Batch| {
            let stopped = (0..batch.len()).any(|row| visit(batch, row) == Flow::Stop);
            batch.clear();
            Ok(if stopped { Flow::Stop } else { Flow::Continue })
        };
        scan.run(&self.collection.place(), &docs, &mut sink)
            .map(drop)
    }

    /// The document and `_id` of each of `old`, where it is found.
    fn locate(&mut self, old: &Batch) -> Result<Vec<Option<(String, i64)>>> {
        let layout = self.layout;
        if let Some(column) = layout.position(&Source::Id) {
            let doc_column = layout.position(&Source::Doc);
            let locate = |row| {
                let Some(id) = old.get(row, column).as_int() else {
                    return Ok(None);
                };
                let doc = match doc_column
                    .and_then(|column| old.get(row, column).as_str().map(str::to_owned))
                {
                    Some(doc) => Some(doc),
                    None => self.document_of(id)?,
                };
                Ok(doc.map(|doc| (doc, id)))
            };
            return (0..old.len()).map(locate).collect();
        }
        // Without an id, a row stands for any one that equals it.
        self.editor.settle(self.collection)?;
        let mut sought: HashMap<_, Vec<usize>> = HashMap::new();
        for row in (0..old.len()).rev() {
            sought
                .entry(row_key(&layout.fields, old.row(row)))
                .or_default()
                .push(row);
        }
        let mut found = vec![None; old.len()];
        let scan = with_ids(
            layout,
            layout.rows.clone(),
            layout.parents.clone(),
            &layout.fields,
        );
        self.scan(&scan, None, &mut |batch, at| {
            if let Some(row) = sought
                .get_mut(&row_key(&layout.fields, batch.row(at).skip(3)))
                .and_then(Vec::pop)
            {
                found[row] = batch
                    .get(at, 0)
                    .as_str()
                    .map(str::to_owned)
                    .zip(batch.get(at, 1).as_int());
            }
            Flow::Continue
        })?;
        if found.contains(&None) {
            return Err(Error::unsupported(format!(
                "cannot find the rows of table \"{}\" by their values",
                layout.name
            ))
            .with_hint("Add the column _id bigint to the table."));
        }
        Ok(found)
    }

    fn update(&mut self, columns: &[usize], old: &Batch, new: &Batch) -> Result<Outcome> {
        self.settle_unless(|operation| matches!(operation, Operation::Update { .. }))?;
        let mut count = 0;
        for (at, found) in self.locate(old)?.into_iter().enumerate() {
            let Some((doc, id)) = found else { continue };
            count += 1;
            let changed = columns
                .iter()
                .zip(new.row(at))
                .filter(|(column, value)| old.get(at, **column) != *value);
            let values: Assignments = changed
                .map(|(&column, value)| {
                    Ok((column, text_for(&self.layout.fields[column], &value)?))
                })
                .collect::<Result<_>>()?;
            if !values.is_empty() {
                let row = self.number(&doc, id)?;
                self.queue(&doc, Operation::Update { row, values });
            }
        }
        Ok(Outcome {
            count,
            stored: None,
        })
    }

    fn delete(&mut self, old: &Batch) -> Result<Outcome> {
        self.settle_unless(|operation| matches!(operation, Operation::Delete { .. }))?;
        let found: Vec<_> = self.locate(old)?.into_iter().flatten().collect();
        for (doc, id) in &found {
            let row = self.number(doc, *id)?;
            if self.editor.draft(self.collection, doc)?.numbers.first() == Some(&row) {
                self.editor.put(self.collection, doc, None)?;
            } else {
                self.queue(doc, Operation::Delete { row });
            }
        }
        Ok(Outcome {
            count: found.len(),
            stored: None,
        })
    }

    fn insert(&mut self, columns: &[usize], new: &Batch, skip_conflicts: bool) -> Result<Outcome> {
        self.settle_unless(|operation| matches!(operation, Operation::Insert { .. }))?;
        let layout = self.layout;
        let mut stored = Batch::new(layout.fields.len());
        let mut defaults: HashMap<String, Vec<(usize, String)>> = HashMap::new();
        for at in 0..new.len() {
            let mut row = vec![Value::Null; layout.fields.len()];
            let (mut doc, mut parent, mut values) = (None, None, Vec::new());
            for (&column, value) in columns
                .iter()
                .zip(new.row(at))
                .filter(|(_, value)| !value.is_null())
            {
                let field = &layout.fields[column];
                match field.source {
                    Source::Doc => doc = value.as_str().map(str::to_owned),
                    Source::Parent => parent = value.as_int(),
                    _ => values.push((column, text_for(field, &value)?)),
                }
                row[column] = value;
            }
            values.sort_by_key(|&(column, _)| column);
            let Some((doc, id, parent)) = self.insert_row(doc, parent, values, skip_conflicts)?
            else {
                continue;
            };
            if !defaults.contains_key(&doc) {
                defaults.insert(doc.clone(), self.defaults(&doc)?);
            }
            for (column, text) in &defaults[&doc] {
                if row[*column].is_null() {
                    row[*column] = layout.value(&layout.fields[*column], text)?.into_owned();
                }
            }
            stored.push_row(layout.fields.iter().zip(row).map(
                |(field, value)| match field.source {
                    Source::Doc => Value::text(&doc),
                    Source::Id => Value::Int(id),
                    Source::Parent => parent.map_or(Value::Null, Value::Int),
                    _ => value,
                },
            ));
        }
        Ok(Outcome {
            count: stored.len(),
            stored: Some(stored),
        })
    }

    /// The values that the DTD of `doc` gives to the attributes of a row.
    fn defaults(&mut self, doc: &str) -> Result<Vec<(usize, String)>> {
        let place = self.collection.place();
        let Some(plain) = &self.editor.draft(self.collection, doc)?.current else {
            return Ok(Vec::new());
        };
        let dtd = plain.read(&place, |doc, reader| {
            doc.read_to_root(reader)?;
            Ok(reader.dtd().cloned())
        })?;
        let declared = dtd
            .as_ref()
            .zip(self.layout.row_name())
            .and_then(|(dtd, name)| dtd.element(name));
        let default = |(column, field): (usize, &Field)| {
            let Path {
                steps,
                take: Take::Attribute(test),
                ..
            } = field.paths().first()?
            else {
                return None;
            };
            let attribute = declared?
                .attributes
                .iter()
                .find(|a| steps.is_empty() && Some(&a.name) == test.local.as_ref())?;
            Some((column, attribute.default.value()?.to_owned()))
        };
        Ok(self
            .layout
            .fields
            .iter()
            .enumerate()
            .filter_map(default)
            .collect())
    }

    /// Queues a row. Returns its document, `_id` and `_parent`, unless it is skipped.
    fn insert_row(
        &mut self,
        doc: Option<String>,
        parent: Option<i64>,
        values: Assignments,
        skip_conflicts: bool,
    ) -> Result<Option<(String, i64, Option<i64>)>> {
        let steps: Vec<Step> = self.layout.rows[0]
            .steps
            .iter()
            .filter(|step| step.axis != Axis::DescendantOrSelf)
            .cloned()
            .collect();
        let anchor = match (parent, &steps[..]) {
            (Some(id), _) => {
                let holder = self
                    .document_of(id)?
                    .filter(|holder| doc.as_ref().is_none_or(|doc| doc == holder));
                Anchor {
                    doc: holder.ok_or_else(|| no_parent(id))?,
                    id,
                    steps: None,
                }
            }
            (None, [root]) if is_definite(root) => {
                return self.insert_root(doc, root, values, skip_conflicts);
            }
            (None, _) => match self.pending().anchors.get(&doc) {
                Some(known) => known.clone(),
                None => {
                    let anchor = self.find_anchor(doc.as_deref(), &steps)?;
                    self.pending().anchors.insert(doc, anchor.clone());
                    anchor
                }
            },
        };
        let under = self.number(&anchor.doc, anchor.id)?;
        let draft = self.editor.numbered(self.collection, &anchor.doc)?;
        let (number, id) = (draft.next_number, draft.base + i64::from(draft.next_number));
        draft.next_number += 1;
        let parent = anchor.steps.is_none().then_some(anchor.id);
        self.queue(
            &anchor.doc,
            Operation::Insert {
                under,
                steps: anchor.steps,
                number,
                values,
            },
        );
        Ok(Some((anchor.doc, id, parent)))
    }

    /// The one place, in the document `only` or in all, for a row that names no parent.
    fn find_anchor(&mut self, only: Option<&str>, steps: &[Step]) -> Result<Anchor> {
        let layout = self.layout;
        let path = |steps: &[Step]| {
            vec![Path {
                up: 0,
                steps: steps.to_vec(),
                take: Take::Element,
            }]
        };
        let (scan, way, column) = match layout
            .parents
            .first()
            .filter(|parent| !parent.steps.is_empty())
        {
            Some(parent) => (
                with_ids(layout, vec![parent.clone()], Vec::new(), &[]),
                None,
                1,
            ),
            None if steps[1..].iter().all(is_definite)
                && steps[0].axis == Axis::Child
                && steps.len() > 1 =>
            {
                (
                    with_ids(layout, path(&steps[..1]), Vec::new(), &[]),
                    Some(&steps[1..]),
                    1,
                )
            }
            // Where the path leaves the place open, new rows join those that there are.
            None => {
                let name = NameTest {
                    space: Space::Unstated,
                    local: None,
                };
                let any = Step {
                    axis: Axis::Descendant,
                    name,
                    attributes: Vec::new(),
                    position: None,
                };
                (
                    with_ids(layout, layout.rows.clone(), path(&[any]), &[]),
                    Some(&steps[steps.len() - 1..]),
                    2,
                )
            }
        };
        let mut places: Vec<(String, i64)> = Vec::new();
        self.scan(&scan, only, &mut |batch, row| {
            let place = batch
                .get(row, 0)
                .as_str()
                .map(str::to_owned)
                .zip(batch.get(row, column).as_int());
            places.extend(place.filter(|place| !places.contains(place)));
            if places.len() > 1 {
                Flow::Stop
            } else {
                Flow::Continue
            }
        })?;
        let steps = way.map(|steps| {
            steps
                .iter()
                .map(|step| Step {
                    axis: Axis::Child,
                    ..step.clone()
                })
                .collect::<Arc<[Step]>>()
        });
        match (&places[..], steps) {
            ([(doc, id)], steps)
                if steps
                    .as_ref()
                    .is_none_or(|steps| steps.iter().all(is_definite)) =>
            {
                Ok(Anchor {
                    doc: doc.clone(),
                    id: *id,
                    steps,
                })
            }
            ([], _) => {
                let scope = only.map_or("the collection".to_owned(), |name| {
                    format!("document \"{name}\"")
                });
                let message = format!(
                    "{scope} has no place for a row of table \"{}\"",
                    layout.name
                );
                Err(
                    Error::new(SqlState::FOREIGN_KEY_VIOLATION, message).with_hint(
                        "Insert the enclosing row first, or add a document through _documents.",
                    ),
                )
            }
            (_, None) => Err(null_in(
                "_parent",
                "Several rows could hold the new one. Give the _id of one of them.",
            )),
            ([(first, _), (second, _)], _) if first != second => Err(null_in(
                "_doc",
                "Several documents could hold the new row. Give the name of one of them.",
            )),
            _ => Err(Error::unsupported(format!(
                "the path of table \"{}\" does not say where a new row goes",
                layout.name
            ))
            .with_hint("Give it a path that names each step from the root.")),
        }
    }

    /// A row that is a root element makes a document.
    fn insert_root(
        &mut self,
        doc: Option<String>,
        root: &Step,
        values: Assignments,
        skip: bool,
    ) -> Result<Option<(String, i64, Option<i64>)>> {
        let name = doc.ok_or_else(|| {
            null_in(
                "_doc",
                "A row of this table is a whole document. Give it a name.",
            )
        })?;
        let mut text = format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<{}",
            root.name.local.as_deref().unwrap_or_default()
        );
        let namespace = if let Space::Uri(uri) = &root.name.space {
            uri
        } else {
            &self.layout.namespace
        };
        if !namespace.is_empty() {
            write_attribute(&mut text, "xmlns", namespace);
        }
        if !self.create(&name, &(text + "/>\n"), skip)? {
            return Ok(None);
        }
        self.by_id = None;
        let id = self.editor.numbered(self.collection, &name)?.base + 1;
        self.queue(&name, Operation::Update { row: 1, values });
        self.editor.settle(self.collection)?;
        Ok(Some((name, id, None)))
    }

    /// Adds a document. False if there is one of that name and `skip` is set.
    fn create(&mut self, name: &str, text: &str, skip: bool) -> Result<bool> {
        if self.editor.draft(self.collection, name)?.current.is_some() {
            return if skip {
                Ok(false)
            } else {
                Err(exists_already(name))
            };
        }
        let plain = merge::create(&self.collection.place(), name, text)?;
        self.editor.put(self.collection, name, Some(plain))?;
        Ok(true)
    }

    fn documents(&mut self, change: Change<'_>) -> Result<Outcome> {
        let (layout, place) = (self.layout, self.collection.place());
        let all: Vec<usize> = (0..layout.fields.len()).collect();
        // `None` where the column is not given.
        let get = |batch: &Batch, row: usize, columns: &[usize], source: Source| {
            let at = columns
                .iter()
                .position(|&column| layout.fields[column].source == source)?;
            let name = &layout.fields[columns[at]].name;
            Some(
                batch
                    .get(row, at)
                    .as_str()
                    .map(str::to_owned)
                    .ok_or_else(|| null_in(name, "A document has a name and content.")),
            )
        };
        let required = |value: Option<Result<String>>, name| {
            value.unwrap_or_else(|| Err(null_in(name, "A document has a name and content.")))
        };
        let mut outcome = Outcome::default();
        match change {
            Change::Insert {
                columns,
                new,
                skip_conflicts,
            } => {
                let mut stored = Batch::new(all.len());
                for row in 0..new.len() {
                    let name = required(get(new, row, columns, Source::Doc), "name")?;
                    let content = required(get(new, row, columns, Source::Content), "content")?;
                    if self.create(&name, &content, skip_conflicts)? {
                        self.editor.validate(&place, &name, When::Statement)?;
                        stored.push_row(layout.fields.iter().map(|f| {
                            Value::text(if f.source == Source::Doc {
                                &name
                            } else {
                                &content
                            })
                        }));
                    }
                }
                outcome = Outcome {
                    count: stored.len(),
                    stored: Some(stored),
                };
            }
            Change::Update { columns, old, new } => {
                for row in 0..old.len() {
                    let from = required(get(old, row, &all, Source::Doc), "name")?;
                    let Some(mut plain) =
                        self.editor.draft(self.collection, &from)?.current.clone()
                    else {
                        continue;
                    };
                    let to = get(new, row, columns, Source::Doc)
                        .transpose()?
                        .unwrap_or_else(|| from.clone());
                    if to != from {
                        if self.editor.draft(self.collection, &to)?.current.is_some() {
                            return Err(exists_already(&to));
                        }
                        self.editor.put(self.collection, &from, None)?;
                        plain = plain.renamed(&to);
                    }
                    if let Some(content) = get(new, row, columns, Source::Content).transpose()? {
                        plain = merge::replace(&place, &to, &plain, &content)?;
                    }
                    plain.count_elements(&place)?;
                    self.editor.put(self.collection, &to, Some(plain))?;
                    self.editor.validate(&place, &to, When::Statement)?;
                    outcome.count += 1;
                }
            }
            Change::Delete { old } => {
                for row in 0..old.len() {
                    self.editor.put(
                        self.collection,
                        &required(get(old, row, &all, Source::Doc), "name")?,
                        None,
                    )?;
                    outcome.count += 1;
                }
            }
        }
        Ok(outcome)
    }
}
