//! The pending update list, and the checks on what goes into it.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use vdb_xdm::{
    Builder, Error, Item, Node, NodeKind, QName, Result, Sequence, Str, err, limits, uri,
};

use super::{Edit, Edits, Insertion};
use crate::eval::{NameRole, check_comment, check_instruction, resolve_name, spaced_text};
use crate::plan::{InsertPosition, Update, UpdateKind};

enum Change {
    Insert(InsertPosition, Vec<Insertion>),
    InsertAttributes(Vec<Insertion>),
    Delete,
    Replace(Vec<Insertion>),
    Value(Str),
    /// With whether the elements below inherit its namespace.
    Rename(QName, bool),
    Put(String),
}

/// A node for `fn:put`, and its URI.
type Put = (Node, String);

/// The updates that a query has asked for so far, each with its target.
#[derive(Default)]
pub struct Pending(Vec<(Node, Change)>);

/// The one node that an update applies to. `code` is the error for anything else.
fn single_target(target: &Sequence, code: &str, allowed: fn(NodeKind) -> bool) -> Result<Node> {
    match target.as_single() {
        Some(Item::Node(node)) if allowed(node.kind()) => Ok(node.clone()),
        _ if target.is_empty() => Err(err!(XUDY0027, "the target of the update is empty")),
        _ => Err(Error::new(
            code,
            format!("the target of this update cannot be {}", target.type_name()),
        )),
    }
}

/// New content as nodes: atomic values become text, and a document stands for its children.
fn nodes_to_insert(
    items: &Sequence,
    update: &Update,
    nodes: &mut Vec<Insertion>,
    values: &mut Sequence,
) -> Result<()> {
    for item in items {
        match item {
            Item::Atomic(_) => values.push(item)?,
            Item::Node(node) => {
                flush_values(values, update, nodes)?;
                match node.kind() {
                    NodeKind::Document => {
                        nodes.extend(node.children().map(|child| (child, update.mode)))
                    }
                    NodeKind::Namespace => {
                        return Err(err!(XPTY0004, "a namespace node cannot be inserted"));
                    }
                    _ => nodes.push((node, update.mode)),
                }
            }
            Item::Array(array) => {
                let _level = limits::descend()?;
                array
                    .iter()
                    .try_for_each(|member| nodes_to_insert(member, update, nodes, values))?;
            }
            _ => {
                return Err(err!(
                    XQTY0105,
                    "{} cannot be the content of a node",
                    item.type_name()
                ));
            }
        }
    }
    Ok(())
}

fn flush_values(values: &mut Sequence, update: &Update, nodes: &mut Vec<Insertion>) -> Result<()> {
    if let Some(text) = spaced_text(std::mem::take(values))?.filter(|text| !text.is_empty()) {
        let mut builder = Builder::new();
        builder.text(&text)?;
        nodes.push((builder.finish(), update.mode));
    }
    Ok(())
}

fn new_content(items: &Sequence, update: &Update) -> Result<Vec<Insertion>> {
    let (mut nodes, mut values) = (Vec::new(), Sequence::empty());
    nodes_to_insert(items, update, &mut nodes, &mut values)?;
    flush_values(&mut values, update, &mut nodes)?;
    Ok(nodes)
}

fn is_attribute((node, _): &Insertion) -> bool {
    node.kind() == NodeKind::Attribute
}

fn isolates(nodes: &[Insertion]) -> bool {
    nodes
        .iter()
        .any(|node| is_attribute(node) && !node.1.inherit_namespaces)
}

/// Refuses a name whose prefix `element` already binds to another namespace.
fn check_binding(element: &Node, name: &QName, is_attribute: bool) -> Result<()> {
    match element.resolve_prefix(name.prefix()) {
        Some(bound)
            if bound != *name.namespace() && !(is_attribute && name.prefix().is_empty()) =>
        {
            Err(err!(
                XUDY0023,
                "the name {name} conflicts with the namespace \"{bound}\", which is in scope there"
            ))
        }
        _ => Ok(()),
    }
}

fn check_bindings(element: &Node, attributes: &[Insertion]) -> Result<()> {
    attributes
        .iter()
        .filter_map(|(node, _)| node.name())
        .try_for_each(|name| check_binding(element, name, true))
}

