//! A pipelined connection: commands are sent together, and their answers read in order.

use std::collections::VecDeque;
use std::sync::Arc;

use vdb_model::interrupt::Interrupt;
use vdb_model::{
    Batch, Branch, Catalog, Error, Flow, ImportRequest, Isolation, Result, Sink, SqlState, Table,
    Traffic, Type, Value,
};
use vdb_source_sql::catalog::{Described, TextRows};
use vdb_source_sql::net::{self, Cancel, Endpoint, Statements, garbled};
use vdb_source_sql::{Connection, Dialect, Effect, Health, Sql, Step, Want};

use crate::codec::{self, RowDecoder};
use crate::dialect::{LONGEST_SORT_KEY, MySqlDialect};
use crate::errors::{BRANCH_ROLLED_BACK, DUPLICATE_KEY, ServerError, UNKNOWN_XID};
use crate::login::{Server, log_in};
use crate::wire::{
    COM_QUERY, COM_QUIT, COM_STMT_BULK_EXECUTE, COM_STMT_CLOSE, COM_STMT_EXECUTE, COM_STMT_PREPARE,
    Done, Event, Fields, Wire,
};

/// MariaDB's name for the statement that was prepared last.
const LAST_PREPARED: u32 = u32::MAX;
/// A request in bulk is cut after about this size.
const BULK_BYTES: usize = 512 * 1024;
/// Says that a request in bulk starts with its parameters' types.
const BULK_WITH_TYPES: u16 = 128;

/// What a command's answer means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Answer {
    /// Its count is reported.
    Counted,
    /// The transaction cannot go on without it.
    Step,
    /// A step that ends a branch, and finds it done if the branch is gone.
    Rollback,
    /// It may fail.
    Ignored,
    Read,
    Write,
    Prepare,
}

/// A connection to MySQL or MariaDB.
pub struct MySqlConnection {
    pub(crate) endpoint: Endpoint,
    pub(crate) server: Server,
    wire: Wire,
    dialect: Arc<MySqlDialect>,
    statements: Statements<u32>,
    queued: Vec<(String, Answer)>,
    awaited: VecDeque<Answer>,
    counts: Vec<u64>,
    /// The open XA transaction.
    branch: Option<Branch>,
    in_transaction: bool,
    /// Whether the start of the transaction has yet to be confirmed. A write sent behind a start
    /// that fails would commit on its own.
    starting: bool,
    rolled_back: bool,
    /// Kills a query whose answer is still to be discarded.
    cancel: Option<Cancel>,
    largest_request: usize,
    timeout_rolls_back: bool,
    snapshot_isolation: bool,
}

impl MySqlConnection {
    pub fn open(endpoint: Endpoint) -> Result<Self> {
        let (wire, server) = log_in(&endpoint)?;
        let mut connection = Self {
            dialect: Arc::new(MySqlDialect::new(
                server,
                endpoint.config.location.database(),
            )),
            endpoint,
            server,
            wire,
            statements: Statements::default(),
            queued: Vec::new(),
            awaited: VecDeque::new(),
            counts: Vec::new(),
            branch: None,
            in_transaction: false,
            starting: false,
            rolled_back: false,
            cancel: None,
            largest_request: usize::MAX,
            timeout_rolls_back: false,
            snapshot_isolation: false,
        };
        connection.set_up()?;
        Ok(connection)
    }

