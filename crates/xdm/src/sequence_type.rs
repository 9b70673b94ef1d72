//! Sequence types: matching and subtyping.

use std::fmt;
use std::rc::Rc;

use crate::{AtomicType, Item, NodeTest, Sequence, Signature};

/// How many items a [`SequenceType`] allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occurrence {
    /// `empty-sequence()`
    Zero,
    One,
    ZeroOrOne,
    ZeroOrMore,
    OneOrMore,
}

impl Occurrence {
    #[inline]
    pub fn allows(self, count: usize) -> bool {
        match self {
            Self::Zero => count == 0,
            Self::One => count == 1,
            Self::ZeroOrOne => count <= 1,
            Self::ZeroOrMore => true,
            Self::OneOrMore => count >= 1,
        }
    }
}

/// The type of one item.
#[derive(Clone, Debug, PartialEq)]
pub enum ItemType {
    /// `item()`
    Any,
    Atomic(AtomicType),
    Node(NodeTest),
    /// `None` is `function(*)`.
    Function(Option<Rc<Signature>>),
    /// `map(*)` is `map(xs:anyAtomicType, item()*)`.
    Map(AtomicType, Rc<SequenceType>),
    /// `array(*)` is `array(item()*)`.
    Array(Rc<SequenceType>),
}

/// The type of a sequence.
#[derive(Clone, Debug, PartialEq)]
pub struct SequenceType {
    pub item: ItemType,
    pub occurrence: Occurrence,
}

impl SequenceType {
    /// `item()*`
    pub const ANY: Self = Self::new(ItemType::Any, Occurrence::ZeroOrMore);
    /// `empty-sequence()`
    pub const EMPTY: Self = Self::new(ItemType::Any, Occurrence::Zero);

    pub const fn new(item: ItemType, occurrence: Occurrence) -> Self {
        Self { item, occurrence }
    }

    pub const fn atomic(ty: AtomicType, occurrence: Occurrence) -> Self {
        Self::new(ItemType::Atomic(ty), occurrence)
    }

    /// Whether this is `item()*`.
    #[inline]
    pub fn is_any(&self) -> bool {
        matches!(
            (&self.item, self.occurrence),
            (ItemType::Any, Occurrence::ZeroOrMore)
        )
    }

    /// `instance of`
    #[inline]
    pub fn matches(&self, value: &Sequence) -> bool {
        self.occurrence.allows(value.len())
            && match (&self.item, value.as_slice()) {
                (ItemType::Any, _) => true,
                (ty, Some(items)) => items.iter().all(|item| ty.matches(item)),
                // The integers of a range all have one type.
                (ty, None) => ty.matches(&0.into()),
            }
    }

    /// Whether every value of this type is one of `other`.
    pub fn is_subtype_of(&self, other: &Self) -> bool {
        let has_items =
            self.occurrence != Occurrence::Zero && self.item != ItemType::Atomic(AtomicType::Error);
        let counts_fit = (0..=if has_items { 2 } else { 0 })
            .all(|count| !self.occurrence.allows(count) || other.occurrence.allows(count));
        counts_fit && (!has_items || self.item.is_subtype_of(&other.item))
    }
}

impl ItemType {
    /// `map(*)`
    pub fn any_map() -> Self {
        Self::Map(AtomicType::AnyAtomic, Rc::new(SequenceType::ANY))
    }

    /// `array(*)`
    pub fn any_array() -> Self {
        Self::Array(Rc::new(SequenceType::ANY))
    }

