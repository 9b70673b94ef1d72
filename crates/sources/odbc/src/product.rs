//! What differs between the databases behind ODBC drivers.

use std::time::Duration;

use vdb_model::{Error, Isolation, SqlState};

/// The database behind a driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    SqlServer,
    Oracle,
    Db2,
    MySql,
    Postgres,
    Sqlite,
    Other,
}

impl Product {
    /// From the name that the driver reports.
    pub fn named(name: &str) -> Self {
        let known = [
            ("microsoft sql server", Self::SqlServer),
            ("oracle", Self::Oracle),
            ("db2", Self::Db2),
            ("mysql", Self::MySql),
            ("mariadb", Self::MySql),
            ("postgresql", Self::Postgres),
            ("sqlite", Self::Sqlite),
        ];
        let name = name.to_ascii_lowercase();
        known
            .into_iter()
            .find(|(start, _)| name.starts_with(start))
            .map_or(Self::Other, |(_, product)| product)
    }

    /// The settings on which the dialect relies.
    pub fn set_up(self, lock_timeout: Duration) -> Vec<String> {
        let (millis, seconds) = (lock_timeout.as_millis(), lock_timeout.as_secs_f64().ceil());
        let limit = match self {
            Self::SqlServer => format!("SET LOCK_TIMEOUT {millis}"),
            Self::Db2 => format!("SET CURRENT LOCK TIMEOUT {seconds}"),
            Self::MySql => {
                format!("SET innodb_lock_wait_timeout = {seconds}, lock_wait_timeout = {seconds}")
            }
            Self::Postgres => format!("SET lock_timeout = {millis}"),
            Self::Sqlite | Self::Oracle | Self::Other => String::new(),
        };
        let fixed: &[&str] = match self {
            Self::SqlServer => &["SET ANSI_NULLS, ANSI_WARNINGS, QUOTED_IDENTIFIER ON"],
            Self::Oracle => &["ALTER SESSION SET NLS_NUMERIC_CHARACTERS = '.,'"],
            Self::MySql => {
                &["SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO', time_zone = '+00:00'"]
            }
            Self::Postgres => &["SET TimeZone = 'UTC'", "SET extra_float_digits = 3"],
            Self::Sqlite => &["PRAGMA foreign_keys = ON", "PRAGMA synchronous = EXTRA"],
            Self::Db2 | Self::Other => &[],
        };
        let limit = Some(limit).filter(|limit| !limit.is_empty() && !lock_timeout.is_zero());
        fixed.iter().map(ToString::to_string).chain(limit).collect()
    }

    /// The statement that starts a transaction at a level, once autocommit is off.
    pub fn begin(self, isolation: Isolation, writes: bool) -> Option<String> {
        let level = match (self, isolation) {
            (Self::Sqlite | Self::Db2 | Self::Other, _) => return None,
            (Self::Oracle, Isolation::ReadCommitted) if !writes => {
                return Some("SET TRANSACTION READ ONLY".into());
            }
            (Self::MySql | Self::Postgres, Isolation::ReadCommitted) if !writes => {
                "REPEATABLE READ"
            }
            (_, Isolation::ReadCommitted) => "READ COMMITTED",
            (Self::Postgres, _) => "REPEATABLE READ",
            // At their lower levels, these would let a write overlook a change since it read.
            _ => "SERIALIZABLE",
        };
        // SQL Server has no savepoints until its transaction has begun, which a table's use would do.
        let start = if self == Self::SqlServer {
            "; IF @@TRANCOUNT = 0 SELECT TOP 0 1 FROM sys.objects"
        } else {
            ""
        };
        Some(format!("SET TRANSACTION ISOLATION LEVEL {level}{start}"))
    }

    pub fn savepoint(self, id: u32) -> String {
        match self {
            Self::SqlServer => format!("SAVE TRANSACTION s{id}"),
            Self::Db2 => format!("SAVEPOINT s{id} ON ROLLBACK RETAIN CURSORS"),
            _ => format!("SAVEPOINT s{id}"),
        }
    }

    pub fn release(self, id: u32) -> Option<String> {
        (!matches!(self, Self::SqlServer | Self::Oracle))
            .then(|| format!("RELEASE SAVEPOINT s{id}"))
    }

    pub fn rollback_to(self, id: u32) -> String {
        match self {
            Self::SqlServer => format!("ROLLBACK TRANSACTION s{id}"),
            _ => format!("ROLLBACK TO SAVEPOINT s{id}"),
        }
    }

