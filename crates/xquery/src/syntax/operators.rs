//! Operators, by precedence climbing, and paths.

use vdb_xdm::arithmetic::Operator as Arithmetic;
use vdb_xdm::{Axis, Comparison};

use super::Parser;
use super::ast::{Expr, Kind, KindTest, NodeTest, Offset, Operator, SetOperator};
use super::scan::leading_name;
use crate::fault::{Fault, Static};

const COMPARISON: u8 = 3;
const RANGE: u8 = 5;

/// Binary operators and their precedence. A symbol comes before those that it starts with.
const BINARY: [(&str, Operator, u8); 29] = [
    ("or", Operator::Or, 1),
    ("and", Operator::And, 2),
    ("<<", Operator::Node(Comparison::Lt), COMPARISON),
    (">>", Operator::Node(Comparison::Gt), COMPARISON),
    ("is", Operator::Node(Comparison::Eq), COMPARISON),
    ("=", Operator::General(Comparison::Eq), COMPARISON),
    ("!=", Operator::General(Comparison::Ne), COMPARISON),
    ("<=", Operator::General(Comparison::Le), COMPARISON),
    ("<", Operator::General(Comparison::Lt), COMPARISON),
    (">=", Operator::General(Comparison::Ge), COMPARISON),
    (">", Operator::General(Comparison::Gt), COMPARISON),
    ("eq", Operator::Value(Comparison::Eq), COMPARISON),
    ("ne", Operator::Value(Comparison::Ne), COMPARISON),
    ("le", Operator::Value(Comparison::Le), COMPARISON),
    ("lt", Operator::Value(Comparison::Lt), COMPARISON),
    ("ge", Operator::Value(Comparison::Ge), COMPARISON),
    ("gt", Operator::Value(Comparison::Gt), COMPARISON),
    ("||", Operator::Concat, 4),
    ("to", Operator::Range, RANGE),
    ("+", Operator::Arithmetic(Arithmetic::Add), 6),
    ("-", Operator::Arithmetic(Arithmetic::Subtract), 6),
    ("*", Operator::Arithmetic(Arithmetic::Multiply), 7),
    ("div", Operator::Arithmetic(Arithmetic::Divide), 7),
    ("idiv", Operator::Arithmetic(Arithmetic::IntegerDivide), 7),
    ("mod", Operator::Arithmetic(Arithmetic::Modulo), 7),
    ("union", Operator::Set(SetOperator::Union), 8),
    ("|", Operator::Set(SetOperator::Union), 8),
    ("intersect", Operator::Set(SetOperator::Intersect), 9),
    ("except", Operator::Set(SetOperator::Except), 9),
];

fn binary(operator: Operator, left: Expr, right: Expr, at: Offset) -> Expr {
    Expr {
        kind: Kind::Binary(operator, Box::new(left), Box::new(right)),
        at,
    }
}

/// `left//`
fn with_descendants(left: Expr, at: Offset) -> Expr {
    let step = Kind::Step(
        Axis::DescendantOrSelf,
        NodeTest::Kind(KindTest::Node),
        Vec::new(),
    );
    binary(Operator::Path, left, Expr { kind: step, at }, at)
}

