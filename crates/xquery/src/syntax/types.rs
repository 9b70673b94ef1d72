//! Sequence types and node tests.

use super::Parser;
use super::ast::{Binding, ItemType, KindTest, Name, NameTest, Qualifier, SequenceType};
use super::scan::leading_name;
use crate::fault::{Fault, Static};
use vdb_xdm::names::collapse;

impl Parser<'_> {
    /// `$name`, with its type if it declares one.
    pub(super) fn binding(&mut self) -> Static<Binding> {
        Ok(Binding {
            name: self.variable()?,
            declared: self.type_declaration()?,
        })
    }

    pub(super) fn type_declaration(&mut self) -> Static<Option<SequenceType>> {
        self.eat("as").then(|| self.sequence_type()).transpose()
    }

    pub(super) fn sequence_type(&mut self) -> Static<SequenceType> {
        if self.eat_all(&["empty-sequence", "(", ")"]) {
            return Ok(SequenceType::Empty);
        }
        let item = self.nested(Self::item_type)?;
        let occurrence = ["?", "*", "+"].into_iter().find(|symbol| self.eat(symbol));
        Ok(SequenceType::Items(
            item,
            occurrence.and_then(|symbol| symbol.chars().next()),
        ))
    }

    pub(super) fn item_type(&mut self) -> Static<ItemType> {
        if let Some(test) = self.kind_test()? {
            return Ok(ItemType::Kind(test));
        }
        if self.sees(&["%"]) || self.sees(&["function", "("]) {
            return self.function_test();
        }
        let item = if self.eat_all(&["item", "("]) {
            ItemType::Item
        } else if self.eat_all(&["map", "(", "*"]) {
            ItemType::Map(None)
        } else if self.eat_all(&["map", "("]) {
            let key = self.name()?;
            self.expect(",")?;
            ItemType::Map(Some(Box::new((key, self.sequence_type()?))))
        } else if self.eat_all(&["array", "(", "*"]) {
            ItemType::Array(None)
        } else if self.eat_all(&["array", "("]) {
            ItemType::Array(Some(Box::new(self.sequence_type()?)))
        } else if self.eat("(") {
            self.nested(Self::item_type)?
        } else {
            return Ok(ItemType::Atomic(self.name()?));
        };
        self.expect(")")?;
        Ok(item)
    }

    fn function_test(&mut self) -> Static<ItemType> {
        let annotations = self.annotations()?;
        self.expect("function")?;
        self.expect("(")?;
        if self.eat_all(&["*", ")"]) {
            return Ok(ItemType::Function(annotations, None));
        }
        let parameters = self.list_until(")", Self::sequence_type)?;
        self.expect("as")?;
        Ok(ItemType::Function(
            annotations,
            Some(Box::new((parameters, self.sequence_type()?))),
        ))
    }

    pub(super) fn kind_test(&mut self) -> Static<Option<KindTest>> {
        let mut opens = |keyword| self.eat_all(&[keyword, "("]).then_some(keyword);
        let Some(keyword) = KIND_TESTS.into_iter().find_map(&mut opens) else {
            return Ok(None);
        };
        let test = match keyword {
            "node" => KindTest::Node,
            "text" => KindTest::Text,
            "comment" => KindTest::Comment,
            "namespace-node" => KindTest::Namespace,
            "processing-instruction" => KindTest::Instruction(self.instruction_target()?),
            "document-node"
                if self.sees(&["element", "("]) || self.sees(&["schema-element", "("]) =>
            {
                KindTest::Document(self.kind_test()?.map(Box::new))
            }
            "document-node" => KindTest::Document(None),
            "element" => {
                let (name, annotation) = self.name_and_annotation()?;
                if annotation.is_some() {
                    self.eat("?");
                }
                KindTest::Element { name, annotation }
            }
            "attribute" => {
                let (name, annotation) = self.name_and_annotation()?;
                KindTest::Attribute { name, annotation }
            }
            _ => KindTest::Declared(self.name()?),
        };
        self.expect(")")?;
        Ok(Some(test))
    }

    fn instruction_target(&mut self) -> Static<Option<String>> {
        if self.sees(&[")"]) {
            return Ok(None);
        }
        if !self.sees_string() {
            return self.ncname().map(Some);
        }
        let at = self.offset();
        let target = collapse(&self.string()?).into_owned();
        if target.is_empty() || leading_name(&target) != target {
            return Err(Fault::new(
                "XPTY0004",
                format!("\"{target}\" cannot name a processing instruction"),
                at,
            ));
        }
        Ok(Some(target))
    }

    fn name_and_annotation(&mut self) -> Static<(Option<Name>, Option<Name>)> {
        if self.sees(&[")"]) {
            return Ok((None, None));
        }
        let name = if self.eat("*") {
            None
        } else {
            Some(self.name()?)
        };
        Ok((name, self.eat(",").then(|| self.name()).transpose()?))
    }

    pub(super) fn name_test(&mut self) -> Static<NameTest> {
        let at = self.here();
        if self.eat_raw("*") {
            if self
                .rest()
                .strip_prefix(':')
                .is_some_and(|rest| !leading_name(rest).is_empty())
            {
                self.position += 1;
                return Ok(NameTest::Local(self.raw_ncname()?));
            }
            return Ok(NameTest::Any);
        }
        let start = self.position;
        let qualifier = match self.braced_uri()? {
            Some(uri) => self.eat_raw("*").then_some(Qualifier::Uri(uri)),
            None => {
                let prefix = self.raw_ncname()?;
                self.eat_raw(":*").then_some(Qualifier::Prefix(prefix))
            }
        };
        if let Some(qualifier) = qualifier {
            return Ok(NameTest::Namespace(qualifier, at));
        }
        self.position = start;
        self.name().map(NameTest::Name)
    }
}

pub(super) const KIND_TESTS: [&str; 10] = [
    "node",
    "text",
    "comment",
    "namespace-node",
    "processing-instruction",
    "document-node",
    "element",
    "attribute",
    "schema-element",
    "schema-attribute",
];
