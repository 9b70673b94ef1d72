//! Turns the changes in an [`Outline`] into splices, laid out like the text around them.

use std::ops::Range;

use vdb_model::{Error, Result};
use vdb_xml::escape_text;
use vdb_xml::{declaration_name, write_attribute};

use super::outline::{Element, ElementId, Origin, Outline, Text};
use crate::text::{Splice, change_attribute, end_of_attributes};

const DEFAULT_INDENT: &str = "  ";

/// A splice, and what it does to the elements' numbers.
pub(super) struct Edit {
    pub splice: Splice,
    /// Positions among all elements. New ones go at its start.
    pub removed: Range<usize>,
    pub added: Vec<u32>,
}

impl From<Splice> for Edit {
    fn from(splice: Splice) -> Self {
        Self {
            splice,
            removed: 0..0,
            added: Vec::new(),
        }
    }
}

fn replace(range: Range<usize>, text: String) -> Edit {
    Splice { range, text }.into()
}

/// How new elements are set out: what precedes one, and what each level adds to that.
#[derive(Clone, Copy)]
struct Style<'t> {
    lead: &'t str,
    indent: Option<&'t str>,
}

struct Renderer<'r> {
    outline: &'r Outline,
    text: &'r str,
    edits: Vec<Edit>,
}

/// The edits to `text`, in order and without overlaps.
pub(super) fn edits(outline: &Outline, text: &str) -> Result<Vec<Edit>> {
    let mut renderer = Renderer {
        outline,
        text,
        edits: Vec::new(),
    };
    for element in &outline.elements {
        let Some(origin) = &element.origin else {
            continue;
        };
        let is_new = |&child: &ElementId| outline.elements[child].origin.is_none();
        let changed = element.removed
            || element.text.is_some()
            || element.attributes.iter().any(|attribute| attribute.changed)
            || element.children.iter().any(is_new);
        if changed && origin.in_entity {
            return Err(from_entity(element));
        } else if element.removed {
            let range = origin.open.start - renderer.lead(origin).len()..origin.close.end;
            renderer.edits.push(Edit {
                removed: origin.ordinals.clone(),
                ..replace(range, String::new())
            });
        } else if changed {
            renderer.attributes(element, origin);
            renderer.content(element, origin)?;
        }
    }
    let mut edits = renderer.edits;
    edits.sort_by_key(|edit| (edit.splice.range.start, edit.splice.range.end));
    // What lies in a part that is replaced goes with it.
    let mut done = 0;
    edits.retain_mut(|edit| {
        let range = &mut edit.splice.range;
        // A removal begins with the blanks before the element, which may be in replaced text.
        let outside = range.start >= done || range.end > done;
        (range.start, done) = (range.start.max(done), done.max(range.end));
        outside
    });
    Ok(edits)
}

fn from_entity(element: &Element) -> Error {
    Error::unsupported(format!(
        "cannot write at element \"{}\", which comes from an entity",
        element.name.local
    ))
    .with_hint("Change the entity's own text, or replace the document through _documents.")
}

