//! The steps that queries take most, from many nodes at once.
//!
//! Hopping from sibling to sibling waits for memory at each hop. In a large tree, a child is found
//! sooner in the list of all elements of its name, near where the last search of that list ended.

use std::cell::Cell;

use super::{Axis, KIND_MASK, NAME_MASK, NAME_SHIFT, NameTest, NodeId, NodeKind, NodeTest, Tree};

/// A tree with fewer rows is not indexed for the sake of child steps.
const LARGE_TREE: usize = 1 << 14;

/// The elements of one name, in document order.
#[derive(Clone, Default)]
pub(super) struct Named {
    pub ids: Vec<NodeId>,
    /// Where the last search ended.
    cursor: Cell<usize>,
}

impl Named {
    /// The position of the first element from `id` on, in time logarithmic in its distance from the cursor.
    #[inline]
    pub fn seek(&self, id: NodeId) -> usize {
        let (ids, cursor) = (&self.ids[..], self.cursor.get());
        let (mut low, mut high, mut stride) = (cursor, cursor, 1);
        while high < ids.len() && ids[high] < id {
            (low, high, stride) = (high + 1, ids.len().min(high + stride), stride * 2);
        }
        while low > 0 && ids[low - 1] >= id {
            (low, high, stride) = (low.saturating_sub(stride), low - 1, stride * 2);
        }
        let found = low + ids[low..high].partition_point(|&other| other < id);
        self.cursor.set(found);
        found
    }
}

impl Tree {
    /// Appends the children or the attributes of each origin that pass `test`, and says so; or else
    /// does nothing, as the step is one for [`Tree::select`].
    #[inline]
    pub fn select_below(
        &self,
        origins: &[NodeId],
        axis: Axis,
        test: &NodeTest,
        found: &mut Vec<NodeId>,
    ) -> bool {
        let (kind, name) = match (axis, test) {
            _ if self.names.has_synonyms() => return false,
            (Axis::Child, NodeTest::Text) => (NodeKind::Text, 0),
            (Axis::Child, NodeTest::Element(NameTest::Name(name), None)) => {
                (NodeKind::Element, self.names.find(name))
            }
            (Axis::Attribute, NodeTest::Attribute(NameTest::Name(name), None)) => {
                (NodeKind::Attribute, self.names.find(name))
            }
            _ => return false,
        };
        if kind == NodeKind::Element && self.rows.len() >= LARGE_TREE {
            let named = self.elements_named(name);
            origins
                .iter()
                .for_each(|&parent| self.indexed_children(parent, named, found));
            return true;
        }
        let wanted = kind as u32 | name << NAME_SHIFT;
        for &parent in origins {
            let (mut id, end) = (parent + 1, self.end(parent));
            while id < end && (kind != NodeKind::Attribute || self.row(id).is_attribute()) {
                if self.row(id).tag & (KIND_MASK | NAME_MASK) == wanted {
                    found.push(id);
                }
                id = self.end(id);
            }
        }
        true
    }

    #[inline]
    fn indexed_children(&self, parent: NodeId, named: &Named, found: &mut Vec<NodeId>) {
        let (mut at, end) = (named.seek(parent + 1), self.end(parent));
        while let Some(&id) = named.ids.get(at).filter(|&&id| id < end) {
            let mut child = id;
            while self.row(child).parent != parent {
                child = self.row(child).parent;
            }
            if child == id {
                found.push(id);
                at += 1;
            } else {
                at = named.seek(self.end(child));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{QName, parse_document};

    #[test]
    fn agrees_with_select_in_small_and_large_trees() {
        let part =
            "<a k='1' a='2'>x<b><a><a k='3'/>y</a></b><a/><b a='4'/><!--c-->z<a><b/></a></a>";
        for copies in [2, LARGE_TREE / 8] {
            let root = parse_document(&format!("<r>{}</r>", part.repeat(copies)), None).unwrap();
            let tree = root.tree();
            let name = |local: &str| NameTest::Name(QName::unqualified(local));
            let mut steps = vec![(Axis::Child, NodeTest::Text)];
            for local in ["a", "b", "k", "absent"] {
                steps.push((Axis::Child, NodeTest::Element(name(local), None)));
                steps.push((Axis::Attribute, NodeTest::Attribute(name(local), None)));
            }
            // Forwards, backwards and in leaps, for the cursor's sake.
            let count = tree.node_count() as NodeId;
            let origins: Vec<_> = (0..count)
                .chain((0..count).rev())
                .chain((0..count).map(|id| id * 7919 % count))
                .collect();
            for (axis, test) in &steps {
                let mut found = Vec::new();
                assert!(tree.select_below(&origins, *axis, test, &mut found));
                assert!(
                    found
                        .into_iter()
                        .eq(origins.iter().flat_map(|&id| tree.select(id, *axis, test))),
                    "{test}"
                );
            }
        }
    }
}
