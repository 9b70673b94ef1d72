//! What the engine asks of the database behind `common-schema()`, in terms that any SQL can express.

use std::rc::Rc;

use vdb_xdm::arithmetic::Operator;
use vdb_xdm::{Atomic, AtomicType, Comparison, Node, Result};

/// The part of the common schema that the caller may see. Names are XML names, and in document order.
#[derive(Debug, Default)]
pub struct Catalog {
    /// Sorted by schema, then by name.
    pub tables: Vec<Table>,
    pub collections: Vec<Collection>,
}

#[derive(Debug)]
pub struct Table {
    pub schema: String,
    pub name: String,
    pub columns: Vec<Column>,
    /// The columns of the primary key, which also give the rows their document order.
    pub key: Vec<usize>,
}

#[derive(Debug)]
pub struct Column {
    pub name: String,
    /// `xs:dateTimeStamp` for instants. No other date or time has a timezone.
    pub kind: AtomicType,
    /// Whether the database compares and sorts the column as XQuery does values of `kind`.
    pub comparable: bool,
    pub nullable: bool,
}

/// A source of XML documents.
#[derive(Debug)]
pub struct Collection {
    pub name: String,
}

/// Where a document comes from. The host sets it as the origin of each tree that it gives out,
/// which puts documents in the order of their names.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DocumentOrigin {
    pub collection: String,
    pub name: String,
}

/// One use of a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Alias {
    /// Tells this use from all others in the query.
    pub id: usize,
    /// A position in [`Catalog::tables`].
    pub table: usize,
}

/// A column of one of a [`Select`]'s tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Field {
    pub alias: Alias,
    pub column: usize,
}

/// A value for each row, or for each group. NULL is the empty sequence.
#[derive(Debug, Clone)]
pub enum Scalar {
    Field(Field),
    Constant(Atomic),
    /// Exact addition, subtraction or multiplication, or a remainder or an integer quotient by a positive constant.
    Arithmetic(Operator, Box<Scalar>, Box<Scalar>),
    /// A number, rounded to a double.
    Double(Box<Scalar>),
    Call(Function, Vec<Scalar>),
    /// Both values are of one type.
    If(Box<(Condition, Scalar, Scalar)>),
    /// The number of rows.
    Count,
    Aggregate(Aggregate, Box<Scalar>),
}

/// Each is as in XQuery, so those of strings take NULL for the empty string.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Function {
    /// Of strings and integers.
    Concat,
    Length,
    /// From a position, and perhaps for a length, which are positive integers.
    Substring,
    /// Of a date, or of a date and time without a timezone.
    Year,
    Month,
    Day,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Aggregate {
    Count,
    Sum,
    Min,
    Max,
}

/// A condition with two truth values: a comparison with NULL is false, and its negation true.
#[derive(Debug, Clone)]
pub enum Condition {
    /// Strings compare by code point, and NaN is equal to itself and greater than all else.
    Compare(Comparison, Scalar, Scalar),
    In(Scalar, Vec<Atomic>),
    /// The value holds `text`, with anything before it and after it as the flags allow.
    Contains {
        value: Scalar,
        text: String,
        anything_before: bool,
        anything_after: bool,
    },
    Present(Scalar),
    Not(Box<Condition>),
    /// True if there are none.
    All(Vec<Condition>),
    /// False if there are none.
    Any(Vec<Condition>),
}

#[derive(Debug, Clone)]
pub struct SortKey {
    pub value: Scalar,
    pub descending: bool,
    pub nulls_first: bool,
}

/// One query over tables.
#[derive(Debug, Clone, Default)]
pub struct Select {
    /// If there is only one, any alias of its table stands for it.
    pub tables: Vec<Alias>,
    pub conditions: Vec<Condition>,
    pub group_by: Vec<Scalar>,
    pub order_by: Vec<SortKey>,
    /// Key columns that order the rows further, each in the order that its own type has.
    pub then_by: Vec<Field>,
    pub offset: usize,
    pub limit: Option<usize>,
    /// Each with the type whose lexical form it is wanted in.
    pub outputs: Vec<(Scalar, AtomicType)>,
}

/// A query's whole result, as the rows of one select. A host that can make its own rows from these
/// need not run the query, and so builds no nodes.
pub struct Projection<'a> {
    /// Without outputs: the host adds those that it needs.
    pub select: Select,
    pub shape: &'a Shape,
}

/// The item that each row of a [`Projection`] stands for.
pub enum Shape {
    /// An atomic value, which is never NULL.
    Value(Scalar, AtomicType),
    /// An element with these attributes and child elements.
    Element(Vec<Member>),
    Map(Vec<Member>),
}

pub struct Member {
    pub name: String,
    pub value: Scalar,
    pub kind: AtomicType,
    /// Whether it holds the value's string, untyped, and is empty instead of absent for NULL.
    pub is_spelled: bool,
}

/// A column and its value. None is NULL.
pub type Cell = (usize, Option<Atomic>);

/// A change to one row.
#[derive(Debug)]
pub enum RowChange {
    Insert {
        values: Vec<Cell>,
    },
    /// `old` is what the query read in the columns of `new`.
    Update {
        key: Vec<Cell>,
        old: Vec<Cell>,
        new: Vec<Cell>,
    },
    Delete {
        key: Vec<Cell>,
    },
}

/// Receives the values of a result, row by row, in XML Schema's lexical forms.
pub trait RowSink {
    /// The current row's value for one of [`Select::outputs`], in order. NULL is left out.
    fn value(&mut self, output: usize, text: &str) -> Result<()>;
    /// Says whether more rows are wanted.
    fn end_row(&mut self) -> Result<bool>;
}

/// The tables and documents behind `common-schema()`.
pub trait Database {
    fn catalog(&self) -> Result<Rc<Catalog>>;
    fn select(&self, select: &Select, rows: &mut dyn RowSink) -> Result<()>;
    /// The statement that [`Database::select`] would run, for people to read.
    fn describe(&self, select: &Select) -> Result<String>;
    fn change_row(&self, table: usize, change: &RowChange) -> Result<()>;

    /// The names of a collection's documents, as XML names, in document order.
    fn documents(&self, collection: usize) -> Result<Vec<String>>;
    /// The local names in a collection's schema, if that covered its documents when it was made.
    fn element_names(&self, collection: usize) -> Result<Option<Vec<String>>>;
    /// Whether a file or an element of a collection may have this local name now.
    fn holds_name(&self, collection: usize, name: &str) -> Result<bool>;
    /// A document node. Within one run of a query it is always the same one.
    fn document(&self, collection: usize, name: &str) -> Result<Node>;
    /// The document less any of the elements that fail a test, if that is cheaper than all of it.
    fn excerpt(
        &self,
        _collection: usize,
        _name: &str,
        _tests: &[ChildTest],
    ) -> Result<Option<Node>> {
        Ok(None)
    }
}

/// A predicate such as `measurement[heart_rate > 120]`, with a number or a string.
pub struct ChildTest {
    pub element: String,
    pub child: String,
    pub operator: Comparison,
    pub value: Atomic,
}
