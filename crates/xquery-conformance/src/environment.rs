//! The static and dynamic context of a case.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use vdb_xdm::{
    Atomic, AtomicType, DateTime, Duration, Item, Node, QName, Result, Sequence, Str, err,
};
use vdb_xquery::{Host, Inputs, Options, Query};
use vdb_xquery_lib::{DecimalFormat, Output};

use crate::catalog::{
    self, TestSet, attribute, children, content, file, file_uri, local_name, resolve,
};

/// The suite asks for some case-blind collation under this URI. vdb has no way to name new
/// collations, so queries get the URI of one that it has.
const CASE_BLIND: (&str, &str) = (
    "http://www.w3.org/2010/09/qt-fots-catalog/collation/caseblind",
    "http://www.w3.org/2013/collation/UCA?strength=secondary",
);
/// The variables that the suite's guide asks to be set.
const VARIABLES: [(&str, &str); 3] = [("QTTEST", "42"), ("QTTEST2", "other"), ("QTTESTEMPTY", "")];
/// A fixed time, in seconds since 1970, so that runs repeat.
const NOW: i128 = 1_750_000_000;

#[derive(Default)]
pub struct Environment {
    base_uri: Option<Str>,
    namespaces: Vec<(Str, Str)>,
    decimal_formats: Vec<(Option<QName>, DecimalFormat)>,
    default_collation: Option<Str>,
    modules: Vec<Node>,
    inputs: Inputs,
    documents: RefCell<HashMap<String, Node>>,
    collections: HashMap<String, Sequence>,
    resources: HashMap<String, (PathBuf, Option<String>)>,
}

impl Environment {
    pub fn new(set: &TestSet, case: &Node, definition: Option<&Node>) -> Result<Self> {
        let mut this = Self {
            base_uri: set.root.base_uri(),
            modules: children(case, "module").collect(),
            ..Self::default()
        };
        let mut parts: Vec<_> = definition.into_iter().flat_map(Node::elements).collect();
        // These hold queries, which need the rest.
        parts.sort_by_key(|part| {
            matches!(local_name(part), "param" | "collection" | "context-item")
        });
        for part in &parts {
            this.add(part)?;
        }
        Ok(this)
    }

    fn add(&mut self, part: &Node) -> Result<()> {
        let uri = attribute(part, "uri");
        match local_name(part) {
            "namespace" => self
                .namespaces
                .push((attribute(part, "prefix").into(), uri.into())),
            "static-base-uri" => self.base_uri = (uri != "#UNDEFINED").then(|| uri.into()),
            "collation" if attribute(part, "default") == "true" => {
                self.default_collation = Some(uri.into())
            }
            "context-item" => {
                self.inputs.context = self.evaluate(attribute(part, "select"), &[])?.first()
            }
            "param" => {
                let value = self.evaluate(attribute(part, "select"), &[])?;
                self.inputs
                    .variables
                    .push((qname(part, attribute(part, "name"))?, value));
            }
            "source" => match attribute(part, "role") {
                "." => self.inputs.context = Some(self.source(part)?.into()),
                // A document that only has a URI need not be well-formed.
                "" => drop(self.source(part)),
                role => self
                    .inputs
                    .variables
                    .push((qname(part, &role[1..])?, self.source(part)?.into())),
            },
            "resource" => {
                let encoding = part.attribute("", "encoding").map(str::to_owned);
                self.resources
                    .insert(resolve(part, uri), (file(part), encoding));
            }
            "collection" => {
                let mut items = Sequence::empty();
                for member in part.elements() {
                    match local_name(&member) {
                        "source" => items.push(self.source(&member)?)?,
                        "query" => items.append(self.evaluate(member.value(), &[])?)?,
                        _ => {}
                    }
                }
                self.collections.insert(
                    if uri.is_empty() {
                        String::new()
                    } else {
                        resolve(part, uri)
                    },
                    items,
                );
            }
            "decimal-format" => {
                let attributes: Vec<_> = part
                    .attributes()
                    .filter(|a| local_name(a) != "name")
                    .collect();
                let properties: Vec<_> = attributes
                    .iter()
                    .map(|a| (local_name(a), a.value()))
                    .collect();
                let name = part
                    .attribute("", "name")
                    .map(|name| qname(part, name))
                    .transpose()?;
                self.decimal_formats
                    .push((name, DecimalFormat::from_properties(&properties)?));
            }
            _ => {}
        }
        Ok(())
    }

    fn source(&self, part: &Node) -> Result<Node> {
        let path = file(part);
        let uri = part
            .attribute("", "uri")
            .map_or_else(|| file_uri(&path), |uri| resolve(part, uri).into());
        self.load(&path, &uri)
    }

