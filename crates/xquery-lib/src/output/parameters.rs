//! Serialization parameters, and the three ways to give them.

use std::collections::{HashMap, HashSet};

use vdb_xdm::{
    Atomic, AtomicType, Error, Item, Map, Node, NodeKind, QName, Result, Str, err, names, ns,
};

use crate::arguments::{Options, as_map};
use crate::format::parse_eqname;

/// Each parameter, with its type in a map.
const PARAMETERS: [(&str, &str); 21] = [
    ("allow-duplicate-names", "boolean?"),
    ("byte-order-mark", "boolean?"),
    ("cdata-section-elements", "QName*"),
    ("doctype-public", "string?"),
    ("doctype-system", "string?"),
    ("encoding", "string?"),
    ("escape-uri-attributes", "boolean?"),
    ("html-version", "decimal?"),
    ("include-content-type", "boolean?"),
    ("indent", "boolean?"),
    ("item-separator", "string?"),
    ("json-node-output-method", "atomic?"),
    ("media-type", "string?"),
    ("method", "atomic?"),
    ("normalization-form", "string?"),
    ("omit-xml-declaration", "boolean?"),
    ("standalone", "boolean?"),
    ("suppress-indentation", "QName*"),
    ("undeclare-prefixes", "boolean?"),
    ("use-character-maps", "map?"),
    ("version", "string?"),
];

/// An output method.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    #[default]
    Xml,
    Xhtml,
    Html,
    Text,
    Json,
    Adaptive,
}

/// Serialization parameters. The default is XML in UTF-8, with no declaration or indentation.
#[derive(Clone, Debug, Default)]
pub struct Output {
    pub method: Method,
    pub item_separator: Option<String>,
    pub indent: bool,
    pub(super) allow_duplicate_names: bool,
    pub(super) cdata_elements: Vec<QName>,
    pub(super) doctype_public: Option<String>,
    pub(super) doctype_system: Option<String>,
    pub(super) encoding: Option<String>,
    pub(super) keep_uri_attributes: bool,
    pub(super) html_version: Option<f64>,
    pub(super) omit_content_type: bool,
    pub(super) node_method: Method,
    pub(super) media_type: Option<String>,
    pub(super) normalization: Option<String>,
    /// By default it is written only for the sake of `standalone`.
    pub(super) xml_declaration: Option<bool>,
    pub(super) standalone: Option<bool>,
    pub(super) unindented_elements: Vec<QName>,
    pub(super) undeclare_prefixes: bool,
    pub(super) character_map: HashMap<char, String>,
    pub(super) version: Option<String>,
}

impl Output {
    /// Sets a parameter from its text, as in `declare option output:name "value"`. `namespaces`
    /// resolves the prefixes of element names.
    pub fn set(
        &mut self,
        name: &str,
        value: &str,
        namespaces: &dyn Fn(&str) -> Option<Str>,
    ) -> Result<()> {
        let invalid = || {
            err!(
                SEPM0016,
                "\"{value}\" is not a valid value of the parameter {name}"
            )
        };
        let word = names::trim(value);
        let flag = || match word {
            "yes" | "true" | "1" => Ok(true),
            "no" | "false" | "0" => Ok(false),
            _ => Err(invalid()),
        };
        let method = || match word.strip_prefix("Q{}").unwrap_or(word) {
            "xml" => Ok(Method::Xml),
            "xhtml" => Ok(Method::Xhtml),
            "html" => Ok(Method::Html),
            "text" => Ok(Method::Text),
            "json" if name == "method" => Ok(Method::Json),
            "adaptive" if name == "method" => Ok(Method::Adaptive),
            _ => Err(invalid()),
        };
        let elements = || -> Result<Vec<QName>> {
            names::words(value)
                .map(|word| parse_eqname(word, namespaces).ok_or_else(invalid))
                .collect()
        };
        let given = (!value.is_empty()).then(|| value.to_owned());
        match name {
            "allow-duplicate-names" => self.allow_duplicate_names = flag()?,
            // A byte order mark belongs to bytes, and the result is text.
            "byte-order-mark" => drop(flag()?),
            "cdata-section-elements" => self.cdata_elements = elements()?,
            "doctype-public" if !value.is_ascii() || value.contains(['"', '<', '>', '&']) => {
                return Err(invalid());
            }
            "doctype-public" => self.doctype_public = given,
            "doctype-system" if value.contains('"') && value.contains('\'') => {
                return Err(invalid());
            }
            "doctype-system" => self.doctype_system = given,
            "encoding" => self.encoding = Some(word.to_owned()),
            "escape-uri-attributes" => self.keep_uri_attributes = !flag()?,
            "html-version" => {
                self.html_version = Atomic::parse(&word.into(), AtomicType::Decimal)
                    .map_err(|_| invalid())?
                    .as_f64();
            }
            "include-content-type" => self.omit_content_type = !flag()?,
            "indent" => self.indent = flag()?,
            "item-separator" => self.item_separator = Some(value.to_owned()),
            "json-node-output-method" => self.node_method = method()?,
            "media-type" => self.media_type = given,
            "method" => self.method = method()?,
            "normalization-form" => self.normalization = (word != "none").then(|| word.to_owned()),
            "omit-xml-declaration" => self.xml_declaration = Some(!flag()?),
            "standalone" => self.standalone = (word != "omit").then(flag).transpose()?,
            "suppress-indentation" => self.unindented_elements = elements()?,
            "undeclare-prefixes" => self.undeclare_prefixes = flag()?,
            "version" => self.version = Some(word.to_owned()),
            _ => {
                return Err(err!(
                    XQST0109,
                    "{name} is not a serialization parameter that can be set here"
                ));
            }
        }
        Ok(())
    }

