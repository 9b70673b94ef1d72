//! Preparing and running statements.

use vdb_model::{Batch, Flow, Result, Sink, Type};
use vdb_source_sql::catalog::TextRows;
use vdb_source_sql::net::{Statements, garbled};
use vdb_source_sql::{Effect, Sql, Want};

use super::{Answer, MySqlConnection};
use crate::codec::{self, RowDecoder};
use crate::errors::{DUPLICATE_KEY, ServerError, TOO_MANY_STATEMENTS};
use crate::wire::{
    COM_QUERY, COM_STMT_BULK_EXECUTE, COM_STMT_CLOSE, COM_STMT_EXECUTE, COM_STMT_PREPARE, Event,
    Fields,
};

/// MariaDB's name for the statement that was prepared last.
const LAST_PREPARED: u32 = u32::MAX;
/// A request in bulk is cut after about this size.
const BULK_BYTES: usize = 512 * 1024;
/// Says that a request in bulk starts with its parameters' types.
const BULK_WITH_TYPES: u16 = 128;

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

impl MySqlConnection {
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

    /// Runs `work`, which starts by preparing a statement. The server's limit on statements is
    /// shared by all of its clients, so if that is reached, those kept here make room.
    pub(super) fn preparing<T>(
        &mut self,
        mut work: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        match self.exchange(&mut work) {
            Err(error) if error.state == TOO_MANY_STATEMENTS => {
                for id in self.statements.take_all() {
                    self.close_statement(id);
                }
                self.exchange(work)
            }
            outcome => outcome,
        }
    }

    /// It has no answer, and goes with the next request.
    pub(super) fn close_statement(&mut self, id: u32) {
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

    pub(super) fn run_query(
        &mut self,
        sql: &Sql,
        types: &[Type],
        sink: &mut Sink<'_>,
    ) -> Result<()> {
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

    pub(super) fn run_each(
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
}
