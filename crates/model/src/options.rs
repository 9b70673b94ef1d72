//! Options of servers, mappings, tables and columns, and the URL that names a source.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, SqlState};

/// What an option can be set on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Server,
    Mapping,
    Table,
    Column,
    Import,
}

/// What an option's value must be.
#[derive(Clone, Copy, Debug)]
pub enum OptionKind {
    Text,
    Bool,
    /// A whole number, zero or more.
    Count,
    /// A number of seconds.
    Seconds,
    Json,
    OneOf(&'static [&'static str]),
    /// A file on the server, so setting it needs `pg_read_server_files`.
    Path,
}

/// An option that a driver understands.
#[derive(Clone, Copy, Debug)]
pub struct OptionSpec {
    pub name: &'static str,
    pub scopes: &'static [Scope],
    pub kind: OptionKind,
}

impl OptionSpec {
    pub const fn new(name: &'static str, scopes: &'static [Scope], kind: OptionKind) -> Self {
        Self { name, scopes, kind }
    }
}

/// Option values by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Options(pub BTreeMap<String, String>);

impl Options {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.read(name, "true or false", |text| {
            match text.to_ascii_lowercase().as_str() {
                "true" | "on" | "yes" | "1" => Some(true),
                "false" | "off" | "no" | "0" => Some(false),
                _ => None,
            }
        })
    }

    pub fn count(&self, name: &str) -> Result<Option<u64>> {
        self.read(name, "a whole number", |text| text.parse().ok())
    }

    pub fn seconds(&self, name: &str) -> Result<Option<Duration>> {
        self.read(name, "a number of seconds, up to a million", |text| {
            Duration::try_from_secs_f64(text.parse().ok().filter(|&seconds| seconds <= 1e6)?).ok()
        })
    }

    /// Parses an option, if it is set. `expected` completes the hint "Give …".
    pub fn read<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(text) = self.get(name) else {
            return Ok(None);
        };
        parse(text).map(Some).ok_or_else(|| {
            let message = format!("invalid value \"{text}\" for option \"{name}\"");
            Error::new(SqlState::INVALID_PARAMETER, message).with_hint(format!("Give {expected}."))
        })
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Options {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let owned = |(name, value): (K, V)| (name.into(), value.into());
        Self(pairs.into_iter().map(owned).collect())
    }
}

/// A source's URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location(pub url::Url);

impl Location {
    /// The error does not repeat the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        url::Url::parse(text).map(Self).map_err(|cause| {
            Error::new(SqlState::INVALID_PARAMETER, format!("invalid URL: {cause}")).with_hint(
                "Write it as mysql://host:3306/database or xml:///absolute/path, \
                 and percent-encode any of / ? # % in a name or password.",
            )
        })
    }

    pub fn scheme(&self) -> &str {
        self.0.scheme()
    }

    /// The host, decoded, and without an IPv6 address's brackets.
    pub fn host(&self) -> Option<String> {
        let host = self.0.host_str()?.trim_matches(['[', ']']);
        (!host.is_empty()).then(|| Self::decode(host))
    }

    pub fn port(&self) -> Option<u16> {
        self.0.port()
    }

    /// The path without its leading slash, if there is one.
    pub fn database(&self) -> Option<String> {
        let name = self.0.path().trim_start_matches('/');
        (!name.is_empty()).then(|| Self::decode(name))
    }

    /// The file or folder that a file scheme names.
    pub fn path(&self) -> Result<PathBuf> {
        if self.host().is_some() || !self.0.path().starts_with('/') || self.0.fragment().is_some() {
            let message = format!("\"{}\" does not name an absolute path", self.0);
            return Err(
                Error::new(SqlState::INVALID_PARAMETER, message).with_hint(format!(
                    "Write three slashes, as in {}:///srv/data, and # as %23.",
                    self.scheme()
                )),
            );
        }
        Ok(Self::decode(self.0.path()).into())
    }

    /// Undoes percent-encoding.
    pub fn decode(part: &str) -> String {
        percent_decode_str(part).decode_utf8_lossy().into_owned()
    }
}
