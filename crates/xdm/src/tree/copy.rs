//! Copies nodes into a tree under construction.

use super::{
    Builder, DECLARES_NAMESPACES, NAME_MASK, NAME_SHIFT, NO_PARENT, Node, NodeId, NodeKind, Row,
    Tree, UNTYPED,
};
use crate::{QName, Result, Str, limits};

/// The prolog's `copy-namespaces` and `construction` modes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CopyMode {
    /// Keep namespaces that no name uses.
    pub preserve_namespaces: bool,
    /// Take on the namespaces of the new parent.
    pub inherit_namespaces: bool,
    /// Keep type annotations.
    pub preserve_types: bool,
}

impl Default for CopyMode {
    fn default() -> Self {
        Self {
            preserve_namespaces: true,
            inherit_namespaces: true,
            preserve_types: true,
        }
    }
}

impl Builder {
    /// Adds a deep copy of a node. Inside another node, a document stands for its children.
    pub fn copy(&mut self, node: &Node, mode: CopyMode) -> Result<()> {
        match (node.kind(), node.name()) {
            (NodeKind::Document, _) => {
                let is_root = self.open == NO_PARENT;
                if is_root {
                    self.start_document()?;
                }
                node.children()
                    .try_for_each(|child| self.copy(&child, mode))?;
                if is_root {
                    self.end();
                }
                Ok(())
            }
            (NodeKind::Element, _) => self.copy_element(node, mode),
            (NodeKind::Attribute, Some(name)) => {
                self.attribute(name, node.value())?;
                if let Some(role) = node.id_role().filter(|_| mode.preserve_types) {
                    self.mark_attribute(role);
                }
                Ok(())
            }
            (NodeKind::ProcessingInstruction, Some(target)) => {
                self.processing_instruction(target.local(), node.value())
            }
            (NodeKind::Namespace, prefix) => {
                let prefix = prefix.map(QName::lexical).unwrap_or_default();
                self.namespace(&prefix, &node.string_value())
            }
            (NodeKind::Comment, _) => self.comment(node.value()),
            _ => self.text(node.value()),
        }
    }

    /// Undeclares, on the open element, each namespace that it has only by inheritance and that
    /// `keep` does not ask for.
    pub fn disinherit(&mut self, keep: &dyn Fn(&Str) -> bool) {
        let inherited: Vec<Str> = self
            .scope
            .iter()
            .map(|&at| self.declarations[at].prefix.clone())
            .collect();
        for prefix in inherited {
            if self.own_declaration(&prefix).is_none()
                && !keep(&prefix)
                && !self.resolve_prefix(&prefix).is_empty()
            {
                self.declare(prefix, Str::default());
            }
        }
    }

    /// Undeclares, on the open element, the prefixes that its parent bound only for its own names.
    pub fn disinherit_implicit(&mut self) {
        let parent = self.rows[self.open as usize].parent;
        let in_scope = self.scope.iter().map(|&at| &self.declarations[at]);
        let implicit: Vec<Str> = in_scope
            .filter(|found| {
                found.element == parent && !found.is_explicit && !found.prefix.is_empty()
            })
            .map(|found| found.prefix.clone())
            .collect();
        if !implicit.is_empty() {
            let name = self
                .names
                .get(self.rows[self.open as usize].name())
                .cloned();
            let is_own = |prefix: &Str| name.as_ref().is_some_and(|name| name.prefix() == prefix);
            self.disinherit(&|prefix| is_own(prefix) || !implicit.contains(prefix));
        }
    }

    fn copy_element(&mut self, node: &Node, mode: CopyMode) -> Result<()> {
        let (tree, first) = (&*node.tree, node.id);
        let end = tree.end(first);
        self.reserve_rows((end - first) as usize)?;
        let id_shift = self.next_id().wrapping_sub(first);
        let text_shift = (self.text.len() as u32).wrapping_sub(tree.row(first).text);
        limits::push_str(&mut self.text, node.value())?;
        let outer = self.open;
        let has_namespaces = !tree.declarations.is_empty() || !self.scope.is_empty();
        for id in first..end {
            let source = tree.row(id);
            let name = tree
                .name(id)
                .map_or(Ok(0), |name| self.names.intern(name))?;
            let mut row = Row {
                tag: source.tag & !(NAME_MASK | DECLARES_NAMESPACES) | name << NAME_SHIFT,
                parent: if id == first {
                    outer
                } else {
                    source.parent.wrapping_add(id_shift)
                },
                link: match source.kind() {
                    NodeKind::Element => source.link.wrapping_add(id_shift),
                    NodeKind::Text => 0,
                    _ => self.store_value(tree.value(id))?,
                },
                text: source.text.wrapping_add(text_shift),
            };
            if !mode.preserve_types {
                row.annotate(UNTYPED);
            }
            self.rows.push(row);
            if has_namespaces && row.is_container() {
                self.enter(id.wrapping_add(id_shift));
                self.copy_namespaces(&node.at(id), id == first, mode);
            }
        }
        if has_namespaces {
            self.leave_scopes_after(outer);
            self.open = outer;
        }
        Ok(())
    }

    /// Makes a copied element the open one, for the sake of its declarations.
    fn enter(&mut self, element: NodeId) {
        self.leave_scopes_after(self.rows[element as usize].parent);
        self.open = element;
    }

    fn leave_scopes_after(&mut self, element: NodeId) {
        let is_inner = |declaring: NodeId| element == NO_PARENT || declaring > element;
        while self
            .scope
            .last()
            .is_some_and(|&at| is_inner(self.declarations[at].element))
        {
            self.scope.pop();
        }
    }

    fn copy_namespaces(&mut self, element: &Node, is_top: bool, mode: CopyMode) {
        let mut bindings = match (mode.preserve_namespaces, is_top) {
            (true, true) => element.namespaces(),
            (true, false) => {
                let declared = element.tree.declarations(element.id);
                declared
                    .map(|(prefix, uri)| (prefix.clone(), uri.clone()))
                    .collect()
            }
            (false, _) => Vec::new(),
        };
        bindings.extend(needed_bindings(&element.tree, element.id));
        for (prefix, uri) in &bindings {
            self.ensure_bound(prefix, uri);
        }
        if !mode.inherit_namespaces && (is_top || !mode.preserve_namespaces) {
            self.disinherit(&|prefix| bindings.iter().any(|(needed, _)| needed == prefix));
        }
    }
}

/// The bindings that the names of an element and its attributes rely on.
fn needed_bindings(tree: &Tree, element: NodeId) -> impl Iterator<Item = (Str, Str)> {
    let attributes = tree.attributes(element).filter_map(|id| tree.name(id));
    tree.name(element)
        .into_iter()
        .chain(attributes.filter(|name| !name.prefix().is_empty()))
        .map(|name| (name.prefix().clone(), name.namespace().clone()))
}
