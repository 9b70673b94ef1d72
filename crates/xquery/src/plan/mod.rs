//! The plan: a query with every name resolved, as the optimiser rewrites it and the evaluator runs it.
//!
//! Variables live in numbered slots of a function's frame, and no two variables share a slot. The
//! context item, position and size are variables like any other, so an expression depends only on
//! the slots that it mentions, and can be moved wherever those are bound.

mod properties;
mod walk;

use std::rc::Rc;

use vdb_xdm::arithmetic::Operator;
use vdb_xdm::{
    AtomicType, Axis, Collation, Comparison, CopyMode, ItemType, ListType, NameTest, NodeTest,
    QName, Sequence, SequenceType, Signature, Str,
};
use vdb_xquery_lib::{Builtin, StaticContext};

use crate::relational::Field;
pub use crate::syntax::ast::{InsertPosition, Offset, SetOperator};
pub use walk::Part;

pub type Slot = usize;
pub type Statics = Rc<StaticContext>;
type Child = Box<Expr>;

/// The global variable that holds the initial context item.
pub const CONTEXT_ITEM: usize = 0;
/// The namespace of `common-schema()`, which is also known without a prefix.
pub const VDB_NAMESPACE: &str = "urn:vdb";

#[derive(Clone, Default)]
pub struct Program {
    /// The query body, then those of functions and of variables' initializers.
    pub bodies: Vec<Body>,
    pub functions: Vec<Function>,
    pub globals: Vec<Global>,
    /// How many values and indexes the evaluator may keep between evaluations.
    pub memos: usize,
}

impl Program {
    /// Whether a body is a function's, and so may be evaluated many times.
    pub fn is_function(&self, body: usize) -> bool {
        self.functions.iter().any(|function| function.body == body)
    }
}

#[derive(Clone, Default)]
pub struct Body {
    pub expr: Expr,
    pub slots: usize,
}

/// A declared or inline function. Its arguments go in the first slots.
#[derive(Clone)]
pub struct Function {
    pub name: Option<QName>,
    pub signature: Rc<Signature>,
    pub body: usize,
    /// The slots that receive a closure's values.
    pub captured: Vec<Slot>,
    pub updating: bool,
    pub private: bool,
}

#[derive(Clone)]
pub struct Global {
    /// None for the context item.
    pub name: Option<QName>,
    /// Only the context item can have several, one from each module.
    pub declared: Vec<SequenceType>,
    pub external: bool,
    pub private: bool,
    pub body: Option<usize>,
}

pub struct Expr {
    pub op: Op,
    pub at: Offset,
}

impl Default for Expr {
    fn default() -> Self {
        Op::Constant(Sequence::empty()).at(0)
    }
}

impl Clone for Expr {
    fn clone(&self) -> Self {
        crate::stack::with_room(|| self.op.clone().at(self.at))
    }
}

