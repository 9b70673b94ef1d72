//! Direct and computed node constructors.

use super::Parser;
use super::ast::{Content, Expr, Kind, Name, NodeName};
use super::scan::leading_name;
use crate::fault::{Fault, Static};
use vdb_xdm::names::is_space;

impl Parser<'_> {
    pub(super) fn sees_computed_constructor(&mut self) -> bool {
        let word = leading_name(self.rest());
        match word {
            "document" | "text" | "comment" => self.sees(&[word, "{"]),
            "element" | "attribute" | "namespace" | "processing-instruction" => {
                self.look_ahead(|parser| {
                    parser.eat(word)
                        && (parser.eat("{") || (parser.name().is_ok() && parser.eat("{")))
                })
            }
            _ => false,
        }
    }

    pub(super) fn computed_constructor(&mut self) -> Static<Kind> {
        Ok(match self.ncname()?.as_str() {
            "document" => Kind::Document(self.enclosed()?),
            "text" => Kind::Text(self.enclosed()?),
            "comment" => Kind::Comment(self.enclosed()?),
            "element" => Kind::Element(self.node_name()?, self.enclosed()?),
            "attribute" => Kind::Attribute(self.node_name()?, self.enclosed()?),
            "namespace" if self.sees(&["{"]) => Kind::Namespace(self.enclosed()?, self.enclosed()?),
            "namespace" => Kind::Namespace(self.local_name()?, self.enclosed()?),
            _ => Kind::Instruction(self.local_name()?, self.enclosed()?),
        })
    }

    fn node_name(&mut self) -> Static<NodeName> {
        if self.sees(&["{"]) {
            self.local_name().map(NodeName::Computed)
        } else {
            self.name().map(NodeName::Fixed)
        }
    }

    /// An NCName as a string, or an expression in braces.
    fn local_name(&mut self) -> Static<Box<Expr>> {
        let at = self.here();
        if !self.eat("{") {
            return Ok(Box::new(Expr {
                kind: Kind::String(self.ncname()?),
                at,
            }));
        }
        let name = self.expression()?;
        self.expect("}")?;
        Ok(Box::new(name))
    }

    pub(super) fn direct_constructor(&mut self) -> Static<Expr> {
        let at = self.offset();
        let string = |text: &str| {
            Box::new(Expr {
                kind: Kind::String(text.into()),
                at,
            })
        };
        let kind = if self.eat_raw("<!--") {
            let text = self.until("--")?;
            if !self.eat_raw(">") {
                return self.fail("\"--\" is not allowed inside an XML comment");
            }
            Kind::Comment(string(text))
        } else if self.eat_raw("<?") {
            let target = self.raw_ncname()?;
            if target.eq_ignore_ascii_case("xml") {
                return self.fail("a processing instruction cannot be named \"xml\"");
            }
            if !self.skip_space() && !self.rest().starts_with("?>") {
                return self.expected("\"?>\"");
            }
            Kind::Instruction(string(&target), string(self.until("?>")?))
        } else {
            self.position += 1;
            self.direct_element()?
        };
        Ok(Expr { kind, at })
    }

    fn direct_element(&mut self) -> Static<Kind> {
        let name = self.raw_qname()?;
        let mut attributes = Vec::new();
        loop {
            let spaced = self.skip_space();
            if self.eat_raw("/>") {
                return Ok(Kind::DirectElement {
                    name,
                    attributes,
                    content: Vec::new(),
                });
            }
            if self.eat_raw(">") {
                let content = self.element_content(&name)?;
                return Ok(Kind::DirectElement {
                    name,
                    attributes,
                    content,
                });
            }
            if !spaced {
                return self.expected("\">\" or \"/>\"");
            }
            let attribute = self.raw_qname()?;
            self.skip_space();
            if !self.eat_raw("=") {
                return self.expected("\"=\"");
            }
            self.skip_space();
            attributes.push((attribute, self.attribute_value()?));
        }
    }

    fn attribute_value(&mut self) -> Static<Vec<Content>> {
        let Some(quote) = ["\"", "'"].into_iter().find(|quote| self.eat_raw(quote)) else {
            return self.expected("a quoted value");
        };
        let (mut parts, mut text) = (Vec::new(), String::new());
        loop {
            let closed = self.eat_raw(quote);
            if closed && self.eat_raw(quote) {
                text.push_str(quote);
            } else if closed || self.opens_expression() {
                if !text.is_empty() {
                    parts.push(Content::Text(std::mem::take(&mut text)));
                }
                if closed {
                    return Ok(parts);
                }
                parts.push(Content::Enclosed(self.until_brace()?));
            } else if self.rest().starts_with('<') {
                return self.fail("\"<\" is not allowed in an attribute value; write &lt;");
            } else if self.rest().starts_with(is_space) {
                self.position += 1;
                text.push(' ');
            } else {
                text.push(self.content_character("the closing quote")?);
            }
        }
    }

    /// Takes a brace that is not doubled.
    fn opens_expression(&mut self) -> bool {
        !self.rest().starts_with("{{") && self.eat_raw("{")
    }

    fn content_character(&mut self, closer: &str) -> Static<char> {
        if self.eat_raw("{{") {
            Ok('{')
        } else if self.eat_raw("}}") {
            Ok('}')
        } else if self.rest().starts_with('}') {
            self.fail("\"}\" closes nothing; write }} for the character itself")
        } else {
            self.character(closer)
        }
    }

    fn element_content(&mut self, name: &Name) -> Static<Vec<Content>> {
        let end_tag = format!("</{name}>");
        let (mut parts, mut text, mut boundary) = (Vec::new(), String::new(), true);
        loop {
            if self.eat_raw("<![CDATA[") {
                text.push_str(self.until("]]>")?);
                boundary = false;
                continue;
            }
            let enclosed = self.opens_expression();
            if !enclosed && !self.rest().starts_with('<') {
                boundary &= self.rest().starts_with(is_space);
                text.push(self.content_character(&end_tag)?);
                continue;
            }
            if !text.is_empty() {
                let text = std::mem::take(&mut text);
                parts.push(if boundary {
                    Content::Boundary(text)
                } else {
                    Content::Text(text)
                });
            }
            boundary = true;
            if enclosed {
                parts.push(Content::Enclosed(self.until_brace()?));
            } else if self.eat_raw("</") {
                let end = self.raw_qname()?;
                self.skip_space();
                if !self.eat_raw(">") {
                    return self.expected("\">\"");
                }
                if end.local != name.local || end.qualifier != name.qualifier {
                    return Err(Fault::new(
                        "XQST0118",
                        format!("expected {end_tag}, found </{end}>"),
                        end.at,
                    ));
                }
                return Ok(parts);
            } else {
                parts.push(Content::Constructor(self.nested(Self::direct_constructor)?));
            }
        }
    }
}