impl Parser<'_> {
    /// An expression whose operators all bind at least as tightly as `lowest`.
    pub(super) fn operators(&mut self, lowest: u8) -> Static<Expr> {
        let depth = self.depth;
        let mut left = self.typed()?;
        let mut previous = 0;
        loop {
            let at = self.here();
            let start = self.position;
            let found = BINARY.iter().find(|(token, ..)| self.eat(token));
            let Some(&(token, operator, precedence)) = found.filter(|found| found.2 >= lowest)
            else {
                self.position = start;
                self.depth = depth;
                return Ok(left);
            };
            if precedence == previous && matches!(precedence, COMPARISON | RANGE) {
                self.position = start;
                return self.fail(format!(
                    "\"{token}\" needs parentheses around its left operand"
                ));
            }
            previous = precedence;
            self.deepen()?;
            left = binary(operator, left, self.operators(precedence + 1)?, at);
        }
    }

    /// The operators whose right side is a type. Each may come once, in this order.
    fn typed(&mut self) -> Static<Expr> {
        let mut operand = self.arrows()?;
        let at = self.here();
        for (keyword, test_only) in [("cast", false), ("castable", true)] {
            if self.eat_all(&[keyword, "as"]) {
                let (target, optional) = (self.name()?, self.eat("?"));
                operand = Expr {
                    kind: Kind::Cast {
                        operand: Box::new(operand),
                        target,
                        optional,
                        test_only,
                    },
                    at,
                };
            }
        }
        if self.eat_all(&["treat", "as"]) {
            operand = Expr {
                kind: Kind::Treat(Box::new(operand), Box::new(self.sequence_type()?)),
                at,
            };
        }
        if self.eat_all(&["instance", "of"]) {
            operand = Expr {
                kind: Kind::InstanceOf(Box::new(operand), Box::new(self.sequence_type()?)),
                at,
            };
        }
        Ok(operand)
    }

    fn arrows(&mut self) -> Static<Expr> {
        let mut operand = self.signed()?;
        while self.eat("=>") {
            self.deepen()?;
            let at = self.here();
            let mut arguments = vec![Some(operand)];
            let kind = if self.sees(&["$"]) || self.sees(&["("]) {
                let function = self.primary()?;
                arguments.extend(self.arguments()?);
                Kind::DynamicCall(Box::new(function), arguments)
            } else {
                let name = self.name()?;
                arguments.extend(self.arguments()?);
                Kind::Call(name, arguments)
            };
            operand = Expr { kind, at };
        }
        Ok(operand)
    }

    fn signed(&mut self) -> Static<Expr> {
        let at = self.here();
        let mut sign = None;
        loop {
            if self.eat("-") {
                sign = Some(!sign.unwrap_or(false));
            } else if self.eat("+") {
                sign = sign.or(Some(false));
            } else {
                break;
            }
        }
        let operand = self.value()?;
        Ok(match sign {
            Some(negative) => Expr {
                kind: Kind::Sign {
                    negative,
                    operand: Box::new(operand),
                },
                at,
            },
            None => operand,
        })
    }

    fn value(&mut self) -> Static<Expr> {
        let at = self.here();
        if ["{", "lax", "strict", "type"]
            .iter()
            .any(|next| self.sees(&["validate", next]))
        {
            return Err(Fault::new(
                "XQST0075",
                "validate expressions are not supported",
                at,
            ));
        }
        if self.sees(&["(#"]) {
            return self.extension();
        }
        let mut left = self.path()?;
        while !self.sees(&["!="]) && self.eat("!") {
            self.deepen()?;
            let at = self.offset() - 1;
            left = binary(Operator::Map, left, self.path()?, at);
        }
        Ok(left)
    }

    fn extension(&mut self) -> Static<Expr> {
        let at = self.offset();
        let mut pragmas = Vec::new();
        while self.eat("(#") {
            self.skip_space();
            pragmas.push(self.raw_name(self.offset())?);
            if !self.skip_space() && !self.rest().starts_with("#)") {
                return self.expected("\"#)\"");
            }
            self.until("#)")?;
        }
        let body = if self.eat_all(&["{", "}"]) {
            None
        } else {
            Some(self.enclosed()?)
        };
        Ok(Expr {
            kind: Kind::Extension(pragmas, body),
            at,
        })
    }

    fn path(&mut self) -> Static<Expr> {
        let at = self.here();
        let mut left = if self.sees(&["/"]) {
            Expr {
                kind: Kind::Root,
                at,
            }
        } else {
            self.step()?
        };
        let mut leading = matches!(left.kind, Kind::Root) && self.offset() == at;
        loop {
            if self.eat("//") {
                left = with_descendants(left, at);
            } else if !self.eat("/") || (leading && !self.sees_step()) {
                return Ok(left);
            }
            leading = false;
            self.deepen()?;
            let step = self.step()?;
            let at = step.at;
            left = binary(Operator::Path, left, step, at);
        }
    }

    /// Whether a leading slash goes on into a path.
    fn sees_step(&mut self) -> bool {
        self.skip();
        let rest = self.rest();
        !leading_name(rest).is_empty()
            || rest.starts_with(|c: char| c.is_ascii_digit() || "*@.$(\"'%[?`".contains(c))
            || (rest.starts_with('<') && !rest.starts_with("<<") && !rest.starts_with("<="))
    }

    fn step(&mut self) -> Static<Expr> {
        let at = self.here();
        let word = leading_name(self.rest());
        let (axis, test) = if self.eat("..") {
            (Axis::Parent, NodeTest::Kind(KindTest::Node))
        } else if self.eat("@") {
            (Axis::Attribute, self.node_test()?)
        } else if let Some(axis) = Axis::from_name(word).filter(|_| self.eat_all(&[word, "::"])) {
            (axis, self.node_test()?)
        } else if self.sees(&["namespace", "::"]) {
            return Err(Fault::new("XPST0003", "XQuery has no namespace axis", at));
        } else if self.sees_primary() {
            return self.postfix();
        } else if word.is_empty() && !self.sees(&["*"]) {
            return self.expected("an expression");
        } else if self.sees(&["namespace-node", "("]) {
            return Err(Fault::new("XQST0134", "XQuery has no namespace axis", at));
        } else if self.sees(&["attribute", "("]) || self.sees(&["schema-attribute", "("]) {
            (Axis::Attribute, self.node_test()?)
        } else {
            (Axis::Child, self.node_test()?)
        };
        let mut predicates = Vec::new();
        while self.eat("[") {
            predicates.push(self.expression()?);
            self.expect("]")?;
        }
        Ok(Expr {
            kind: Kind::Step(axis, test, predicates),
            at,
        })
    }

    fn node_test(&mut self) -> Static<NodeTest> {
        match self.kind_test()? {
            Some(test) => Ok(NodeTest::Kind(test)),
            None => self.name_test().map(NodeTest::Name),
        }
    }

    fn postfix(&mut self) -> Static<Expr> {
        let mut base = self.primary()?;
        loop {
            let at = self.here();
            let kind = if self.eat("[") {
                let predicate = self.expression()?;
                self.expect("]")?;
                Kind::Filter(Box::new(base), Box::new(predicate))
            } else if self.sees(&["("]) {
                Kind::DynamicCall(Box::new(base), self.arguments()?)
            } else if self.eat("?") {
                Kind::Lookup(Box::new(base), self.lookup_key()?)
            } else {
                return Ok(base);
            };
            self.deepen()?;
            base = Expr { kind, at };
        }
    }
}
