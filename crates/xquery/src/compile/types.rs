//! Sequence types, node tests and annotations.

use std::rc::Rc;

use vdb_xdm::{
    AtomicType, Axis, ItemType, NameTest, NodeTest, Occurrence, SchemaType, SequenceType,
    Signature, ns,
};

use super::Compiler;
use crate::fault::{Fault, Static};
use crate::plan::{Cast, CastTarget};
use crate::syntax::ast::{self, KindTest, Name};

/// The namespaces in which a query may declare neither functions nor annotations.
pub const RESERVED_NAMESPACES: [&str; 8] = [
    ns::XML,
    ns::XS,
    ns::XSI,
    ns::FN,
    ns::MATH,
    ns::MAP,
    ns::ARRAY,
    ns::XQUERY,
];

/// What the annotations of a declaration say.
#[derive(Default)]
pub struct Annotations {
    /// How many are `%public` or `%private`.
    pub visibilities: usize,
    pub private: bool,
    pub updating: bool,
}

impl Compiler<'_> {
    pub(super) fn annotations(&self, names: &[Name]) -> Static<Annotations> {
        let mut found = Annotations::default();
        for name in names {
            let resolved = self.name_in(name, ns::XQUERY)?;
            match (resolved.namespace().as_str(), name.local.as_str()) {
                (ns::XQUERY, local @ ("public" | "private")) => {
                    found.visibilities += 1;
                    found.private = local == "private";
                }
                (ns::XQUERY, local @ ("updating" | "simple")) => {
                    found.updating = local == "updating"
                }
                (namespace, _) if RESERVED_NAMESPACES.contains(&namespace) => {
                    return Err(Fault::new(
                        "XQST0045",
                        format!("the annotation %{name} is in a reserved namespace"),
                        name.at,
                    ));
                }
                _ => {}
            }
        }
        Ok(found)
    }

    pub(super) fn declared_type(
        &self,
        declared: Option<&ast::SequenceType>,
    ) -> Static<Option<SequenceType>> {
        declared.map(|ty| self.sequence_type(ty)).transpose()
    }

    pub(super) fn sequence_type(&self, ty: &ast::SequenceType) -> Static<SequenceType> {
        let ast::SequenceType::Items(item, indicator) = ty else {
            return Ok(SequenceType::EMPTY);
        };
        let occurrence = match indicator {
            None => Occurrence::One,
            Some('?') => Occurrence::ZeroOrOne,
            Some('*') => Occurrence::ZeroOrMore,
            Some(_) => Occurrence::OneOrMore,
        };
        Ok(SequenceType::new(
            crate::stack::with_room(|| self.item_type(item))?,
            occurrence,
        ))
    }

    pub(super) fn item_type(&self, item: &ast::ItemType) -> Static<ItemType> {
        Ok(match item {
            ast::ItemType::Item => ItemType::Any,
            ast::ItemType::Kind(test) => ItemType::Node(self.kind_test(test)?),
            ast::ItemType::Atomic(name) => ItemType::Atomic(self.atomic_type(name)?),
            ast::ItemType::Function(annotations, signature) => {
                self.annotations(annotations)?;
                let Some((parameters, result)) = signature.as_deref() else {
                    return Ok(ItemType::Function(None));
                };
                let parameters = parameters
                    .iter()
                    .map(|ty| self.sequence_type(ty))
                    .collect::<Static<_>>()?;
                ItemType::Function(Some(Rc::new(Signature {
                    parameters,
                    result: self.sequence_type(result)?,
                })))
            }
            ast::ItemType::Map(None) => ItemType::any_map(),
            ast::ItemType::Map(Some(entry)) => ItemType::Map(
                self.atomic_type(&entry.0)?,
                Rc::new(self.sequence_type(&entry.1)?),
            ),
            ast::ItemType::Array(None) => ItemType::any_array(),
            ast::ItemType::Array(Some(member)) => {
                ItemType::Array(Rc::new(self.sequence_type(member)?))
            }
        })
    }

    fn schema_type(&self, name: &Name) -> Static<Option<SchemaType>> {
        let resolved = self.element_name(name)?;
        Ok(SchemaType::from_name(&name.local).filter(|_| *resolved.namespace() == ns::XS))
    }

    fn atomic_type(&self, name: &Name) -> Static<AtomicType> {
        match self.schema_type(name)? {
            Some(SchemaType::Atomic(ty)) => Ok(ty),
            _ => Err(Fault::new(
                "XPST0051",
                format!("{name} is not an atomic type"),
                name.at,
            )),
        }
    }

    pub(super) fn cast(&self, name: &Name, optional: bool) -> Static<Box<Cast>> {
        let ty = self.schema_type(name)?;
        let Some(target) = ty.and_then(cast_target) else {
            let is_abstract = matches!(ty, Some(SchemaType::Atomic(_)))
                || (ty.is_some() && name.local == "anySimpleType");
            let code = if is_abstract { "XPST0080" } else { "XQST0052" };
            return Err(Fault::new(
                code,
                format!("nothing can be cast to {name}"),
                name.at,
            ));
        };
        Ok(Box::new(Cast {
            target,
            optional,
            statics: self.statics.clone(),
        }))
    }

    fn kind_test(&self, test: &KindTest) -> Static<NodeTest> {
        let annotation = |name: &Option<Name>| {
            let known = |name| {
                self.schema_type(name)?.ok_or_else(|| {
                    Fault::new("XPST0008", format!("the type {name} is not known"), name.at)
                })
            };
            name.as_ref().map(known).transpose()
        };
        Ok(match test {
            KindTest::Node => NodeTest::Any,
            KindTest::Text => NodeTest::Text,
            KindTest::Comment => NodeTest::Comment,
            KindTest::Namespace => NodeTest::Namespace,
            KindTest::Instruction(target) => {
                NodeTest::ProcessingInstruction(target.as_deref().map(Into::into))
            }
            KindTest::Document(None) => NodeTest::Document(None),
            KindTest::Document(Some(element)) => {
                NodeTest::Document(Some(Box::new(self.kind_test(element)?)))
            }
            KindTest::Element {
                name,
                annotation: ty,
            } => {
                let name = name
                    .as_ref()
                    .map(|name| self.element_name(name))
                    .transpose()?;
                NodeTest::Element(name.map_or(NameTest::Any, NameTest::Name), annotation(ty)?)
            }
            KindTest::Attribute {
                name,
                annotation: ty,
            } => {
                let name = name
                    .as_ref()
                    .map(|name| self.plain_name(name))
                    .transpose()?;
                NodeTest::Attribute(name.map_or(NameTest::Any, NameTest::Name), annotation(ty)?)
            }
            KindTest::Declared(name) => {
                self.element_name(name)?;
                return Err(Fault::new(
                    "XPST0008",
                    format!("no schema declares {name}"),
                    name.at,
                ));
            }
        })
    }

    pub(super) fn name_test(&self, test: &ast::NameTest, of_elements: bool) -> Static<NameTest> {
        Ok(match test {
            ast::NameTest::Any => NameTest::Any,
            ast::NameTest::Name(name) if of_elements => NameTest::Name(self.element_name(name)?),
            ast::NameTest::Name(name) => NameTest::Name(self.plain_name(name)?),
            ast::NameTest::Local(local) => NameTest::Local(local.as_str().into()),
            ast::NameTest::Namespace(qualifier, at) => {
                NameTest::Namespace(self.namespace(qualifier, "", *at)?)
            }
        })
    }

    pub(super) fn node_test(&self, axis: Axis, test: &ast::NodeTest) -> Static<NodeTest> {
        match test {
            ast::NodeTest::Kind(test) => self.kind_test(test),
            ast::NodeTest::Name(test) if axis == Axis::Attribute => {
                Ok(NodeTest::Attribute(self.name_test(test, false)?, None))
            }
            ast::NodeTest::Name(test) => Ok(NodeTest::Element(self.name_test(test, true)?, None)),
        }
    }
}

/// What a cast to this type, or its constructor function, makes.
pub fn cast_target(ty: SchemaType) -> Option<CastTarget> {
    match ty {
        SchemaType::Atomic(ty) if !ty.is_abstract() => Some(CastTarget::Atomic(ty)),
        SchemaType::List(list) => Some(CastTarget::List(list)),
        _ => None,
    }
}
