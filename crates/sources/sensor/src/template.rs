//! Templates: the declarative description of a device's files.

use std::collections::{BTreeMap, HashMap};

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Deserializer};
use vdb_model::{Error, Result, SqlState, Type};
use vdb_recode::Charset;

use crate::tables::{RESERVED_COLUMNS, RESERVED_TABLES};

/// A regular expression that ignores letter case, and in which `^` and `$` match at each line.
#[derive(Clone)]
pub(crate) struct Pattern(pub Regex);

impl Pattern {
    fn new(text: &str) -> Result<Pattern, regex::Error> {
        RegexBuilder::new(text)
            .case_insensitive(true)
            .multi_line(true)
            .crlf(true)
            .build()
            .map(Pattern)
    }
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Pattern, D::Error> {
        Pattern::new(&String::deserialize(input)?).map_err(serde::de::Error::custom)
    }
}

/// The values that a file's header has, by field.
pub(crate) type Fields = HashMap<String, String>;

/// Tests of header fields, which must all hold.
#[derive(Default, Deserialize)]
pub(crate) struct When(BTreeMap<String, FieldTest>);

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a valid regular expression, {\"not\": expression} or {\"bit\": n}"
)]
enum FieldTest {
    Matches(Pattern),
    Not { not: Pattern },
    Bit { bit: u8 },
}

impl When {
    pub fn holds(&self, fields: &Fields) -> bool {
        self.0.iter().all(|(field, test)| {
            let value = fields.get(field).map_or("", String::as_str);
            match test {
                FieldTest::Matches(pattern) => pattern.0.is_match(value),
                FieldTest::Not { not } => !not.0.is_match(value),
                FieldTest::Bit { bit } => value
                    .parse::<u64>()
                    .ok()
                    .and_then(|flags| flags.checked_shr((*bit).into()))
                    .is_some_and(|flags| flags & 1 == 1),
            }
        })
    }
}

/// What a field or a channel holds.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Text,
    Number,
    /// True where the column is there and not 0.
    Flag,
}

impl Kind {
    pub fn ty(self) -> Type {
        match self {
            Kind::Text => Type::Text,
            Kind::Number => Type::Float8,
            Kind::Flag => Type::Bool,
        }
    }
}

/// A device's file format.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Template {
    pub(crate) extensions: Vec<String>,
    /// What the start of the device's files holds, where other files share the extension.
    pub(crate) signature: Option<Pattern>,
    /// The files are written whole, and never read while they grow.
    #[serde(default)]
    pub(crate) finished: bool,
    encoding: Option<String>,
    #[serde(default)]
    pub(crate) fields: Vec<Field>,
    pub(crate) start: Option<Start>,
    /// Of those with one name, a file has the first whose `when` holds.
    pub(crate) series: Vec<Series>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Field {
    pub name: String,
    key: Option<String>,
    line: Option<usize>,
    pattern: Option<Pattern>,
    #[serde(rename = "type")]
    kind: Option<Kind>,
    pub unit: Option<String>,
    pub map: Option<BTreeMap<String, String>>,
    #[serde(default)]
    pub hidden: bool,
    /// A file whose header lacks it is not one that the template can read.
    #[serde(default)]
    pub required: bool,
}

impl Field {
    pub fn kind(&self) -> Kind {
        self.kind.unwrap_or(Kind::Text)
    }

