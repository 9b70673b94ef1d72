//! A built-in function's view of its call.

use vdb_xdm::{Array, Atomic, Collation, Comparer, Item, Map, Node, Result, Sequence, Str, err};

use crate::registry::sequence_type;
use crate::{Context, call, coerce, collation};

const DECLARED: &str = "an argument has its declared type";

/// The arguments already have their declared types. An omitted one reads as empty.
pub(crate) struct Call<'a> {
    pub context: &'a mut dyn Context,
    pub arguments: &'a mut [Sequence],
}

impl Call<'_> {
    pub fn has(&self, index: usize) -> bool {
        index < self.arguments.len()
    }

    pub fn take(&mut self, index: usize) -> Sequence {
        std::mem::take(&mut self.arguments[index])
    }

    #[inline]
    pub fn item(&self, index: usize) -> Option<&Item> {
        self.arguments.get(index)?.as_single()
    }

    #[inline]
    pub fn atomic(&self, index: usize) -> Option<&Atomic> {
        self.item(index)?.as_atomic()
    }

    /// An argument that is exactly one atomic value.
    pub fn value(&self, index: usize) -> &Atomic {
        self.atomic(index).expect(DECLARED)
    }

    /// The values of an argument of an atomic type.
    pub fn values(&mut self, index: usize) -> impl Iterator<Item = Atomic> + use<> {
        self.take(index).into_iter().filter_map(|item| match item {
            Item::Atomic(value) => Some(value),
            _ => None,
        })
    }

    pub fn node(&self, index: usize) -> Option<&Node> {
        self.item(index)?.as_node()
    }

    #[inline]
    pub fn optional_text(&self, index: usize) -> Option<&Str> {
        self.atomic(index)?.as_text()
    }

    /// A string argument; empty for the empty sequence.
    #[inline]
    pub fn text(&self, index: usize) -> &str {
        self.optional_text(index).map_or("", Str::as_str)
    }

    /// `part` of the string argument `index`, as a result.
    pub fn part(&self, index: usize, part: &str) -> Str {
        self.optional_text(index)
            .map_or_else(|| part.into(), |whole| whole.share(part))
    }

    pub fn integer(&self, index: usize) -> i64 {
        self.atomic(index).and_then(Atomic::as_i64).unwrap_or(0)
    }

    pub fn double(&self, index: usize) -> Option<f64> {
        self.atomic(index)?.as_f64()
    }

    pub fn map(&self, index: usize) -> &Map {
        as_map(self.item(index).expect(DECLARED))
    }

    pub fn array(&self, index: usize) -> Array {
        as_array(self.item(index).expect(DECLARED)).clone()
    }

    /// Calls the function that is argument `index`.
    pub fn apply(&mut self, index: usize, arguments: Vec<Sequence>) -> Result<Sequence> {
        call(
            self.context,
            self.arguments[index].as_single().expect(DECLARED),
            arguments,
        )
    }

    /// The collation that argument `index` names, or the default one.
    #[inline]
    pub fn collation(&self, index: usize) -> Result<Collation> {
        let statics = self.context.statics();
        match self.optional_text(index) {
            Some(uri) => collation(uri, statics.base_uri.as_deref()),
            None => Ok(statics.collation.clone()),
        }
    }

    pub fn comparer(&self, collation: usize) -> Result<Comparer> {
        Ok(Comparer {
            collation: self.collation(collation)?,
            timezone: self.timezone(),
        })
    }

    pub fn timezone(&self) -> i16 {
        self.context.now().timezone.unwrap_or(0)
    }

    /// The options map that is argument `index`, if given.
    pub fn options(&self, index: usize) -> Options {
        Options(self.item(index).map(as_map).cloned().unwrap_or_default())
    }
}

pub(crate) fn as_map(item: &Item) -> &Map {
    match item {
        Item::Map(map) => map,
        _ => unreachable!("{DECLARED}"),
    }
}

pub(crate) fn as_array(item: &Item) -> &Array {
    match item {
        Item::Array(array) => array,
        _ => unreachable!("{DECLARED}"),
    }
}

/// A map that is read by the conventions for option parameters.
#[derive(Default)]
pub(crate) struct Options(pub Map);

impl Options {
    /// An option converted to `ty`, which is in the notation of declarations.
    pub fn get(&self, name: &str, ty: &str) -> Result<Option<Sequence>> {
        let converted = self
            .0
            .field(name)
            .map(|value| coerce(value.clone(), &sequence_type(ty)));
        converted.transpose().map_err(|mut error| {
            error.message = format!("the option \"{name}\": {}", error.message);
            error
        })
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.get(name, "boolean")?
            .map(|value| value.effective_boolean())
            .transpose()
    }

    /// One of the `allowed` strings, of which the first is the default.
    pub fn choice(&self, name: &str, allowed: &[&'static str]) -> Result<&'static str> {
        let Some(item) = self.get(name, "string")?.and_then(|value| value.first()) else {
            return Ok(allowed[0]);
        };
        let given = item.string_value()?;
        allowed
            .iter()
            .copied()
            .find(|choice| given == *choice)
            .ok_or_else(|| {
                err!(
                    FOJS0005,
                    "the option \"{name}\" must be one of {}",
                    allowed.join(", ")
                )
            })
    }
}

/// A result of none or one item.
#[inline]
pub(crate) fn optional(item: Option<impl Into<Item>>) -> Result<Sequence> {
    Ok(Sequence::optional(item))
}

/// A result of one item.
#[inline]
pub(crate) fn one(item: impl Into<Item>) -> Result<Sequence> {
    Ok(item.into().into())
}
