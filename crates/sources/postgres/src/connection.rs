//! A pipelined connection: requests are sent together, and their answers read in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use postgres_protocol::message::frontend;
use vdb_model::interrupt::{self, Interrupt};
use vdb_model::{
    Batch, Branch, Catalog, Error, Flow, ImportRequest, Isolation, Result, Sink, SqlState, Table,
    Traffic, Type, Value,
};
use vdb_source_sql::catalog::{Described, Row, TextRows};
use vdb_source_sql::net::{self, Cancel, Endpoint, Socket, Statements, garbled};
use vdb_source_sql::{Connection, Dialect, Effect, Health, Sql, Step, Want};

use crate::codec::RowDecoder;
use crate::dialect::{PgDialect, string};
use crate::login::{CancelKey, log_in};
use crate::wire::{self, ServerError, Values, put};

/// How long the answer to a cancelled statement is waited for, before that is left to the next call.
const CANCELLED_WAIT: Duration = Duration::from_millis(15);

/// What the answer to a request means. Each ends with ReadyForQuery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Answer {
    /// Its count is reported.
    Counted,
    Step,
    /// A step that the server turns into a rollback if the transaction has failed.
    Commit,
    /// A step that finds its work done if the prepared transaction is gone.
    RollbackPrepared,
    /// It may fail.
    Ignored,
    Read,
    Write,
}

/// A connection to PostgreSQL.
pub struct PgConnection {
    endpoint: Endpoint,
    socket: Socket,
    key: CancelKey,
    dialect: Arc<PgDialect>,
    two_phase: bool,
    statements: Statements<u64>,
    last_statement: u64,
    /// The statements of the awaited requests. If one of those fails, they may be unprepared or stale.
    in_use: Vec<String>,
    queued: Vec<(String, Answer)>,
    awaited: VecDeque<Answer>,
    /// What the oldest awaited request has answered so far.
    rows: u64,
    failure: Option<Error>,
    counts: Vec<u64>,
    /// The name that the open transaction would be prepared under.
    branch: Option<Branch>,
    /// Whether the latest savepoint is the one that keeps a failed or stopped read from ending the
    /// transaction. Reads in a row share it.
    shielded: bool,
    cancel: Option<Cancel>,
}

impl PgConnection {
    pub fn open(endpoint: Endpoint) -> Result<Self> {
        let (socket, key) = log_in(&endpoint)?;
        let millis = |limit: Duration| limit.as_millis().min(i32::MAX as u128);
        let read_only = if endpoint.config.read_only {
            "SET default_transaction_read_only = on;"
        } else {
            ""
        };
        let settings = format!(
            "SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 3; SET TimeZone = 'UTC';
             SET standard_conforming_strings = on; SET bytea_output = hex; SET client_min_messages = error; {read_only}
             SET lock_timeout = {}; SET idle_in_transaction_session_timeout = {};
             SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
             SELECT current_setting('max_prepared_transactions') <> '0' AND NOT pg_is_in_recovery(), getdatabaseencoding() = 'UTF8',
                    datcollate ~* '^(C|POSIX|C[.]UTF-?8)$' AND coalesce(to_json(d) ->> 'datlocprovider', 'c') <> 'i'
             FROM pg_database d WHERE datname = current_database()",
            millis(endpoint.config.lock_timeout),
            millis(endpoint.idle_timeout),
        );
        let mut connection = Self {
            endpoint,
            socket,
            key,
            dialect: Arc::default(),
            two_phase: false,
            statements: Statements::default(),
            last_statement: 0,
            in_use: Vec::new(),
            queued: Vec::new(),
            awaited: VecDeque::new(),
            rows: 0,
            failure: None,
            counts: Vec::new(),
            branch: None,
            shielded: false,
            cancel: None,
        };
        let facts = connection
            .texts(&settings)?
            .pop()
            .and_then(|mut rows| rows.pop())
            .ok_or_else(garbled)?;
        let holds = |at| Row(&facts).text(at) == "t";
        connection.two_phase = holds(0);
        connection.dialect = Arc::new(PgDialect {
            utf8: holds(1),
            code_point_order: holds(2),
        });
        Ok(connection)
    }

