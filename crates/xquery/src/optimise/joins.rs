//! Finds the filters that compare a key of each item with a value from outside.
//!
//! Whether such a filter is worth an index is left to the evaluator, which builds one when it is
//! asked to search the same input a second time.

use vdb_xdm::{Axis, Comparison};

use super::Stability;
use crate::plan::{Clause, Expr, Join, Memo, Op, Path, Predicate, Slot};

pub fn find(expr: &mut Expr, stability: &Stability) {
    match &mut expr.op {
        Op::Flwor(clauses, _) => {
            find_in_clauses(clauses, stability);
            super::simplify(expr);
        }
        Op::Filter(input, predicate) if is_join(input, predicate, stability) => {
            *expr = join(
                input.take(),
                predicate.focus.item,
                predicate.test.take().into_conjuncts(),
                stability,
            );
        }
        Op::Path(path) => {
            if let Some(joined) = split_path(path, stability) {
                *expr = joined;
            }
        }
        _ => {}
    }
}

fn find_in_clauses(clauses: &mut Vec<Clause>, stability: &Stability) {
    let mut rest = std::mem::take(clauses).into_iter().peekable();
    while let Some(mut clause) = rest.next() {
        let mut conditions = Vec::new();
        if let Clause::For(each) = &mut clause
            && each.is_plain()
        {
            while let Some(Clause::Where(test)) =
                rest.next_if(|next| matches!(next, Clause::Where(_)))
            {
                conditions.push(test);
            }
            if best_condition(&conditions, each.slot, stability).is_some()
                && stability.holds(&each.input)
            {
                each.input = join(
                    each.input.take(),
                    each.slot,
                    std::mem::take(&mut conditions),
                    stability,
                );
            }
        }
        clauses.push(clause);
        clauses.extend(conditions.into_iter().map(Clause::Where));
    }
}

fn is_join(input: &Expr, predicate: &Predicate, stability: &Stability) -> bool {
    let conditions = match &predicate.test.op {
        Op::And(operands) => operands,
        _ => std::slice::from_ref(&predicate.test),
    };
    !predicate.is_positional()
        && best_condition(conditions, predicate.focus.item, stability).is_some()
        && stability.holds(input)
}

/// `a/b[@id = $x]/c` becomes a join over `a/b`, followed by `c`.
fn split_path(path: &mut Path, stability: &Stability) -> Option<Expr> {
    let index = path
        .steps
        .iter()
        .position(|step| !step.predicates.is_empty())?;
    let step = &mut path.steps[index];
    let is_short = index == 0 && step.axis == Axis::Attribute;
    if is_short
        || step.predicates.iter().any(Predicate::is_positional)
        || !is_join(&path.start, &step.predicates[0], stability)
    {
        return None;
    }
    let mut predicates = std::mem::take(&mut step.predicates).into_iter();
    let (first, rest) = (predicates.next()?, path.steps.split_off(index + 1));
    let at = path.steps[index].at;
    let input = Path {
        start: path.start.take(),
        steps: std::mem::take(&mut path.steps),
        relative: path.relative,
    };
    let joined = join(
        Op::Path(Box::new(input)).at(at),
        first.focus.item,
        first.test.into_conjuncts(),
        stability,
    );
    let filtered = predicates.fold(joined, |input, predicate| {
        Op::Filter(Box::new(input), Box::new(predicate)).at(at)
    });
    Some(filtered.followed_by(rest))
}

/// The position of the condition that an index would serve best.
fn best_condition(conditions: &[Expr], slot: Slot, stability: &Stability) -> Option<usize> {
    let cost = |condition: &Expr| {
        let Op::Compare(compare) = &condition.op else {
            return None;
        };
        let (key, probe) = match (compare.left.uses(slot), compare.right.uses(slot)) {
            (true, false) => (&compare.left, &compare.right),
            (false, true) => (&compare.right, &compare.left),
            _ => return None,
        };
        let is_usable = compare.operator != Comparison::Ne
            && !probe.free_slots().is_empty()
            && stability.holds(condition);
        is_usable.then(|| {
            (
                key.free_slots().iter().any(|&other| other != slot),
                compare.operator != Comparison::Eq,
            )
        })
    };
    conditions
        .iter()
        .enumerate()
        .filter_map(|(index, condition)| Some((cost(condition)?, index)))
        .min()
        .map(|best| best.1)
}

fn join(input: Expr, slot: Slot, mut conditions: Vec<Expr>, stability: &Stability) -> Expr {
    let indexed = best_condition(&conditions, slot, stability).unwrap_or_default();
    if let Op::Compare(compare) = &mut conditions[indexed].op
        && compare.right.uses(slot)
    {
        std::mem::swap(&mut compare.left, &mut compare.right);
        compare.operator = compare.operator.flipped();
    }
    let at = input.at;
    Op::Join(Box::new(Join {
        input,
        slot,
        conditions,
        indexed,
        memo: Memo::default(),
    }))
    .at(at)
}
