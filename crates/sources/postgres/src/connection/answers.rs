//! Sending requests, reading their answers in order, and giving up on them.

use std::time::Duration;

use postgres_protocol::message::frontend;
use vdb_model::interrupt::{self, Interrupt};
use vdb_model::write::TWO_PHASE_OPTION;
use vdb_model::{Error, Flow, Result, SqlState};
use vdb_source_sql::net::{self, Cancel};

use super::{Answer, PgConnection};
use crate::wire::{self, ServerError, put};

/// How long the answer to a cancelled statement is waited for, before that is left to the next call.
const CANCELLED_WAIT: Duration = Duration::from_millis(15);

impl PgConnection {
    pub(super) fn request(&mut self, script: &str, answer: Answer) -> Result<()> {
        put(&mut self.socket, |out| frontend::query(script, out))?;
        self.awaited.push_back(answer);
        Ok(())
    }

    /// Moves the queued commands to the output. Steps in a row share a request.
    pub(super) fn release_queued(&mut self) -> Result<()> {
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

    pub(super) fn queue_step(&mut self, command: impl Into<String>) {
        self.queued.push((command.into(), Answer::Step));
    }

    pub(super) fn set_shield(&mut self, wanted: bool) {
        let wanted = wanted && self.branch.is_some();
        if std::mem::replace(&mut self.shielded, wanted) != wanted {
            self.queue_step(if wanted {
                "SAVEPOINT reading"
            } else {
                "RELEASE reading"
            });
        }
    }

    /// Reads the oldest awaited answer, showing `visit` its descriptions and rows. Gives the rows
    /// that it counted, or `None` if `visit` stopped first.
    #[inline]
    pub(super) fn read(
        &mut self,
        mut visit: impl FnMut(u8, &[u8]) -> Result<Flow>,
    ) -> Result<Option<u64>> {
        loop {
            match wire::next(&mut self.socket)? {
                (tag @ (b'D' | b'T'), body) if visit(tag, body)? == Flow::Stop => return Ok(None),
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
            // Such as a trigger's NOTIFY or temporary table.
            (Some(error), Some(Answer::Commit))
                if self.two_phase && error.state == SqlState::NOT_SUPPORTED =>
            {
                return Err(error.with_hint(format!(
                    "Set the server option {TWO_PHASE_OPTION} 'off', to commit there without preparing."
                )));
            }
            (None, _) | (_, Some(Answer::Ignored)) => {}
            (Some(error), _) => return Err(error),
        }
        if self.awaited.is_empty() {
            self.in_use.clear();
        }
        Ok(rows)
    }

    /// Reads answers until `left` are awaited.
    pub(super) fn await_until(&mut self, left: usize) -> Result<()> {
        self.socket.send()?;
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
    pub(super) fn exchange<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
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
    pub(super) fn abandon(&mut self) {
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
}
