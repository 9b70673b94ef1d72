//! Paths and filters.
//!
//! No axis leaves its tree, so a path runs on plain node numbers, one tree at a time. Whether a
//! step's result needs sorting is seen from the numbers, which is cheaper than proving it.

use std::rc::Rc;

use vdb_xdm::{Axis, Comparer, Item, Node, NodeId, NodeKind, Result, Sequence, err, limits};

use super::operators::{nodes_of, sort_nodes};
use super::{Flow, Machine, Sink, proceed};
use crate::plan::{Expr, Focus, Op, Path, Predicate, Step};

/// A step that reaches no more nodes is not worth counting as work.
const FEW: usize = 16;

/// Receives the nodes that a path reaches in one tree, and a node of that tree.
pub type Reached<'s, 'a> = &'s mut dyn FnMut(&mut Machine<'a>, &Node, &[NodeId]) -> Result<Flow>;

impl<'a> Machine<'a> {
    pub(super) fn root(&mut self, operand: &Expr) -> Result<Sequence> {
        match self.eval(operand)?.as_single() {
            Some(Item::Node(node)) if node.tree().kind(0) == NodeKind::Document => {
                Ok(node.root().into())
            }
            Some(Item::Node(_)) => Err(err!(
                XPDY0050,
                "a leading \"/\" needs a tree whose root is a document node"
            )),
            _ => Err(err!(
                XPTY0020,
                "a leading \"/\" needs a node as the context item"
            )),
        }
    }

    pub(super) fn path(&mut self, path: &Path) -> Result<Sequence> {
        let mut all = Sequence::empty();
        self.follow(path, &path.steps, &mut |_, tree, ids| {
            if let [only] = ids {
                return all.push(tree.at(*only)).map(|()| Flow::Next);
            }
            limits::reserve(ids.len() * size_of::<Item>())?;
            all.append(ids.iter().map(|&id| tree.at(id)).collect())
                .map(|()| Flow::Next)
        })?;
        Ok(all)
    }

    pub(super) fn each_on_path(&mut self, path: &Path, sink: Sink<'_, 'a>) -> Result<Flow> {
        self.follow(path, &path.steps, &mut |this, tree, ids| {
            for &id in ids {
                limits::tick()?;
                proceed!(sink(this, tree.at(id).into())?);
            }
            Ok(Flow::Next)
        })
    }

    pub(super) fn count_on_path(&mut self, path: &Path) -> Result<usize> {
        // The last step's nodes need not be listed if no two of its origins share any.
        let (last, before) = match path.steps.split_last() {
            Some((last, before))
                if last.predicates.is_empty()
                    && matches!(last.axis, Axis::Child | Axis::Descendant) =>
            {
                (Some(last), before)
            }
            _ => (None, &path.steps[..]),
        };
        let mut count = 0;
        self.follow(path, before, &mut |_, tree, ids| {
            count += match last {
                Some(step) => distinct_origins(tree, ids, step)
                    .map(|id| tree.tree().select(id, step.axis, &step.test).count())
                    .sum(),
                None => ids.len(),
            };
            Ok(Flow::Next)
        })?;
        Ok(count)
    }

    /// Takes `steps` from the path's start.
    pub(super) fn follow(
        &mut self,
        path: &Path,
        steps: &[Step],
        reached: Reached<'_, 'a>,
    ) -> Result<Flow> {
        if let Op::Local(slot) = path.start.op
            && let Some(Item::Node(node)) = self.local(slot).as_single()
        {
            let start = [node.clone()];
            return self.follow_in_tree(&start, steps, reached);
        }
        self.in_batches(&path.start, |this, start| {
            if let Some(Item::Node(node)) = start.as_single() {
                return this.follow_in_tree(std::slice::from_ref(node), steps, reached);
            }
            let mut nodes = nodes_of(
                start,
                if path.relative {
                    "XPTY0020"
                } else {
                    "XPTY0019"
                },
            )?;
            sort_nodes(&mut nodes);
            for origins in nodes.chunk_by(|a, b| Rc::ptr_eq(a.tree(), b.tree())) {
                proceed!(this.follow_in_tree(origins, steps, reached)?);
            }
            Ok(Flow::Next)
        })
    }

