//! Values as text, on their way into the document and back into the rules below.

use std::borrow::Cow;

use vdb_model::{Type, Value, array_literal};

/// The spelling of XML Schema, which PostgreSQL also reads back as the same value.
pub(crate) fn xml_text<'a>(value: &'a Value<'_>, ty: &Type) -> Option<Cow<'a, str>> {
    let text = value.to_text(ty)?;
    Some(match value {
        Value::Timestamp(_) => text.replacen(' ', "T", 1).replace("+00", "+00:00").into(),
        Value::Float(_) => text.strip_suffix(".0").unwrap_or(&text).to_owned().into(),
        _ => text,
    })
}

/// A `text[]` in PostgreSQL's input syntax.
pub(crate) fn text_array<'a>(items: impl Iterator<Item = Option<&'a str>>) -> Value<'static> {
    Value::text(array_literal(items))
}
