//! The ways to evaluate an expression, and which operator each hands to what.

use vdb_xdm::{Array, Atomic, Error, Result, Sequence, arithmetic, err};

use super::{Flow, Kept, Machine, Sink, operators, proceed};
use crate::plan::{Expr, Op};

impl<'a> Machine<'a> {
    #[inline]
    pub fn eval(&mut self, expr: &Expr) -> Result<Sequence> {
        match &expr.op {
            Op::Constant(value) => Ok(value.clone()),
            Op::Local(slot) => Ok(self.local(*slot).clone()),
            _ if self.stack_is_full() => self.on_new_stack(&mut |this| this.eval(expr)),
            _ => {
                let result = self.operator(expr);
                self.located(result, expr.at)
            }
        }
    }

    fn operator(&mut self, expr: &Expr) -> Result<Sequence> {
        match &expr.op {
            Op::Constant(_) | Op::Local(_) => self.eval(expr),
            Op::Global(index) => self.global(*index),
            Op::NoFocus => Err(err!(XPDY0002, "there is no context item inside a function")),
            Op::Sequence(items) => items.iter().try_fold(Sequence::empty(), |mut all, item| {
                all.append(self.eval(item)?)?;
                Ok(all)
            }),
            Op::Range(first, last) => self.range(first, last),
            Op::Arithmetic(operator, left, right) => {
                let Some(left) = self.atom(left)? else {
                    return Ok(Sequence::empty());
                };
                let Some(right) = self.atom(right)? else {
                    return Ok(Sequence::empty());
                };
                arithmetic::apply(*operator, &left, &right, self.timezone()).map(Into::into)
            }
            Op::Sign { negative, operand } => self
                .atom(operand)?
                .map(|value| arithmetic::unary(*negative, &value))
                .transpose()
                .map(Sequence::optional),
            Op::And(_) | Op::Or(_) | Op::Not(_) | Op::Exists(_) => self.test(expr).map(Into::into),
            Op::Count(operand) => self.count(operand).map(Into::into),
            Op::Data(operand) => self.eval(operand)?.atomized(),
            Op::Compare(compare) => self.compare(compare).map(Sequence::optional),
            Op::CompareNodes(operator, left, right) => self.compare_nodes(*operator, left, right),
            Op::Set(operator, left, right) => self.combine(*operator, left, right),
            Op::Concat { parts, single } => self.concatenate(parts, *single).map(Into::into),
            Op::Root(operand) => self.root(operand),
            Op::Path(path) => self.path(path),
            Op::Map {
                input,
                focus,
                body,
                is_path: true,
            } => self.general_step(input, *focus, body),
            Op::Map { .. } | Op::Filter(..) | Op::Join(_) => self.collect(expr),
            Op::Pick(input, position) => self.pick(input, position),
            Op::Slice { input, skip, take } => self.slice(input, *skip, *take),
            Op::Flwor(clauses, result) => {
                let mut all = Sequence::empty();
                self.tuples(clauses, &mut |this| {
                    all.append(this.eval(result)?).map(|()| Flow::Next)
                })?;
                Ok(all)
            }
            Op::Cached(memo, inner) => {
                if let Kept::Value(value) = self.kept(*memo) {
                    return Ok(value.clone());
                }
                let value = self.eval(inner)?;
                *self.kept(*memo) = Kept::Value(value.clone());
                Ok(value)
            }
            Op::If(_) | Op::Switch { .. } | Op::Typeswitch { .. } => {
                let branch = self.branch(expr)?;
                self.eval(branch)
            }
            Op::Builtin {
                function,
                statics,
                arguments,
                focus,
            } => self.call_builtin(function, statics, arguments, focus),
            Op::Call(function, arguments) => self.call_declared(*function, arguments),
            _ => self.rare_operator(expr),
        }
    }

