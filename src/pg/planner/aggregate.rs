//! Aggregates at the source: wholly where one source has all the rows, and otherwise in part, below
//! a UNION ALL, a partitioned table or a join, with PostgreSQL combining the parts.

use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::pg_guard;
use pgrx::pg_sys::{
    self, AggSplit, AggStrategy, List, Node, NodeTag, Path, PathTarget, PlannerInfo, RelOptInfo,
};
use vdb_model::query::{Aggregate, Comparison};
use vdb_model::{Expr, Support, Type, Value};

use super::path::{Scan, upper_rel};
use super::translate::{Translator, builtin_name};
use super::{children, clauses, collation, exact, for_child, key_join, leaves, order, relation};
use crate::fdw::plan::{Output, State};
use crate::fdw::request::{Join, Request};
use crate::pg::{list, node};

unsafe extern "C-unwind" {
    fn get_agg_clause_costs(
        root: *mut PlannerInfo,
        split: AggSplit::Type,
        costs: *mut pg_sys::AggClauseCosts,
    );
}

pub unsafe fn add_paths(
    root: *mut PlannerInfo,
    input: *mut RelOptInfo,
    output: *mut RelOptInfo,
    extra: &pg_sys::GroupPathExtraData,
) {
    unsafe {
        let tables = std::slice::from_raw_parts(
            (*root).simple_rel_array,
            (*root).simple_rel_array_size as usize,
        );
        if !tables.iter().any(|&rel| relation(rel).is_some())
            || !(*(*root).parse).groupingSets.is_null()
        {
            return;
        }
        let keys = group_keys(root, (*output).reltarget);
        if let Some(scan) = whole(
            root,
            input,
            (*output).reltarget,
            &keys,
            extra.havingQual.cast(),
        ) {
            // Paths are made for the wrapper that the relation names.
            (*output).fdwroutine = (*input).fdwroutine;
            // PostgreSQL would ask for each minimum or maximum by a sorted query of its own.
            let paths = list::items::<Path>((*output).pathlist).into_iter();
            (*output).pathlist =
                list::of(paths.filter(|&path| (*path).type_ != NodeTag::T_MinMaxAggPath));
            return order::add_paths(root, output, scan);
        }
        let hashable = pg_sys::grouping_is_hashable((*(*root).parse).groupClause);
        if (*root).hasNonPartialAggs
            || (*root).hasNonSerialAggs
            || !hashable
            || (*output).reloptkind != pg_sys::RelOptKind::RELOPT_UPPER_REL
        {
            return;
        }
        let target = partial_target(root, (*output).reltarget, extra.havingQual);
        let mut parts = Vec::from_iter(
            partial(root, input, target, (*input).reltarget)
                .filter(|&(_, pushed)| pushed)
                .map(|(path, _)| path),
        );
        for inner in tables
            .iter()
            .copied()
            .chain(list::items((*root).join_rel_list))
        {
            let joins = relation(inner)
                .into_iter()
                .flat_map(|relation| &relation.key_joins);
            parts.extend(
                joins
                    .filter(|join| join.joined == input)
                    .filter_map(|join| below_join(root, join, inner, target)),
            );
        }
        for part in parts {
            pg_sys::add_path(
                output,
                local(
                    root,
                    output,
                    part,
                    AggSplit::AGGSPLIT_FINAL_DESERIAL,
                    extra.havingQual.cast(),
                ),
            );
        }
    }
}

/// The parts that PostgreSQL asks for under `enable_partitionwise_aggregate`.
#[pg_guard]
pub unsafe extern "C-unwind" fn add_partition_paths(
    root: *mut PlannerInfo,
    stage: pg_sys::UpperRelationKind::Type,
    input: *mut RelOptInfo,
    output: *mut RelOptInfo,
    _extra: *mut c_void,
) {
    // SAFETY: both relations belong to a vdb server.
    unsafe {
        if stage == pg_sys::UpperRelationKind::UPPERREL_PARTIAL_GROUP_AGG
            && (*input).reloptkind != pg_sys::RelOptKind::RELOPT_BASEREL
            && !(*input).top_parent_relids.is_null()
            && let Some(scan) = exact(input).and_then(|request| {
                grouped(
                    root,
                    Scan::new(request.clone()),
                    &parts_of((*output).reltarget),
                    true,
                )
            })
        {
            let rows = scan.request.rows;
            pg_sys::add_path(output, scan.path(root, output, (*output).reltarget, rows));
        }
    }
}

