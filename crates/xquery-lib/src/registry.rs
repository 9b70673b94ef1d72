//! The table of built-in functions.

use std::collections::HashMap;
use std::rc::Rc;

use vdb_xdm::{
    AtomicType, ItemType, NameTest, NodeTest, Occurrence, QName, Result, Sequence, SequenceType,
    Signature, ns,
};

use crate::arguments::Call;
use crate::{Context, coerce, functions};

pub(crate) type Body = fn(&mut Call<'_>) -> Result<Sequence>;

/// Functions by their declarations, such as `substring(string?, double, [double]) string`.
///
/// Parameters from the `[` on are optional. One that is marked `.` defaults to the context item,
/// and `...` repeats the one before. After the result, `!focus` marks a function that reads the
/// focus itself, and `!volatile` one that must be called each time that it is evaluated.
pub(crate) type Table = &'static [(&'static str, Body)];

/// A built-in function with a given number of arguments.
#[derive(Clone)]
pub struct Builtin {
    pub name: QName,
    pub signature: Rc<Signature>,
    /// Whether it reads the context item, position or size.
    pub uses_focus: bool,
    /// Whether it makes new nodes, raises an error or has an effect, so that calls cannot be
    /// shared or moved.
    pub volatile: bool,
    /// The type of a further, implicit argument: the context item.
    implicit: Option<SequenceType>,
    body: Body,
}

impl Builtin {
    /// The function with this name and arity, in the `fn`, `math`, `map` or `array` namespace.
    /// Constructor functions and `fn:put` are the evaluator's.
    pub fn find(name: &QName, arity: usize) -> Option<Self> {
        let found = DECLARATIONS.with(|all| all.get(name).cloned())?;
        found.into_iter().find_map(|(prefix, text, body)| {
            let name = QName::new(name.namespace(), prefix, name.local());
            Self::declared(name, text, body, arity)
        })
    }

    /// The names of all built-in functions.
    pub fn names() -> Vec<QName> {
        DECLARATIONS.with(|all| all.keys().cloned().collect())
    }

    /// Converts the arguments to the parameters' types and runs the function.
    pub fn call(&self, context: &mut dyn Context, arguments: &mut [Sequence]) -> Result<Sequence> {
        let convert = |position: usize, argument: Sequence, ty: &SequenceType| {
            coerce(argument, ty).map_err(|mut error| {
                if !error.fatal {
                    let (name, message) = (&self.name, &error.message);
                    error.message = format!("argument {} of {name}: {message}", position + 1);
                }
                error
            })
        };
        let parameters = &self.signature.parameters;
        for (position, (argument, ty)) in arguments.iter_mut().zip(parameters).enumerate() {
            if !ty.is_any() {
                *argument = convert(position, std::mem::take(argument), ty)?;
            }
        }
        let Some(ty) = &self.implicit else {
            return (self.body)(&mut Call { context, arguments });
        };
        let item = convert(arguments.len(), context.item()?.into(), ty)?;
        match arguments {
            [] => (self.body)(&mut Call {
                context,
                arguments: &mut [item],
            }),
            [first, ..] => (self.body)(&mut Call {
                context,
                arguments: &mut [std::mem::take(first), item],
            }),
        }
    }

    fn declared(name: QName, text: &str, body: Body, arity: usize) -> Option<Self> {
        let mut reader = Reader(text);
        let (mut parameters, mut required, mut implicit) = (Vec::new(), None, None);
        while !reader.eat(")") {
            if reader.eat("...") {
                parameters.resize(arity.max(parameters.len()), parameters.last().cloned()?);
                continue;
            }
            let is_context_item = reader.eat(".");
            if is_context_item || reader.eat("[") {
                required = Some(parameters.len());
            }
            let ty = reader.sequence_type();
            if is_context_item && parameters.len() == arity {
                implicit = Some(ty.clone());
            }
            parameters.push(ty);
        }
        if !(required.unwrap_or(parameters.len())..=parameters.len()).contains(&arity) {
            return None;
        }
        parameters.truncate(arity);
        let signature = Rc::new(Signature {
            parameters,
            result: reader.sequence_type(),
        });
        let uses_focus = reader.eat("!focus") || implicit.is_some();
        Some(Self {
            name,
            signature,
            uses_focus,
            volatile: reader.eat("!volatile"),
            implicit,
            body,
        })
    }
}

/// A function's prefix, its declaration from the first parameter on, and its body.
type Declaration = (&'static str, &'static str, Body);

thread_local! {
    static DECLARATIONS: HashMap<QName, Vec<Declaration>> = {
        let mut all = HashMap::<_, Vec<_>>::new();
        for (text, body) in functions::TABLES.iter().copied().flatten() {
            let (name, rest) = text.split_once('(').expect("a declaration has parameters");
            let (prefix, local) = name.split_once(':').unwrap_or(("fn", name));
            let namespace = match prefix {
                "math" => ns::MATH,
                "map" => ns::MAP,
                "array" => ns::ARRAY,
                _ => ns::FN,
            };
            all.entry(QName::new(namespace, prefix, local)).or_default().push((prefix, rest, *body));
        }
        all
    };
}

/// The signature that a declaration without a name spells, such as `(item*) item*`.
pub(crate) fn signature(text: &str) -> Rc<Signature> {
    let mut reader = Reader(text);
    reader.eat("(");
    reader.signature()
}

/// The type that the text spells, in the notation of declarations.
pub(crate) fn sequence_type(text: &str) -> SequenceType {
    Reader(text).sequence_type()
}

/// Reads the notation of declarations.
struct Reader<'a>(&'a str);

impl Reader<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_start_matches([' ', ',', ']']);
        self.0
            .strip_prefix(token)
            .map(|rest| self.0 = rest)
            .is_some()
    }

    fn signature(&mut self) -> Rc<Signature> {
        let mut parameters = Vec::new();
        while !self.eat(")") {
            parameters.push(self.sequence_type());
        }
        Rc::new(Signature {
            parameters,
            result: self.sequence_type(),
        })
    }

    fn sequence_type(&mut self) -> SequenceType {
        self.eat("");
        let end = self
            .0
            .find(|c: char| !c.is_ascii_alphanumeric())
            .unwrap_or(self.0.len());
        let (word, rest) = self.0.split_at(end);
        self.0 = rest;
        let element = || NodeTest::Element(NameTest::Any, None);
        let item = match word {
            "empty" => return SequenceType::EMPTY,
            "item" => ItemType::Any,
            "atomic" => ItemType::Atomic(AtomicType::AnyAtomic),
            "node" => ItemType::Node(NodeTest::Any),
            "element" => ItemType::Node(element()),
            "document" => ItemType::Node(NodeTest::Document(None)),
            "wellformed" => ItemType::Node(NodeTest::Document(Some(Box::new(element())))),
            "map" => ItemType::any_map(),
            "record" => ItemType::Map(AtomicType::String, Rc::new(sequence_type("item"))),
            "array" => ItemType::any_array(),
            "function" => ItemType::Function(self.eat("(").then(|| self.signature())),
            _ => ItemType::Atomic(AtomicType::from_name(word).expect("a declared type exists")),
        };
        let indicators = [
            ("?", Occurrence::ZeroOrOne),
            ("*", Occurrence::ZeroOrMore),
            ("+", Occurrence::OneOrMore),
        ];
        let indicator = indicators.into_iter().find(|(token, _)| self.eat(token));
        SequenceType::new(
            item,
            indicator.map_or(Occurrence::One, |(_, occurrence)| occurrence),
        )
    }
}
