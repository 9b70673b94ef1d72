//! Narrows a select by a value that is known only once the query runs, such as another table's maximum.
//!
//! The value's type is not known either, so the condition also stays in the query.

use super::push::Pusher;
use super::translate::Operand;
use crate::plan::{Clause, Expr, Op, Part, Slot};

impl Pusher<'_, '_> {
    /// Only for a body that is evaluated once.
    pub fn restrict(&mut self, body: &mut Expr) {
        self.restrict_within(body, false, &mut Vec::new());
    }

    /// `settled` lists the variables that are bound outside every loop.
    fn restrict_within(&mut self, expr: &mut Expr, mut in_loop: bool, settled: &mut Vec<Slot>) {
        expr.parts_mut(&mut |part| match part {
            Part::Child(child) => self.restrict_within(child, in_loop, settled),
            Part::Bind(slot) => settled.extend((!in_loop).then_some(slot)),
            Part::Loop(_) => in_loop = true,
        });
        match &mut expr.op {
            Op::Filter(input, predicate) if !predicate.is_positional() => {
                for test in predicate.test.clone().into_conjuncts() {
                    self.restrict_by(input, predicate.focus.item, &test, settled);
                }
            }
            Op::Flwor(clauses, _) => {
                for index in 0..clauses.len() {
                    let (earlier, later) = clauses.split_at_mut(index + 1);
                    let Clause::For(each) = &mut earlier[index] else {
                        continue;
                    };
                    // The value is needed before the loop, and conditions follow their variables closely.
                    for clause in later
                        .iter()
                        .take_while(|clause| matches!(clause, Clause::Where(_)))
                    {
                        if let (Clause::Where(test), true) = (clause, each.is_plain()) {
                            self.restrict_by(&mut each.input, each.slot, test, settled);
                        }
                    }
                }
            }
            _ => {}
        }
    }

    fn restrict_by(&mut self, input: &mut Expr, slot: Slot, test: &Expr, settled: &[Slot]) {
        let Op::Compare(compare) = &test.op else {
            return;
        };
        let (column, operator, value) = match compare.right.uses(slot) {
            false => (&compare.left, compare.operator, &compare.right),
            true => (&compare.right, compare.operator.flipped(), &compare.left),
        };
        let is_settled = value.free_slots().iter().all(|free| settled.contains(free))
            && self.stability.holds(value);
        if !is_settled || value.constant().is_some() || !compare.statics.collation.is_codepoint() {
            return;
        }
        let mut sources = Vec::new();
        self.sources(input, &mut sources);
        if let [(_, item)] = &sources[..]
            && let Some(Operand::Column(field)) = self.operand(column, &vec![(slot, item.clone())])
        {
            let (at, value) = (input.at, Box::new(value.clone()));
            *input = Op::Restrict {
                field,
                compare: (operator, compare.general),
                value,
                rows: Box::new(input.take()),
            }
            .at(at);
        }
    }
}
