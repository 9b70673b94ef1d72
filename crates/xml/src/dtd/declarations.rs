//! The grammar of a DTD's declarations.

use super::scanner::{Parser, expected};
use super::{Attribute, AttributeDefault, AttributeType, Content, Occurs, Particle, Term};
use super::{check_comment, split_instruction};
use crate::entity::{Entity, EntityValue, collapse_spaces};
use crate::error::{Error, Result};
use crate::limits;
use crate::neighbours::Neighbours;

fn check_depth(depth: usize) -> Result<()> {
    if depth > limits::DTD_DEPTH {
        return Err(Error::limit("the nesting in the DTD", limits::DTD_DEPTH));
    }
    Ok(())
}

impl Parser<'_> {
    pub(super) fn doctype(&mut self) -> Result<()> {
        self.expect("<!DOCTYPE")?;
        self.required_space()?;
        self.dtd.root = Some(self.name()?);
        let has_external = self.plain_space() && !self.rest().starts_with(['[', '>']);
        let system = if has_external {
            self.external_id(false)?
        } else {
            None
        };
        self.plain_space();
        if self.eat("[") {
            self.declarations(Some("]"), 0)?;
            self.plain_space();
        }
        if self.rest() != ">" {
            return Err(expected("a final \">\""));
        }
        let folder = self.source.folder.clone();
        self.expander.consulted.extend(
            system
                .iter()
                .flat_map(|system| Neighbours::candidates(system, &folder)),
        );
        if let Some(system) = system
            && self.enter_file(String::new(), system, &folder)?
        {
            self.entered_declarations(0)?;
        }
        Ok(())
    }

    pub(super) fn external_subset(&mut self) -> Result<()> {
        self.declarations(None, 0)
    }

    /// Reads declarations up to and including `close`, or to the end of the text.
    pub(super) fn declarations(&mut self, close: Option<&str>, depth: usize) -> Result<()> {
        check_depth(depth)?;
        loop {
            self.plain_space();
            if close.map_or(self.rest().is_empty(), |close| self.eat(close)) {
                return Ok(());
            } else if self.rest().starts_with('%') {
                if self.enter_parameter()? {
                    self.entered_declarations(depth + 1)?;
                }
            } else if self.eat("<!--") {
                check_comment(&self.until("-->")?)?;
            } else if self.eat("<?") {
                split_instruction(&self.until("?>")?)?;
            } else if self.source.outside && self.eat("<![") {
                self.conditional_section(depth)?;
            } else {
                self.markup_declaration()?;
            }
        }
    }

    fn markup_declaration(&mut self) -> Result<()> {
        let parse = if self.eat("<!ELEMENT") {
            Self::element
        } else if self.eat("<!ATTLIST") {
            Self::attribute_list
        } else if self.eat("<!ENTITY") {
            Self::entity
        } else if self.eat("<!NOTATION") {
            Self::notation
        } else {
            return Err(expected("a declaration"));
        };
        self.required_space()?;
        parse(self)?;
        self.space()?;
        self.expect(">")
    }

    fn conditional_section(&mut self, depth: usize) -> Result<()> {
        self.space()?;
        let included = self.eat("INCLUDE");
        if !included {
            self.expect("IGNORE")?;
        }
        self.space()?;
        self.expect("[")?;
        if included {
            return self.declarations(Some("]]>"), depth + 1);
        }
        self.plain_space();
        let mut open = 1;
        while open > 0 {
            open += self.until("]]>")?.matches("<![").count();
            open -= 1;
        }
        Ok(())
    }

    fn element(&mut self) -> Result<()> {
        let name = self.name()?;
        self.required_space()?;
        let content = if self.eat("EMPTY") {
            Content::Empty
        } else if self.eat("ANY") {
            Content::Any
        } else {
            self.expect("(")?;
            self.space()?;
            if self.eat("#PCDATA") {
                self.mixed()?
            } else {
                Content::Children(self.group(0)?)
            }
        };
        self.dtd.element_mut(name).content.get_or_insert(content);
        Ok(())
    }

    fn mixed(&mut self) -> Result<Content> {
        let names = self.alternatives(Vec::new(), Self::name)?;
        if !self.eat("*") && !names.is_empty() {
            return Err(expected("\"*\""));
        }
        Ok(Content::Mixed(names))
    }

    /// Reads `| name | name )`, adding to `names`.
    fn alternatives(
        &mut self,
        mut names: Vec<String>,
        name: fn(&mut Self) -> Result<String>,
    ) -> Result<Vec<String>> {
        loop {
            self.space()?;
            if self.eat(")") {
                return Ok(names);
            }
            self.expect("|")?;
            self.space()?;
            names.push(name(self)?);
        }
    }

    /// Reads a group from after its opening parenthesis.
    fn group(&mut self, depth: usize) -> Result<Particle> {
        check_depth(depth)?;
        let mut members = Vec::new();
        let mut separator = None;
        loop {
            self.space()?;
            members.push(if self.eat("(") {
                self.group(depth + 1)?
            } else {
                Particle {
                    term: Term::Name(self.name()?),
                    occurs: self.occurs(),
                }
            });
            self.space()?;
            if self.eat(")") {
                break;
            }
            let next = if self.rest().starts_with('|') {
                "|"
            } else {
                ","
            };
            self.expect(separator.get_or_insert(next))?;
        }
        let term = if separator == Some("|") {
            Term::Choice(members)
        } else {
            Term::Sequence(members)
        };
        Ok(Particle {
            term,
            occurs: self.occurs(),
        })
    }

    fn occurs(&mut self) -> Occurs {
        [
            ("?", Occurs::Optional),
            ("*", Occurs::ZeroOrMore),
            ("+", Occurs::OneOrMore),
        ]
        .into_iter()
        .find(|(mark, _)| self.eat(mark))
        .map_or(Occurs::Once, |(_, occurs)| occurs)
    }

    fn attribute_list(&mut self) -> Result<()> {
        let element = self.name()?;
        while self.space()? && !self.rest().starts_with('>') {
            let name = self.name()?;
            self.required_space()?;
            let kind = self.attribute_type()?;
            self.required_space()?;
            let default = self.attribute_default(&kind)?;
            if self
                .declared_attributes
                .insert((element.clone(), name.clone()))
            {
                self.dtd
                    .element_mut(element.clone())
                    .attributes
                    .push(Attribute {
                        name,
                        kind,
                        default,
                    });
            }
        }
        Ok(())
    }

    fn attribute_type(&mut self) -> Result<AttributeType> {
        if self.rest().starts_with('(') {
            return self.enumeration(Self::name_token);
        }
        Ok(match self.name()?.as_str() {
            "CDATA" => AttributeType::Cdata,
            "ID" => AttributeType::Id,
            "IDREF" => AttributeType::IdRef,
            "IDREFS" => AttributeType::IdRefs,
            "ENTITY" => AttributeType::Entity,
            "ENTITIES" => AttributeType::Entities,
            "NMTOKEN" => AttributeType::NameToken,
            "NMTOKENS" => AttributeType::NameTokens,
            "NOTATION" => {
                self.required_space()?;
                self.enumeration(Self::name)?
            }
            _ => return Err(expected("an attribute type")),
        })
    }

    fn enumeration(&mut self, name: fn(&mut Self) -> Result<String>) -> Result<AttributeType> {
        self.expect("(")?;
        self.space()?;
        let first = name(self)?;
        Ok(AttributeType::Enumeration(
            self.alternatives(vec![first], name)?,
        ))
    }

    fn attribute_default(&mut self, kind: &AttributeType) -> Result<AttributeDefault> {
        if self.eat("#REQUIRED") {
            return Ok(AttributeDefault::Required);
        }
        if self.eat("#IMPLIED") {
            return Ok(AttributeDefault::Implied);
        }
        let fixed = self.eat("#FIXED");
        if fixed {
            self.required_space()?;
        }
        let raw = self.literal()?;
        let mut value = String::new();
        // A standalone document is not to blame for the entities that its external subset uses.
        let standalone = self.expander.standalone;
        self.expander.standalone &= !self.source.outside;
        self.expander
            .attribute_value(&mut value, &raw, Some(&self.dtd), false, &mut Vec::new())?;
        self.expander.standalone = standalone;
        if *kind != AttributeType::Cdata {
            value = collapse_spaces(&value);
        }
        Ok(if fixed {
            AttributeDefault::Fixed(value)
        } else {
            AttributeDefault::Value(value)
        })
    }

    fn entity(&mut self) -> Result<()> {
        let (base, declared_outside) = (self.source.folder.clone(), self.source.outside);
        let is_parameter = self.eat("%");
        if is_parameter {
            self.required_space()?;
        }
        let name = self.unprefixed_name()?;
        self.required_space()?;
        let value = if self.at_literal() {
            EntityValue::Internal(self.entity_value()?.into())
        } else {
            let system = self.external_id(false)?.unwrap_or_default();
            if !is_parameter && self.space()? && self.eat("NDATA") {
                self.required_space()?;
                self.name()?;
                EntityValue::Unparsed
            } else {
                self.expander
                    .consulted
                    .extend(Neighbours::candidates(&system, &base));
                EntityValue::External { system, base }
            }
        };
        if is_parameter {
            self.parameters.entry(name).or_insert(value);
        } else {
            self.dtd.entities.entry(name).or_insert(Entity {
                value,
                declared_outside,
            });
        }
        Ok(())
    }

    fn notation(&mut self) -> Result<()> {
        self.unprefixed_name()?;
        self.required_space()?;
        self.external_id(true).map(drop)
    }

    /// Reads `SYSTEM …` or `PUBLIC …`, and returns the system identifier.
    fn external_id(&mut self, public_suffices: bool) -> Result<Option<String>> {
        if self.eat("PUBLIC") {
            self.required_space()?;
            let allowed =
                |b: u8| b.is_ascii_alphanumeric() || b" \n\r-'()+,./:=?;!*#@$_%".contains(&b);
            if !self.literal()?.bytes().all(allowed) {
                return Err(Error::malformed(
                    "the public identifier has a character that is not allowed",
                ));
            }
            let spaced = self.space()?;
            if public_suffices && !self.at_literal() {
                return Ok(None);
            }
            if !spaced {
                return Err(expected("a space and a system identifier"));
            }
        } else {
            self.expect("SYSTEM")?;
            self.required_space()?;
        }
        self.literal().map(Some)
    }
}
