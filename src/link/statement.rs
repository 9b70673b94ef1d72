//! Tells a session where statements begin and end, so that each reads one snapshot.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use vdb_model::{Param, Query, Result, Statement, Value};

use super::{Link, Stream};
use crate::pg::{backend, spi, xact};
use crate::txn;

#[derive(Default)]
pub(super) struct Tracker {
    /// The statement of each hold.
    holds: RefCell<Vec<usize>>,
    /// The statement of each hold that only writes.
    writers: RefCell<Vec<usize>>,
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