impl Pending {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }

    pub fn add(&mut self, update: &Update, target: Sequence, operand: Sequence) -> Result<()> {
        limits::reserve(size_of::<Edit>())?;
        let change = match update.kind {
            UpdateKind::Insert(position) => {
                return self.insert(position, &target, new_content(&operand, update)?);
            }
            UpdateKind::Delete => return self.delete(&target),
            UpdateKind::Replace => replace(&target, new_content(&operand, update)?)?,
            UpdateKind::ReplaceValue => {
                let node = single_target(&target, "XUTY0008", |kind| kind != NodeKind::Document)?;
                let text = spaced_text(operand)?.unwrap_or_default();
                match node.kind() {
                    NodeKind::Comment => check_comment(&text)?,
                    NodeKind::ProcessingInstruction => check_instruction(&text)?,
                    _ => {}
                }
                (node, Change::Value(text))
            }
            UpdateKind::Rename => rename(&target, operand, update)?,
            UpdateKind::Put => put(&target, operand, update)?,
        };
        self.0.push(change);
        Ok(())
    }

    fn insert(
        &mut self,
        position: InsertPosition,
        target: &Sequence,
        mut attributes: Vec<Insertion>,
    ) -> Result<()> {
        let children = attributes.split_off(
            attributes
                .iter()
                .take_while(|node| is_attribute(node))
                .count(),
        );
        if children.iter().any(is_attribute) {
            return Err(err!(
                XUTY0004,
                "attributes must come before the other nodes to insert"
            ));
        }
        let (node, parent, code) =
            if matches!(position, InsertPosition::Before | InsertPosition::After) {
                let node = single_target(target, "XUTY0006", |kind| {
                    !matches!(kind, NodeKind::Document | NodeKind::Attribute)
                })?;
                let parent = node.parent().ok_or_else(|| {
                    err!(
                        XUDY0029,
                        "nothing can be inserted beside a node that has no parent"
                    )
                })?;
                (node, parent, "XUDY0030")
            } else {
                let node = single_target(target, "XUTY0005", |kind| {
                    matches!(kind, NodeKind::Document | NodeKind::Element)
                })?;
                (node.clone(), node, "XUTY0022")
            };
        if !attributes.is_empty() {
            if parent.kind() == NodeKind::Document {
                return Err(Error::new(code, "a document node cannot hold an attribute"));
            }
            check_bindings(&parent, &attributes)?;
            self.0.push((parent, Change::InsertAttributes(attributes)));
        }
        self.0.push((node, Change::Insert(position, children)));
        Ok(())
    }

    fn delete(&mut self, targets: &Sequence) -> Result<()> {
        for item in targets {
            let Item::Node(node) = item else {
                return Err(err!(
                    XUTY0007,
                    "only nodes can be deleted, not {}",
                    item.type_name()
                ));
            };
            self.0.push((node, Change::Delete));
        }
        Ok(())
    }

    /// Gathers the updates by tree and by node.
    pub fn into_edits(self) -> Result<(Vec<Edits>, Vec<Put>)> {
        let (mut trees, mut puts) = (Vec::<Edits>::new(), Vec::<Put>::new());
        let (mut numbers, mut uris) = (HashMap::default(), HashSet::default());
        for (sequence, (node, change)) in self.0.into_iter().enumerate() {
            limits::tick()?;
            if let Change::Put(uri) = change {
                if !uris.insert(uri.clone()) {
                    return Err(err!(XUDY0031, "two documents are put at \"{uri}\""));
                }
                puts.push((node, uri));
                continue;
            }
            let number = *numbers.entry(node.tree().serial()).or_insert_with(|| {
                trees.push(Edits {
                    root: node.root(),
                    by_node: BTreeMap::new(),
                });
                trees.len() - 1
            });
            trees[number]
                .by_node
                .entry(node.id())
                .or_insert_with(|| Edit {
                    sequence,
                    ..Edit::default()
                })
                .merge(change)?;
        }
        Ok((trees, puts))
    }
}

