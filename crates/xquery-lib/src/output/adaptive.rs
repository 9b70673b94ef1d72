//! The adaptive output method, which can write any value.

use vdb_xdm::{Atomic, AtomicType, Item, NodeKind, Result, Sequence, limits, ns};

use super::characters::{Characters, Place};
use super::{Method, Output, serialize_node};

pub(super) fn serialize(value: &Sequence, output: &Output) -> Result<String> {
    let for_nodes = Output {
        method: Method::Xml,
        ..output.clone()
    };
    let mut writer = Writer {
        characters: Characters::new(output)?,
        for_nodes,
        out: String::new(),
    };
    writer.items(value, output.item_separator.as_deref().unwrap_or("\n"))?;
    Ok(writer.out)
}

struct Writer<'a> {
    characters: Characters<'a>,
    for_nodes: Output,
    out: String,
}

impl Writer<'_> {
    fn push(&mut self, text: &str) -> Result<()> {
        limits::push_str(&mut self.out, text)
    }

    fn items(&mut self, value: &Sequence, separator: &str) -> Result<()> {
        value.iter().enumerate().try_for_each(|(index, item)| {
            self.push(if index > 0 { separator } else { "" })?;
            self.item(&item)
        })
    }

    fn member(&mut self, value: &Sequence) -> Result<()> {
        if let Some(item) = value.as_single() {
            return self.item(item);
        }
        self.push("(")?;
        self.items(value, ",")?;
        self.push(")")
    }

    fn item(&mut self, item: &Item) -> Result<()> {
        let _level = limits::descend()?;
        match item {
            Item::Atomic(value) => self.atomic(value),
            Item::Node(node)
                if matches!(node.kind(), NodeKind::Attribute | NodeKind::Namespace) =>
            {
                serialize_node(node, &mut self.out)
            }
            Item::Node(node) => {
                self.push(&super::serialize(&node.clone().into(), &self.for_nodes)?)
            }
            Item::Array(array) => {
                self.push("[")?;
                for (index, member) in array.iter().enumerate() {
                    self.push(if index > 0 { "," } else { "" })?;
                    self.member(member)?;
                }
                self.push("]")
            }
            Item::Map(map) => {
                self.push("map{")?;
                for (index, (key, value)) in map.iter().enumerate() {
                    self.push(if index > 0 { "," } else { "" })?;
                    self.atomic(key)?;
                    self.push(":")?;
                    self.member(value)?;
                }
                self.push("}")
            }
            Item::Function(function) => {
                let known = [
                    (ns::FN, "fn"),
                    (ns::MATH, "math"),
                    (ns::MAP, "map"),
                    (ns::ARRAY, "array"),
                    (ns::XS, "xs"),
                ];
                let name = function
                    .name()
                    .map_or("(anonymous-function)".to_owned(), |name| {
                        let prefix = known.iter().find(|(uri, _)| name.namespace() == uri);
                        prefix.map_or_else(
                            || name.expanded(),
                            |(_, prefix)| format!("{prefix}:{}", name.local()),
                        )
                    });
                self.push(&format!("{name}#{}", function.arity()))
            }
        }
    }

    fn atomic(&mut self, value: &Atomic) -> Result<()> {
        let text = match (value, value.as_text(), value.atomic_type().primitive()) {
            (_, Some(text), _) => format!("\"{}\"", text.replace('"', "\"\"")),
            (Atomic::Boolean(value), ..) => format!("{value}()"),
            (Atomic::QName(name), ..) => name.expanded(),
            (Atomic::Double(number), ..) if number.is_finite() => {
                let text = format!("{number:e}");
                if text.contains('.') {
                    text
                } else {
                    text.replace('e', ".0e")
                }
            }
            (_, _, AtomicType::Decimal | AtomicType::Double) => value.to_string(),
            (_, _, ty) => format!("{ty}(\"{value}\")"),
        };
        self.characters.write(&text, Place::Plain, &mut self.out)
    }
}
