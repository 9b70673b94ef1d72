//! Reading JSON as maps and arrays or as XML, and turning that XML back.

mod from_xml;
mod reader;

use std::fmt::Write;

use foldhash::HashSet;
use vdb_xdm::{
    Array, Builder, Item, Map, QName, Result, Sequence, Str, err, limits, names, ns, number,
};

use crate::arguments::{Call, Options, one};
use crate::call;
use crate::functions::read_text;
use crate::registry::Table;
use reader::{Reader, Value};

pub(crate) const TABLE: Table = &[
    ("parse-json(string?, [map]) item?", |c| {
        parse(c, c.optional_text(0).cloned())
    }),
    ("json-doc(string?, [map]) item?", |c| {
        let text = read_text(c, None)?;
        parse(c, text.map(Str::from))
    }),
    ("json-to-xml(string?, [map]) document? !volatile", to_xml),
    ("xml-to-json(node?, [map]) string?", from_xml::xml_to_json),
];

type Fallback<'a> = Box<dyn FnMut(String) -> Result<Str> + 'a>;

struct Converter<'a> {
    reader: Reader<'a>,
    duplicates: &'static str,
    /// Whether special characters stay escaped.
    escape: bool,
    /// Replaces the escape sequence of a character that XML forbids.
    fallback: Option<Fallback<'a>>,
}

fn parse(call: &mut Call<'_>, text: Option<Str>) -> Result<Sequence> {
    let Some(text) = text else {
        return Ok(Sequence::empty());
    };
    Converter::with_options(call, &text, &["use-first", "use-last", "reject"])?.document()
}

fn to_xml(call: &mut Call<'_>) -> Result<Sequence> {
    let Some(text) = call.optional_text(0).cloned() else {
        return Ok(Sequence::empty());
    };
    if call.options(1).flag("validate")? == Some(true) {
        return Err(err!(
            FOJS0004,
            "validation needs schema support, which this processor lacks"
        ));
    }
    let mut tree = Builder::new();
    tree.set_base_uri(call.context.statics().base_uri.clone());
    tree.start_document()?;
    let mut converter = Converter::with_options(call, &text, &["retain", "use-first", "reject"])?;
    converter.element(&mut tree, None)?;
    converter.reader.finish()?;
    one(tree.finish())
}

