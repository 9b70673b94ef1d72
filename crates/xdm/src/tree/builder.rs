//! Builds a tree from events.

use std::cell::OnceCell;
use std::rc::Rc;

use foldhash::HashSet;

use super::{
    ANY_TYPE, DECLARES_NAMESPACES, DTD_ID, DTD_IDREFS, Declaration, FIRST_ATOMIC, IdRole,
    NAME_SHIFT, NO_PARENT, NameTable, Node, NodeId, NodeKind, Row, Tree, UNTYPED,
};
use crate::{Error, QName, Result, SchemaType, Str, err, limits, ns};

/// An element with more attributes finds duplicates in a hash set.
const ATTRIBUTE_SCAN_LIMIT: usize = 16;
/// The most declarations on an element and its ancestors. Finding a prefix scans them.
const MAX_DECLARATIONS: usize = 4096;
/// A buffer with more unused bytes is shrunk when the tree is finished.
const MAX_SLACK: usize = 4096;

/// Builds one tree in document order. It merges adjacent text, drops empty text, and declares
/// the namespaces that names need.
///
/// An element's namespaces and attributes come before its children. A leaf that is added while
/// nothing is open becomes a tree of its own: that is how parentless attributes, text nodes and
/// comments are made.
pub struct Builder {
    pub(super) rows: Vec<Row>,
    pub(super) names: NameTable,
    pub(super) text: String,
    values: String,
    value_ends: Vec<u32>,
    pub(super) declarations: Vec<Declaration>,
    /// The declarations of the open elements, as indexes into `declarations`.
    pub(super) scope: Vec<usize>,
    /// The innermost open element or document.
    pub(super) open: NodeId,
    many_attributes: Option<(NodeId, HashSet<QName>)>,
    base_uri: Option<Str>,
    document_uri: Option<Str>,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    pub fn new() -> Self {
        Self {
            rows: Vec::new(),
            names: NameTable::new(),
            text: String::new(),
            values: String::new(),
            value_ends: Vec::new(),
            declarations: Vec::new(),
            scope: Vec::new(),
            open: NO_PARENT,
            many_attributes: None,
            base_uri: None,
            document_uri: None,
        }
    }

    /// Sets the base URI of the root.
    pub fn set_base_uri(&mut self, uri: Option<Str>) {
        self.base_uri = uri;
    }

    pub fn set_document_uri(&mut self, uri: Option<Str>) {
        self.document_uri = uri;
    }

    /// The number that the next node will get.
    #[inline]
    pub fn next_id(&self) -> NodeId {
        self.rows.len() as NodeId
    }

    /// Opens the document node, which can only be the root.
    pub fn start_document(&mut self) -> Result<()> {
        self.open = self.push(NodeKind::Document, 0, 0)?;
        Ok(())
    }

    #[inline]
    pub fn start_element(&mut self, name: &QName) -> Result<()> {
        let number = self.names.intern(name)?;
        self.open = self.push(NodeKind::Element, number, 0)?;
        if !name.namespace().is_empty() || !self.scope.is_empty() {
            self.check_scope()?;
            self.ensure_bound(name.prefix(), name.namespace());
        }
        Ok(())
    }

    /// Closes the innermost open element or document.
    #[inline]
    pub fn end(&mut self) {
        while self
            .scope
            .last()
            .is_some_and(|&at| self.declarations[at].element == self.open)
        {
            self.scope.pop();
        }
        let end = self.next_id();
        let row = &mut self.rows[self.open as usize];
        row.link = end;
        self.open = row.parent;
    }

    /// Gives the open element a type: an atomic one, whose values its text must spell, or
    /// `xs:anyType`.
    #[inline]
    pub fn annotate(&mut self, ty: SchemaType) {
        self.rows[self.open as usize].annotate(match ty {
            SchemaType::Untyped => UNTYPED,
            SchemaType::Atomic(ty) => FIRST_ATOMIC + ty as u32,
            _ => ANY_TYPE,
        });
    }

    /// Adds a whole element that holds only text, such as a column of a row.
    #[inline]
    pub fn leaf_element(&mut self, name: &QName, ty: SchemaType, text: &str) -> Result<()> {
        self.start_element(name)?;
        self.annotate(ty);
        self.text(text)?;
        self.end();
        Ok(())
    }

    /// Binds a prefix on the open element; an empty URI undeclares it.
    pub fn namespace(&mut self, prefix: &Str, uri: &Str) -> Result<()> {
        if self.open == NO_PARENT {
            let name = (!prefix.is_empty()).then(|| QName::unqualified(prefix));
            let number = name.map_or(Ok(0), |name| self.names.intern(&name))?;
            return self.push_valued(NodeKind::Namespace, number, uri);
        }
        self.check_in_start_tag("a namespace node")?;
        if *prefix == "xml" {
            return Ok(());
        }
        self.check_scope()?;
        if self.conflicts(prefix, uri) {
            if prefix.is_empty()
                || self
                    .own_declaration(prefix)
                    .is_some_and(|own| own.is_explicit)
            {
                return Err(err!(
                    XQDY0102,
                    "the prefix \"{prefix}\" is bound to two namespaces"
                ));
            }
            self.rename_users_of(prefix, uri)?;
        }
        self.declare(prefix.clone(), uri.clone()).is_explicit = true;
        Ok(())
    }

