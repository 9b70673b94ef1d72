//! A DTD and its rules, checked against each other, with names resolved to positions.

use foldhash::HashMap;
use vdb_model::{Error, Result, SqlState};
use vdb_xml::dtd::{self, Content, Dtd, Occurs, Particle, Term};

use crate::arrange::{Model, Part};
use crate::rule::Rule;

pub(crate) struct Grammar<'a> {
    pub(crate) dtd: &'a Dtd,
    pub(crate) elements: Vec<Element<'a>>,
    pub(crate) rules: Vec<Binding<'a>>,
    pub(crate) root: Child,
}

pub(crate) struct Element<'a> {
    pub(crate) name: &'a str,
    /// The name in lower case, as scopes have it.
    pub(crate) key: String,
    pub(crate) has_text: bool,
    pub(crate) attributes: Vec<Attribute<'a>>,
    /// Each kind of child once. `model` refers to them by position.
    pub(crate) children: Vec<Child>,
    pub(crate) model: Model,
    /// The elements reached from this one without a rule, which share its scope; itself first.
    pub(crate) same_scope: Vec<usize>,
    /// The rules of those elements.
    pub(crate) rules: Vec<usize>,
}

pub(crate) struct Attribute<'a> {
    pub(crate) declared: &'a dtd::Attribute,
    pub(crate) key: String,
    pub(crate) rule: Option<usize>,
}

#[derive(Clone, Copy)]
pub(crate) struct Child {
    pub(crate) element: usize,
    pub(crate) rule: Option<usize>,
    /// Whether it leads back to its parent with no rule on the way, and so would never end.
    pub(crate) endless: bool,
}

/// A rule and what it makes.
pub(crate) struct Binding<'a> {
    pub(crate) name: &'a str,
    pub(crate) rule: Rule<'a>,
    /// The element that a row makes, unless it makes an XML attribute.
    pub(crate) element: Option<usize>,
    /// The key of the text element or XML attribute that it makes.
    pub(crate) text_key: Option<String>,
}

pub(crate) fn invalid(message: String) -> Error {
    Error::new(SqlState::INVALID_PARAMETER, message)
}

