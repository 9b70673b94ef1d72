//! XML Schema's simple types: the SQL type of each, and which texts it allows.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::{Arc, OnceLock};

use fancy_regex::Regex;
use vdb_model::{MICROS_PER_DAY, Type, Value};
use vdb_xml::is_space;

use crate::values;

const ZONE: &str = r"(Z|[+\-][0-9]{2}:[0-9]{2})?";

/// What gives a type's values their order.
#[derive(Clone, Debug)]
enum Primitive {
    Text,
    Decimal,
    Float,
    Date,
    Time,
    DateTime,
    List(Arc<Simple>),
    Union(Vec<Arc<Simple>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Spaces {
    Preserve,
    Replace,
    Collapse,
}

#[derive(Clone, Debug)]
enum Facet {
    OneOf(Vec<String>),
    /// Compiled when first used; `None` inside if it cannot be.
    Pattern(String, Arc<OnceLock<Option<Regex>>>),
    Lexical(fn(&str) -> bool),
    /// A facet's name and value.
    Bound(String, String),
}

/// The part that a value plays among a document's ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum IdRole {
    None,
    Id,
    Reference,
}

#[derive(Clone, Debug)]
pub(crate) struct Simple {
    /// The built-in type that it derives from.
    name: String,
    pub sql: Type,
    primitive: Primitive,
    spaces: Spaces,
    pub(super) role: IdRole,
    facets: Vec<Facet>,
}

fn integer_bounds(name: &str) -> Option<(Option<i128>, Option<i128>, Type)> {
    let signed = |bits: u32, ty| (Some(-1 << (bits - 1)), Some((1 << (bits - 1)) - 1), ty);
    let unsigned = |bits: u32, ty| (Some(0), Some((1 << bits) - 1), ty);
    let big = Type::Numeric(None);
    Some(match name {
        "integer" => (None, None, big),
        "nonNegativeInteger" => (Some(0), None, big),
        "positiveInteger" => (Some(1), None, big),
        "nonPositiveInteger" => (None, Some(0), big),
        "negativeInteger" => (None, Some(-1), big),
        "byte" => signed(8, Type::Int2),
        "short" => signed(16, Type::Int2),
        "int" => signed(32, Type::Int4),
        "long" => signed(64, Type::Int8),
        "unsignedByte" => unsigned(8, Type::Int2),
        "unsignedShort" => unsigned(16, Type::Int4),
        "unsignedInt" => unsigned(32, Type::Int8),
        "unsignedLong" => unsigned(64, big),
        _ => return None,
    })
}

fn pattern(text: String) -> Facet {
    Facet::Pattern(text, Arc::default())
}

impl Simple {
    fn new(name: &str, sql: Type, primitive: Primitive, facets: Vec<Facet>) -> Self {
        Self {
            name: name.to_owned(),
            sql,
            primitive,
            spaces: Spaces::Collapse,
            role: IdRole::None,
            facets,
        }
    }

