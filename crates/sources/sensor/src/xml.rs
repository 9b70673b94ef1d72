//! A recording as an XML document, written straight from the raw file.
//!
//! ```text
//! recording[@name, @start] / (header fields, user / (id, measurement* / (time, state, channels)))
//! ```

use vdb_model::{ChildTest, Error, Flow, MICROS_PER_DAY, Result, SqlState, Type, Value, thread};
use vdb_xml::{escape_attribute, escape_name, escape_text, forbidden_char};

use crate::Dataspace;
use crate::readings::Readings;
use crate::recording::Recording;
use crate::template::{Kind, Template};

/// PostgreSQL's limit for one value.
const MAX_DOCUMENT_BYTES: usize = (1 << 30) - 1024;

fn checked(text: &str) -> Result<&str> {
    match forbidden_char(text) {
        Some((_, c)) => Err(Error::new(
            SqlState::BAD_CHARACTER,
            format!(
                "\"{}\" holds U+{:04X}, which XML forbids",
                text.escape_debug(),
                u32::from(c)
            ),
        )),
        None => Ok(text),
    }
}

/// An element's two tags.
struct Tags(String, String);

impl Tags {
    fn new(name: &str) -> Tags {
        Tags(format!("<{name}>"), format!("</{name}>"))
    }

    /// Writes nothing for NULL.
    #[inline]
    fn write(&self, value: &Value<'_>, out: &mut String) -> Result<()> {
        if value.is_null() {
            return Ok(());
        }
        out.push_str(&self.0);
        match value {
            Value::Text(text) => escape_text(out, checked(text)?),
            Value::Float(number) => shortest(*number).write_text(&Type::Float8, out),
            other => other.write_text(&Type::Text, out),
        }
        out.push_str(&self.1);
        Ok(())
    }
}

/// Nearly all readings have few decimals, and integers are much faster to write than floats.
#[inline]
fn shortest(number: f64) -> Value<'static> {
    let exact = |(scale, power): (u8, f64)| {
        let digits = (number * power + 0.5_f64.copysign(number)) as i64;
        (number.abs() < 1e12 && digits as f64 / power == number).then_some(if scale == 0 {
            Value::Int(digits)
        } else {
            Value::Decimal(digits, scale)
        })
    };
    (0..)
        .zip([1.0, 10.0, 100.0, 1000.0])
        .find_map(exact)
        .unwrap_or(Value::Float(number))
}

/// Writes instants as `xs:dateTime` in UTC, working out the date only when it changes.
#[derive(Default)]
struct Clock {
    day: Option<i64>,
    date: String,
}

impl Clock {
    #[inline]
    fn write(&mut self, micros: i64, out: &mut String) {
        let (day, of_day) = (
            micros.div_euclid(MICROS_PER_DAY),
            micros.rem_euclid(MICROS_PER_DAY),
        );
        if self.day.replace(day) != Some(day) {
            let (year, month, day) = Value::civil(day as i32);
            self.date = format!("{year:04}-{month:02}-{day:02}");
        }
        out.push_str(&self.date);
        let digit = |number: i64| char::from(b'0' + (number % 10) as u8);
        let (seconds, mut fraction) = (of_day / 1_000_000, of_day % 1_000_000);
        for (before, part) in [
            ('T', seconds / 3600),
            (':', seconds / 60 % 60),
            (':', seconds % 60),
        ] {
            out.extend([before, digit(part / 10), digit(part)]);
        }
        out.extend((fraction > 0).then_some('.'));
        while fraction > 0 {
            out.push(digit(fraction / 100_000));
            fraction = fraction % 100_000 * 10;
        }
        out.push('Z');
    }
}

/// The document, less the `user` and the readings that fail one of `tests`.
pub(crate) fn document(
    space: &Dataspace,
    recording: &Recording<'_>,
    tests: &[ChildTest],
) -> Result<String> {
    let template = &recording.settings.template;
    // A test of an element that holds readings would see that some are gone.
    let holds_readings = |name: &str| {
        matches!(name, "recording" | "user")
            || template.tables().any(|series| series.element() == name)
    };
    let tests = if tests.iter().any(|test| holds_readings(&test.child)) {
        &[]
    } else {
        tests
    };
    let mut out = String::from("<recording name=\"");
    escape_attribute(&mut out, checked(recording.name)?);
    if let Some(start) = recording.start() {
        out.push_str("\" start=\"");
        Clock::default().write(start, &mut out);
    }
    out.push_str("\">");
    for field in template.fields.iter().filter(|field| !field.hidden) {
        Tags::new(&field.name).write(&recording.field(field)?, &mut out)?;
    }
    let subject = recording.context.subject.map_or(Value::Null, Value::text);
    if tests
        .iter()
        .filter(|test| test.element == "user" && test.child == "id")
        .all(|test| test.may_pass(&subject))
    {
        out.push_str("<user>");
        Tags::new("id").write(&subject, &mut out)?;
        for series in template.tables() {
            if let Some(readings) = Readings::new(recording, &series.name)? {
                write_series(space, &readings, series.element(), tests, &mut out)?;
            }
        }
        out.push_str("</user>");
    }
    out.push_str("</recording>");
    Ok(out)
}

