//! Turning records into batches, on one thread or several.

use std::sync::Arc;

use vdb_model::filter::{self, Condition};
use vdb_model::{Batch, Flow, Param, Query, Result, Sink, Table, Value, thread};

/// A record whose values are decoded only when asked for.
pub trait Record {
    /// The value of a column, by its position in the table.
    fn value(&mut self, column: usize) -> Result<Value<'_>>;

    /// Pushes what [`Record::value`] would give, if it is of a common kind that can skip that
    /// general path, and answers whether it did.
    #[inline(always)]
    fn push_common(&self, _column: usize, _batch: &mut Batch) -> bool {
        false
    }
}

/// What a query wants of one table.
#[derive(Clone)]
pub struct Scan {
    /// The table.
    pub table: Arc<Table>,
    /// The positions of the columns to deliver.
    pub select: Vec<usize>,
    /// Tests that drop rows early. PostgreSQL checks the rest again.
    pub conditions: Vec<Condition>,
}

impl Scan {
    /// Binds a query's parameters.
    pub fn new(query: &Query, params: &[Param]) -> Result<Scan> {
        let (table, select) = query.plain_scan()?;
        let conditions = filter::conditions(table, &query.filter, params);
        Ok(Scan {
            table: Arc::clone(table),
            select,
            conditions,
        })
    }

    /// Whether the scan reads this column at all.
    pub fn uses(&self, column: usize) -> bool {
        self.select.contains(&column)
            || self
                .conditions
                .iter()
                .any(|condition| condition.column == column)
    }

    /// An empty batch for its rows.
    pub fn batch(&self) -> Batch {
        Batch::new(self.select.len())
    }

    /// Adds the record to `batch` unless a condition rules it out.
    #[inline(always)]
    pub fn push(
        &self,
        record: &mut impl Record,
        batch: &mut Batch,
        sink: &mut Sink<'_>,
    ) -> Result<Flow> {
        for condition in &self.conditions {
            if !condition.test.may_pass(&record.value(condition.column)?) {
                return Ok(Flow::Continue);
            }
        }
        for &column in &self.select {
            if !record.push_common(column, batch) {
                batch.push(&record.value(column)?);
            }
        }
        batch.finish_row(sink)
    }

    /// Has `read` fill a batch from each of `parts` parts of the input, on several threads, and
    /// delivers the rows in order.
    pub fn in_parts(
        &self,
        parts: usize,
        read: impl Fn(usize, &mut Batch, &mut Sink<'_>) -> Result<Flow> + Sync,
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        let run = |part, sink: &mut Sink<'_>| {
            let mut batch = self.batch();
            if read(part, &mut batch, sink)? == Flow::Continue {
                let _ = batch.flush(sink)?;
            }
            Ok(())
        };
        if parts == 1 {
            return run(0, sink);
        }
        thread::in_order(
            parts,
            |part, emit| {
                run(part, &mut |batch| {
                    Ok(if emit(batch.take()) {
                        Flow::Continue
                    } else {
                        Flow::Stop
                    })
                })
            },
            |mut batch| Ok(sink(&mut batch)? == Flow::Continue),
        )
    }
}