    /// The statement that checks deferred constraints.
    pub fn check_constraints(self) -> Option<&'static str> {
        matches!(self, Self::Postgres | Self::Oracle).then_some("SET CONSTRAINTS ALL IMMEDIATE")
    }

    /// The schema of a table that names none, where that is the same for all users.
    pub fn default_schema(self) -> Option<&'static str> {
        match self {
            Self::SqlServer => Some("dbo"),
            Self::Postgres => Some("public"),
            _ => None,
        }
    }

    /// The query for the user's own schema, for a product without a default one.
    pub fn current_schema(self) -> Option<&'static str> {
        match self {
            Self::Oracle => Some("SELECT SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') FROM dual"),
            Self::Db2 => Some("SELECT RTRIM(CURRENT SCHEMA) FROM SYSIBM.SYSDUMMY1"),
            _ => None,
        }
    }

    /// PostgreSQL's SQLSTATE for an error that ODBC reports under a broader one.
    fn state(self, state: &str, code: i32, message: &str) -> Option<SqlState> {
        Some(match (self, code) {
            (Self::MySql, 1062) | (Self::SqlServer, 2601 | 2627) | (Self::Oracle, 1) => {
                SqlState::UNIQUE_VIOLATION
            }
            (Self::MySql, 1048 | 1364) | (Self::SqlServer, 515) | (Self::Oracle, 1400 | 1407) => {
                SqlState::NOT_NULL_VIOLATION
            }
            (Self::SqlServer, 547) if message.contains("CHECK") => SqlState::CHECK_VIOLATION,
            (Self::MySql, 1451 | 1452) | (Self::SqlServer, 547) | (Self::Oracle, 2291 | 2292) => {
                SqlState::FOREIGN_KEY_VIOLATION
            }
            (Self::MySql, 3819 | 4025) | (Self::Oracle, 2290) | (Self::Db2, -545) => {
                SqlState::CHECK_VIOLATION
            }
            (Self::MySql, 1205 | 1213)
            | (Self::SqlServer, 1205 | 1222)
            | (Self::Oracle, 60 | 30006)
            | (Self::Sqlite, 5) => SqlState::DEADLOCK,
            (Self::Oracle, 8177) => SqlState::SERIALIZATION_FAILURE,
            (Self::MySql, 1142) | (Self::SqlServer, 229 | 262) | (Self::Oracle, 1031) => {
                SqlState::INSUFFICIENT_PRIVILEGE
            }
            (Self::MySql, 1927 | 2006 | 2013) => SqlState::CONNECTION_FAILURE,
            (Self::Sqlite, _) => {
                let kinds = [
                    ("UNIQUE constraint", SqlState::UNIQUE_VIOLATION),
                    ("NOT NULL constraint", SqlState::NOT_NULL_VIOLATION),
                    ("FOREIGN KEY constraint", SqlState::FOREIGN_KEY_VIOLATION),
                    ("CHECK constraint", SqlState::CHECK_VIOLATION),
                    ("no such table", SqlState::UNDEFINED_TABLE),
                ];
                kinds
                    .into_iter()
                    .find(|(words, _)| message.contains(words))?
                    .1
            }
            _ => match state {
                "42S02" | "S0002" | "42704" => SqlState::UNDEFINED_TABLE,
                "42S22" => SqlState::UNDEFINED_COLUMN,
                "55P03" => SqlState::DEADLOCK,
                "08S01" | "08003" | "57P01" => SqlState::CONNECTION_FAILURE,
                _ if state.starts_with(['0', 'H', 'I', 'S']) => return None,
                _ => SqlState::parse(state)?,
            },
        })
    }

    pub fn error(self, cause: odbc_api::Error) -> Error {
        match cause {
            odbc_api::Error::Diagnostics { record, .. } => {
                let (state, message) = (
                    record.state.as_str(),
                    odbc_api::handles::slice_to_cow_utf8(&record.message),
                );
                Error::new(
                    self.state(state, record.native_error, &message)
                        .unwrap_or(SqlState::SOURCE_ERROR),
                    message.trim(),
                )
                .with_detail(format!(
                    "The driver's state is {state}, and its error number {}.",
                    record.native_error
                ))
            }
            odbc_api::Error::TooLargeValueForBuffer { buffer_index, .. } => {
                let message = format!(
                    "a value in column {} of the result is longer than the driver declared",
                    buffer_index + 1
                );
                Error::new(SqlState::STRING_TOO_LONG, message)
            }
            other => Error::new(SqlState::SOURCE_ERROR, other.to_string()),
        }
    }
}
