//! Moves filters, joins, order and limits into the selects that they apply to.

use vdb_xdm::{Comparison, Error};

use super::Scan;
use super::flow::Entrance;
use super::relational::{Alias, Catalog, Condition, Field, Scalar, SortKey};
use super::schema::Place;
use super::translate::{Bindings, Operand, is_floating};
use super::view::Alternatives;
use crate::eval::Machine;
use crate::optimise::Stability;
use crate::plan::{Clause, ConstructorKind, Expr, For, Op, OrderKey, Predicate, Slot};

pub struct Pusher<'p, 'a> {
    pub catalog: &'p Catalog,
    pub scans: &'p mut [Scan],
    /// Evaluates the parts of conditions that are constant for the run.
    pub machine: &'p mut Machine<'a>,
    pub stability: &'p Stability,
    /// How many slots the current body has.
    pub slots: usize,
    pub failure: Option<Error>,
}

/// An expression that gives, for each row of an open select, at most one item.
pub struct Pipeline {
    pub scan: usize,
    /// None if there is exactly one item, which the database cannot compute.
    pub item: Option<Operand>,
}

/// Whether the expression always gives exactly one item.
fn is_one_item(expr: &Expr) -> bool {
    match &expr.op {
        Op::Construct(constructor) => !matches!(constructor.kind, ConstructorKind::Text),
        Op::Constant(value) => value.len() == 1,
        Op::Concat { .. }
        | Op::MapConstructor(_)
        | Op::SquareArray(_)
        | Op::CurlyArray(_)
        | Op::Count(_) => true,
        Op::Builtin { function, .. } => {
            function.signature.result.occurrence == vdb_xdm::Occurrence::One
        }
        _ => false,
    }
}

impl Pusher<'_, '_> {
    pub fn push(&mut self, expr: &mut Expr) {
        match &mut expr.op {
            Op::Filter(input, predicate) => {
                if self.absorb_predicate(input, predicate) {
                    *expr = input.take();
                }
            }
            // `row/salary[. > 5]` needs only the rows whose salary passes.
            Op::Path(path) if !path.steps[0].predicates.is_empty() => {
                let step = &mut path.steps[0];
                let mut predicates = std::mem::take(&mut step.predicates);
                let mut column = path.start.clone().followed_by(vec![step.clone()]);
                if self.absorb_predicate(&mut column, &mut predicates[0]) {
                    predicates.remove(0);
                }
                step.predicates = predicates;
            }
            Op::Flwor(clauses, result) => self.push_clauses(clauses, result),
            Op::Slice { input, skip, take } => {
                if self.limit(input, *skip, *take) {
                    *expr = input.take();
                }
            }
            Op::Exists(input) => {
                if let Some(Pipeline { scan, .. }) = self.pipeline(input)
                    && self.limit(input, 0, 1)
                {
                    self.scans[scan].select.order_by.clear();
                    self.scans[scan].unordered = true;
                }
            }
            _ => self.push_aggregate(expr),
        }
    }

    pub(super) fn new_slot(&mut self) -> Slot {
        self.slots += 1;
        self.slots - 1
    }

    fn alias(&self, scan: usize) -> Alias {
        self.scans[scan].select.tables[0]
    }

    /// The open selects whose rows, or one column of them, make up the items. Says whether there are no other items.
    pub(super) fn sources(&self, expr: &Expr, found: &mut Vec<(usize, Operand)>) -> bool {
        match &expr.op {
            Op::Rows(scan)
                if self.scans[*scan].is_open() && self.scans[*scan].select.tables.len() == 1 =>
            {
                found.push((*scan, Operand::Row(self.alias(*scan))));
                true
            }
            Op::Filter(input, predicate) if !predicate.is_positional() => {
                self.sources(input, found)
            }
            Op::Restrict { rows, .. } => self.sources(rows, found),
            Op::Sequence(items) => {
                items
                    .iter()
                    .filter(|item| !self.sources(item, found))
                    .count()
                    == 0
            }
            Op::Path(path) if path.steps.len() == 1 && path.steps[0].predicates.is_empty() => {
                let mut rows = Vec::new();
                let (is_all, before) = (self.sources(&path.start, &mut rows), found.len());
                found.extend(rows.iter().filter_map(|(scan, row)| {
                    Some((*scan, self.catalog.step(row, &path.steps[0])?))
                }));
                is_all && found.len() - before == rows.len()
            }
            _ => false,
        }
    }

