//! The XPath that selects rows and columns: what can be decided at a start tag.

use std::fmt;

use vdb_model::{Error, Result, SqlState};
use vdb_xml::{Name, is_name_char, is_ncname};

/// More steps than any document's depth needs would only cost time.
const MAX_STEPS: usize = vdb_xml::limits::DEPTH;

/// Which namespaces a name matches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Space {
    /// Written without a prefix: an element in any namespace, or an attribute in none.
    Unstated,
    /// `p:name`, where the document must use the same prefix.
    Prefix(String),
    /// `Q{uri}name`.
    Uri(String),
}

/// A name, or `*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameTest {
    pub space: Space,
    pub local: Option<String>,
}

impl NameTest {
    pub(crate) fn accepts(&self, local: &str, prefix: &str, namespace: &str) -> bool {
        self.local.as_ref().is_none_or(|wanted| wanted == local)
            && match &self.space {
                Space::Unstated => true,
                Space::Prefix(wanted) => wanted == prefix,
                Space::Uri(wanted) => wanted == namespace,
            }
    }

    pub(crate) fn accepts_element(&self, name: &Name) -> bool {
        self.accepts(name.local(), name.prefix(), name.namespace())
    }

    pub(crate) fn accepts_attribute(&self, name: &Name) -> bool {
        self.accepts_element(name) && (self.space != Space::Unstated || name.namespace().is_empty())
    }
}

impl fmt::Display for NameTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.space {
            Space::Unstated => {}
            Space::Prefix(prefix) => write!(f, "{prefix}:")?,
            // A closing brace is doubled, as XPath has no way to write one.
            Space::Uri(uri) => write!(f, "Q{{{}}}", uri.replace('}', "}}"))?,
        }
        f.write_str(self.local.as_deref().unwrap_or("*"))
    }
}

/// Where a step looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    Child,
    Descendant,
    DescendantOrSelf,
}

/// A step to elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub axis: Axis,
    pub name: NameTest,
    /// `[@name='value']`, or `[@name]`.
    pub attributes: Vec<(NameTest, Option<String>)>,
    /// `[n]`, which comes last.
    pub position: Option<u32>,
}

/// What a path takes from the elements that it reaches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Take {
    /// All the text inside.
    Element,
    /// `text()`: the text directly inside.
    OwnText,
    Attribute(NameTest),
}

/// A path without `|`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    /// The number of leading `..` steps, after which only an attribute can come.
    pub up: usize,
    pub steps: Vec<Step>,
    pub take: Take,
}

/// Where a path starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    /// At the document; a path without a leading slash may start at any depth.
    Document,
    Row,
}

impl Path {
    /// `//name`, in any namespace.
    pub fn anywhere(local: &str) -> Self {
        let name = NameTest {
            space: Space::Unstated,
            local: Some(local.to_owned()),
        };
        let step = Step {
            axis: Axis::Descendant,
            name,
            attributes: Vec::new(),
            position: None,
        };
        Self {
            up: 0,
            steps: vec![step],
            take: Take::Element,
        }
    }

    /// Parses paths joined by `|`.
    pub(crate) fn parse_union(text: &str, start: Start) -> Result<Vec<Self>> {
        let mut parser = Parser { rest: text };
        let mut paths = Vec::new();
        while let Some(path) = parser.path(start) {
            paths.push(path);
            if parser.rest.trim().is_empty() {
                return Ok(paths);
            }
            if !parser.eat("|") {
                break;
            }
        }
        let hint = match start {
            Start::Document => {
                "A table's path selects elements, as in /a/b, //b or /a/b[@kind='x']."
            }
            Start::Row => {
                "A column's path is relative to its row, as in a/b, @id, a[2]/@id, \
                 field[@name='id'], text(), . or ../@id."
            }
        };
        Err(Error::new(
            SqlState::INVALID_PARAMETER,
            format!("unsupported path \"{text}\""),
        )
        .with_detail(match parser.rest.trim() {
            "" => "It cannot end there.".to_owned(),
            rest => format!("It cannot go on with \"{rest}\"."),
        })
        .with_hint(hint))
    }
}