    /// Adds an attribute to the open element, under another prefix if its own is taken.
    #[inline]
    pub fn attribute(&mut self, name: &QName, value: &str) -> Result<()> {
        let number = if self.open == NO_PARENT {
            self.names.intern(name)?
        } else {
            self.check_in_start_tag("an attribute")?;
            if self.repeats_attribute(name) {
                return Err(err!(
                    XQDY0025,
                    "the attribute {name} occurs twice in one element"
                ));
            }
            if name.namespace().is_empty() {
                self.names.intern(name)?
            } else {
                self.check_scope()?;
                let name = self.bind_attribute(name);
                self.names.intern(&name)?
            }
        };
        self.push_valued(NodeKind::Attribute, number, value)
    }

    /// Records what a DTD says of the attribute just added.
    pub fn mark_attribute(&mut self, role: IdRole) {
        if let Some(row) = self.rows.last_mut() {
            row.annotate(if role == IdRole::Id {
                DTD_ID
            } else {
                DTD_IDREFS
            });
        }
    }

    #[inline]
    pub fn text(&mut self, text: &str) -> Result<()> {
        if text.is_empty() && self.open != NO_PARENT {
            return Ok(());
        }
        let continues = |last: &Row| last.kind() == NodeKind::Text && last.parent == self.open;
        if !self.rows.last().is_some_and(continues) {
            self.push(NodeKind::Text, 0, 0)?;
        }
        limits::push_str(&mut self.text, text)
    }

    pub fn comment(&mut self, text: &str) -> Result<()> {
        self.push_valued(NodeKind::Comment, 0, text)
    }

    pub fn processing_instruction(&mut self, target: &str, text: &str) -> Result<()> {
        let number = self.names.intern(&QName::unqualified(target))?;
        self.push_valued(NodeKind::ProcessingInstruction, number, text)
    }

    /// Closes what is open and gives the root. Something must have been added.
    pub fn finish(mut self) -> Node {
        assert!(!self.rows.is_empty(), "a tree has a root");
        while self.open != NO_PARENT {
            self.end();
        }
        if (self.rows.capacity() - self.rows.len()) * size_of::<Row>() > MAX_SLACK {
            self.rows.shrink_to_fit();
            self.value_ends.shrink_to_fit();
        }
        let share = |mut buffer: String| {
            if buffer.capacity() - buffer.len() > MAX_SLACK {
                buffer.shrink_to_fit();
            }
            Str::from(buffer)
        };
        let tree = Tree {
            rows: self.rows,
            names: self.names,
            text: share(self.text),
            values: share(self.values),
            value_ends: self.value_ends,
            declarations: self.declarations,
            base_uri: self.base_uri,
            document_uri: self.document_uri,

            origin: OnceCell::new(),
            indexes: OnceCell::new(),
        };
        Node {
            tree: Rc::new(tree),
            id: 0,
        }
    }

    #[inline]
    fn push(&mut self, kind: NodeKind, name: u32, link: u32) -> Result<NodeId> {
        self.reserve_rows(1)?;
        let id = self.next_id();
        let tag = kind as u32 | name << NAME_SHIFT;
        self.rows.push(Row {
            tag,
            parent: self.open,
            link,
            text: self.text.len() as u32,
        });
        Ok(id)
    }

    #[inline]
    pub(super) fn reserve_rows(&mut self, count: usize) -> Result<()> {
        if self.rows.capacity() - self.rows.len() >= count {
            return Ok(());
        }
        let extra = count.max(self.rows.len() / 2).max(8);
        if self.rows.len() + extra >= NO_PARENT as usize {
            return Err(Error::limit("a tree has too many nodes"));
        }
        limits::reserve(extra * size_of::<Row>())?;
        self.rows.reserve_exact(extra);
        Ok(())
    }

    #[inline]
    fn push_valued(&mut self, kind: NodeKind, name: u32, value: &str) -> Result<()> {
        let link = self.store_value(value)?;
        self.push(kind, name, link).map(drop)
    }

    #[inline]
    pub(super) fn store_value(&mut self, value: &str) -> Result<u32> {
        limits::push_str(&mut self.values, value)?;
        self.value_ends.push(self.values.len() as u32);
        Ok(self.value_ends.len() as u32 - 1)
    }

    #[inline]
    fn check_in_start_tag(&self, what: &str) -> Result<()> {
        if self.rows[self.open as usize].kind() == NodeKind::Document {
            return Err(err!(XPTY0004, "a document node cannot hold {what}"));
        }
        let last = self.rows[self.rows.len() - 1];
        if self.next_id() - 1 == self.open || (last.is_attribute() && last.parent == self.open) {
            return Ok(());
        }
        Err(err!(
            XQTY0024,
            "{what} must come before the other content of its element"
        ))
    }