    /// Adds a condition on the items of `input` to its selects. Says whether it need not be tested again.
    fn absorb(&mut self, input: &Expr, slot: Slot, test: &Expr) -> bool {
        let mut sources = Vec::new();
        let mut is_exact = self.sources(input, &mut sources);
        for (scan, item) in sources {
            match self.condition(test, &vec![(slot, item)]) {
                Some(condition) => {
                    self.scans[scan].select.conditions.push(condition);
                    is_exact &= self.scans[scan].is_exact();
                }
                None => is_exact = false,
            }
        }
        is_exact
    }

    /// For each table, the conditions of each way into its rows in the shared tree.
    pub fn entrance_conditions(&mut self, entrances: &[Entrance]) -> Alternatives {
        let mut all = Alternatives::new();
        for Entrance { places, tests } in entrances {
            let conjuncts = |(slot, test): &(Slot, Expr)| {
                std::iter::repeat(*slot).zip(test.clone().into_conjuncts())
            };
            let tests: Vec<_> = tests.iter().flat_map(conjuncts).collect();
            for &place in places {
                let Some(table) = place.table_of_row() else {
                    continue;
                };
                let alias = Alias { id: 0, table };
                let item = match place {
                    Place::Row(_) => Some(Operand::Row(alias)),
                    Place::Column(_, column) => Some(Operand::Column(Field { alias, column })),
                    _ => None,
                };
                let condition = |(slot, test): &(Slot, Expr)| {
                    self.condition(test, &vec![(*slot, item.clone()?)])
                };
                all.entry(table)
                    .or_default()
                    .push(tests.iter().filter_map(condition).collect());
            }
        }
        all
    }

    /// Says whether nothing is left of the predicate.
    fn absorb_predicate(&mut self, input: &mut Expr, predicate: &mut Predicate) -> bool {
        if predicate.is_positional() {
            return false;
        }
        let at = predicate.test.at;
        let mut left = predicate.test.take().into_conjuncts();
        left.retain(|test| !self.absorb(input, predicate.focus.item, test));
        let is_done = left.is_empty();
        predicate.test = Op::And(left).at(at);
        is_done
    }

    fn push_clauses(&mut self, clauses: &mut Vec<Clause>, result: &mut Expr) {
        let mut index = 0;
        while index < clauses.len() {
            let (done, later) = clauses.split_at(index + 1);
            let mut absorbed = Vec::new();
            if let Clause::For(each) = &done[index]
                && each.is_plain()
            {
                let tests = later.iter().map_while(|clause| {
                    if let Clause::Where(test) = clause {
                        Some(test)
                    } else {
                        None
                    }
                });
                absorbed.extend(tests.map(|test| self.absorb(&each.input, each.slot, test)));
            }
            let mut absorbed = std::iter::repeat_n(false, index + 1).chain(absorbed);
            clauses.retain(|_| absorbed.next() != Some(true));
            index += 1;
        }
        let mut index = 0;
        while index < clauses.len() {
            index += usize::from(!self.join(clauses, index));
        }
        // Only the outermost loop decides the order and the groups of all tuples.
        let first = clauses
            .iter()
            .take_while(|clause| matches!(clause, Clause::Let(..)))
            .count();
        let Some((scan, bindings, next)) = self.rows_clause(clauses, first) else {
            return;
        };
        let Some(last) = (next..clauses.len())
            .find(|&at| !matches!(clauses[at], Clause::Let(..) | Clause::Where(_)))
        else {
            return;
        };
        match &clauses[last] {
            Clause::OrderBy(keys) if self.order(scan, keys, &bindings).is_some() => {
                drop(clauses.remove(last))
            }
            Clause::GroupBy { .. } if last == next => {
                self.push_grouping(scan, &bindings, clauses, first..last, result);
            }
            _ => {}
        }
    }

