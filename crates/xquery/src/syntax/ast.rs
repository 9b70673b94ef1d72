//! The syntax tree: a query as written, with no name resolved.

use vdb_xdm::arithmetic::Operator as Arithmetic;
use vdb_xdm::{Axis, Comparison};

/// A byte offset into the query's text. Library modules continue the main module's numbering.
pub type Offset = u32;

/// How a name says which namespace it is in.
#[derive(Debug, Clone, PartialEq)]
pub enum Qualifier {
    None,
    Prefix(String),
    Uri(String),
}

#[derive(Debug, Clone)]
pub struct Name {
    pub qualifier: Qualifier,
    pub local: String,
    pub at: Offset,
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.qualifier {
            Qualifier::None => write!(f, "{}", self.local),
            Qualifier::Prefix(prefix) => write!(f, "{prefix}:{}", self.local),
            Qualifier::Uri(uri) => write!(f, "Q{{{uri}}}{}", self.local),
        }
    }
}

#[derive(Debug)]
pub enum NameTest {
    Any,
    Name(Name),
    /// `*:local`
    Local(String),
    /// `prefix:*` or `Q{uri}*`
    Namespace(Qualifier, Offset),
}

#[derive(Debug)]
pub enum KindTest {
    Node,
    Text,
    Comment,
    Namespace,
    Instruction(Option<String>),
    Document(Option<Box<KindTest>>),
    Element {
        name: Option<Name>,
        annotation: Option<Name>,
    },
    Attribute {
        name: Option<Name>,
        annotation: Option<Name>,
    },
    /// `schema-element()` or `schema-attribute()`
    Declared(Name),
}

#[derive(Debug)]
pub enum NodeTest {
    Name(NameTest),
    Kind(KindTest),
}

#[derive(Debug)]
pub enum ItemType {
    Item,
    Kind(KindTest),
    Atomic(Name),
    Function(Vec<Name>, Option<Box<(Vec<SequenceType>, SequenceType)>>),
    Map(Option<Box<(Name, SequenceType)>>),
    Array(Option<Box<SequenceType>>),
}

