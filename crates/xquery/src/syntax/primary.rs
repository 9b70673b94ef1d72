//! Primary expressions: literals, calls, functions, maps and arrays.

use super::Parser;
use super::ast::{Expr, Function, Kind, Name, Qualifier};
use super::scan::leading_name;
use super::types::KIND_TESTS;
use crate::fault::{Fault, Static};

/// Besides the kind tests, the words that cannot name a function without a prefix.
const RESERVED: [&str; 8] = [
    "array",
    "empty-sequence",
    "function",
    "if",
    "item",
    "map",
    "switch",
    "typeswitch",
];

impl Parser<'_> {
    /// Whether a primary expression comes next, rather than a node test.
    pub(super) fn sees_primary(&mut self) -> bool {
        self.skip();
        let word = leading_name(self.rest());
        if word.is_empty() {
            return self
                .rest()
                .starts_with(|c: char| c.is_ascii_digit() || ".$(\"'<%[?`".contains(c));
        }
        if KIND_TESTS.contains(&word) && self.sees(&[word, "("]) {
            return false;
        }
        self.sees_computed_constructor()
            || ["map", "array", "ordered", "unordered"]
                .iter()
                .any(|keyword| self.sees(&[keyword, "{"]))
            || self
                .look_ahead(|parser| parser.name().is_ok() && (parser.eat("(") || parser.eat("#")))
    }

    pub(super) fn primary(&mut self) -> Static<Expr> {
        let at = self.here();
        let kind = if self.sees_number() {
            return self.number();
        } else if self.sees_string() {
            Kind::String(self.string()?)
        } else if self.sees(&["$"]) {
            Kind::Variable(self.variable()?)
        } else if self.eat(".") {
            Kind::ContextItem
        } else if self.eat_all(&["(", ")"]) {
            Kind::Sequence(Vec::new())
        } else if self.eat("(") {
            // Parentheses stay in the tree: `(a)[1]` and `a[1]` differ.
            let inner = self.expression()?;
            self.expect(")")?;
            Kind::Sequence(vec![inner])
        } else if self.sees(&["<"]) {
            return self.nested(Self::direct_constructor);
        } else if self.eat("``[") {
            self.string_constructor()?
        } else if self.eat("[") {
            Kind::SquareArray(self.list_until("]", Self::single)?)
        } else if self.eat("?") {
            Kind::Lookup(
                Box::new(Expr {
                    kind: Kind::ContextItem,
                    at,
                }),
                self.lookup_key()?,
            )
        } else if self.eat_all(&["map", "{"]) {
            Kind::Map(self.list_until("}", Self::map_entry)?)
        } else if self.opens_block("array") {
            Kind::CurlyArray(self.enclosed()?)
        } else if self.opens_block("ordered") || self.opens_block("unordered") {
            Kind::Sequence(vec![*self.enclosed()?])
        } else if self.sees_computed_constructor() {
            self.computed_constructor()?
        } else if self.sees(&["%"]) || self.sees(&["function", "("]) {
            let annotations = self.annotations()?;
            self.expect("function")?;
            let mut function = self.signature(annotations, false)?;
            function.body = Some(*self.enclosed()?);
            Kind::InlineFunction(Box::new(function))
        } else if leading_name(self.rest()).is_empty() {
            return self.expected("an expression");
        } else {
            self.call_or_reference()?
        };
        Ok(Expr { kind, at })
    }

    /// Takes `keyword` if a brace follows it.
    fn opens_block(&mut self, keyword: &str) -> bool {
        self.sees(&[keyword, "{"]) && self.eat(keyword)
    }

    fn map_entry(&mut self) -> Static<(Expr, Expr)> {
        let key = self.single()?;
        self.expect(":")?;
        Ok((key, self.single()?))
    }

    pub(super) fn function_name(&mut self) -> Static<Name> {
        let name = self.name()?;
        let local = name.local.as_str();
        if name.qualifier == Qualifier::None
            && (RESERVED.contains(&local) || KIND_TESTS.contains(&local))
        {
            let message = format!("\"{local}\" is not allowed here, and cannot name a function");
            return Err(Fault::new("XPST0003", message, name.at));
        }
        Ok(name)
    }

    fn call_or_reference(&mut self) -> Static<Kind> {
        let name = self.function_name()?;
        if !self.eat("#") {
            return Ok(Kind::Call(name, self.arguments()?));
        }
        self.skip();
        match self.digits() {
            "" => self.expected("the number of arguments"),
            digits => match digits.parse() {
                Ok(arity) => Ok(Kind::FunctionReference(name, arity)),
                Err(_) => Err(Fault::new(
                    "FOAR0002",
                    "the number of arguments is too large",
                    name.at,
                )),
            },
        }
    }

    pub(super) fn arguments(&mut self) -> Static<Vec<Option<Expr>>> {
        self.expect("(")?;
        self.list_until(")", |parser| {
            if parser.sees(&["?", ","]) || parser.sees(&["?", ")"]) {
                parser.eat("?");
                return Ok(None);
            }
            parser.single().map(Some)
        })
    }

    pub(super) fn lookup_key(&mut self) -> Static<Option<Box<Expr>>> {
        let at = self.here();
        let key = if self.eat("*") {
            return Ok(None);
        } else if self.sees(&["("]) {
            self.primary()?
        } else {
            let kind = match self.digits() {
                "" => Kind::String(self.ncname()?),
                digits => Kind::Integer(digits.into()),
            };
            Expr { kind, at }
        };
        Ok(Some(Box::new(key)))
    }

    /// `{ expression? }`
    pub(super) fn enclosed(&mut self) -> Static<Box<Expr>> {
        self.expect("{")?;
        self.until_brace().map(Box::new)
    }

    /// What follows an opening brace, through the closing one.
    pub(super) fn until_brace(&mut self) -> Static<Expr> {
        let at = self.here();
        let inner = if self.sees(&["}"]) {
            Expr {
                kind: Kind::Sequence(Vec::new()),
                at,
            }
        } else {
            self.expression()?
        };
        self.expect("}")?;
        Ok(inner)
    }

    fn string_constructor(&mut self) -> Static<Kind> {
        let mut parts = Vec::new();
        loop {
            let (at, rest) = (self.offset(), self.rest());
            let ends = |&index: &usize| {
                rest[index..].starts_with("`{") || rest[index..].starts_with("]``")
            };
            let Some(length) = rest
                .match_indices(['`', ']'])
                .map(|(index, _)| index)
                .find(ends)
            else {
                return self.fail("\"]``\" is missing");
            };
            parts.push(Expr {
                kind: Kind::String(rest[..length].into()),
                at,
            });
            self.position += length;
            if self.eat_raw("]``") {
                return Ok(Kind::StringConstructor(parts));
            }
            self.position += "`{".len();
            parts.push(self.until_brace()?);
            if !self.eat_raw("`") {
                return self.expected("\"`\"");
            }
        }
    }

    /// The names of annotations. No annotation that has a meaning takes values, so these are dropped.
    pub(super) fn annotations(&mut self) -> Static<Vec<Name>> {
        let mut names = Vec::new();
        while self.eat("%") {
            names.push(self.name()?);
            if self.eat("(") {
                self.list(|parser| {
                    if parser.sees_number() {
                        parser.number().map(drop)
                    } else {
                        parser.string().map(drop)
                    }
                })?;
                self.expect(")")?;
            }
        }
        Ok(names)
    }

    /// A function's parameters and result type.
    pub(super) fn signature(&mut self, annotations: Vec<Name>, updating: bool) -> Static<Function> {
        self.expect("(")?;
        let parameters = self.list_until(")", Self::binding)?;
        Ok(Function {
            annotations,
            updating,
            parameters,
            result: self.type_declaration()?,
            body: None,
        })
    }
}
