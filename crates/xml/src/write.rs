//! Writing what has been read.

use crate::{Event, Reader, escape_attribute, escape_text};

/// Appends the reader's current event in one fixed spelling.
pub fn write_event(out: &mut String, reader: &Reader<'_>, event: Event) {
    match event {
        Event::Start => {
            out.extend(["<", reader.name().qualified()]);
            for (prefix, uri) in reader.namespaces() {
                write_attribute(out, &declaration_name(prefix), uri);
            }
            for attribute in reader.attributes() {
                write_attribute(
                    out,
                    reader.name_of(attribute.name).qualified(),
                    attribute.value,
                );
            }
            out.push('>');
        }
        Event::End => out.extend(["</", reader.name().qualified(), ">"]),
        Event::Text => escape_text(out, reader.text()),
        Event::Comment => out.extend(["<!--", reader.text(), "-->"]),
        Event::Instruction => out.extend(["<?", reader.target(), " ", reader.text(), "?>"]),
        Event::Eof => {}
    }
}

/// The attribute that declares `prefix`.
pub fn declaration_name(prefix: &str) -> String {
    if prefix.is_empty() {
        "xmlns".to_owned()
    } else {
        format!("xmlns:{prefix}")
    }
}

/// Appends ` name="value"`.
pub fn write_attribute(out: &mut String, name: &str, value: &str) {
    out.extend([" ", name, "=\""]);
    escape_attribute(out, value);
    out.push('"');
}
