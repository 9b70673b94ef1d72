//! Updating expressions, and the rules on where they may stand.

use super::Compiler;
use crate::fault::{Fault, Static};
use crate::plan::{Expr, Op, Update, UpdateKind};
use crate::syntax::ast;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Category {
    /// Gives nothing, so it may stand beside either of the others.
    Vacuous,
    Simple,
    Updating,
}

/// The operands that an expression takes its category from.
fn branches(op: &Op) -> Vec<&Expr> {
    match op {
        Op::Sequence(items) => items.iter().collect(),
        Op::If(parts) => parts[1..].iter().collect(),
        Op::Switch { cases, default, .. } => cases
            .iter()
            .map(|(_, result)| result)
            .chain([&**default])
            .collect(),
        Op::Typeswitch { cases, .. } => cases.iter().map(|(_, result)| result).collect(),
        Op::Try { body, catches, .. } => catches
            .iter()
            .map(|(_, result)| result)
            .chain([&**body])
            .collect(),
        Op::Flwor(_, result) => vec![result],
        _ => Vec::new(),
    }
}

impl Compiler<'_> {
    fn category(&self, expr: &Expr) -> Category {
        match &expr.op {
            Op::Update(_) => Category::Updating,
            Op::Call(function, _) if self.program.functions[*function].updating => {
                Category::Updating
            }
            Op::Constant(value) if value.is_empty() => Category::Vacuous,
            _ if matches!(expr.as_builtin(), Some(("error", _))) => Category::Vacuous,
            op => {
                let categories = branches(op)
                    .into_iter()
                    .map(|branch| crate::stack::with_room(|| self.category(branch)));
                categories.max().unwrap_or(Category::Simple)
            }
        }
    }

    /// Compiles an expression that must give a value.
    pub(super) fn simple(&mut self, expr: &ast::Expr) -> Static<Expr> {
        let expr = self.expr(expr)?;
        if self.category(&expr) == Category::Updating {
            return Err(Fault::new(
                "XUST0001",
                "an update is not allowed where a value is needed",
                expr.at,
            ));
        }
        Ok(expr)
    }

    /// Compiles an expression that must give no value.
    pub(super) fn updating(&mut self, expr: &ast::Expr) -> Static<Expr> {
        let expr = self.expr(expr)?;
        if self.category(&expr) == Category::Simple {
            return Err(Fault::new("XUST0002", "an update is needed here", expr.at));
        }
        Ok(expr)
    }

    /// Refuses an expression of which one branch updates while another gives a value.
    pub(super) fn with_like_branches(&self, op: Op) -> Static<Op> {
        let categories: Vec<_> = branches(&op)
            .into_iter()
            .map(|branch| (self.category(branch), branch.at))
            .collect();
        let find = |wanted| categories.iter().find(|(category, _)| *category == wanted);
        match find(Category::Updating).and(find(Category::Simple)) {
            Some((_, at)) => Err(Fault::new(
                "XUST0001",
                "a value is not allowed beside an update",
                *at,
            )),
            None => Ok(op),
        }
    }

    pub(super) fn update(
        &mut self,
        kind: UpdateKind,
        target: &ast::Expr,
        operand: Option<&ast::Expr>,
    ) -> Static<Op> {
        let target = self.simple(target)?;
        let operand = operand
            .map(|operand| self.simple(operand))
            .transpose()?
            .unwrap_or_default();
        let (mode, statics) = (self.settings().mode, self.statics.clone());
        Ok(Op::Update(Box::new(Update {
            kind,
            target,
            operand,
            mode,
            statics,
        })))
    }

    pub(super) fn copy(
        &mut self,
        sources: &[(ast::Name, ast::Expr)],
        modify: &ast::Expr,
        result: &ast::Expr,
    ) -> Static<Op> {
        let mut bindings = Vec::new();
        for (name, source) in sources {
            let source = self.simple(source)?;
            bindings.push((self.declare(name)?, source));
        }
        let modify = Box::new(self.updating(modify)?);
        Ok(Op::Copy {
            bindings,
            modify,
            result: self.child(result)?,
            mode: self.settings().mode,
        })
    }
}
