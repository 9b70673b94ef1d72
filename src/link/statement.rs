//! Tells a session where statements begin and end, so that each reads one snapshot.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use vdb_model::query::Relation;
use vdb_model::{Error, Expr, Param, Query, Result, Statement, Table, Value};

use super::{Link, Stream};
use crate::pg::{backend, spi, xact};
use crate::txn;

#[derive(Default)]
pub(super) struct Tracker {
    /// The statement of each hold.
    holds: RefCell<Vec<usize>>,
    /// The statement of each hold that only writes.
    writers: RefCell<Vec<usize>>,
    /// The tables in which a running statement has rows at the source already.
    changed: RefCell<Vec<(usize, Arc<Table>)>>,
    /// The statement that the session is in, and whether it promised a single scan.
    begun: Cell<Option<(usize, bool)>>,
}

impl Tracker {
    pub(super) fn reset(&self) {
        self.begun.set(None);
    }
}

/// A running statement's claim on a link. The statement ends there with its last hold.
pub struct Hold {
    pub link: Rc<Link>,
    statement: usize,
    subtransaction: u32,
    writes: bool,
}

impl Link {
    /// Claims the link for the running statement. It contacts nothing.
    pub fn hold(self: &Rc<Self>) -> Hold {
        let statement = backend::statement_id();
        self.statements.holds.borrow_mut().push(statement);
        Hold {
            link: Rc::clone(self),
            statement,
            subtransaction: backend::subtransaction(),
            writes: false,
        }
    }

    /// As [`hold`](Self::hold), for a write that scans nothing itself.
    pub fn hold_for_writing(self: &Rc<Self>) -> Hold {
        let mut hold = self.hold();
        hold.writes = true;
        self.statements.writers.borrow_mut().push(hold.statement);
        hold
    }

    /// Gives the session the settings that its driver keeps in vdb's own tables.
    pub fn configure(&self) -> Result<()> {
        let Some(sql) = self.source.driver.settings_query() else {
            return Ok(());
        };
        let rows = xact::privileged(|| spi::query(sql, &[Value::text(&self.source.name)]));
        let settings = rows.first().and_then(|row| row.first()?.as_str());
        self.call(|session| session.configure(settings.unwrap_or_default()))
    }
}

impl Hold {
    /// Whether the statement has any hold that scans.
    pub fn is_read(&self) -> bool {
        let count = |holds: &RefCell<Vec<usize>>| {
            holds
                .borrow()
                .iter()
                .filter(|&&s| s == self.statement)
                .count()
        };
        count(&self.link.statements.holds) > count(&self.link.statements.writers)
    }

    /// Notes that the statement's rows reach `table` before its end, where its later reads would see them.
    pub fn note_change(&self, table: &Arc<Table>) {
        let mut changed = self.link.statements.changed.borrow_mut();
        if !changed
            .iter()
            .any(|(statement, known)| *statement == self.statement && Arc::ptr_eq(known, table))
        {
            changed.push((self.statement, Arc::clone(table)));
        }
    }

    /// A locking read is of the rows to write, and the writer knows which it has had.
    fn check_unchanged(&self, query: &Query) -> Result<()> {
        let changed = self.link.statements.changed.borrow();
        let is_read = |(statement, table): &&(usize, Arc<Table>)| {
            *statement == self.statement && query.lock.is_none() && reads(query, table)
        };
        changed.iter().find(is_read).map_or(Ok(()), |(_, table)| {
        Err(Error::unsupported(format!("cannot read \"{}\" again in the statement that is writing it", table.name))
            .with_detail("Its rows are written one by one, to learn how the source stores them, and the read would see them.")
            .with_hint("Leave out RETURNING and ON CONFLICT, or select the rows into a temporary table first."))
    })
    }

    /// Begins the statement at the source, unless that is done. It must precede any read or write.
    pub fn begin(&self) -> Result<()> {
        self.begin_for(false)
    }

    /// Starts a scan. It runs beside the caller, unless it is `brief`. `once` promises that this
    /// hold starts no other.
    pub fn scan(
        &self,
        query: &Arc<Query>,
        params: Vec<Param>,
        brief: bool,
        once: bool,
    ) -> Result<Stream> {
        let holds = self
            .link
            .statements
            .holds
            .borrow()
            .iter()
            .filter(|&&s| s == self.statement)
            .count();
        self.check_unchanged(query)?;
        self.begin_for(once && holds == 1 && query.lock.is_none())?;
        if query.lock.is_some() {
            txn::begin_write(&self.link)?;
        }
        txn::flush(&self.link)?;
        Stream::start(&self.link, query, params, brief, self.subtransaction)
    }

    fn begin_for(&self, single_scan: bool) -> Result<()> {
        let link = &self.link;
        let begun = link.statements.begun.get();
        if begun == Some((self.statement, false)) {
            return Ok(());
        }
        if link.enlisted.get() {
            txn::flush(link)?;
        } else {
            txn::before_use(link)?;
        }
        link.configure()?;
        let statement = Statement {
            isolation: backend::isolation(),
            branch: txn::branch_name(link),
            single_scan,
        };
        link.call(|session| {
            link.enlisted.set(true);
            if begun.is_some() {
                session.end_statement()?;
            }
            session.begin_statement(&statement)
        })?;
        link.statements
            .begun
            .set(Some((self.statement, single_scan)));
        Ok(())
    }
}

fn reads(query: &Query, table: &Table) -> bool {
    fn within(exprs: &[Expr], table: &Table) -> bool {
        let reading =
            &mut |expr: &Expr| matches!(expr, Expr::Exists(inner) if among(&inner.from, table));
        exprs.iter().any(|expr| expr.any(reading))
    }
    fn among(from: &Relation, table: &Table) -> bool {
        match from {
            Relation::Table { table: own, .. } => {
                (&own.schema, &own.name) == (&table.schema, &table.name)
            }
            Relation::Join {
                left, right, on, ..
            } => among(left, table) || among(right, table) || within(on, table),
        }
    }
    among(&query.from, table) || within(&query.filter, table)
}

impl Drop for Hold {
    fn drop(&mut self) {
        let tracker = &self.link.statements;
        let remove = |holds: &mut Vec<usize>| {
            if let Some(at) = holds.iter().position(|&s| s == self.statement) {
                holds.swap_remove(at);
            }
        };
        if self.writes {
            remove(&mut tracker.writers.borrow_mut());
            if !tracker.writers.borrow().contains(&self.statement) {
                tracker
                    .changed
                    .borrow_mut()
                    .retain(|(statement, _)| *statement != self.statement);
            }
        }
        let mut holds = tracker.holds.borrow_mut();
        remove(&mut holds);
        if !holds.contains(&self.statement)
            && tracker
                .begun
                .get()
                .is_some_and(|begun| begun.0 == self.statement)
        {
            tracker.begun.set(None);
            self.link.release(|session| session.end_statement());
        }
    }
}