pub unsafe fn add_distinct_path(
    root: *mut PlannerInfo,
    input: *mut RelOptInfo,
    output: *mut RelOptInfo,
) -> Option<()> {
    unsafe {
        if (*(*root).parse).hasDistinctOn || (*(*root).parse).hasTargetSRFs {
            return None;
        }
        let target = (*(*input).cheapest_total_path).pathtarget;
        let scan = whole(
            root,
            input,
            target,
            &list::items((*target).exprs),
            null_mut(),
        )?;
        let rows = scan.request.rows;
        pg_sys::add_path(
            output,
            scan.path(root, upper_rel(input, target), target, rows),
        );
        Some(())
    }
}

/// The expressions of a target that the query groups by, each with its reference number.
unsafe fn labelled_keys(root: *mut PlannerInfo, target: *mut PathTarget) -> Vec<(*mut Node, u32)> {
    unsafe {
        let reference = |at: usize| {
            (*target)
                .sortgrouprefs
                .as_ref()
                .map_or(0, |_| *(*target).sortgrouprefs.add(at))
        };
        let grouped = |&(_, r): &(*mut Node, u32)| {
            r != 0
                && !pg_sys::get_sortgroupref_clause_noerr(r, (*(*root).parse).groupClause).is_null()
        };
        list::items((*target).exprs)
            .into_iter()
            .enumerate()
            .map(|(at, expr)| (expr, reference(at)))
            .filter(grouped)
            .collect()
    }
}

unsafe fn group_keys(root: *mut PlannerInfo, target: *mut PathTarget) -> Vec<*mut Node> {
    unsafe {
        labelled_keys(root, target)
            .into_iter()
            .map(|(expr, _)| expr)
            .collect()
    }
}

unsafe fn parts_of(target: *mut PathTarget) -> Vec<*mut Node> {
    unsafe { list::items((*target).exprs) }
}

/// The scan that gives the finished groups.
unsafe fn whole(
    root: *mut PlannerInfo,
    input: *mut RelOptInfo,
    target: *mut PathTarget,
    keys: &[*mut Node],
    having: *mut List,
) -> Option<Scan> {
    unsafe {
        let mut scan = Scan::new(exact(input)?.clone());
        let (mut pushed, mut parts) = (Vec::new(), keys.to_vec());
        for condition in list::items::<Node>(having) {
            match Translator::new(root, &mut scan.request).condition(condition) {
                Some(clause) => pushed.push((condition, clause)),
                None => scan.local.push(condition),
            }
        }
        let computed = parts_of(target)
            .into_iter()
            .filter(|&expr| !keys.iter().any(|&key| node::equal(key, expr)));
        let mut others = leaves(list::of(computed.chain(scan.local.iter().copied())), true);
        others.extend(
            leaves(list::of(pushed.iter().map(|clause| clause.0)), true)
                .into_iter()
                .filter(|&leaf| (*leaf).type_ != NodeTag::T_Aggref),
        );
        for leaf in others {
            // A column that is no key is either part of one, or must be the same throughout a group.
            if (*leaf).type_ != NodeTag::T_Aggref && !keys.iter().any(|&key| node::equal(key, leaf))
            {
                return None;
            }
            parts.push(leaf);
        }
        scan.request
            .query
            .having
            .extend(pushed.iter().map(|clause| clause.1.clone()));
        let mut scan = grouped(root, scan, &parts, false)?;
        if scan.request.query.group_by.as_ref()?.is_empty() && scan.columns.is_empty() {
            return None;
        }
        let kept = pg_sys::clauselist_selectivity(
            root,
            list::of(pushed.iter().map(|clause| clause.0)),
            0,
            pg_sys::JoinType::JOIN_INNER,
            null_mut(),
        );
        // Groups that pass a test of their aggregates are usually the exceptions.
        scan.request.rows = pg_sys::clamp_row_est(scan.request.rows * kept * kept.sqrt());

        Some(scan)
    }
}

