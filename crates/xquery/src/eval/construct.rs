//! Node constructors. Nested ones build in their parent's tree, so that nothing is built to be copied.

use vdb_xdm::{
    Atomic, Builder, CopyMode, Item, NodeKind, QName, Result, SchemaType, Sequence, Str, err,
    limits, names, ns,
};
use vdb_xquery_lib::StaticContext;

use super::operators::push_spaced;
use super::{Flow, Machine};
use crate::plan::{Constructor, ConstructorKind, Expr, NodeName, Op};

/// What a name is for, which decides the rules that it must meet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NameRole {
    Element,
    Attribute,
    Instruction,
}

/// The name that a computed constructor or `rename` gives a node.
pub fn resolve_name(value: Sequence, role: NameRole, statics: &StaticContext) -> Result<QName> {
    let text = match value.into_optional_atomic()? {
        Some(Atomic::QName(name)) if role != NameRole::Instruction => return checked(name, role),
        Some(Atomic::String(text, _) | Atomic::Untyped(text)) => text,
        other => {
            let found = Sequence::optional(other).type_name();
            return Err(err!(XPTY0004, "a node's name cannot be {found}"));
        }
    };
    let text = names::trim(&text);
    if role == NameRole::Instruction {
        return match names::is_ncname(text) {
            true if text.eq_ignore_ascii_case("xml") => Err(err!(
                XQDY0064,
                "a processing instruction cannot be named \"{text}\""
            )),
            true => Ok(QName::unqualified(text)),
            false => Err(err!(
                XQDY0041,
                "\"{text}\" cannot name a processing instruction"
            )),
        };
    }
    let expanded = text
        .strip_prefix("Q{")
        .and_then(|rest| rest.split_once('}'));
    let name = match (expanded, names::split_qname(text)) {
        (Some((uri, local)), _) if names::is_ncname(local) && !uri.contains('{') => {
            Some(QName::new(names::collapse(uri), "", local))
        }
        (_, Some(("", local))) if role == NameRole::Attribute => Some(QName::unqualified(local)),
        (_, Some(("", local))) => Some(QName::new(
            statics.resolve_prefix("").unwrap_or_default(),
            "",
            local,
        )),
        (_, Some((prefix, local))) => statics
            .resolve_prefix(prefix)
            .map(|uri| QName::new(uri, prefix, local)),
        _ => None,
    };
    checked(
        name.ok_or_else(|| {
            err!(
                XQDY0074,
                "\"{text}\" is not a valid name, or its prefix is not declared"
            )
        })?,
        role,
    )
}

/// Refuses reserved names, and gives a prefix to a name that needs one.
fn checked(name: QName, role: NameRole) -> Result<QName> {
    let (uri, prefix) = (name.namespace().as_str(), name.prefix().as_str());
    let is_attribute = role == NameRole::Attribute;
    let is_reserved = match (uri, prefix) {
        ("", "") => is_attribute && *name.local() == "xmlns",
        (ns::XMLNS, _) | (_, "xmlns") => true,
        (_, "") if is_attribute => {
            return Ok(QName::new(
                uri,
                if uri == ns::XML { "xml" } else { "ns0" },
                name.local(),
            ));
        }
        _ => (uri == ns::XML) != (prefix == "xml"),
    };
    match is_reserved {
        false => Ok(name),
        true if is_attribute => Err(err!(XQDY0044, "an attribute cannot be named {name}")),
        true => Err(err!(XQDY0096, "an element cannot be named {name}")),
    }
}

pub fn check_comment(text: &str) -> Result<()> {
    if text.contains("--") || text.ends_with('-') {
        return Err(err!(
            XQDY0072,
            "a comment cannot hold \"--\" or end in \"-\""
        ));
    }
    Ok(())
}

pub fn check_instruction(text: &str) -> Result<()> {
    if text.contains("?>") {
        return Err(err!(
            XQDY0026,
            "a processing instruction cannot hold \"?>\""
        ));
    }
    Ok(())
}

/// Where one enclosed expression's items go.
pub struct Content<'b> {
    builder: &'b mut Builder,
    mode: CopyMode,
    after_atomic: bool,
}

