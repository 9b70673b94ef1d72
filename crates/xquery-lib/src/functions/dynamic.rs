//! Functions on the context, booleans, errors and tracing.

use vdb_xdm::{Atomic, AtomicType, Duration, Error, Result, Sequence};

use crate::arguments::{Call, one, optional};
use crate::registry::Table;
use crate::{CODEPOINT_COLLATION, Method, Output, serialize};

pub(super) const TABLE: Table = &[
    ("true() boolean", |_| one(true)),
    ("false() boolean", |_| one(false)),
    ("boolean(item*) boolean", |c| {
        one(c.take(0).effective_boolean()?)
    }),
    ("not(item*) boolean", |c| {
        one(!c.take(0).effective_boolean()?)
    }),
    ("position() integer !focus", |c| {
        one(c.context.position()?)
    }),
    ("last() integer !focus", |c| one(c.context.size()?)),
    ("current-dateTime() dateTimeStamp", |c| {
        now(c, AtomicType::DateTimeStamp)
    }),
    ("current-date() date", |c| now(c, AtomicType::Date)),
    ("current-time() time", |c| now(c, AtomicType::Time)),
    ("implicit-timezone() dayTimeDuration", |c| {
        one(offset(c.timezone())?)
    }),
    ("default-language() language", |_| {
        one(Atomic::String("en".into(), AtomicType::Language))
    }),
    ("default-collation() string", |c| {
        one(c
            .context
            .statics()
            .collation_uri
            .clone()
            .unwrap_or_else(|| CODEPOINT_COLLATION.into()))
    }),
    ("static-base-uri() anyURI?", |c| {
        optional(c.context.statics().base_uri.clone().map(Atomic::AnyUri))
    }),
    ("environment-variable(string) string?", |c| {
        let found = c
            .context
            .environment()
            .into_iter()
            .find(|(name, _)| name == c.text(0));
        optional(found.map(|(_, value)| value))
    }),
    ("available-environment-variables() string*", |c| {
        Ok(c.context
            .environment()
            .into_iter()
            .map(|(name, _)| name)
            .collect())
    }),
    ("error([QName?, string, item*]) item* !volatile", error),
    ("trace(item*, [string]) item* !volatile", trace),
];

fn now(call: &Call<'_>, ty: AtomicType) -> Result<Sequence> {
    one(Atomic::DateTime(call.context.now().restricted_to(ty), ty))
}

/// A timezone as a duration.
pub(super) fn offset(minutes: i16) -> Result<Atomic> {
    let duration = Duration::new(0, i128::from(minutes) * Duration::MINUTE)?;
    Ok(Atomic::Duration(duration, AtomicType::DayTimeDuration))
}

fn error(call: &mut Call<'_>) -> Result<Sequence> {
    let message = if call.has(1) {
        call.text(1)
    } else {
        "fn:error was called"
    };
    let mut error = match call.atomic(0) {
        Some(Atomic::QName(code)) => Error::named(code.clone(), message),
        _ => Error::new("FOER0000", message),
    };
    if call.has(2) {
        error.value = call.take(2);
    }
    Err(error)
}

fn trace(call: &mut Call<'_>) -> Result<Sequence> {
    let mut output = Output::default();
    output.method = Method::Adaptive;
    output.item_separator = Some(", ".to_owned());
    let (value, label) = (serialize(&call.arguments[0], &output)?, call.text(1));
    let message = if label.is_empty() {
        value
    } else {
        format!("{label} {value}")
    };
    call.context.trace(&message);
    Ok(call.take(0))
}
