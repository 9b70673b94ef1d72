//! Says what is wrong with a step that can select nothing.

use std::collections::BTreeSet;

use vdb_xdm::{Axis, NameTest, NodeTest, Result};

use super::flow::{Nodes, Tree};
use super::schema::{Place, Schema, wanted_name};
use crate::plan::Step;
use crate::suggest;

impl Schema<'_> {
    /// None if the step may select something. `passed` are the places on its axis that fail its test.
    pub fn advice(
        &self,
        from: &Nodes,
        step: &Step,
        reached: &Nodes,
        passed: &BTreeSet<Place>,
    ) -> Result<Option<String>> {
        let Some(name) = wanted_name(&step.test) else {
            let wants_attribute = reached.is_empty() && step.axis == Axis::Attribute;
            return Ok(wants_attribute
                .then(|| "rows have no attributes; a column is a child element".into()));
        };
        let mut known: Vec<&str> = passed
            .iter()
            .filter_map(|&place| self.name(place))
            .collect();
        let mut files = BTreeSet::new();
        for node in reached {
            let (Tree::Shared, Place::Within(collection, file, _)) = *node else {
                return Ok(None);
            };
            match self.element_names(collection)? {
                Some(names) if names.iter().all(|other| other != name) => {
                    known.extend(names.iter().map(String::as_str))
                }
                _ => return Ok(None),
            }
            files.insert((collection, file));
        }
        // A document may have more than its source's schema knows of.
        for (collection, file) in files {
            let document = self
                .database
                .document(collection, &self.files(collection)?[file])?;
            if document
                .select(Axis::Descendant, &step.test)
                .next()
                .is_some()
            {
                return Ok(None);
            }
        }
        for place in passed.iter().filter(|_| step.axis != Axis::Child) {
            if let Place::Collection(collection) = *place {
                let names = self.element_names(collection)?.unwrap_or_default();
                known.extend(names.iter().map(String::as_str));
            }
        }
        let is_qualified = matches!(&step.test, NodeTest::Element(NameTest::Name(name), _) if !name.namespace().is_empty());
        let cure = match from
            .iter()
            .find_map(|(_, place)| self.path_down(*place, name))
        {
            _ if is_qualified && known.contains(&name) => {
                format!("; its names are in no namespace, so write Q{{}}{name}")
            }
            Some(path) if !known.iter().any(|other| other.eq_ignore_ascii_case(name)) => {
                format!("; did you mean {path}?")
            }
            _ => suggest::nearest(name, known.into_iter()),
        };
        Ok(Some(format!(
            "the common schema has no element \"{name}\" there{cure}"
        )))
    }

    /// A path from `place` to a schema, a table, a column or a collection of this name.
    fn path_down(&self, place: Place, name: &str) -> Option<String> {
        if matches!(
            place,
            Place::Collection(_) | Place::File(..) | Place::Within(..)
        ) {
            return None;
        }
        let children = self.children(place).ok()?;
        let through = |&child: &Place| {
            Some(format!(
                "{}/{}",
                self.name(child)?,
                self.path_down(child, name)?
            ))
        };
        let is_child = children.iter().any(|&child| self.name(child) == Some(name));
        is_child
            .then(|| name.into())
            .or_else(|| children.iter().find_map(through))
    }
}
