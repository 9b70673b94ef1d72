//! Errors on their way between XQuery and PostgreSQL.

use std::rc::Rc;

use vdb_model::{Error, SqlState};
use vdb_xdm::ns;

/// Carries one of vdb's errors through a query, whose `try` cannot catch it.
pub fn from_host(error: Error) -> vdb_xdm::Error {
    let mut carrier = vdb_xdm::Error::limit(&error.message);
    carrier.cause = Some(Rc::new(error));
    carrier
}

pub fn to_host(error: vdb_xdm::Error) -> Error {
    if let Some(own) = error
        .cause
        .as_ref()
        .and_then(|cause| cause.downcast_ref::<Error>())
    {
        return own.clone();
    }
    let is_standard = *error.code.namespace() == ns::ERR;
    let mut message = format!(
        "{}: {}",
        if is_standard {
            error.code.local().to_string()
        } else {
            error.code.to_string()
        },
        error.message
    );
    if let Some(place) = error.location {
        let module = error
            .module
            .as_ref()
            .map(|module| format!("module \"{module}\", "))
            .unwrap_or_default();
        message += &format!(" ({module}line {}, column {})", place.line, place.column);
    }
    let state = match error.code.local().as_str() {
        _ if *error.code.namespace() == vdb_xquery::NAMESPACE => SqlState::NOT_SUPPORTED,
        _ if !is_standard => RAISED,
        code => state_of(code),
    };
    Error::new(state, message)
}

/// As for PL/pgSQL's RAISE.
const RAISED: SqlState = SqlState(*b"P0001");

fn state_of(code: &str) -> SqlState {
    match (code, code.get(2..4)) {
        ("FOER0000", _) => RAISED,
        ("XPST0017", _) => SqlState(*b"42883"),
        (
            "XPST0008" | "XPST0051" | "XPST0081" | "XQST0052" | "XQST0059" | "XPDY0002"
            | "FODC0002",
            _,
        ) => SqlState::UNDEFINED_OBJECT,
        ("XPDY0130", _) => SqlState::LIMIT_EXCEEDED,
        ("XQST0009" | "XQST0075" | "XUST0026", _) => SqlState::NOT_SUPPORTED,
        ("FOAR0001", _) => SqlState::DIVISION_BY_ZERO,
        ("FOAR0002" | "FOCA0001" | "FOCA0003", _) => SqlState::OUT_OF_RANGE,
        ("FODT0001" | "FODT0002", _) => SqlState::DATETIME_OVERFLOW,
        ("FORG0001" | "FOJS0001", _) => SqlState::INVALID_TEXT,
        ("FODC0006", _) => SqlState::INVALID_XML,
        (_, Some("RX")) => SqlState(*b"2201B"),
        (_, Some("ST")) => SqlState::SYNTAX_ERROR,
        (_, Some("TY")) => SqlState::TYPE_MISMATCH,
        _ => SqlState::DATA_EXCEPTION,
    }
}
