//! Expressions in general.

use vdb_xdm::{Atomic, AtomicType, Axis, QName, Sequence, Str, ns};

use super::Compiler;
use crate::fault::{Fault, Static};
use crate::plan::{
    Clause, Compare, ERROR_VARIABLES, Expr, For, Offset, Op, Path, Predicate, Step, UpdateKind,
};
use crate::syntax::ast::{self, Kind, Operator};

impl Compiler<'_> {
    /// Compiles an expression that may be an updating one.
    pub(super) fn expr(&mut self, expr: &ast::Expr) -> Static<Expr> {
        vdb_xdm::limits::tick().map_err(|error| Fault { error, at: expr.at })?;
        Ok(crate::stack::with_room(|| self.op(&expr.kind, expr.at))?.at(expr.at))
    }

    pub(super) fn child(&mut self, expr: &ast::Expr) -> Static<Box<Expr>> {
        self.simple(expr).map(Box::new)
    }

    pub(super) fn all(&mut self, exprs: &[ast::Expr]) -> Static<Vec<Expr>> {
        exprs.iter().map(|expr| self.simple(expr)).collect()
    }

    fn op(&mut self, kind: &Kind, at: Offset) -> Static<Op> {
        let number = |text: &str, ty| match Atomic::parse(&Str::from(text), ty) {
            Ok(value) => Ok(Op::Constant(value.into())),
            Err(error) => Err(Fault { error, at }),
        };
        Ok(match kind {
            Kind::String(text) => Op::Constant(text.as_str().into()),
            Kind::Integer(text) => number(text, AtomicType::Integer)?,
            Kind::Decimal(text) => number(text, AtomicType::Decimal)?,
            Kind::Double(text) => number(text, AtomicType::Double)?,
            Kind::Variable(name) => self.variable(name)?,
            Kind::ContextItem => self.context_item(),
            Kind::Root => Op::Root(self.context_item().boxed(at)),
            Kind::Sequence(items) => match &items[..] {
                [] => Op::Constant(Sequence::empty()),
                [only] => self.expr(only)?.op,
                _ => {
                    let items = items
                        .iter()
                        .map(|item| self.expr(item))
                        .collect::<Static<_>>()?;
                    self.with_like_branches(Op::Sequence(items))?
                }
            },
            Kind::Binary(operator, left, right) => self.binary(*operator, left, right)?,
            Kind::Sign { negative, operand } => Op::Sign {
                negative: *negative,
                operand: self.child(operand)?,
            },
            Kind::Step(axis, test, predicates) => {
                let steps = vec![self.step(*axis, test, predicates, at)?];
                Op::Path(Box::new(Path {
                    start: self.context_item().at(at),
                    steps,
                    relative: true,
                }))
            }
            Kind::Filter(input, test) => {
                Op::Filter(self.child(input)?, Box::new(self.predicate(test)?))
            }
            Kind::Call(name, arguments) => self.call(name, arguments)?,
            Kind::DynamicCall(function, arguments) => {
                let function = self.child(function)?;
                self.apply(function, arguments)?
            }
            Kind::FunctionReference(name, arity) => self.reference(name, *arity)?,
            Kind::InlineFunction(function) => self.inline_function(function, at)?,
            Kind::Lookup(input, key) => Op::Lookup(
                self.child(input)?,
                key.as_ref().map(|key| self.child(key)).transpose()?,
            ),
            Kind::Map(entries) => Op::MapConstructor(
                entries
                    .iter()
                    .map(|(key, value)| Ok((self.simple(key)?, self.simple(value)?)))
                    .collect::<Static<_>>()?,
            ),
            Kind::SquareArray(members) => Op::SquareArray(self.all(members)?),
            Kind::CurlyArray(members) => Op::CurlyArray(self.child(members)?),
            Kind::StringConstructor(parts) => Op::Concat {
                parts: self.all(parts)?,
                single: false,
            },
            Kind::Flwor(clauses, result) => self.scoped(|this| this.flwor(clauses, result))?,
            Kind::Quantified {
                every,
                bindings,
                test,
            } => self.scoped(|this| this.quantified(*every, bindings, test))?,
            Kind::If(parts) => {
                let parts = [
                    self.simple(&parts[0])?,
                    self.expr(&parts[1])?,
                    self.expr(&parts[2])?,
                ];
                self.with_like_branches(Op::If(Box::new(parts)))?
            }
            Kind::Switch(operand, cases, default) => self.switch(operand, cases, default)?,
            Kind::Typeswitch(operand, cases) => self.typeswitch(operand, cases)?,
            Kind::Try(body, catches) => self.scoped(|this| this.try_catch(body, catches))?,
            Kind::InstanceOf(operand, ty) => {
                Op::InstanceOf(self.child(operand)?, Box::new(self.sequence_type(ty)?))
            }
            Kind::Treat(operand, ty) => Op::Check {
                operand: self.child(operand)?,
                ty: Box::new(self.sequence_type(ty)?),
                code: "XPDY0050",
            },
            Kind::Cast {
                operand,
                target,
                optional,
                test_only,
            } => Op::Cast {
                operand: self.child(operand)?,
                cast: self.cast(target, *optional)?,
                test_only: *test_only,
            },
            Kind::Extension(pragmas, body) => {
                pragmas
                    .iter()
                    .try_for_each(|name| self.plain_name(name).map(drop))?;
                let body = body.as_ref().ok_or_else(|| {
                    Fault::new(
                        "XQST0079",
                        "no pragma here is known, so an expression is needed",
                        at,
                    )
                })?;
                self.expr(body)?.op
            }
            Kind::DirectElement { .. }
            | Kind::Document(_)
            | Kind::Element(..)
            | Kind::Attribute(..)
            | Kind::Text(_)
            | Kind::Comment(_)
            | Kind::Instruction(..)
            | Kind::Namespace(..) => self.constructor(kind)?,
            Kind::Insert(source, position, target) => {
                self.update(UpdateKind::Insert(*position), target, Some(source))?
            }
            Kind::Delete(target) => self.update(UpdateKind::Delete, target, None)?,
            Kind::Replace {
                value_only: true,
                target,
                with,
            } => self.update(UpdateKind::ReplaceValue, target, Some(with))?,
            Kind::Replace { target, with, .. } => {
                self.update(UpdateKind::Replace, target, Some(with))?
            }
            Kind::Rename(target, name) => self.update(UpdateKind::Rename, target, Some(name))?,
            Kind::Copy {
                bindings,
                modify,
                result,
            } => self.scoped(|this| this.copy(bindings, modify, result))?,
        })
    }

    fn binary(&mut self, operator: Operator, left: &ast::Expr, right: &ast::Expr) -> Static<Op> {
        let left = self.child(left)?;
        if let (Operator::Path, Kind::Step(axis, test, predicates)) = (operator, &right.kind) {
            return Ok(left
                .followed_by(vec![self.step(*axis, test, predicates, right.at)?])
                .op);
        }
        let focused = matches!(operator, Operator::Path | Operator::Map);
        let (focus, right) = if focused {
            self.focused(|this| this.simple(right))
                .map(|(focus, body)| (Some(focus), Box::new(body)))?
        } else {
            (None, self.child(right)?)
        };
        Ok(match (operator, focus) {
            (_, Some(focus)) => Op::Map {
                input: left,
                focus,
                body: right,
                is_path: operator == Operator::Path,
            },
            (Operator::Or, _) => Op::Or(vec![*left, *right]),
            (Operator::And, _) => Op::And(
                [*left, *right]
                    .into_iter()
                    .flat_map(Expr::into_conjuncts)
                    .collect(),
            ),
            (Operator::General(comparison) | Operator::Value(comparison), _) => {
                Op::Compare(Box::new(Compare {
                    operator: comparison,
                    general: matches!(operator, Operator::General(_)),
                    left: *left,
                    right: *right,
                    statics: self.statics.clone(),
                }))
            }
            (Operator::Node(comparison), _) => Op::CompareNodes(comparison, left, right),
            (Operator::Range, _) => Op::Range(left, right),
            (Operator::Arithmetic(operator), _) => Op::Arithmetic(operator, left, right),
            (Operator::Set(operator), _) => Op::Set(operator, left, right),
            _ => match left.op {
                Op::Concat {
                    mut parts,
                    single: true,
                } => {
                    parts.push(*right);
                    Op::Concat {
                        parts,
                        single: true,
                    }
                }
                _ => Op::Concat {
                    parts: vec![*left, *right],
                    single: true,
                },
            },
        })
    }

    fn step(
        &mut self,
        axis: Axis,
        test: &ast::NodeTest,
        predicates: &[ast::Expr],
        at: Offset,
    ) -> Static<Step> {
        let test = self.node_test(axis, test)?;
        let predicates = predicates
            .iter()
            .map(|test| self.predicate(test))
            .collect::<Static<_>>()?;
        Ok(Step {
            axis,
            test,
            predicates,
            at,
        })
    }

    fn predicate(&mut self, test: &ast::Expr) -> Static<Predicate> {
        self.focused(|this| this.simple(test))
            .map(|(focus, test)| Predicate { focus, test })
    }

    /// `some` is a search for a tuple that passes the test, and `every` for one that fails it.
    fn quantified(
        &mut self,
        every: bool,
        bindings: &[(ast::Binding, ast::Expr)],
        test: &ast::Expr,
    ) -> Static<Op> {
        let mut clauses = Vec::new();
        for (binding, input) in bindings {
            let (input, declared) = (
                self.simple(input)?,
                self.declared_type(binding.declared.as_ref())?,
            );
            clauses.push(Clause::For(For {
                declared,
                ..For::plain(self.declare(&binding.name)?, input)
            }));
        }
        let at = test.at;
        let test = self.child(test)?;
        clauses.push(Clause::Where(if every {
            Op::Not(test).at(at)
        } else {
            *test
        }));
        let found = Op::Exists(Op::Flwor(clauses, Op::Constant(true.into()).boxed(at)).boxed(at));
        Ok(if every {
            Op::Not(found.boxed(at))
        } else {
            found
        })
    }

    fn switch(
        &mut self,
        operand: &ast::Expr,
        cases: &[(Vec<ast::Expr>, ast::Expr)],
        default: &ast::Expr,
    ) -> Static<Op> {
        let operand = self.child(operand)?;
        let cases = cases
            .iter()
            .map(|(values, result)| Ok((self.all(values)?, self.expr(result)?)))
            .collect::<Static<_>>()?;
        let default = Box::new(self.expr(default)?);
        self.with_like_branches(Op::Switch {
            operand,
            cases,
            default,
            collation: self.statics.collation.clone(),
        })
    }

    fn typeswitch(&mut self, operand: &ast::Expr, cases: &[ast::TypeCase]) -> Static<Op> {
        let (operand, slot) = (self.child(operand)?, self.new_slot());
        let case = |case: &ast::TypeCase| {
            self.scoped(|this| {
                if let Some(name) = &case.variable {
                    let name = this.plain_name(name)?;
                    this.frame().variables.push((name, slot));
                }
                let types = case
                    .types
                    .iter()
                    .map(|ty| this.sequence_type(ty))
                    .collect::<Static<_>>()?;
                Ok((types, this.expr(&case.result)?))
            })
        };
        let cases = cases.iter().map(case).collect::<Static<_>>()?;
        self.with_like_branches(Op::Typeswitch {
            operand,
            slot,
            cases,
        })
    }

    fn try_catch(
        &mut self,
        body: &ast::Expr,
        catches: &[(Vec<ast::NameTest>, ast::Expr)],
    ) -> Static<Op> {
        let body = Box::new(self.expr(body)?);
        let [first_slot, ..] =
            ERROR_VARIABLES.map(|local| self.declare_resolved(QName::new(ns::ERR, "err", local)));
        let catch = |(tests, result): &(Vec<ast::NameTest>, ast::Expr)| {
            let tests = tests
                .iter()
                .map(|test| self.name_test(test, true))
                .collect::<Static<_>>()?;
            Ok((tests, self.expr(result)?))
        };
        let catches = catches.iter().map(catch).collect::<Static<_>>()?;
        self.with_like_branches(Op::Try {
            body,
            first_slot,
            catches,
        })
    }
}
