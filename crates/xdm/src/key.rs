//! Atomic values as keys of hash tables.

use std::hash::{Hash, Hasher};

use crate::{Atomic, AtomicType, Comparer};

/// A key for grouping, `fn:distinct-values` and hash joins. Keys are equal when the values are
/// `eq` or both NaN; untyped values count as strings.
///
/// A float that equals a decimal only once the decimal is rounded (`0.1`) hashes differently from
/// it. Where both can occur, use [`AtomicKey::among_floats`] for every key.
#[derive(Clone, Debug)]
pub struct AtomicKey {
    value: Atomic,
    hash_as_float: bool,
}

impl AtomicKey {
    #[inline]
    pub fn new(value: Atomic, comparer: &Comparer) -> Self {
        let value = match (&comparer.collation.0, value.as_text(), &value) {
            // No value has this type and representation, so the key equals only other strings'.
            (Some(collator), Some(text), _) => {
                Atomic::Binary(collator.key(text).into(), AtomicType::String)
            }
            (_, _, Atomic::DateTime(moment, ty)) => {
                let mut moment = *moment;
                moment.timezone.get_or_insert(comparer.timezone);
                Atomic::DateTime(moment, *ty)
            }
            _ => value,
        };
        Self {
            value,
            hash_as_float: false,
        }
    }

    /// A key that hashes numbers at the precision of a float.
    pub fn among_floats(value: Atomic, comparer: &Comparer) -> Self {
        Self {
            hash_as_float: true,
            ..Self::new(value, comparer)
        }
    }
}

impl PartialEq for AtomicKey {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Comparer::default().same(&self.value, &other.value)
    }
}

impl Eq for AtomicKey {}

impl Hash for AtomicKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.hash_as_float.then(|| self.value.as_f32()) {
            Some(Some(rounded)) => hash_value(&rounded.into(), state),
            _ => hash_value(&self.value, state),
        }
    }
}

/// A key of a map.
#[derive(Clone)]
pub(crate) struct SameKey(pub Atomic);

/// `op:same-key`
#[inline]
pub(crate) fn is_same_key(a: &Atomic, b: &Atomic) -> bool {
    use Atomic::{DateTime, Double, Float};
    if let Some(text) = a.as_text() {
        return Some(text) == b.as_text();
    }
    Comparer::default().same(a, b)
        && match (a, b) {
            (DateTime(a, _), DateTime(b, _)) => a.timezone.is_some() == b.timezone.is_some(),
            (Double(_) | Float(_), Double(_) | Float(_)) => true,
            (Double(_) | Float(_), _) | (_, Double(_) | Float(_)) => {
                a.as_decimal() == b.as_decimal()
            }
            _ => true,
        }
}

impl PartialEq for SameKey {
    fn eq(&self, other: &Self) -> bool {
        is_same_key(&self.0, &other.0)
    }
}

impl Eq for SameKey {}

impl Hash for SameKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        hash_value(&self.0, state);
    }
}

fn hash_value<H: Hasher>(value: &Atomic, state: &mut H) {
    match value {
        Atomic::Untyped(text) | Atomic::String(text, _) | Atomic::AnyUri(text) => text.hash(state),
        Atomic::Boolean(value) => value.hash(state),
        Atomic::Duration(value, _) => value.hash(state),
        Atomic::DateTime(value, _) => value.instant(0).hash(state),
        Atomic::Binary(bytes, _) => bytes.hash(state),
        Atomic::QName(name) => name.hash(state),
        // Adding zero turns -0 into 0.
        number => number
            .as_f64()
            .filter(|n| !n.is_nan())
            .map(|n| (n + 0.0).to_bits())
            .hash(state),
    }
}