    /// Kept apart so that the frame of `operator`, on which recursion spends its stack, stays small.
    #[inline(never)]
    fn rare_operator(&mut self, expr: &Expr) -> Result<Sequence> {
        match &expr.op {
            Op::Try {
                body,
                first_slot,
                catches,
            } => self.try_catch(body, *first_slot, catches),
            Op::InstanceOf(operand, ty) => Ok(ty.matches(&self.eval(operand)?).into()),
            Op::Check { operand, ty, code } => {
                let value = self.eval(operand)?;
                if !ty.matches(&value) {
                    return Err(Error::new(
                        code,
                        format!("expected {ty}, found {}", value.type_name()),
                    ));
                }
                Ok(value)
            }
            Op::Cast {
                operand,
                cast,
                test_only: false,
            } => operators::cast(self.eval(operand)?, cast),
            Op::Cast { operand, cast, .. } => {
                match operators::cast(self.eval(operand)?.atomized()?, cast) {
                    Err(error) if error.fatal => Err(error),
                    result => Ok(result.is_ok().into()),
                }
            }
            Op::Lookup(input, key) => self.look_up(input, key.as_deref()),
            Op::MapConstructor(entries) => self.construct_map(entries),
            Op::SquareArray(members) => {
                Array::try_from_iter(members.iter().map(|member| self.eval(member))).map(Into::into)
            }
            Op::CurlyArray(members) => {
                Array::try_from_iter(self.eval(members)?.iter().map(|item| Ok(item.into())))
                    .map(Into::into)
            }
            Op::Construct(constructor) => self.construct(constructor),
            Op::Update(update) => self.update(update).map(|()| Sequence::empty()),
            Op::Copy {
                bindings,
                modify,
                result,
                mode,
            } => self.copy_and_modify(bindings, modify, result, *mode),
            Op::Database | Op::Rows(_) | Op::Documents { .. } | Op::Restrict { .. } => {
                self.fetch(expr)
            }
            _ => self.function_operator(expr),
        }
    }

    /// An operand that must atomize to one value or none.
    #[inline]
    pub(super) fn atom(&mut self, expr: &Expr) -> Result<Option<Atomic>> {
        let value = self.eval(expr)?.into_optional_atomic();
        self.located(value, expr.at)
    }

    fn collect(&mut self, expr: &Expr) -> Result<Sequence> {
        let mut all = Sequence::empty();
        self.each(expr, &mut |_, item| all.push(item).map(|()| Flow::Next))?;
        Ok(all)
    }

    /// Hands the items to `sink` until it has had enough.
    pub(super) fn each(&mut self, expr: &Expr, sink: Sink<'_, 'a>) -> Result<Flow> {
        if self.stack_is_full() {
            return self.on_new_stack(&mut |this| this.each(expr, sink));
        }
        let flow = match &expr.op {
            Op::Sequence(items) => {
                for item in items {
                    proceed!(self.each(item, sink)?);
                }
                Ok(Flow::Next)
            }
            Op::Path(path) => self.each_on_path(path, sink),
            Op::Flwor(clauses, result) => self.tuples(clauses, &mut |this| this.each(result, sink)),
            Op::Map {
                input,
                focus,
                body,
                is_path: false,
            } => self.each_in_focus(input, *focus, &mut |this, _| this.each(body, sink)),
            Op::Filter(input, predicate) => self.filter(input, predicate, sink),
            Op::Join(join) => self.each_joined(join, sink),
            Op::If(_) | Op::Switch { .. } | Op::Typeswitch { .. } => {
                self.branch(expr).and_then(|branch| self.each(branch, sink))
            }
            _ => self.in_batches(expr, |this, items| this.emit_all(items, sink)),
        };
        self.located(flow, expr.at)
    }

    /// The effective boolean value.
    pub(super) fn test(&mut self, expr: &Expr) -> Result<bool> {
        if self.stack_is_full() {
            return self.on_new_stack(&mut |this| this.test(expr));
        }
        let result = match &expr.op {
            Op::And(operands) => self.all_are(true, operands),
            Op::Or(operands) => self.all_are(false, operands).map(|none| !none),
            Op::Not(operand) => self.test(operand).map(|value| !value),
            Op::Compare(compare) => self.compare(compare).map(|value| value == Some(true)),
            Op::Exists(operand) => self.exists(operand),
            Op::Path(_) => self.exists(expr),
            _ => self.eval(expr)?.effective_boolean(),
        };
        self.located(result, expr.at)
    }

    pub(super) fn all_are(&mut self, wanted: bool, conditions: &[Expr]) -> Result<bool> {
        for condition in conditions {
            if self.test(condition)? != wanted {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn exists(&mut self, expr: &Expr) -> Result<bool> {
        Ok(self.each(expr, &mut |_, _| Ok(Flow::Stop))? == Flow::Stop)
    }

    fn count(&mut self, expr: &Expr) -> Result<usize> {
        let mut count = 0_usize;
        let mut add = |more: usize| {
            count = count
                .checked_add(more)
                .filter(|&sum| i64::try_from(sum).is_ok())
                .ok_or_else(|| Error::limit("a sequence has too many items"))?;
            Ok(Flow::Next)
        };
        match &expr.op {
            Op::Path(path) => return self.count_on_path(path),
            Op::Join(join) => return self.count_joined(join),
            Op::Flwor(clauses, result) => {
                self.tuples(clauses, &mut |this| add(this.count(result)?))?
            }
            Op::Filter(..) | Op::Map { .. } => self.each(expr, &mut |_, _| add(1))?,
            _ => return Ok(self.eval(expr)?.len()),
        };
        Ok(count)
    }
}
