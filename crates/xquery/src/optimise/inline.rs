//! Replaces a `let` variable by its value where that evaluates it no more often.
//!
//! This is what lets `count` see a join, and a constructor build its content in place.

use crate::plan::{Body, Clause, Expr, Op, Part, Slot};

/// A value is not moved if it has more parts, which bounds how deep a chain of them can nest.
const MAX_SIZE: usize = 300;

#[derive(Clone, Copy, Default)]
struct Usage {
    count: usize,
    /// How many loops and `try` blocks enclose the binding.
    depth: usize,
    /// Whether more of them enclose some use.
    is_deeper: bool,
}

fn count_uses(expr: &Expr, mut depth: usize, usage: &mut [Usage]) {
    match expr.op {
        Op::Local(slot) => {
            usage[slot].count += 1;
            usage[slot].is_deeper |= depth != usage[slot].depth;
        }
        Op::Try { .. } => depth += 1,
        _ => {}
    }
    expr.parts(&mut |part| match part {
        Part::Child(child) => count_uses(child, depth, usage),
        Part::Bind(slot) => usage[slot].depth = depth,
        Part::Loop(_) => depth += 1,
    });
}

struct Inliner {
    usage: Vec<Usage>,
    /// The value to put in place of each variable, and whether it is needed again.
    values: Vec<Option<(Expr, bool)>>,
}

pub fn lets(body: &mut Body) {
    let mut usage = vec![Usage::default(); body.slots];
    count_uses(&body.expr, 0, &mut usage);
    Inliner {
        usage,
        values: vec![None; body.slots],
    }
    .visit(&mut body.expr);
}

impl Inliner {
    fn visit(&mut self, expr: &mut Expr) {
        match &mut expr.op {
            Op::Local(slot) => match &mut self.values[*slot] {
                Some((value, true)) => *expr = value.clone(),
                Some((value, false)) => *expr = value.take(),
                None => {}
            },
            Op::Flwor(clauses, result) => {
                clauses.retain_mut(|clause| self.visit_clause(clause));
                crate::stack::with_room(|| self.visit(result));
            }
            _ => expr.children_mut(|child| self.visit(child)),
        }
    }

    /// Says whether the clause is still needed.
    fn visit_clause(&mut self, clause: &mut Clause) -> bool {
        if let Clause::GroupBy { collected, .. } = clause {
            collected.retain(|(slot, _)| self.usage[*slot].count > 0);
        }
        clause.parts_mut(&mut |part| {
            if let Part::Child(child) = part {
                crate::stack::with_room(|| self.visit(child));
            }
        });
        let Clause::Let(slot, value) = clause else {
            return true;
        };
        let usage = self.usage[*slot];
        let is_trivial = matches!(value.op, Op::Constant(_) | Op::Local(_));
        let is_movable = match usage.count {
            // A declared type is checked, and a trace written, even if nothing reads the variable.
            0 => {
                !matches!(value.op, Op::Check { .. })
                    && !matches!(value.as_builtin(), Some(("trace", _)))
            }
            1 => {
                !usage.is_deeper && !matches!(value.op, Op::Check { .. }) && size(value) <= MAX_SIZE
            }
            _ => false,
        };
        if is_trivial || is_movable {
            self.values[*slot] = Some((value.take(), is_trivial));
        }
        !(is_trivial || is_movable)
    }
}

fn size(expr: &Expr) -> usize {
    let mut size = 0;
    expr.descend(&mut |_| size += 1);
    size
}

/// Puts `value`, which binds no variables, wherever `slot` is read.
pub fn substitute(expr: &mut Expr, slot: Slot, value: &Expr) {
    expr.rewrite(&mut |part| {
        if part.is_local(slot) {
            *part = value.clone();
        }
    });
}
