//! Aggregates at the source: wholly where one source has all the rows, and otherwise in part, below
//! a UNION ALL, a partitioned table or a join, with PostgreSQL combining the parts.

mod partial;
mod pushed;

use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, AggSplit, Node, NodeTag, Path, PathTarget, PlannerInfo, RelOptInfo};

use crate::pg::list;
use crate::pg::planner::path::{Scan, upper_rel};
use crate::pg::planner::{exact, order, relation};

use partial::{below_join, local, partial, partial_target};
pub use pushed::grouped;
use pushed::whole;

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
