//! The XML, XHTML and HTML output methods.

use percent_encoding::{CONTROLS, utf8_percent_encode};
use vdb_xdm::{
    Item, Node, NodeId, NodeKind, QName, Result, Sequence, Str, Tree, err, limits, names, ns,
};

use super::Output;
use super::characters::{Characters, Place, normalizer};
use super::html::Html;

/// Deeper levels are indented no further, so that the output stays linear in size.
const MAX_INDENT_LEVELS: usize = 64;

pub(super) struct Markup<'a> {
    output: &'a Output,
    characters: &'a Characters<'a>,
    out: &'a mut String,
    html: Option<Html>,
    /// The declarations written on the open elements.
    scope: Vec<(Str, Str)>,
}

/// An element whose end tag is still to come.
struct Open {
    id: NodeId,
    end: NodeId,
    scope: usize,
    /// Whether each child goes on a line of its own.
    indents: bool,
    /// Where its text goes.
    text: Place,
    /// Whether its `meta` elements for the content type are dropped.
    has_content_type: bool,
}

impl<'a> Markup<'a> {
    pub fn new(
        output: &'a Output,
        characters: &'a Characters<'a>,
        out: &'a mut String,
    ) -> Result<Self> {
        Ok(Self {
            output,
            characters,
            out,
            html: Html::of(output)?,
            scope: Vec::new(),
        })
    }

    /// The HTML method, as opposed to XHTML's.
    fn sgml(&self) -> Option<Html> {
        self.html.filter(|html| !html.is_xhtml)
    }

    /// Writes a normalized sequence.
    pub fn document(&mut self, children: &Sequence) -> Result<()> {
        let is_element = |item: &Item| {
            item.as_node()
                .is_some_and(|node| node.kind() == NodeKind::Element)
        };
        let is_text = |item: Item| {
            item.as_node()
                .is_none_or(|node| node.kind() == NodeKind::Text)
        };
        let has_text = children.iter().any(is_text);
        if self.sgml().is_none() {
            self.declaration(has_text || children.iter().filter(is_element).count() > 1)?;
        }
        let mut needs_doctype = true;
        for item in children {
            if self.output.indent && !has_text && !self.out.is_empty() {
                self.out.push('\n');
            }
            match &item {
                Item::Node(node) => {
                    if let Some(name) = node.name().filter(|_| needs_doctype && is_element(&item)) {
                        self.doctype(name)?;
                        needs_doctype = false;
                    }
                    self.node(node)?;
                }
                _ => self.text(&item.string_value()?, Place::Content)?,
            }
        }
        Ok(())
    }

    fn declaration(&mut self, is_fragment: bool) -> Result<()> {
        let output = self.output;
        let version = output.version.as_deref().unwrap_or("1.0");
        let (has_doctype, has_standalone) =
            (output.doctype_system.is_some(), output.standalone.is_some());
        if !matches!(version, "1.0" | "1.1") {
            return Err(err!(SESU0013, "XML {version} is not supported"));
        }
        if is_fragment && (has_doctype || has_standalone) {
            return Err(err!(
                SEPM0004,
                "doctype-system and standalone need a well-formed document"
            ));
        }
        let is_written = output.xml_declaration.unwrap_or(has_standalone);
        if !is_written && (has_standalone || (has_doctype && version != "1.0")) {
            return Err(err!(
                SEPM0009,
                "these parameters need omit-xml-declaration to be \"no\""
            ));
        }
        if output.undeclare_prefixes && version == "1.0" {
            return Err(err!(SEPM0010, "XML 1.0 cannot undeclare prefixes"));
        }
        if is_written {
            let standalone = output.standalone.map_or("", |yes| {
                if yes {
                    " standalone=\"yes\""
                } else {
                    " standalone=\"no\""
                }
            });
            *self.out += &format!(
                "<?xml version=\"{version}\" encoding=\"{}\"{standalone}?>",
                self.encoding()
            );
        }
        Ok(())
    }

