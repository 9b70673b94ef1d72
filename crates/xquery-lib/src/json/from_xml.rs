//! `fn:xml-to-json`.

use foldhash::HashSet;
use vdb_xdm::{
    Atomic, AtomicType, Error, Node, NodeKind, Result, Sequence, err, limits, names, ns,
};

use super::push_char;
use super::reader::next_code;
use crate::arguments::{Call, one};
use crate::output::JsonLayout;

pub(super) fn xml_to_json(call: &mut Call<'_>) -> Result<Sequence> {
    let indent = call.options(1).flag("indent")?.unwrap_or(false);
    let Some(node) = call.node(0) else {
        return Ok(Sequence::empty());
    };
    let mut json = JsonLayout::new(indent);
    match node.kind() {
        NodeKind::Document => match &content(node)?[..] {
            [root] => write(root, &mut json)?,
            _ => return Err(invalid("the document must have one element")),
        },
        _ => write(node, &mut json)?,
    }
    one(json.out)
}

fn invalid(reason: &str) -> Error {
    err!(FOJS0006, "the XML does not represent JSON: {reason}")
}

/// The children of a node that may hold no text.
fn content(node: &Node) -> Result<Vec<Node>> {
    if node
        .children()
        .any(|child| child.kind() == NodeKind::Text && !names::trim(child.value()).is_empty())
    {
        return Err(invalid("text is out of place"));
    }
    Ok(node.elements().collect())
}

fn scalar(text: &str, ty: AtomicType) -> Result<Atomic> {
    Atomic::parse(&text.into(), ty).map_err(|error| invalid(&error.message))
}

fn flag(element: &Node, name: &str) -> Result<bool> {
    element.attribute("", name).map_or(Ok(false), |text| {
        scalar(text, AtomicType::Boolean)?.effective_boolean()
    })
}

fn write(element: &Node, json: &mut JsonLayout) -> Result<()> {
    let _level = limits::descend()?;
    let name = element
        .name()
        .filter(|name| element.kind() == NodeKind::Element && *name.namespace() == ns::FN);
    let name =
        name.ok_or_else(|| invalid(&format!("expected an element in the namespace {}", ns::FN)))?;
    for attribute in element
        .attributes()
        .filter_map(|attribute| attribute.name().cloned())
    {
        let is_known = ["key", "escaped-key", "escaped"]
            .iter()
            .any(|known| attribute.is("", known));
        if !is_known && ["", ns::FN].contains(&attribute.namespace().as_str()) {
            return Err(invalid(&format!("the attribute {attribute} is unknown")));
        }
    }
    let has_elements = element.elements().next().is_some();
    match name.local().as_str() {
        "null" if content(element)?.is_empty() => json.out += "null",
        "boolean" if !has_elements => {
            json.out += &scalar(element.value(), AtomicType::Boolean)?.to_str()
        }
        "number" if !has_elements => match scalar(element.value(), AtomicType::Double)? {
            number if number.as_f64().is_some_and(f64::is_finite) => json.out += &number.to_str(),
            _ => return Err(invalid("a number must be finite")),
        },
        "string" if !has_elements => drop(string(
            element.value(),
            flag(element, "escaped")?,
            &mut json.out,
        )?),
        "array" => {
            json.open('[');
            for member in content(element)? {
                json.next_entry();
                write(&member, json)?;
            }
            json.close(']');
        }
        "map" => {
            json.open('{');
            let mut keys = HashSet::default();
            for member in content(element)? {
                let key = member
                    .attribute("", "key")
                    .ok_or_else(|| invalid("a member of a map has no key"))?;
                json.next_entry();
                if !keys.insert(string(key, flag(&member, "escaped-key")?, &mut json.out)?) {
                    return Err(invalid(&format!("the key \"{key}\" occurs twice")));
                }
                json.colon();
                write(&member, json)?;
            }
            json.close('}');
        }
        other => {
            return Err(invalid(&format!(
                "the element {other} is unknown or has the wrong content"
            )));
        }
    }
    Ok(())
}

/// Writes a string in quotes, and gives its code points.
fn string(mut text: &str, is_escaped: bool, out: &mut String) -> Result<Vec<u32>> {
    limits::reserve_text(out.len() + text.len() * size_of::<u32>())?;
    let mut codes = Vec::new();
    out.push('"');
    while let Some(c) = text.chars().next() {
        let (mut code, mut length) = (c as u32, c.len_utf8());
        if is_escaped && c == '\\' {
            (code, length) = next_code(text)
                .ok_or_else(|| err!(FOJS0007, "a JSON escape sequence is malformed"))?;
            out.push_str(&text[..length]);
        } else {
            push_char(out, c);
        }
        codes.push(code);
        text = &text[length..];
    }
    out.push('"');
    Ok(codes)
}
