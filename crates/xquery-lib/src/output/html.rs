//! What the HTML and XHTML methods know about HTML.

use vdb_xdm::{QName, Result, err, ns};

use super::{Method, Output};

const VOID: &str = "area base br col embed hr img input link meta param";
const VOID_IN_4: &str = "basefont frame isindex";
const VOID_IN_5: &str = "command keygen source track wbr";
const INLINE: &str = "a abbr acronym applet area audio b basefont bdi bdo big br button canvas cite \
    code data datalist del dfn em embed font i iframe img input ins kbd label map mark math meter \
    noscript object output progress q ruby s samp select small span strike strong sub sup svg \
    textarea time tt u var video wbr";
const FORMATTED: &str = "pre script style textarea title";
const BOOLEAN_ATTRIBUTES: &str = "async autofocus autoplay checked compact controls declare default \
    defer disabled formnovalidate hidden ismap loop multiple muted nohref noresize noshade \
    novalidate nowrap open readonly required reversed selected";
const URI_ATTRIBUTES: &str = "action archive background cite classid codebase data datasrc for \
    formaction href icon longdesc manifest poster profile src usemap";
const EMBEDDED_NAMESPACES: [&str; 3] = [
    ns::XHTML,
    "http://www.w3.org/2000/svg",
    "http://www.w3.org/1998/Math/MathML",
];

fn lists(list: &str, name: &str) -> bool {
    list.split(' ').any(|word| word.eq_ignore_ascii_case(name))
}

/// The flavour of HTML being written.
#[derive(Clone, Copy)]
pub(super) struct Html {
    pub is_xhtml: bool,
    pub is_html5: bool,
}

impl Html {
    /// `None` for the other methods.
    pub fn of(output: &Output) -> Result<Option<Self>> {
        let version = match (output.method, output.html_version, &output.version) {
            (Method::Html | Method::Xhtml, Some(version), _) => version,
            (Method::Html, None, Some(version)) => version.parse().unwrap_or(0.0),
            (Method::Html, None, None) => 5.0,
            (Method::Xhtml, ..) => 4.0,
            _ => return Ok(None),
        };
        if !(1.0..=5.0).contains(&version) {
            return Err(err!(SESU0013, "this version of HTML is not supported"));
        }
        Ok(Some(Self {
            is_xhtml: output.method == Method::Xhtml,
            is_html5: version == 5.0,
        }))
    }

    /// Whether the element is one of HTML's.
    pub fn owns(self, element: &QName) -> bool {
        match element.namespace().as_str() {
            "" => !self.is_xhtml || self.is_html5,
            ns::XHTML => self.is_xhtml || self.is_html5,
            _ => false,
        }
    }

    /// Whether the element is one of HTML's and in a list that is separated by spaces.
    pub fn is(self, element: &QName, list: &str) -> bool {
        self.owns(element) && lists(list, element.local())
    }

    pub fn is_void(self, element: &QName) -> bool {
        self.is(element, VOID)
            || self.is(element, if self.is_html5 { VOID_IN_5 } else { VOID_IN_4 })
    }

    pub fn is_inline(self, element: &QName) -> bool {
        self.is(element, INLINE)
    }

    pub fn is_formatted(self, element: &QName) -> bool {
        self.is(element, FORMATTED)
    }

    /// Whether elements of the namespace are written without a prefix.
    pub fn drops_prefix(self, namespace: &str) -> bool {
        self.is_html5 && EMBEDDED_NAMESPACES.contains(&namespace)
    }

    /// Whether the attribute is written as its name alone.
    pub fn minimizes(self, attribute: &str, value: &str) -> bool {
        !self.is_xhtml
            && attribute.eq_ignore_ascii_case(value)
            && lists(BOOLEAN_ATTRIBUTES, attribute)
    }

    pub fn holds_uri(self, element: &QName, attribute: &str) -> bool {
        lists(URI_ATTRIBUTES, attribute) || (self.is(element, "a") && lists("name", attribute))
    }
}