    fn request(&mut self, script: &str, answer: Answer) -> Result<()> {
        put(&mut self.socket, |out| frontend::query(script, out))?;
        self.awaited.push_back(answer);
        Ok(())
    }

    /// Moves the queued commands to the output. Steps in a row share a request.
    fn release_queued(&mut self) -> Result<()> {
        if let Some(cancel) = &self.cancel {
            cancel.wait()?;
            self.await_until(0)?;
            self.cancel = None;
        }
        for run in std::mem::take(&mut self.queued)
            .chunk_by(|a, b| a.1 == Answer::Step && b.1 == Answer::Step)
        {
            let commands: Vec<_> = run.iter().map(|(command, _)| command.as_str()).collect();
            self.request(&commands.join("; "), run[0].1)?;
        }
        Ok(())
    }

    fn queue_step(&mut self, command: impl Into<String>) {
        self.queued.push((command.into(), Answer::Step));
    }

    fn set_shield(&mut self, wanted: bool) {
        let wanted = wanted && self.branch.is_some();
        if std::mem::replace(&mut self.shielded, wanted) != wanted {
            self.queue_step(if wanted {
                "SAVEPOINT reading"
            } else {
                "RELEASE reading"
            });
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.socket.traffic.round_trips += u64::from(!self.socket.output.is_empty());
        self.socket.flush()
    }

    /// Reads the oldest awaited answer, showing `visit` its descriptions and rows. Gives the rows
    /// that it counted, or `None` if `visit` stopped first.
    #[inline]
    fn read(&mut self, mut visit: impl FnMut(u8, &[u8]) -> Result<Flow>) -> Result<Option<u64>> {
        loop {
            match wire::next(&mut self.socket)? {
                (tag @ (b'D' | b'T'), body) => {
                    if visit(tag, body)? == Flow::Stop {
                        return Ok(None);
                    }
                }
                (b'C', b"ROLLBACK\0") if self.awaited.front() == Some(&Answer::Commit) => {
                    self.failure = Some(Error::new(
                        SqlState::IN_FAILED_TRANSACTION,
                        "the source's transaction had failed, and was rolled back",
                    ));
                }
                (b'C', tag) => {
                    let count = str::from_utf8(tag).ok().and_then(|tag| {
                        tag.trim_end_matches('\0')
                            .rsplit(' ')
                            .next()?
                            .parse::<u64>()
                            .ok()
                    });
                    self.rows += count.unwrap_or(0);
                }
                (b'E', body) => match ServerError::parse(body) {
                    error if error.fatal => return Err(error.into_closed()),
                    error => self.failure = Some(error.error),
                },
                (b'Z', _) => return self.ended().map(Some),
                _ => {}
            }
        }
    }

    fn ended(&mut self) -> Result<u64> {
        let (answer, rows) = (self.awaited.pop_front(), std::mem::take(&mut self.rows));
        match (self.failure.take(), answer) {
            (None, Some(Answer::Counted)) => self.counts.push(rows),
            (Some(error), Some(Answer::RollbackPrepared))
                if error.state == SqlState::UNDEFINED_OBJECT => {}
            (None, _) | (_, Some(Answer::Ignored)) => {}
            (Some(error), _) => return Err(error),
        }
        if self.awaited.is_empty() {
            self.in_use.clear();
        }
        Ok(rows)
    }

    /// Reads answers until `left` are awaited.
    fn await_until(&mut self, left: usize) -> Result<()> {
        self.flush()?;
        let mut rows = 0u32;
        while self.awaited.len() > left {
            self.read(|_, _| {
                rows = rows.wrapping_add(1);
                if rows.is_multiple_of(256) {
                    interrupt::check()?;
                }
                Ok(Flow::Continue)
            })?;
        }
        Ok(())
    }

    /// Runs `work`. If that fails, the answers that it leaves unread are disposed of.
    fn exchange<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        work(self).inspect_err(|error| {
            self.counts.clear();
            if error.state == SqlState::CONNECTION_FAILURE {
                self.socket.close();
            } else if self.cancel.is_none() {
                self.abandon();
            }
        })
    }