impl Edit {
    fn merge(&mut self, change: Change) -> Result<()> {
        fn once<T>(place: &mut Option<T>, value: T, code: &str, verb: &str) -> Result<()> {
            place.replace(value).map_or(Ok(()), |_| {
                Err(Error::new(
                    code,
                    format!("one query cannot {verb} a node twice"),
                ))
            })
        }
        match change {
            Change::Insert(InsertPosition::Before, nodes) => self.before.extend(nodes),
            Change::Insert(InsertPosition::After, nodes) => self.after.extend(nodes),
            Change::Insert(InsertPosition::First, nodes) => self.first.extend(nodes),
            Change::Insert(InsertPosition::Into, nodes) => self.anywhere.extend(nodes),
            Change::Insert(InsertPosition::Last, nodes) => self.last.extend(nodes),
            Change::InsertAttributes(nodes) => {
                self.isolates |= isolates(&nodes);
                self.attributes.extend(nodes);
            }
            Change::Delete => self.deleted = true,
            Change::Replace(nodes) => {
                self.isolates |= isolates(&nodes);
                once(&mut self.replacement, nodes, "XUDY0016", "replace")?;
            }
            Change::Value(text) => once(&mut self.value, text, "XUDY0017", "replace the value of")?,
            Change::Rename(name, inherited) => {
                self.isolates |= !inherited;
                once(&mut self.name, name, "XUDY0015", "rename")?;
            }
            Change::Put(_) => unreachable!("documents to put are listed apart"),
        }
        Ok(())
    }
}

fn replace(target: &Sequence, nodes: Vec<Insertion>) -> Result<(Node, Change)> {
    let node = single_target(target, "XUTY0008", |kind| kind != NodeKind::Document)?;
    let parent = node
        .parent()
        .ok_or_else(|| err!(XUDY0009, "a node that has no parent cannot be replaced"))?;
    if node.kind() == NodeKind::Attribute {
        if !nodes.iter().all(is_attribute) {
            return Err(err!(
                XUTY0011,
                "an attribute can be replaced only by attributes"
            ));
        }
        check_bindings(&parent, &nodes)?;
    } else if nodes.iter().any(is_attribute) {
        return Err(err!(
            XUTY0010,
            "only an attribute can be replaced by attributes"
        ));
    }
    Ok((node, Change::Replace(nodes)))
}

fn rename(target: &Sequence, name: Sequence, update: &Update) -> Result<(Node, Change)> {
    use NodeKind::{Attribute, Element, ProcessingInstruction};
    let node = single_target(target, "XUTY0012", |kind| {
        matches!(kind, Element | Attribute | ProcessingInstruction)
    })?;
    let (role, scope) = match node.kind() {
        Element => (NameRole::Element, Some(node.clone())),
        Attribute => (NameRole::Attribute, node.parent()),
        _ => (NameRole::Instruction, None),
    };
    let name = resolve_name(name, role, &update.statics)?;
    scope
        .iter()
        .try_for_each(|element| check_binding(element, &name, role == NameRole::Attribute))?;
    let is_new_default = name.prefix().is_empty() && !name.namespace().is_empty();
    Ok((
        node,
        Change::Rename(name, update.mode.inherit_namespaces && !is_new_default),
    ))
}

fn put(target: &Sequence, location: Sequence, update: &Update) -> Result<(Node, Change)> {
    let location = location.into_optional_atomic()?;
    let (Some(Item::Node(node)), Some(location)) = (
        target.as_single(),
        location.as_ref().and_then(|uri| uri.as_text()),
    ) else {
        return Err(err!(XPTY0004, "fn:put takes one node and one string"));
    };
    if !matches!(node.kind(), NodeKind::Document | NodeKind::Element) {
        return Err(err!(FOUP0001, "fn:put stores only documents and elements"));
    }
    if location.contains(['\\', '<', '>', '"']) {
        return Err(err!(FOUP0002, "\"{location}\" is not a valid URI"));
    }
    let resolved = match &update.statics.base_uri {
        Some(base) => uri::resolve(location, base).map_err(|error| error.recode("FOUP0002"))?,
        None => location.to_string(),
    };
    Ok((node.clone(), Change::Put(resolved)))
}