    /// Fixes every setting on which the dialect relies.
    fn set_up(&mut self) -> Result<()> {
        let seconds = |limit: std::time::Duration| match limit.as_secs_f64().ceil() as u64 {
            0 => 31_536_000,
            seconds => seconds,
        };
        let (lock, idle) = (
            seconds(self.endpoint.config.lock_timeout),
            seconds(self.endpoint.idle_timeout),
        );
        let access = if self.endpoint.config.read_only {
            ", READ ONLY"
        } else {
            ""
        };
        let own = if self.server.mariadb {
            // The cache takes strings that the collation finds equal for the same.
            // An EXISTS is sent where probing an index is cheap, not to be computed for all rows.
            "SET optimizer_switch = 'subquery_cache=off,exists_to_in=off'"
        } else {
            // Beyond the first limit, a long list of keys would scan the table.
            "SET range_optimizer_max_mem_size = 268435456 /*!80003 , information_schema_stats_expiry = 0 */"
        };
        let required = [
            format!(
                "SET NAMES utf8mb4, autocommit = 1, completion_type = 0, time_zone = '+00:00', sql_auto_is_null = 0, \
                 sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', sql_safe_updates = 0, \
                 sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_quote_show_create = 1, \
                 max_sort_length = {LONGEST_SORT_KEY}, innodb_lock_wait_timeout = {lock}, lock_wait_timeout = {lock}, \
                 wait_timeout = {idle}, net_write_timeout = {idle}"
            ),
            own.into(),
            format!("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ{access}"),
        ];
        self.queued
            .extend(required.map(|command| (command, Answer::Step)));
        let optional = [
            "SELECT @@max_allowed_packet, @@innodb_rollback_on_timeout",
            "SET innodb_snapshot_isolation = ON",
        ];
        let mut answers = self.texts(optional.map(String::from))?;
        self.snapshot_isolation = answers.pop().is_some_and(|answer| answer.is_ok());
        if let Some([Some(packet), Some(rolls_back)]) =
            answers.remove(0)?.first().map(Vec::as_slice)
        {
            self.largest_request = packet.parse().map_err(|_| garbled())?;
            self.timeout_rolls_back = rolls_back == "1";
        }
        Ok(())
    }

    fn request(&mut self, payload: &[u8], answer: Answer) -> Result<()> {
        if payload.len() >= self.largest_request {
            let message = format!(
                "a request of {} bytes is more than the server accepts",
                payload.len()
            );
            return Err(Error::new(SqlState::LIMIT_EXCEEDED, message)
                .with_hint("Raise max_allowed_packet on the server."));
        }
        self.wire.request(payload);
        self.awaited.push_back(answer);
        Ok(())
    }

    fn command(&mut self, code: u8, text: &str, answer: Answer) -> Result<()> {
        self.request(&[&[code], text.as_bytes()].concat(), answer)
    }

    /// Moves the queued commands to the output.
    fn release_queued(&mut self) -> Result<()> {
        self.finish_cancel()?;
        for (command, answer) in std::mem::take(&mut self.queued) {
            if self.starting && answer == Answer::Counted {
                self.await_all()?;
            }
            self.command(COM_QUERY, &command, answer)?;
        }
        Ok(())
    }