impl<'r> Renderer<'r> {
    /// The line break and indentation before an element, if it starts its line.
    fn lead(&self, origin: &Origin) -> &'r str {
        let before = &self.text[..origin.open.start];
        let Some(before_break) = before.trim_end_matches([' ', '\t']).strip_suffix('\n') else {
            return "";
        };
        &before[before_break
            .strip_suffix('\r')
            .unwrap_or(before_break)
            .len()..]
    }

    fn attributes(&mut self, element: &Element, origin: &Origin) {
        let mut added = String::new();
        for (prefix, uri) in &element.declarations {
            write_attribute(&mut added, &declaration_name(prefix), uri);
        }
        for attribute in element
            .attributes
            .iter()
            .filter(|attribute| attribute.changed)
        {
            if !attribute.span.is_empty() {
                self.edits.push(
                    change_attribute(
                        self.text,
                        attribute.span.clone(),
                        attribute.value.as_deref(),
                    )
                    .into(),
                );
            } else if let Some(value) = &attribute.value {
                write_attribute(&mut added, &attribute.name.qualified(), value);
            }
        }
        if !added.is_empty() {
            let at = end_of_attributes(self.text, &origin.open);
            self.edits.push(replace(at..at, added));
        }
    }

    fn content(&mut self, element: &Element, origin: &Origin) -> Result<()> {
        let first = self.edits.len();
        if let Some(text) = &element.text {
            self.own_text(text, origin);
        }
        self.new_children(element, origin)?;
        if origin.close.is_empty() {
            // `<a/>` has no inside, so all that goes there is joined into one edit of its end.
            let mut whole = replace(origin.open.end - 2..origin.open.end, ">".into());
            for edit in self.edits.drain(first..) {
                whole.splice.text += &edit.splice.text;
                whole.added.extend(edit.added);
            }
            if whole.splice.text.len() > 1 {
                whole.splice.text += &format!("</{}>", element.name.qualified());
                self.edits.push(Edit {
                    removed: origin.ordinals.end..origin.ordinals.end,
                    ..whole
                });
            }
        }
        Ok(())
    }

    fn own_text(&mut self, text: &Text, origin: &Origin) {
        let (value, mut places, mut removed) = match text {
            Text::Own(value) => (value, origin.texts.clone(), 0..0),
            Text::Whole(value) => {
                let starts = [origin.open.end]
                    .into_iter()
                    .chain(origin.asides.iter().map(|aside| aside.end));
                let ends = origin
                    .asides
                    .iter()
                    .map(|aside| aside.start)
                    .chain([origin.close.start]);
                let gaps = starts
                    .zip(ends)
                    .map(|(start, end)| start..end)
                    .filter(|gap| !gap.is_empty());
                (
                    value,
                    gaps.collect(),
                    origin.ordinals.start + 1..origin.ordinals.end,
                )
            }
        };
        if places.is_empty() {
            places.push(origin.open.end..origin.open.end);
        }
        let old = &self.text[places[0].clone()];
        let mut written = String::new();
        // A value that was a CDATA section stays one where that needs no escape.
        if old.starts_with("<![CDATA[")
            && value.is_ascii()
            && !value.contains("]]>")
            && !value.contains('\r')
        {
            written.extend(["<![CDATA[", value, "]]>"]);
        } else {
            escape_text(&mut written, value);
            if self.lead(origin).starts_with('\r') {
                written = written.replace('\n', "\r\n");
            }
        }
        for place in places {
            let edit = replace(place, std::mem::take(&mut written));
            self.edits.push(Edit {
                removed: std::mem::take(&mut removed),
                ..edit
            });
        }
    }

    fn new_children(&mut self, element: &Element, origin: &Origin) -> Result<()> {
        let elements = &self.outline.elements;
        let old = |&child: &ElementId| Some((&elements[child], elements[child].origin.as_ref()?));
        let is_root = origin.ordinals.start == 0;
        let own_lead = Some(self.lead(origin))
            .filter(|lead| !lead.is_empty() || !is_root)
            .unwrap_or("\n");
        let beside_text = !origin.texts.is_empty() || element.text.is_some();
        let first_child = element.children.iter().find_map(old);
        let fresh_lead = if own_lead.is_empty() || beside_text {
            String::new()
        } else {
            format!("{own_lead}{DEFAULT_INDENT}")
        };
        let end_of_content = self.text[..origin.close.start].trim_ascii_end().len();
        let mut previous = None;
        let mut last_added = None;
        for child in &element.children {
            if let Some(sibling) = old(child) {
                previous = Some(sibling);
                continue;
            } else if elements[*child].removed {
                continue;
            }
            let (at, ordinal) = match previous {
                Some((sibling, place)) if place.in_entity => return Err(from_entity(sibling)),
                // After the last child, a comment on its line stays on its line.
                Some((_, place)) if place.ordinals.end == origin.ordinals.end && !beside_text => {
                    (end_of_content, place.ordinals.end)
                }
                Some((_, place)) => (place.close.end, place.ordinals.end),
                None if origin.has_children() => (origin.open.end, origin.ordinals.start + 1),
                None if beside_text => (origin.close.start, origin.ordinals.end),
                None => (end_of_content, origin.ordinals.end),
            };
            let lead = previous
                .or(first_child)
                .map_or(fresh_lead.as_str(), |(_, place)| self.lead(place));
            let on_one_line = previous.is_some_and(|(sibling, place)| {
                sibling.name.local == elements[*child].name.local
                    && place.has_children()
                    && !self.text[place.open.end..place.close.start].contains('\n')
            });
            let indent = lead
                .strip_prefix(own_lead)
                .filter(|_| !own_lead.is_empty())
                .unwrap_or(DEFAULT_INDENT);
            let mut edit = Edit {
                removed: ordinal..ordinal,
                ..replace(at..at, lead.to_owned())
            };
            let style = Style {
                lead,
                indent: (!lead.is_empty() && !on_one_line).then_some(indent),
            };
            self.write_new(*child, style, &mut edit);
            last_added = Some(self.edits.len());
            self.edits.push(edit);
        }
        let end_tag_has_a_line = self.text[end_of_content..origin.close.start].contains('\n');
        if let Some(last) = last_added
            .filter(|_| first_child.is_none() && !fresh_lead.is_empty() && !end_tag_has_a_line)
        {
            self.edits[last].splice.text += own_lead;
        }
        Ok(())
    }

    fn write_new(&self, id: ElementId, style: Style<'_>, edit: &mut Edit) {
        let element = &self.outline.elements[id];
        let name = element.name.qualified();
        edit.added.push(element.number);
        let out = &mut edit.splice.text;
        out.extend(["<", &name]);
        for (prefix, uri) in &element.declarations {
            write_attribute(out, &declaration_name(prefix), uri);
        }
        for attribute in &element.attributes {
            if let Some(value) = &attribute.value {
                write_attribute(out, &attribute.name.qualified(), value);
            }
        }
        let children: Vec<_> = element
            .children
            .iter()
            .filter(|&&child| !self.outline.elements[child].removed)
            .collect();
        let text = element
            .text
            .as_ref()
            .map_or("", |(Text::Whole(text) | Text::Own(text))| text);
        if text.is_empty() && children.is_empty() {
            return out.push_str("/>");
        }
        out.push('>');
        escape_text(out, text);
        let indent = style.indent.filter(|_| text.is_empty());
        let lead = indent.map_or(String::new(), |indent| format!("{}{indent}", style.lead));
        for &child in children {
            edit.splice.text += &lead;
            self.write_new(
                child,
                Style {
                    lead: &lead,
                    indent,
                },
                edit,
            );
        }
        edit.splice.text.extend([
            if indent.is_some() { style.lead } else { "" },
            "</",
            &name,
            ">",
        ]);
    }
}
