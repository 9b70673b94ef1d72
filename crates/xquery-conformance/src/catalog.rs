//! Reads the suites' catalog format.

use std::path::{Path, PathBuf};

use vdb_xdm::{Builder, Error, Node, Result, Str, err};
use vdb_xml::{Neighbours, Reader};

use crate::report::Suite;

pub struct TestSet {
    pub root: Node,
    /// The root of the catalog, which has the shared environments.
    pub catalog: Node,
}

impl TestSet {
    /// The element that defines a case's environment.
    pub fn environment(&self, case: &Node) -> Option<Node> {
        let own = children(case, "environment").next()?;
        let Some(name) = own.attribute("", "ref") else {
            return Some(own);
        };
        let mut named =
            children(&self.root, "environment").chain(children(&self.catalog, "environment"));
        named.find(|environment| attribute(environment, "name") == name)
    }
}

/// The files of all test sets. The archive leaves out some that the catalog lists.
pub fn test_sets(root: &Path) -> Result<Vec<(Suite, PathBuf)>> {
    let catalog = open(&root.join("qt3tests/catalog.xml"))?;
    let listed = children(&catalog, "test-set")
        .map(|set| file(&set))
        .filter(|path| path.exists());
    let folder = root.join("update-tests/upd");
    let entries = std::fs::read_dir(&folder).map_err(|error| unreadable(&folder, &error))?;
    let updates = entries
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.is_file());
    Ok(listed
        .map(|path| (Suite::Qt3, path))
        .chain(updates.map(|path| (Suite::Update, path)))
        .collect())
}

pub fn unreadable(path: &Path, cause: &dyn std::error::Error) -> Error {
    err!(FODC0002, "{}: {cause}", path.display())
}

pub fn file_uri(path: &Path) -> Str {
    format!("file://{}", path.display()).into()
}

/// Reads a document, giving it a URI.
pub fn document(path: &Path, uri: Str) -> Result<Node> {
    let neighbours = Neighbours::within(path.parent().unwrap_or(path));
    let mut reader = Reader::open(path, neighbours).map_err(|error| unreadable(path, &error))?;
    let mut builder = Builder::new();
    builder.set_base_uri(Some(uri.clone()));
    builder.set_document_uri(Some(uri));
    builder
        .read_document(&mut reader)
        .map_err(|error| error.recode("FODC0002"))
}

/// The root element of a catalog or test set.
pub fn open(path: &Path) -> Result<Node> {
    Ok(document(path, file_uri(path))?
        .elements()
        .next()
        .expect("a document has a root element"))
}

pub fn local_name(element: &Node) -> &str {
    element.name().map_or("", |name| name.local())
}

pub fn children(parent: &Node, name: &str) -> impl Iterator<Item = Node> {
    parent
        .elements()
        .filter(move |child| local_name(child) == name)
}

/// Empty if it is absent.
pub fn attribute<'a>(element: &'a Node, name: &str) -> &'a str {
    element.attribute("", name).unwrap_or_default()
}

/// A URI, relative to the file that an element is in.
pub fn resolve(element: &Node, reference: &str) -> String {
    let base = element.base_uri().unwrap_or_default();
    vdb_xdm::uri::resolve(reference, &base).unwrap_or_else(|_| reference.to_owned())
}

/// The file that an element refers to.
pub fn file(element: &Node) -> PathBuf {
    resolve(element, attribute(element, "file"))
        .trim_start_matches("file://")
        .into()
}

/// The text of the file that an element refers to, or else its own.
pub fn content(element: &Node) -> Result<String> {
    if element.attribute("", "file").is_none() {
        return Ok(element.value().to_owned());
    }
    std::fs::read_to_string(file(element)).map_err(|error| unreadable(&file(element), &error))
}