    /// Gives up the awaited answers. Short ones are read, and a statement that goes on is cancelled.
    fn abandon(&mut self) {
        for text in std::mem::take(&mut self.in_use) {
            self.statements
                .remove(&text)
                .inspect(|&stale| self.close_statement(stale));
        }
        let running =
            |answer: &Answer| matches!(answer, Answer::Read | Answer::Write | Answer::Counted);
        let drained = |connection: &mut Self, limit| {
            Interrupt::after(limit).govern(|| {
                while connection.await_until(0).is_err()
                    && !connection.socket.is_closed()
                    && interrupt::check().is_ok()
                {}
            });
            connection.awaited.is_empty() || connection.socket.is_closed()
        };
        if self.shielded {
            self.queued
                .insert(0, ("ROLLBACK TO reading".into(), Answer::Step));
        }
        if drained(self, net::DRAIN_WAIT) || !self.awaited.iter().any(running) {
            return;
        }
        self.awaited
            .iter_mut()
            .for_each(|answer| *answer = Answer::Ignored);
        let (key, endpoint) = (self.key, self.endpoint.clone());
        self.cancel = Some(Cancel::start(
            self.endpoint.config.connect_timeout,
            move || key.send(&endpoint),
        ));
        if !drained(self, CANCELLED_WAIT) && self.branch.is_none() {
            self.socket.close();
        }
    }

    /// The results of a script's statements that return rows.
    pub(crate) fn texts(&mut self, script: &str) -> Result<Vec<TextRows>> {
        self.exchange(|connection| {
            connection.set_shield(true);
            connection.release_queued()?;
            connection.request(script, Answer::Read)?;
            connection.await_until(1)?;
            let mut results: Vec<TextRows> = Vec::new();
            connection.read(|tag, body| {
                let text = |value: Option<&[u8]>| {
                    value.map(|bytes| String::from_utf8_lossy(bytes).into_owned())
                };
                match (tag, results.last_mut()) {
                    (b'D', Some(rows)) => rows.push(Values::new(body).map(text).collect()),
                    _ => results.push(Vec::new()),
                }
                Ok(Flow::Continue)
            })?;
            Ok(results)
        })
    }

    /// The names, types and modifiers of a query's columns. It also proves the text a single statement.
    pub(crate) fn result_columns(&mut self, query: &str) -> Result<Vec<(String, (u32, i32))>> {
        self.exchange(|connection| {
            connection.set_shield(true);
            connection.release_queued()?;
            put(&mut connection.socket, |out| {
                frontend::parse("", query, [], out)?;
                frontend::describe(b'S', "", out)?;
                frontend::sync(out);
                Ok(())
            })?;
            connection.awaited.push_back(Answer::Read);
            connection.await_until(1)?;
            let mut columns = Vec::new();
            connection.read(|_, body| {
                columns.extend(wire::fields(body).map(|field| {
                    (
                        String::from_utf8_lossy(field.name).into_owned(),
                        (field.type_oid, field.modifier),
                    )
                }));
                Ok(Flow::Continue)
            })?;
            Ok(columns)
        })
    }

    /// It goes with the next request.
    fn close_statement(&mut self, number: u64) {
        // The name is short and has no NUL, so the message can be formed.
        let _ = put(&mut self.socket, |out| {
            frontend::close(b'S', &format!("vdb{number}"), out)
        });
    }

