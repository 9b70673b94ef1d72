//! Where steps lead, and whether they leave a tree that is read directly.

use std::collections::BTreeSet;

use vdb_xdm::Axis;

use super::{Analysis, Nodes, OTHER, Test, Tree};
use crate::federation::resolve::next_step;
use crate::federation::schema::{Place, Schema};
use crate::plan::{Expr, Op, Path, Predicate, Step};

/// The predicates and then the `later` tests, up to the first that counts positions.
fn leading_tests<'e>(predicates: &'e [Predicate], later: &[Test<'e>]) -> Vec<Test<'e>> {
    let plain = predicates
        .iter()
        .take_while(|predicate| !predicate.is_positional());
    let mut tests: Vec<_> = plain
        .map(|predicate| (predicate.focus.item, &predicate.test))
        .collect();
    if tests.len() == predicates.len() {
        tests.extend(later);
    }
    tests
}

impl Analysis<'_> {
    fn predicate(&mut self, predicate: &Predicate, nodes: &Nodes) {
        self.assign_each(predicate.focus.item, nodes);
        self.nodes(&predicate.test);
    }

    /// Whether the items are in document order and without repeats, however their rows are selected.
    pub(super) fn is_in_order(&self, expr: &Expr) -> bool {
        match &expr.op {
            Op::Local(slot) => self.singletons.contains(&(self.body, *slot)),
            Op::Rows(_)
            | Op::Documents { .. }
            | Op::Database
            | Op::Path(_)
            | Op::Slice { take: 1, .. } => true,
            Op::Filter(input, _) | Op::Slice { input, .. } | Op::Pick(input, _) => {
                self.is_in_order(input)
            }
            _ => false,
        }
    }

    /// The nodes of an expression, of which the query uses only those that pass `tests`.
    pub(super) fn tested<'e>(&mut self, expr: &'e Expr, mut tests: Vec<Test<'e>>) -> Nodes {
        match &expr.op {
            Op::Path(path) => self.path(path, &tests),
            Op::Filter(input, predicate) => {
                tests = leading_tests(std::slice::from_ref(predicate), &tests);
                let nodes = crate::stack::with_room(|| self.tested(input, tests));
                self.predicate(predicate, &nodes);
                nodes
            }
            _ => self.nodes(expr),
        }
    }

    fn path(&mut self, path: &Path, last_tests: &[Test<'_>]) -> Nodes {
        let mut nodes = self.nodes(&path.start);
        if !self.is_in_order(&path.start) {
            self.identify(&nodes);
        }
        let mut steps = &path.steps[..];
        while let Some((step, axis, rest)) = next_step(steps) {
            let later = if rest.is_empty() { last_tests } else { &[] };
            let tests = leading_tests(&step.predicates, later);
            (nodes, steps) = (self.step(&nodes, axis, step, &tests), rest);
            step.predicates
                .iter()
                .for_each(|predicate| self.predicate(predicate, &nodes));
        }
        nodes
    }

    fn step(&mut self, from: &Nodes, axis: Axis, step: &Step, tests: &[Test<'_>]) -> Nodes {
        let mut entered = BTreeSet::new();
        let (mut reached, mut passed) = (Nodes::new(), BTreeSet::new());
        for &(tree, place) in from {
            let is_sideways = matches!(axis, Axis::FollowingSibling | Axis::PrecedingSibling)
                && matches!(place, Place::Row(_));
            let leaves_row = is_sideways || matches!(axis, Axis::Following | Axis::Preceding);
            if leaves_row {
                self.leave(tree);
            }
            let enters_rows =
                tree == Tree::Shared && (leaves_row || place.table_of_row().is_none());
            if tree == Tree::Other {
                reached.insert(OTHER);
                continue;
            }
            // The name of a file that is read directly is not known here.
            let admits = |schema: &Schema<'_>, place| match (tree, place) {
                (Tree::Documents, Place::File(collection, _)) => {
                    (0..schema.files(collection).map_or(0, <[_]>::len))
                        .any(|file| schema.admits(Place::File(collection, file), &step.test))
                }
                _ => schema.admits(place, &step.test),
            };
            for next in self.checked(self.schema.along(place, axis, &step.test)) {
                if !admits(self.schema, next) {
                    passed.insert(next);
                    continue;
                }
                let is_inside = matches!(
                    next,
                    Place::Row(_) | Place::Column(..) | Place::Text(..) | Place::Within(..)
                );
                let stays = axis == Axis::DescendantOrSelf && next == place;
                if !is_inside && !stays {
                    self.leave(tree);
                }
                if enters_rows && next.table_of_row().is_some() {
                    entered.insert(next);
                }
                reached.insert((tree, next));
            }
        }
        self.enter(entered.into_iter().collect(), tests);
        if !from.is_empty() && self.facts.unknown_names.is_some() {
            let advice = self.schema.advice(from, step, &reached, &passed);
            if let (Some(advice), Some(all)) = (self.checked(advice), &mut self.facts.unknown_names)
            {
                all.entry(step.at).or_insert(advice);
                // What follows would only repeat it.
                reached.clear();
            }
        }
        self.facts.needed.extend(&reached);
        reached
    }
}