    /// The built-in type `name`. One that is not known allows any text.
    pub(super) fn builtin(name: &str) -> Self {
        let text = |facet| Self::new(name, Type::Text, Primitive::Text, vec![facet]);
        if let Some((least, most, sql)) = integer_bounds(name) {
            let bounds = [("minInclusive", least), ("maxInclusive", most)].into_iter();
            let bounds = bounds
                .filter_map(|(facet, value)| Some(Facet::Bound(facet.into(), value?.to_string())));
            let whole = Facet::Lexical(|text| !text.contains('.'));
            return Self::new(
                name,
                sql,
                Primitive::Decimal,
                [whole].into_iter().chain(bounds).collect(),
            );
        }
        match name {
            "decimal" => Self::new(name, Type::Numeric(None), Primitive::Decimal, Vec::new()),
            "float" => Self::new(name, Type::Float4, Primitive::Float, Vec::new()),
            "double" => Self::new(name, Type::Float8, Primitive::Float, Vec::new()),
            "date" => Self::new(name, Type::Date, Primitive::Date, Vec::new()),
            "time" => Self::new(name, Type::Time, Primitive::Time, Vec::new()),
            "dateTime" | "dateTimeStamp" => {
                Self::new(name, Type::TimestampTz, Primitive::DateTime, Vec::new())
            }
            "boolean" => Self {
                sql: Type::Bool,
                ..text(Facet::Lexical(|text| {
                    matches!(text, "true" | "false" | "0" | "1")
                }))
            },
            "ID" => Self {
                role: IdRole::Id,
                ..text(Facet::Lexical(vdb_xml::is_name))
            },
            "IDREF" => Self {
                role: IdRole::Reference,
                ..text(Facet::Lexical(vdb_xml::is_name))
            },
            "Name" | "QName" | "NOTATION" => text(Facet::Lexical(vdb_xml::is_name)),
            "NCName" | "ENTITY" => text(Facet::Lexical(vdb_xml::is_ncname)),
            "NMTOKEN" => text(Facet::Lexical(|text| {
                !text.is_empty() && text.chars().all(vdb_xml::is_name_char)
            })),
            "IDREFS" | "NMTOKENS" | "ENTITIES" => {
                let mut list =
                    Self::list(Self::builtin(&name.replace("IES", "Y").replace('S', "")).into());
                list.restrict(&[("minLength", "1")]);
                list
            }
            "language" => text(pattern("[a-zA-Z]{1,8}(-[a-zA-Z0-9]{1,8})*".into())),
            "hexBinary" => text(pattern("([0-9a-fA-F]{2})*".into())),
            "base64Binary" => text(pattern(
                "(([A-Za-z0-9+/] ?){4})*(([A-Za-z0-9+/] ?){2}([A-Za-z0-9+/] ?=|= ?=))?".into(),
            )),
            "duration" => text(pattern(
                r"-?P([0-9]+Y)?([0-9]+M)?([0-9]+D)?(T([0-9]+H)?([0-9]+M)?([0-9]+(\.[0-9]+)?S)?)?"
                    .into(),
            )),
            "gYear" => text(pattern(format!("-?[0-9]{{4,}}{ZONE}"))),
            "gYearMonth" => text(pattern(format!("-?[0-9]{{4,}}-(0[1-9]|1[0-2]){ZONE}"))),
            "gMonth" => text(pattern(format!("--(0[1-9]|1[0-2]){ZONE}"))),
            "gMonthDay" => text(pattern(format!(
                "--(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01]){ZONE}"
            ))),
            "gDay" => text(pattern(format!("---(0[1-9]|[12][0-9]|3[01]){ZONE}"))),
            _ => {
                let spaces = match name {
                    "normalizedString" => Spaces::Replace,
                    "token" | "anyURI" => Spaces::Collapse,
                    _ => Spaces::Preserve,
                };
                Self {
                    spaces,
                    ..Self::new(name, Type::Text, Primitive::Text, Vec::new())
                }
            }
        }
    }

    pub(super) fn list(item: Arc<Self>) -> Self {
        Self {
            role: item.role,
            ..Self::new("list", Type::Text, Primitive::List(item), Vec::new())
        }
    }

    pub(super) fn union(members: Vec<Arc<Self>>) -> Self {
        Self {
            spaces: Spaces::Preserve,
            ..Self::new("union", Type::Text, Primitive::Union(members), Vec::new())
        }
    }

    /// Adds the facets of one restriction, as names and values.
    pub(super) fn restrict(&mut self, facets: &[(&str, &str)]) {
        let values_of = |wanted: &'static str| {
            facets
                .iter()
                .filter(move |(name, _)| *name == wanted)
                .map(|(_, value)| *value)
        };
        let allowed: Vec<String> = values_of("enumeration")
            .map(|value| self.normalise(value).into_owned())
            .collect();
        let patterns: Vec<String> = values_of("pattern").map(str::to_owned).collect();
        self.facets
            .extend((!allowed.is_empty()).then_some(Facet::OneOf(allowed)));
        self.facets
            .extend((!patterns.is_empty()).then(|| pattern(patterns.join("|"))));
        for &(name, value) in facets {
            match (name, value) {
                ("whiteSpace", "replace") => self.spaces = Spaces::Replace,
                ("whiteSpace", "collapse") => self.spaces = Spaces::Collapse,
                ("enumeration" | "pattern" | "whiteSpace", _) => {}
                _ => self
                    .facets
                    .push(Facet::Bound(name.to_owned(), value.trim().to_owned())),
            }
        }
    }