    fn follow_in_tree(
        &mut self,
        origins: &[Node],
        steps: &[Step],
        reached: Reached<'_, 'a>,
    ) -> Result<Flow> {
        let tree = &origins[0];
        let mut from = self.spare_buffers.pop().unwrap_or_default();
        let mut to = self.spare_buffers.pop().unwrap_or_default();
        from.extend(origins.iter().map(Node::id));
        for step in steps {
            if !step.predicates.is_empty()
                || !tree
                    .tree()
                    .select_below(&from, step.axis, &step.test, &mut to)
            {
                self.step(tree, &from, step, &mut to)?;
            } else if from.len() > 1 || to.len() > FEW {
                limits::reserve((from.len() + to.len()) * size_of::<Item>())?;
                tidy(&mut to);
            }
            std::mem::swap(&mut from, &mut to);
            to.clear();
        }
        self.spare_buffers.push(to);
        let flow = if from.is_empty() {
            Ok(Flow::Next)
        } else {
            reached(self, tree, &from)
        };
        from.clear();
        self.spare_buffers.push(from);
        flow
    }

    #[inline(never)]
    fn step(
        &mut self,
        tree: &Node,
        from: &[NodeId],
        step: &Step,
        to: &mut Vec<NodeId>,
    ) -> Result<()> {
        let mut tidy_at = tree.tree().node_count().saturating_mul(2);
        for id in distinct_origins(tree, from, step) {
            let before = to.len();
            if step.predicates.is_empty() {
                to.extend(tree.tree().select(id, step.axis, &step.test));
            } else {
                self.filtered_step(tree, id, step, to)?;
            }
            limits::reserve((to.len() - before) * size_of::<Item>())?;
            if step.axis.is_reverse() {
                to[before..].reverse();
            }
            // Overlapping axes would otherwise pile up repeats quadratically.
            if to.len() > tidy_at {
                tidy(to);
                tidy_at = tidy_at.max(to.len() * 2);
            }
        }
        if from.len() > 1 {
            tidy(to);
        }
        Ok(())
    }

    /// Appends the nodes that pass the step's predicates, in the order of its axis.
    fn filtered_step(
        &mut self,
        tree: &Node,
        id: NodeId,
        step: &Step,
        to: &mut Vec<NodeId>,
    ) -> Result<()> {
        let before = to.len();
        let plain = step
            .predicates
            .iter()
            .take_while(|predicate| !predicate.is_positional())
            .count();
        let (plain, mut rest) = step.predicates.split_at(plain);
        // A constant position after the plain predicates ends the search early.
        let (mut skip, mut take) = (0, usize::MAX);
        if let Some(slice) = rest.first().and_then(Predicate::as_slice) {
            ((skip, take), rest) = (slice, &rest[1..]);
        }
        let mut candidates = tree.tree().select(id, step.axis, &step.test);
        'candidates: while to.len() - before < take
            && let Some(candidate) = candidates.next()
        {
            for predicate in plain {
                limits::tick()?;
                self.bind(predicate.focus.item, tree.at(candidate));
                if !self.test(&predicate.test)? {
                    continue 'candidates;
                }
            }
            match skip.checked_sub(1) {
                Some(left) => skip = left,
                None => to.push(candidate),
            }
        }
        for predicate in rest {
            let size = to.len() - before;
            if predicate
                .focus
                .size
                .is_some_and(|size| predicate.test.is_local(size))
            {
                to.drain(before..before + size.saturating_sub(1));
                continue;
            }
            self.bind_optional(predicate.focus.size, size);
            let mut kept = before;
            for position in 1..=size {
                limits::tick()?;
                let candidate = to[before + position - 1];
                self.bind_focus(predicate.focus, tree.at(candidate).into(), position);
                if self.passes(&predicate.test, position)? {
                    to[kept] = candidate;
                    kept += 1;
                }
            }
            to.truncate(kept);
        }
        Ok(())
    }

    #[inline]
    fn bind_focus(&mut self, focus: Focus, item: Item, position: usize) {
        self.bind(focus.item, item);
        self.bind_optional(focus.position, position);
    }

    fn passes(&mut self, test: &Expr, position: usize) -> Result<bool> {
        if test.is_boolean() || matches!(test.op, Op::Path(_)) {
            return self.test(test);
        }
        let value = self.eval(test)?;
        match value.as_single() {
            Some(Item::Atomic(number)) if number.is_numeric() => {
                Ok(Comparer::default().same(number, &position.into()))
            }
            _ => value.effective_boolean(),
        }
    }

    /// Calls `visit`, with the position, under each item of `input` as the focus.
    pub(super) fn each_in_focus(
        &mut self,
        input: &Expr,
        focus: Focus,
        visit: &mut dyn FnMut(&mut Self, usize) -> Result<Flow>,
    ) -> Result<Flow> {
        let mut position = 0;
        let mut sink = |this: &mut Self, item| {
            position += 1;
            this.bind_focus(focus, item, position);
            visit(this, position)
        };
        let Some(size) = focus.size else {
            return self.each(input, &mut sink);
        };
        let items = self.eval(input)?;
        self.bind(size, items.len());
        self.emit_all(items, &mut sink)
    }

