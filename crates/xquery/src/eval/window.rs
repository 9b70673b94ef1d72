//! Tumbling and sliding windows.

use vdb_xdm::{Result, Sequence, limits};

use super::flwor::{Visit, check_type};
use super::{Flow, Machine, proceed};
use crate::plan::{Window, WindowCondition};

impl<'a> Machine<'a> {
    pub(super) fn windows(&mut self, window: &Window, visit: Visit<'_, 'a>) -> Result<Flow> {
        let items = self.eval(&window.input)?;
        let mut from = 0;
        while let Some(first) = self.find(&window.start, &items, from)? {
            let end = match &window.end {
                Some(end) => self.find(end, &items, first)?,
                None => self
                    .find(&window.start, &items, first + 1)?
                    .map(|next| next - 1),
            };
            let last = end.unwrap_or(items.len() - 1);
            from = if window.sliding { first + 1 } else { last + 1 };
            if end.is_none() && window.only_end {
                continue;
            }
            self.bind_condition(&window.start, &items, first);
            if let Some(end) = &window.end {
                self.bind_condition(end, &items, last);
            }
            let content = items.slice(first..last + 1);
            check_type(window.declared.as_ref(), &content)?;
            self.bind(window.slot, content);
            proceed!(visit(self)?);
        }
        Ok(Flow::Next)
    }

    /// The first index, from `from` on, at which the condition holds.
    fn find(
        &mut self,
        condition: &WindowCondition,
        items: &Sequence,
        from: usize,
    ) -> Result<Option<usize>> {
        for index in from..items.len() {
            limits::tick()?;
            self.bind_condition(condition, items, index);
            if self.test(&condition.when)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    fn bind_condition(&mut self, condition: &WindowCondition, items: &Sequence, index: usize) {
        let values = [
            items.get(index),
            Some((index + 1).into()),
            items.get(index.wrapping_sub(1)),
            items.get(index + 1),
        ];
        for (slot, value) in condition.slots.into_iter().zip(values) {
            self.bind_optional(slot, Sequence::optional(value));
        }
    }
}
