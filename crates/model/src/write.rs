//! What a writable source implements: changes, its part in commit, and its part in recovery.
//!
//! A transaction calls, after [`Session::begin_statement`](crate::Session::begin_statement):
//!
//! ```text
//! begin  (locking scans | apply | start_where finish_where | lookup | savepoints)*  [prepare]  commit | rollback
//! ```
//!
//! and then `end_transaction`. The caller buffers rows, keeps the log and orders the calls. A writer
//! should put what needs no answer (starting a transaction, a savepoint) into its next round trip.
//!
//! Errors carry PostgreSQL's SQLSTATE for the same fault. A value that does not fit is an error and
//! is never clipped. A wait for a lock ends after `Config::lock_timeout` with `DEADLOCK`, since a
//! cycle that spans sources looks no different. Under the stricter isolation levels, locking or
//! writing a row that changed after the snapshot is a `SERIALIZATION_FAILURE`. Once the source's
//! transaction is lost (a cut connection, a deadlock, an interrupted SQLite write), every call but
//! [`Writer::rollback`] fails. A table that cannot roll back (MyISAM) is refused by default.

use std::path::PathBuf;
use std::sync::Arc;

use crate::{Batch, Branch, Error, Expr, Result, Table};

/// The table in which a source records the transactions that it holds. Imports hide it. Its columns
/// are `source char(32), serial bigint, txn char(32)`, all in its primary key, in that order; ids
/// are written as `{:032x}`. Its place must not depend on who connects.
pub const MARKER_TABLE: &str = "vdb_applied";

/// The server option that, if false, makes a source that could prepare [`Protocol::OnePhase`]. Its
/// writer still lists and finishes the branches that it prepared before.
pub const TWO_PHASE_OPTION: &str = "two_phase";

/// How a source takes part in a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// A prepared branch outlives the connection and a restart.
    TwoPhase,
    /// `prepare` only makes sure that `commit` will succeed, and keeps the locks.
    OnePhase,
    /// Files under this folder, which is the parent of a source that is one file. The writer keeps
    /// its edits in memory, and holds `File::try_lock` on the folder itself from `begin` until
    /// `commit` or `rollback`. The caller takes [`Writer::changed_files`], checks that they are
    /// unchanged on disk, and stages (as `.vdb_*.staged`), renames, logs and recovers them.
    Files(PathBuf),
}

/// A row of [`MARKER_TABLE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Marker {
    pub source: u128,
    pub serial: i64,
    /// The transaction, or [`Marker::FLOOR`].
    pub txn: u128,
}

impl Marker {
    /// In place of a transaction: the source holds all of them up to this serial.
    pub const FLOOR: u128 = 0;
}

/// Rows to write, in order. `old` holds all of the table's columns as a locking scan gave them.
///
/// An old row is found by [`Table::row_key`]. Without a key it stands for exactly one of the rows
/// that equal it in every column, with NULL equal to NULL and text compared by its bytes.
#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    /// `new` holds `columns`, perhaps none. The others take the source's defaults.
    Insert {
        columns: &'a [usize],
        new: &'a Batch,
        /// Leave out rows that break a unique key, but fail for any other fault.
        skip_conflicts: bool,
    },
    /// Row `i` of `new` holds `columns` for row `i` of `old`. They may include key columns.
    Update {
        columns: &'a [usize],
        /// Those of `columns` that take the source's defaults. They are NULL in `new`.
        defaulted: &'a [usize],
        old: &'a Batch,
        new: &'a Batch,
        /// A row is not found if a trigger for an earlier one has changed it in these columns.
        guarded: &'a [usize],
    },
    Delete {
        old: &'a Batch,
    },
}

/// What a change did.
#[derive(Debug, Default)]
pub struct Outcome {
    /// The rows inserted or found, whether or not a value changed.
    pub count: usize,
    /// All columns of the rows as they now are, in the order given, without any that were skipped.
    /// It must be there if it was asked for, and whenever the source stores something else than it
    /// was given: a default that is not NULL, a generated column, a skipped conflict. `None` means
    /// that inserted rows are NULL, and updated ones unchanged, in the columns not given.
    pub stored: Option<Batch>,
}

/// What `prepare` does first, within the transaction.
#[derive(Clone, Copy, Debug)]
pub struct Seal {
    /// To be inserted.
    pub marker: Marker,
    /// A serial to look for, without locking: `source = ? AND serial >= witness AND (serial =
    /// witness OR txn = floor)`. A source that lacks it was restored from a backup.
    pub witness: Option<i64>,
}

/// A file that the transaction changed. `None` is a file that does not exist.
#[derive(Clone, Debug)]
pub struct ChangedFile {
    /// The path within the folder of [`Protocol::Files`].
    pub name: String,
    /// The bytes on disk that the edits started from.
    pub before: Option<Arc<Vec<u8>>>,
    pub after: Option<Arc<Vec<u8>>>,
}

/// Writes to a source, and its part in commit and recovery.
pub trait Writer {
    /// The same for as long as the session lasts. It needs no round trip.
    fn protocol(&self) -> Protocol;

    /// Comes once, before the transaction's first locking scan or write. `branch` is the
    /// statement's. With `marked`, it makes [`MARKER_TABLE`] if that is missing, outside the
    /// transaction, and remembers having seen it; if the account may not, the hint gives the
    /// statement for the source's DBA.
    fn begin(&mut self, branch: &Branch, marked: bool) -> Result<()>;

