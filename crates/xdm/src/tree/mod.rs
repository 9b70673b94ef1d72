//! The node table: a tree as one array of rows in document order.
//!
//! A row takes 16 bytes. An element's attributes follow it directly, then its descendants, so a
//! subtree is a range of rows. The text nodes lie end to end in one buffer, so the string value of
//! any element is a slice of it. Nothing here recurses on the depth of a tree.

mod axis;
mod builder;
mod children;
mod copy;
mod image;
mod name_table;
mod node;
mod test;

use std::any::Any;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

pub use axis::{Axis, Select};
pub use builder::Builder;
use children::Named;
pub use copy::CopyMode;
use name_table::NameTable;
pub use node::Node;
pub use test::{NameTest, NodeTest};

use crate::{AtomicType, QName, SchemaType, Str};

/// A node's position in its tree, in document order. The root is 0.
pub type NodeId = u32;

const NO_PARENT: NodeId = NodeId::MAX;

// The bits of `Row::tag`.
const KIND_MASK: u32 = 0b111;
const DECLARES_NAMESPACES: u32 = 1 << 3;
const ANNOTATION_SHIFT: u32 = 4;
const ANNOTATION_MASK: u32 = 0b11_1111 << ANNOTATION_SHIFT;
const NAME_SHIFT: u32 = 10;
const NAME_MASK: u32 = u32::MAX << NAME_SHIFT;

// Annotations; those from `FIRST_ATOMIC` on are atomic types.
const UNTYPED: u32 = 0;
const ANY_TYPE: u32 = 1;
const DTD_ID: u32 = 2;
const DTD_IDREFS: u32 = 3;
const FIRST_ATOMIC: u32 = 4;

/// The seven kinds of node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NodeKind {
    Document,
    Element,
    Attribute,
    Text,
    Comment,
    ProcessingInstruction,
    /// Made only by a namespace constructor, and never part of a larger tree.
    Namespace,
}

impl NodeKind {
    /// The keyword of the kind's test.
    pub fn name(self) -> &'static str {
        match self {
            Self::Document => "document-node",
            Self::Element => "element",
            Self::Attribute => "attribute",
            Self::Text => "text",
            Self::Comment => "comment",
            Self::ProcessingInstruction => "processing-instruction",
            Self::Namespace => "namespace-node",
        }
    }
}

/// What `fn:id` and `fn:idref` take an attribute for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdRole {
    Id,
    IdRefs,
}

#[derive(Clone, Copy)]
struct Row {
    /// The kind, annotation and name.
    tag: u32,
    parent: NodeId,
    /// For a document or element, the row after its last descendant. For any other node but text,
    /// the number of its value.
    link: u32,
    /// How much text comes before the node.
    text: u32,
}

impl Row {
    #[inline]
    fn kind(self) -> NodeKind {
        match self.tag & KIND_MASK {
            0 => NodeKind::Document,
            1 => NodeKind::Element,
            2 => NodeKind::Attribute,
            3 => NodeKind::Text,
            4 => NodeKind::Comment,
            5 => NodeKind::ProcessingInstruction,
            _ => NodeKind::Namespace,
        }
    }

    #[inline]
    fn is_container(self) -> bool {
        self.tag & KIND_MASK <= NodeKind::Element as u32
    }

    #[inline]
    fn is_attribute(self) -> bool {
        self.tag & KIND_MASK == NodeKind::Attribute as u32
    }

    /// 0 for a node without a name.
    #[inline]
    fn name(self) -> u32 {
        self.tag >> NAME_SHIFT
    }

    #[inline]
    fn annotation(self) -> u32 {
        (self.tag & ANNOTATION_MASK) >> ANNOTATION_SHIFT
    }

    fn annotate(&mut self, annotation: u32) {
        self.tag = self.tag & !ANNOTATION_MASK | annotation << ANNOTATION_SHIFT;
    }
}

/// A namespace declaration. An empty URI undeclares the prefix.
struct Declaration {
    element: NodeId,
    prefix: Str,
    uri: Str,
    /// Whether it was asked for, rather than added for the sake of a name.
    is_explicit: bool,
}

/// An immutable tree. Its methods take node numbers, for loops that need no [`Node`] handles.
pub struct Tree {
    rows: Vec<Row>,
    names: NameTable,
    text: Str,
    /// The values of attributes, comments and processing instructions, end to end.
    values: Str,
    value_ends: Vec<u32>,
    /// Ordered by element.
    declarations: Vec<Declaration>,
    base_uri: Option<Str>,
    document_uri: Option<Str>,

    origin: OnceCell<Rc<dyn Any>>,
    indexes: OnceCell<Box<Indexes>>,
}

/// Each is built when it is first needed.
#[derive(Default)]
struct Indexes {
    elements_by_name: OnceCell<Vec<Named>>,
    elements_by_id: OnceCell<HashMap<Str, NodeId>>,
}

