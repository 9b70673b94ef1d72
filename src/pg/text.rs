//! Text between vdb, which works in UTF-8, and the database's encoding.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};

use pgrx::pg_sys;

const UTF8: i32 = pg_sys::pg_enc::PG_UTF8 as i32;

pub fn database_is_utf8() -> bool {
    // SAFETY: reads a global.
    unsafe { pg_sys::GetDatabaseEncoding() == UTF8 }
}

/// A C string in the database's encoding, in the current memory context. It raises an error for a
/// zero byte, and for a character that the encoding lacks.
pub fn to_c(text: &str) -> *mut c_char {
    // SAFETY: the conversion returns its input, which is terminated, or a new string.
    unsafe { pg_sys::pg_any_to_server(copy(text.as_bytes()), text.len() as i32, UTF8) }
}

/// As [`to_c`], but it raises nothing: what might not convert is escaped.
pub fn for_message(text: &str) -> *mut c_char {
    // SAFETY: reads globals. An error in converting for the client would be fatal at a transaction's end.
    let converts =
        unsafe { pg_sys::IsTransactionState() || pg_sys::pg_get_client_encoding() == UTF8 };
    let utf8 = converts && database_is_utf8();
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            c if c != '\0' && (utf8 || c.is_ascii()) => shown.push(c),
            c => shown.extend(c.escape_unicode()),
        }
    }
    copy(shown.as_bytes())
}

fn copy(bytes: &[u8]) -> *mut c_char {
    // SAFETY: the allocation has room for the bytes and a terminator.
    unsafe {
        let copy = pg_sys::palloc(bytes.len() + 1).cast::<u8>();
        copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        *copy.add(bytes.len()) = 0;
        copy.cast()
    }
}

/// Decodes text in the database's encoding.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    if (bytes.is_ascii() || database_is_utf8())
        && let Ok(text) = str::from_utf8(bytes)
    {
        return text.into();
    }
    // SAFETY: the conversion returns its input, or a new terminated string.
    unsafe {
        let converted = pg_sys::pg_server_to_any(copy(bytes), bytes.len() as i32, UTF8);
        CStr::from_ptr(converted)
            .to_string_lossy()
            .into_owned()
            .into()
    }
}

/// # Safety
/// `text` is a terminated string in the database's encoding.
pub unsafe fn from_c(text: *const c_char) -> String {
    decode(unsafe { CStr::from_ptr(text) }.to_bytes()).into_owned()
}

/// A name as SQL needs it written.
pub fn quote_identifier(name: &str) -> String {
    // SAFETY: takes and returns terminated strings.
    unsafe { from_c(pg_sys::quote_identifier(to_c(name))) }
}

/// A name within a schema, as SQL needs it written.
pub fn qualified(schema: &str, name: &str) -> String {
    format!("{}.{}", quote_identifier(schema), quote_identifier(name))
}

/// A string constant of SQL.
pub fn quote_literal(text: &str) -> String {
    // SAFETY: takes and returns terminated strings.
    unsafe { from_c(pg_sys::quote_literal_cstr(to_c(text))) }
}