impl<'a> Converter<'a> {
    fn with_options(
        site: &'a mut Call<'_>,
        text: &'a str,
        duplicates: &[&'static str],
    ) -> Result<Self> {
        let options: Options = site.options(1);
        let mut converter = Self {
            reader: Reader::new(text),
            duplicates: options.choice("duplicates", duplicates)?,
            escape: false,
            fallback: None,
        };
        // The option allows extensions of JSON; there are none here.
        options.flag("liberal")?;
        converter.escape = options.flag("escape")?.unwrap_or(false);
        if let Some(function) = options
            .get("fallback", "function(string) item")?
            .and_then(|f| f.first())
        {
            if converter.escape {
                return Err(err!(
                    FOJS0005,
                    "the options \"escape\" and \"fallback\" exclude each other"
                ));
            }
            converter.fallback = Some(Box::new(move |escape| {
                let replacement = call(site.context, &function, vec![escape.into()])?;
                replacement
                    .as_single()
                    .map_or(Ok(Str::default()), Item::string_value)
            }));
        }
        Ok(converter)
    }

    fn document(mut self) -> Result<Sequence> {
        let value = self.value()?;
        self.reader.finish()?;
        Ok(value)
    }

    fn string(&mut self, raw: &str) -> Result<Str> {
        if raw
            .bytes()
            .all(|byte| byte != b'\\' && (b' '..0x7F).contains(&byte))
        {
            return Ok(raw.into());
        }
        let (mut out, mut rest) = (String::new(), raw);
        while let Some((code, length)) = reader::next_code(rest) {
            let (written, after) = rest.split_at(length);
            rest = after;
            match (
                char::from_u32(code).filter(|&c| names::is_xml_char(c)),
                &mut self.fallback,
            ) {
                (Some(c), _) if !self.escape || !(c.is_control() || c == '\\') => out.push(c),
                _ if self.escape => push_escape(&mut out, code),
                (_, Some(fallback)) => limits::push_str(&mut out, &fallback(written.to_owned())?)?,
                _ => out.push(char::REPLACEMENT_CHARACTER),
            }
        }
        Ok(out.into())
    }

    /// Whether a member whose key occurred before is kept.
    fn keeps_duplicate(&self, key: &str) -> Result<bool> {
        match self.duplicates {
            "reject" => Err(err!(
                FOJS0003,
                "the key \"{key}\" occurs twice in a JSON object"
            )),
            policy => Ok(policy != "use-first"),
        }
    }

    fn value(&mut self) -> Result<Sequence> {
        let _level = limits::descend()?;
        Ok(match self.reader.value()? {
            Value::Null => Sequence::empty(),
            Value::Boolean(value) => value.into(),
            Value::Number(raw) => Sequence::optional(number::parse_double(raw)),
            Value::String(raw) => self.string(raw)?.into(),
            Value::Array => {
                let mut members = Vec::new();
                while self.reader.next_member()? {
                    members.push(self.value()?);
                }
                Array::from_iter(members).into()
            }
            Value::Object => {
                let mut map = Map::new();
                while let Some(raw) = self.reader.next_key()? {
                    let (key, value) = (self.string(raw)?, self.value()?);
                    if map.get(&key.clone().into()).is_none() || self.keeps_duplicate(&key)? {
                        map.insert(key, value);
                    }
                }
                map.into()
            }
        })
    }

    fn element(&mut self, tree: &mut Builder, key: Option<&str>) -> Result<()> {
        let (_level, value) = (limits::descend()?, self.reader.value()?);
        let (name, text) = match value {
            Value::Null => ("null", Str::default()),
            Value::Boolean(value) => ("boolean", value.to_string().into()),
            Value::Number(raw) => ("number", raw.into()),
            Value::String(raw) => ("string", self.string(raw)?),
            Value::Array => ("array", Str::default()),
            Value::Object => ("map", Str::default()),
        };
        tree.start_element(&QName::new(ns::FN, "", name))?;
        if let Some(key) = key {
            tree.attribute(&QName::unqualified("key"), key)?;
        }
        for (flag, text) in [("escaped-key", key.unwrap_or("")), ("escaped", &text)] {
            if self.escape && text.contains('\\') {
                tree.attribute(&QName::unqualified(flag), "true")?;
            }
        }
        tree.text(&text)?;
        while value == Value::Array && self.reader.next_member()? {
            self.element(tree, None)?;
        }
        let mut keys = HashSet::default();
        while value == Value::Object
            && let Some(raw) = self.reader.next_key()?
        {
            let key = self.string(raw)?;
            if keys.insert(key.clone()) || self.keeps_duplicate(&key)? {
                self.element(tree, Some(&key))?;
            } else {
                self.value()?;
            }
        }
        tree.end();
        Ok(())
    }
}

/// Appends the shortest escape sequence of a code point.
pub(crate) fn push_escape(out: &mut String, code: u32) {
    if let Some((letter, _)) = reader::SHORT_ESCAPES
        .iter()
        .find(|(_, c)| *c as u32 == code)
    {
        out.extend(['\\', *letter]);
    } else if let Some(beyond) = code.checked_sub(0x10000) {
        let _ = write!(
            out,
            "\\u{:04X}\\u{:04X}",
            0xD800 + (beyond >> 10),
            0xDC00 + (beyond & 0x3FF)
        );
    } else {
        let _ = write!(out, "\\u{code:04X}");
    }
}

/// Appends a character of a JSON string.
pub(crate) fn push_char(out: &mut String, c: char) {
    if c.is_control() || matches!(c, '"' | '\\' | '/') {
        push_escape(out, c as u32);
    } else {
        out.push(c);
    }
}
