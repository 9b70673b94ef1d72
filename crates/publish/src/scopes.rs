//! Inherited attributes. Values, lists of columns and whole scopes are each stored once and numbered.

use crate::Column;

type Set<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;

/// The number of a scope. The root's, which is empty, is 0.
pub(crate) type Scope = u32;
/// The number of a text, or [`NULL`].
pub(crate) type Value = u32;
/// The number of a list of columns, whose names are in lower case.
pub(crate) type Shape = u32;

pub(crate) const NULL: Value = u32::MAX;

#[derive(Default)]
pub(crate) struct Scopes {
    texts: Set<Box<str>>,
    shapes: Set<Vec<Column>>,
    /// The values, then the shape.
    scopes: Set<Box<[u32]>>,
}

impl Scopes {
    pub(crate) fn new() -> Self {
        let mut scopes = Self::default();
        let shape = scopes.add_shape(Vec::new());
        scopes.add(&[shape]);
        scopes
    }

    pub(crate) fn add_text(&mut self, text: Option<&str>) -> Value {
        text.map_or(NULL, |text| {
            self.texts
                .get_index_of(text)
                .unwrap_or_else(|| self.texts.insert_full(text.into()).0) as u32
        })
    }

    pub(crate) fn add_shape(&mut self, columns: Vec<Column>) -> Shape {
        self.shapes.insert_full(columns).0 as u32
    }

    pub(crate) fn add(&mut self, values_and_shape: &[u32]) -> Scope {
        self.scopes.insert_full(values_and_shape.into()).0 as u32
    }

    pub(crate) fn text(&self, value: Value) -> Option<&str> {
        self.texts.get_index(value as usize).map(|text| &**text)
    }

    pub(crate) fn columns(&self, shape: Shape) -> &[Column] {
        &self.shapes[shape as usize]
    }

    pub(crate) fn parts(&self, scope: Scope) -> (Shape, &[Value]) {
        let (shape, values) = self.scopes[scope as usize]
            .split_last()
            .expect("a scope has a shape");
        (*shape, values)
    }

    /// The attribute called `key`, if the scope has one, and its text unless it is NULL.
    pub(crate) fn get(&self, scope: Scope, key: &str) -> Option<Option<&str>> {
        let (shape, values) = self.parts(scope);
        self.columns(shape)
            .iter()
            .position(|column| column.name == key)
            .map(|at| self.text(values[at]))
    }

    /// The scope as a sentence, for an error.
    pub(crate) fn describe(&self, scope: Scope) -> String {
        let (shape, values) = self.parts(scope);
        let pairs = self
            .columns(shape)
            .iter()
            .zip(values)
            .map(|(column, &value)| match self.text(value) {
                Some(text) => format!("{} = '{text:.64}'", column.name),
                None => format!("{} = NULL", column.name),
            });
        match pairs.collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => "There are no inherited attributes.".into(),
            pairs => format!("The inherited attributes are {pairs}."),
        }
    }
}