    /// Writes rows of an inspected table, at most a few batches' worth, in as few round trips as it
    /// can. Later scans see them. After an error the caller rolls back, perhaps to a savepoint.
    ///
    /// An insert whose outcome is known in advance may return as soon as it is sent, so that the
    /// caller builds the next batch meanwhile. [`settle`](Self::settle), or the next `apply`, then
    /// reports its error.
    fn apply(&mut self, table: &Table, change: Change<'_>, returning: bool) -> Result<Outcome>;

    /// Whether [`apply`](Self::apply) would store just the values given, and NULL in the other columns
    /// of an inserted row. It needs no round trip.
    fn stores_as_given(&mut self, _table: &Table, _change: Change<'_>) -> Result<bool> {
        Ok(false)
    }

    /// Makes the counter of an identity column go on after `value`, if an insert of it does not.
    fn count_past(&mut self, _table: &Table, _column: usize, _value: i64) -> Result<()> {
        Ok(())
    }

    /// Waits for any insert that is still running. It comes before any call but `apply` or a rollback.
    fn settle(&mut self) -> Result<()> {
        Ok(())
    }

    /// Starts to update (with `set`) or delete the rows that pass `filter`, in one statement. All
    /// expressions are exact by `Pushdown`, use one alias, have no parameters and see the old row.
    /// The caller has locked the rows, and holds a savepoint. False, having done nothing, sends it
    /// to `apply`. Otherwise the source stores just the values that the expressions give.
    fn start_where(
        &mut self,
        _table: &Arc<Table>,
        _set: Option<&[(usize, Expr)]>,
        _filter: &[Expr],
    ) -> Result<bool> {
        Ok(false)
    }

    /// Waits for that statement, and counts the rows found; `None` if it has done nothing after all.
    fn finish_where(&mut self) -> Result<Option<usize>> {
        Ok(None)
    }

    /// All columns of the rows whose `columns` equal a row of `values`, NULL equal to NULL, in any
    /// order. Other rows may come too. With `lock` it locks them and reads their latest versions;
    /// without, it may come outside `begin`. Recovery compares them with the log.
    fn lookup(
        &mut self,
        _table: &Table,
        _columns: &[usize],
        _values: &Batch,
        _lock: bool,
    ) -> Result<Batch> {
        Err(Error::internal("the source cannot look rows up"))
    }

    /// Sets savepoint `id`, which is greater than those that exist. An id may be used again.
    fn savepoint(&mut self, id: u32) -> Result<()>;

    /// Forgets savepoint `id` and later ones, and keeps their writes.
    fn release(&mut self, id: u32) -> Result<()>;

    /// Undoes the writes since savepoint `id`, then forgets it and later ones.
    fn rollback_to(&mut self, id: u32) -> Result<()>;

    /// Has a [`Protocol::TwoPhase`] source end this one transaction as [`Protocol::OnePhase`] does.
    fn forgo_prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// May send what [`prepare`](Self::prepare), which follows with the same seal, would send, so
    /// that several sources work at once.
    fn start_prepare(&mut self, _seal: Option<&Seal>) -> Result<()> {
        Ok(())
    }

    /// Writes the seal, checks deferred constraints and prepares, in one round trip. A one-phase
    /// source takes every lock that its commit needs. Answers false if the witness is missing.
    /// Files get no seal.
    fn prepare(&mut self, seal: Option<&Seal>) -> Result<bool>;

    /// May send what [`commit`](Self::commit), which follows, would send.
    fn start_commit(&mut self) -> Result<()> {
        Ok(())
    }

    /// Commits durably, in one phase if `prepare` did not come. After an error the caller drops the
    /// session, which must close the connection and leave a prepared branch prepared. For files it
    /// only forgets the edits and unlocks.
    fn commit(&mut self) -> Result<()>;

    /// Rolls back, prepared or not, even after `start_prepare` alone or an interrupted call. After
    /// an error the caller drops the session.
    fn rollback(&mut self) -> Result<()>;

    /// For a collection of documents: those whose bytes differ from what the source holds.
    fn changed_files(&mut self) -> Result<Vec<ChangedFile>> {
        Ok(Vec::new())
    }

    /// The prepared branches whose names start with `prefix`, whoever prepared them. It comes
    /// between transactions, for [`Protocol::TwoPhase`] or under [`TWO_PHASE_OPTION`].
    fn prepared(&mut self, _prefix: &str) -> Result<Vec<Branch>> {
        Ok(Vec::new())
    }

    /// Commits or rolls back a branch that another session prepared. Answers false if the source
    /// says that it is unknown or busy, which the caller tells apart by listing again. A branch
    /// that changed nothing (`XA_RBROLLBACK`) counts as finished.
    fn finish(&mut self, _branch: &Branch, _commit: bool) -> Result<bool> {
        Ok(false)
    }

    /// The latest committed markers of `source`, floors included, whose serial is at least `from`;
    /// none if the table is missing. It comes between transactions, and leaves none open.
    fn markers(&mut self, _source: u128, _from: i64) -> Result<Vec<Marker>> {
        Ok(Vec::new())
    }

    /// Inserts markers now, after `begin`. One that is there already is a `UNIQUE_VIOLATION`, after
    /// waiting for whoever is writing it.
    fn mark(&mut self, _markers: &[Marker]) -> Result<()> {
        Err(Error::internal("the source keeps no markers"))
    }

    /// Deletes the markers of `source`, floors included, whose serial is at most `through`. It
    /// comes after `begin`, and a `mark` of the new floor follows.
    fn unmark(&mut self, _source: u128, _through: i64) -> Result<()> {
        Err(Error::internal("the source keeps no markers"))
    }
}