    fn encoding(&self) -> &'a str {
        self.output.encoding.as_deref().unwrap_or("UTF-8")
    }

    fn doctype(&mut self, root: &QName) -> Result<()> {
        let quoted = |id: &str| {
            if id.contains('"') {
                format!("'{id}'")
            } else {
                format!("\"{id}\"")
            }
        };
        let identifiers = match (&self.output.doctype_public, &self.output.doctype_system) {
            (Some(public), Some(system)) => format!(" PUBLIC \"{public}\" {}", quoted(system)),
            (None, Some(system)) => format!(" SYSTEM {}", quoted(system)),
            (Some(public), None) if self.sgml().is_some() => format!(" PUBLIC \"{public}\""),
            _ if self
                .html
                .is_some_and(|html| html.is_html5 && html.is(root, "html")) =>
            {
                String::new()
            }
            _ => return Ok(()),
        };
        self.out.push_str("<!DOCTYPE ");
        if self.sgml().is_some() {
            self.out.push_str("html");
        } else {
            self.name(self.prefix(root), root.local())?;
        }
        *self.out += &format!(
            "{identifiers}>{}",
            if self.output.indent { "\n" } else { "" }
        );
        Ok(())
    }

    pub fn node(&mut self, node: &Node) -> Result<()> {
        let (tree, mut id) = (&**node.tree(), node.id());
        let (end, mut open) = (tree.end(id), Vec::<Open>::new());
        while id < end {
            limits::tick()?;
            let (parent, kind) = (open.last(), tree.kind(id));
            let indents = parent.is_some_and(|parent| parent.indents);
            let mut next = id + 1;
            if parent.is_some_and(|parent| parent.has_content_type)
                && self.is_content_type(&node.at(id))
            {
                next = tree.end(id);
            } else if !(indents && kind == NodeKind::Text) {
                if indents {
                    self.new_line(open.len());
                }
                match (kind, tree.name(id)) {
                    (NodeKind::Element, Some(name)) => {
                        next = tree.attributes(id).end;
                        let started = self.start_tag(&node.at(id), name, parent, open.len())?;
                        open.extend(started);
                    }
                    (NodeKind::Text, _) => {
                        self.text(tree.value(id), parent.map_or(Place::Content, |p| p.text))?
                    }
                    _ => self.leaf(tree, id)?,
                }
            }
            id = next;
            while let Some(element) = open.pop_if(|element| element.end <= id) {
                if element.indents {
                    self.new_line(open.len());
                }
                self.scope.truncate(element.scope);
                tree.name(element.id)
                    .map_or(Ok(()), |name| self.end_tag(name))?;
            }
        }
        Ok(())
    }

    fn new_line(&mut self, level: usize) {
        self.out.push('\n');
        self.out
            .extend(std::iter::repeat_n("  ", level.min(MAX_INDENT_LEVELS)));
    }

    fn text(&mut self, text: &str, place: Place) -> Result<()> {
        if self.sgml().is_some_and(|html| !html.is_html5)
            && text.contains(|c| ('\u{7F}'..='\u{9F}').contains(&c))
        {
            return Err(err!(
                SERE0014,
                "HTML before version 5 cannot hold control characters"
            ));
        }
        self.characters.write(text, place, self.out)
    }

    fn leaf(&mut self, tree: &Tree, id: NodeId) -> Result<()> {
        let (value, name) = (
            tree.value(id),
            tree.name(id).map(QName::lexical).unwrap_or_default(),
        );
        let verbatim = match tree.kind(id) {
            NodeKind::Comment => format!("<!--{value}-->"),
            NodeKind::ProcessingInstruction if self.sgml().is_some() && value.contains('>') => {
                return Err(err!(
                    SERE0015,
                    "a processing instruction in HTML cannot hold \">\""
                ));
            }
            NodeKind::ProcessingInstruction => {
                let (space, end) = (
                    if value.is_empty() { "" } else { " " },
                    if self.sgml().is_some() { ">" } else { "?>" },
                );
                format!("<?{name}{space}{value}{end}")
            }
            NodeKind::Attribute => return self.pair("", &name, value, Place::Attribute),
            NodeKind::Namespace => return self.binding(&name, value),
            _ => return Ok(()),
        };
        self.characters.write(&verbatim, Place::Verbatim, self.out)
    }

    #[inline]
    fn prefix<'n>(&self, element: &'n QName) -> &'n str {
        if self
            .html
            .is_some_and(|html| html.drops_prefix(element.namespace()))
        {
            ""
        } else {
            element.prefix()
        }
    }

    #[inline]
    fn name(&mut self, prefix: &str, local: &str) -> Result<()> {
        if !prefix.is_empty() {
            self.characters.write(prefix, Place::Verbatim, self.out)?;
            self.out.push(':');
        }
        self.characters.write(local, Place::Verbatim, self.out)
    }

    fn pair(&mut self, prefix: &str, local: &str, value: &str, place: Place) -> Result<()> {
        self.name(prefix, local)?;
        self.out.push_str("=\"");
        self.text(value, place)?;
        self.out.push('"');
        Ok(())
    }

    fn binding(&mut self, prefix: &str, uri: &str) -> Result<()> {
        let (prefix, local) = if prefix.is_empty() {
            ("", "xmlns")
        } else {
            ("xmlns", prefix)
        };
        self.pair(prefix, local, uri, Place::Attribute)
    }

    /// Writes a declaration unless it is in force.
    fn declare(&mut self, prefix: &Str, uri: &Str) -> Result<()> {
        let bound = self
            .scope
            .iter()
            .rev()
            .find(|(known, _)| known == prefix)
            .map_or("", |(_, uri)| uri);
        if *uri == bound
            || *prefix == "xml"
            || (uri.is_empty() && !prefix.is_empty() && !self.output.undeclare_prefixes)
        {
            return Ok(());
        }
        self.scope.push((prefix.clone(), uri.clone()));
        self.out.push(' ');
        self.binding(prefix, uri)
    }

    fn namespaces(&mut self, element: &Node, name: &QName, is_top: bool) -> Result<()> {
        let Some(html) = self.html.filter(|html| html.is_html5) else {
            return if is_top {
                element
                    .namespaces()
                    .iter()
                    .try_for_each(|(prefix, uri)| self.declare(prefix, uri))
            } else {
                element
                    .tree()
                    .declarations(element.id())
                    .try_for_each(|(prefix, uri)| self.declare(prefix, uri))
            };
        };
        let own_prefix = Str::from(self.prefix(name));
        self.declare(&own_prefix, name.namespace())?;
        for (prefix, uri) in element.namespaces() {
            let is_used = || {
                element
                    .attributes()
                    .any(|a| a.name().is_some_and(|name| *name.prefix() == prefix))
            };
            if prefix != own_prefix
                && (!html.drops_prefix(&uri) || (!prefix.is_empty() && is_used()))
            {
                self.declare(&prefix, &uri)?;
            }
        }
        Ok(())
    }

    fn attribute(
        &mut self,
        element: &QName,
        name: &QName,
        value: &str,
        in_script: bool,
    ) -> Result<()> {
        self.out.push(' ');
        if in_script {
            return self.pair(name.prefix(), name.local(), value, Place::Plain);
        }
        let Some(html) = self
            .html
            .filter(|html| html.owns(element) && name.namespace().is_empty())
        else {
            return self.pair(name.prefix(), name.local(), value, Place::Attribute);
        };
        let place = if html.is_xhtml {
            Place::Attribute
        } else {
            Place::HtmlAttribute
        };
        if html.minimizes(name.local(), value) {
            self.name("", name.local())
        } else if !self.output.keep_uri_attributes && html.holds_uri(element, name.local()) {
            let composed = normalizer("NFC").map_or(value.into(), |normalize| normalize(value));
            self.pair(
                "",
                name.local(),
                &utf8_percent_encode(&composed, CONTROLS).to_string(),
                place,
            )
        } else {
            self.pair("", name.local(), value, place)
        }
    }

    /// Writes the start tag, and the end tag too if nothing comes between them.
    fn start_tag(
        &mut self,
        element: &Node,
        name: &QName,
        parent: Option<&Open>,
        level: usize,
    ) -> Result<Option<Open>> {
        let (tree, id, scope) = (element.tree(), element.id(), self.scope.len());
        self.out.push('<');
        self.name(self.prefix(name), name.local())?;
        self.namespaces(element, name, parent.is_none())?;
        let attributes = tree.attributes(id);
        let in_script = parent.is_some_and(|parent| parent.text == Place::Plain);
        for attribute in attributes.clone() {
            tree.name(attribute).map_or(Ok(()), |known| {
                self.attribute(name, known, tree.value(attribute), in_script)
            })?;
        }
        let has_content_type =
            !self.output.omit_content_type && self.html.is_some_and(|html| html.is(name, "head"));
        if attributes.end == tree.end(id) && !has_content_type {
            self.scope.truncate(scope);
            return self.finish_empty(name).map(|()| None);
        }
        self.out.push('>');
        let indents = self.output.indent
            && parent.is_none_or(|parent| parent.indents)
            && self.can_indent(element, name);
        if has_content_type {
            self.content_type(name, indents.then_some(level + 1))?;
        }
        let text = match self.sgml() {
            Some(html) if html.is(name, "script style") => Place::Plain,
            _ if in_script => Place::Plain,
            Some(html) if html.owns(name) => Place::Content,
            _ if self.output.cdata_elements.contains(name) => Place::Cdata,
            _ => Place::Content,
        };
        Ok(Some(Open {
            id,
            end: tree.end(id),
            scope,
            indents,
            text,
            has_content_type,
        }))
    }

    fn finish_empty(&mut self, name: &QName) -> Result<()> {
        match self.html {
            Some(html) if html.is_void(name) => {
                self.out.push_str(if html.is_xhtml { " />" } else { ">" })
            }
            Some(html) if html.is_xhtml || html.owns(name) => {
                self.out.push('>');
                self.end_tag(name)?;
            }
            _ => self.out.push_str("/>"),
        }
        Ok(())
    }

    fn end_tag(&mut self, name: &QName) -> Result<()> {
        if !self.sgml().is_some_and(|html| html.is_void(name)) {
            self.out.push_str("</");
            self.name(self.prefix(name), name.local())?;
            self.out.push('>');
        }
        Ok(())
    }

    fn can_indent(&self, element: &Node, name: &QName) -> bool {
        let is_suppressed = |listed: &QName| {
            listed == name
                || self.sgml().is_some_and(|html| {
                    listed.namespace().is_empty() && html.is(name, listed.local())
                })
        };
        let is_significant = |child: Node| match (child.kind(), child.name().zip(self.html)) {
            (NodeKind::Text, _) => !names::trim(child.value()).is_empty(),
            (NodeKind::ProcessingInstruction, Some(_)) => true,
            (NodeKind::Element, Some((name, html))) => html.is_inline(name),
            _ => false,
        };
        element.attribute(ns::XML, "space") != Some("preserve")
            && !self.output.unindented_elements.iter().any(is_suppressed)
            && !self
                .html
                .is_some_and(|html| html.is_formatted(name) || html.is_inline(name))
            && element
                .children()
                .any(|child| child.kind() != NodeKind::Text)
            && !element.children().any(is_significant)
    }

    fn content_type(&mut self, head: &QName, level: Option<usize>) -> Result<()> {
        if let Some(level) = level {
            self.new_line(level);
        }
        let media_type = self.output.media_type.as_deref().unwrap_or("text/html");
        let meta = QName::new(head.namespace(), head.prefix(), "meta");
        self.out.push('<');
        self.name(self.prefix(&meta), "meta")?;
        self.out.push_str(" http-equiv=\"Content-Type\" ");
        self.pair(
            "",
            "content",
            &format!("{media_type}; charset={}", self.encoding()),
            Place::Attribute,
        )?;
        self.finish_empty(&meta)
    }

    fn is_content_type(&self, node: &Node) -> bool {
        let says_so = |attribute: Node| {
            attribute
                .name()
                .is_some_and(|name| name.local().eq_ignore_ascii_case("http-equiv"))
                && names::trim(attribute.value()).eq_ignore_ascii_case("content-type")
        };
        node.name()
            .zip(self.html)
            .is_some_and(|(name, html)| html.is(name, "meta"))
            && node.attributes().any(says_so)
    }
}
