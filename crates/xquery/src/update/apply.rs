//! Builds the updated copy of a subtree.

use vdb_xdm::{Builder, CopyMode, Node, NodeId, NodeKind, QName, Result, Tree, err, limits};

use super::{Edit, Edits, Insertion};

fn insert<'n>(builder: &mut Builder, nodes: impl IntoIterator<Item = &'n Insertion>) -> Result<()> {
    nodes
        .into_iter()
        .try_for_each(|(node, mode)| builder.copy(node, *mode))
}

/// Refuses new names that bind one prefix to two namespaces.
fn check_new_names<'n>(names: impl Iterator<Item = &'n QName>) -> Result<()> {
    let mut bindings = foldhash::HashMap::default();
    for name in names.filter(|name| !name.prefix().is_empty()) {
        if *bindings.entry(name.prefix()).or_insert(name.namespace()) != name.namespace() {
            return Err(err!(
                XUDY0024,
                "the updates bind the prefix \"{}\" to two namespaces",
                name.prefix()
            ));
        }
    }
    Ok(())
}

impl Edits {
    /// Whether the node, or anything within it, is the target of an update.
    pub fn touch(&self, node: &Node) -> bool {
        self.by_node
            .range(node.id()..node.tree().end(node.id()))
            .next()
            .is_some()
    }

    /// A copy of `top` with the updates within it applied. What would happen beside it, or in its place, is left out.
    pub fn apply(&self, top: &Node) -> Result<Node> {
        let (tree, unedited) = (top.tree(), Edit::default());
        let edit_of = |id: NodeId| self.by_node.get(&id).unwrap_or(&unedited);
        let mut builder = Builder::new();
        builder.set_base_uri(top.parent().unwrap_or_else(|| top.clone()).base_uri());
        builder.set_document_uri(top.document_uri().cloned());
        let (mut id, mut open) = (top.id(), Vec::<NodeId>::new());
        loop {
            limits::tick()?;
            let finished = if let Some(parent) = open.pop_if(|parent| id >= tree.end(*parent)) {
                let edit = edit_of(parent);
                if edit.value.is_none() {
                    insert(&mut builder, edit.anywhere.iter().chain(&edit.last))?;
                }
                builder.end();
                edit
            } else {
                let (node, edit, is_inner) = (top.at(id), edit_of(id), id != top.id());
                let isolated = open
                    .last()
                    .is_some_and(|&parent| self.isolates(tree, parent));
                insert(&mut builder, edit.before.iter().filter(|_| is_inner))?;
                if is_inner && (edit.deleted || edit.replacement.is_some()) {
                    self.check_removed(&node)?;
                    insert(&mut builder, edit.replacement.iter().flatten())?;
                } else if self.touch(&node)
                    && matches!(node.kind(), NodeKind::Document | NodeKind::Element)
                {
                    self.start(&mut builder, &node, edit, is_inner, isolated)?;
                    open.push(id);
                    id = if edit.value.is_some() {
                        tree.end(id)
                    } else {
                        tree.attributes(id).end
                    };
                    continue;
                } else {
                    copy_edited(&mut builder, &node, edit, isolated)?;
                }
                id = tree.end(id);
                edit
            };
            if open.is_empty() {
                return Ok(builder.finish());
            }
            insert(&mut builder, &finished.after)?;
        }
    }

    /// Whether the children of an element must not inherit what its new names declare.
    fn isolates(&self, tree: &Tree, element: NodeId) -> bool {
        self.by_node
            .range(element..tree.attributes(element).end)
            .any(|(_, edit)| edit.isolates)
    }

    /// Elements that leave the tree still exist, so the attributes that they gain must not clash.
    fn check_removed(&self, top: &Node) -> Result<()> {
        let edits = self.by_node.range(top.id()..top.tree().end(top.id()));
        edits
            .filter(|(_, edit)| !edit.attributes.is_empty())
            .try_for_each(|(&id, edit)| {
                self.start(&mut Builder::new(), &top.at(id), edit, false, false)
            })
    }

    /// Opens a document or an element, and adds all that comes before its old children.
    fn start(
        &self,
        builder: &mut Builder,
        node: &Node,
        edit: &Edit,
        is_inner: bool,
        isolated: bool,
    ) -> Result<()> {
        match edit.name.as_ref().or(node.name()) {
            None => builder.start_document()?,
            Some(name) => {
                builder.start_element(name)?;
                let declared = node
                    .tree()
                    .declarations(node.id())
                    .map(|(prefix, uri)| (prefix.clone(), uri.clone()));
                let declared = if is_inner {
                    declared.collect()
                } else {
                    node.namespaces()
                };
                for (prefix, uri) in declared
                    .iter()
                    .filter(|(prefix, _)| prefix != name.prefix())
                {
                    builder.namespace(prefix, uri)?;
                }
                if isolated {
                    builder.disinherit(&|prefix| {
                        prefix == name.prefix() || node.resolve_prefix(prefix).is_some()
                    });
                }
                self.add_attributes(builder, node, edit).map_err(|error| {
                    if error.is("XQDY0025") {
                        error.recode("XUDY0021")
                    } else {
                        error
                    }
                })?;
            }
        }
        match &edit.value {
            Some(text) => builder.text(text),
            None => insert(builder, &edit.first),
        }
    }

    fn add_attributes(&self, builder: &mut Builder, element: &Node, edit: &Edit) -> Result<()> {
        let edits = || {
            self.by_node
                .range(element.tree().attributes(element.id()))
                .map(|(_, edit)| edit)
        };
        let added = edits()
            .flat_map(|edit| edit.replacement.iter().flatten())
            .chain(&edit.attributes);
        let renamed = edits().chain([edit]).filter_map(|edit| edit.name.as_ref());
        check_new_names(added.filter_map(|(node, _)| node.name()).chain(renamed))?;
        for attribute in element.attributes() {
            match self.by_node.get(&attribute.id()) {
                None => builder.copy(&attribute, CopyMode::default())?,
                Some(edit) if edit.deleted || edit.replacement.is_some() => {
                    insert(builder, edit.replacement.iter().flatten())?
                }
                Some(edit) => copy_edited(builder, &attribute, edit, false)?,
            }
        }
        insert(builder, &edit.attributes)
    }
}

/// Copies a node of which at most the name and the value change.
fn copy_edited(builder: &mut Builder, node: &Node, edit: &Edit, isolated: bool) -> Result<()> {
    let value = || edit.value.as_deref().unwrap_or_else(|| node.value());
    match (node.kind(), edit.name.as_ref().or(node.name())) {
        (NodeKind::Attribute, Some(name)) => builder.attribute(name, value()),
        (NodeKind::ProcessingInstruction, Some(target)) => {
            builder.processing_instruction(target.local(), value())
        }
        (NodeKind::Comment, _) => builder.comment(value()),
        (NodeKind::Text, _) => builder.text(value()),
        _ => builder.copy(
            node,
            CopyMode {
                inherit_namespaces: !isolated,
                ..CopyMode::default()
            },
        ),
    }
}