#[derive(Clone)]
pub enum Op {
    Constant(Sequence),
    Local(Slot),
    Global(usize),
    /// The focus, inside a function body.
    NoFocus,
    Sequence(Vec<Expr>),
    Range(Child, Child),
    Arithmetic(Operator, Child, Child),
    Sign {
        negative: bool,
        operand: Child,
    },
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Child),
    Exists(Child),
    Count(Child),
    Data(Child),
    Compare(Box<Compare>),
    CompareNodes(Comparison, Child, Child),
    Set(SetOperator, Child, Child),
    /// Joins strings: each operand is one value or none for `||`, any number for a string constructor.
    Concat {
        parts: Vec<Expr>,
        single: bool,
    },

    Root(Child),
    Path(Box<Path>),
    /// `input ! body`, or `input / body` where the body is not an axis step.
    Map {
        input: Child,
        focus: Focus,
        body: Child,
        is_path: bool,
    },
    Filter(Child, Box<Predicate>),
    /// The item at a position that does not depend on the focus, or all or none for a boolean.
    Pick(Child, Child),
    Slice {
        input: Child,
        skip: usize,
        take: usize,
    },
    Flwor(Vec<Clause>, Child),
    Join(Box<Join>),
    /// An expression in a loop that it does not depend on.
    Cached(Memo, Child),

    If(Box<[Expr; 3]>),
    Switch {
        operand: Child,
        cases: Vec<(Vec<Expr>, Expr)>,
        default: Child,
        collation: Collation,
    },
    /// The last case, which has no types, is the default.
    Typeswitch {
        operand: Child,
        slot: Slot,
        cases: Vec<(Vec<SequenceType>, Expr)>,
    },
    /// The variables of [`ERROR_VARIABLES`] take the slots from `first_slot` on.
    Try {
        body: Child,
        first_slot: Slot,
        catches: Vec<(Vec<NameTest>, Expr)>,
    },
    InstanceOf(Child, Box<SequenceType>),
    /// `treat as`, or a variable's declared type.
    Check {
        operand: Child,
        ty: Box<SequenceType>,
        code: &'static str,
    },
    Cast {
        operand: Child,
        cast: Box<Cast>,
        test_only: bool,
    },

    /// `focus` holds the context item, position and size, as far as the function reads them.
    Builtin {
        function: Rc<Builtin>,
        statics: Statics,
        arguments: Vec<Expr>,
        focus: Vec<Expr>,
    },
    Call(usize, Vec<Expr>),
    DynamicCall(Child, Vec<Expr>, Statics),
    Partial(Child, Vec<Option<Expr>>),
    Closure(usize, Vec<Expr>),
    BuiltinReference {
        function: Rc<Builtin>,
        statics: Statics,
        focus: Vec<Expr>,
    },
    CastReference(QName, Box<Cast>),
    /// A missing key is the wildcard.
    Lookup(Child, Option<Child>),
    MapConstructor(Vec<(Expr, Expr)>),
    SquareArray(Vec<Expr>),
    CurlyArray(Child),

    Construct(Box<Constructor>),
    Update(Box<Update>),
    Copy {
        bindings: Vec<(Slot, Expr)>,
        modify: Child,
        result: Child,
        mode: CopyMode,
    },

    /// `common-schema()`
    Database,
    /// The row elements of one use of a table, by its alias.
    Rows(usize),
    /// Gives `rows`, after telling the database, if it can, to leave out those that do not compare so with `value`.
    Restrict {
        field: Field,
        compare: (Comparison, bool),
        value: Child,
        rows: Child,
    },
    /// The document nodes of files in a collection, standing in for the elements named after them.
    Documents {
        collection: usize,
        names: Rc<[String]>,
    },
}

impl Op {
    pub fn at(self, at: Offset) -> Expr {
        Expr { op: self, at }
    }

    pub fn boxed(self, at: Offset) -> Child {
        Box::new(self.at(at))
    }
}

pub const ERROR_VARIABLES: [&str; 7] = [
    "code",
    "description",
    "value",
    "module",
    "line-number",
    "column-number",
    "additional",
];

#[derive(Clone)]
pub struct Compare {
    pub operator: Comparison,
    pub general: bool,
    pub left: Expr,
    pub right: Expr,
    pub statics: Statics,
}

/// The slots of a focus. Position and size have one only if something reads them.
#[derive(Clone, Copy)]
pub struct Focus {
    pub item: Slot,
    pub position: Option<Slot>,
    pub size: Option<Slot>,
}

#[derive(Clone)]
pub struct Predicate {
    pub focus: Focus,
    pub test: Expr,
}

#[derive(Clone)]
pub struct Path {
    pub start: Expr,
    pub steps: Vec<Step>,
    /// Whether the start is the implied context item, which changes an error's code.
    pub relative: bool,
}

#[derive(Clone)]
pub struct Step {
    pub axis: Axis,
    pub test: NodeTest,
    pub predicates: Vec<Predicate>,
    pub at: Offset,
}

