//! FLWOR expressions.

use super::Compiler;
use crate::fault::{Fault, Static};
use crate::plan::{Clause, Expr, For, Op, OrderKey, Slot, Window, WindowCondition};
use crate::syntax::ast;

/// More clauses in one expression are refused, as rewriting them takes quadratic time.
const MAX_CLAUSES: usize = 5000;

impl Compiler<'_> {
    pub(super) fn flwor(&mut self, written: &[ast::Clause], result: &ast::Expr) -> Static<Op> {
        if written.len() > MAX_CLAUSES {
            return Err(Fault::new(
                "XPDY0130",
                format!("a FLWOR expression has more than {MAX_CLAUSES} clauses"),
                result.at,
            ));
        }
        let outer = self.frame().variables.len();
        let mut clauses = Vec::new();
        for clause in written {
            let clause = match clause {
                ast::Clause::For {
                    binding,
                    allowing_empty,
                    position,
                    input,
                } => {
                    let (input, declared) = (
                        self.simple(input)?,
                        self.declared_type(binding.declared.as_ref())?,
                    );
                    let (slot, position) = (
                        self.declare(&binding.name)?,
                        self.declare_optional(position)?,
                    );
                    self.check_distinct(
                        1 + usize::from(position.is_some()),
                        "XQST0089",
                        binding.name.at,
                    )?;
                    Clause::For(For {
                        slot,
                        position,
                        allowing_empty: *allowing_empty,
                        declared,
                        input,
                    })
                }
                ast::Clause::Let(binding, value) => {
                    let value = self.simple(value)?;
                    self.let_clause(binding, value)?
                }
                ast::Clause::Window(window) => self.window(window)?,
                ast::Clause::Where(test) => Clause::Where(self.simple(test)?),
                ast::Clause::GroupBy(keys) => self.group_by(keys, outer, &mut clauses)?,
                ast::Clause::OrderBy(keys) => Clause::OrderBy(
                    keys.iter()
                        .map(|key| self.order_key(key))
                        .collect::<Static<_>>()?,
                ),
                ast::Clause::Count(name) => Clause::Count(self.declare(name)?),
            };
            clauses.push(clause);
        }
        Ok(Op::Flwor(clauses, Box::new(self.expr(result)?)))
    }

    fn declare_optional(&mut self, name: &Option<ast::Name>) -> Static<Option<Slot>> {
        name.as_ref().map(|name| self.declare(name)).transpose()
    }

    fn let_clause(&mut self, binding: &ast::Binding, mut value: Expr) -> Static<Clause> {
        if let Some(ty) = self.declared_type(binding.declared.as_ref())? {
            value = Op::Check {
                operand: Box::new(value),
                ty: Box::new(ty),
                code: "XPTY0004",
            }
            .at(binding.name.at);
        }
        Ok(Clause::Let(self.declare(&binding.name)?, value))
    }

    fn window(&mut self, window: &ast::Window) -> Static<Clause> {
        let input = self.simple(&window.input)?;
        let before = self.frame().variables.len();
        let start = self.window_condition(&window.start)?;
        let end = window
            .end
            .as_ref()
            .map(|end| self.window_condition(end))
            .transpose()?;
        let declared = self.declared_type(window.binding.declared.as_ref())?;
        let slot = self.declare(&window.binding.name)?;
        let count = self.frame().variables.len() - before;
        self.check_distinct(count, "XQST0103", window.binding.name.at)?;
        let ast::Window {
            sliding, only_end, ..
        } = *window;
        Ok(Clause::Window(Box::new(Window {
            sliding,
            slot,
            declared,
            input,
            start,
            end,
            only_end,
        })))
    }

    fn window_condition(&mut self, condition: &ast::WindowCondition) -> Static<WindowCondition> {
        let mut slots = [None; 4];
        for (slot, name) in slots.iter_mut().zip(&condition.variables) {
            *slot = self.declare_optional(name)?;
        }
        Ok(WindowCondition {
            slots,
            when: self.simple(&condition.when)?,
        })
    }

    fn order_key(&mut self, key: &ast::OrderKey) -> Static<OrderKey> {
        Ok(OrderKey {
            value: self.simple(&key.value)?,
            descending: key.descending,
            empty_greatest: key.empty_greatest.unwrap_or(self.settings().empty_greatest),
            collation: self.collation(key.collation.as_deref(), key.value.at)?,
        })
    }

    /// Gives every variable after the first `outer` a new slot, for its value in a group.
    fn group_by(
        &mut self,
        written: &[ast::GroupKey],
        outer: usize,
        clauses: &mut Vec<Clause>,
    ) -> Static<Clause> {
        for key in written {
            if let Some(value) = &key.value {
                let atomized = Op::Data(self.child(value)?).at(value.at);
                clauses.push(self.let_clause(&key.binding, atomized)?);
            }
        }
        let variables = self.frame().variables.split_off(outer);
        let renamed: Vec<Slot> = variables
            .iter()
            .map(|(name, _)| self.declare_resolved(name.clone()))
            .collect();
        let mut keys = Vec::new();
        for ast::GroupKey {
            binding: ast::Binding { name, .. },
            collation,
            ..
        } in written
        {
            let resolved = self.plain_name(name)?;
            let Some(index) = variables.iter().rposition(|(known, _)| *known == resolved) else {
                return Err(Fault::new(
                    "XQST0094",
                    format!("${name} is not bound by this FLWOR expression"),
                    name.at,
                ));
            };
            let collation = self.collation(collation.as_deref(), name.at)?;
            keys.push((
                renamed[index],
                Op::Local(variables[index].1).at(name.at),
                collation,
            ));
        }
        let others = renamed
            .into_iter()
            .zip(variables)
            .filter(|(slot, _)| keys.iter().all(|key| key.0 != *slot));
        let collected = others
            .map(|(slot, (_, old))| (slot, Op::Local(old).at(written[0].binding.name.at)))
            .collect();
        Ok(Clause::GroupBy { keys, collected })
    }
}
