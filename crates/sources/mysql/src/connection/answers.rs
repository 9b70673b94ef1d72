//! Sending commands, reading their answers in order, and giving up on them.

use vdb_model::interrupt::{self, Interrupt};
use vdb_model::{Error, Result, SqlState};
use vdb_source_sql::net::{self, Cancel};

use super::{Answer, MySqlConnection};
use crate::errors::{BRANCH_ROLLED_BACK, ServerError, UNKNOWN_XID};
use crate::login::log_in;
use crate::wire::{COM_QUERY, COM_QUIT, Done, Event};

impl MySqlConnection {
    pub(super) fn request(&mut self, payload: &[u8], answer: Answer) -> Result<()> {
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

    pub(super) fn command(&mut self, code: u8, text: &str, answer: Answer) -> Result<()> {
        self.request(&[&[code], text.as_bytes()].concat(), answer)
    }

    /// Moves the queued commands to the output.
    pub(super) fn release_queued(&mut self) -> Result<()> {
        self.finish_cancel()?;
        for (command, answer) in std::mem::take(&mut self.queued) {
            if self.starting && answer == Answer::Counted {
                self.await_all()?;
            }
            self.command(COM_QUERY, &command, answer)?;
        }
        Ok(())
    }

    pub(super) fn finish_cancel(&mut self) -> Result<()> {
        if let Some(cancel) = &self.cancel {
            cancel.wait()?;
            self.await_all()?;
            self.cancel = None;
        }
        Ok(())
    }

    /// Takes note of how the oldest awaited command ended.
    pub(super) fn ended(
        &mut self,
        outcome: Result<Done, ServerError>,
    ) -> Result<Done, ServerError> {
        let answer = self.awaited.pop_front();
        let error = match (outcome, answer) {
            (Err(error), _) => error,
            (Ok(done), answer) => {
                match answer {
                    Some(Answer::Counted) => self.counts.push(done.rows),
                    Some(Answer::Unwanted) => self.close_statement(done.id as u32),
                    _ => {}
                }
                return Ok(done);
            }
        };
        if error.is_fatal() {
            self.wire.socket.close();
            return Err(error);
        }
        self.rolled_back |= self.in_transaction
            && (answer == Some(Answer::Step) || error.rolls_back(self.timeout_rolls_back));
        let gone = error.code == UNKNOWN_XID || BRANCH_ROLLED_BACK.contains(&error.code);
        match answer {
            Some(Answer::Ignored | Answer::Unwanted) => Ok(Done::default()),
            Some(Answer::Rollback) if gone => Ok(Done::default()),
            _ => Err(error),
        }
    }

    /// Reads the oldest awaited answer to its end, showing `visit` its columns and rows.
    pub(super) fn read(
        &mut self,
        mut visit: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Result<Done, ServerError>> {
        let preparing = matches!(
            self.awaited.front(),
            Some(Answer::Prepare | Answer::Unwanted)
        );
        loop {
            match self.wire.event(preparing)? {
                Event::Done(done) => return Ok(self.ended(Ok(done))),
                Event::Failed(error) => return Ok(self.ended(Err(error))),
                event => visit(event)?,
            }
        }
    }

    /// Reads answers until `left` are awaited.
    pub(super) fn await_until(&mut self, left: usize) -> Result<()> {
        self.wire.socket.send()?;
        while self.awaited.len() > left {
            let mut rows = 0u32;
            self.read(|_| {
                rows = rows.wrapping_add(1);
                if rows.is_multiple_of(256) {
                    interrupt::check()
                } else {
                    Ok(())
                }
            })??;
        }
        Ok(())
    }

    pub(super) fn await_all(&mut self) -> Result<()> {
        self.await_until(0)?;
        self.starting &= !self.queued.is_empty();
        Ok(())
    }

    /// Runs `work`. If that fails, the answers that it leaves unread are disposed of.
    pub(super) fn exchange<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        work(self).inspect_err(|error| {
            self.counts.clear();
            self.level = None;
            if error.state == SqlState::CONNECTION_FAILURE {
                self.wire.socket.close();
            } else if self.cancel.is_none() {
                self.abandon(error.state != SqlState::CANCELED);
            }
        })
    }

    /// Gives up the awaited answers. Short ones are read, and all of those to writes if `patient`.
    /// Otherwise the query is killed, or the whole connection where that loses nothing or where
    /// more writes would follow the one killed.
    pub(super) fn abandon(&mut self, patient: bool) {
        let reading = self.awaited.contains(&Answer::Read);
        for answer in self
            .awaited
            .iter_mut()
            .filter(|answer| **answer == Answer::Prepare)
        {
            *answer = Answer::Unwanted;
        }
        let limit = if patient && !reading {
            Interrupt::current()
        } else {
            Interrupt::after(net::DRAIN_WAIT)
        };
        limit.govern(|| {
            while self
                .await_until(0)
                .is_err_and(|error| error.state != SqlState::CONNECTION_FAILURE)
                && interrupt::check().is_ok()
            {}
        });
        let writing = |answer: &Answer| matches!(answer, Answer::Write | Answer::Counted);
        let running = |answer: &Answer| writing(answer) || *answer == Answer::Read;
        if self.wire.socket.is_closed() || !self.awaited.iter().any(running) {
            return;
        }
        let keep = self.in_transaction
            && self.awaited.iter().filter(|answer| writing(answer)).count() <= 1;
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
                .filter(|answer| running(answer))
                .for_each(|answer| *answer = Answer::Ignored);
            self.cancel = Some(cancel);
        } else {
            self.wire.socket.close();
        }
    }
}
