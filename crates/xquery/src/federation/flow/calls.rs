//! Where nodes go in calls, function items, maps and arrays.

use vdb_xdm::ItemType;
use vdb_xquery_lib::Builtin;

use super::{Analysis, Nodes, OTHER, Tree};
use crate::federation::schema::Place;
use crate::plan::{Expr, Op};

/// Functions that look at no node's content, and at most hand their arguments on.
const BLIND: [&str; 14] = [
    "name",
    "local-name",
    "node-name",
    "namespace-uri",
    "generate-id",
    "tail",
    "reverse",
    "subsequence",
    "remove",
    "insert-before",
    "unordered",
    "zero-or-one",
    "one-or-more",
    "exactly-one",
];
/// Functions that look above a node, or that may give a function that does.
pub const CLIMBING: [&str; 7] = [
    "root",
    "path",
    "id",
    "idref",
    "element-with-id",
    "function-lookup",
    "load-xquery-module",
];

impl Analysis<'_> {
    pub(super) fn call(&mut self, expr: &Expr) -> Nodes {
        match &expr.op {
            Op::Call(index, arguments) => {
                let callee = self.program.functions[*index].body;
                for (slot, argument) in arguments.iter().enumerate() {
                    let nodes = self.nodes(argument);
                    if matches!(
                        self.program.functions[*index].signature.parameters[slot].item,
                        ItemType::Atomic(_)
                    ) {
                        self.read(&nodes);
                    }
                    self.assign(callee, slot, &nodes);
                }
                let result = self.results[callee].clone();
                if matches!(
                    self.program.functions[*index].signature.result.item,
                    ItemType::Atomic(_)
                ) {
                    self.read(&result);
                }
                result
            }
            Op::Closure(index, captures) => {
                let function = &self.program.functions[*index];
                for (&slot, capture) in function.captured.iter().zip(captures) {
                    let nodes = self.nodes(capture);
                    self.assign(function.body, slot, &nodes);
                }
                self.expose(*index);
                Nodes::new()
            }
            Op::Builtin { function, .. } => {
                let arguments = self.children(expr);
                self.builtin(function, arguments)
            }
            Op::BuiltinReference { function, .. } => {
                let focus = self.children(expr);
                let arguments = self.store(&focus);
                let result = self.builtin(function, arguments);
                self.store(&result);
                Nodes::new()
            }
            Op::DynamicCall(..)
            | Op::Partial(..)
            | Op::Lookup(..)
            | Op::MapConstructor(_)
            | Op::SquareArray(_)
            | Op::CurlyArray(_) => {
                let operands = self.children(expr);
                self.store(&operands)
            }
            op => {
                let operands = self.children(expr);
                self.read(&operands);
                matches!(op, Op::Construct(_))
                    .then_some(OTHER)
                    .into_iter()
                    .collect()
            }
        }
    }

    /// A function becomes an item, which anything may call.
    fn expose(&mut self, index: usize) {
        let function = &self.program.functions[index];
        let arguments = self.store(&self.results[function.body].clone());
        (0..function.signature.parameters.len())
            .for_each(|slot| self.assign(function.body, slot, &arguments));
    }

    fn builtin(&mut self, function: &Builtin, mut nodes: Nodes) -> Nodes {
        let name = if *function.name.prefix() == "fn" {
            function.name.local().as_str()
        } else {
            ""
        };
        let signature = &function.signature;
        let is_container = |item: &ItemType| {
            matches!(
                item,
                ItemType::Function(_) | ItemType::Map(..) | ItemType::Array(_)
            )
        };
        if signature
            .parameters
            .iter()
            .chain([&signature.result])
            .any(|ty| is_container(&ty.item))
            || matches!(name, "" | "error")
        {
            nodes = self.store(&nodes);
        }
        if name == "function-lookup" {
            (0..self.program.functions.len()).for_each(|index| self.expose(index));
        }
        if matches!(name, "innermost" | "outermost") {
            self.identify(&nodes);
        } else if matches!(
            name,
            "generate-id" | "function-lookup" | "load-xquery-module"
        ) {
            self.named.extend(&nodes);
        }
        if name == "path" {
            // A row's position counts all rows before it.
            let shared = nodes.iter().filter(|(tree, _)| *tree == Tree::Shared);
            let rows = shared.filter_map(|(_, place)| place.table_of_row().map(Place::Row));
            self.enter(rows.collect(), &[]);
            self.climb(&nodes);
        } else if CLIMBING.contains(&name) {
            nodes = self.climb(&nodes);
            if !matches!(name, "root") {
                // These look at, or give, any part of the tree.
                self.read(&nodes);
                nodes.extend(
                    self.facts
                        .needed
                        .iter()
                        .filter(|(tree, _)| *tree == Tree::Shared),
                );
                nodes = self.store(&nodes);
            }
        } else if !BLIND.contains(&name) {
            self.read(&nodes);
            nodes.insert(OTHER);
        }
        if matches!(signature.result.item, ItemType::Atomic(_)) {
            Nodes::new()
        } else {
            nodes
        }
    }
}