impl<'a> Grammar<'a> {
    pub(crate) fn new(dtd: &'a Dtd, rules: &[(&'a str, &'a str)]) -> Result<Self> {
        let declared: Vec<_> = dtd
            .elements()
            .iter()
            .filter_map(|e| Some((e, e.content.as_ref()?)))
            .collect();
        let positions: HashMap<_, _> = declared
            .iter()
            .enumerate()
            .map(|(at, (e, _))| (e.name.as_str(), at))
            .collect();
        let Some((first, _)) = declared.first() else {
            return Err(invalid("the DTD declares no element".into())
                .with_hint("Pass the text of the DTD, not a file name."));
        };
        let root = dtd.root.as_deref().unwrap_or(&first.name);
        let mut grammar = Self {
            dtd,
            elements: Vec::new(),
            rules: Vec::new(),
            root: child(&positions, root)?,
        };
        for (element, content) in &declared {
            let any_order = |names: &mut dyn Iterator<Item = &str>| Particle {
                term: Term::Sequence(
                    names
                        .map(|name| Particle {
                            term: Term::Name(name.into()),
                            occurs: Occurs::ZeroOrMore,
                        })
                        .collect(),
                ),
                occurs: Occurs::Once,
            };
            let ruled = rules
                .iter()
                .filter_map(|(name, _)| name.strip_prefix(&element.name)?.strip_prefix('/'));
            let particle = match content {
                Content::Empty => any_order(&mut std::iter::empty()),
                Content::Any => any_order(&mut ruled.filter(|name| positions.contains_key(name))),
                Content::Mixed(names) => any_order(&mut names.iter().map(String::as_str)),
                Content::Children(particle) => particle.clone(),
            };
            let mut children = Vec::new();
            let model = compile(&particle, &positions, &mut children)?;
            let attribute = |declared: &'a dtd::Attribute| Attribute {
                declared,
                key: declared.name.to_lowercase(),
                rule: None,
            };
            grammar.elements.push(Element {
                name: &element.name,
                key: element.name.to_lowercase(),
                has_text: matches!(content, Content::Any | Content::Mixed(_)),
                attributes: element.attributes.iter().map(attribute).collect(),
                children,
                model,
                same_scope: Vec::new(),
                rules: Vec::new(),
            });
        }
        for &(name, sql) in rules {
            grammar.bind(name, sql, &positions)?;
        }
        grammar.follow_children_without_rules();
        Ok(grammar)
    }

    fn bind(
        &mut self,
        name: &'a str,
        sql: &'a str,
        positions: &HashMap<&str, usize>,
    ) -> Result<()> {
        let rule = Rule::new(sql)
            .map_err(|why| invalid(format!("rule \"{name}\" is not a query: {why}")))?;
        let unknown = |why: String| invalid(format!("rule \"{name}\" does not fit the DTD: {why}"));
        let Some((parent, target)) = name.split_once('/') else {
            return Err(unknown("its name has no \"/\"".into())
                .with_hint("Name a rule \"parent/child\" or \"element/@attribute\"."));
        };
        let (number, position) = (Some(self.rules.len()), positions.get(target).copied());
        let text_key = position
            .map(|at| &self.elements[at])
            .filter(|e| e.has_text)
            .map(|e| e.key.clone());
        if parent.is_empty() && position == Some(self.root.element) {
            self.root.rule = number;
            self.rules.push(Binding {
                name,
                rule,
                element: position,
                text_key,
            });
            return Ok(());
        }
        let &at = positions
            .get(parent)
            .ok_or_else(|| unknown(format!("there is no element \"{parent}\"")))?;
        let parent = &mut self.elements[at];
        let attribute_name = target.strip_prefix('@').unwrap_or(target);
        if let Some(child) = parent
            .children
            .iter_mut()
            .find(|child| Some(child.element) == position)
        {
            child.rule = number;
            self.rules.push(Binding {
                name,
                rule,
                element: position,
                text_key,
            });
        } else if let Some(attribute) = parent
            .attributes
            .iter_mut()
            .find(|a| a.declared.name == attribute_name)
        {
            attribute.rule = number;
            self.rules.push(Binding {
                name,
                rule,
                element: None,
                text_key: Some(attribute.key.clone()),
            });
        } else {
            let parent = &self.elements[at];
            let children = parent
                .children
                .iter()
                .map(|child| self.elements[child.element].name.to_owned());
            let valid: Vec<_> = children
                .chain(
                    parent
                        .attributes
                        .iter()
                        .map(|a| format!("@{}", a.declared.name)),
                )
                .collect();
            let hint = if valid.is_empty() {
                "It has no children or attributes.".into()
            } else {
                format!("It has: {}.", valid.join(", "))
            };
            return Err(unknown(format!("\"{}\" has no \"{target}\"", parent.name)).with_hint(hint));
        }
        Ok(())
    }

    fn follow_children_without_rules(&mut self) {
        let count = self.elements.len();
        let reach = |elements: &[Element], start: usize| {
            let (mut reached, mut seen, mut next) = (vec![start], vec![false; count], 0);
            seen[start] = true;
            while let Some(&at) = reached.get(next) {
                let children = elements[at]
                    .children
                    .iter()
                    .filter(|child| child.rule.is_none() && !child.endless);
                reached.extend(
                    children
                        .map(|child| child.element)
                        .filter(|&e| !std::mem::replace(&mut seen[e], true)),
                );
                next += 1;
            }
            reached
        };
        let reached: Vec<_> = (0..count).map(|at| reach(&self.elements, at)).collect();
        for at in 0..count {
            let own_rules = |e: &Element| -> Vec<usize> {
                e.children
                    .iter()
                    .filter_map(|c| c.rule)
                    .chain(e.attributes.iter().filter_map(|a| a.rule))
                    .collect()
            };
            self.elements[at].rules = reached[at]
                .iter()
                .flat_map(|&e| own_rules(&self.elements[e]))
                .collect();
            for child in &mut self.elements[at].children {
                child.endless = child.rule.is_none() && reached[child.element].contains(&at);
            }
        }
        for at in 0..count {
            self.elements[at].same_scope = reach(&self.elements, at);
        }
    }
}

fn child(positions: &HashMap<&str, usize>, name: &str) -> Result<Child> {
    let undeclared = || {
        invalid(format!(
            "the DTD uses element \"{name}\" but does not declare it"
        ))
        .with_hint(format!("For text, add <!ELEMENT {name} (#PCDATA)>."))
    };
    Ok(Child {
        element: *positions.get(name).ok_or_else(undeclared)?,
        rule: None,
        endless: false,
    })
}

fn compile(
    particle: &Particle,
    positions: &HashMap<&str, usize>,
    children: &mut Vec<Child>,
) -> Result<Model> {
    let mut all = |parts: &[Particle]| {
        parts
            .iter()
            .map(|part| compile(part, positions, children))
            .collect::<Result<_>>()
    };
    let part = match &particle.term {
        Term::Sequence(parts) => Part::Sequence(all(parts)?),
        Term::Choice(parts) => Part::Choice(all(parts)?),
        Term::Name(name) => {
            let child = child(positions, name)?;
            Part::Child(
                children
                    .iter()
                    .position(|known| known.element == child.element)
                    .unwrap_or_else(|| {
                        children.push(child);
                        children.len() - 1
                    }),
            )
        }
    };
    Ok(Model::new(part, particle.occurs))
}
