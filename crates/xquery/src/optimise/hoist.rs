//! Marks the expressions that a loop need not evaluate again.
//!
//! Nothing is moved: the value is kept when it is first needed, with the stamp of the innermost
//! variable that it depends on. So an expression that is never reached still raises no error.

use super::Stability;
use crate::plan::{Body, Clause, Expr, Memo, Op, Part, Slot};

struct Hoister<'a> {
    stability: &'a Stability,
    memos: &'a mut usize,
    /// The variables in scope, outermost first, each with the number of loops up to and including it.
    scope: Vec<(Slot, usize)>,
    /// For each slot, the position in `scope` of the innermost variable that decides its value.
    level: Vec<Option<usize>>,
    /// Whether the body itself runs many times.
    repeats: bool,
}

pub fn invariants(body: &mut Body, repeats: bool, stability: &Stability, memos: &mut usize) {
    let mut hoister = Hoister {
        stability,
        memos,
        scope: Vec::new(),
        level: vec![None; body.slots],
        repeats,
    };
    // What is free in a body is an argument or a captured value.
    for slot in body.expr.free_slots() {
        hoister.bind(slot, false);
    }
    hoister.visit(&mut body.expr, 0);
}

/// Whether evaluating it costs more than looking it up.
fn is_costly(expr: &Expr) -> bool {
    !matches!(expr.op, Op::Range(..) | Op::Rows(_))
        && expr.any(&|part| {
            matches!(
                part.op,
                Op::Path(_)
                    | Op::Builtin { .. }
                    | Op::Call(..)
                    | Op::Flwor(..)
                    | Op::Filter(..)
                    | Op::Map { .. }
                    | Op::Join(_)
                    | Op::Set(..)
                    | Op::MapConstructor(_)
                    | Op::SquareArray(_)
                    | Op::CurlyArray(_)
            )
        })
}

impl Hoister<'_> {
    fn loops(&self) -> usize {
        self.loops_through(self.scope.len().checked_sub(1))
            + usize::from(self.scope.is_empty() && self.repeats)
    }

    fn loops_through(&self, level: Option<usize>) -> usize {
        level.map_or(0, |level| self.scope[level].1)
    }

    fn bind(&mut self, slot: Slot, is_loop: bool) {
        self.level[slot] = Some(self.scope.len());
        self.scope.push((slot, self.loops() + usize::from(is_loop)));
    }

    fn level_of(&self, slots: impl IntoIterator<Item = Slot>) -> Option<usize> {
        slots.into_iter().filter_map(|slot| self.level[slot]).max()
    }

    fn memo(&mut self, level: Option<usize>) -> Memo {
        *self.memos += 1;
        Memo {
            id: *self.memos - 1,
            depends_on: level.map(|level| self.scope[level].0),
        }
    }

    /// The first `settled` loops do not count: an enclosing expression is already kept across them.
    fn visit(&mut self, expr: &mut Expr, settled: usize) {
        if self.loops() > settled && is_costly(expr) {
            let level = self.level_of(expr.free_slots());
            if self.loops_through(level) < self.loops() && self.stability.holds(expr) {
                self.visit(expr, self.loops());
                let at = expr.at;
                *expr = Op::Cached(self.memo(level), Box::new(expr.take())).at(at);
                return;
            }
        }
        let outer = self.scope.len();
        if let Op::Join(join) = &mut expr.op
            && let Op::Compare(compare) = &join.conditions[join.indexed].op
        {
            let key = compare
                .left
                .free_slots()
                .into_iter()
                .filter(|&slot| slot != join.slot);
            join.memo = self.memo(self.level_of(key.chain(join.input.free_slots())));
        }
        if let Op::Flwor(clauses, result) = &mut expr.op {
            crate::stack::with_room(|| {
                clauses
                    .iter_mut()
                    .for_each(|clause| self.visit_clause(clause, settled));
                self.visit(result, settled);
            });
        } else {
            expr.parts_mut(&mut |part| self.visit_part(part, settled));
        }
        self.scope.truncate(outer);
    }

    fn visit_clause(&mut self, clause: &mut Clause, settled: usize) {
        clause.parts_mut(&mut |part| self.visit_part(part, settled));
        if let Clause::Let(slot, value) = clause
            && self.stability.holds(value)
        {
            self.level[*slot] = self.level_of(value.free_slots());
        }
    }

    fn visit_part(&mut self, part: Part<&mut Expr>, settled: usize) {
        match part {
            Part::Child(child) => self.visit(child, settled),
            Part::Bind(slot) => self.bind(slot, false),
            Part::Loop(slot) => self.bind(slot, true),
        }
    }
}
