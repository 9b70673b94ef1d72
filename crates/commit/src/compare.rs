//! Whether a source's row is the one in the log. One value has several spellings, and the log has
//! PostgreSQL's where the source gives its own.

use std::borrow::Cow;

use serde_json::Value as Json;
use vdb_model::{Type, Value};
use xxhash_rust::xxh3::xxh3_128;

use crate::record::Layout;

/// One spelling for equal values; `None` for NULL.
fn canonical<'a>(value: &'a Value<'_>, ty: &Type) -> Option<Cow<'a, str>> {
    let text = value.to_text(ty)?;
    Some(match ty {
        Type::Char(_) => text.trim_end_matches(' ').to_owned().into(),
        Type::Numeric(_) if text.contains('.') && !text.contains(['e', 'E']) => {
            let digits = text.trim_end_matches('0').trim_end_matches('.');
            digits.to_owned().into()
        }
        Type::Float4 | Type::Float8 if *value == Value::Float(0.0) => "0.0".into(),
        Type::Uuid => text.to_ascii_lowercase().into(),
        Type::Json | Type::Jsonb => match serde_json::from_str::<Json>(&text) {
            Ok(mut json) => {
                json.sort_all_objects();
                json.to_string().into()
            }
            Err(_) => text,
        },
        _ => text,
    })
}

/// Whether two values of a column are equal, NULL being equal to NULL.
pub fn same(a: &Value<'_>, b: &Value<'_>, ty: &Type) -> bool {
    a == b || canonical(a, ty) == canonical(b, ty)
}

/// A hash of these columns of a whole row, which is equal for equal values.
pub fn fingerprint(layout: &Layout, columns: &[usize], row: &[Value<'_>]) -> u128 {
    let mut bytes = Vec::new();
    for &at in columns {
        // Neither byte occurs in UTF-8.
        match canonical(&row[at], &layout.columns[at].1) {
            Some(text) => bytes.extend_from_slice(text.as_bytes()),
            None => bytes.push(0xfe),
        }
        bytes.push(0xff);
    }
    xxh3_128(&bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_value_are_the_same() {
        let (text, numeric) = (Value::text, Type::Numeric(None));
        assert!(same(&Value::Decimal(1500, 2), &Value::Int(15), &numeric));
        assert!(!same(&Value::Int(150), &Value::Int(15), &numeric));
        assert!(same(&text("a  "), &text("a"), &Type::Char(3)));
        assert!(!same(&text("a  "), &text("a"), &Type::Text));
        assert!(!same(&text(""), &Value::Null, &Type::Text));
        let (a, b) = (text(r#"{"b":1,"a":2}"#), text(r#"{"a": 2, "b": 1}"#));
        assert!(same(&a, &b, &Type::Json));
        let narrow = Value::Float(0.1f32.into());
        assert!(same(&Value::Float(0.1), &narrow, &Type::Float4));
    }
}
