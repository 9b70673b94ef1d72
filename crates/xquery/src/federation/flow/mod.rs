//! Works out which of the database's nodes each expression may give, and what is done with them.
//!
//! It errs only towards needing more: what goes into a map, an array or a function item may come
//! out of any other, and counts as read in full.

mod calls;
mod paths;

use std::collections::{BTreeMap, BTreeSet};

use vdb_xdm::{Axis, Error, NodeTest, Result};

use super::schema::{Place, Schema};
use super::{Home, Scan};
use crate::plan::{Clause, Expr, Offset, Op, Part, Program, Slot, Update, UpdateKind};
pub use calls::CLIMBING;

/// Which tree a node is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tree {
    Shared,
    Rows(usize),
    Documents,
    /// Not one of the database's.
    Other,
}

pub type Nodes = BTreeSet<(Tree, Place)>;

/// A condition on the item in a slot.
type Test<'e> = (Slot, &'e Expr);

const OTHER: (Tree, Place) = (Tree::Other, Place::Root);

/// A way to rows of the shared tree, or to what is in them, from outside those rows.
pub struct Entrance {
    pub places: Vec<Place>,
    /// The query has no use for a node that fails one of these when it is bound to the slot.
    pub tests: Vec<(Slot, Expr)>,
}

#[derive(Default)]
pub struct Facts {
    /// What must be in the trees, besides its ancestors.
    pub needed: Nodes,
    pub entrances: Vec<Entrance>,
    /// Whether reading documents directly would change the program's meaning.
    pub needs_shared_documents: bool,
    /// The scans for which that holds.
    pub misplaced: BTreeSet<usize>,
    /// The scans whose rows are compared by identity or put in document order.
    pub identified: BTreeSet<usize>,
    /// The steps that the schema shows to select nothing, if they are looked for.
    unknown_names: Option<BTreeMap<Offset, String>>,
}

struct Analysis<'a> {
    program: &'a Program,
    schema: &'a Schema<'a>,
    scans: &'a [Scan],
    facts: Facts,
    body: usize,
    /// By body and slot.
    variables: BTreeMap<(usize, Slot), Nodes>,
    /// The variables that hold at most one item.
    singletons: BTreeSet<(usize, Slot)>,
    results: Vec<Nodes>,
    /// What maps, arrays and function items hold, take and give.
    heap: Nodes,
    /// What `generate-id` is called on anywhere, as the results of any two calls may be compared.
    named: Nodes,
    changed: bool,
    failure: Option<Error>,
}

pub fn analyse(program: &Program, schema: &Schema<'_>, scans: &[Scan]) -> Result<Facts> {
    run(program, schema, scans, None)
}

/// Advice on each step that can select nothing, in a program whose paths are not yet resolved.
pub fn unknown_names(program: &Program, schema: &Schema<'_>) -> Result<BTreeMap<Offset, String>> {
    Ok(run(program, schema, &[], Some(BTreeMap::new()))?
        .unknown_names
        .unwrap_or_default())
}

fn run(
    program: &Program,
    schema: &Schema<'_>,
    scans: &[Scan],
    unknown_names: Option<BTreeMap<Offset, String>>,
) -> Result<Facts> {
    let mut analysis = Analysis {
        program,
        schema,
        scans,
        facts: Facts {
            unknown_names,
            ..Facts::default()
        },
        body: 0,
        variables: BTreeMap::new(),
        singletons: BTreeSet::new(),
        results: vec![Nodes::new(); program.bodies.len()],
        heap: Nodes::new(),
        named: Nodes::new(),
        changed: true,
        failure: None,
    };
    while std::mem::take(&mut analysis.changed) {
        analysis
            .facts
            .unknown_names
            .iter_mut()
            .for_each(BTreeMap::clear);
        analysis.facts.entrances.clear();
        for (index, body) in program.bodies.iter().enumerate() {
            analysis.body = index;
            let result = analysis.nodes(&body.expr);
            analysis.changed |= grow(&mut analysis.results[index], &result);
        }
        analysis.read(&(&analysis.results[0] | &analysis.heap));
        analysis.identify(&analysis.named.clone());
        if let Some(error) = analysis.failure {
            return Err(error);
        }
    }
    Ok(analysis.facts)
}

fn grow(set: &mut Nodes, more: &Nodes) -> bool {
    let before = set.len();
    set.extend(more);
    set.len() > before
}