/// Makes a scan give `parts`: aggregates, and the expressions to group by. With `finer`, one that
/// the source cannot group by is computed from groups of its columns.
pub unsafe fn grouped(
    root: *mut PlannerInfo,
    mut scan: Scan,
    parts: &[*mut Node],
    finer: bool,
) -> Option<Scan> {
    unsafe {
        if !scan.request.pushdown.capabilities().aggregates {
            return None;
        }
        let (mut by, mut keys, mut constant_key) = (Vec::new(), Vec::new(), false);
        for &part in parts {
            if scan.has_column(part) {
                continue;
            }
            if let Some(aggregate) = node::cast::<pg_sys::Aggref>(part, NodeTag::T_Aggref) {
                let output = select_aggregate(root, &mut scan, aggregate)?;
                scan.columns.push((part, output));
                continue;
            }
            let columns = leaves(part, false);
            if needs_each_row(part) {
                return None;
            }
            constant_key |= columns.is_empty();
            let whole = (!columns.is_empty())
                .then(|| group_key(root, &mut scan.request, part))
                .flatten();
            let pieces = match whole {
                Some(key) => vec![(part, key)],
                None if finer || columns.is_empty() => {
                    let piece = |column| {
                        Some((
                            column,
                            group_key(root, &mut scan.request, column)
                                .filter(is_identical_if_equal)?,
                        ))
                    };
                    columns.into_iter().map(piece).collect::<Option<_>>()?
                }
                None => return None,
            };
            for (node, key) in pieces
                .into_iter()
                .filter(|(_, key)| !by.contains(key))
                .collect::<Vec<_>>()
            {
                let output = Output::Plain(scan.select(key.clone()));
                scan.columns.push((node, output));
                by.push(key);
                keys.push(node);
            }
            // Two expressions may be one to the source, which sees no relabelling.
            if !scan.has_column(part)
                && !leaves(part, false)
                    .into_iter()
                    .all(|column| scan.has_column(column))
            {
                return None;
            }
        }
        let aggregates = scan.columns.len() - by.len();
        let count = Expr::Aggregate {
            function: Aggregate::Count,
            args: Vec::new(),
            distinct: false,
            collation: vdb_model::query::Collation::CodePoint,
            ty: Type::Int8,
        };
        if by.is_empty() && (constant_key || aggregates == 0) {
            // Without keys a source answers one row even for no input, where a group needs some.
            let any = Expr::compare(
                Comparison::Gt,
                count.clone(),
                Expr::Const {
                    value: Value::Int(0),
                    ty: Type::Int8,
                },
            );
            (constant_key && scan.request.pushdown.filter(&any) == Support::Exact).then_some(())?;
            scan.request.query.having.push(any);
            scan.select(count);
        }
        let groups = pg_sys::estimate_num_groups(
            root,
            list::of(keys),
            scan.request.rows,
            null_mut(),
            null_mut(),
        );
        scan.request.group(by, groups);
        Some(scan)
    }
}

/// Whether an expression cannot be computed once for a group of rows with equal columns.
unsafe fn needs_each_row(expr: *mut Node) -> bool {
    unsafe {
        pg_sys::contain_volatile_functions(expr)
            || pg_sys::expression_returns_set(expr)
            || pg_sys::contain_agg_clause(expr)
    }
}

unsafe fn group_key(
    root: *mut PlannerInfo,
    request: &mut Request,
    node: *mut Node,
) -> Option<Expr> {
    unsafe {
        let pushdown = std::sync::Arc::clone(&request.pushdown);
        let groups = |key: &Expr| {
            pushdown.groups(key) && collation::is_deterministic(pg_sys::exprCollation(node))
        };
        Translator::new(root, request).attempt(|translator| translator.value(node).filter(groups))
    }
}

/// Whether a function cannot tell apart values that fall in one group, as it can 1.0 and 1.00.
fn is_identical_if_equal(key: &Expr) -> bool {
    !matches!(
        key.ty(),
        Type::Numeric(None)
            | Type::Float4
            | Type::Float8
            | Type::Interval
            | Type::Jsonb
            | Type::Char(0)
            | Type::Array(_)
            | Type::Builtin(_)
    )
}

unsafe fn select_aggregate(
    root: *mut PlannerInfo,
    scan: &mut Scan,
    aggregate: &mut pg_sys::Aggref,
) -> Option<Output> {
    unsafe {
        let name = builtin_name(aggregate.aggfnoid)?;
        let argument = list::cells(aggregate.aggargtypes)
            .first()
            .map(|cell| cell.oid_value);
        let partial = aggregate.aggsplit != AggSplit::AGGSPLIT_SIMPLE;
        let state = match (name.as_str(), argument) {
            ("avg", Some(pg_sys::INT2OID | pg_sys::INT4OID)) => State::Array,
            ("avg" | "sum", Some(pg_sys::INT8OID)) if partial || name == "avg" => State::Bigint,
            ("avg" | "sum", Some(pg_sys::NUMERICOID)) if partial || name == "avg" => State::Numeric,
            _ => {
                let value = Translator::new(root, &mut scan.request)
                    .value(std::ptr::from_mut(aggregate).cast())?;
                return Some(Output::Plain(scan.select(value)));
            }
        };
        let mut select = |function| {
            let part = Translator::new(root, &mut scan.request).aggregate(aggregate, function)?;
            scan.request
                .pushdown
                .selects(&part)
                .then(|| scan.select(part))
        };
        let sum = select(Aggregate::Sum)?;
        // A sum needs the count too, since it shares its state with an average of the same values.
        let count = select(Aggregate::Count)?;
        Some(if partial {
            Output::Partial { state, sum, count }
        } else {
            Output::Average { sum, count }
        })
    }
}

