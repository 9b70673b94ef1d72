//! Moves aggregates and `group by` into selects.
//!
//! Such a select gives a row element for each group, with a child for each output.

use std::ops::Range;

use vdb_xdm::arithmetic::Operator;
use vdb_xdm::{AtomicType, Axis, NameTest, NodeTest, QName};

use super::Home;
use super::push::{Pipeline, Pusher};
use super::relational::{Aggregate, Scalar, SortKey};
use super::translate::{Bindings, Operand, is_exact, is_floating};
use crate::plan::{Clause, Expr, For, Op, Part, Step};

/// The rows of more tables than this are counted in one place.
const MAX_SUMMED_COUNTS: usize = 500;

type Outputs = Vec<(Scalar, AtomicType)>;

pub fn output_name(position: usize) -> QName {
    QName::unqualified(format!("value{}", position + 1))
}

/// Adds an output, and gives the expression that reads it from the row elements that `groups` gives.
fn output(outputs: &mut Outputs, value: Scalar, kind: AtomicType, groups: &Expr) -> Box<Expr> {
    let test = NodeTest::Element(NameTest::Name(output_name(outputs.len())), None);
    outputs.push((value, kind));
    let step = Step {
        axis: Axis::Child,
        test,
        predicates: Vec::new(),
        at: groups.at,
    };
    Op::Data(Box::new(groups.clone().followed_by(vec![step]))).boxed(groups.at)
}

/// The name and the operand, if this is an aggregate that may be worth pushing.
fn as_aggregate(expr: &Expr) -> Option<(&str, &Expr)> {
    match (&expr.op, expr.as_builtin()) {
        (Op::Count(operand), _) => Some(("count", operand)),
        (
            Op::Builtin { statics, .. },
            Some((name @ ("sum" | "avg" | "min" | "max" | "distinct-values"), [operand])),
        ) => statics.collation.is_codepoint().then_some((name, operand)),
        _ => None,
    }
}

impl Pusher<'_, '_> {
    /// What takes the place of the aggregate `expr` over `item`, once the database computes it.
    fn aggregate(
        &self,
        expr: &Expr,
        item: Option<&Operand>,
        outputs: &mut Outputs,
        groups: &Expr,
    ) -> Option<Expr> {
        let (name, _) = as_aggregate(expr)?;
        let mut add = |aggregate, value: &Scalar, kind| {
            output(
                outputs,
                Scalar::Aggregate(aggregate, Box::new(value.clone())),
                kind,
                groups,
            )
        };
        if name == "count" {
            return Some(*match item {
                None | Some(Operand::Row(_)) => {
                    output(outputs, Scalar::Count, AtomicType::Integer, groups)
                }
                Some(Operand::Column(field)) => add(
                    Aggregate::Count,
                    &Scalar::Field(*field),
                    AtomicType::Integer,
                ),
                Some(other) => add(
                    Aggregate::Count,
                    &self.catalog.value(other)?.0,
                    AtomicType::Integer,
                ),
            });
        }
        let (value, kind) = self.catalog.value(item?)?;
        let total = if kind.is_subtype_of(AtomicType::Integer) {
            AtomicType::Integer
        } else {
            kind
        };
        let is_summable = is_exact(kind) || kind == AtomicType::Double;
        let partial = match name {
            "sum" if is_summable => add(Aggregate::Sum, &value, total),
            "avg" if is_summable => {
                let (sum, count) = (
                    add(Aggregate::Sum, &value, total),
                    add(Aggregate::Count, &value, AtomicType::Integer),
                );
                return Some(Op::Arithmetic(Operator::Divide, sum, count).at(expr.at));
            }
            // SQL has no least boolean, and its least number is not NaN.
            "min" if kind != AtomicType::Boolean && !is_floating(kind) => {
                add(Aggregate::Min, &value, kind)
            }
            "max" if kind != AtomicType::Boolean => add(Aggregate::Max, &value, kind),
            _ => return None,
        };
        // The function stays, to give its own answer where there were no values.
        let mut call = expr.clone();
        call.children_mut(|operand| *operand = Expr::clone(&partial));
        Some(call)
    }

