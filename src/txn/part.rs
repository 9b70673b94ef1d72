//! A transaction's part at one source: its waiting rows, savepoints and log records.
//!
//! A backend that is told to terminate runs the abort callbacks without unwinding, so nothing here
//! stays borrowed across a call into PostgreSQL.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use vdb_commit::journal::Journal;
use vdb_commit::names;
use vdb_commit::record::{self, Operation};
use vdb_model::interrupt::{self, Interrupt};
use vdb_model::write::{Outcome, Protocol, Writer};
use vdb_model::{Action, Branch, DOCUMENTS, Error, Result, SqlState, Value};

use super::overlap::Writers;
use super::queue::{Bulk, Queue, Rows, Target};
use super::{health, identity, level, log, with_writer};
use crate::link::Link;
use crate::pg::backend;

/// What is fixed at a part's first write or lock.
pub struct Writing {
    /// The source's id in the log.
    pub source: u128,
    pub branch: Branch,
    pub protocol: Protocol,
    /// Whether the log keeps the rows.
    pub logged: bool,
    /// Whether this transaction attached the source.
    pub attached: bool,
}

impl Writing {
    /// Whether the source could prepare, but must not.
    pub fn forgoes_prepare(&self) -> bool {
        self.attached && self.protocol == Protocol::TwoPhase
    }

    /// Whether the source rolls back by itself if the connection is lost before the commit.
    pub fn is_one_phase(&self) -> bool {
        self.protocol == Protocol::OnePhase || self.forgoes_prepare()
    }

    pub fn is_marked(&self) -> bool {
        self.logged && !matches!(self.protocol, Protocol::Files(_))
    }
}

pub struct Part {
    pub link: Rc<Link>,
    pub number: u32,
    /// A serial that the source held before this transaction's first snapshot of it.
    pub witness: Option<i64>,
    writing: OnceCell<Writing>,
    queues: RefCell<Vec<Queue>>,
    pub(super) writers: Writers,
    pub journal: RefCell<Journal>,
    /// The nesting level that each of the source's savepoints undoes. Its id is its place, from 1.
    /// They are set only when a level first writes.
    savepoints: RefCell<Vec<u32>>,
    /// Whether the source has savepoints beyond those, to be released before it gets another.
    stale_savepoints: Cell<bool>,
    /// Whether a level whose release has begun stored records that must outlive it.
    holds_parents_records: Cell<bool>,
    /// The outermost level that has written.
    written: Cell<Option<u32>>,
    /// The level of an insert that the source has yet to answer.
    in_flight: Cell<Option<u32>>,
    /// An error that the level it belongs to has not seen: an inner one may have caught it.
    failure: RefCell<Option<(u32, Error)>>,
}

impl Part {
    pub(super) fn new(link: &Rc<Link>, number: u32, witness: Option<i64>) -> Self {
        Self {
            link: Rc::clone(link),
            number,
            witness,
            writing: OnceCell::new(),
            queues: RefCell::default(),
            writers: Writers::default(),
            journal: RefCell::default(),
            savepoints: RefCell::default(),
            stale_savepoints: Cell::new(false),
            holds_parents_records: Cell::new(false),
            written: Cell::new(None),
            in_flight: Cell::new(None),
            failure: RefCell::new(None),
        }
    }

    pub fn writing(&self) -> Option<&Writing> {
        self.writing.get()
    }

    pub fn has_written(&self) -> bool {
        self.written.get().is_some()
    }

    /// Starts the source's transaction, unless that is done.
    fn begin(&self) -> Result<()> {
        if self.writing.get().is_some() {
            return self.check();
        }
        let source = &self.link.source;
        let id = identity::for_writing(source)?;
        let protocol = with_writer(&self.link, |writer| Ok(writer.protocol()))?;
        health::before_writing(source, &protocol)?;
        let writing = Writing {
            source: id,
            branch: super::branch_name(&self.link),
            logged: log::keeps_rows(source)?,
            attached: names::attached_by(id, super::id()),
            protocol,
        };
        if !writing.logged && writing.protocol != Protocol::TwoPhase {
            return Err(source
                .blame(Error::new(
                    SqlState::INVALID_OPTION,
                    "redo_log cannot be off for a source that cannot prepare",
                ))
                .with_detail("Only the log could finish its commits after a crash.")
                .with_hint("Drop the server's option redo_log."));
        }
        if !writing.logged && writing.attached {
            return Err(source
                .blame(Error::new(
                    SqlState::WRONG_STATE,
                    "with redo_log off, the transaction that attaches a source cannot write to it",
                ))
                .with_detail("After a crash, nothing would be left to finish its commit with.")
                .with_hint("Commit the attach first."));
        }
        with_writer(&self.link, |writer| {
            writer.begin(&writing.branch, writing.is_marked())
        })?;
        self.writing.get_or_init(|| writing);
        Ok(())
    }