    /// Adds a request that runs a statement for each row of parameters.
    fn request_runs<'v, P>(
        &mut self,
        text: &str,
        decoder: &RowDecoder,
        rows: impl Iterator<Item = P>,
        answer: Answer,
    ) -> Result<()>
    where
        P: Iterator<Item = (Value<'v>, &'v Type)> + Clone,
    {
        let known = self.statements.get(text);
        let mut name = String::new();
        if Statements::<u64>::keeps(text) {
            self.last_statement += 1;
            name = format!("vdb{}", known.unwrap_or(self.last_statement));
            self.statements
                .insert(text, known.unwrap_or(self.last_statement))
                .inspect(|&evicted| self.close_statement(evicted));
            self.in_use.push(text.to_owned());
        }
        put(&mut self.socket, |out| {
            if known.is_none() {
                frontend::parse(&name, text, [], out)?;
            }
            for (at, params) in rows.enumerate() {
                decoder.bind(&name, params, out)?;
                if at == 0 {
                    frontend::describe(b'P', "", out)?;
                }
                frontend::execute("", 0, out)?;
            }
            frontend::sync(out);
            Ok(())
        })?;
        self.awaited.push_back(answer);
        Ok(())
    }

    fn run_query(&mut self, sql: &Sql, types: &[Type], sink: &mut Sink<'_>) -> Result<()> {
        self.set_shield(!sql.locks);
        self.release_queued()?;
        let (decoder, mut batch) = (RowDecoder::new(types), Batch::new(types.len()));
        let params = sql.params.iter().map(|(value, ty)| (value.clone(), ty));
        self.request_runs(&sql.text, &decoder, std::iter::once(params), Answer::Read)?;
        self.await_until(1)?;
        let finished = self.read(|tag, body| {
            if tag == b'T' {
                return decoder.check(body).map(|()| Flow::Continue);
            }
            decoder.push(body, &mut batch)?;
            batch.finish_row(sink)
        })?;
        match finished {
            Some(_) => batch.flush(sink).map(drop),
            // Cancelling it would undo its locks.
            None if sql.locks => self.await_until(0),
            None => {
                self.abandon();
                Ok(())
            }
        }
    }

    fn run_each(
        &mut self,
        sql: &str,
        params: &Batch,
        types: &[Type],
        want: Want<'_>,
    ) -> Result<Effect> {
        self.set_shield(false);
        self.release_queued()?;
        let returned = if let Want::Rows(types) = want {
            types
        } else {
            &[]
        };
        let (decoder, mut rows) = (RowDecoder::new(returned), Batch::new(returned.len()));
        self.request_runs(
            sql,
            &decoder,
            (0..params.len()).map(|row| params.row(row).zip(types)),
            Answer::Write,
        )?;
        self.await_until(1)?;
        if want == Want::Nothing {
            return Ok(Effect::default());
        }
        let count = self.read(|tag, body| {
            match tag {
                b'T' => decoder.check(body)?,
                _ => decoder.push(body, &mut rows).map(|()| rows.end_row())?,
            }
            Ok(Flow::Continue)
        })?;
        Ok(Effect {
            count: count.unwrap_or(0) as usize,
            rows,
            each: Vec::new(),
        })
    }

    fn begin(&mut self, level: &str, branch: &Branch) {
        self.branch = Some(branch.clone());
        self.queue_step(format!("BEGIN ISOLATION LEVEL {level}"));
    }

    fn level(&self, isolation: Isolation) -> &'static str {
        match isolation {
            Isolation::ReadCommitted => "READ COMMITTED",
            // A serializable transaction that is not prepared could still fail at its commit.
            Isolation::Serializable if self.two_phase => "SERIALIZABLE",
            _ => "REPEATABLE READ",
        }
    }
}

impl Connection for PgConnection {
    fn dialect(&self) -> Arc<dyn Dialect> {
        self.dialect.clone()
    }

    fn reopen(&self) -> Result<Self> {
        Self::open(self.endpoint.clone())
    }

    fn health(&mut self) -> Health {
        while self.cancel.is_none() && self.socket.receive().is_ok_and(|more| more) {}
        if self.socket.is_closed() {
            Health::Closed
        } else {
            Health::Sound
        }
    }

    fn traffic(&self) -> Traffic {
        self.socket.traffic
    }

    fn catalog(&mut self, request: &ImportRequest<'_>) -> Result<Catalog> {
        crate::catalog::list(self, request)
    }

