//! Narrows a select by values that are known only once the query runs: another table's maximum, or
//! the keys in a document that its rows are joined to.
//!
//! The values' type is not known either, so the condition also stays in the query.

use vdb_xdm::{Comparison, ItemType, Sequence};
use vdb_xquery_lib::coerce;

use super::push::Pusher;
use super::translate::{MAX_LIST, Operand};
use crate::optimise::substitute;
use crate::plan::{Clause, Expr, For, Op, Part, Program, Slot};

/// What is known about the variables of a body.
#[derive(Default)]
struct Variables {
    /// Those that are bound only once.
    settled: Vec<Slot>,
    /// Those that always hold one of the items of an expression that is the same throughout the run.
    ranges: Vec<(Slot, Expr)>,
}

/// Whether it can be evaluated again at little cost, even in the middle of another evaluation.
fn is_repeatable(expr: &Expr) -> bool {
    match &expr.op {
        Op::Constant(_) | Op::Global(_) | Op::Documents { .. } | Op::Range(..) => true,
        Op::Path(path) => is_repeatable(&path.start),
        _ => matches!(expr.as_builtin(), Some(("doc" | "collection", _))),
    }
}

impl Pusher<'_, '_> {
    pub fn restrict(&mut self, program: &mut Program) {
        for index in 0..program.bodies.len() {
            if program.bodies[index]
                .expr
                .any(&|expr| matches!(expr.op, Op::Rows(_)))
            {
                let function = program
                    .functions
                    .iter()
                    .position(|function| function.body == index);
                let ranges = function
                    .map(|function| self.arguments(program, function))
                    .unwrap_or_default();
                let body = &mut program.bodies[index];
                self.slots = body.slots;
                self.restrict_within(
                    &mut body.expr,
                    function.is_some(),
                    &mut Variables {
                        settled: Vec::new(),
                        ranges,
                    },
                );
                body.slots = self.slots;
            }
        }
    }

    /// The parameters of a function for which every call passes one constant, with those constants.
    fn arguments(&mut self, program: &Program, function: usize) -> Vec<(Slot, Expr)> {
        let parameters = &program.functions[function].signature.parameters;
        let mut ranges = vec![Some(Sequence::empty()); parameters.len()];
        for body in &program.bodies {
            self.slots = body.slots;
            body.expr.descend(&mut |expr| match &expr.op {
                Op::Call(callee, arguments) if *callee == function => {
                    for ((range, argument), ty) in ranges.iter_mut().zip(arguments).zip(parameters)
                    {
                        let is_atomic = matches!(ty.item, ItemType::Atomic(_))
                            || argument.atomic_constant().is_some();
                        let value = self
                            .constant(argument)
                            .filter(|value| is_atomic && value.len() == 1)
                            .and_then(|value| coerce(value, ty).ok());
                        *range = range
                            .take()
                            .zip(value)
                            .and_then(|(mut all, value)| all.append(value).ok().map(|()| all));
                    }
                }
                Op::Closure(callee, _) if *callee == function => ranges.clear(),
                Op::Builtin { function, .. } | Op::BuiltinReference { function, .. }
                    if *function.name.local() == "function-lookup" =>
                {
                    ranges.clear()
                }
                _ => {}
            });
        }
        ranges
            .into_iter()
            .enumerate()
            .filter_map(|(slot, range)| Some((slot, Op::Constant(range?).at(0))))
            .collect()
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
                    && is_repeatable(input)
                    && input.free_slots().is_empty()
                    && self.stability.holds(input)
                    && !input.any(&|part| matches!(part.op, Op::Rows(_)))
                {
                    variables.ranges.push((*slot, input.clone()));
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
            && let Some((value, is_list)) = self.all_values(value, operator, variables)
        {
            let (at, value, rows) = (input.at, Box::new(value), Box::new(input.take()));
            *input = Op::Restrict {
                field,
                compare: (operator, compare.general || is_list),
                value,
                rows,
            }
            .at(at);
        }
    }

    /// An expression for all the values that `value` can have during the run, and whether that is more than itself.
    fn all_values(
        &mut self,
        value: &Expr,
        operator: Comparison,
        variables: &Variables,
    ) -> Option<(Expr, bool)> {
        if value.constant().is_some() || !self.stability.holds(value) {
            return None;
        }
        let mut varying = value.free_slots();
        varying.retain(|free| !variables.settled.contains(free));
        varying.dedup();
        let &[slot] = &varying[..] else {
            return varying.is_empty().then(|| (value.clone(), false));
        };
        let (_, nodes) = variables
            .ranges
            .iter()
            .find(|(known, _)| *known == slot && operator == Comparison::Eq)?;
        // The variable itself may be in use when the values are needed.
        let (own, mut key) = (self.new_slot(), value.clone());
        substitute(&mut key, slot, &Op::Local(own).at(value.at));
        let (at, each) = (value.at, vec![Clause::For(For::plain(own, nodes.clone()))]);
        let input = Op::Flwor(each, Op::Data(Box::new(key)).boxed(at)).boxed(at);
        // One value too many is enough to show that the list cannot be sent.
        Some((
            Op::Slice {
                input,
                skip: 0,
                take: MAX_LIST + 1,
            }
            .at(at),
            true,
        ))
    }
}
