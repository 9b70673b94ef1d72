//! Rows of an XML reply. Names are compared without their prefixes.

use std::ops::Range;

use vdb_model::{Result, Type};
use vdb_xml::{Event, NameId, Neighbours, Reader, trim_space};

use crate::path::{Path, Step};
use crate::reply::{Found, Layout, Visit, malformed, no_rows_at};

/// An element or an attribute. Its descendants follow it, up to `end`.
struct Node {
    name: Option<NameId>,
    is_attribute: bool,
    end: usize,
    text: Range<usize>,
}

/// Node 0 is the document.
struct Tree<'a> {
    reader: Reader<'a>,
    nodes: Vec<Node>,
    element_text: String,
    attribute_text: String,
}

impl<'a> Tree<'a> {
    fn parse(body: &'a [u8]) -> vdb_xml::Result<Self> {
        let mut reader = Reader::new(body, std::path::Path::new(""), Neighbours::default())?;
        let mut nodes = vec![Node {
            name: None,
            is_attribute: false,
            end: 0,
            text: 0..0,
        }];
        let (mut element_text, mut attribute_text, mut open) =
            (String::new(), String::new(), vec![0]);
        while let Some(&innermost) = open.last() {
            match reader.read()? {
                Event::Start => {
                    open.push(nodes.len());
                    let text = element_text.len()..element_text.len();
                    nodes.push(Node {
                        name: Some(reader.name_id()),
                        is_attribute: false,
                        end: 0,
                        text,
                    });
                    for attribute in reader.attributes() {
                        let text =
                            attribute_text.len()..attribute_text.len() + attribute.value.len();
                        attribute_text.push_str(attribute.value);
                        nodes.push(Node {
                            name: Some(attribute.name),
                            is_attribute: true,
                            end: nodes.len() + 1,
                            text,
                        });
                    }
                }
                Event::Text => element_text.push_str(reader.text()),
                Event::End | Event::Eof => {
                    (nodes[innermost].end, nodes[innermost].text.end) =
                        (nodes.len(), element_text.len());
                    open.pop();
                }
                Event::Comment | Event::Instruction => {}
            }
        }
        Ok(Self {
            reader,
            nodes,
            element_text,
            attribute_text,
        })
    }

    fn text(&self, at: usize) -> &str {
        let node = &self.nodes[at];
        &(if node.is_attribute {
            &self.attribute_text
        } else {
            &self.element_text
        })[node.text.clone()]
    }

    /// The nodes in `parent` that a name, `@name` or `*` selects.
    fn named(&self, parent: usize, test: &str, at_any_depth: bool) -> Vec<usize> {
        if matches!(test, "" | "text()") {
            return vec![parent];
        }
        let name = test.rsplit(['@', ':']).next().unwrap_or(test);
        let inside = |at: usize| (at < self.nodes[parent].end).then_some(at);
        let next = |&at: &usize| {
            inside(if at_any_depth {
                at + 1
            } else {
                self.nodes[at].end
            })
        };
        let selected = |&at: &usize| {
            let node = &self.nodes[at];
            node.is_attribute == test.starts_with('@')
                && node.name.is_some_and(|id| {
                    name == "*" || self.reader.name_of(id).local().eq_ignore_ascii_case(name)
                })
        };
        std::iter::successors(inside(parent + 1), next)
            .filter(selected)
            .collect()
    }

    fn follow(&self, start: usize, steps: &[Step]) -> Vec<usize> {
        steps.iter().fold(vec![start], |reached, step| {
            let mut next: Vec<_> = reached
                .into_iter()
                .flat_map(|parent| self.step(parent, step))
                .collect();
            next.sort_unstable();
            next.dedup();
            next
        })
    }