    pub fn matches(&self, item: &Item) -> bool {
        match (self, item) {
            (Self::Any, _) => true,
            (Self::Atomic(ty), Item::Atomic(value)) => value.atomic_type().is_subtype_of(*ty),
            (Self::Node(test), Item::Node(node)) => test.matches(node),
            (Self::Function(None), _) => item.arity().is_some(),
            (Self::Function(Some(wanted)), Item::Function(function)) => {
                function.signature().is_subtype_of(wanted)
            }
            (Self::Function(Some(wanted)), Item::Map(map)) => {
                wanted.takes_one(AtomicType::AnyAtomic)
                    && wanted.result.occurrence.allows(0)
                    && map.iter().all(|(_, value)| wanted.result.matches(value))
            }
            (Self::Function(Some(wanted)), Item::Array(array)) => {
                wanted.takes_one(AtomicType::Integer)
                    && array.iter().all(|member| wanted.result.matches(member))
            }
            (Self::Map(keys, values), Item::Map(map)) => {
                (*keys == AtomicType::AnyAtomic && values.is_any())
                    || map.iter().all(|(key, value)| {
                        key.atomic_type().is_subtype_of(*keys) && values.matches(value)
                    })
            }
            (Self::Array(members), Item::Array(array)) => {
                members.is_any() || array.iter().all(|member| members.matches(member))
            }
            _ => false,
        }
    }

    /// Whether every item of this type is one of `other`.
    pub fn is_subtype_of(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::Any) | (Self::Atomic(AtomicType::Error), _) => true,
            (Self::Atomic(a), Self::Atomic(b)) => a.is_subtype_of(*b),
            (Self::Node(a), Self::Node(b)) => a.is_subtype_of(b),
            (Self::Function(_) | Self::Map(..) | Self::Array(_), Self::Function(None)) => true,
            (Self::Function(Some(a)), Self::Function(Some(b))) => a.is_subtype_of(b),
            (Self::Map(_, values), Self::Function(Some(wanted))) => {
                wanted.takes_one(AtomicType::AnyAtomic)
                    && wanted.result.occurrence.allows(0)
                    && values.is_subtype_of(&wanted.result)
            }
            (Self::Array(members), Self::Function(Some(wanted))) => {
                wanted.takes_one(AtomicType::Integer) && members.is_subtype_of(&wanted.result)
            }
            (Self::Map(key_a, a), Self::Map(key_b, b)) => {
                key_a.is_subtype_of(*key_b) && a.is_subtype_of(b)
            }
            (Self::Array(a), Self::Array(b)) => a.is_subtype_of(b),
            _ => false,
        }
    }
}

impl Signature {
    /// Whether a function of this signature can stand in for one of `other`.
    pub fn is_subtype_of(&self, other: &Self) -> bool {
        self.parameters.len() == other.parameters.len()
            && self.result.is_subtype_of(&other.result)
            && other
                .parameters
                .iter()
                .zip(&self.parameters)
                .all(|(a, b)| a.is_subtype_of(b))
    }

    fn takes_one(&self, ty: AtomicType) -> bool {
        let one = SequenceType::atomic(ty, Occurrence::One);
        matches!(&self.parameters[..], [parameter] if parameter.is_subtype_of(&one))
    }
}

impl fmt::Display for ItemType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("item()"),
            Self::Atomic(ty) => ty.fmt(f),
            Self::Node(test) => test.fmt(f),
            Self::Function(None) => f.write_str("function(*)"),
            Self::Function(Some(signature)) => {
                let parameters: Vec<_> = signature
                    .parameters
                    .iter()
                    .map(ToString::to_string)
                    .collect();
                write!(
                    f,
                    "(function({}) as {})",
                    parameters.join(", "),
                    signature.result
                )
            }
            Self::Map(AtomicType::AnyAtomic, values) if values.is_any() => f.write_str("map(*)"),
            Self::Map(keys, values) => write!(f, "map({keys}, {values})"),
            Self::Array(members) if members.is_any() => f.write_str("array(*)"),
            Self::Array(members) => write!(f, "array({members})"),
        }
    }
}

impl fmt::Display for SequenceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indicator = match self.occurrence {
            Occurrence::Zero => return f.write_str("empty-sequence()"),
            Occurrence::One => "",
            Occurrence::ZeroOrOne => "?",
            Occurrence::ZeroOrMore => "*",
            Occurrence::OneOrMore => "+",
        };
        write!(f, "{}{indicator}", self.item)
    }
}
