//! A connection through a driver.

use std::sync::Arc;

use odbc_api::Cursor;
use vdb_model::{
    Batch, Catalog, Config, Error, Flow, ImportRequest, Result, Sink, SqlState, Table, Traffic,
    Type,
};
use vdb_source_sql::catalog::{self, Described};
use vdb_source_sql::{Connection, Dialect, Effect, Health, Sql, Step, Want};

use crate::catalog::Reader;
use crate::dialect::OdbcDialect;
use crate::product::Product;
use crate::values;
use crate::worker::Worker;

enum Command {
    Counted(String),
    Step(String),
    Begin,
    End { commit: bool },
}

impl Command {
    /// Gives the rows that a counted command returned or changed.
    fn run(self, connection: &odbc_api::Connection<'_>) -> Result<Option<u64>, odbc_api::Error> {
        match self {
            Self::Counted(sql) => {
                let mut statement = connection.preallocate()?;
                if let Some(mut cursor) = statement.execute(&sql, ())? {
                    let mut rows = 0;
                    while cursor.next_row()?.is_some() {
                        rows += 1;
                    }
                    return Ok(Some(rows));
                }
                return Ok(Some(statement.row_count()?.unwrap_or(0) as u64));
            }
            Self::Step(sql) => drop(connection.execute(&sql, (), None)?),
            Self::Begin => connection.set_autocommit(false)?,
            Self::End { commit } => {
                if commit {
                    connection.commit()
                } else {
                    connection.rollback()
                }?;
                connection.set_autocommit(true)?;
            }
        }
        Ok(None)
    }
}

/// A connection to an ODBC data source.
pub struct OdbcConnection {
    worker: Worker,
    config: Config,
    product: Product,
    dialect: Arc<OdbcDialect>,
    queued: Vec<Command>,
    counts: Vec<u64>,
    in_transaction: bool,
    rolled_back: bool,
    traffic: Traffic,
}

impl OdbcConnection {
    pub fn open(config: &Config) -> Result<Self> {
        let mut worker = Worker::start(config)?;
        let (product, quote) = worker.call(|connection| {
            let facts = connection
                .database_management_system_name()
                .and_then(|name| Ok((Product::named(&name), connection.identifier_quote_char()?)));
            facts.map_err(|cause| Product::Other.error(cause))
        })?;
        let mut connection = Self {
            worker,
            config: config.clone(),
            product,
            dialect: Arc::new(OdbcDialect {
                product,
                quote: quote.unwrap_or('"'),
            }),
            queued: product
                .set_up(config.lock_timeout)
                .into_iter()
                .map(Command::Step)
                .collect(),
            counts: Vec::new(),
            in_transaction: false,
            rolled_back: false,
            traffic: Traffic::default(),
        };
        connection.send()?;
        Ok(connection)
    }

    /// Takes note of an error after which the source may have rolled the whole transaction back.
    fn noted<T>(&mut self, outcome: Result<T>) -> Result<T> {
        let undone =
            |error: &Error| error.state.0.starts_with(b"40") && self.product != Product::Postgres;
        self.rolled_back |= outcome.as_ref().is_err_and(undone);
        outcome
    }

    fn read_catalog<T: Send + 'static>(
        &mut self,
        schema: Option<&str>,
        read: impl FnOnce(Reader<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.send()?;
        self.traffic.round_trips += 1;
        let (product, schema) = (self.product, schema.map(String::from));
        self.worker.call(move |connection| {
            read(Reader {
                connection,
                product,
                schema,
            })
        })
    }
}

impl Connection for OdbcConnection {
    fn dialect(&self) -> Arc<dyn Dialect> {
        self.dialect.clone()
    }

    fn reopen(&self) -> Result<Self> {
        Self::open(&self.config)
    }

    fn health(&mut self) -> Health {
        if !self.in_transaction {
            self.worker.close_if_busy();
        }
        match (self.worker.is_closed(), self.rolled_back) {
            (true, _) => Health::Closed,
            (false, true) => Health::RolledBack,
            (false, false) => Health::Sound,
        }
    }

    fn traffic(&self) -> Traffic {
        self.traffic
    }

    fn catalog(&mut self, request: &ImportRequest<'_>) -> Result<Catalog> {
        let mut found = Catalog::default();
        let names = self.read_catalog(request.schema, |reader| reader.names())?;
        for name in names
            .iter()
            .filter(|name| catalog::is_wanted(request, name))
        {
            let wanted = Table::new(name, Vec::new());
            let table = self.read_catalog(request.schema, move |reader| {
                reader
                    .table(&wanted.name, true)?
                    .ok_or_else(|| catalog::missing_table(&wanted))
            });
            catalog::add(&mut found, name, table.map(|described| described.table))?;
        }
        Ok(found)
    }

    fn describe(&mut self, wanted: &Table) -> Result<Described> {
        let table = wanted.clone();
        self.read_catalog(wanted.schema.as_deref(), move |reader| {
            if let Some(query) = catalog::native_query(&table) {
                return reader.query(&query);
            }
            let mut described = reader
                .table(&table.name, false)?
                .ok_or_else(|| catalog::missing_table(&table))?;
            reader.check_engine(&mut described.table)?;
            Ok(described)
        })
    }

