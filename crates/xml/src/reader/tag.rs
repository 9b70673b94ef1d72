//! Start tags, attributes and end tags.

use std::sync::Arc;

use super::{Event, Open, Reader, Slice};
use crate::chars::{leading_token, skip_space};
use crate::dtd::{AttributeType, Dtd};
use crate::entity::{collapse_spaces, less_than_in_attribute};
use crate::error::{Error, Result};
use crate::limits;
use crate::names::{NameId, Names};

/// A default of up to this length is not charged as an expansion: real DTDs have many.
const FREE_DEFAULT_BYTES: usize = 64;

pub(super) struct RawAttribute {
    spelling: u32,
    pub name: NameId,
    pub value: Slice,
    pub start: usize,
    pub end: usize,
}

/// What a DTD does to attributes, indexed by the spelling of their element.
#[derive(Default)]
pub(super) struct AttributeRules {
    dtd: Option<Arc<Dtd>>,
    by_element: Vec<Vec<Rule>>,
}

struct Rule {
    spelling: u32,
    tokenized: bool,
    default: Option<String>,
}

impl AttributeRules {
    pub fn compile(&mut self, dtd: &Arc<Dtd>, names: &mut Names) -> Result<()> {
        if self
            .dtd
            .as_ref()
            .is_some_and(|compiled| Arc::ptr_eq(compiled, dtd))
        {
            return Ok(());
        }
        *self = Self::default();
        for element in dtd.elements() {
            for attribute in &element.attributes {
                let tokenized = attribute.kind != AttributeType::Cdata;
                let default = attribute.default.value().map(str::to_owned);
                if tokenized || default.is_some() {
                    let index = names.spelling(&element.name)? as usize;
                    if self.by_element.len() <= index {
                        self.by_element.resize_with(index + 1, Vec::new);
                    }
                    let spelling = names.spelling(&attribute.name)?;
                    self.by_element[index].push(Rule {
                        spelling,
                        tokenized,
                        default,
                    });
                }
            }
        }
        self.dtd = Some(dtd.clone());
        Ok(())
    }
}

