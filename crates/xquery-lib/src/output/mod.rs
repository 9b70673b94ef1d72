//! Serialization.

mod adaptive;
mod characters;
mod html;
mod json;
mod markup;
mod parameters;

use vdb_xdm::{Item, Node, NodeKind, Result, Sequence, err, limits};

pub(crate) use characters::normalizer;
pub(crate) use json::JsonLayout;
pub use parameters::{Method, Output};

use crate::arguments::one;
use crate::functions::flattened;
use crate::registry::Table;
use characters::{Characters, Place};
use markup::Markup;

pub(crate) const TABLE: Table = &[("serialize(item*, [item?]) string", |c| {
    let mut output = Output::default();
    match c.item(1) {
        Some(Item::Map(map)) => output.read_map(map)?,
        Some(Item::Node(element)) => output.read_element(element)?,
        Some(other) => {
            return Err(err!(
                XPTY0004,
                "{} cannot hold serialization parameters",
                other.type_name()
            ));
        }
        None => {}
    }
    one(serialize(&c.arguments[0], &output)?)
})];

/// Serializes a sequence. The result is text: `encoding` decides only what is escaped.
pub fn serialize(value: &Sequence, output: &Output) -> Result<String> {
    let mut out = String::new();
    serialize_into(value, output, &mut out).map(|()| out)
}

/// As [`serialize`], in place of what `out` holds.
pub fn serialize_into(value: &Sequence, output: &Output, out: &mut String) -> Result<()> {
    let characters = Characters::new(output)?;
    out.clear();
    match output.method {
        Method::Json => *out = json::serialize(value, output, &characters)?,
        Method::Adaptive => *out = adaptive::serialize(value, output)?,
        Method::Text => {
            let mut text = String::new();
            for item in normalize(value, output)? {
                let is_hidden = |node: &Node| {
                    matches!(
                        node.kind(),
                        NodeKind::Comment | NodeKind::ProcessingInstruction
                    )
                };
                if !item.as_node().is_some_and(is_hidden) {
                    limits::push_str(&mut text, &item.string_value()?)?;
                }
            }
            characters.write(&text, Place::Plain, out)?;
        }
        _ => Markup::new(output, &characters, out)?.document(&normalize(value, output)?)?,
    }
    Ok(())
}

/// Appends any node as plain XML: an attribute as `name="value"`, a namespace as its declaration.
pub fn serialize_node(node: &Node, out: &mut String) -> Result<()> {
    let output = Output::default();
    Markup::new(&output, &Characters::new(&output)?, out)?.node(node)
}

/// The children of the document that stands for a sequence: nodes, and strings for text.
fn normalize(value: &Sequence, output: &Output) -> Result<Sequence> {
    if matches!(value.as_single(), Some(Item::Node(node)) if node.kind() == NodeKind::Element) {
        return Ok(value.clone());
    }
    let (mut children, mut after_atomic) = (Sequence::empty(), false);
    for (index, item) in flattened(value)?.into_iter().enumerate() {
        let is_atomic = matches!(item, Item::Atomic(_));
        match &output.item_separator {
            Some(separator) if index > 0 => children.push(separator.as_str())?,
            None if is_atomic && after_atomic => children.push(" ")?,
            _ => {}
        }
        after_atomic = is_atomic;
        match (&item, item.as_node().map(Node::kind)) {
            (Item::Node(node), Some(NodeKind::Document)) => {
                node.children().try_for_each(|child| children.push(child))?;
            }
            (_, Some(NodeKind::Attribute | NodeKind::Namespace))
            | (Item::Map(_) | Item::Function(_), _) => {
                return Err(err!(
                    SENR0001,
                    "{} cannot be serialized as part of a document",
                    item.type_name()
                ));
            }
            _ => children.push(item)?,
        }
    }
    Ok(children)
}