impl Analysis<'_> {
    fn checked<T: Default>(&mut self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| {
            self.failure.get_or_insert(error);
            T::default()
        })
    }

    fn assign(&mut self, body: usize, slot: Slot, nodes: &Nodes) {
        self.changed |= grow(self.variables.entry((body, slot)).or_default(), nodes);
    }

    fn assign_each(&mut self, slot: Slot, nodes: &Nodes) {
        self.singletons.insert((self.body, slot));
        self.assign(self.body, slot, nodes);
    }

    /// The nodes' whole content is needed.
    fn read(&mut self, nodes: &Nodes) {
        for &(tree, place) in nodes
            .iter()
            .filter(|(tree, _)| matches!(tree, Tree::Shared | Tree::Rows(_)))
        {
            let below = self.checked(self.schema.along(place, Axis::Descendant, &NodeTest::Any));
            if tree == Tree::Shared && place.table_of_row().is_none() {
                self.enter(
                    below
                        .iter()
                        .copied()
                        .filter(|place| matches!(place, Place::Row(_)))
                        .collect(),
                    &[],
                );
            }
            self.facts
                .needed
                .extend(below.into_iter().map(|place| (tree, place)));
        }
    }

    fn enter(&mut self, places: Vec<Place>, tests: &[Test<'_>]) {
        if !places.is_empty() {
            let tests = tests
                .iter()
                .map(|&(slot, test)| (slot, test.clone()))
                .collect();
            self.facts.entrances.push(Entrance { places, tests });
        }
    }

    /// The nodes are told apart, or put in document order.
    fn identify(&mut self, nodes: &Nodes) {
        let is_shared = nodes.iter().any(|(tree, _)| *tree == Tree::Shared);
        let mut readers = BTreeMap::new();
        for &(tree, _) in nodes {
            if is_shared {
                self.leave(tree);
            }
            if let Tree::Rows(scan) = tree {
                let first = *readers.entry(self.scans[scan].table()).or_insert(scan);
                if first != scan {
                    self.facts.misplaced.extend([first, scan]);
                }
                self.facts.identified.insert(scan);
            }
        }
    }

    /// Something is reached from `tree` that lies outside it, unless it is the shared tree.
    fn leave(&mut self, tree: Tree) {
        match tree {
            Tree::Rows(scan) => drop(self.facts.misplaced.insert(scan)),
            Tree::Documents => self.facts.needs_shared_documents = true,
            Tree::Shared | Tree::Other => {}
        }
    }

    fn climb(&mut self, nodes: &Nodes) -> Nodes {
        nodes.iter().for_each(|(tree, _)| self.leave(*tree));
        let roots = nodes.iter().map(|&(tree, _)| {
            if tree == Tree::Shared {
                (tree, Place::Root)
            } else {
                OTHER
            }
        });
        roots.collect()
    }

    fn store(&mut self, nodes: &Nodes) -> Nodes {
        self.changed |= grow(&mut self.heap, nodes);
        &self.heap | &Nodes::from([OTHER])
    }

    fn children(&mut self, expr: &Expr) -> Nodes {
        let mut all = Nodes::new();
        expr.children(|child| all.append(&mut self.nodes(child)));
        all
    }

    /// Reads an operand for its values.
    fn atomize(&mut self, expr: &Expr) {
        let nodes = self.nodes(expr);
        self.read(&nodes);
    }

    fn nodes(&mut self, expr: &Expr) -> Nodes {
        crate::stack::with_room(|| self.operator(expr))
    }

    fn operator(&mut self, expr: &Expr) -> Nodes {
        match &expr.op {
            Op::Database => Nodes::from([(Tree::Shared, Place::Root)]),
            Op::Rows(scan) if self.scans[*scan].aggregated => Nodes::from([OTHER]),
            Op::Rows(scan) => {
                let tree = match self.scans[*scan].home {
                    Home::Own => Tree::Rows(*scan),
                    Home::Alone | Home::Among => Tree::Shared,
                };
                let rows = (tree, Place::Row(self.scans[*scan].table()));
                self.facts.needed.insert(rows);
                Nodes::from([rows])
            }
            Op::Documents { collection, .. } => {
                Nodes::from([(Tree::Documents, Place::File(*collection, 0))])
            }
            Op::Local(slot) => self
                .variables
                .get(&(self.body, *slot))
                .cloned()
                .unwrap_or_default(),
            Op::Global(index) => {
                let global = &self.program.globals[*index];
                let computed = global
                    .body
                    .into_iter()
                    .flat_map(|body| self.results[body].iter().copied());
                computed.chain(global.external.then_some(OTHER)).collect()
            }
            Op::Sequence(_) | Op::Slice { .. } | Op::Cached(..) | Op::Check { .. } => {
                self.children(expr)
            }
            Op::Pick(kept, other)
            | Op::Restrict {
                rows: kept,
                value: other,
                ..
            } => {
                self.nodes(other);
                self.nodes(kept)
            }
            Op::And(_)
            | Op::Or(_)
            | Op::Not(_)
            | Op::Exists(_)
            | Op::Count(_)
            | Op::InstanceOf(..) => {
                self.children(expr);
                Nodes::new()
            }
            Op::If(parts) => {
                self.nodes(&parts[0]);
                &self.nodes(&parts[1]) | &self.nodes(&parts[2])
            }
            Op::Switch {
                operand,
                cases,
                default,
                ..
            } => {
                cases
                    .iter()
                    .flat_map(|(values, _)| values)
                    .chain([&**operand])
                    .for_each(|value| self.atomize(value));
                cases
                    .iter()
                    .map(|(_, result)| result)
                    .chain([&**default])
                    .flat_map(|result| self.nodes(result))
                    .collect()
            }
            Op::Typeswitch {
                operand,
                slot,
                cases,
            } => {
                let operand = self.nodes(operand);
                self.assign(self.body, *slot, &operand);
                cases
                    .iter()
                    .flat_map(|(_, result)| self.nodes(result))
                    .collect()
            }
            Op::Try { .. } => {
                let caught = self.store(&Nodes::new());
                expr.parts(&mut |part| {
                    if let Part::Bind(slot) = part {
                        self.assign(self.body, slot, &caught);
                    }
                });
                self.children(expr)
            }
            Op::Set(..) | Op::CompareNodes(..) => {
                let nodes = self.children(expr);
                self.identify(&nodes);
                if expr.is_boolean() {
                    Nodes::new()
                } else {
                    nodes
                }
            }
            Op::Root(_) => {
                let nodes = self.children(expr);
                self.climb(&nodes)
            }
            Op::Path(_) | Op::Filter(..) => self.tested(expr, Vec::new()),
            Op::Map {
                input,
                focus,
                body,
                is_path,
            } => {
                let items = self.nodes(input);
                self.assign_each(focus.item, &items);
                let nodes = self.nodes(body);
                if *is_path && !self.is_in_order(input) {
                    self.identify(&nodes);
                }
                nodes
            }
            Op::Flwor(clauses, result) => {
                for (at, clause) in clauses.iter().enumerate() {
                    self.clause(clause, &clauses[at + 1..]);
                }
                self.nodes(result)
            }
            Op::Copy {
                bindings,
                modify,
                result,
                ..
            } => {
                for (slot, source) in bindings {
                    self.atomize(source);
                    self.assign_each(*slot, &Nodes::from([OTHER]));
                }
                self.nodes(modify);
                self.nodes(result)
            }
            Op::Update(update) => self.update(update),
            _ => self.call(expr),
        }
    }

    fn clause(&mut self, clause: &Clause, later: &[Clause]) {
        match clause {
            Clause::For(each) => {
                let tests = later.iter().map_while(|clause| match clause {
                    Clause::Where(test) if each.is_plain() => Some((each.slot, test)),
                    _ => None,
                });
                let nodes = self.tested(&each.input, tests.collect());
                self.assign_each(each.slot, &nodes);
            }
            Clause::Let(slot, value) => {
                let nodes = self.nodes(value);
                self.assign(self.body, *slot, &nodes);
            }
            Clause::Window(window) => {
                let nodes = self.nodes(&window.input);
                clause
                    .slots()
                    .into_iter()
                    .for_each(|slot| self.assign(self.body, slot, &nodes));
                window
                    .end
                    .iter()
                    .chain([&window.start])
                    .for_each(|condition| drop(self.nodes(&condition.when)));
            }
            Clause::Where(test) => drop(self.nodes(test)),
            Clause::GroupBy { keys, collected } => {
                keys.iter().for_each(|(_, key, _)| self.atomize(key));
                for (slot, value) in collected {
                    let nodes = self.nodes(value);
                    self.assign(self.body, *slot, &nodes);
                }
            }
            Clause::OrderBy(keys) => keys.iter().for_each(|key| self.atomize(&key.value)),
            Clause::Count(_) => {}
        }
    }

    /// A changed row is found by its key. One whose columns may come or go is compared in full.
    fn update(&mut self, update: &Update) -> Nodes {
        self.atomize(&update.operand);
        let targets = self.nodes(&update.target);
        if update.kind == UpdateKind::Put {
            self.read(&targets);
        }
        for (tree, place) in targets {
            if let Some(table) = place.table_of_row() {
                self.facts.needed.extend(
                    self.schema.catalog.tables[table]
                        .key
                        .iter()
                        .map(|&key| (tree, Place::Column(table, key))),
                );
                let sets_one_column =
                    update.kind == UpdateKind::ReplaceValue && place != Place::Row(table);
                if !sets_one_column && update.kind != UpdateKind::Delete {
                    self.read(&Nodes::from([(tree, Place::Row(table))]));
                }
            }
        }
        Nodes::new()
    }
}
