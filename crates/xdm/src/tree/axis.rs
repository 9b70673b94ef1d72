//! The axes.

use super::{KIND_MASK, NAME_MASK, NAME_SHIFT, NO_PARENT, NameTest, Node, NodeId, NodeTest, Tree};

/// A subtree with fewer rows is scanned rather than looked up in the index.
const INDEX_THRESHOLD: u32 = 128;

/// The axes of XQuery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Axis {
    Child,
    Descendant,
    DescendantOrSelf,
    Attribute,
    /// `self`
    Itself,
    FollowingSibling,
    Following,
    Parent,
    Ancestor,
    AncestorOrSelf,
    PrecedingSibling,
    Preceding,
}

impl Axis {
    const NAMES: [(Self, &str); 12] = [
        (Self::Child, "child"),
        (Self::Descendant, "descendant"),
        (Self::DescendantOrSelf, "descendant-or-self"),
        (Self::Attribute, "attribute"),
        (Self::Itself, "self"),
        (Self::FollowingSibling, "following-sibling"),
        (Self::Following, "following"),
        (Self::Parent, "parent"),
        (Self::Ancestor, "ancestor"),
        (Self::AncestorOrSelf, "ancestor-or-self"),
        (Self::PrecedingSibling, "preceding-sibling"),
        (Self::Preceding, "preceding"),
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::NAMES
            .iter()
            .find(|(_, known)| *known == name)
            .map(|(axis, _)| *axis)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// Whether the axis runs against document order.
    pub fn is_reverse(self) -> bool {
        self as u8 >= Self::Parent as u8
    }
}

/// The numbers of the nodes that a step selects, in the order of its axis.
pub struct Select<'a> {
    tree: &'a Tree,
    walk: Walk<'a>,
    /// A row passes if its tag, under this mask, is `wanted`, and `rest` agrees.
    mask: u32,
    wanted: u32,
    rest: Option<&'a NodeTest>,
}

enum Walk<'a> {
    /// Nodes known to pass.
    Listed(std::slice::Iter<'a, NodeId>),
    /// Hops over subtrees, and leaves out attributes.
    Siblings {
        next: NodeId,
        end: NodeId,
    },
    /// Every row; an attribute only if it is the `origin`.
    Rows {
        next: NodeId,
        end: NodeId,
        origin: NodeId,
    },
    Attributes {
        next: NodeId,
        end: NodeId,
    },
    Ancestors {
        next: NodeId,
    },
    EarlierSiblings {
        current: NodeId,
    },
    Preceding {
        current: NodeId,
        origin: NodeId,
    },
}

impl Tree {
    /// Takes a step from the node `id`.
    #[inline]
    pub fn select<'a>(&'a self, id: NodeId, axis: Axis, test: &'a NodeTest) -> Select<'a> {
        let (mut mask, mut wanted) = test.kind().map_or((0, 0), |kind| (KIND_MASK, kind as u32));
        let mut rest = None;
        match test {
            NodeTest::Element(NameTest::Name(name), None)
            | NodeTest::Attribute(NameTest::Name(name), None)
                if !self.names.has_synonyms() =>
            {
                mask |= NAME_MASK;
                wanted |= self.names.find(name) << NAME_SHIFT;
            }
            NodeTest::Any
            | NodeTest::Text
            | NodeTest::Element(NameTest::Any, None)
            | NodeTest::Attribute(NameTest::Any, None) => {}
            _ => rest = Some(test),
        }
        let name = (mask & NAME_MASK != 0).then_some(wanted >> NAME_SHIFT);
        let nothing = || Walk::Listed([].iter());
        let rows = |next: NodeId, end: NodeId| match (name, test) {
            (Some(name), NodeTest::Element(..)) if end - next >= INDEX_THRESHOLD => {
                let named = self.elements_named(name);
                Walk::Listed(named.ids[named.seek(next)..named.seek(end)].iter())
            }
            _ => Walk::Rows {
                next,
                end,
                origin: id,
            },
        };
        let row = self.row(id);
        let has_siblings = row.parent != NO_PARENT && !row.is_attribute();
        let walk = match axis {
            _ if name == Some(0) => nothing(),
            Axis::Child => Walk::Siblings {
                next: id + 1,
                end: self.end(id),
            },
            Axis::Attribute => Walk::Attributes {
                next: id + 1,
                end: self.end(id),
            },
            Axis::Descendant => rows(id + 1, self.end(id)),
            Axis::DescendantOrSelf => rows(id, self.end(id)),
            Axis::Itself => rows(id, id + 1),
            Axis::Following => rows(self.end(id), self.rows.len() as NodeId),
            Axis::Parent if row.parent != NO_PARENT => rows(row.parent, row.parent + 1),
            Axis::Ancestor => Walk::Ancestors { next: row.parent },
            Axis::AncestorOrSelf => Walk::Ancestors { next: id },
            Axis::Preceding => Walk::Preceding {
                current: id,
                origin: id,
            },
            Axis::FollowingSibling if has_siblings => Walk::Siblings {
                next: self.end(id),
                end: self.end(row.parent),
            },
            Axis::PrecedingSibling if has_siblings => Walk::EarlierSiblings { current: id },
            Axis::Parent | Axis::FollowingSibling | Axis::PrecedingSibling => nothing(),
        };
        Select {
            tree: self,
            walk,
            mask,
            wanted,
            rest,
        }
    }
}