    fn load(&self, path: &Path, uri: &str) -> Result<Node> {
        if let Some(known) = self.documents.borrow().get(uri) {
            return Ok(known.clone());
        }
        let document = catalog::document(path, uri.into())?;
        self.documents
            .borrow_mut()
            .insert(uri.to_owned(), document.clone());
        Ok(document)
    }

    fn compile(&self, text: &str, inputs: &Inputs) -> Result<Query> {
        let options = Options {
            base_uri: self.base_uri.clone(),
            namespaces: self.namespaces.clone(),
            variables: inputs
                .variables
                .iter()
                .map(|(name, _)| name.clone())
                .collect(),
            decimal_formats: self.decimal_formats.clone(),
            default_collation: self.default_collation.clone(),
            modules: Some(&|uri| self.modules(uri)),
            documents: Some(&|uri| self.document(uri)),
        };
        Query::compile(&text.replace(CASE_BLIND.0, CASE_BLIND.1), &options)
    }

    /// Evaluates an expression of the catalog. A variable of one item is its context too.
    pub fn evaluate(&self, text: &str, variables: &[(&str, &Sequence)]) -> Result<Sequence> {
        let inputs = Inputs {
            context: variables
                .first()
                .and_then(|(_, value)| value.as_single().cloned()),
            variables: variables
                .iter()
                .map(|&(name, value)| (QName::unqualified(name), value.clone()))
                .collect(),
        };
        let mut result = Sequence::empty();
        self.compile(text, &inputs)?
            .run(self, &inputs, &mut |item| result.push(item))?;
        Ok(result)
    }

    /// Runs one of a case's queries. After an update, the next sees the changed documents, and the
    /// mutable one is its context.
    pub fn run(&mut self, test: &Node) -> Result<(Sequence, Output)> {
        if test.attribute("", "file").is_some() && self.base_uri == test.base_uri() {
            self.base_uri = Some(file_uri(&file(test)));
        }
        let query = self.compile(&content(test)?, &self.inputs)?;
        let mut result = Sequence::empty();
        let changes = query.run(self, &self.inputs, &mut |item| result.push(item))?;
        for (_, value) in &mut self.inputs.variables {
            let root = value.as_single().and_then(Item::as_node);
            if let Some((_, new)) = changes.trees.iter().find(|(old, _)| Some(old) == root) {
                *value = new.clone().into();
            }
        }
        let mut values = self
            .inputs
            .variables
            .iter()
            .filter_map(|(_, value)| value.first());
        self.inputs.context = values.find(|item| item.as_node().is_some());
        for (node, uri) in changes.puts {
            let mut text = String::new();
            vdb_xquery_lib::serialize_node(&node, &mut text)?;
            let uri = resolve(test, &uri);
            self.documents.get_mut().insert(
                uri.clone(),
                vdb_xdm::parse_fragment(&text, Some(uri.into()))?,
            );
        }
        Ok((result, query.output().clone()))
    }
}

fn qname(element: &Node, lexical: &str) -> Result<QName> {
    let namespaces = |prefix: &str| {
        element
            .resolve_prefix(prefix)
            .filter(|_| !prefix.is_empty())
    };
    match Atomic::from(lexical).cast_in(AtomicType::QName, &namespaces)? {
        Atomic::QName(name) => Ok(name),
        other => Err(err!(XPTY0004, "{other} is not a name")),
    }
}

impl Host for Environment {
    fn now(&self) -> DateTime {
        DateTime::from_instant(NOW * Duration::SECOND, 0).expect("the time is in range")
    }

    fn document(&self, uri: &str) -> Result<Node> {
        self.load(
            Path::new(uri.strip_prefix("file://").unwrap_or_default()),
            uri,
        )
    }

    fn modules(&self, namespace: &str) -> Result<Vec<String>> {
        self.modules
            .iter()
            .filter(|module| attribute(module, "uri") == namespace)
            .map(content)
            .collect()
    }

    fn collection(&self, uri: Option<&str>) -> Result<Sequence> {
        let found = self.collections.get(uri.unwrap_or_default()).cloned();
        found.ok_or_else(|| err!(FODC0002, "there is no collection {uri:?}"))
    }

    fn resource(&self, uri: &str) -> Result<(Vec<u8>, Option<String>)> {
        let local = || (uri.strip_prefix("file://").unwrap_or_default().into(), None);
        let (path, encoding) = self.resources.get(uri).cloned().unwrap_or_else(local);
        Ok((
            std::fs::read(path).map_err(|error| err!(FOUT1170, "{uri}: {error}"))?,
            encoding,
        ))
    }

    fn environment(&self) -> Vec<(String, String)> {
        VARIABLES
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .into()
    }
}
