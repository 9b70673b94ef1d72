//! Decides which cases apply to this processor, by their declared dependencies.

use std::path::Path;

use vdb_xdm::{Axis, Node, NodeTest};

use crate::catalog::{TestSet, attribute, children, file, resolve};

/// Each kind of dependency, with the values that this processor satisfies.
const SATISFIED: &[(&str, &str)] = &[
    ("spec", "XQ10+ XQ30+ XQ31+ XQ31"),
    (
        "feature",
        "higherOrderFunctions moduleImport serialization XQUpdate infoset-dtd olson-timezone \
         collection-stability non_empty_sequence_collection non_unicode_codepoint_collation \
         simple-uca-fallback advanced-uca-fallback arbitraryPrecisionDecimal \
         fn-load-xquery-module",
    ),
    ("xml-version", "1.0 1.0:5+"),
    ("xsd-version", "1.1"),
    ("language", "en"),
    ("default-language", "en"),
    ("calendar", "AD ISO"),
    ("limits", "year_lt_0 big_integer"),
    ("unicode-normalization-form", "NFC NFD NFKC NFKD"),
    ("format-integer-sequence", "\u{661}"),
    ("revalidation", "skip"),
];

/// Why a case does not apply, if it does not.
pub fn obstacle(set: &TestSet, case: &Node, environment: Option<&Node>) -> Option<String> {
    let is_spec = |dependency: &Node| attribute(dependency, "type") == "spec";
    // A case's own choice of specifications replaces its set's.
    let has_own_spec = children(case, "dependency").any(|dependency| is_spec(&dependency));
    let inherited = children(&set.root, "dependency").filter(|d| !(has_own_spec && is_spec(d)));
    for dependency in children(case, "dependency").chain(inherited) {
        let (kind, value) = (
            attribute(&dependency, "type"),
            attribute(&dependency, "value"),
        );
        let offered = SATISFIED
            .iter()
            .filter(|(known, _)| *known == kind)
            .flat_map(|(_, values)| values.split(' '));
        let has = offered
            .into_iter()
            .any(|offer| value.split(' ').any(|wanted| wanted == offer));
        match (has, attribute(&dependency, "satisfied") != "false") {
            (true, false) => {
                return Some("for processors without something that this one has".to_owned());
            }
            (false, true) if kind == "spec" => {
                return Some("for XPath, or for XQuery before 3.1".to_owned());
            }
            (false, true) if kind == "feature" => {
                return Some(format!("needs the feature {value}"));
            }
            (false, true) => return Some(format!("needs another {kind}")),
            _ => {}
        }
    }
    let parts = || {
        [Some(case), environment]
            .into_iter()
            .flatten()
            .flat_map(|root| root.select(Axis::Descendant, &NodeTest::Any))
    };
    if parts().any(|part| matches!(attribute(&part, "validation"), "strict" | "lax")) {
        return Some("needs a document validated against a schema".to_owned());
    }
    let lacks_file =
        parts().any(|part| part.attribute("", "file").is_some() && !file(&part).exists());
    // These cases name their files only in their queries.
    let lacks_folder = attribute(&set.root, "name") == "misc-JsonTestSuite"
        && !Path::new(resolve(case, "JSONTestSuite").trim_start_matches("file://")).exists();
    (lacks_file || lacks_folder).then(|| "needs a file that the archive leaves out".to_owned())
}