/// A place to keep a value for as long as a variable keeps its binding.
#[derive(Clone, Copy, Default)]
pub struct Memo {
    pub id: usize,
    /// The innermost variable that the value depends on; none if it holds for the whole query.
    pub depends_on: Option<Slot>,
}

/// The items of `input` that meet all conditions when bound to `slot`.
///
/// The condition at `indexed` is a comparison whose left side is a key of the item, and whose right
/// side does not depend on it. If the same input is searched again, it is indexed by that key.
#[derive(Clone)]
pub struct Join {
    pub input: Expr,
    pub slot: Slot,
    pub conditions: Vec<Expr>,
    pub indexed: usize,
    pub memo: Memo,
}

#[derive(Clone)]
pub enum Clause {
    For(For),
    Let(Slot, Expr),
    Window(Box<Window>),
    Where(Expr),
    /// Each of `collected` binds a slot to all the values that an expression had in the group.
    GroupBy {
        keys: Vec<(Slot, Expr, Collation)>,
        collected: Vec<(Slot, Expr)>,
    },
    OrderBy(Vec<OrderKey>),
    Count(Slot),
}

#[derive(Clone)]
pub struct For {
    pub slot: Slot,
    pub position: Option<Slot>,
    pub allowing_empty: bool,
    pub declared: Option<SequenceType>,
    pub input: Expr,
}

#[derive(Clone)]
pub struct Window {
    pub sliding: bool,
    pub slot: Slot,
    pub declared: Option<SequenceType>,
    pub input: Expr,
    pub start: WindowCondition,
    pub end: Option<WindowCondition>,
    pub only_end: bool,
}

#[derive(Clone)]
pub struct WindowCondition {
    /// The current item, its position, the previous item and the next.
    pub slots: [Option<Slot>; 4],
    pub when: Expr,
}

#[derive(Clone)]
pub struct OrderKey {
    pub value: Expr,
    pub descending: bool,
    pub empty_greatest: bool,
    pub collation: Collation,
}

#[derive(Clone)]
pub struct Cast {
    pub target: CastTarget,
    pub optional: bool,
    pub statics: Statics,
}

#[derive(Clone, Copy)]
pub enum CastTarget {
    Atomic(AtomicType),
    List(ListType),
}

impl CastTarget {
    /// The type that the constructor function gives.
    pub fn result_type(self) -> SequenceType {
        use vdb_xdm::Occurrence::{ZeroOrMore, ZeroOrOne};
        match self {
            Self::Atomic(ty) => SequenceType::new(ItemType::Atomic(ty), ZeroOrOne),
            Self::List(list) => SequenceType::atomic(list.member(), ZeroOrMore),
        }
    }
}

#[derive(Clone)]
pub struct Constructor {
    pub kind: ConstructorKind,
    /// For an element, each enclosed expression, nested constructor, attribute and run of text.
    pub content: Vec<Expr>,
    pub mode: CopyMode,
    pub statics: Statics,
    /// Whether it is written directly in its parent's content, so that its node is not copied.
    pub nested: bool,
}

#[derive(Clone)]
pub enum ConstructorKind {
    Document,
    /// The namespaces are those of the enclosing start tags, then from `own` on those of this one.
    Element {
        name: NodeName,
        namespaces: Vec<(Str, Str)>,
        own: usize,
    },
    Attribute(NodeName),
    Text,
    Comment,
    Instruction(Expr),
    Namespace(Expr),
}

#[derive(Clone)]
pub enum NodeName {
    Fixed(QName),
    Computed(Expr),
}

#[derive(Clone)]
pub struct Update {
    pub kind: UpdateKind,
    pub target: Expr,
    /// The new content, value or name, or the URI of `fn:put`.
    pub operand: Expr,
    pub mode: CopyMode,
    pub statics: Statics,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UpdateKind {
    Insert(InsertPosition),
    Delete,
    Replace,
    ReplaceValue,
    Rename,
    Put,
}
