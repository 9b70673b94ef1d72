//! Functions that read documents and text, and parse XML.

use encoding_rs::{Encoding, UTF_8};
use vdb_xdm::{Atomic, Error, Node, Result, Sequence, Str, err, limits, names, uri};

use crate::arguments::{Call, one, optional};
use crate::registry::Table;

pub(super) const TABLE: Table = &[
    ("doc(string?) document?", |c| optional(document(c)?)),
    ("doc-available(string?) boolean", |c| available(document(c))),
    ("collection([string?]) item*", collection),
    ("uri-collection([string?]) anyURI*", |c| {
        let uris = collection(c)?
            .into_iter()
            .filter_map(|item| item.as_node()?.document_uri().cloned());
        Ok(uris.map(Atomic::AnyUri).collect())
    }),
    ("unparsed-text(string?, [string]) string?", |c| {
        optional(xml_text(c)?)
    }),
    ("unparsed-text-available(string?, [string]) boolean", |c| {
        available(xml_text(c))
    }),
    ("unparsed-text-lines(string?, [string]) string*", |c| {
        let text = Str::from(xml_text(c)?.unwrap_or_default().replace("\r\n", "\n"));
        let mut lines = Sequence::empty();
        text.split_terminator(['\n', '\r'])
            .try_for_each(|line| lines.push(text.share(line)))?;
        Ok(lines)
    }),
    ("parse-xml(string?) wellformed? !volatile", |c| {
        let base = c.context.statics().base_uri.clone();
        optional(
            c.optional_text(0)
                .map(|text| vdb_xdm::parse_anonymous(text, base))
                .transpose()?,
        )
    }),
    ("parse-xml-fragment(string?) document? !volatile", |c| {
        let base = c.context.statics().base_uri.clone();
        optional(
            c.optional_text(0)
                .map(|text| vdb_xdm::parse_fragment(text, base))
                .transpose()?,
        )
    }),
];

/// The first argument, resolved against the static base URI. `code` is that of an invalid URI.
fn location(call: &Call<'_>, code: &str) -> Result<Option<String>> {
    let Some(reference) = call.optional_text(0) else {
        return Ok(None);
    };
    if !uri::is_valid(reference) {
        return Err(Error::new(
            code,
            format!("\"{reference}\" is not a valid URI"),
        ));
    }
    let base = call.context.statics().base_uri.as_ref();
    let resolved = base.and_then(|base| uri::resolve(reference, base).ok());
    Ok(Some(resolved.unwrap_or_else(|| reference.to_string())))
}

fn available<T>(outcome: Result<Option<T>>) -> Result<Sequence> {
    match outcome {
        Err(error) if error.fatal => Err(error),
        _ => one(matches!(outcome, Ok(Some(_)))),
    }
}

fn document(call: &mut Call<'_>) -> Result<Option<Node>> {
    location(call, "FODC0005")?
        .map(|uri| call.context.document(&uri))
        .transpose()
}

fn collection(call: &mut Call<'_>) -> Result<Sequence> {
    let uri = location(call, "FODC0004")?;
    call.context.collection(uri.as_deref())
}

fn xml_text(call: &mut Call<'_>) -> Result<Option<String>> {
    let text = text(call, call.optional_text(1).cloned())?;
    match text
        .iter()
        .flat_map(|text| text.chars())
        .find(|&c| !names::is_xml_char(c))
    {
        Some(c) => Err(err!(
            FOUT1190,
            "the text holds U+{:04X}, which XML forbids",
            c as u32
        )),
        None => Ok(text),
    }
}

/// The text resource that the first argument names.
pub(crate) fn text(call: &mut Call<'_>, requested: Option<Str>) -> Result<Option<String>> {
    let Some(uri) = location(call, "FOUT1170")? else {
        return Ok(None);
    };
    if uri.contains('#') {
        return Err(err!(
            FOUT1170,
            "the URI of a text resource cannot have a fragment"
        ));
    }
    let encoding = |label: &str| {
        Encoding::for_label(label.as_bytes())
            .ok_or_else(|| err!(FOUT1190, "the encoding \"{label}\" is not supported"))
    };
    let requested = requested.as_deref().map(encoding).transpose()?;
    let (bytes, known) = call.context.resource(&uri)?;
    limits::reserve_text(bytes.len())?;
    let chosen = known.as_deref().map(encoding).transpose()?.or(requested);
    let (text, used, is_malformed) = chosen.unwrap_or(UTF_8).decode(&bytes);
    if is_malformed {
        let code = if chosen.is_some() {
            "FOUT1190"
        } else {
            "FOUT1200"
        };
        return Err(Error::new(
            code,
            format!("\"{uri}\" is not valid {}", used.name()),
        ));
    }
    Ok(Some(text.into_owned()))
}
