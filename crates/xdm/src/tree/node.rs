//! Handles on nodes, and the accessors of the data model.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use super::{DTD_ID, DTD_IDREFS, IdRole, NodeId, NodeKind, Tree};
use crate::{Atomic, QName, Result, SchemaType, Str, names, ns, uri};

/// A node. Equality is identity, and the order is document order.
#[derive(Clone)]
pub struct Node {
    pub(super) tree: Rc<Tree>,
    pub(super) id: NodeId,
}

impl Node {
    #[inline]
    pub fn tree(&self) -> &Rc<Tree> {
        &self.tree
    }

    #[inline]
    pub fn id(&self) -> NodeId {
        self.id
    }

    /// Another node of the same tree.
    #[inline]
    pub fn at(&self, id: NodeId) -> Self {
        Self {
            tree: self.tree.clone(),
            id,
        }
    }

    #[inline]
    pub fn kind(&self) -> NodeKind {
        self.tree.kind(self.id)
    }

    /// See [`Tree::name`].
    #[inline]
    pub fn name(&self) -> Option<&QName> {
        self.tree.name(self.id)
    }

    #[inline]
    pub fn parent(&self) -> Option<Self> {
        self.tree.parent(self.id).map(|id| self.at(id))
    }

    pub fn root(&self) -> Self {
        self.at(0)
    }

    pub fn attributes(&self) -> impl ExactSizeIterator<Item = Self> {
        self.tree.attributes(self.id).map(|id| self.at(id))
    }

    pub fn children(&self) -> impl Iterator<Item = Self> {
        let end = self.tree.end(self.id);
        let inside = move |id: NodeId| (id < end).then_some(id);
        let first = inside(self.tree.attributes(self.id).end);
        std::iter::successors(first, move |&id| inside(self.tree.end(id))).map(|id| self.at(id))
    }

    /// The children that are elements.
    pub fn elements(&self) -> impl Iterator<Item = Self> {
        self.children()
            .filter(|child| child.kind() == NodeKind::Element)
    }

    /// The value of the attribute with this name.
    pub fn attribute(&self, namespace: &str, local: &str) -> Option<&str> {
        let is_wanted = |id: &NodeId| self.tree.name(*id).is_some_and(|n| n.is(namespace, local));
        self.tree
            .attributes(self.id)
            .find(is_wanted)
            .map(|id| self.tree.value(id))
    }

    /// The node itself, then its ancestors upwards.
    pub fn ancestry(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    /// The string value, borrowed.
    #[inline]
    pub fn value(&self) -> &str {
        self.tree.value(self.id)
    }

    /// The string value, sharing the tree's text.
    #[inline]
    pub fn string_value(&self) -> Str {
        let (buffer, range) = self.tree.locate_value(self.id);
        buffer.slice(range)
    }

    /// See [`Tree::annotation`].
    #[inline]
    pub fn annotation(&self) -> SchemaType {
        self.tree.annotation(self.id)
    }

    /// The atomized node. Fails only if an annotated element's text is not of its type.
    #[inline]
    pub fn typed_value(&self) -> Result<Atomic> {
        let text = self.string_value();
        match (self.kind(), self.annotation()) {
            (NodeKind::Element, SchemaType::Atomic(ty)) => Atomic::parse(&text, ty),
            (NodeKind::Comment | NodeKind::ProcessingInstruction | NodeKind::Namespace, _) => {
                Ok(text.into())
            }
            _ => Ok(Atomic::Untyped(text)),
        }
    }

    /// Whether the attribute is an ID or refers to IDs.
    pub fn id_role(&self) -> Option<IdRole> {
        match self.tree.row(self.id).annotation() {
            _ if self.kind() != NodeKind::Attribute => None,
            DTD_ID => Some(IdRole::Id),
            DTD_IDREFS => Some(IdRole::IdRefs),
            _ => self.name()?.is(ns::XML, "id").then_some(IdRole::Id),
        }
    }

    /// The first element of this node's tree that has the ID.
    pub fn element_with_id(&self, id: &str) -> Option<Self> {
        let index = self
            .tree
            .indexes
            .get_or_init(Box::default)
            .elements_by_id
            .get_or_init(|| {
                let mut index = HashMap::new();
                for node in (1..self.tree.rows.len() as NodeId).map(|id| self.at(id)) {
                    if node.id_role() == Some(IdRole::Id) {
                        let value = node.string_value().share(names::trim(node.value()));
                        index.entry(value).or_insert(self.tree.row(node.id).parent);
                    }
                }
                index
            });
        index.get(id).map(|&element| self.at(element))
    }

    /// An element's in-scope `(prefix, URI)` pairs, without that of `xml`.
    pub fn namespaces(&self) -> Vec<(Str, Str)> {
        let mut bindings = Vec::new();
        if self.tree.declarations.is_empty() || self.kind() != NodeKind::Element {
            return bindings;
        }
        let mut seen = HashSet::new();
        for element in self.ancestry() {
            for (prefix, uri) in self.tree.declarations(element.id) {
                if seen.insert(prefix) && !uri.is_empty() {
                    bindings.push((prefix.clone(), uri.clone()));
                }
            }
        }
        bindings
    }

    /// The URI that an element binds a prefix to. The empty prefix is the default namespace's.
    pub fn resolve_prefix(&self, prefix: &str) -> Option<Str> {
        if prefix == "xml" {
            return Some(ns::XML.into());
        }
        let declared = |element: Self| {
            self.tree
                .declarations(element.id)
                .find(|(known, _)| **known == prefix)
        };
        self.ancestry()
            .find_map(declared)
            .map(|(_, uri)| uri.clone())
            .filter(|uri| !uri.is_empty())
    }

    /// The base URI, which `xml:base` attributes change.
    pub fn base_uri(&self) -> Option<Str> {
        let mut references = Vec::new();
        for node in self.ancestry() {
            references.extend(node.attribute(ns::XML, "base").map(Str::from));
        }
        let outermost = self
            .tree
            .base_uri
            .clone()
            .filter(|_| self.tree.row(0).is_container());
        references
            .into_iter()
            .rev()
            .fold(outermost, |base, reference| {
                let resolved = base.and_then(|base| uri::resolve(&reference, &base).ok());
                Some(resolved.map_or(reference, Str::from))
            })
    }

    /// The URI of a document node.
    pub fn document_uri(&self) -> Option<&Str> {
        self.tree
            .document_uri
            .as_ref()
            .filter(|_| self.kind() == NodeKind::Document)
    }
}

impl PartialEq for Node {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && Rc::ptr_eq(&self.tree, &other.tree)
    }
}

impl Eq for Node {}

impl PartialOrd for Node {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Node {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (self.tree.serial(), self.id).cmp(&(other.tree.serial(), other.id))
    }
}

impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.tree.serial(), self.id).hash(state);
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name().map(QName::lexical).unwrap_or_default();
        write!(f, "{}({name})", self.kind().name())
    }
}
