//! A scan while its statement runs.

use std::collections::HashMap;
use std::rc::Rc;

use vdb_model::{Batch, Param, Result, Traffic, Value};

use super::plan::ScanPlan;
use crate::link::{Hold, Stream};

/// The memory for the results of a scan that runs again and again.
const REMEMBERED_BYTES: usize = 8 << 20;

type Batches = Vec<Rc<Batch>>;

enum Rows {
    /// Not started, or due to start again.
    Waiting,
    /// With the batches so far, while they may yet be remembered under these parameters.
    Streaming(Stream, Option<(Vec<u8>, Batches)>),
    Remembered(std::vec::IntoIter<Rc<Batch>>),
}

/// Runs a plan's query, once for each set of parameters.
pub struct Scan {
    // Fields drop in order: the stream must stop before the statement ends.
    rows: Rows,
    hold: Hold,
    pub plan: ScanPlan,
    /// Whether it may run more than once.
    repeats: bool,
    remembered: HashMap<Vec<u8>, Batches>,
    remembered_bytes: usize,
    received: u64,
    traffic: Traffic,
}

impl Scan {
    pub fn new(hold: Hold, plan: ScanPlan, repeats: bool) -> Self {
        Self {
            rows: Rows::Waiting,
            hold,
            plan,
            repeats,
            remembered: HashMap::new(),
            remembered_bytes: 0,
            received: 0,
            traffic: Traffic::default(),
        }
    }

    pub fn is_started(&self) -> bool {
        !matches!(self.rows, Rows::Waiting)
    }

    pub fn start(&mut self, params: Vec<Param>) -> Result<()> {
        let keyed = !self.plan.keys.is_empty();
        // A statement reads one snapshot, so equal parameters give equal rows.
        let name =
            (self.repeats && !keyed && self.plan.query.lock.is_none()).then(|| name_of(&params));
        if let Some(batches) = name.as_ref().and_then(|name| self.remembered.get(name)) {
            self.rows = Rows::Remembered(batches.clone().into_iter());
            return Ok(());
        }
        let once = !self.repeats && !keyed;
        let stream = self
            .hold
            .scan(&self.plan.query, params, self.plan.brief, once)?;
        self.rows = Rows::Streaming(stream, name.map(|name| (name, Vec::new())));
        Ok(())
    }

    pub fn next_batch(&mut self) -> Result<Option<Rc<Batch>>> {
        let (stream, kept) = match &mut self.rows {
            Rows::Waiting => return Ok(None),
            Rows::Remembered(batches) => return Ok(batches.next()),
            Rows::Streaming(stream, kept) => (stream, kept),
        };
        let batch = stream.next_batch()?.map(Rc::new);
        self.received += batch.as_ref().map_or(0, |batch| batch.len() as u64);
        if let Some((name, mut batches)) = kept.take() {
            self.remembered_bytes +=
                name.len() + 128 + batch.as_ref().map_or(0, |batch| batch.bytes());
            if self.remembered_bytes > REMEMBERED_BYTES {
                self.remembered.clear();
                self.remembered_bytes = 0;
            } else if let Some(batch) = &batch {
                batches.push(Rc::clone(batch));
                // A brief scan's one batch is all of it, though an EXISTS never asks for more.
                if stream.is_exhausted() {
                    self.remembered.insert(name, batches);
                } else {
                    *kept = Some((name, batches));
                }
            } else {
                self.remembered.insert(name, batches);
            }
        }
        Ok(batch)
    }

    /// Stops the query, so that it can start again.
    pub fn stop(&mut self) {
        if let Rows::Streaming(stream, _) = std::mem::replace(&mut self.rows, Rows::Waiting) {
            let traffic = stream.close();
            self.traffic.bytes += traffic.bytes;
            self.traffic.round_trips += traffic.round_trips;
        }
    }

    /// The rows received and the traffic, of the runs that have stopped.
    pub fn totals(&self) -> (u64, Traffic) {
        (self.received, self.traffic)
    }
}

fn name_of(params: &[Param]) -> Vec<u8> {
    let values = params.iter().map(|param| match param {
        Param::Value(value) => std::slice::from_ref(value),
        Param::List(list) => list,
    });
    postcard::to_stdvec(&values.collect::<Vec<_>>()).expect("values serialize")
}

/// Makes values a list for a source: sorted, distinct and without NULL.
pub fn key_list(mut values: Vec<Value<'static>>) -> Vec<Value<'static>> {
    values.retain(|value| !value.is_null());
    let by_form = |a: &Value, b: &Value| a.as_str().is_some().cmp(&b.as_str().is_some());
    values.sort_unstable_by(|a, b| a.compare(b).unwrap_or_else(|| by_form(a, b)));
    values.dedup();
    values
}