impl Reader<'_> {
    #[inline]
    pub(super) fn start_tag(&mut self) -> Result<Event> {
        // `at` follows the parse, so that an error is located where it is met.
        self.parse_start_tag()
            .map_err(|error| self.locate(self.at, error))
    }

    #[inline]
    fn parse_start_tag(&mut self) -> Result<Event> {
        if self.open.is_empty() && std::mem::replace(&mut self.seen_root, true) {
            return Err(Error::malformed("the document has a second root element")
                .with_hint("Put one element around them all, or each in a file of its own."));
        }
        if self.open.len() == limits::DEPTH {
            return Err(Error::limit("the nesting of elements", limits::DEPTH));
        }
        self.tag += 1;
        self.attributes.clear();
        let (spelling, name_end) = self.names.scan(&self.window, self.at + 1)?;
        let end = match self.window.as_bytes().get(name_end) {
            Some(b'>') => name_end + 1,
            _ => self.parse_attributes(name_end)?,
        };
        let scope = self.names.scope();
        if self.dtd.is_some() {
            self.apply_rules(spelling)?;
        }
        if !self.attributes.is_empty() {
            self.resolve_attributes()?;
        }
        self.name = self.names.resolve(spelling, false)?;
        self.open.push(Open {
            spelling,
            name: self.name,
            scope,
        });
        self.at = end;
        Ok(Event::Start)
    }

    /// Reads from the end of the tag's name to the end of the tag, and returns that.
    fn parse_attributes(&mut self, mut end: usize) -> Result<usize> {
        self.scratch.clear();
        loop {
            let bytes = &self.window.as_bytes()[..self.limit];
            let start = skip_space(bytes, end);
            self.at = start;
            match bytes[start..] {
                [b'>', ..] | [b'/', b'>', ..] => {
                    self.end_pending = bytes[start] == b'/';
                    self.at = self.start;
                    return Ok(start + 1 + usize::from(self.end_pending));
                }
                [] => return Err(Error::malformed("the tag is not closed with \">\"")),
                _ if start == end => {
                    return Err(Error::malformed(
                        "a space, \">\" or \"/>\" is expected here",
                    ));
                }
                _ => {}
            }
            let (spelling, name_end) = self.names.scan(&self.window, start)?;
            let entry = &mut self.names.spellings[spelling as usize];
            if std::mem::replace(&mut entry.last_tag, self.tag) == self.tag {
                return Err(repeated(&entry.text));
            }
            let equals = skip_space(bytes, name_end);
            let open = skip_space(bytes, equals + 1);
            let (Some(b'='), Some(&quote @ (b'"' | b'\''))) = (bytes.get(equals), bytes.get(open))
            else {
                let name = &entry.text;
                return Err(Error::malformed(format!(
                    "attribute \"{name}\" has no quoted value"
                )));
            };
            let mut close = open + 1;
            let mut plain = true;
            loop {
                match bytes.get(close) {
                    Some(&byte) if byte == quote => break,
                    Some(b'<') => return Err(less_than_in_attribute()),
                    Some(&byte) => plain &= byte >= b' ' && byte != b'&',
                    None if self.limit < self.window.len() => return Err(less_than_in_attribute()),
                    None => return Err(Error::malformed("the attribute value is not closed")),
                }
                close += 1;
            }
            let mut value = Slice {
                start: open + 1,
                end: close,
                rewritten: false,
            };
            if !plain {
                let from = self.scratch.len();
                self.expander.attribute_value(
                    &mut self.scratch,
                    &self.window[open + 1..close],
                    self.dtd.as_deref(),
                    self.has_cr,
                    &mut Vec::new(),
                )?;
                value = Slice {
                    start: from,
                    end: self.scratch.len(),
                    rewritten: true,
                };
            }
            end = close + 1;
            self.attributes.push(RawAttribute {
                spelling,
                name: NameId::default(),
                value,
                start,
                end,
            });
        }
    }

    fn apply_rules(&mut self, element: u32) -> Result<()> {
        let Some(rules) = self.rules.by_element.get(element as usize) else {
            return Ok(());
        };
        if self.attributes.is_empty() {
            self.scratch.clear();
        }
        let append = |scratch: &mut String, value: &str| {
            scratch.push_str(value);
            Slice {
                start: scratch.len() - value.len(),
                end: scratch.len(),
                rewritten: true,
            }
        };
        for rule in rules {
            let given = self.names.spellings[rule.spelling as usize].last_tag == self.tag;
            if given && rule.tokenized {
                for attribute in self
                    .attributes
                    .iter_mut()
                    .filter(|a| a.spelling == rule.spelling)
                {
                    let value = attribute.value.of(&self.window, &self.scratch);
                    if value.contains(' ') {
                        let collapsed = collapse_spaces(value);
                        attribute.value = append(&mut self.scratch, &collapsed);
                    }
                }
            } else if let Some(default) = rule.default.as_ref().filter(|_| !given) {
                self.expander
                    .charge(1 + default.len().saturating_sub(FREE_DEFAULT_BYTES))?;
                self.attributes.push(RawAttribute {
                    spelling: rule.spelling,
                    name: NameId::default(),
                    value: append(&mut self.scratch, default),
                    start: self.start,
                    end: self.start,
                });
            }
        }
        Ok(())
    }

    /// Takes the namespace declarations out of the attributes, then names the rest.
    fn resolve_attributes(&mut self) -> Result<()> {
        let scope = self.names.scope();
        for attribute in &self.attributes {
            if let Some(prefix) = self.names.spellings[attribute.spelling as usize].declares {
                self.names
                    .declare(prefix, attribute.value.of(&self.window, &self.scratch))?;
            }
        }
        if self.names.scope() > scope {
            self.attributes
                .retain(|a| self.names.spellings[a.spelling as usize].declares.is_none());
        }
        for attribute in &mut self.attributes {
            attribute.name = self.names.resolve(attribute.spelling, true)?;
            if !self.names.claim(attribute.name, self.tag) {
                return Err(repeated(self.names.get(attribute.name).qualified()));
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn end_tag(&mut self) -> Result<Event> {
        let floor = self.frames.last().map_or(0, |frame| frame.depth);
        if let Some(open) = self.open.last().filter(|_| self.open.len() > floor) {
            let expected = self.names.spellings[open.spelling as usize].text.as_bytes();
            let bytes = self.window.as_bytes();
            if bytes[self.at + 2..].starts_with(expected) {
                let end = skip_space(bytes, self.at + 2 + expected.len());
                if bytes.get(end) == Some(&b'>') {
                    self.at = end + 1;
                    return Ok(self.close());
                }
            }
        }
        Err(self.wrong_end_tag(floor))
    }

    #[cold]
    fn wrong_end_tag(&self, floor: usize) -> Error {
        let found = leading_token(&self.window[self.at + 2..]);
        let expected = self.open[floor..]
            .last()
            .map(|open| self.names.get(open.name).qualified());
        let message = match expected {
            None => format!("end tag \"{found}\" has no start tag"),
            Some(expected) if expected == found => {
                format!("end tag \"{found}\" is not closed with \">\"")
            }
            Some(expected) => {
                format!("end tag \"{found}\" does not match start tag \"{expected}\"")
            }
        };
        self.fault(self.at, message)
    }

    #[inline]
    pub(super) fn close(&mut self) -> Event {
        if let Some(open) = self.open.pop() {
            self.name = open.name;
            self.names.leave(open.scope);
        }
        Event::End
    }
}

fn repeated(attribute: &str) -> Error {
    Error::malformed(format!("attribute \"{attribute}\" is given twice"))
}