    pub(super) fn normalise<'t>(&self, text: &'t str) -> Cow<'t, str> {
        match self.spaces {
            _ if !text.contains(is_space) => text.into(),
            Spaces::Preserve => text.into(),
            Spaces::Replace => text.replace(is_space, " ").into(),
            Spaces::Collapse => text
                .split_ascii_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
                .into(),
        }
    }

    /// The value of a number or a moment; `None` if `text` is not one.
    fn ordered(&self, text: &str) -> Option<Value<'static>> {
        let bytes = text.as_bytes();
        let shifted = |(micros, zone): (i64, &[u8])| {
            Some(
                micros
                    - if zone.is_empty() {
                        0
                    } else {
                        values::zone(zone)?
                    },
            )
        };
        match self.primitive {
            Primitive::Decimal if text.contains(['e', 'E']) || !values::is_number(text) => None,
            Primitive::Decimal => text
                .parse()
                .ok()
                .map(Value::Int)
                .or(Value::parse_decimal(bytes))
                .or(text.parse().ok().map(Value::Float)),
            Primitive::Float
                if values::is_number(text) || matches!(text, "INF" | "-INF" | "NaN") =>
            {
                text.parse().ok().map(Value::Float)
            }
            _ if text.contains(' ') => None,
            Primitive::Date => shifted(
                values::date(bytes).map(|(days, zone)| (i64::from(days) * MICROS_PER_DAY, zone))?,
            )
            .map(Value::Int),
            Primitive::Time => shifted(values::clock(bytes, false)?).map(Value::Int),
            Primitive::DateTime if text.contains('T') => values::timestamp(bytes, true, false)
                .or(values::timestamp(bytes, false, false))
                .map(Value::Int),
            _ => None,
        }
    }

    fn compare(&self, a: &str, b: &str) -> Option<Ordering> {
        let as_floats = || a.parse::<f64>().ok()?.partial_cmp(&b.parse().ok()?);
        self.ordered(a)?
            .compare(&self.ordered(b)?)
            .or_else(as_floats)
    }

    /// Whether two texts are the same value.
    pub(super) fn equal(&self, a: &str, b: &str) -> bool {
        let (a, b) = (self.normalise(a), self.normalise(b));
        a == b || self.compare(&a, &b) == Some(Ordering::Equal)
    }

    /// Why `text` is not allowed, as the end of a sentence about it.
    pub(super) fn fault(&self, text: &str) -> Option<String> {
        let text = &*self.normalise(text);
        let invalid = || format!("is not a valid {}", self.name);
        match &self.primitive {
            Primitive::Text => {}
            Primitive::List(item) => {
                if let Some(fault) = text
                    .split_ascii_whitespace()
                    .find_map(|token| item.fault(token))
                {
                    return Some(format!("has an item that {fault}"));
                }
            }
            Primitive::Union(members)
                if members.iter().any(|member| member.fault(text).is_none()) => {}
            _ if self.ordered(text).is_none() => return Some(invalid()),
            _ => {}
        }
        self.facets.iter().find_map(|facet| match facet {
            Facet::Lexical(allows) => (!allows(text)).then(invalid),
            Facet::OneOf(allowed) => {
                (!allowed.iter().any(|value| self.equal(value, text))).then(|| {
                    format!(
                        "is not one of: {}",
                        crate::layout::excerpt(&allowed.join(", "))
                    )
                })
            }
            Facet::Pattern(source, compiled) => {
                match compiled.get_or_init(|| Regex::new(&translate(source)).ok()) {
                    Some(regex) => (!regex.is_match(text).unwrap_or(false))
                        .then(|| format!("does not match the pattern {source}")),
                    None => Some(format!("cannot be checked against the pattern {source}")),
                }
            }
            Facet::Bound(name, bound) => (self.within(name, bound, text) == Some(false))
                .then(|| format!("breaks {name} {bound}")),
        })
    }

    fn within(&self, facet: &str, bound: &str, text: &str) -> Option<bool> {
        let length = || match (&self.primitive, self.name.as_str()) {
            (Primitive::List(_), _) => text.split_ascii_whitespace().count(),
            (_, "hexBinary") => text.len() / 2,
            (_, "base64Binary") => {
                text.bytes().filter(|byte| !b" =".contains(byte)).count() * 3 / 4
            }
            _ => text.chars().count(),
        };
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let (whole, fraction) = (
            whole.trim_start_matches(['+', '-', '0']),
            fraction.trim_end_matches('0'),
        );
        let count = || bound.parse::<usize>().ok();
        Some(match facet {
            "length" => length() == count()?,
            "minLength" => length() >= count()?,
            "maxLength" => length() <= count()?,
            "totalDigits" => whole.len() + fraction.len() <= count()?,
            "fractionDigits" => fraction.len() <= count()?,
            "minInclusive" => self.compare(text, bound)?.is_ge(),
            "minExclusive" => self.compare(text, bound)?.is_gt(),
            "maxInclusive" => self.compare(text, bound)?.is_le(),
            "maxExclusive" => self.compare(text, bound)?.is_lt(),
            _ => return None,
        })
    }
}