    /// The field's text in a header.
    pub fn find<'h>(&self, header: &'h str) -> Option<&'h str> {
        let mut lines = header
            .split_inclusive('\n')
            .flat_map(|line| line.trim_end_matches(['\r', '\n']).split('\r'));
        let text = match (&self.key, self.line) {
            (Some(key), _) => lines
                .map(|line| {
                    line.trim_start_matches([' ', '"'])
                        .trim_end_matches(['"', ',', ';', '\t'])
                })
                .find_map(|line| {
                    let rest = line
                        .get(..key.len())
                        .filter(|start| start.eq_ignore_ascii_case(key))
                        .map(|_| &line[key.len()..])?;
                    rest.trim_start().strip_prefix(['=', ':'])
                })?,
            (None, Some(line)) => lines.nth(line.checked_sub(1)?)?,
            (None, None) => header,
        };
        let text = match &self.pattern {
            Some(pattern) => pattern.0.captures(text)?.iter().flatten().last()?.as_str(),
            None => text,
        };
        Some(text.trim()).filter(|text| !text.is_empty())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Start {
    pub value: String,
    pub formats: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Series {
    pub name: String,
    element: Option<String>,
    #[serde(default)]
    pub when: When,
    /// The start of the line that comes before the readings.
    pub after: Option<String>,
    #[serde(default)]
    pub skip_lines: u64,
    /// The start of the line that ends them.
    pub until: Option<String>,
    #[serde(default)]
    pub ignore: Vec<String>,
    /// What the first line of a record of several lines holds.
    pub record_start: Option<Pattern>,
    /// Any of these characters; by default, a run of blanks.
    pub delimiter: Option<String>,
    /// What each column's heading matches, if the column is found by that.
    #[serde(default)]
    pub headings: Vec<Option<Pattern>>,
    /// In place of a delimiter: its groups are the columns.
    pub pattern: Option<Pattern>,
    #[serde(default)]
    pub decimal_comma: bool,
    #[serde(default)]
    pub more_columns: bool,
    pub time: Time,
    pub channels: Vec<Channel>,
}

impl Series {
    /// The name of a reading in XML.
    pub fn element(&self) -> &str {
        self.element.as_deref().unwrap_or_else(|| {
            self.name
                .strip_suffix('s')
                .filter(|one| !one.is_empty())
                .unwrap_or(&self.name)
        })
    }
}

/// Where a reading's time comes from. Columns count from 1, and a scale gives seconds.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub(crate) enum Time {
    Interval(String),
    Elapsed(TimeColumn),
    Cumulative(TimeColumn),
    Epoch(TimeColumn),
    Clock {
        columns: Vec<usize>,
        formats: Vec<String>,
    },
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TimeColumn {
    pub column: usize,
    pub scale: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Channel {
    /// Without one, the column is passed over.
    pub name: Option<String>,
    #[serde(default)]
    pub when: When,
    /// By default, the one after the previous channel's.
    pub column: Option<usize>,
    #[serde(default)]
    pub same_column: bool,
    #[serde(default)]
    pub optional: bool,
    /// A point in it can then only be a spreadsheet's thousands separator.
    #[serde(default)]
    pub whole: bool,
    #[serde(rename = "type")]
    kind: Option<Kind>,
    pub unit: Option<String>,
    #[serde(default)]
    pub missing: Vec<String>,
    /// The lowest bit and the number of bits, where a number packs several values.
    pub bits: Option<(u32, u32)>,
    /// Divides this by the number, as a rate comes from a period.
    pub inverse: Option<f64>,
    pub scale: Option<f64>,
    pub offset: Option<f64>,
}

impl Channel {
    #[inline]
    pub fn kind(&self) -> Kind {
        self.kind.unwrap_or(Kind::Number)
    }
}

/// The names that `text` holds in braces.
fn placeholders(text: &str) -> impl Iterator<Item = &str> {
    text.split('{')
        .skip(1)
        .filter_map(|rest| Some(rest.split_once('}')?.0))
}

/// Puts the values of header fields in place of `{name}`, or gives the first that is missing.
pub(crate) fn fill<'t>(text: &'t str, fields: &Fields) -> Result<String, &'t str> {
    placeholders(text).try_fold(text.to_owned(), |filled, name| {
        Ok(filled.replacen(&format!("{{{name}}}"), fields.get(name).ok_or(name)?, 1))
    })
}

impl Template {
    /// Reads a template's JSON, and checks that its parts fit together.
    pub fn parse(json: &str) -> Result<Template> {
        let checked = serde_json::from_str::<Template>(json)
            .map_err(|cause| cause.to_string())
            .and_then(|template| template.check().map(|()| template));
        let template = checked.map_err(|cause| {
            Error::new(
                SqlState::INVALID_PARAMETER,
                format!("invalid template: {cause}"),
            )
            .with_hint("The rows of vdb.templates are examples.")
        })?;
        template.charset()?;
        Ok(template)
    }

    pub(crate) fn charset(&self) -> Result<Charset> {
        let charset: Charset = self.encoding.as_deref().unwrap_or("utf-8").parse()?;
        if !charset.encoding.is_ascii_compatible() {
            return Err(Error::unsupported(format!(
                "a device's files cannot be read in encoding {charset}"
            )));
        }
        Ok(charset)
    }

    /// The first series of each name.
    pub(crate) fn tables(&self) -> impl Iterator<Item = &Series> {
        self.series
            .iter()
            .enumerate()
            .filter(|(at, series)| {
                self.series[..*at]
                    .iter()
                    .all(|earlier| earlier.name != series.name)
            })
            .map(|(_, series)| series)
    }

