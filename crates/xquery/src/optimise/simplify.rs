//! Local rewrites. Each looks at one expression whose parts are already simplified.

use vdb_xdm::{Atomic, Axis, Comparison, ItemType, NodeTest, Sequence, arithmetic};

use crate::plan::{Clause, Expr, Op, Path, Predicate, Step};

pub fn simplify(expr: &mut Expr) {
    if let Some(value) = folded(expr) {
        expr.op = Op::Constant(value);
    } else if let Some(slice) = as_slice(expr) {
        expr.op = slice;
    }
    match &mut expr.op {
        Op::Path(path) => simplify_path(path),
        // With nothing to check and nothing to sort, the result can be given item by item.
        Op::Map {
            input,
            body,
            is_path,
            ..
        } if input.is_ordered_nodes() && needs_no_sorting(body) => *is_path = false,
        Op::Or(operands) => {
            let flat = |operand: Expr| {
                if let Op::Or(inner) = operand.op {
                    inner
                } else {
                    vec![operand]
                }
            };
            *operands = std::mem::take(operands)
                .into_iter()
                .flat_map(flat)
                .collect();
        }
        Op::Filter(input, predicate) if !reads_focus(predicate) => {
            expr.op = Op::Pick(Box::new(input.take()), Box::new(predicate.test.take()));
        }
        Op::Flwor(clauses, result) => {
            merge_nested(clauses, result);
            place_conditions(clauses);
            match &mut clauses[..] {
                [] => *expr = result.take(),
                [Clause::For(only)] if only.is_plain() && result.is_local(only.slot) => {
                    *expr = only.input.take()
                }
                _ => {}
            }
        }
        _ => {}
    }
}

/// The value of an operator on constants. One that fails is left to fail if it is ever evaluated.
fn folded(expr: &Expr) -> Option<Sequence> {
    match &expr.op {
        Op::Sequence(items) if items.iter().all(|item| item.constant().is_some()) => {
            Some(items.iter().filter_map(Expr::constant).flatten().collect())
        }
        Op::Sign { negative, operand } => arithmetic::unary(*negative, operand.atomic_constant()?)
            .ok()
            .map(Into::into),
        Op::Cast {
            operand,
            cast,
            test_only: false,
        } => crate::eval::cast(operand.constant()?.clone(), cast).ok(),
        _ => None,
    }
}

/// Whether it gives no nodes, or one new node, which comes after all that were made before it.
fn needs_no_sorting(expr: &Expr) -> bool {
    match &expr.op {
        Op::Data(_)
        | Op::Count(_)
        | Op::Arithmetic(..)
        | Op::Concat { .. }
        | Op::Cast { .. }
        | Op::MapConstructor(_)
        | Op::Construct(_) => true,
        Op::Builtin { function, .. } => {
            matches!(function.signature.result.item, ItemType::Atomic(_))
        }
        _ => expr.is_boolean(),
    }
}

fn reads_focus(predicate: &Predicate) -> bool {
    let focus = predicate.focus;
    focus.position.is_some() || focus.size.is_some() || predicate.test.uses(focus.item)
}

fn natural(expr: &Expr) -> Option<usize> {
    usize::try_from(expr.atomic_constant().and_then(Atomic::as_i64)?).ok()
}

impl Predicate {
    /// How many items it skips and then takes, if it selects by constant positions alone.
    pub fn as_slice(&self) -> Option<(usize, usize)> {
        if let Some(position) = natural(&self.test) {
            return Some((position.saturating_sub(1), position.min(1)));
        }
        let Op::Compare(compare) = &self.test.op else {
            return None;
        };
        if !compare.left.is_local(self.focus.position?) {
            return None;
        }
        if let (Op::Range(first, last), Comparison::Eq, true) =
            (&compare.right.op, compare.operator, compare.general)
        {
            let skip = natural(first)?.saturating_sub(1);
            return Some((skip, natural(last)?.saturating_sub(skip)));
        }
        let bound = natural(&compare.right)?;
        match compare.operator {
            Comparison::Eq => Some((bound.saturating_sub(1), bound.min(1))),
            Comparison::Lt => Some((0, bound.saturating_sub(1))),
            Comparison::Le => Some((0, bound)),
            Comparison::Gt => Some((bound, usize::MAX)),
            Comparison::Ge => Some((bound.saturating_sub(1), usize::MAX)),
            Comparison::Ne => None,
        }
    }
}

/// A filter or a `subsequence` with constant bounds, which need not read the rest of its input.
fn as_slice(expr: &mut Expr) -> Option<Op> {
    let (skip, take) = match (&expr.op, expr.as_builtin()) {
        (Op::Filter(_, predicate), _) => predicate.as_slice()?,
        (_, Some(("subsequence", [_, start]))) => (natural(start)?.checked_sub(1)?, usize::MAX),
        (_, Some(("subsequence", [_, start, length]))) => {
            (natural(start)?.checked_sub(1)?, natural(length)?)
        }
        _ => return None,
    };
    let mut input = None;
    expr.children_mut(|child| {
        input.get_or_insert_with(|| child.take());
    });
    Some(Op::Slice {
        input: Box::new(input?),
        skip,
        take,
    })
}

fn simplify_path(path: &mut Path) {
    if let Op::Path(inner) = &mut path.start.op {
        inner.steps.append(&mut path.steps);
        *path = Path {
            start: inner.start.take(),
            steps: std::mem::take(&mut inner.steps),
            relative: inner.relative,
        };
    }
    // `//name` is one descendant step, unless a predicate counts among siblings.
    path.steps.dedup_by(|step: &mut Step, before: &mut Step| {
        let merges = (before.axis, &before.test, before.predicates.len())
            == (Axis::DescendantOrSelf, &NodeTest::Any, 0)
            && step.axis == Axis::Child
            && !step.predicates.iter().any(Predicate::is_positional);
        if merges {
            std::mem::swap(step, before);
            before.axis = Axis::Descendant;
        }
        merges
    });
}

/// `for $a in A return for $b in B return R` is `for $a in A, $b in B return R`.
fn merge_nested(clauses: &mut Vec<Clause>, result: &mut Expr) {
    if let Op::Flwor(inner, inner_result) = &mut result.op
        && (inner.iter().all(Clause::is_stateless)
            || clauses
                .iter()
                .all(|clause| matches!(clause, Clause::Let(..))))
    {
        clauses.append(inner);
        *result = inner_result.take();
    }
}

/// Splits each `where` at its `and`s, and tests each part as soon as its variables are bound.
fn place_conditions(clauses: &mut Vec<Clause>) {
    for clause in std::mem::take(clauses) {
        let Clause::Where(test) = clause else {
            clauses.push(clause);
            continue;
        };
        for condition in test.into_conjuncts() {
            let free = condition.free_slots();
            let blocks = |clause: &Clause| {
                matches!(clause, Clause::GroupBy { .. } | Clause::Count(_))
                    || clause.slots().iter().any(|slot| free.contains(slot))
            };
            // It stays inside the first loop, so that it is not tested when there is nothing to filter.
            let first_loop = clauses
                .iter()
                .position(|clause| !matches!(clause, Clause::Let(..)));
            let earliest = clauses
                .iter()
                .rposition(blocks)
                .max(first_loop)
                .map_or(0, |last| last + 1);
            let conditions = clauses[earliest..]
                .iter()
                .take_while(|clause| matches!(clause, Clause::Where(_)))
                .count();
            clauses.insert(earliest + conditions, Clause::Where(condition));
        }
    }
}