    pub(super) fn push_aggregate(&mut self, expr: &mut Expr) {
        if let Op::Count(operand) = &mut expr.op
            && let Op::Sequence(parts) = &mut operand.op
            && parts.len() <= MAX_SUMMED_COUNTS
            && parts.iter().any(|part| self.pipeline(part).is_some())
        {
            let at = expr.at;
            let counts = parts.drain(..).map(|part| {
                let mut count = Op::Count(Box::new(part)).at(at);
                self.push_aggregate(&mut count);
                count
            });
            *expr = counts
                .reduce(|a, b| Op::Arithmetic(Operator::Add, Box::new(a), Box::new(b)).at(at))
                .unwrap_or_default();
            return;
        }
        let Some((name, operand)) = as_aggregate(expr) else {
            return;
        };
        let Some(Pipeline { scan, item }) = self.pipeline(operand) else {
            return;
        };
        let (groups, mut outputs) = (Op::Rows(scan).at(expr.at), Vec::new());
        let distinct = item
            .as_ref()
            .filter(|_| name == "distinct-values")
            .and_then(|item| self.catalog.value(item));
        if let Some((value, kind)) =
            distinct.filter(|_| self.scans[scan].select.order_by.is_empty())
        {
            *expr = *output(&mut outputs, value.clone(), kind, &groups);
            self.group(scan, vec![value], outputs);
        } else if let Some(replacement) = self.aggregate(expr, item.as_ref(), &mut outputs, &groups)
        {
            *expr = replacement;
            self.group(scan, Vec::new(), outputs);
        }
    }

    fn group(&mut self, scan: usize, keys: Vec<Scalar>, outputs: Outputs) {
        let scan = &mut self.scans[scan];
        (scan.aggregated, scan.home) = (true, Home::Own);
        // XQuery leaves the order of groups open; this keeps it the same from run to run.
        scan.select.order_by = keys
            .iter()
            .map(|key| SortKey {
                value: key.clone(),
                descending: false,
                nulls_first: true,
            })
            .collect();
        (scan.select.group_by, scan.select.outputs) = (keys, outputs);
    }

    /// Pushes the `group by` that follows the clauses in `rows`, if what it collects is only ever aggregated.
    pub(super) fn push_grouping(
        &mut self,
        scan: usize,
        bindings: &Bindings,
        clauses: &mut Vec<Clause>,
        rows: Range<usize>,
        result: &mut Expr,
    ) -> Option<()> {
        let Clause::GroupBy { keys, collected } = &clauses[rows.end] else {
            return None;
        };
        if !self.scans[scan].select.order_by.is_empty() {
            return None;
        }
        let (slot, at) = (self.new_slot(), result.at);
        let (group, mut outputs, mut values) = (Op::Local(slot).at(at), Vec::new(), Vec::new());
        let mut replacement = vec![Clause::For(For::plain(slot, Op::Rows(scan).at(at)))];
        for (slot, key, collation) in keys {
            let (value, kind) = self
                .value(key, bindings)
                .filter(|_| collation.is_codepoint())?;
            replacement.push(Clause::Let(
                *slot,
                *output(&mut outputs, value.clone(), kind, &group),
            ));
            values.push(value);
        }
        let members = collected
            .iter()
            .map(|(slot, value)| Some((*slot, self.operand(value, bindings)?)))
            .collect::<Option<Bindings>>()?;
        replacement.extend_from_slice(&clauses[rows.end + 1..]);
        let mut rest = Op::Flwor(replacement, Box::new(result.clone())).at(at);
        rest.rewrite(&mut |expr| {
            let item = as_aggregate(expr).and_then(|(_, operand)| self.member(operand, &members));
            if let Some(pushed) =
                item.and_then(|item| self.aggregate(expr, Some(&item), &mut outputs, &group))
            {
                *expr = pushed;
            }
        });
        let mut is_collected = false;
        rest.parts(&mut |part| is_collected |= matches!(part, Part::Child(child) if members.iter().any(|(slot, _)| child.uses(*slot))));
        let (Op::Flwor(replacement, rest), false) = (rest.op, is_collected) else {
            return None;
        };
        clauses.splice(rows.start.., replacement);
        *result = *rest;
        self.group(scan, values, outputs);
        Some(())
    }

    /// What an aggregate's operand gives for each member of a group.
    fn member(&mut self, operand: &Expr, members: &Bindings) -> Option<Operand> {
        match &operand.op {
            Op::Local(_) | Op::Path(_) => self.operand(operand, members),
            Op::Map {
                input, focus, body, ..
            } if focus.position.is_none() && focus.size.is_none() => {
                let row = self
                    .operand(input, members)
                    .filter(|item| matches!(item, Operand::Row(_)))?;
                self.operand(body, &vec![(focus.item, row)])
            }
            _ => None,
        }
    }
}
