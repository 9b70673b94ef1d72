//! Finds the predicates that a source can test while it makes a document, so that elements which
//! fail them never become nodes.
//!
//! A query cannot miss those elements if one path is its only way into the collection, and nothing
//! in it looks up or sideways from a node.

use std::collections::BTreeMap;

use vdb_xdm::{Atomic, Axis, NameTest, NodeTest};

use super::flow::CLIMBING;
use super::relational::ChildTest;
use crate::plan::{Expr, Op, Predicate, Program, Step};

/// The tests for each collection that has any.
pub fn tests(program: &Program) -> BTreeMap<usize, Vec<ChildTest>> {
    let (mut found, mut entered) = (BTreeMap::new(), Vec::new());
    for body in &program.bodies {
        if body.expr.any(&may_look_around) {
            return BTreeMap::new();
        }
        body.expr.descend(&mut |expr| match &expr.op {
            Op::Documents { collection, .. } => entered.push(*collection),
            Op::Path(path) => {
                if let Op::Documents { collection, .. } = path.start.op {
                    found.insert(collection, leading_tests(&path.steps));
                }
            }
            _ => {}
        });
    }
    found.retain(|collection, tests| {
        !tests.is_empty() && entered.iter().filter(|&other| other == collection).count() == 1
    });
    found
}

fn may_look_around(expr: &Expr) -> bool {
    let is_downward = |step: &Step| {
        matches!(
            step.axis,
            Axis::Child
                | Axis::Descendant
                | Axis::DescendantOrSelf
                | Axis::Attribute
                | Axis::Itself
        )
    };
    match &expr.op {
        Op::Path(path) => !path.steps.iter().all(is_downward),
        Op::Database | Op::Root(_) | Op::Update(_) | Op::BuiltinReference { .. } => true,
        _ => expr.as_builtin().is_some_and(|(name, _)| {
            CLIMBING.contains(&name) || matches!(name, "doc" | "collection")
        }),
    }
}

/// Stops at the first predicate of another kind, which might count or read what a later one drops.
fn leading_tests(steps: &[Step]) -> Vec<ChildTest> {
    let predicates = steps.iter().flat_map(|step| {
        step.predicates
            .iter()
            .map(move |predicate| (step, predicate))
    });
    let conjuncts = predicates.flat_map(|(step, predicate)| {
        let parts = match &predicate.test.op {
            Op::And(parts) => &parts[..],
            _ => std::slice::from_ref(&predicate.test),
        };
        parts
            .iter()
            .map(move |part| child_test(step, predicate, part))
    });
    conjuncts.map_while(|test| test).collect()
}

fn element_name(step: &Step) -> Option<String> {
    match &step.test {
        NodeTest::Element(NameTest::Name(name), None) if name.is("", name.local()) => {
            Some(name.local().to_string())
        }
        _ => None,
    }
}

fn child_test(step: &Step, predicate: &Predicate, test: &Expr) -> Option<ChildTest> {
    let Op::Compare(compare) = &test.op else {
        return None;
    };
    let (mut operand, operator, value) = match compare.right.atomic_constant() {
        Some(value) => (&compare.left, compare.operator, value),
        None => (
            &compare.right,
            compare.operator.flipped(),
            compare.left.atomic_constant()?,
        ),
    };
    while let Op::Data(inner) = &operand.op {
        operand = inner;
    }
    let Op::Path(path) = &operand.op else {
        return None;
    };
    let [child] = &path.steps[..] else {
        return None;
    };
    let is_child = path.start.is_local(predicate.focus.item)
        && child.axis == Axis::Child
        && child.predicates.is_empty();
    let is_plain = match value {
        Atomic::String(..) => compare.statics.collation.is_codepoint(),
        _ => {
            compare.general
                && value.is_numeric()
                && value.as_f64().is_some_and(|number| !number.is_nan())
        }
    };
    let test = ChildTest {
        element: element_name(step)?,
        child: element_name(child)?,
        operator,
        value: value.clone(),
    };
    (is_child && is_plain).then_some(test)
}