struct Parser<'t> {
    rest: &'t str,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(token);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn path(&mut self, start: Start) -> Option<Path> {
        let mut path = Path {
            up: 0,
            steps: Vec::new(),
            take: Take::Element,
        };
        let mut axis = Axis::Child;
        if start == Start::Document {
            if self.eat("//") || !self.eat("/") {
                axis = Axis::Descendant;
            } else if self.rest.trim().is_empty() || self.rest.trim_start().starts_with('|') {
                return Some(path);
            }
        }
        while path.steps.len() < MAX_STEPS {
            let at_value = start == Start::Row && axis == Axis::Child;
            if at_value && self.eat("@") {
                path.take = Take::Attribute(self.name().filter(|name| name.local.is_some())?);
                return Some(path);
            } else if at_value && path.steps.is_empty() && self.eat("..") {
                path.up += 1;
            } else if path.up > 0 {
                return None;
            } else if at_value && self.eat("text()") {
                path.take = Take::OwnText;
                return Some(path);
            } else if !(at_value && self.eat(".")) {
                path.steps.push(self.step(axis)?);
            }
            axis = if self.eat("//") {
                Axis::Descendant
            } else if self.eat("/") {
                Axis::Child
            } else {
                return (path.up == 0).then_some(path);
            };
        }
        None
    }

    fn step(&mut self, mut axis: Axis) -> Option<Step> {
        if axis == Axis::Child && self.eat("descendant-or-self::") {
            axis = Axis::DescendantOrSelf;
        }
        let mut step = Step {
            axis,
            name: self.name()?,
            attributes: Vec::new(),
            position: None,
        };
        while step.position.is_none() && axis != Axis::DescendantOrSelf && self.eat("[") {
            if self.rest.trim_start().starts_with('@') {
                while self.eat("@") {
                    let name = self.name()?;
                    let value = if self.eat("=") {
                        Some(self.literal()?)
                    } else {
                        None
                    };
                    step.attributes.push((name, value));
                    self.eat("and ");
                }
            } else {
                let (number, _) = self.rest.split_once(']')?;
                step.position = Some(number.trim().parse().ok()?);
                self.rest = &self.rest[number.len()..];
            }
            self.eat("]").then_some(())?;
        }
        Some(step)
    }

    fn literal(&mut self) -> Option<String> {
        let quote = ['\'', '"']
            .into_iter()
            .find(|quote| self.eat(quote.encode_utf8(&mut [0; 4])))?;
        self.until(quote)
    }

    /// Reads up to `close`, which stands for itself where it is doubled.
    fn until(&mut self, close: char) -> Option<String> {
        let mut text = String::new();
        loop {
            let (part, rest) = self.rest.split_once(close)?;
            text.push_str(part);
            self.rest = rest.strip_prefix(close).unwrap_or(rest);
            if self.rest.len() == rest.len() {
                return Some(text);
            }
            text.push(close);
        }
    }

    fn name(&mut self) -> Option<NameTest> {
        let mut space = Space::Unstated;
        if self.eat("Q{") {
            space = Space::Uri(self.until('}')?);
        } else {
            self.eat("*:");
        }
        if self.eat("*") {
            return Some(NameTest { space, local: None });
        }
        let rest = self.rest.trim_start();
        let (mut local, rest) =
            rest.split_at(rest.find(|c| !is_name_char(c)).unwrap_or(rest.len()));
        if let Some((prefix, after)) = local.split_once(':') {
            (space, local) = (Space::Prefix(prefix.to_owned()), after);
        }
        is_ncname(local).then(|| {
            self.rest = rest;
            NameTest {
                space,
                local: Some(local.to_owned()),
            }
        })
    }
}