    fn finish_cancel(&mut self) -> Result<()> {
        if let Some(cancel) = &self.cancel {
            cancel.wait()?;
            self.await_all()?;
            self.cancel = None;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.wire.socket.traffic.round_trips += u64::from(!self.wire.socket.output.is_empty());
        self.wire.socket.flush()
    }

    /// Takes note of how the oldest awaited command ended.
    fn ended(&mut self, outcome: Result<Done, ServerError>) -> Result<Done, ServerError> {
        let answer = self.awaited.pop_front();
        let Err(error) = outcome else {
            self.counts.extend(
                outcome
                    .iter()
                    .filter(|_| answer == Some(Answer::Counted))
                    .map(|done| done.rows),
            );
            return outcome;
        };
        if error.is_fatal() {
            self.wire.socket.close();
            return Err(error);
        }
        self.rolled_back |= self.in_transaction
            && (answer == Some(Answer::Step) || error.rolls_back(self.timeout_rolls_back));
        let gone = error.code == UNKNOWN_XID || BRANCH_ROLLED_BACK.contains(&error.code);
        match answer {
            Some(Answer::Ignored) => Ok(Done::default()),
            Some(Answer::Rollback) if gone => Ok(Done::default()),
            _ => Err(error),
        }
    }

    /// Reads the oldest awaited answer to its end, showing `visit` its columns and rows.
    fn read(
        &mut self,
        mut visit: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Result<Done, ServerError>> {
        let preparing = self.awaited.front() == Some(&Answer::Prepare);
        loop {
            match self.wire.event(preparing)? {
                Event::Done(done) => return Ok(self.ended(Ok(done))),
                Event::Failed(error) => return Ok(self.ended(Err(error))),
                event => visit(event)?,
            }
        }
    }

    /// Reads answers until `left` are awaited.
    fn await_until(&mut self, left: usize) -> Result<()> {
        self.flush()?;
        while self.awaited.len() > left {
            let mut rows = 0u32;
            self.read(|_| {
                rows = rows.wrapping_add(1);
                if rows.is_multiple_of(256) {
                    vdb_model::interrupt::check()
                } else {
                    Ok(())
                }
            })??;
        }
        Ok(())
    }

    fn await_all(&mut self) -> Result<()> {
        self.await_until(0)?;
        self.starting &= !self.queued.is_empty();
        Ok(())
    }

    /// Runs `work`. If that fails, the answers that it leaves unread are disposed of.
    fn exchange<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        work(self).inspect_err(|error| {
            self.counts.clear();
            if error.state == SqlState::CONNECTION_FAILURE {
                self.wire.socket.close();
            } else if self.cancel.is_none() {
                self.abandon(error.state != SqlState::CANCELED);
            }
        })
    }

    /// Gives up the awaited answers. Short ones are read, and all of those to writes if `patient`.
    /// Otherwise the query is killed, or the whole connection where that loses nothing or where
    /// more statements would follow the one killed.
    fn abandon(&mut self, patient: bool) {
        let running = |answer: &&Answer| {
            matches!(
                answer,
                Answer::Read | Answer::Write | Answer::Counted | Answer::Prepare
            )
        };
        let discard = |connection: &mut Self| {
            while let Err(error) = connection.await_until(0) {
                if connection.wire.socket.is_closed()
                    || vdb_model::interrupt::check().is_err()
                    || error.state == SqlState::CONNECTION_FAILURE
                {
                    break;
                }
            }
        };
        if patient && !self.awaited.contains(&Answer::Read) {
            discard(self);
        } else {
            Interrupt::after(net::DRAIN_WAIT).govern(|| discard(self));
        }
        let statements = self.awaited.iter().filter(running).count();
        if statements == 0 || self.wire.socket.is_closed() {
            return;
        }
        let keep =
            self.in_transaction && statements == 1 && !self.awaited.contains(&Answer::Prepare);
        let kill = format!(
            "KILL {} {}",
            if keep { "QUERY" } else { "CONNECTION" },
            self.server.connection_id
        );
        let endpoint = self.endpoint.clone();
        let cancel = Cancel::start(self.endpoint.config.connect_timeout, move || {
            let (mut wire, _) = log_in(&endpoint)?;
            wire.command(COM_QUERY, kill.as_bytes());
            wire.command(COM_QUIT, &[]);
            wire.socket.flush()?;
            wire.event(false).map(drop)
        });
        if keep {
            self.awaited
                .iter_mut()
                .filter(|answer| running(&&**answer))
                .for_each(|answer| *answer = Answer::Ignored);
            self.cancel = Some(cancel);
        } else {
            self.wire.socket.close();
        }
    }

    /// Runs statements together, and gives each one's rows or error.
    pub(crate) fn texts(
        &mut self,
        statements: impl IntoIterator<Item = String>,
    ) -> Result<Vec<Result<TextRows, ServerError>>> {
        self.exchange(|connection| {
            connection.release_queued()?;
            let before = connection.awaited.len();
            for statement in statements {
                connection.command(COM_QUERY, &statement, Answer::Read)?;
            }
            let count = connection.awaited.len() - before;
            connection.await_until(count)?;
            let answer = |_| {
                let mut rows = Vec::new();
                let done = connection.read(|event| {
                    if let Event::Row(packet) = event {
                        rows.push(text_row(packet).ok_or_else(garbled)?);
                    }
                    Ok(())
                })?;
                Ok(done.map(|_| rows))
            };
            (0..count).map(answer).collect()
        })
    }

    /// The definitions of a query's columns.
    pub(crate) fn result_columns(&mut self, query: &str) -> Result<Vec<Vec<u8>>> {
        self.exchange(|connection| {
            connection.release_queued()?;
            connection.command(COM_STMT_PREPARE, query, Answer::Prepare)?;
            connection.await_until(1)?;
            let mut columns = Vec::new();
            let done = connection.read(|event| {
                if let Event::Column(packet) = event {
                    columns.push(packet.to_vec());
                }
                Ok(())
            })??;
            connection.close_statement(done.id as u32);
            Ok(columns)
        })
    }

    /// It has no answer, and goes with the next request.
    fn close_statement(&mut self, id: u32) {
        self.wire.command(COM_STMT_CLOSE, &id.to_le_bytes());
    }

    /// Reads the answer to a prepare that has `behind` commands after it, and keeps the statement.
    fn take_statement(&mut self, text: &str, behind: usize) -> Result<u32> {
        self.await_until(behind + 1)?;
        let id = self.read(|_| Ok(()))??.id as u32;
        if Statements::<u32>::keeps(text) {
            self.statements
                .insert(text, id)
                .inspect(|&evicted| self.close_statement(evicted));
        }
        Ok(id)
    }

    fn statement(&mut self, text: &str) -> Result<u32> {
        if let Some(id) = self.statements.get(text) {
            return Ok(id);
        }
        self.command(COM_STMT_PREPARE, text, Answer::Prepare)?;
        self.take_statement(text, 0)
    }

    fn run_query(&mut self, sql: &Sql, types: &[Type], sink: &mut Sink<'_>) -> Result<()> {
        self.release_queued()?;
        let known = self.statements.get(&sql.text);
        let together = known.is_none() && self.server.bulk;
        let mut id = if together {
            self.command(COM_STMT_PREPARE, &sql.text, Answer::Prepare)?;
            LAST_PREPARED
        } else {
            known.map_or_else(|| self.statement(&sql.text), Ok)?
        };
        let mut payload = header(COM_STMT_EXECUTE, id);
        codec::put_execution(
            sql.params.iter().map(|(value, ty)| (value.clone(), ty)),
            &mut payload,
        )?;
        self.request(&payload, Answer::Read)?;
        if together {
            id = self.take_statement(&sql.text, 1)?;
        }
        if !Statements::<u32>::keeps(&sql.text) {
            self.close_statement(id);
        }
        self.await_until(1)?;
        self.starting = false;

        let (mut decoder, mut batch) = (RowDecoder::new(types), Batch::new(types.len()));
        let outcome = loop {
            match self.wire.event(false)? {
                Event::Column(packet) => decoder.define(packet)?,
                Event::Row(packet) => {
                    decoder.push(packet, &mut batch)?;
                    if batch.finish_row(sink)? == Flow::Stop {
                        self.abandon(false);
                        return Ok(());
                    }
                }
                Event::Done(done) => break Ok(done),
                Event::Failed(error) => break Err(error),
            }
        };
        self.ended(outcome)?;
        batch.flush(sink).map(drop)
    }

    /// Adds the requests that run a statement for each row.
    fn request_runs(
        &mut self,
        id: u32,
        params: &Batch,
        types: &[Type],
        in_bulk: bool,
    ) -> Result<()> {
        let (mut row, mut scratch) = (0, String::new());
        while row < params.len() {
            let mut payload = header(
                if in_bulk {
                    COM_STMT_BULK_EXECUTE
                } else {
                    COM_STMT_EXECUTE
                },
                id,
            );
            if in_bulk {
                payload.extend(BULK_WITH_TYPES.to_le_bytes());
                payload.extend(types.iter().flat_map(codec::parameter_type));
                while row < params.len() && payload.len() < BULK_BYTES {
                    for (value, ty) in params.row(row).zip(types) {
                        payload.push(value.is_null().into());
                        if !value.is_null() {
                            codec::put_value(&value, ty, &mut scratch, &mut payload)?;
                        }
                    }
                    row += 1;
                }
            } else {
                codec::put_execution(params.row(row).zip(types), &mut payload)?;
                row += 1;
            }
            self.request(&payload, Answer::Write)?;
        }
        Ok(())
    }

    fn run_each(
        &mut self,
        sql: &str,
        params: &Batch,
        types: &[Type],
        want: Want<'_>,
    ) -> Result<Effect> {
        self.release_queued()?;
        let id = self.statement(sql)?;
        if self.starting {
            self.await_all()?;
        }
        let before = self.awaited.len();
        // In bulk the server gives one answer for all rows.
        let in_bulk = self.server.bulk
            && !types.is_empty()
            && params.len() > 1
            && matches!(want, Want::Nothing | Want::Count);
        self.request_runs(id, params, types, in_bulk)?;
        if !Statements::<u32>::keeps(sql) {
            self.close_statement(id);
        }
        self.await_until(self.awaited.len() - before)?;

        let returned = if let Want::Rows(types) = want {
            types
        } else {
            &[]
        };
        let mut effect = Effect {
            rows: Batch::new(returned.len()),
            ..Effect::default()
        };
        while want != Want::Nothing && !self.awaited.is_empty() {
            let mut decoder = RowDecoder::new(returned);
            let done = self.read(|event| match event {
                Event::Column(packet) => decoder.define(packet),
                Event::Row(packet) => decoder
                    .push(packet, &mut effect.rows)
                    .map(|()| effect.rows.end_row()),
                _ => Ok(()),
            })?;
            match done {
                Err(error)
                    if want
                        == (Want::Each {
                            skip_conflicts: true,
                        })
                        && DUPLICATE_KEY.contains(&error.code) =>
                {
                    effect.each.push(None)
                }
                done => {
                    let done = done?;
                    effect.count += done.rows as usize;
                    effect
                        .each
                        .extend(matches!(want, Want::Each { .. }).then_some(Some(done.id)));
                }
            }
        }
        Ok(effect)
    }

    fn queue_step(&mut self, command: impl Into<String>) {
        self.queued.push((command.into(), Answer::Step));
    }

    fn queue_xa(&mut self, verb: &str, ending: &str, answer: Answer) {
        if let Some(Branch(name)) = &self.branch {
            self.queued
                .push((format!("XA {verb} '{name}'{ending}"), answer));
        }
    }

    fn start_branch(&mut self, branch: &Branch) {
        self.branch = Some(branch.clone());
        self.queue_xa("START", "", Answer::Step);
        self.starting = true;
    }

    /// Forgets the transaction, whose end has been queued.
    fn leave_transaction(&mut self) {
        (
            self.branch,
            self.in_transaction,
            self.rolled_back,
            self.starting,
        ) = (None, false, false, false);
    }
}

fn header(code: u8, statement: u32) -> Vec<u8> {
    let mut payload = Vec::with_capacity(256);
    payload.push(code);
    payload.extend(statement.to_le_bytes());
    payload
}

fn text_row(packet: &[u8]) -> Option<Vec<Option<String>>> {
    let (mut fields, mut row) = (Fields(packet), Vec::new());
    while let Some((first, rest)) = fields.0.split_first() {
        if *first == 0xfb {
            fields.0 = rest;
            row.push(None);
        } else {
            row.push(Some(String::from_utf8_lossy(fields.string()?).into_owned()));
        }
    }
    Some(row)
}

impl Connection for MySqlConnection {
    fn dialect(&self) -> Arc<dyn Dialect> {
        self.dialect.clone()
    }