    /// The channels that a table has in any file, each once.
    pub(crate) fn channels<'t>(&'t self, table: &str) -> Vec<(&'t str, &'t Channel)> {
        let mut found: Vec<(&str, &Channel)> = Vec::new();
        for channel in self
            .series
            .iter()
            .filter(|series| series.name == table)
            .flat_map(|series| &series.channels)
        {
            if let Some(name) = channel
                .name
                .as_deref()
                .filter(|name| found.iter().all(|(known, _)| known != name))
            {
                found.push((name, channel));
            }
        }
        found
    }

    fn check(&self) -> Result<(), String> {
        let require = |holds: bool, otherwise: String| if holds { Ok(()) } else { Err(otherwise) };
        let is_field = |name: &str| {
            require(
                self.fields.iter().any(|field| field.name == name),
                format!("there is no field \"{name}\""),
            )
        };
        let is_free = |name: &str, taken: &[&str]| {
            require(
                vdb_xml::is_ncname(name) && name.len() < 64,
                format!("\"{name}\" is not a name of at most 63 letters, digits and underscores"),
            )?;
            require(
                !taken.contains(&name),
                format!("the name \"{name}\" is taken"),
            )
        };
        require(
            !self.extensions.is_empty() && !self.series.is_empty(),
            "it needs an extension and a series".into(),
        )?;
        let mut taken = RESERVED_COLUMNS.to_vec();
        for field in &self.fields {
            is_free(&field.name, &taken)?;
            taken.push(&field.name);
            require(
                field.key.is_some() || field.line.is_some() || field.pattern.is_some(),
                format!("field \"{}\" needs a key, a line or a pattern", field.name),
            )?;
        }
        self.start
            .iter()
            .flat_map(|start| start.formats.iter().chain([&start.value]))
            .flat_map(|text| placeholders(text))
            .try_for_each(is_field)?;
        for (at, series) in self.series.iter().enumerate() {
            require(
                series.headings.is_empty()
                    || at == 0 && series.after.is_some() && series.delimiter.is_some(),
                "only the first series may have headings, and it then needs after and a delimiter"
                    .into(),
            )?;
            is_free(&series.name, RESERVED_TABLES)?;
            is_free(series.element(), &["recording", "user", "id"])?;
            require(
                series
                    .delimiter
                    .as_ref()
                    .is_none_or(|delimiter| delimiter.is_ascii()),
                "a delimiter must be ASCII".into(),
            )?;
            let (columns, texts) = match &series.time {
                Time::Interval(text) => (Vec::new(), std::slice::from_ref(text)),
                Time::Elapsed(at) | Time::Cumulative(at) | Time::Epoch(at) => {
                    (vec![at.column], &[][..])
                }
                Time::Clock { columns, formats } => (columns.clone(), &formats[..]),
            };
            texts
                .iter()
                .flat_map(|text| placeholders(text))
                .try_for_each(is_field)?;
            let is_absolute = matches!(series.time, Time::Epoch(_) | Time::Clock { .. });
            require(
                is_absolute || self.start.is_some(),
                format!("the times of series \"{}\" need a start", series.name),
            )?;
            let mut columns = columns
                .into_iter()
                .chain(series.channels.iter().filter_map(|channel| channel.column));
            require(
                columns.all(|column| (1..=1000).contains(&column)),
                "columns count from 1 to 1000".into(),
            )?;
            let tests = series
                .channels
                .iter()
                .map(|channel| &channel.when)
                .chain([&series.when]);
            tests
                .flat_map(|when| when.0.keys())
                .try_for_each(|name| is_field(name))?;
            let firsts = self.channels(&series.name);
            for (name, channel) in series
                .channels
                .iter()
                .filter_map(|channel| Some((channel.name.as_deref()?, channel)))
            {
                is_free(name, RESERVED_COLUMNS)?;
                require(
                    channel
                        .bits
                        .is_none_or(|(lowest, count)| lowest < 32 && count <= 32),
                    format!("the bits of channel \"{name}\" lie beyond 32"),
                )?;
                require(
                    firsts
                        .iter()
                        .all(|(first, other)| *first != name || other.kind() == channel.kind()),
                    format!("channel \"{name}\" has two types"),
                )?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_named() {
        let template = |time: &str, channel: &str| {
            format!(
                r#"{{"extensions": ["x"], "series": [{{"name": "m", "time": {time}, "channels": [{channel}]}}]}}"#
            )
        };
        let epoch = r#"{"epoch": {"column": 1}}"#;
        assert!(Template::parse(&template(epoch, r#"{"name": "a"}"#)).is_ok());
        for (json, cause) in [
            (template(epoch, r#"{"nmae": "a"}"#), "unknown field `nmae`"),
            (template(epoch, r#"{"name": "time"}"#), "\"time\" is taken"),
            (template(epoch, r#"{"name": "a><b"}"#), "is not a name"),
            (
                template(epoch, r#"{"when": {"mode": "1"}}"#),
                "no field \"mode\"",
            ),
            (template(epoch, r#"{"column": 0}"#), "count from 1"),
            (template(r#"{"interval": "1"}"#, ""), "need a start"),
        ] {
            let error = Template::parse(&json).err().unwrap();
            assert!(error.message.contains(cause), "{error}");
        }
    }
}