    pub(super) fn read_map(&mut self, map: &Map) -> Result<()> {
        let options = Options(map.clone());
        self.xml_declaration = Some(false);
        for (name, ty) in PARAMETERS {
            let Some(value) = options.get(name, ty)?.filter(|value| !value.is_empty()) else {
                continue;
            };
            let mut words = Vec::new();
            for item in value {
                match &item {
                    Item::Atomic(Atomic::QName(name)) => words.push(name.expanded()),
                    Item::Atomic(value) => words.push(value.to_string()),
                    _ => self.read_character_map(as_map(&item))?,
                }
            }
            if !words.is_empty() {
                self.set(name, &words.join(" "), &|_| None)?;
            }
        }
        Ok(())
    }

    fn read_character_map(&mut self, map: &Map) -> Result<()> {
        for (key, value) in map.iter() {
            let (Atomic::String(key, _), Some(Item::Atomic(Atomic::String(text, _)))) =
                (key, value.as_single())
            else {
                return Err(err!(
                    XPTY0004,
                    "use-character-maps must map strings to strings"
                ));
            };
            let c = key
                .parse()
                .map_err(|_| err!(SEPM0016, "\"{key}\" is not one character"))?;
            self.character_map.insert(c, text.to_string());
        }
        Ok(())
    }

    /// Sets the parameters that an `output:serialization-parameters` element holds.
    pub fn read_element(&mut self, root: &Node) -> Result<()> {
        let is_root = root
            .name()
            .is_some_and(|name| name.is(ns::OUTPUT, "serialization-parameters"));
        if !is_root || root.kind() != NodeKind::Element {
            return Err(err!(
                XPTY0004,
                "expected the element output:serialization-parameters"
            ));
        }
        let [] = attributes(root, [])?;
        let mut seen = HashSet::new();
        for element in root.elements() {
            let Some(name) = element.name() else { continue };
            if !seen.insert(name.clone()) {
                return Err(err!(SEPM0019, "the parameter {name} is given twice"));
            }
            match (name.namespace().as_str(), name.local().as_str()) {
                (ns::OUTPUT, "use-character-maps") => self.read_character_elements(&element)?,
                (ns::OUTPUT, local) => {
                    let [value] = attributes(&element, ["value"])?;
                    let outcome = self.set(local, value, &|prefix| element.resolve_prefix(prefix));
                    outcome.map_err(|error| error.recode("SEPM0017"))?;
                }
                ("", _) => return Err(malformed(&element)),
                _ => {}
            }
        }
        Ok(())
    }

    fn read_character_elements(&mut self, parent: &Node) -> Result<()> {
        let [] = attributes(parent, [])?;
        for element in parent.elements() {
            let [c, text] = attributes(&element, ["character", "map-string"])?;
            let is_entry = element
                .name()
                .is_some_and(|name| name.is(ns::OUTPUT, "character-map"));
            let c = c
                .parse()
                .ok()
                .filter(|_| is_entry)
                .ok_or_else(|| malformed(&element))?;
            if self.character_map.insert(c, text.to_owned()).is_some() {
                return Err(err!(SEPM0018, "the character \"{c}\" is mapped twice"));
            }
        }
        Ok(())
    }
}

fn malformed(element: &Node) -> Error {
    err!(
        SEPM0017,
        "{element:?} is not valid among serialization parameters"
    )
}

/// The values of an element's attributes in no namespace, which must be exactly these.
fn attributes<'a, const N: usize>(element: &'a Node, wanted: [&str; N]) -> Result<[&'a str; N]> {
    let is_own = |attribute: &Node| {
        attribute
            .name()
            .is_some_and(|name| name.namespace().is_empty())
    };
    let values = wanted.map(|name| element.attribute("", name));
    if values.contains(&None) || element.attributes().filter(is_own).count() != N {
        return Err(malformed(element));
    }
    Ok(values.map(Option::unwrap_or_default))
}
