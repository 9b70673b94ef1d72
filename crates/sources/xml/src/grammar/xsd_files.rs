//! Reads schema documents, with those that they include and import, into one tree.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use vdb_model::{Error, Result, SqlState, interrupt};
use vdb_xml::{Event, Reader};

use super::Name;
use crate::doc::{Place, unreadable};

pub(super) const XS_NAMESPACE: &str = "http://www.w3.org/2001/XMLSchema";
/// The attributes whose values are names, or lists of them.
const REFERENCES: [&str; 7] = [
    "type",
    "ref",
    "base",
    "itemType",
    "memberTypes",
    "substitutionGroup",
    "refer",
];

/// An element of a schema document.
#[derive(Default)]
pub(super) struct Node {
    /// Its local name.
    pub kind: String,
    attributes: Vec<(String, String)>,
    references: Vec<(&'static str, Name)>,
    pub children: Vec<usize>,
    /// The `xs:schema` that it is in.
    schema: usize,
    is_global: bool,
}

impl Node {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.attributes
            .iter()
            .find(|(other, _)| other == name)
            .map(|(_, value)| value.as_str())
    }

    pub fn is(&self, name: &str) -> bool {
        matches!(self.get(name).map(str::trim), Some("true" | "1"))
    }

    pub fn references(&self, attribute: &'static str) -> impl Iterator<Item = &Name> {
        self.references
            .iter()
            .filter(move |(other, _)| *other == attribute)
            .map(|(_, name)| name)
    }

    pub fn reference(&self, attribute: &'static str) -> Option<&Name> {
        self.references(attribute).next()
    }
}

#[derive(Default)]
pub(super) struct Files {
    pub nodes: Vec<Node>,
    /// The top-level definitions, by kind and name. Both kinds of type are `type`.
    globals: HashMap<(String, Name), usize>,
    /// The target namespace of each `xs:schema`.
    targets: HashMap<usize, String>,
}

impl Files {
    pub fn read(place: &Place, paths: &[PathBuf]) -> Result<Self> {
        let mut files = Self::default();
        let mut pending: Vec<_> = paths
            .iter()
            .map(|path| (path.clone(), String::new()))
            .collect();
        let mut seen = HashSet::new();
        while let Some((path, including)) = pending.pop() {
            if !seen.insert((path.clone(), including.clone())) {
                continue;
            }
            let schema = files.read_file(place, &path, including)?;
            if !seen.insert((path.join("read"), files.targets[&schema].clone())) {
                continue;
            }
            for id in files.nodes[schema].children.clone() {
                files.nodes[id].is_global = true;
                let node = &files.nodes[id];
                if let Some(location) = node.get("schemaLocation") {
                    let target = if node.kind == "import" {
                        String::new()
                    } else {
                        files.targets[&schema].clone()
                    };
                    let found = place
                        .neighbours
                        .resolve(location, path.parent().unwrap_or(&path));
                    pending.extend(found.map(|path| (path, target)));
                } else if node.get("name").is_some() {
                    let kind = if node.kind.ends_with("Type") {
                        "type"
                    } else {
                        &node.kind
                    };
                    files
                        .globals
                        .entry((kind.to_owned(), files.name(id)))
                        .or_insert(id);
                }
            }
        }
        Ok(files)
    }

    /// A schema without a target namespace takes on that of the one `including` it.
    fn read_file(&mut self, place: &Place, path: &Path, including: String) -> Result<usize> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let failed = |error| unreadable(&name, &error);
        let mut reader = Reader::open(path, place.neighbours.clone()).map_err(failed)?;
        let (schema, mut open, mut adopted) = (self.nodes.len(), Vec::<usize>::new(), "");
        loop {
            match reader.read().map_err(failed)? {
                Event::Start => {}
                Event::End => {
                    open.pop();
                    continue;
                }
                Event::Eof => return Ok(schema),
                _ => continue,
            }
            interrupt::check()?;
            let (kind, is_schema_element) = (
                reader.name().local(),
                reader.name().namespace() == XS_NAMESPACE,
            );
            if open.is_empty() {
                if !is_schema_element || kind != "schema" {
                    return Err(Error::new(
                        SqlState::BAD_FILE_FORMAT,
                        format!("\"{name}\" is not an XML Schema"),
                    )
                    .with_hint("Correct it, or set the option \"schema\" to \"none\"."));
                }
                let own = reader.attribute("targetNamespace");
                adopted = if own.is_none() { &including } else { "" };
                self.targets
                    .insert(schema, own.unwrap_or(adopted).to_owned());
            } else if !is_schema_element || kind == "annotation" {
                reader.skip_element().map_err(failed)?;
                continue;
            }
            let mut node = Node {
                kind: kind.to_owned(),
                schema,
                ..Node::default()
            };
            node.attributes.extend(reader.attributes().map(|a| {
                (
                    reader.name_of(a.name).qualified().to_owned(),
                    a.value.to_owned(),
                )
            }));
            for attribute in REFERENCES {
                for written in reader
                    .attribute(attribute)
                    .unwrap_or_default()
                    .split_ascii_whitespace()
                {
                    let (prefix, local) = written.split_once(':').unwrap_or(("", written));
                    let namespace = reader.namespace_of(prefix).unwrap_or(adopted).to_owned();
                    node.references.push((
                        attribute,
                        Name {
                            namespace,
                            local: local.to_owned(),
                        },
                    ));
                }
            }
            let id = self.nodes.len();
            self.nodes.push(node);
            if let Some(&parent) = open.last() {
                self.nodes[parent].children.push(id);
            }
            open.push(id);
        }
    }

    /// The name that a definition or declaration gives.
    pub fn name(&self, id: usize) -> Name {
        let node = &self.nodes[id];
        let form = node
            .get("form")
            .or_else(|| self.nodes[node.schema].get(&format!("{}FormDefault", node.kind)));
        let is_qualified = node.is_global
            || form == Some("qualified")
            || !matches!(&*node.kind, "element" | "attribute");
        let namespace = if is_qualified {
            self.targets[&node.schema].clone()
        } else {
            String::new()
        };
        Name {
            namespace,
            local: node.get("name").unwrap_or_default().trim().to_owned(),
        }
    }

    pub fn global(&self, kind: &str, name: &Name) -> Option<usize> {
        self.globals.get(&(kind.to_owned(), name.clone())).copied()
    }

    /// The top-level definitions of one kind, in the order read.
    pub fn all(&self, kind: &str) -> Vec<usize> {
        let mut ids: Vec<usize> = self
            .globals
            .iter()
            .filter(|((other, _), _)| other == kind)
            .map(|(_, &id)| id)
            .collect();
        ids.sort_unstable();
        ids
    }

    /// The first child of `id` that is of one of `kinds`.
    pub fn child(&self, id: usize, kinds: &[&str]) -> Option<usize> {
        self.nodes[id]
            .children
            .iter()
            .copied()
            .find(|&child| kinds.contains(&self.nodes[child].kind.as_str()))
    }
}
