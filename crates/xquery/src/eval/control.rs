//! Conditionals, `try` and the updating expressions.

use vdb_xdm::{Builder, CopyMode, Error, Item, NameTest, Result, Sequence, err};

use super::Machine;
use crate::plan::{Expr, Op, Slot, Update};

impl Machine<'_> {
    /// The branch that a conditional takes.
    pub(super) fn branch<'e>(&mut self, expr: &'e Expr) -> Result<&'e Expr> {
        match &expr.op {
            Op::If(parts) => Ok(&parts[if self.test(&parts[0])? { 1 } else { 2 }]),
            Op::Switch {
                operand,
                cases,
                default,
                collation,
            } => {
                let (value, comparer) = (self.atom(operand)?, self.comparer(collation));
                for (candidates, result) in cases {
                    for candidate in candidates {
                        match (&value, self.atom(candidate)?) {
                            (None, None) => return Ok(result),
                            (Some(a), Some(b)) if comparer.same(a, &b) => return Ok(result),
                            _ => {}
                        }
                    }
                }
                Ok(default)
            }
            Op::Typeswitch {
                operand,
                slot,
                cases,
            } => {
                let value = self.eval(operand)?;
                let case = cases
                    .iter()
                    .position(|(types, _)| types.iter().any(|ty| ty.matches(&value)));
                self.bind(*slot, value);
                Ok(&cases[case.unwrap_or(cases.len() - 1)].1)
            }
            _ => unreachable!("the caller passes only conditionals"),
        }
    }

    pub(super) fn try_catch(
        &mut self,
        body: &Expr,
        first_slot: Slot,
        catches: &[(Vec<NameTest>, Expr)],
    ) -> Result<Sequence> {
        let updates = self.pending.len();
        let error: Error = match self.eval(body) {
            Err(error) if !error.fatal => error,
            result => return result,
        };
        let Some((_, handler)) = catches
            .iter()
            .find(|(tests, _)| tests.iter().any(|test| test.matches(&error.code)))
        else {
            return Err(error);
        };
        self.pending.truncate(updates);
        let values = [
            error.code.clone().into(),
            error.message.as_str().into(),
            error.value.clone(),
            Sequence::optional(error.module.as_deref()),
            Sequence::optional(error.location.map(|at| i64::from(at.line))),
            Sequence::optional(error.location.map(|at| i64::from(at.column))),
            Sequence::empty(),
        ];
        (first_slot..)
            .zip(values)
            .for_each(|(slot, value)| self.bind(slot, value));
        self.eval(handler)
    }

    pub(super) fn update(&mut self, update: &Update) -> Result<()> {
        let (operand, target) = (self.eval(&update.operand)?, self.eval(&update.target)?);
        self.pending.add(update, target, operand)
    }

    pub(super) fn copy_and_modify(
        &mut self,
        bindings: &[(Slot, Expr)],
        modify: &Expr,
        result: &Expr,
        mode: CopyMode,
    ) -> Result<Sequence> {
        let mut copies = Vec::new();
        for (slot, source) in bindings {
            let source = self.eval(source)?;
            let Some(Item::Node(node)) = source.as_single() else {
                return Err(err!(
                    XUTY0013,
                    "\"copy\" needs one node, not {}",
                    source.type_name()
                ));
            };
            let mut builder = Builder::new();
            builder.set_base_uri(node.parent().unwrap_or_else(|| node.clone()).base_uri());
            builder.copy(node, mode)?;
            let copy = builder.finish();
            self.bind(*slot, copy.clone());
            copies.push((*slot, copy));
        }
        let outer = std::mem::take(&mut self.pending);
        let modified = self.eval(modify);
        let changes = std::mem::replace(&mut self.pending, outer);
        modified?;
        let (edits, puts) = changes.into_edits()?;
        if !puts.is_empty() {
            return Err(err!(XUDY0037, "fn:put is not allowed inside \"modify\""));
        }
        for edits in edits {
            let Some((slot, copy)) = copies.iter().find(|(_, copy)| *copy == edits.root) else {
                return Err(err!(
                    XUDY0014,
                    "\"modify\" can change only the nodes that \"copy\" made"
                ));
            };
            self.bind(*slot, edits.apply(copy)?);
        }
        self.eval(result)
    }
}