impl Tree {
    /// A number that no other tree of this thread has, and that orders the trees.
    #[inline]
    pub fn serial(&self) -> u64 {
        self.names.serial()
    }

    pub fn node_count(&self) -> usize {
        self.rows.len()
    }

    /// Roughly the memory that the tree takes, in bytes.
    pub fn memory_size(&self) -> usize {
        size_of_val(&self.rows[..])
            + size_of_val(&self.value_ends[..])
            + self.text.len()
            + self.values.len()
    }

    /// What the host attached to say where the tree came from, if it is a `T`.
    pub fn origin<T: Any>(&self) -> Option<&T> {
        self.origin.get()?.downcast_ref()
    }

    /// Attaches the tree's origin, unless it has one.
    pub fn set_origin(&self, origin: Rc<dyn Any>) {
        self.origin.get_or_init(|| origin);
    }

    #[inline]
    fn row(&self, id: NodeId) -> Row {
        self.rows[id as usize]
    }

    #[inline]
    pub fn kind(&self, id: NodeId) -> NodeKind {
        self.row(id).kind()
    }

    /// The name of an element or attribute, the target of a processing instruction, or the prefix
    /// of a namespace node.
    #[inline]
    pub fn name(&self, id: NodeId) -> Option<&QName> {
        self.names.get(self.row(id).name())
    }

    #[inline]
    pub fn parent(&self, id: NodeId) -> Option<NodeId> {
        Some(self.row(id).parent).filter(|&parent| parent != NO_PARENT)
    }

    /// The number after the node's attributes and descendants.
    #[inline]
    pub fn end(&self, id: NodeId) -> NodeId {
        let row = self.row(id);
        if row.is_container() { row.link } else { id + 1 }
    }

    /// The node's attributes. The range ends at its first child.
    #[inline]
    pub fn attributes(&self, id: NodeId) -> Range<NodeId> {
        let inside = &self.rows[id as usize + 1..self.end(id) as usize];
        id + 1..id + 1 + inside.iter().take_while(|row| row.is_attribute()).count() as u32
    }

    /// The string value.
    #[inline]
    pub fn value(&self, id: NodeId) -> &str {
        let (buffer, range) = self.locate_value(id);
        &buffer[range]
    }

    #[inline]
    fn locate_value(&self, id: NodeId) -> (&Str, Range<usize>) {
        let row = self.row(id);
        if row.is_container() || row.kind() == NodeKind::Text {
            return (
                &self.text,
                row.text as usize..self.text_before(self.end(id)),
            );
        }
        let start = row
            .link
            .checked_sub(1)
            .map_or(0, |before| self.value_ends[before as usize]);
        (
            &self.values,
            start as usize..self.value_ends[row.link as usize] as usize,
        )
    }

    #[inline]
    fn text_before(&self, id: NodeId) -> usize {
        self.rows
            .get(id as usize)
            .map_or_else(|| self.text.len(), |row| row.text as usize)
    }

    /// The type annotation of an element or attribute.
    #[inline]
    pub fn annotation(&self, id: NodeId) -> SchemaType {
        let row = self.row(id);
        match row.annotation() {
            UNTYPED if row.is_container() => SchemaType::Untyped,
            ANY_TYPE => SchemaType::AnyType,
            UNTYPED | DTD_ID | DTD_IDREFS => SchemaType::Atomic(AtomicType::UntypedAtomic),
            atomic => SchemaType::Atomic(AtomicType::ALL[(atomic - FIRST_ATOMIC) as usize]),
        }
    }

    /// The `(prefix, URI)` pairs declared on an element. An empty URI undeclares the prefix.
    pub fn declarations(&self, id: NodeId) -> impl Iterator<Item = (&Str, &Str)> {
        let first = if self.row(id).tag & DECLARES_NAMESPACES == 0 {
            self.declarations.len()
        } else {
            self.declarations
                .partition_point(|declaration| declaration.element < id)
        };
        self.declarations[first..]
            .iter()
            .take_while(move |declaration| declaration.element == id)
            .map(|declaration| (&declaration.prefix, &declaration.uri))
    }

    /// The elements with this name number, in document order.
    #[inline]
    fn elements_named(&self, name: u32) -> &Named {
        let index = self
            .indexes
            .get_or_init(Box::default)
            .elements_by_name
            .get_or_init(|| {
                let mut index = vec![Named::default(); self.names.len() + 1];
                for (id, row) in (0..).zip(&self.rows) {
                    if row.kind() == NodeKind::Element {
                        index[row.name() as usize].ids.push(id);
                    }
                }
                index.iter_mut().for_each(|named| named.ids.shrink_to_fit());
                index
            });
        &index[name as usize]
    }
}