/// Whether [`document`] can write an element of this name.
pub(crate) fn has_element(template: &Template, name: &str) -> bool {
    matches!(name, "recording" | "user" | "id" | "time" | "state")
        || template.fields.iter().any(|field| field.name == name)
        || template.tables().any(|series| {
            let channels = template.channels(&series.name);
            series.element() == name || channels.iter().any(|(known, _)| **known == *name)
        })
}

fn write_series(
    space: &Dataspace,
    readings: &Readings<'_>,
    element: &str,
    tests: &[ChildTest],
    out: &mut String,
) -> Result<()> {
    let recording = readings.recording;
    let known = recording.settings.template.channels(&readings.series.name);
    let channels: Vec<_> = known
        .iter()
        .filter_map(|(name, _)| Some((readings.channel(name)?, Tags::new(name))))
        .collect();
    let tests = tests
        .iter()
        .filter(|test| test.element == element && test.child != "time");
    let tests: Vec<_> = tests
        .map(|test| (test, readings.channel(&test.child)))
        .collect();
    let (open, close, state_tags) = (
        format!("<{element}><time>"),
        format!("</{element}>"),
        Tags::new("state"),
    );
    let index = space.indexes.get(readings)?;
    let write_block = |part: usize| {
        let (mut out, mut clock) = (
            String::with_capacity(if tests.is_empty() {
                16 * index.blocks[part].len
            } else {
                0
            }),
            Clock::default(),
        );
        let _ = readings.read(&index.blocks[part], |reading| {
            let state = recording
                .context
                .state_at(reading.time)
                .map_or(Value::Null, |state| Value::text(state.name));
            for (test, channel) in &tests {
                let passes = match channel {
                    Some(channel) => test.may_pass(&reading.value(*channel)?),
                    None => test.child == "state" && test.may_pass(&state),
                };
                if !passes {
                    return Ok(Flow::Continue);
                }
            }
            out.push_str(&open);
            clock.write(reading.time, &mut out);
            out.push_str("</time>");
            state_tags.write(&state, &mut out)?;
            for (channel, tags) in &channels {
                tags.write(&reading.value(*channel)?, &mut out)?;
            }
            out.push_str(&close);
            Ok(Flow::Continue)
        })?;
        Ok(out)
    };
    let append = |part: String| {
        if out.len() + part.len() > MAX_DOCUMENT_BYTES {
            return Err(Error::new(
                SqlState::LIMIT_EXCEEDED,
                format!("the XML of \"{}\" is larger than 1 GB", recording.name),
            )
            .with_hint("Query the source's tables, which have no such limit."));
        }
        out.push_str(&part);
        Ok(true)
    };
    thread::in_order(
        index.blocks.len(),
        |part, emit| write_block(part).map(|text| _ = emit(text)),
        append,
    )
}

/// The XML Schema particles for documents of these names.
pub(crate) fn schema(template: &Template, names: &[String]) -> String {
    let optional = |name: &str, kind| {
        let ty = match kind {
            Kind::Text => "string",
            Kind::Number => "double",
            Kind::Flag => "boolean",
        };
        format!(r#"<xs:element name="{name}" type="xs:{ty}" minOccurs="0"/>"#)
    };
    let holding = |name: &str, occurs: &str, children: &str, attributes: &str| {
        format!(
            r#"<xs:element name="{name}"{occurs}><xs:complexType><xs:sequence>{children}</xs:sequence>{attributes}</xs:complexType></xs:element>"#
        )
    };
    let mut user = optional("id", Kind::Text);
    for series in template.tables() {
        let mut children = format!(
            r#"<xs:element name="time" type="xs:dateTime"/>{}"#,
            optional("state", Kind::Text)
        );
        children.extend(
            template
                .channels(&series.name)
                .into_iter()
                .map(|(name, channel)| optional(name, channel.kind())),
        );
        user += &holding(
            series.element(),
            r#" minOccurs="0" maxOccurs="unbounded""#,
            &children,
            "",
        );
    }
    let fields: String = template
        .fields
        .iter()
        .filter(|field| !field.hidden)
        .map(|field| optional(&field.name, field.kind()))
        .collect();
    let attributes = r#"<xs:attribute name="name" type="xs:string" use="required"/><xs:attribute name="start" type="xs:dateTime"/>"#;
    let recording = holding(
        "recording",
        "",
        &(fields + &holding("user", "", &user, "")),
        attributes,
    );
    names
        .iter()
        .map(|name| holding(&escape_name(name), r#" minOccurs="0""#, &recording, ""))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_times_read_back_the_same() {
        for number in [0.0, -3.0, 24.7, -0.05, 0.1 + 0.2, 1e300, 123_456.789] {
            assert_eq!(
                shortest(number).to_text(&Type::Float8).unwrap().parse(),
                Ok(number)
            );
        }
        let mut out = String::new();
        Clock::default().write(MICROS_PER_DAY + 3_723_050_000, &mut out);
        assert_eq!(out, "1970-01-02T01:02:03.05Z");
    }
}
