//! Finds the tables in a collection: from all of its documents, and from their DTDs and schemas.

mod declare;
mod describe;
mod naming;
mod observe;
mod pins;
mod shape;
mod tables;

use std::collections::BTreeMap;

use vdb_model::{Catalog, Options, Result, thread};

use crate::doc::{Doc, Documents, Place, segments};
use crate::grammar::{Grammars, Heading};
use observe::Observer;
use pins::Pins;
use shape::Shape;

/// A larger collection is described as holding any documents, not one by one.
const MAX_DESCRIBED: usize = 1000;

/// What has been learned of a collection so far.
pub struct Inference {
    pins: Pins,
    grammars: Grammars,
    shape: Shape,
    headings: BTreeMap<String, Heading>,
}

fn observe(
    place: &Place,
    docs: &[Doc],
    into_mixed: bool,
) -> Result<(Shape, BTreeMap<String, Heading>)> {
    let (mut documents, mut observer) = (Documents::new(place), Observer::new(into_mixed));
    let mut headings = BTreeMap::new();
    for doc in docs {
        documents.read(doc, |reader| {
            doc.read_to_root(reader)?;
            let heading = Heading::new(reader, &place.path(doc));
            headings.insert(heading.key(), heading);
            observer.observe(doc, reader)
        })?;
    }
    Ok((observer.shape, headings))
}

impl Inference {
    /// Takes the options `tables`, `types` and `schema`: the import's, or else the server's.
    pub fn new(server: &Options, import: &Options) -> Result<Self> {
        let options = Options(
            server
                .0
                .clone()
                .into_iter()
                .chain(import.0.clone())
                .collect(),
        );
        let grammars = Grammars::new(options.get("schema"));
        Ok(Self {
            pins: Pins::new(&options)?,
            grammars,
            shape: Shape::default(),
            headings: BTreeMap::new(),
        })
    }

    /// Reads some documents.
    pub fn add(&mut self, place: &Place, docs: &[Doc]) -> Result<()> {
        let (segments, into_mixed) = (segments(docs), !self.pins.tables.is_empty());
        thread::in_order(
            segments.len(),
            |task, emit| observe(place, segments[task], into_mixed).map(|found| _ = emit(found)),
            |(shape, headings)| {
                self.headings.extend(headings);
                self.shape.merge(&shape).map(|()| true)
            },
        )
    }

    /// The tables, and `_documents`.
    pub fn catalog(mut self, place: &Place) -> Result<Catalog> {
        let mut applied = Vec::new();
        for heading in self.headings.values() {
            let Some(grammar) = self.grammars.find(place, heading)? else {
                continue;
            };
            let is_applied = |(other, root): &(_, &vdb_xml::Name)| {
                std::sync::Arc::ptr_eq(other, &grammar) && root.local() == heading.root.local()
            };
            if !applied.iter().any(is_applied) {
                declare::declare(&mut self.shape, &grammar, &heading.root)?;
                applied.push((grammar, &heading.root));
            }
        }
        self.shape.settle_recursion();
        tables::catalog(&self.shape, &self.pins)
    }
}

/// See [`vdb_model::Session::document_schema`]. `fetch` makes a document readable.
pub fn document_schema(
    place: &Place,
    docs: &[Doc],
    fetch: &mut dyn FnMut(&Doc) -> Result<Doc>,
) -> Result<String> {
    let mut out = String::from("<xs:sequence>");
    if docs.len() > MAX_DESCRIBED {
        out.push_str(r#"<xs:any processContents="skip" minOccurs="0" maxOccurs="unbounded"/>"#);
    } else {
        for doc in docs {
            let (mut shape, _) = observe(place, &[fetch(doc)?], false)?;
            shape.settle_recursion();
            describe::document(&mut out, &doc.name, &shape);
        }
    }
    Ok(out + "</xs:sequence>")
}
