//! Preparing and running statements.

use postgres_protocol::message::frontend;
use vdb_model::{Batch, Flow, Result, Sink, Type, Value};
use vdb_source_sql::catalog::TextRows;
use vdb_source_sql::net::Statements;
use vdb_source_sql::{Effect, Sql, Want};

use super::{Answer, PgConnection};
use crate::codec::RowDecoder;
use crate::wire::{self, Values, put};

impl PgConnection {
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
    pub(super) fn close_statement(&mut self, number: u64) {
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

    pub(super) fn run_query(
        &mut self,
        sql: &Sql,
        types: &[Type],
        sink: &mut Sink<'_>,
    ) -> Result<()> {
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

    pub(super) fn run_each(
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
}
