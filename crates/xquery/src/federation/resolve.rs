//! Turns paths from `common-schema()` into paths from rows and documents.

use std::collections::BTreeSet;

use vdb_xdm::{Axis, NodeTest, Result, Sequence};

use super::Scan;
use super::relational::Alias;
use super::schema::{Place, Schema};
use crate::optimise::{self, substitute};
use crate::plan::{Body, Clause, Expr, Offset, Op, Part, Predicate, Program, SetOperator, Step};

/// A path with more steps is not copied to each use of its variable.
const MAX_COPIED_STEPS: usize = 16;

/// Whether it is a path without predicates from `common-schema()`, or a column or a row of a variable.
fn is_copyable(expr: &Expr) -> bool {
    match &expr.op {
        Op::Database => true,
        Op::Data(operand) => is_copyable(operand),
        Op::Path(path) if path.steps.iter().all(|step| step.predicates.is_empty()) => {
            match path.start.op {
                Op::Database => path.steps.len() <= MAX_COPIED_STEPS,
                Op::Local(_) => {
                    path.steps.len() <= 2 && path.steps.iter().all(|step| step.axis == Axis::Child)
                }
                _ => false,
            }
        }
        _ => false,
    }
}

/// Spells out the variables that only abbreviate a path, and drops what the query never reaches.
pub fn inline_paths(program: &mut Program, schema: &Schema<'_>) {
    for _ in 0..MAX_COPIED_STEPS {
        let value = |global: &crate::plan::Global| {
            let value = &program.bodies[global
                .body
                .filter(|_| !global.external && global.declared.is_empty())?]
            .expr;
            is_copyable(value).then(|| value.clone())
        };
        let values: Vec<_> = program.globals.iter().map(value).collect();
        let mut changed = false;
        for body in &mut program.bodies {
            body.expr.rewrite(&mut |expr| {
                if let Op::Global(index) = expr.op
                    && let Some(value) = &values[index]
                {
                    (*expr, changed) = (value.clone(), true);
                }
                optimise::simplify(expr);
            });
        }
        if !changed {
            break;
        }
    }
    drop_unreachable(program);
    program
        .bodies
        .iter_mut()
        .for_each(|body| inline_lets(&mut body.expr, schema));
    optimise::normalise(program);
}

/// Whether it is a path to just one element above the rows and the files.
fn is_one_container(expr: &Expr, schema: &Schema<'_>) -> bool {
    let Op::Path(path) = &expr.op else {
        return matches!(expr.op, Op::Database);
    };
    let is_downward = path.steps.iter().all(|step| step.axis == Axis::Child);
    // A source that cannot list its files fails the query later, if the path is ever followed.
    let places = (matches!(path.start.op, Op::Database) && is_downward && is_copyable(expr))
        .then(|| schema.follow(Place::Root, &path.steps).ok());
    let places = Vec::from_iter(places.flatten().unwrap_or_default());
    matches!(
        places[..],
        [Place::Rdb
            | Place::Schema(_)
            | Place::Table(_)
            | Place::Xmldb
            | Place::Collection(_)
            | Place::File(..)]
    )
}

fn inline_lets(expr: &mut Expr, schema: &Schema<'_>) {
    if let Op::Flwor(clauses, result) = &mut expr.op {
        for index in 0..clauses.len() {
            if let Clause::For(each) = &mut clauses[index] {
                each.input.rewrite(&mut optimise::simplify);
                if each.is_plain() && is_one_container(&each.input, schema) {
                    clauses[index] = Clause::Let(each.slot, each.input.take());
                }
            }
            let (Clause::Let(slot, value), later) = clauses[index..]
                .split_first_mut()
                .expect("the index is in range")
            else {
                continue;
            };
            value.rewrite(&mut optimise::simplify);
            if is_copyable(value) {
                substitute(result, *slot, value);
                for clause in later {
                    clause.parts_mut(&mut |part| {
                        if let Part::Child(child) = part {
                            substitute(child, *slot, value);
                        }
                    });
                }
            }
        }
    }
    expr.children_mut(|child| inline_lets(child, schema));
}

fn drop_unreachable(program: &mut Program) {
    let (mut reached, mut pending) = (vec![false; program.bodies.len()], vec![0]);
    pending.extend(program.globals[crate::plan::CONTEXT_ITEM].body);
    while let Some(body) = pending.pop() {
        if std::mem::replace(&mut reached[body], true) {
            continue;
        }
        program.bodies[body]
            .expr
            .descend(&mut |expr| match &expr.op {
                Op::Global(index) => pending.extend(program.globals[*index].body),
                Op::Call(index, _) | Op::Closure(index, _) => {
                    pending.push(program.functions[*index].body)
                }
                Op::Builtin { function, .. } | Op::BuiltinReference { function, .. }
                    if *function.name.local() == "function-lookup" =>
                {
                    pending.extend(program.functions.iter().map(|function| function.body));
                }
                _ => {}
            });
    }
    for (body, _) in program
        .bodies
        .iter_mut()
        .zip(reached)
        .filter(|(_, reached)| !reached)
    {
        *body = Body {
            expr: Expr::default(),
            slots: body.slots,
        };
    }
}

/// One way in which a path gets into a table's rows or into a file, and what is left of it there.
struct Entry<'p> {
    place: Place,
    predicates: &'p [Predicate],
    rest: &'p [Step],
}

struct Resolver<'a> {
    schema: &'a Schema<'a>,
    direct_documents: bool,
    scans: Vec<Scan>,
}

/// Rewrites the paths that lead only to what may be read directly.
pub fn paths(
    program: &mut Program,
    schema: &Schema<'_>,
    direct_documents: bool,
) -> Result<Vec<Scan>> {
    let mut resolver = Resolver {
        schema,
        direct_documents,
        scans: Vec::new(),
    };
    let mut outcome = Ok(());
    program
        .bodies
        .iter_mut()
        .for_each(|body| resolver.visit(&mut body.expr, &mut outcome));
    outcome.map(|()| resolver.scans)
}

