//! The thread on which a connection lives. A driver's calls block and cannot be interrupted, so the
//! caller waits for this thread instead, and can leave it to finish alone.

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::Duration;

use odbc_api::{Connection, ConnectionOptions, escape_attribute_value};
use vdb_model::interrupt::Interrupt;
use vdb_model::{Config, Error, Result, SqlState, thread};
use vdb_source_sql::net::closed;

use crate::product::Product;

/// The batches that a scan may run ahead by.
const QUEUE: usize = 2;

/// How long an interrupted job may go on before a new connection is the quicker way.
const GRACE: Duration = Duration::from_millis(20);

type Job = Box<dyn FnOnce(&Connection<'static>) + Send>;

/// A connection's thread. Dropping this ends the thread, which rolls back and disconnects.
pub struct Worker {
    jobs: Option<Sender<Job>>,
    /// Whether a job may still be running.
    interrupted: bool,
}

/// The connection string for a URL, whose host is a data source's name and whose parameters are attributes.
fn connection_string(config: &Config) -> Result<String> {
    let mut attributes: Vec<(String, String)> = config
        .location
        .host()
        .map(|name| ("DSN".into(), name))
        .into_iter()
        .collect();
    for (name, value) in config.location.0.query_pairs() {
        if ["pwd", "password"].contains(&&*name.to_ascii_lowercase())
            || name.contains(['=', ';', '{'])
        {
            return Err(Error::new(SqlState::INVALID_OPTION, format!("invalid URL parameter \"{name}\""))
                .with_hint("Give credentials as in odbc://user:password@name, or in the user mapping, where others cannot read them."));
        }
        attributes.push((name.into(), value.into()));
    }
    // A URL with credentials needs a host, which then names nothing.
    if attributes
        .iter()
        .any(|(name, _)| name.eq_ignore_ascii_case("driver"))
    {
        attributes.retain(|(name, _)| name != "DSN");
    }
    for (option, name) in [("user", "UID"), ("password", "PWD")] {
        attributes.extend(
            config
                .credentials
                .get(option)
                .map(|value| (name.into(), value.into())),
        );
    }
    let spell = |(name, value): &(String, String)| match value.starts_with('{')
        && !name.eq_ignore_ascii_case("driver")
    {
        true => format!("{name}={{{}}};", value.replace('}', "}}")),
        false => format!("{name}={};", escape_attribute_value(value)),
    };
    Ok(attributes.iter().map(spell).collect())
}

impl Worker {
    pub fn start(config: &Config) -> Result<Self> {
        let text = connection_string(config)?;
        let options = ConnectionOptions {
            login_timeout_sec: Some(config.connect_timeout.as_secs_f64().ceil() as u32),
            ..ConnectionOptions::default()
        };
        let (jobs, queue) = mpsc::channel::<Job>();
        let (report, outcome) = mpsc::channel();
        thread::spawn(move || {
            Interrupt::default().install();
            match odbc_api::environment()
                .and_then(|all| all.connect_with_connection_string(&text, options))
            {
                Ok(connection) => {
                    let _ = report.send(Ok(()));
                    queue.into_iter().for_each(|job| job(&connection));
                    // The connection is closed next, which undoes the transaction in any case.
                    let _ = connection.rollback();
                }
                Err(cause) => drop(report.send(Err(Product::Other.error(cause)))),
            }
        })?;
        thread::receive(&outcome)?.ok_or_else(closed)?.map_err(|error| {
            let hidden = config.credentials.get("password").filter(|password| !password.is_empty());
            let message = hidden.map_or(error.message.clone(), |password| error.message.replace(password, "***"));
            Error::new(SqlState::CANNOT_CONNECT, format!("could not connect: {message}"))
                .with_hint("Name a data source of /etc/odbc.ini, as in odbc://name, or a driver of /etc/odbcinst.ini, as in odbc://?Driver=name&Server=host.")
        })?;
        Ok(Self {
            jobs: Some(jobs),
            interrupted: false,
        })
    }

    pub fn is_closed(&self) -> bool {
        self.jobs.is_none()
    }

    /// Gives the connection up if a job that was interrupted goes on.
    pub fn close_if_busy(&mut self) {
        if std::mem::take(&mut self.interrupted)
            && Interrupt::after(GRACE)
                .govern(|| self.call(|_| Ok(())))
                .is_err()
        {
            self.close();
        }
    }

    pub fn close(&mut self) {
        self.jobs = None;
    }

    /// Starts a job that sends its results, then `None` or an error.
    pub fn stream<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&Connection<'static>, &SyncSender<Result<Option<T>>>) -> Result<()>
        + Send
        + 'static,
    ) -> Result<Receiver<Result<Option<T>>>> {
        let (results, receiver) = mpsc::sync_channel(QUEUE);
        let job = move |connection: &Connection<'static>| {
            let outcome = job(connection, &results).map_err(|error| match connection.is_dead() {
                Ok(true) => closed().with_detail(format!("The driver said: {error}")),
                _ => error,
            });
            // Nobody listens if the caller has stopped.
            let _ = results.send(outcome.map(|()| None));
        };
        self.jobs
            .as_ref()
            .ok_or_else(closed)?
            .send(Box::new(job))
            .map_err(|_| closed())?;
        Ok(receiver)
    }

    /// The next result of a job. After an interrupt the job goes on, and later ones wait for it.
    pub fn next<T>(&mut self, results: &Receiver<Result<Option<T>>>) -> Result<Option<T>> {
        let next = thread::receive(results).inspect_err(|_| self.interrupted = true)?;
        next.unwrap_or_else(|| Err(closed())).inspect_err(|error| {
            if error.state == SqlState::CONNECTION_FAILURE {
                self.close();
            }
        })
    }

    pub fn call<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&Connection<'static>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let results = self.stream(|connection, results| {
            job(connection).map(|result| drop(results.send(Ok(Some(result)))))
        })?;
        self.next(&results)?.ok_or_else(closed)
    }
}
