//! Node tests, for steps and sequence types alike.

use std::fmt;

use super::{Node, NodeId, NodeKind, Tree};
use crate::{QName, SchemaType, Str};

/// A test on a name.
#[derive(Clone, Debug, PartialEq)]
pub enum NameTest {
    /// `*`
    Any,
    Name(QName),
    /// `prefix:*`, holding the URI.
    Namespace(Str),
    /// `*:local`
    Local(Str),
}

impl NameTest {
    pub fn matches(&self, name: &QName) -> bool {
        match self {
            Self::Any => true,
            Self::Name(wanted) => wanted == name,
            Self::Namespace(uri) => name.namespace() == uri,
            Self::Local(local) => name.local() == local,
        }
    }
}

/// A test on a node. A step's name test is `Element` or `Attribute`, by its axis, with no type.
#[derive(Clone, Debug, PartialEq)]
pub enum NodeTest {
    /// `node()`
    Any,
    /// With the test on its only element, if any.
    Document(Option<Box<NodeTest>>),
    Element(NameTest, Option<SchemaType>),
    Attribute(NameTest, Option<SchemaType>),
    Text,
    Comment,
    /// With its target, if any.
    ProcessingInstruction(Option<Str>),
    Namespace,
}

impl NodeTest {
    /// The kind of node that can pass; `None` for any.
    #[inline]
    pub fn kind(&self) -> Option<NodeKind> {
        Some(match self {
            Self::Any => return None,
            Self::Document(_) => NodeKind::Document,
            Self::Element(..) => NodeKind::Element,
            Self::Attribute(..) => NodeKind::Attribute,
            Self::Text => NodeKind::Text,
            Self::Comment => NodeKind::Comment,
            Self::ProcessingInstruction(_) => NodeKind::ProcessingInstruction,
            Self::Namespace => NodeKind::Namespace,
        })
    }

    #[inline]
    pub fn matches(&self, node: &Node) -> bool {
        self.matches_at(&node.tree, node.id)
    }

    pub fn matches_at(&self, tree: &Tree, id: NodeId) -> bool {
        if self.kind().is_some_and(|kind| kind != tree.kind(id)) {
            return false;
        }
        match self {
            Self::Element(names, ty) | Self::Attribute(names, ty) => {
                tree.name(id).is_some_and(|name| names.matches(name))
                    && ty.is_none_or(|ty| tree.annotation(id).is_subtype_of(ty))
            }
            Self::ProcessingInstruction(Some(target)) => {
                tree.name(id).is_some_and(|name| name.local() == target)
            }
            Self::Document(Some(test)) => {
                let mut content =
                    tree.select(id, super::Axis::Child, &Self::Any)
                        .filter(|&child| {
                            matches!(tree.kind(child), NodeKind::Element | NodeKind::Text)
                        });
                content
                    .next()
                    .is_some_and(|child| test.matches_at(tree, child))
                    && content.next().is_none()
            }
            _ => true,
        }
    }

    /// Whether every node that passes this test passes `other`.
    pub fn is_subtype_of(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::Any)
            | (Self::Document(_), Self::Document(None))
            | (Self::ProcessingInstruction(_), Self::ProcessingInstruction(None)) => true,
            (Self::Document(Some(a)), Self::Document(Some(b))) => a.is_subtype_of(b),
            (Self::Element(a, s), Self::Element(b, t))
            | (Self::Attribute(a, s), Self::Attribute(b, t)) => {
                (*b == NameTest::Any || a == b)
                    && t.is_none_or(|t| s.unwrap_or(SchemaType::AnyType).is_subtype_of(t))
            }
            _ => self == other,
        }
    }
}

impl fmt::Display for NameTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Name(name) => name.fmt(f),
            Self::Namespace(uri) => write!(f, "Q{{{uri}}}*"),
            Self::Local(local) => write!(f, "*:{local}"),
        }
    }
}

impl fmt::Display for NodeTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}(", self.kind().map_or("node", NodeKind::name))?;
        match self {
            Self::Document(Some(test)) => test.fmt(f)?,
            Self::Element(names, _) | Self::Attribute(names, _) => names.fmt(f)?,
            Self::ProcessingInstruction(Some(target)) => f.write_str(target)?,
            _ => {}
        }
        f.write_str(")")
    }
}