    fn step(&self, parent: usize, step: &Step) -> Vec<usize> {
        let mut nodes = self.named(parent, step.name, step.at_any_depth);
        for condition in &step.conditions {
            if let Ok(position) = condition.parse::<usize>() {
                nodes = nodes
                    .get(position.wrapping_sub(1))
                    .copied()
                    .into_iter()
                    .collect();
                continue;
            }
            let (name, wanted) = condition
                .split_once('=')
                .map_or((*condition, None), |(name, text)| {
                    (name.trim(), Some(text.trim()))
                });
            let holds = |&at: &usize| {
                wanted.is_none_or(|text| self.text(at) == text.trim_matches(['\'', '"']))
            };
            nodes.retain(|&node| self.named(node, name, false).iter().any(holds));
        }
        nodes
    }
}

/// Refuses the parts of XPath that are not evaluated here, which would otherwise select nothing.
fn steps(path: &Path) -> Result<Vec<Step<'_>>> {
    let is_test = |test: &str| {
        matches!(test, "" | "*" | "text()")
            || (vdb_xml::is_name(test.trim_start_matches('@')) && !test.contains("::"))
    };
    let is_literal = |text: &str| {
        text.starts_with(['\'', '"'])
            && text.matches(&text[..1]).count() == 2
            && text.ends_with(&text[..1])
    };
    let is_condition = |condition: &&str| match condition.split_once('=') {
        Some((name, text)) => is_test(name.trim()) && is_literal(text.trim()),
        None => is_test(condition) || condition.parse::<usize>().is_ok(),
    };
    let steps = path.steps('/')?;
    if steps
        .iter()
        .all(|step| is_test(step.name) && step.conditions.iter().all(is_condition))
    {
        return Ok(steps);
    }
    Err(path.invalid(
        "in XML, a step is a name, @name or *, with conditions such as [2] and [@kind='a']",
    ))
}

pub(crate) fn read(body: &[u8], layout: &Layout, visit: Visit) -> Result<Option<String>> {
    let tree = Tree::parse(body)
        .map_err(|cause| malformed(format!("the reply is not valid XML: {cause}")))?;
    if !tree.named(0, "html", false).is_empty()
        && layout
            .rows
            .as_ref()
            .is_none_or(|path| !path.text.starts_with("/html"))
    {
        return Err(malformed("the reply is an HTML page".into())
            .with_hint("Check the URL, the template and the token."));
    }
    // A path that does not start with "/" starts at the root element.
    let origin = |path: &Path| usize::from(!path.text.starts_with('/'));
    let default = Path::new("*");
    let path = layout.rows.as_ref().unwrap_or(&default);
    let row_steps = steps(path)?;
    let rows = tree.follow(origin(path), &row_steps);
    // No rows is an answer, but a list that is not there is a reply of another kind.
    if !path.optional
        && tree
            .follow(
                origin(path),
                &row_steps[..row_steps.len().saturating_sub(1)],
            )
            .is_empty()
    {
        return Err(no_rows_at(path));
    }
    let paths = layout
        .fields
        .iter()
        .map(|field| field.path.as_ref().map(steps).transpose());
    let paths = paths.collect::<Result<Vec<_>>>()?;
    for row in rows {
        let values = layout.fields.iter().zip(&paths).map(|(field, steps)| {
            let nodes = match steps {
                Some(steps) => tree.follow(row, steps),
                None => Some(tree.named(row, &field.name, false))
                    .filter(|elements| !elements.is_empty())
                    .unwrap_or_else(|| tree.named(row, &format!("@{}", field.name), false)),
            };
            if nodes.is_empty() {
                return Ok(Found::Absent);
            }
            let keeps_space =
                field.ty.base().is_text() || matches!(field.ty.base(), Type::Array(_));
            let text = |at: usize| {
                Some(
                    if keeps_space {
                        tree.text(at)
                    } else {
                        trim_space(tree.text(at))
                    }
                    .to_owned(),
                )
            };
            field.value(nodes.into_iter().map(text).collect())
        });
        visit(values.collect::<Result<_>>()?)?;
    }
    let Some(path) = &layout.next else {
        return Ok(None);
    };
    Ok(tree
        .follow(origin(path), &steps(path)?)
        .first()
        .map(|&at| trim_space(tree.text(at)).to_owned()))
}
