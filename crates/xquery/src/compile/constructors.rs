//! Node constructors.

use std::rc::Rc;

use vdb_xdm::{Str, names, ns};

use super::Compiler;
use crate::fault::{Fault, Static};
use crate::plan::{Constructor, ConstructorKind, Expr, NodeName, Offset, Op};
use crate::syntax::ast::{self, Content, Kind, Name, Qualifier};

/// The prefix that an attribute declares, if it is a namespace declaration.
fn declared_prefix(name: &Name) -> Option<&str> {
    match &name.qualifier {
        Qualifier::None if name.local == "xmlns" => Some(""),
        Qualifier::Prefix(prefix) if prefix == "xmlns" => Some(&name.local),
        _ => None,
    }
}

fn namespace_declaration(prefix: &str, value: &[Content], at: Offset) -> Static<(Str, Str)> {
    let uri = match value {
        [] => "".into(),
        [Content::Text(uri)] => names::collapse(uri),
        _ => {
            return Err(Fault::new(
                "XQST0022",
                "a namespace declaration cannot hold an expression",
                at,
            ));
        }
    };
    if prefix == "xmlns" || uri == ns::XMLNS || (prefix == "xml") != (uri == ns::XML) {
        return Err(Fault::new(
            "XQST0070",
            "the prefixes xml and xmlns and their namespaces are reserved",
            at,
        ));
    }
    if uri.is_empty() && !prefix.is_empty() {
        return Err(Fault::new(
            "XQST0085",
            format!("the prefix \"{prefix}\" cannot be bound to an empty URI"),
            at,
        ));
    }
    Ok((prefix.into(), uri.into()))
}

impl Compiler<'_> {
    fn construct(&self, kind: ConstructorKind, content: Vec<Expr>, nested: bool) -> Op {
        let (mode, statics) = (self.settings().mode, self.statics.clone());
        Op::Construct(Box::new(Constructor {
            kind,
            content,
            mode,
            statics,
            nested,
        }))
    }

    pub(super) fn constructor(&mut self, written: &Kind) -> Static<Op> {
        let (kind, content) = match written {
            Kind::DirectElement {
                name,
                attributes,
                content,
            } => {
                let (statics, inherited) = (self.statics.clone(), self.start_tag_namespaces.len());
                let element = self.direct_element(name, attributes, content);
                self.statics = statics;
                self.start_tag_namespaces.truncate(inherited);
                return element;
            }
            Kind::Element(name, content) => {
                let name = self.node_name(name, true)?;
                (self.element(name, self.start_tag_namespaces.len()), content)
            }
            Kind::Attribute(name, content) => (
                ConstructorKind::Attribute(self.node_name(name, false)?),
                content,
            ),
            Kind::Instruction(target, content) => {
                (ConstructorKind::Instruction(self.simple(target)?), content)
            }
            Kind::Namespace(prefix, content) => {
                (ConstructorKind::Namespace(self.simple(prefix)?), content)
            }
            Kind::Document(content) => (ConstructorKind::Document, content),
            Kind::Text(content) => (ConstructorKind::Text, content),
            Kind::Comment(content) => (ConstructorKind::Comment, content),
            _ => unreachable!("the caller passes only constructors"),
        };
        let content = vec![self.simple(content)?];
        Ok(self.construct(kind, content, false))
    }

    fn node_name(&mut self, name: &ast::NodeName, of_element: bool) -> Static<NodeName> {
        Ok(match name {
            ast::NodeName::Fixed(name) if of_element => NodeName::Fixed(self.element_name(name)?),
            ast::NodeName::Fixed(name) => NodeName::Fixed(self.plain_name(name)?),
            ast::NodeName::Computed(name) => NodeName::Computed(self.simple(name)?),
        })
    }

    /// An element whose own namespace declarations follow the first `inherited`.
    fn element(&self, name: NodeName, inherited: usize) -> ConstructorKind {
        let all = &self.start_tag_namespaces;
        let is_current = |index: &usize| {
            all[index + 1..]
                .iter()
                .all(|(prefix, _)| *prefix != all[*index].0)
        };
        let namespaces: Vec<_> = (0..all.len())
            .filter(is_current)
            .map(|index| all[index].clone())
            .collect();
        ConstructorKind::Element {
            name,
            own: namespaces.len() - (all.len() - inherited),
            namespaces,
        }
    }

    fn direct_element(
        &mut self,
        name: &Name,
        attributes: &[(Name, Vec<Content>)],
        parts: &[Content],
    ) -> Static<Op> {
        let inherited = self.start_tag_namespaces.len();
        for (name, value) in attributes {
            let Some(prefix) = declared_prefix(name) else {
                continue;
            };
            let declaration = namespace_declaration(prefix, value, name.at)?;
            if self.start_tag_namespaces[inherited..]
                .iter()
                .any(|(known, _)| *known == prefix)
            {
                return Err(Fault::new(
                    "XQST0071",
                    format!("{name} is declared twice"),
                    name.at,
                ));
            }
            Rc::make_mut(&mut self.statics)
                .namespaces
                .push(declaration.clone());
            self.start_tag_namespaces.push(declaration);
        }
        let (mut content, mut seen) = (Vec::new(), foldhash::HashSet::default());
        for (name, value) in attributes
            .iter()
            .filter(|(name, _)| declared_prefix(name).is_none())
        {
            let resolved = self.plain_name(name)?;
            if !seen.insert(resolved.clone()) {
                return Err(Fault::new(
                    "XQST0040",
                    format!("the attribute {name} occurs twice"),
                    name.at,
                ));
            }
            let value = self.content(value, name.at)?;
            content.push(
                self.construct(
                    ConstructorKind::Attribute(NodeName::Fixed(resolved)),
                    value,
                    true,
                )
                .at(name.at),
            );
        }
        content.extend(self.content(parts, name.at)?);
        Ok(self.construct(
            self.element(NodeName::Fixed(self.element_name(name)?), inherited),
            content,
            false,
        ))
    }

    fn content(&mut self, parts: &[Content], at: Offset) -> Static<Vec<Expr>> {
        let mut content = Vec::new();
        for part in parts {
            content.push(match part {
                Content::Boundary(_) if !self.settings().boundary_space => continue,
                Content::Text(text) | Content::Boundary(text) => {
                    Op::Constant(text.as_str().into()).at(at)
                }
                Content::Enclosed(expr) => self.simple(expr)?,
                Content::Constructor(expr) => {
                    let mut expr = self.simple(expr)?;
                    if let Op::Construct(constructor) = &mut expr.op {
                        constructor.nested = true;
                    }
                    expr
                }
            });
        }
        Ok(content)
    }
}