    fn queue(&mut self, command: String) {
        self.queued.push(Command::Counted(command));
    }

    fn step(&mut self, step: Step<'_>) {
        let product = self.product;
        let statement = match step {
            Step::Read(isolation, _) | Step::Write(isolation, _) => {
                (self.in_transaction, self.rolled_back) = (true, false);
                self.queued.push(Command::Begin);
                product.begin(isolation, matches!(step, Step::Write(..)))
            }
            Step::Upgrade => None,
            Step::Savepoint(id) => Some(product.savepoint(id)),
            Step::Release(id) => product.release(id),
            Step::RollbackTo(id) => {
                self.queued.push(Command::Step(product.rollback_to(id)));
                product.release(id)
            }
            Step::Prepare => product.check_constraints().map(String::from),
            Step::Commit { .. } => {
                self.in_transaction = false;
                self.queued.push(Command::End { commit: true });
                None
            }
            Step::EndRead | Step::Rollback { .. } => {
                self.in_transaction = false;
                // Closing the connection rolls back too, once the driver returns.
                self.worker.close_if_busy();
                self.queued.clear();
                self.queued
                    .extend((!self.worker.is_closed()).then_some(Command::End { commit: false }));
                None
            }
        };
        self.queued.extend(statement.map(Command::Step));
    }

    fn send(&mut self) -> Result<()> {
        let (commands, product) = (std::mem::take(&mut self.queued), self.product);
        if commands.is_empty() {
            return Ok(());
        }
        self.traffic.round_trips += commands.len() as u64;
        let ends = commands
            .iter()
            .any(|command| matches!(command, Command::End { .. }));
        let counts = self.worker.call(move |connection| {
            let counts = commands
                .into_iter()
                .filter_map(|command| command.run(connection).transpose());
            counts
                .collect::<Result<Vec<_>, _>>()
                .map_err(|cause| product.error(cause))
        });
        // After a transaction that would not end, the connection's state is unknown.
        if ends && counts.is_err() {
            self.worker.close();
        }
        let counts = self.noted(counts).inspect_err(|_| self.counts.clear())?;
        self.counts.extend(counts);
        Ok(())
    }

    fn settle(&mut self) -> Result<Vec<u64>> {
        self.send()?;
        Ok(std::mem::take(&mut self.counts))
    }

    fn query(&mut self, sql: &Sql, types: &[Type], sink: &mut Sink<'_>) -> Result<()> {
        self.send()?;
        self.traffic.round_trips += 1;
        let (text, types, product) = (sql.text.clone(), types.to_vec(), self.product);
        let batches = self.worker.stream(move |connection, batches| {
            let cursor = connection
                .execute(&text, (), None)
                .map_err(|cause| product.error(cause))?;
            let sink = &mut |batch: &mut Batch| {
                Ok(batches
                    .send(Ok(Some(batch.take())))
                    .map_or(Flow::Stop, |()| Flow::Continue))
            };
            values::fetch(
                cursor.ok_or_else(|| Error::internal("the query gave no result"))?,
                &types,
                product,
                sink,
            )
        })?;
        loop {
            let next = self.worker.next(&batches);
            let Some(mut batch) = self.noted(next)? else {
                return Ok(());
            };
            self.traffic.bytes += batch.bytes() as u64;
            if batch.flush(sink)? == Flow::Stop {
                return Ok(());
            }
        }
    }

    fn execute(
        &mut self,
        sql: &str,
        params: &Batch,
        types: &[Type],
        want: Want<'_>,
    ) -> Result<Effect> {
        self.send()?;
        self.traffic.round_trips += params.len() as u64;
        let (sql, params, types, product) =
            (sql.to_owned(), params.clone(), types.to_vec(), self.product);
        let skip_conflicts = want
            == Want::Each {
                skip_conflicts: true,
            };
        let effect = self.worker.call(move |connection| {
            let failed = |cause| product.error(cause);
            let (mut statement, mut effect) =
                (connection.prepare(&sql).map_err(failed)?, Effect::default());
            for row in 0..params.len() {
                let values: Vec<_> = params
                    .row(row)
                    .zip(&types)
                    .map(|(value, ty)| values::parameter(&value, ty))
                    .collect();
                match statement.execute(&values[..]).map(drop).map_err(failed) {
                    Err(error) if skip_conflicts && error.state == SqlState::UNIQUE_VIOLATION => {
                        effect.each.push(None)
                    }
                    outcome => {
                        outcome?;
                        effect.count += statement.row_count().map_err(failed)?.unwrap_or(0);
                        effect.each.push(Some(0));
                    }
                }
            }
            Ok(effect)
        });
        let effect = self.noted(effect)?;
        Ok(if skip_conflicts {
            effect
        } else {
            Effect {
                each: Vec::new(),
                ..effect
            }
        })
    }

    fn has_one_writer(&self) -> bool {
        self.product == Product::Sqlite
    }
}