    /// The names in the start tag under way: the element's, then its attributes'.
    fn start_tag_names(&self) -> impl Iterator<Item = &QName> {
        self.rows[self.open as usize..]
            .iter()
            .filter_map(|row| self.names.get(row.name()))
    }

    fn repeats_attribute(&mut self, name: &QName) -> bool {
        if self.rows.len() - self.open as usize <= ATTRIBUTE_SCAN_LIMIT {
            return self.start_tag_names().skip(1).any(|known| known == name);
        }
        let mut known = match self.many_attributes.take() {
            Some((element, known)) if element == self.open => known,
            _ => self.start_tag_names().skip(1).cloned().collect(),
        };
        let repeats = !known.insert(name.clone());
        self.many_attributes = Some((self.open, known));
        repeats
    }

    fn binding(&self, prefix: &str) -> Option<&Declaration> {
        self.scope
            .iter()
            .rev()
            .map(|&at| &self.declarations[at])
            .find(|d| d.prefix == prefix)
    }

    /// The URI that a prefix is bound to where the builder stands; empty if none.
    pub fn resolve_prefix(&self, prefix: &str) -> &str {
        match self.binding(prefix) {
            Some(declaration) => &declaration.uri,
            None if prefix == "xml" => ns::XML,
            None => "",
        }
    }

    fn check_scope(&self) -> Result<()> {
        if self.scope.len() > MAX_DECLARATIONS {
            return Err(Error::limit(format!(
                "more than {MAX_DECLARATIONS} namespace declarations are in scope"
            )));
        }
        limits::reserve(self.scope.len())
    }

    /// The open element's declaration of a prefix.
    pub(super) fn own_declaration(&self, prefix: &str) -> Option<&Declaration> {
        self.binding(prefix)
            .filter(|declaration| declaration.element == self.open)
    }

    /// Whether the start tag under way needs the prefix for another URI.
    fn conflicts(&self, prefix: &Str, uri: &Str) -> bool {
        let is_used = || {
            let names = self
                .start_tag_names()
                .take(if prefix.is_empty() { 1 } else { usize::MAX });
            names.into_iter().any(|name| name.prefix() == prefix)
        };
        *uri != self.resolve_prefix(prefix)
            && (self
                .own_declaration(prefix)
                .is_some_and(|own| own.is_explicit)
                || is_used())
    }

    /// Adds a declaration to the open element, or changes the one that it has.
    pub(super) fn declare(&mut self, prefix: Str, uri: Str) -> &mut Declaration {
        let own = self
            .scope
            .iter()
            .rev()
            .take_while(|&&at| self.declarations[at].element == self.open);
        if let Some(at) = own
            .copied()
            .find(|&at| self.declarations[at].prefix == prefix)
        {
            self.declarations[at].uri = uri;
            return &mut self.declarations[at];
        }
        self.rows[self.open as usize].tag |= DECLARES_NAMESPACES;
        self.scope.push(self.declarations.len());
        self.declarations.push_mut(Declaration {
            element: self.open,
            prefix,
            uri,
            is_explicit: false,
        })
    }

    pub(super) fn ensure_bound(&mut self, prefix: &Str, uri: &Str) {
        if *uri != self.resolve_prefix(prefix) {
            self.declare(prefix.clone(), uri.clone());
        }
    }

    /// The name under a prefix that is bound to its namespace.
    fn bind_attribute(&mut self, name: &QName) -> QName {
        if name.prefix().is_empty() || self.conflicts(name.prefix(), name.namespace()) {
            return self.under_free_prefix(name);
        }
        self.ensure_bound(name.prefix(), name.namespace());
        name.clone()
    }

    fn under_free_prefix(&mut self, name: &QName) -> QName {
        let uri = name.namespace();
        let mut prefix = Str::from(if *uri == ns::XML { "xml" } else { "ns0" });
        for number in 1.. {
            if self
                .binding(&prefix)
                .is_none_or(|declaration| declaration.uri == *uri)
            {
                break;
            }
            prefix = format!("ns{number}").into();
        }
        self.ensure_bound(&prefix, uri);
        QName::new(uri, prefix, name.local())
    }

    /// Gives a prefix to `uri`, and another one to the names of the start tag that use it.
    fn rename_users_of(&mut self, prefix: &Str, uri: &Str) -> Result<()> {
        self.declare(prefix.clone(), uri.clone());
        for at in self.open as usize..self.rows.len() {
            let name = self
                .names
                .get(self.rows[at].name())
                .filter(|name| name.prefix() == prefix);
            if let Some(name) = name.cloned() {
                let renamed = self.under_free_prefix(&name);
                let number = self.names.intern(&renamed)?;
                self.rows[at].tag = self.rows[at].tag & !super::NAME_MASK | number << NAME_SHIFT;
            }
        }
        Ok(())
    }
}
