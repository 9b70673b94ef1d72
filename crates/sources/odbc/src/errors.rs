//! A driver's errors, under PostgreSQL's SQLSTATEs.

use vdb_model::{Error, SqlState};

use crate::product::Product;

impl Product {
    /// PostgreSQL's SQLSTATE for an error that ODBC reports under a broader one.
    fn state(self, state: &str, code: i32, message: &str) -> Option<SqlState> {
        if self == Self::MySql
            && let Ok(code) = u16::try_from(code)
            && let Some(state) = vdb_source_mysql::error_state(code, state, message)
        {
            return Some(state);
        }
        // The message names the kind of constraint, and then the constraint in quotes.
        let is_check = || {
            message
                .split(['"', '\''])
                .next()
                .is_some_and(|kind| kind.contains("CHECK"))
        };
        Some(match (self, code) {
            (Self::SqlServer, 2601 | 2627) | (Self::Oracle, 1) => SqlState::UNIQUE_VIOLATION,
            (Self::SqlServer, 515) | (Self::Oracle, 1400 | 1407) => SqlState::NOT_NULL_VIOLATION,
            (Self::SqlServer, 547) if is_check() => SqlState::CHECK_VIOLATION,
            (Self::SqlServer, 547) | (Self::Oracle, 2291 | 2292) | (Self::Db2, -532..=-530) => {
                SqlState::FOREIGN_KEY_VIOLATION
            }
            (Self::Oracle, 2290) | (Self::Db2, -545) => SqlState::CHECK_VIOLATION,
            (Self::Oracle, 12899) => SqlState::STRING_TOO_LONG,
            (Self::SqlServer, 1205 | 1222)
            | (Self::Oracle, 54 | 60 | 30006)
            | (Self::Db2, -911)
            | (Self::Sqlite, 5) => SqlState::DEADLOCK,
            (Self::Oracle, 8177) => SqlState::SERIALIZATION_FAILURE,
            (Self::SqlServer, 229 | 230 | 262) | (Self::Oracle, 1031) => {
                SqlState::INSUFFICIENT_PRIVILEGE
            }
            (Self::MySql, 2006 | 2013)
            | (Self::Oracle, 28 | 2396 | 3113 | 3114 | 3135)
            | (Self::Db2, -30081) => SqlState::CONNECTION_FAILURE,
            (Self::Sqlite, _) => {
                let kinds = [
                    ("UNIQUE constraint", SqlState::UNIQUE_VIOLATION),
                    ("NOT NULL constraint", SqlState::NOT_NULL_VIOLATION),
                    ("FOREIGN KEY constraint", SqlState::FOREIGN_KEY_VIOLATION),
                    ("CHECK constraint", SqlState::CHECK_VIOLATION),
                    ("no such table", SqlState::UNDEFINED_TABLE),
                    ("no such column", SqlState::UNDEFINED_COLUMN),
                    ("has no column named", SqlState::UNDEFINED_COLUMN),
                ];
                kinds
                    .into_iter()
                    .find(|(words, _)| message.contains(words))?
                    .1
            }
            _ => match state {
                "42S02" | "S0002" | "42704" => SqlState::UNDEFINED_TABLE,
                "42S22" | "S0022" => SqlState::UNDEFINED_COLUMN,
                "55P03" | "57033" => SqlState::DEADLOCK,
                "HY008" | "HYT00" => SqlState::CANCELED,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_products_lock_timeout_is_one_state() {
        let timeouts = [
            (Product::SqlServer, "HYT00", 1222),
            (Product::Oracle, "HY000", 30006),
            (Product::Oracle, "HY000", 54),
            (Product::Db2, "57033", -913),
            (Product::Db2, "40001", -911),
        ];
        for (product, state, code) in timeouts {
            assert_eq!(product.state(state, code, ""), Some(SqlState::DEADLOCK));
        }
        assert_eq!(
            Product::Other.state("HYT00", 0, ""),
            Some(SqlState::CANCELED)
        );
    }

    #[test]
    fn an_error_has_the_state_that_postgresql_gives_its_cause() {
        let conflict = |kind, name| {
            format!("The INSERT statement conflicted with the {kind} constraint \"{name}\".")
        };
        let (key, check) = (
            conflict("FOREIGN KEY", "FK_CHECKOUT"),
            conflict("CHECK", "CK"),
        );
        let errors = [
            (Product::SqlServer, "23000", 547, &*key, b"23503"),
            (Product::SqlServer, "23000", 547, &*check, b"23514"),
            (Product::SqlServer, "42000", 230, "", b"42501"),
            (Product::Oracle, "HY000", 12899, "", b"22001"),
            (Product::Oracle, "HY000", 2396, "", b"08006"),
            (Product::Db2, "23504", -532, "", b"23503"),
            (Product::Db2, "08001", -30081, "", b"08006"),
            (Product::MySql, "HY000", 1020, "", b"40001"),
            (Product::MySql, "HY000", 2013, "", b"08006"),
        ];
        for (product, state, code, message, right) in errors {
            assert_eq!(product.state(state, code, message), Some(SqlState(*right)));
        }
    }
}