    fn reopen(&self) -> Result<Self> {
        Self::open(self.endpoint.clone())
    }

    fn health(&mut self) -> Health {
        while self.cancel.is_none() && self.wire.socket.receive().is_ok_and(|more| more) {}
        match (self.wire.socket.is_closed(), self.rolled_back) {
            (true, _) => Health::Closed,
            (false, true) => Health::RolledBack,
            (false, false) => Health::Sound,
        }
    }

    fn traffic(&self) -> Traffic {
        self.wire.socket.traffic
    }

    fn catalog(&mut self, request: &ImportRequest<'_>) -> Result<Catalog> {
        crate::catalog::list(self, request)
    }

    fn describe(&mut self, wanted: &Table) -> Result<Described> {
        crate::catalog::describe(self, wanted)
    }

    fn queue(&mut self, command: String) {
        self.queued.push((command, Answer::Counted));
    }

    fn step(&mut self, step: Step<'_>) {
        self.in_transaction |= matches!(step, Step::Read(..) | Step::Write(..));
        match step {
            Step::Read(Isolation::ReadCommitted, _) => {
                self.queue_step("START TRANSACTION READ ONLY")
            }
            Step::Write(Isolation::ReadCommitted, branch) => {
                self.queue_step("SET TRANSACTION ISOLATION LEVEL READ COMMITTED");
                self.start_branch(branch);
            }
            // A plain transaction cannot become a branch later.
            Step::Read(_, branch) | Step::Write(_, branch) => self.start_branch(branch),
            Step::Upgrade => {}
            Step::EndRead => {
                if self.cancel.take().is_some() {
                    self.wire.socket.close();
                } else if self.branch.is_none() {
                    self.queued.push(("COMMIT".into(), Answer::Ignored));
                }
                self.queue_xa("END", "", Answer::Ignored);
                self.queue_xa("ROLLBACK", "", Answer::Ignored);
                self.leave_transaction();
            }
            Step::Savepoint(id) => self.queue_step(format!("SAVEPOINT s{id}")),
            Step::Release(id) => self.queue_step(format!("RELEASE SAVEPOINT s{id}")),
            Step::RollbackTo(id) => {
                self.queue_step(format!("ROLLBACK TO SAVEPOINT s{id}"));
                self.step(Step::Release(id));
            }
            Step::Prepare => {
                self.queue_xa("END", "", Answer::Step);
                self.queue_xa("PREPARE", "", Answer::Step);
            }
            Step::Commit { prepared: true } => {
                self.queue_xa("COMMIT", "", Answer::Step);
                self.leave_transaction();
            }
            Step::Commit { prepared: false } => {
                self.queue_xa("END", "", Answer::Step);
                self.queue_xa("COMMIT", " ONE PHASE", Answer::Step);
                self.leave_transaction();
            }
            Step::Rollback { .. } => {
                self.queued.clear();
                self.queue_xa("END", "", Answer::Ignored);
                self.queue_xa("ROLLBACK", "", Answer::Rollback);
                self.leave_transaction();
            }
        }
    }