    /// The open select that the clause at `index` iterates, its row variables, and the position after their clauses.
    pub(super) fn rows_clause(
        &self,
        clauses: &[Clause],
        index: usize,
    ) -> Option<(usize, Bindings, usize)> {
        let Clause::For(
            each @ For {
                input: Expr {
                    op: Op::Rows(scan), ..
                },
                ..
            },
        ) = clauses.get(index)?
        else {
            return None;
        };
        let tables = &self.scans[*scan].select.tables;
        if !self.scans[*scan].is_exact() || (tables.len() == 1 && !each.is_plain()) {
            return None;
        }
        // A condition that stayed behind may stand between the variables of a join.
        let bind = |(alias, clause): (&Alias, &Clause)| {
            Some((*clause.slots().first()?, Operand::Row(*alias)))
        };
        let bindings = tables
            .iter()
            .zip(&clauses[index..])
            .map(bind)
            .collect::<Option<_>>()?;
        Some((*scan, bindings, index + tables.len()))
    }

    /// Joins the rows of the next `for` to those of the one at `index`, if a condition equates their columns.
    ///
    /// The select then gives a row of each table for each match, and the later variables take theirs by position.
    fn join(&mut self, clauses: &mut Vec<Clause>, index: usize) -> bool {
        let Some((outer, mut bindings, next)) = self.rows_clause(clauses, index) else {
            return false;
        };
        let is_where = |clause: &&Clause| matches!(clause, Clause::Where(_));
        let second = next + clauses[next..].iter().take_while(is_where).count();
        let Some((inner, more, after)) = self.rows_clause(clauses, second) else {
            return false;
        };
        // Without keys, no order of the joined rows is that of the nested loops.
        let is_joinable = |scan: &Scan| {
            let has_keys = scan
                .select
                .tables
                .iter()
                .all(|alias| !self.catalog.tables[alias.table].key.is_empty());
            has_keys && !scan.needs_identity && scan.select.order_by.is_empty()
        };
        if more.len() != 1 || !is_joinable(&self.scans[outer]) || !is_joinable(&self.scans[inner]) {
            return false;
        }
        let slot = more[0].0;
        bindings.extend(more);
        let end = after + clauses[after..].iter().take_while(is_where).count();
        let mut conditions = Vec::new();
        for (at, clause) in clauses.iter().enumerate().take(end).skip(next) {
            let Clause::Where(test) = clause else {
                continue;
            };
            match self.condition(test, &bindings) {
                Some(condition) => conditions.push((at, condition)),
                // A condition on an outer variable is better served by a local index.
                None if test
                    .free_slots()
                    .iter()
                    .any(|free| bindings.iter().all(|(slot, _)| slot != free)) =>
                {
                    return false;
                }
                None => {}
            }
        }
        let equates = |condition: &Condition| matches!(condition, Condition::Compare(Comparison::Eq, Scalar::Field(a), Scalar::Field(b)) if (a.alias.id == inner) != (b.alias.id == inner));
        if !conditions.iter().any(|(_, condition)| equates(condition)) {
            return false;
        }
        let (alias, filters) = (
            self.alias(inner),
            std::mem::take(&mut self.scans[inner].select.conditions),
        );
        self.scans[inner].joined_to = Some(outer);
        let select = &mut self.scans[outer].select;
        select.tables.push(alias);
        select.conditions.extend(filters);
        let mut gone: Vec<usize> = conditions
            .iter()
            .map(|(at, _)| *at)
            .chain([second])
            .collect();
        select
            .conditions
            .extend(conditions.into_iter().map(|(_, condition)| condition));
        gone.sort_unstable();
        gone.iter().rev().for_each(|&at| drop(clauses.remove(at)));
        let fresh = self.new_slot();
        let Clause::For(each) = &mut clauses[index] else {
            unreachable!("the clause was just seen to be a for")
        };
        let (position, at) = (*each.position.get_or_insert(fresh), each.input.at);
        clauses.insert(
            next,
            Clause::Let(
                slot,
                Op::Pick(Op::Rows(inner).boxed(at), Op::Local(position).boxed(at)).at(at),
            ),
        );
        true
    }