impl Node {
    /// Takes a step from this node. The nodes come in the order of the axis.
    #[inline]
    pub fn select<'a>(&'a self, axis: Axis, test: &'a NodeTest) -> impl Iterator<Item = Node> {
        self.tree.select(self.id, axis, test).map(|id| self.at(id))
    }
}

impl Iterator for Select<'_> {
    type Item = NodeId;

    #[inline]
    fn next(&mut self) -> Option<NodeId> {
        let Self {
            tree,
            mask,
            wanted,
            rest,
            ..
        } = *self;
        let passes = |id: NodeId| {
            tree.row(id).tag & mask == wanted && rest.is_none_or(|test| test.matches_at(tree, id))
        };
        match &mut self.walk {
            Walk::Listed(ids) => return ids.next().copied(),
            Walk::Siblings { next, end } => {
                while next < end {
                    let id = std::mem::replace(next, tree.end(*next));
                    if passes(id) && !tree.row(id).is_attribute() {
                        return Some(id);
                    }
                }
            }
            Walk::Rows { next, end, origin } => {
                while next < end {
                    let id = std::mem::replace(next, *next + 1);
                    if passes(id) && (!tree.row(id).is_attribute() || id == *origin) {
                        return Some(id);
                    }
                }
            }
            Walk::Attributes { next, end } => {
                while next < end && tree.row(*next).is_attribute() {
                    let id = std::mem::replace(next, *next + 1);
                    if passes(id) {
                        return Some(id);
                    }
                }
            }
            Walk::Ancestors { next } => {
                while *next != NO_PARENT {
                    let id = std::mem::replace(next, tree.row(*next).parent);
                    if passes(id) {
                        return Some(id);
                    }
                }
            }
            Walk::EarlierSiblings { current } => {
                let parent = tree.row(*current).parent;
                // The row before a node is its parent, an attribute of its parent, or lies in the
                // subtree of its previous sibling.
                while *current - 1 != parent {
                    *current -= 1;
                    while tree.row(*current).parent != parent {
                        *current = tree.row(*current).parent;
                    }
                    if passes(*current) && !tree.row(*current).is_attribute() {
                        return Some(*current);
                    }
                }
            }
            Walk::Preceding { current, origin } => {
                while *current > 0 {
                    *current -= 1;
                    let id = *current;
                    if passes(id) && !tree.row(id).is_attribute() && tree.end(id) <= *origin {
                        return Some(id);
                    }
                }
            }
        }
        None
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        match &self.walk {
            Walk::Listed(ids) => ids.size_hint(),
            _ => (0, None),
        }
    }

    /// Takes constant time where the index answers the step.
    fn count(self) -> usize {
        match &self.walk {
            Walk::Listed(ids) => ids.len(),
            _ => self.fold(0, |count, _| count + 1),
        }
    }
}