/// What a partial aggregation gives: the keys, other columns that the result needs, and states.
unsafe fn partial_target(
    root: *mut PlannerInfo,
    result: *mut PathTarget,
    having: *mut Node,
) -> *mut PathTarget {
    unsafe {
        let (target, keys) = (
            pg_sys::create_empty_pathtarget(),
            labelled_keys(root, result),
        );
        for &(key, reference) in &keys {
            pg_sys::add_column_to_pathtarget(target, key.cast(), reference);
        }
        let computed = parts_of(result)
            .into_iter()
            .filter(|expr| !keys.iter().any(|(key, _)| key == expr));
        for leaf in leaves(list::of(computed.chain([having])), true) {
            let leaf = node::copy(leaf);
            if let Some(aggregate) = node::cast(leaf, NodeTag::T_Aggref) {
                pg_sys::mark_partial_aggref(aggregate, AggSplit::AGGSPLIT_INITIAL_SERIAL);
            }
            pg_sys::add_new_column_to_pathtarget(target, leaf.cast());
        }
        pg_sys::set_pathtarget_cost_width(root, target)
    }
}

/// A path that gives the partial `target` of `rel`, whose rows are `rows`, and whether any source
/// does part of the work.
unsafe fn partial(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    target: *mut PathTarget,
    rows: *mut PathTarget,
) -> Option<(*mut Path, bool)> {
    unsafe {
        let upper = upper_rel(rel, target);
        if let Some(scan) = exact(rel)
            .and_then(|request| grouped(root, Scan::new(request.clone()), &parts_of(target), true))
        {
            let groups = scan.request.rows;
            return Some((scan.path(root, upper, target, groups), true));
        }
        let member = |(child, link)| {
            let [target, rows] = [target, rows].map(|parent| {
                let own = pg_sys::copy_pathtarget(parent);
                (*own).exprs = for_child(root, (*parent).exprs, link);
                own
            });
            partial(root, child, target, rows)
        };
        let members = children(root, rel)
            .into_iter()
            .map(member)
            .collect::<Option<Vec<_>>>()?;
        if members.iter().any(|&(_, pushed)| pushed) {
            let paths = list::of(members.into_iter().map(|(path, _)| path));
            return Some((
                pg_sys::create_append_path(
                    root,
                    upper,
                    paths,
                    null_mut(),
                    null_mut(),
                    null_mut(),
                    0,
                    false,
                    -1.0,
                )
                .cast(),
                true,
            ));
        }
        let path = (*rel)
            .cheapest_total_path
            .as_mut()
            .filter(|path| path.param_info.is_null())?;
        let projected = pg_sys::create_projection_path(root, rel, path, rows);
        Some((
            local(
                root,
                upper,
                projected.cast(),
                AggSplit::AGGSPLIT_INITIAL_SERIAL,
                null_mut(),
            ),
            false,
        ))
    }
}

/// PostgreSQL's own aggregation of `input`, as a path of `rel`.
unsafe fn local(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    input: *mut Path,
    split: AggSplit::Type,
    having: *mut List,
) -> *mut Path {
    unsafe {
        #[cfg(any(feature = "pg14", feature = "pg15"))]
        let clauses = (*(*root).parse).groupClause;
        #[cfg(not(any(feature = "pg14", feature = "pg15")))]
        let clauses = (*root).processed_groupClause;
        let keys = list::of(group_keys(root, (*rel).reltarget));
        let groups = pg_sys::estimate_num_groups(root, keys, (*input).rows, null_mut(), null_mut());
        // Since version 16, constant keys leave the list; an empty input still has no group.
        let strategy = match (keys.is_null(), clauses.is_null()) {
            (true, _) => AggStrategy::AGG_PLAIN,
            (false, true) => AggStrategy::AGG_SORTED,
            (false, false) => AggStrategy::AGG_HASHED,
        };
        let mut costs = pg_sys::AggClauseCosts::default();
        pg_sys::ffi::pg_guard_ffi_boundary(|| get_agg_clause_costs(root, split, &mut costs));
        pg_sys::create_agg_path(
            root,
            rel,
            input,
            (*rel).reltarget,
            strategy,
            split,
            clauses,
            having,
            &costs,
            groups,
        )
        .cast()
    }
}