    fn order(&mut self, scan: usize, keys: &[OrderKey], bindings: &Bindings) -> Option<()> {
        if self.scans[scan].needs_identity {
            return None;
        }
        let sort_key = |key: &OrderKey| {
            let (value, _) = self
                .value(&key.value, bindings)
                .filter(|(_, kind)| !is_floating(*kind) && key.collation.is_codepoint())?;
            Some(SortKey {
                value,
                descending: key.descending,
                nulls_first: key.empty_greatest == key.descending,
            })
        };
        let keys = keys.iter().map(sort_key).collect::<Option<Vec<_>>>()?;
        self.scans[scan].select.order_by.splice(0..0, keys);
        Some(())
    }

    pub(super) fn pipeline(&mut self, expr: &Expr) -> Option<Pipeline> {
        let (scan, bindings, body) = match &expr.op {
            Op::Rows(scan) => {
                return self.scans[*scan].is_exact().then(|| Pipeline {
                    scan: *scan,
                    item: Some(Operand::Row(self.alias(*scan))),
                });
            }
            Op::Path(path)
                if matches!(path.start.op, Op::Rows(_))
                    && path.steps.iter().all(|step| step.predicates.is_empty()) =>
            {
                let Pipeline { scan, item } = self.pipeline(&path.start)?;
                let item = path
                    .steps
                    .iter()
                    .try_fold(item?, |from, step| self.catalog.step(&from, step))?;
                return Some(Pipeline {
                    scan,
                    item: Some(item),
                });
            }
            Op::Data(input) => {
                let Pipeline { scan, item } = self.pipeline(input)?;
                let (value, kind) = self.catalog.value(&item?)?;
                return Some(Pipeline {
                    scan,
                    item: Some(Operand::Value(value, kind)),
                });
            }
            Op::Map {
                input, focus, body, ..
            } if focus.position.is_none()
                && focus.size.is_none()
                && matches!(input.op, Op::Rows(_)) =>
            {
                let Pipeline { scan, item } = self.pipeline(input)?;
                (scan, vec![(focus.item, item?)], body)
            }
            Op::Flwor(clauses, result) => {
                let first = clauses
                    .iter()
                    .take_while(|clause| matches!(clause, Clause::Let(..)))
                    .count();
                let (scan, bindings, next) = self.rows_clause(clauses, first)?;
                clauses[next..]
                    .iter()
                    .all(|clause| matches!(clause, Clause::Let(..)))
                    .then_some((scan, bindings, result))?
            }
            _ => return None,
        };
        let item = self.operand(body, &bindings);
        // A step would put nodes that it did not make in document order.
        let reorders = matches!(expr.op, Op::Map { is_path: true, .. }) && item.is_none();
        ((item.is_some() || is_one_item(body)) && !reorders).then_some(Pipeline { scan, item })
    }

    /// Leaves out the rows for which a pipeline gives nothing.
    pub(super) fn require(&mut self, scan: usize, item: Option<Operand>) {
        let is_always_there = match &item {
            None | Some(Operand::Row(_)) => true,
            Some(Operand::Column(field) | Operand::Value(Scalar::Field(field), _)) => {
                !self.catalog.tables[field.alias.table].columns[field.column].nullable
            }
            _ => false,
        };
        if let Some(item) = item.filter(|_| !is_always_there) {
            let condition = self.presence(item);
            self.scans[scan].select.conditions.push(condition);
        }
    }

    fn limit(&mut self, input: &Expr, skip: usize, take: usize) -> bool {
        let Some(Pipeline { scan, item }) = self.pipeline(input) else {
            return false;
        };
        self.require(scan, item);
        let select = &mut self.scans[scan].select;
        (select.offset, select.limit) = (skip, (take != usize::MAX).then_some(take));
        true
    }
}