    fn send(&mut self) -> Result<()> {
        self.exchange(|connection| {
            connection.release_queued()?;
            connection.flush()
        })
    }

    fn settle(&mut self) -> Result<Vec<u64>> {
        self.exchange(|connection| {
            connection.release_queued()?;
            connection.await_all()?;
            Ok(std::mem::take(&mut connection.counts))
        })
    }

    fn settle_writes(&mut self) -> Result<()> {
        self.exchange(|connection| {
            connection.finish_cancel()?;
            connection.await_until(0)
        })
    }

    fn query(&mut self, sql: &Sql, types: &[Type], sink: &mut Sink<'_>) -> Result<()> {
        self.exchange(|connection| connection.run_query(sql, types, sink))
    }

    fn execute(
        &mut self,
        sql: &str,
        params: &Batch,
        types: &[Type],
        want: Want<'_>,
    ) -> Result<Effect> {
        self.exchange(|connection| connection.run_each(sql, params, types, want))
    }

    fn two_phase(&self) -> bool {
        // Before 10.5, MariaDB rolled a prepared branch back when its connection closed.
        !self.server.mariadb || self.server.version >= (10, 5, 2)
    }

    fn detects_lost_updates(&self) -> bool {
        self.snapshot_isolation
    }

    fn reports_generated_keys(&self) -> bool {
        true
    }

    fn prepared(&mut self) -> Result<Vec<String>> {
        let rows = self.texts(["XA RECOVER".into()])?.remove(0)?;
        Ok(rows.into_iter().filter_map(|mut row| row.pop()?).collect())
    }

    fn finish(&mut self, branch: &Branch, commit: bool) -> Result<bool> {
        let name = self.dialect.literal(&Value::text(&branch.0), &Type::Text);
        match self
            .texts([format!(
                "XA {} {name}",
                if commit { "COMMIT" } else { "ROLLBACK" }
            )])?
            .remove(0)
        {
            Err(error) if error.code == UNKNOWN_XID => Ok(false),
            Err(error) if !BRANCH_ROLLED_BACK.contains(&error.code) => Err(error.into()),
            _ => Ok(true),
        }
    }
}

impl Drop for MySqlConnection {
    /// Says goodbye if that takes no waiting, so that the server logs no aborted connection.
    fn drop(&mut self) {
        self.wire.command(COM_QUIT, &[]);
        let _ = Interrupt::new(|| true).govern(|| self.wire.socket.flush());
    }
}