/// An XML Schema pattern in the regex library's syntax.
fn translate(pattern: &str) -> String {
    let pattern = pattern.replace("{IsBasicLatin}", "{ASCII}");
    let mut out = String::from("^(?:");
    let (mut chars, mut classes) = (pattern.chars().peekable(), 0usize);
    while let Some(c) = chars.next() {
        match c {
            '\\' => match chars.next().unwrap_or('\\') {
                'i' => out.push_str(r"[\p{L}_:]"),
                'I' => out.push_str(r"[^\p{L}_:]"),
                'c' => out.push_str(r"[\p{L}\p{M}\p{Nd}_:.\-]"),
                'C' => out.push_str(r"[^\p{L}\p{M}\p{Nd}_:.\-]"),
                's' => out.push_str(r"[ \t\n\r]"),
                'S' => out.push_str(r"[^ \t\n\r]"),
                'w' => out.push_str(r"[^\p{P}\p{Z}\p{C}]"),
                'W' => out.push_str(r"[\p{P}\p{Z}\p{C}]"),
                other => out.extend(['\\', other]),
            },
            '-' if classes > 0 && chars.peek() == Some(&'[') => out.push_str("--"),
            '^' if out.ends_with('[') && classes > 0 => out.push(c),
            '^' | '$' | '&' | '~' => out.extend(['\\', c]),
            _ => {
                classes = (classes + usize::from(c == '[')).saturating_sub(usize::from(c == ']'));
                out.push(c);
            }
        }
    }
    out + ")$"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_types_and_facets_judge_texts() {
        for (base, facets, valid, invalid) in [
            ("unsignedByte", &[][..], " 255 ", "256"),
            ("integer", &[], "+007", "7.0"),
            (
                "decimal",
                &[("totalDigits", "3"), ("maxExclusive", "20")],
                "019.90",
                "20",
            ),
            ("decimal", &[("fractionDigits", "1")], "1.50", "1.55"),
            ("double", &[], "-INF", "Infinity"),
            (
                "date",
                &[("minInclusive", "2020-01-01")],
                "2020-02-29Z",
                "2019-12-31",
            ),
            ("dateTime", &[], "2020-02-29T01:02:03", "2020-02-29"),
            (
                "string",
                &[("pattern", r"\d{3}-[A-Z-[I]]$")],
                "123-A$",
                "123-I$",
            ),
            ("token", &[("enumeration", "a b")], " a  b", "a"),
            ("NMTOKENS", &[("maxLength", "2")], "a b", "a b c"),
            ("ENTITIES", &[], "a b", "1"),
        ] {
            let mut ty = Simple::builtin(base);
            ty.restrict(facets);
            assert_eq!(ty.fault(valid), None, "{base} {valid}");
            assert!(ty.fault(invalid).is_some(), "{base} {invalid}");
        }
    }
}
