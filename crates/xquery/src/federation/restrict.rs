//! Narrows a select by values that are known only once the query runs: another table's maximum, or
//! the keys in a document that its rows are joined to.
//!
//! The values' type is not known either, so the condition also stays in the query.

use vdb_xdm::Comparison;

use super::push::Pusher;
use super::translate::Operand;
use crate::optimise::substitute;
use crate::plan::{Clause, Expr, For, Op, Part, Slot};

/// What is known about the variables of a body that is evaluated once.
#[derive(Default)]
struct Variables {
    /// Those that are bound outside every loop.
    settled: Vec<Slot>,
    /// Those that iterate over nodes of documents that are the same each time, with that path.
    over_documents: Vec<(Slot, Expr)>,
}

fn is_document_path(expr: &Expr) -> bool {
    match &expr.op {
        Op::Path(path) => {
            let is_document = matches!(path.start.op, Op::Documents { .. } | Op::Global(_));
            is_document || matches!(path.start.as_builtin(), Some(("doc" | "collection", _)))
        }
        _ => false,
    }
}

impl Pusher<'_, '_> {
    /// Only for a body that is evaluated once.
    pub fn restrict(&mut self, body: &mut Expr) {
        self.restrict_within(body, false, &mut Variables::default());
    }

    fn restrict_within(&mut self, expr: &mut Expr, mut in_loop: bool, variables: &mut Variables) {
        if let Op::Flwor(clauses, _) = &expr.op {
            for clause in clauses {
                if let Clause::For(For {
                    slot,
                    input,
                    allowing_empty: false,
                    ..
                }) = clause
                    && is_document_path(input)
                    && input.free_slots().is_empty()
                    && self.stability.holds(input)
                    && !input.any(&|part| matches!(part.op, Op::Rows(_)))
                {
                    variables.over_documents.push((*slot, input.clone()));
                }
            }
        }
        let outer = variables.settled.len();
        expr.parts_mut(&mut |part| match part {
            Part::Child(child) => self.restrict_within(child, in_loop, variables),
            Part::Bind(slot) => variables.settled.extend((!in_loop).then_some(slot)),
            Part::Loop(_) => in_loop = true,
        });
        match &mut expr.op {
            Op::Filter(input, predicate) if !predicate.is_positional() => {
                for test in predicate.test.clone().into_conjuncts() {
                    self.restrict_by(input, predicate.focus.item, &test, variables);
                }
            }
            Op::Flwor(clauses, _) => {
                for index in 1..clauses.len() {
                    let (earlier, later) = clauses.split_at_mut(index);
                    let Some(Clause::For(each)) = earlier.last_mut() else {
                        continue;
                    };
                    for clause in later.iter().take_while(|clause| clause.is_stateless()) {
                        if let (Clause::Where(test), true) = (clause, each.is_plain()) {
                            self.restrict_by(&mut each.input, each.slot, test, variables);
                        }
                    }
                }
            }
            _ => {}
        }
        variables.settled.truncate(outer);
    }

    fn restrict_by(&mut self, input: &mut Expr, slot: Slot, test: &Expr, variables: &Variables) {
        let (Op::Compare(compare), mut sources) = (&test.op, Vec::new()) else {
            return;
        };
        let (column, operator, value) = match compare.right.uses(slot) {
            false => (&compare.left, compare.operator, &compare.right),
            true => (&compare.right, compare.operator.flipped(), &compare.left),
        };
        self.sources(input, &mut sources);
        if let [(_, item)] = &sources[..]
            && compare.statics.collation.is_codepoint()
            && let Some(Operand::Column(field)) = self.operand(column, &vec![(slot, item.clone())])
            && let Some(value) = self.all_values(value, operator, variables)
        {
            let (at, value, rows) = (input.at, Box::new(value), Box::new(input.take()));
            *input = Op::Restrict {
                field,
                compare: (operator, compare.general),
                value,
                rows,
            }
            .at(at);
        }
    }

    /// An expression for all the values that `value` can have during the run.
    fn all_values(
        &mut self,
        value: &Expr,
        operator: Comparison,
        variables: &Variables,
    ) -> Option<Expr> {
        if value.constant().is_some() || !self.stability.holds(value) {
            return None;
        }
        let mut varying = value.free_slots();
        varying.retain(|free| !variables.settled.contains(free));
        varying.dedup();
        let &[slot] = &varying[..] else {
            return varying.is_empty().then(|| value.clone());
        };
        let (_, nodes) = variables
            .over_documents
            .iter()
            .find(|(known, _)| *known == slot && operator == Comparison::Eq)?;
        // The variable itself may be in use when the values are needed.
        let (own, mut key) = (self.new_slot(), value.clone());
        substitute(&mut key, slot, &Op::Local(own).at(value.at));
        Some(
            Op::Flwor(
                vec![Clause::For(For::plain(own, nodes.clone()))],
                Box::new(key),
            )
            .at(value.at),
        )
    }
}
