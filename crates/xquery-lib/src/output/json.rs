//! The JSON output method.

use foldhash::HashSet;
use vdb_xdm::{Atomic, Item, Result, Sequence, err, limits};

use super::Output;
use super::characters::{Characters, Place};

/// The punctuation and indentation of JSON text.
pub(crate) struct JsonLayout {
    pub out: String,
    indent: bool,
    level: usize,
    is_empty: bool,
}

impl JsonLayout {
    pub fn new(indent: bool) -> Self {
        Self {
            out: String::new(),
            indent,
            level: 0,
            is_empty: false,
        }
    }

    pub fn open(&mut self, bracket: char) {
        self.out.push(bracket);
        (self.level, self.is_empty) = (self.level + 1, true);
    }

    pub fn next_entry(&mut self) {
        if !std::mem::take(&mut self.is_empty) {
            self.out.push(',');
        }
        self.new_line();
    }

    pub fn colon(&mut self) {
        self.out.push_str(if self.indent { ": " } else { ":" });
    }

    pub fn close(&mut self, bracket: char) {
        self.level -= 1;
        if !std::mem::take(&mut self.is_empty) {
            self.new_line();
        }
        self.out.push(bracket);
    }

    fn new_line(&mut self) {
        if self.indent {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n("  ", self.level));
        }
    }
}

pub(super) fn serialize(
    value: &Sequence,
    output: &Output,
    characters: &Characters<'_>,
) -> Result<String> {
    let mut writer = Writer {
        output,
        characters,
        json: JsonLayout::new(output.indent),
    };
    writer.value(value)?;
    Ok(writer.json.out)
}

struct Writer<'a> {
    output: &'a Output,
    characters: &'a Characters<'a>,
    json: JsonLayout,
}

impl Writer<'_> {
    fn string(&mut self, text: &str) -> Result<()> {
        self.json.out.push('"');
        self.characters
            .write(text, Place::JsonString, &mut self.json.out)?;
        limits::push_str(&mut self.json.out, "\"")
    }

    fn value(&mut self, value: &Sequence) -> Result<()> {
        let _level = limits::descend()?;
        match value.as_single() {
            None if value.is_empty() => limits::push_str(&mut self.json.out, "null")?,
            None => {
                return Err(err!(
                    SERE0023,
                    "JSON cannot hold a sequence of several items; use an array"
                ));
            }
            Some(Item::Function(_)) => return Err(err!(SERE0021, "JSON cannot hold a function")),
            Some(Item::Atomic(value))
                if matches!(value, Atomic::Double(_) | Atomic::Float(_))
                    && !value.as_f64().is_some_and(f64::is_finite) =>
            {
                return Err(err!(SERE0020, "JSON cannot hold the number {value}"));
            }
            Some(Item::Atomic(value))
                if value.is_numeric() || matches!(value, Atomic::Boolean(_)) =>
            {
                limits::push_str(&mut self.json.out, &value.to_str())?;
            }
            Some(Item::Atomic(value)) => self.string(&value.to_str())?,
            Some(Item::Node(_)) => {
                let output = Output {
                    method: self.output.node_method,
                    ..Output::default()
                };
                self.string(&super::serialize(value, &output)?)?;
            }
            Some(Item::Array(array)) => {
                self.json.open('[');
                for member in array.iter() {
                    self.json.next_entry();
                    self.value(member)?;
                }
                self.json.close(']');
            }
            Some(Item::Map(map)) => {
                let mut keys = HashSet::default();
                self.json.open('{');
                for (key, value) in map.iter() {
                    if !self.output.allow_duplicate_names && !keys.insert(key.to_str()) {
                        return Err(err!(
                            SERE0022,
                            "two keys of a map are both written \"{key}\""
                        ));
                    }
                    self.json.next_entry();
                    self.string(&key.to_str())?;
                    self.json.colon();
                    self.value(value)?;
                }
                self.json.close('}');
            }
        }
        Ok(())
    }
}