/// The next step, whether it looks at all descendants and not only at children, and the steps after it.
pub fn next_step(steps: &[Step]) -> Option<(&Step, Axis, &[Step])> {
    match steps {
        [any, step, rest @ ..]
            if (any.axis, &any.test, any.predicates.len(), step.axis)
                == (Axis::DescendantOrSelf, &NodeTest::Any, 0, Axis::Child) =>
        {
            Some((step, Axis::Descendant, rest))
        }
        [step, rest @ ..] => Some((step, step.axis, rest)),
        [] => None,
    }
}

impl Resolver<'_> {
    /// Works from the outside in, so that each copy of a predicate gets selects of its own.
    fn visit(&mut self, expr: &mut Expr, outcome: &mut Result<()>) {
        if let Op::Path(path) = &expr.op
            && matches!(path.start.op, Op::Database)
            && outcome.is_ok()
        {
            match self.resolve(&path.steps, expr.at) {
                Ok(Some(resolved)) => *expr = resolved,
                Ok(None) => {}
                Err(error) => *outcome = Err(error),
            }
        }
        expr.children_mut(|child| self.visit(child, outcome));
    }

    fn resolve(&mut self, steps: &[Step], at: Offset) -> Result<Option<Expr>> {
        let mut entries = Vec::new();
        if !self.enter(Place::Root, steps, &mut entries)? {
            return Ok(None);
        }
        entries.sort_by_key(|entry| entry.place);
        entries.dedup_by(|a, b| a.place == b.place && std::ptr::eq(a.rest, b.rest));
        let places: Vec<&[Entry<'_>]> = entries.chunk_by(|a, b| a.place == b.place).collect();
        let is_direct = |ways: &&[Entry<'_>]| match ways[0].place {
            Place::Row(_) => ways.len() == 1,
            _ => self.direct_documents,
        };
        if !places.iter().all(is_direct) {
            return Ok(None);
        }
        let are_alike = |a: &&[Entry<'_>], b: &&[Entry<'_>]| {
            matches!((a[0].place, b[0].place), (Place::File(a, _), Place::File(b, _)) if a == b)
                && a.iter()
                    .map(|entry| entry.rest.len())
                    .eq(b.iter().map(|entry| entry.rest.len()))
        };
        let mut parts: Vec<Expr> = places
            .chunk_by(are_alike)
            .map(|run| self.path_from(run, at))
            .collect();
        Ok(Some(match parts.len() {
            0 => Op::Constant(Sequence::empty()).at(at),
            1 => parts.remove(0),
            _ => Op::Sequence(parts).at(at),
        }))
    }

    /// The path into one table, or into files that it enters in the same ways.
    fn path_from(&mut self, run: &[&[Entry<'_>]], at: Offset) -> Expr {
        let start = match run[0][0].place {
            Place::File(collection, _) => {
                let names = run
                    .iter()
                    .filter_map(|ways| self.schema.name(ways[0].place))
                    .map(String::from)
                    .collect();
                Op::Documents { collection, names }
            }
            Place::Row(table) => {
                self.scans.push(Scan::new(Alias {
                    id: self.scans.len(),
                    table,
                }));
                Op::Rows(self.scans.len() - 1)
            }
            _ => unreachable!("a path enters only rows and files"),
        };
        let way = |entry: &Entry<'_>| {
            let filter = |input, predicate: &Predicate| {
                Op::Filter(Box::new(input), Box::new(predicate.clone())).at(at)
            };
            entry
                .predicates
                .iter()
                .fold(start.clone().at(at), filter)
                .followed_by(entry.rest.to_vec())
        };
        let union =
            |left, right| Op::Set(SetOperator::Union, Box::new(left), Box::new(right)).at(at);
        run[0].iter().map(way).reduce(union).unwrap_or_default()
    }

    /// Follows `steps` down from `place`. False if they stop or turn above the rows and files.
    fn enter<'p>(
        &self,
        place: Place,
        steps: &'p [Step],
        entries: &mut Vec<Entry<'p>>,
    ) -> Result<bool> {
        let Some((step, axis @ (Axis::Child | Axis::Descendant), rest)) = next_step(steps) else {
            return Ok(false);
        };
        if matches!(place, Place::File(..) | Place::Row(_)) {
            if !self.schema.follow(place, steps)?.is_empty() {
                entries.push(Entry {
                    place,
                    predicates: &[],
                    rest: steps,
                });
            }
            return Ok(true);
        }
        if step.axis == Axis::Descendant && step.predicates.iter().any(Predicate::is_positional) {
            return Ok(false);
        }
        for child in self.schema.children(place)? {
            if self.schema.admits(child, &step.test) && !self.schema.follow(child, rest)?.is_empty()
            {
                if matches!(child, Place::Row(_)) {
                    entries.push(Entry {
                        place: child,
                        predicates: &step.predicates,
                        rest,
                    });
                } else if !step.predicates.is_empty() || !self.enter(child, rest, entries)? {
                    return Ok(false);
                }
            }
            if axis == Axis::Descendant
                && self.schema.must_search(child, &step.test)?
                && !self.enter(child, steps, entries)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Schema<'_> {
    /// Where steps may lead from a place, whatever their predicates say.
    fn follow(&self, place: Place, mut steps: &[Step]) -> Result<BTreeSet<Place>> {
        let mut places = BTreeSet::from([place]);
        while let Some((step, axis, rest)) = next_step(steps) {
            (places, steps) = (self.step(&places, axis, &step.test)?, rest);
        }
        Ok(places)
    }
}
