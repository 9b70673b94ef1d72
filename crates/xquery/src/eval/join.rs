//! Joins: the first search of an input scans it, and later ones use an index.

use std::rc::Rc;

use vdb_xdm::{Result, Sequence, limits};

use super::index::Index;
use super::{Flow, Kept, Machine, Sink, proceed};
use crate::plan::{Join, Op};

impl<'a> Machine<'a> {
    /// The index and the values to look for, unless this search must scan.
    fn prepare_search(&mut self, join: &Join) -> Result<Option<(Rc<Index>, Sequence)>> {
        let Op::Compare(compare) = &join.conditions[join.indexed].op else {
            return Ok(None);
        };
        let index = match self.kept(join.memo) {
            Kept::Index(index) => index.clone(),
            Kept::Searched => {
                let (items, comparer) = (
                    self.eval(&join.input)?,
                    self.comparer(&compare.statics.collation),
                );
                let mut key_of = |item| {
                    self.bind(join.slot, item);
                    self.eval(&compare.left)
                };
                let index = Index::new(items, compare, comparer, &mut key_of)?.map(Rc::new);
                *self.kept(join.memo) = Kept::Index(index.clone());
                index
            }
            kept => {
                *kept = Kept::Searched;
                None
            }
        };
        let Some(index) = index else {
            return Ok(None);
        };
        match self.eval(&compare.right).and_then(Sequence::atomized) {
            Ok(probes) => Ok(Some((index, probes))),
            Err(error) if error.fatal => Err(error),
            // An earlier condition may keep a scan from ever evaluating it.
            Err(_) => Ok(None),
        }
    }

    pub(super) fn each_joined(&mut self, join: &Join, sink: Sink<'_, 'a>) -> Result<Flow> {
        let search = self.prepare_search(join)?;
        self.search(join, search, sink)
    }

    fn search(
        &mut self,
        join: &Join,
        search: Option<(Rc<Index>, Sequence)>,
        sink: Sink<'_, 'a>,
    ) -> Result<Flow> {
        if let Some((index, probes)) = search
            && let Some(positions) = index.search(&probes)?
        {
            let (before, after) = (
                &join.conditions[..join.indexed],
                &join.conditions[join.indexed + 1..],
            );
            for item in positions
                .into_iter()
                .filter_map(|position| index.items.get(position as usize))
            {
                limits::tick()?;
                if join.conditions.len() > 1 {
                    self.bind(join.slot, item.clone());
                }
                if self.all_are(true, before)? && self.all_are(true, after)? {
                    proceed!(sink(self, item)?);
                }
            }
            return Ok(Flow::Next);
        }
        self.each(&join.input, &mut |this, item| {
            this.bind(join.slot, item.clone());
            if this.all_are(true, &join.conditions)? {
                sink(this, item)
            } else {
                Ok(Flow::Next)
            }
        })
    }

    pub(super) fn count_joined(&mut self, join: &Join) -> Result<usize> {
        let search = self.prepare_search(join)?;
        if let (Some((index, probes)), [_]) = (&search, &join.conditions[..])
            && let Some(count) = index.count(probes)?
        {
            return Ok(count);
        }
        let mut count = 0;
        self.search(join, search, &mut |_, _| {
            count += 1;
            Ok(Flow::Next)
        })?;
        Ok(count)
    }
}