    fn describe(&mut self, wanted: &Table) -> Result<Described> {
        crate::catalog::describe(self, wanted)
    }

    fn queue(&mut self, command: String) {
        self.set_shield(false);
        self.queued.push((command, Answer::Counted));
    }

    fn step(&mut self, step: Step<'_>) {
        let name = self
            .branch
            .as_ref()
            .map_or(String::new(), |branch| string(&branch.0));
        match step {
            Step::EndRead | Step::Rollback { .. } => {
                self.queued.clear();
                self.shielded = false;
            }
            _ => self.set_shield(false),
        }
        match step {
            Step::Read(Isolation::ReadCommitted, branch) => {
                self.begin("REPEATABLE READ READ ONLY", branch)
            }
            Step::Read(isolation, branch) | Step::Write(isolation, branch) => {
                self.begin(self.level(isolation), branch)
            }
            Step::Upgrade => {}
            Step::Savepoint(id) => self.queue_step(format!("SAVEPOINT s{id}")),
            Step::Release(id) => self.queue_step(format!("RELEASE s{id}")),
            Step::RollbackTo(id) => {
                // In a failed transaction, only rolling back can succeed.
                self.queued
                    .iter_mut()
                    .for_each(|(_, answer)| *answer = Answer::Ignored);
                self.queue_step(format!("ROLLBACK TO s{id}; RELEASE s{id}"));
            }
            Step::Prepare if self.two_phase => self
                .queued
                .push((format!("PREPARE TRANSACTION {name}"), Answer::Commit)),
            Step::Prepare => self.queue_step("SET CONSTRAINTS ALL IMMEDIATE"),
            Step::Commit { prepared: true } if self.two_phase => self
                .queued
                .push((format!("COMMIT PREPARED {name}"), Answer::Commit)),
            Step::Commit { .. } => self.queued.push(("COMMIT".into(), Answer::Commit)),
            Step::EndRead if self.cancel.is_some() && !self.awaited.is_empty() => {
                self.cancel = None;
                self.socket.close();
            }
            Step::EndRead => self.queued.push(("ROLLBACK".into(), Answer::Ignored)),
            Step::Rollback { prepared } => {
                self.queue_step("ROLLBACK");
                if prepared && self.two_phase {
                    self.queued.push((
                        format!("ROLLBACK PREPARED {name}"),
                        Answer::RollbackPrepared,
                    ));
                }
            }
        }
        if matches!(
            step,
            Step::EndRead | Step::Commit { .. } | Step::Rollback { .. }
        ) {
            self.branch = None;
        }
    }

    fn send(&mut self) -> Result<()> {
        self.exchange(|connection| {
            connection.release_queued()?;
            connection.flush()
        })
    }

    fn settle(&mut self) -> Result<Vec<u64>> {
        self.send()?;
        self.settle_writes()?;
        Ok(std::mem::take(&mut self.counts))
    }

    fn settle_writes(&mut self) -> Result<()> {
        self.exchange(|connection| connection.await_until(0))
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
        self.two_phase
    }

    fn prepared(&mut self) -> Result<Vec<String>> {
        let results =
            self.texts("SELECT gid FROM pg_prepared_xacts WHERE database = current_database()")?;
        Ok(results.into_iter().flatten().flatten().flatten().collect())
    }

    fn finish(&mut self, branch: &Branch, commit: bool) -> Result<bool> {
        match self.texts(&format!(
            "{} PREPARED {}",
            if commit { "COMMIT" } else { "ROLLBACK" },
            string(&branch.0)
        )) {
            Err(error)
                if [SqlState::UNDEFINED_OBJECT, SqlState::WRONG_STATE].contains(&error.state) =>
            {
                Ok(false)
            }
            outcome => outcome.map(|_| true),
        }
    }
}

impl Drop for PgConnection {
    /// Says goodbye if that takes no waiting, so that the server logs no broken connection.
    fn drop(&mut self) {
        self.socket.output.extend(b"X\0\0\0\x04");
        let _ = Interrupt::new(|| true).govern(|| self.socket.flush());
    }
}