impl<'b> Content<'b> {
    pub fn new(builder: &'b mut Builder, mode: CopyMode) -> Self {
        Self {
            builder,
            mode,
            after_atomic: false,
        }
    }

    fn add(&mut self, item: &Item) -> Result<()> {
        let after_atomic = match item {
            Item::Atomic(value) => {
                if self.after_atomic {
                    self.builder.text(" ")?;
                }
                match value.as_text() {
                    Some(text) => self.builder.text(text)?,
                    None => self.builder.text(&value.to_str())?,
                }
                true
            }
            Item::Node(node) => self.builder.copy(node, self.mode).map(|()| false)?,
            Item::Array(array) => {
                let _level = limits::descend()?;
                return array
                    .iter()
                    .flatten()
                    .try_for_each(|member| self.add(&member));
            }
            _ => {
                return Err(err!(
                    XQTY0105,
                    "{} cannot be the content of a node",
                    item.type_name()
                ));
            }
        };
        self.after_atomic = after_atomic;
        Ok(())
    }
}

impl Machine<'_> {
    pub(super) fn construct(&mut self, constructor: &Constructor) -> Result<Sequence> {
        let mut builder = Builder::new();
        builder.set_base_uri(constructor.statics.base_uri.clone());
        let made = self.build_node(constructor, &mut builder)?;
        Ok(Sequence::optional(made.then(|| builder.finish())))
    }

    fn build(&mut self, expr: &Expr, content: &mut Content<'_>) -> Result<()> {
        if self.stack_is_full() {
            return self.on_new_stack(&mut |this| this.build(expr, content));
        }
        let copying_changes_nothing =
            content.mode.preserve_namespaces && content.mode.inherit_namespaces;
        let result = match &expr.op {
            Op::Construct(inner)
                if (inner.nested || copying_changes_nothing)
                    && !matches!(inner.kind, ConstructorKind::Document) =>
            {
                self.build_node(inner, content.builder)
                    .map(|made| content.after_atomic &= !made)
            }
            Op::Sequence(items) => items.iter().try_for_each(|item| self.build(item, content)),
            Op::Flwor(clauses, result) => self
                .tuples(clauses, &mut |this| {
                    this.build(result, content).map(|()| Flow::Next)
                })
                .map(drop),
            Op::If(_) | Op::Switch { .. } | Op::Typeswitch { .. } => self
                .branch(expr)
                .and_then(|branch| self.build(branch, content)),
            Op::Path(path) => self
                .follow(path, &path.steps, &mut |_, tree, ids| {
                    content.after_atomic = false;
                    for &id in ids {
                        match tree.tree().kind(id) {
                            NodeKind::Text => content.builder.text(tree.tree().value(id))?,
                            _ => content.builder.copy(&tree.at(id), content.mode)?,
                        }
                    }
                    Ok(Flow::Next)
                })
                .map(drop),
            _ => self
                .each(expr, &mut |_, item| content.add(&item).map(|()| Flow::Next))
                .map(drop),
        };
        self.located(result, expr.at)
    }

    /// Says whether it made a node: a text constructor makes none from nothing.
    fn build_node(&mut self, constructor: &Constructor, builder: &mut Builder) -> Result<bool> {
        let Constructor {
            kind,
            content,
            mode,
            statics,
            ..
        } = constructor;
        match kind {
            ConstructorKind::Document => builder.start_document()?,
            ConstructorKind::Element {
                name,
                namespaces,
                own,
            } => {
                let name = self.node_name(name, NameRole::Element, statics)?;
                start_element(builder, &name, namespaces, *own, *mode)?;
                if constructor.nested {
                    builder.disinherit_implicit();
                }
            }
            _ => return self.build_leaf(constructor, builder),
        }
        for part in content {
            self.build(part, &mut Content::new(builder, *mode))?;
        }
        builder.end();
        Ok(true)
    }

    fn build_leaf(&mut self, constructor: &Constructor, builder: &mut Builder) -> Result<bool> {
        let Constructor {
            kind,
            content,
            statics,
            ..
        } = constructor;
        match kind {
            ConstructorKind::Attribute(name) => {
                let name = self.node_name(name, NameRole::Attribute, statics)?;
                let value = self.text_of(content)?.unwrap_or_default();
                if name.is(ns::XML, "id") {
                    builder.attribute(&name, &names::collapse(&value))?;
                } else {
                    builder.attribute(&name, &value)?;
                }
            }
            ConstructorKind::Comment => {
                let text = self.text_of(content)?.unwrap_or_default();
                check_comment(&text)?;
                builder.comment(&text)?;
            }
            ConstructorKind::Instruction(target) => {
                let target = resolve_name(self.eval(target)?, NameRole::Instruction, statics)?;
                let text = self.text_of(content)?.unwrap_or_default();
                check_instruction(&text)?;
                builder.processing_instruction(
                    target.local(),
                    text.trim_start_matches(names::is_space),
                )?;
            }
            ConstructorKind::Namespace(prefix) => {
                let (prefix, uri) = self.namespace_binding(prefix, &content[0])?;
                builder.namespace(&prefix, &uri)?;
            }
            _ => match self.text_of(content)? {
                Some(text) => builder.text(&text)?,
                None => return Ok(false),
            },
        }
        Ok(true)
    }

    #[inline]
    fn node_name(
        &mut self,
        name: &NodeName,
        role: NameRole,
        statics: &StaticContext,
    ) -> Result<QName> {
        match name {
            NodeName::Fixed(name) => checked(name.clone(), role),
            NodeName::Computed(name) => resolve_name(self.eval(name)?, role, statics),
        }
    }

    /// The content of a node that has no children. None if it atomizes to nothing.
    fn text_of(&mut self, parts: &[Expr]) -> Result<Option<Str>> {
        let [only] = parts else {
            return Ok(Some(self.concatenate(parts, false)?.into()));
        };
        spaced_text(self.eval(only)?)
    }

    fn namespace_binding(&mut self, prefix: &Expr, uri: &Expr) -> Result<(Str, Str)> {
        let mut text = |expr, is_uri: bool| match self.atom(expr)? {
            None => Ok(Str::default()),
            Some(value) => match value
                .as_text()
                .filter(|_| is_uri || !matches!(value, Atomic::AnyUri(_)))
            {
                Some(text) => Ok(names::collapse(text).into()),
                None => Err(err!(
                    XPTY0004,
                    "a namespace node is made of strings, not of {}",
                    value.atomic_type()
                )),
            },
        };
        let (prefix, uri) = (text(prefix, false)?, text(uri, true)?);
        if !prefix.is_empty() && !names::is_ncname(&prefix) {
            return Err(err!(XQDY0074, "\"{prefix}\" is not a valid prefix"));
        }
        if prefix == "xmlns"
            || uri == ns::XMLNS
            || uri.is_empty()
            || (prefix == "xml") != (uri == ns::XML)
        {
            return Err(err!(
                XQDY0101,
                "the prefix \"{prefix}\" cannot be bound to \"{uri}\""
            ));
        }
        Ok((prefix, uri))
    }
}

/// The atomized items with spaces between them. None if there are none.
pub fn spaced_text(items: Sequence) -> Result<Option<Str>> {
    let values = items.atomized()?;
    if values.len() <= 1 {
        return Ok(values.into_optional_atomic()?.map(|value| value.to_str()));
    }
    let mut text = String::new();
    push_spaced(&mut text, &values)?;
    Ok(Some(text.into()))
}

#[inline]
fn start_element(
    builder: &mut Builder,
    name: &QName,
    namespaces: &[(Str, Str)],
    own: usize,
    mode: CopyMode,
) -> Result<()> {
    builder.start_element(name)?;
    if mode.preserve_types {
        builder.annotate(SchemaType::AnyType);
    }
    for (index, (prefix, uri)) in namespaces.iter().enumerate() {
        if index >= own || (prefix != name.prefix() && *uri != builder.resolve_prefix(prefix)) {
            builder.namespace(prefix, uri)?;
        }
    }
    if !mode.inherit_namespaces {
        builder.disinherit(&|prefix| {
            prefix == name.prefix() || namespaces.iter().any(|(declared, _)| declared == prefix)
        });
    }
    Ok(())
}