    pub(super) fn filter(
        &mut self,
        input: &Expr,
        predicate: &Predicate,
        sink: Sink<'_, 'a>,
    ) -> Result<Flow> {
        if predicate
            .focus
            .size
            .is_some_and(|size| predicate.test.is_local(size))
        {
            let last = self.eval(input)?.into_iter().next_back();
            return last.map_or(Ok(Flow::Next), |item| sink(self, item));
        }
        self.each_in_focus(input, predicate.focus, &mut |this, position| {
            let item = this
                .passes(&predicate.test, position)?
                .then(|| this.local(predicate.focus.item).first());
            item.flatten()
                .map_or(Ok(Flow::Next), |item| sink(this, item))
        })
    }

    pub(super) fn pick(&mut self, input: &Expr, test: &Expr) -> Result<Sequence> {
        let items = self.eval(input)?;
        if items.is_empty() {
            return Ok(items);
        }
        let value = self.eval(test)?;
        match value.as_single() {
            Some(Item::Atomic(number)) if number.is_numeric() => {
                let position = number
                    .as_i64()
                    .unwrap_or_else(|| number.as_f64().unwrap_or_default() as i64);
                let exists = position >= 1 && Comparer::default().same(number, &position.into());
                Ok(Sequence::optional(
                    exists.then(|| items.get(position as usize - 1)).flatten(),
                ))
            }
            _ => Ok(if value.effective_boolean()? {
                items
            } else {
                Sequence::empty()
            }),
        }
    }

    pub(super) fn slice(&mut self, input: &Expr, mut skip: usize, take: usize) -> Result<Sequence> {
        let is_lazy = matches!(
            input.op,
            Op::Flwor(..)
                | Op::Filter(..)
                | Op::Map { .. }
                | Op::Join(_)
                | Op::Sequence(_)
                | Op::Path(_)
        );
        if !is_lazy || take == 0 {
            return Ok(self.eval(input)?.slice(skip..skip.saturating_add(take)));
        }
        let mut taken = Sequence::empty();
        self.each(input, &mut |_, item| {
            match skip.checked_sub(1) {
                Some(left) => skip = left,
                None => taken.push(item)?,
            }
            Ok(if taken.len() < take {
                Flow::Next
            } else {
                Flow::Stop
            })
        })?;
        Ok(taken)
    }

    /// `input/body`, where the body may be any expression.
    pub(super) fn general_step(
        &mut self,
        input: &Expr,
        focus: Focus,
        body: &Expr,
    ) -> Result<Sequence> {
        let mut all = Sequence::empty();
        self.each_in_focus(
            input,
            focus,
            &mut |this, _| match this.local(focus.item).as_single() {
                Some(Item::Node(_)) => all.append(this.eval(body)?).map(|()| Flow::Next),
                _ => Err(err!(
                    XPTY0019,
                    "expected a node before \"/\", found {}",
                    this.local(focus.item).type_name()
                )),
            },
        )?;
        if !all
            .as_slice()
            .is_some_and(|items| items.iter().any(|item| item.as_node().is_some()))
        {
            return Ok(all);
        }
        let mut nodes = nodes_of(all, "XPTY0018")?;
        sort_nodes(&mut nodes);
        Ok(nodes.into_iter().collect())
    }
}

/// Leaves out the origins from which a step can reach nothing that it does not reach from another.
#[inline]
fn distinct_origins(tree: &Node, origins: &[NodeId], step: &Step) -> impl Iterator<Item = NodeId> {
    let skips = origins.len() > 1 && !step.predicates.iter().any(Predicate::is_positional);
    let axis = if skips { step.axis } else { Axis::Itself };
    let (tree, last) = (
        tree.tree(),
        origins[origins.len().saturating_sub(1)..].first().copied(),
    );
    let mut covered = 0;
    origins.iter().copied().filter(move |&id| match axis {
        Axis::Descendant | Axis::DescendantOrSelf if id < covered => {
            axis != Axis::Descendant && tree.kind(id) == NodeKind::Attribute
        }
        Axis::Following if covered > 0 && tree.end(id) >= covered => false,
        Axis::Descendant | Axis::DescendantOrSelf | Axis::Following => {
            covered = tree.end(id);
            true
        }
        Axis::Preceding => Some(id) == last,
        _ => true,
    })
}

fn tidy(ids: &mut Vec<NodeId>) {
    if !ids.is_sorted_by(|a, b| a < b) {
        ids.sort_unstable();
        ids.dedup();
    }
}