#[derive(Debug)]
pub enum SequenceType {
    Empty,
    /// An item type and its occurrence indicator.
    Items(ItemType, Option<char>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Or,
    And,
    General(Comparison),
    Value(Comparison),
    /// `is`, `<<` and `>>`, as comparisons of document order.
    Node(Comparison),
    Concat,
    Range,
    Arithmetic(Arithmetic),
    Set(SetOperator),
    Map,
    Path,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InsertPosition {
    Into,
    First,
    Last,
    Before,
    After,
}

#[derive(Debug)]
pub struct Expr {
    pub kind: Kind,
    pub at: Offset,
}

/// The name of a constructed node.
#[derive(Debug)]
pub enum NodeName {
    Fixed(Name),
    Computed(Box<Expr>),
}

#[derive(Debug)]
pub enum Kind {
    String(String),
    Integer(String),
    Decimal(String),
    Double(String),
    Variable(Name),
    ContextItem,
    Root,
    Sequence(Vec<Expr>),
    Binary(Operator, Box<Expr>, Box<Expr>),
    Sign {
        negative: bool,
        operand: Box<Expr>,
    },
    Step(Axis, NodeTest, Vec<Expr>),
    Filter(Box<Expr>, Box<Expr>),
    /// A missing argument is the placeholder `?`.
    Call(Name, Vec<Option<Expr>>),
    DynamicCall(Box<Expr>, Vec<Option<Expr>>),
    FunctionReference(Name, usize),
    InlineFunction(Box<Function>),
    /// A missing key is the wildcard `*`.
    Lookup(Box<Expr>, Option<Box<Expr>>),
    Map(Vec<(Expr, Expr)>),
    SquareArray(Vec<Expr>),
    CurlyArray(Box<Expr>),
    StringConstructor(Vec<Expr>),
    Flwor(Vec<Clause>, Box<Expr>),
    Quantified {
        every: bool,
        bindings: Vec<(Binding, Expr)>,
        test: Box<Expr>,
    },
    If(Box<[Expr; 3]>),
    Switch(Box<Expr>, Vec<(Vec<Expr>, Expr)>, Box<Expr>),
    /// The last case is the default, which has no types.
    Typeswitch(Box<Expr>, Vec<TypeCase>),
    Try(Box<Expr>, Vec<(Vec<NameTest>, Expr)>),
    InstanceOf(Box<Expr>, Box<SequenceType>),
    Treat(Box<Expr>, Box<SequenceType>),
    Cast {
        operand: Box<Expr>,
        target: Name,
        optional: bool,
        test_only: bool,
    },
    Extension(Vec<Name>, Option<Box<Expr>>),
    DirectElement {
        name: Name,
        attributes: Vec<(Name, Vec<Content>)>,
        content: Vec<Content>,
    },
    Document(Box<Expr>),
    Element(NodeName, Box<Expr>),
    Attribute(NodeName, Box<Expr>),
    Text(Box<Expr>),
    Comment(Box<Expr>),
    Instruction(Box<Expr>, Box<Expr>),
    Namespace(Box<Expr>, Box<Expr>),
    Insert(Box<Expr>, InsertPosition, Box<Expr>),
    Delete(Box<Expr>),
    Replace {
        value_only: bool,
        target: Box<Expr>,
        with: Box<Expr>,
    },
    Rename(Box<Expr>, Box<Expr>),
    Copy {
        bindings: Vec<(Name, Expr)>,
        modify: Box<Expr>,
        result: Box<Expr>,
    },
}

/// A piece of a direct constructor's content, or of one of its attribute values.
#[derive(Debug)]
pub enum Content {
    Text(String),
    /// Literal white space between tags and enclosed expressions.
    Boundary(String),
    Enclosed(Expr),
    Constructor(Expr),
}

#[derive(Debug)]
pub struct Binding {
    pub name: Name,
    pub declared: Option<SequenceType>,
}

#[derive(Debug)]
pub struct TypeCase {
    pub variable: Option<Name>,
    pub types: Vec<SequenceType>,
    pub result: Expr,
}

#[derive(Debug)]
pub enum Clause {
    For {
        binding: Binding,
        allowing_empty: bool,
        position: Option<Name>,
        input: Expr,
    },
    Let(Binding, Expr),
    Window(Box<Window>),
    Where(Expr),
    GroupBy(Vec<GroupKey>),
    OrderBy(Vec<OrderKey>),
    Count(Name),
}

#[derive(Debug)]
pub struct Window {
    pub sliding: bool,
    pub binding: Binding,
    pub input: Expr,
    pub start: WindowCondition,
    pub end: Option<WindowCondition>,
    pub only_end: bool,
}

#[derive(Debug)]
pub struct WindowCondition {
    /// The current item, its position, the previous item and the next.
    pub variables: [Option<Name>; 4],
    pub when: Expr,
}

#[derive(Debug)]
pub struct GroupKey {
    pub binding: Binding,
    pub value: Option<Expr>,
    pub collation: Option<String>,
}

#[derive(Debug)]
pub struct OrderKey {
    pub value: Expr,
    pub descending: bool,
    pub empty_greatest: Option<bool>,
    pub collation: Option<String>,
}

#[derive(Debug)]
pub struct Function {
    pub annotations: Vec<Name>,
    pub updating: bool,
    pub parameters: Vec<Binding>,
    pub result: Option<SequenceType>,
    /// None for an external function.
    pub body: Option<Expr>,
}

#[derive(Debug)]
pub enum Declaration {
    BoundarySpace {
        preserve: bool,
    },
    DefaultCollation(String),
    BaseUri(String),
    Construction {
        preserve: bool,
    },
    Ordering,
    EmptyOrder {
        greatest: bool,
    },
    CopyNamespaces {
        preserve: bool,
        inherit: bool,
    },
    Revalidation {
        skip: bool,
    },
    DecimalFormat(Option<Name>, Vec<(String, String)>),
    Namespace(String, String),
    DefaultElementNamespace(String),
    DefaultFunctionNamespace(String),
    Import {
        prefix: Option<String>,
        uri: String,
    },
    ContextItem {
        declared: Option<ItemType>,
        external: bool,
        value: Option<Expr>,
    },
    Variable {
        annotations: Vec<Name>,
        binding: Binding,
        external: bool,
        value: Option<Expr>,
    },
    Function(Name, Function),
    Option(Name, String),
}

#[derive(Debug)]
pub struct Module {
    /// A library module's prefix and namespace.
    pub target: Option<(String, String)>,
    pub prolog: Vec<(Declaration, Offset)>,
    pub body: Option<Expr>,
    pub at: Offset,
}