    pub(super) fn check(&self) -> Result<()> {
        self.failure
            .borrow()
            .as_ref()
            .map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    fn lost_write(&self) -> Error {
        self.link.source.blame(Error::new(
            SqlState::IN_FAILED_TRANSACTION,
            "an earlier write of this transaction was lost",
        ))
    }

    /// Runs `work` for `level`, which must fail even if a deeper level catches the error.
    fn on_behalf_of<T>(&self, level: u32, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        // A raised error skips what follows `work`, so the failure is noted beforehand.
        self.failure.replace(Some((level, self.lost_write())));
        let result = work();
        self.failure
            .replace(result.as_ref().err().map(|error| (level, error.clone())));
        result
    }

    fn settle(&self) -> Result<()> {
        match self.in_flight.take() {
            Some(level) => {
                self.on_behalf_of(level, || with_writer(&self.link, |writer| writer.settle()))
            }
            None => self.check(),
        }
    }

    /// Makes sure that what `level` does next at the source can be undone alone. It is put off until
    /// rows are sent or locked, since it ends the statement's snapshot.
    pub(super) fn enter(&self, level: u32) -> Result<()> {
        self.begin()?;
        if self.savepoints.borrow().last().copied().unwrap_or(1) < level {
            self.flush_where(|queue| queue.level < level)?;
            self.set_savepoint()?;
            self.savepoints.borrow_mut().push(level);
        }
        Ok(())
    }

    fn set_savepoint(&self) -> Result<u32> {
        let id = self.savepoints.borrow().len() as u32 + 1;
        with_writer(&self.link, |writer| {
            if self.stale_savepoints.take() {
                writer.release(id)?;
            }
            writer.savepoint(id).map(|()| id)
        })
    }

    /// Fails if the source's transaction, and so its locks, were lost.
    pub(super) fn confirm_locks(&self) -> Result<()> {
        let id = self.set_savepoint()?;
        with_writer(&self.link, |writer| {
            writer.rollback_to(id).and_then(|()| writer.settle())
        })
    }

    /// Whether the source would store a target's row just as it is given.
    pub fn stores_as_given(
        &self,
        target: &Target,
        columns: &[usize],
        new: &[Value<'_>],
    ) -> Result<bool> {
        let rows = Rows::of_new(target, columns, new);
        with_writer(&self.link, |writer| {
            writer.stores_as_given(&target.table, rows.change(target, &[]))
        })
    }

    /// Adds a row to a target's queue. Full batches are sent, unless they are to be held back.
    pub fn gather(
        &self,
        target: &Rc<Target>,
        columns: &[usize],
        old: &[Value<'_>],
        new: &[Value<'_>],
        hold_back: bool,
    ) -> Result<()> {
        let find = || {
            self.queues
                .borrow()
                .iter()
                .rposition(|queue| Rc::ptr_eq(&queue.target, target))
        };
        let at = match find() {
            Some(at) => at,
            None => {
                self.flush_for_reading()?;
                let mut queues = self.queues.borrow_mut();
                queues.push(Queue::new(target, level(), backend::statement_id()));
                queues.len() - 1
            }
        };
        let mut queues = self.queues.borrow_mut();
        queues[at].push(columns, old, new)?;
        if hold_back || !queues[at].has_full() {
            return Ok(());
        }
        let (level, full) = (queues[at].level, queues[at].pop_full()?);
        drop(queues);
        full.map_or(Ok(()), |rows| {
            self.enter(level)?;
            self.on_behalf_of(level, || self.write(target, level, &rows, true).map(drop))
        })
    }

    /// Sends a target's rows. The outcome counts them all, and holds the last batch's.
    pub fn send(&self, target: &Rc<Target>) -> Result<Outcome> {
        self.flush_where(|queue| Rc::ptr_eq(&queue.target, target))
    }

    /// Has the source write all `rows` of a target by one statement, if it can, and logs them.
    ///
    /// They are locked, so the statement meets them all. If it also meets a row that has come to pass
    /// the filter since the scan, it is undone and the rows are left to be sent one by one.
    pub fn send_in_bulk(&self, target: &Rc<Target>, bulk: &Bulk, rows: usize) -> Result<()> {
        let is_whole = |queue: &Queue| Rc::ptr_eq(&queue.target, target) && queue.rows == rows;
        if !matches!(&self.queues.borrow()[..], [queue] if is_whole(queue))
            || self.writers.overtook(target)
        {
            return Ok(());
        }
        self.settle()?;
        self.keep_from_readers(target)?;
        let id = self.set_savepoint()?;
        self.stale_savepoints.set(true);
        if !with_writer(&self.link, |writer| {
            writer.start_where(&target.table, bulk.set.as_deref(), &bulk.filter)
        })? {
            return Ok(());
        }
        // The records are the same whichever way the rows go, so they are made while the source works.
        let mut queue = self.queues.borrow_mut().remove(0);
        let recorded = queue.each(|rows| {
            self.record(target, queue.level, rows, &Outcome::default());
            interrupt::check()
        });
        let count = with_writer(&self.link, |writer| writer.finish_where())?;
        recorded?;
        if count == Some(rows) {
            self.note_written(target, queue.level);
            return Ok(());
        }
        queue.recorded = true;
        self.queues.borrow_mut().push(queue);
        self.stale_savepoints.set(false);
        with_writer(&self.link, |writer| writer.rollback_to(id))
    }

    /// Has the scans that must not see a target's rows read its table first.
    fn keep_from_readers(&self, target: &Target) -> Result<()> {
        for reserve in self.link.reserves_due(&target.table, target.command) {
            with_writer(&self.link, |writer| writer.settle())?;
            reserve.fill(&self.link)?;
        }
        Ok(())
    }

    /// Sends everything, and waits for the source's answers.
    pub fn flush(&self) -> Result<()> {
        self.flush_where(|_| true).map(|_| ())
    }

    /// Sends what other statements wrote. A statement does not see its own writes.
    pub(super) fn flush_for_reading(&self) -> Result<()> {
        let statement = backend::statement_id();
        self.flush_where(|queue| queue.statement != statement)
            .map(|_| ())
    }

    fn flush_where(&self, due: impl Fn(&Queue) -> bool) -> Result<Outcome> {
        let mut total = Outcome::default();
        loop {
            let next = self.queues.borrow().iter().position(&due);
            let Some(mut queue) = next.map(|at| self.queues.borrow_mut().remove(at)) else {
                return self.settle().map(|()| total);
            };
            self.enter(queue.level).inspect_err(|error| {
                self.failure.replace(Some((queue.level, error.clone())));
            })?;
            self.on_behalf_of(queue.level, || {
                while let Some(rows) = queue.pop()? {
                    let outcome = self.write(&queue.target, queue.level, &rows, !queue.recorded)?;
                    total = Outcome {
                        count: total.count + outcome.count,
                        stored: outcome.stored,
                    };
                }
                Ok(())
            })?;
        }
    }

    fn write(&self, target: &Target, level: u32, rows: &Rows, record: bool) -> Result<Outcome> {
        let follows_others = rows.len() > 1 || self.writers.has_begun(target);
        let mut guarded = rows.columns.clone();
        guarded.retain(|&at| follows_others && target.faithful[at]);
        let change = rows.change(target, &guarded);
        self.keep_from_readers(target)?;
        self.writers.check(&self.link, target, change)?;
        self.note_written(target, level);
        self.in_flight.set(Some(level));
        let returning = target.returning && target.operation != Operation::Delete;
        let outcome = with_writer(&self.link, |writer| {
            writer.apply(&target.table, change, returning)
        })?;
        if outcome.count < rows.len() && !self.may_find_fewer(target)? {
            let message = format!(
                "could not find {} of the rows to {} in \"{}\"",
                rows.len() - outcome.count,
                target.operation.name(),
                target.table.name
            );
            return Err(self.link.source.blame(Error::new(SqlState(*b"27000"), message))
                .with_detail("A trigger at the source or the same statement has changed or kept them, or a column that identifies them is declared with a type that alters its values.")
                .with_hint("Write such rows in statements of their own, give the table a key, and declare its columns with the source's types."));
        }
        if outcome.count > rows.len()
            && !target.layout.key.is_empty()
            && target.operation != Operation::Insert
        {
            let message = format!("the key of \"{}\" is not unique", target.table.name);
            return Err(self
                .link
                .source
                .blame(Error::new(SqlState(*b"21000"), message))
                .with_detail("Writing a row by its key would have changed other rows too.")
                .with_hint("Set the option key on columns that tell all rows apart, or on none."));
        }
        if record {
            self.record(target, level, rows, &outcome);
        }
        Ok(outcome)
    }

    fn note_written(&self, target: &Target, level: u32) {
        self.writers.note(target);
        self.written
            .set(self.written.get().or(Some(level)).min(Some(level)));
    }

    fn may_find_fewer(&self, target: &Target) -> Result<bool> {
        Ok(match target.operation {
            // The source's own triggers and rules may turn rows away.
            Operation::Insert => true,
            Operation::Update => false,
            // An earlier row may have taken later ones with it.
            Operation::Delete if self.link.source.driver.has_documents() => true,
            Operation::Delete => {
                let table = self
                    .link
                    .imported(target.table.schema.as_deref(), &target.table.name)?;
                let keys = table.unwrap_or_default().foreign_keys;
                keys.iter().any(|key| key.on_delete == Action::Cascade)
            }
        })
    }

    fn record(&self, target: &Target, level: u32, rows: &Rows, outcome: &Outcome) {
        if !self.writing().is_some_and(|writing| writing.logged) {
            return;
        }
        let documents = self.link.source.driver.has_documents() && target.table.name == DOCUMENTS;
        let blanked =
            documents.then(|| (rows.without_documents(&target.layout), Outcome::default()));
        let (rows, outcome) = blanked
            .as_ref()
            .map_or((rows, outcome), |(rows, outcome)| (rows, outcome));
        let mut journal = self.journal.borrow_mut();
        record::encode(
            &target.layout,
            rows.change(target, &[]),
            outcome,
            journal.buffer(level),
        );
        // What a deeper level stores would vanish with it.
        let chunks = if level == super::level() {
            journal.overflow(level)
        } else {
            Vec::new()
        };
        drop(journal);
        log::insert_chunks(super::id(), self.number, &chunks);
    }

    /// Logs what the transaction did to the documents at a server.
    pub(super) fn restate(&self) -> Result<()> {
        if self.link.source.driver.has_documents() {
            let changed = with_writer(&self.link, |writer| writer.changed_files())?;
            vdb_commit::documents::encode(&changed, self.journal.borrow_mut().buffer(1));
        }
        Ok(())
    }

    /// Stores the records of a level that is about to be released, and its parent's, if they have
    /// piled up. A parent that only ever writes through inner levels has no other chance to.
    pub(super) fn before_release(&self, level: u32) {
        let chunks = self.journal.borrow_mut().overflow(level - 1);
        self.holds_parents_records.set(!chunks.is_empty());
        log::insert_chunks(super::id(), self.number, &chunks);
    }

    /// Hands what `level` did to its parent.
    pub(super) fn release(&self, level: u32) {
        self.holds_parents_records.set(false);
        let inherit = |at: u32| at.min(level - 1);
        self.journal.borrow_mut().release(level);
        self.written.set(self.written.get().map(inherit));
        self.in_flight.set(self.in_flight.get().map(inherit));
        self.queues
            .borrow_mut()
            .iter_mut()
            .for_each(|queue| queue.level = inherit(queue.level));
        if let Some((at, _)) = &mut *self.failure.borrow_mut() {
            *at = inherit(*at);
        }
        let mut savepoints = self.savepoints.borrow_mut();
        if savepoints.pop_if(|at| *at == level).is_some() {
            // If the parent had done nothing here, the savepoint marks its start too.
            match savepoints.last().copied().unwrap_or(1) < level - 1 {
                true => savepoints.push(level - 1),
                false => self.stale_savepoints.set(true),
            }
        }
    }

    /// Undoes what `level` did. It raises nothing.
    pub(super) fn roll_back(&self, level: u32) {
        self.journal.borrow_mut().roll_back(level);
        self.written
            .set(self.written.get().filter(|&at| at < level));
        self.in_flight
            .set(self.in_flight.get().filter(|&at| at < level));
        self.queues.borrow_mut().retain(|queue| queue.level < level);
        self.failure.borrow_mut().take_if(|(at, _)| *at >= level);
        if self.holds_parents_records.take() {
            self.failure.replace(Some((1, self.lost_write())));
        }
        if self
            .savepoints
            .borrow_mut()
            .pop_if(|at| *at == level)
            .is_none()
        {
            return;
        }
        let id = self.savepoints.borrow().len() as u32 + 1;
        self.stale_savepoints.set(false);
        if let Err(error) = self.within(self.patience(), |writer| writer.rollback_to(id)) {
            let state = if error.state.0.starts_with(b"08") {
                error.state
            } else {
                SqlState::SERIALIZATION_FAILURE
            };
            let lost = Error::new(
                state,
                "its transaction was lost, and cannot go back to a savepoint",
            )
            .with_detail(error.message.clone())
            .with_hint("Roll back the whole transaction and try again.");
            self.failure
                .replace(Some((1, self.link.source.blame(lost))));
        }
    }

    /// How long to wait for the source where no cancel can end the wait.
    pub(super) fn patience(&self) -> Duration {
        super::patience(&self.link.source)
    }

    /// Runs `work` for at most `limit`, and closes the session if it fails.
    pub(super) fn within(
        &self,
        limit: Duration,
        work: impl FnOnce(&mut dyn Writer) -> Result<()>,
    ) -> Result<()> {
        Interrupt::after(limit)
            .govern(|| with_writer(&self.link, work))
            .inspect_err(|_| self.link.disconnect())
    }
}