/// A join whose inner side is aggregated first. Each group's state comes once for every outer row
/// that it matches, just as its rows would have.
unsafe fn below_join(
    root: *mut PlannerInfo,
    join: &key_join::Candidate,
    inner: *mut RelOptInfo,
    target: *mut PathTarget,
) -> Option<*mut Path> {
    unsafe {
        // Since version 16, `pull_varnos` would also give the outer joins that a column has passed.
        let is_inner_column = |leaf: *mut Node| {
            node::cast::<pg_sys::Var>(leaf, NodeTag::T_Var)
                .is_some_and(|var| pg_sys::bms_is_member(var.varno as _, (*inner).relids))
        };
        let is_inner = |node: *mut Node| leaves(node, false).into_iter().all(is_inner_column);
        let (aggregates, keys): (Vec<_>, Vec<_>) = parts_of(target)
            .into_iter()
            .partition(|&part| (*part).type_ == NodeTag::T_Aggref);
        // An unmatched row has no state, which is right if the aggregate would skip its NULL.
        let skips_null = |node: *mut Node| {
            let args = list::items::<pg_sys::TargetEntry>((*node.cast::<pg_sys::Aggref>()).args);
            args.first()
                .is_some_and(|&arg| (*(*arg).expr).type_ == NodeTag::T_Var)
        };
        let valid =
            |&node: &*mut Node| is_inner(node) && (join.kind == Join::Inner || skips_null(node));
        if keys.iter().any(|&key| needs_each_row(key)) {
            return None;
        }
        let mut needed = leaves(list::of(keys), false);
        let conditions = clauses(&[&join.matching[..], &join.filtering].concat());
        needed.extend(leaves(conditions, false));
        if !matches!(join.kind, Join::Inner | Join::Left)
            || !aggregates.iter().all(valid)
            || pg_sys::contain_volatile_functions(conditions.cast())
        {
            return None;
        }
        // The inner side's own copies of its columns are the ones that its plan can name.
        let own = |&column: &*mut Node| needed.iter().any(|&other| same_column(column, other));
        let mut parts: Vec<_> = parts_of((*inner).reltarget)
            .into_iter()
            .filter(own)
            .collect();
        let mut request = exact(inner)?.clone();
        if !parts.iter().all(|&column| {
            group_key(root, &mut request, column).is_some_and(|key| is_identical_if_equal(&key))
        }) {
            return None;
        }
        parts.extend(aggregates);
        let mut scan = Scan::new(request);
        let mut keyed = scan.clone();
        // Where most rows match, it is cheaper to aggregate them all, once.
        if join.restrict(root, &mut keyed).is_some()
            && (keyed.request.cost(parts.len()) < scan.request.cost(parts.len())
                || !join.fits_one_batch())
        {
            scan = keyed;
        } else if !join.fits_one_batch() {
            return None;
        }
        let before = scan.request.rows;
        let scan = grouped(root, scan, &parts, false)?;
        let groups = scan.request.rows;
        let inner_target = pg_sys::create_empty_pathtarget();
        (*inner_target).exprs = list::of(parts);
        let inner_target = pg_sys::set_pathtarget_cost_width(root, inner_target);
        let inner = scan.path(root, upper_rel(inner, inner_target), inner_target, groups);
        let rows = pg_sys::clamp_row_est((*join.joined).rows * groups / before);
        Some(join.path(root, upper_rel(join.joined, target), inner, rows))
    }
}

unsafe fn same_column(a: *mut Node, b: *mut Node) -> bool {
    unsafe {
        match (
            node::cast::<pg_sys::Var>(a, NodeTag::T_Var),
            node::cast::<pg_sys::Var>(b, NodeTag::T_Var),
        ) {
            (Some(a), Some(b)) => (a.varno, a.varattno) == (b.varno, b.varattno),
            // Placeholders cannot be grouped by, so any that may be needed must be seen.
            (None, None) => true,
            _ => false,
        }
    }
}
