//! Errors, named by their W3C codes.

use std::any::Any;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use crate::{QName, Sequence, ns};

/// The result of any operation on the data model.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Makes an [`Error`] from a W3C code and a format string: `err!(FOAR0001, "division by zero")`.
#[macro_export]
macro_rules! err {
    ($code:ident, $($message:tt)*) => {
        $crate::Error::new(stringify!($code), format!($($message)*))
    };
}

/// A place in a query, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub line: u32,
    pub column: u32,
}

/// A static, type or dynamic error. It is one pointer wide, so that results stay small.
#[derive(Clone, Debug)]
pub struct Error(Box<ErrorData>);

/// The parts of an [`Error`].
#[derive(Clone, Debug)]
pub struct ErrorData {
    pub code: QName,
    pub message: String,
    /// The third argument of `fn:error`.
    pub value: Sequence,
    pub location: Option<Location>,
    /// The library module that `location` refers to.
    pub module: Option<String>,
    /// Set for cancellation and exhausted limits, which `try` must not catch.
    pub fatal: bool,
    /// The host's own error, carried through unchanged.
    pub cause: Option<Rc<dyn Any>>,
}

impl Error {
    /// An error whose code is in the W3C error namespace.
    #[cold]
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self::named(QName::new(ns::ERR, "err", code), message)
    }

    /// An error with any code.
    #[cold]
    pub fn named(code: QName, message: impl Into<String>) -> Self {
        Self(Box::new(ErrorData {
            code,
            message: message.into(),
            value: Sequence::empty(),
            location: None,
            module: None,
            fatal: false,
            cause: None,
        }))
    }

    /// An exhausted limit of size, depth or memory (`XPDY0130`), which a query cannot catch.
    #[cold]
    pub fn limit(message: impl Into<String>) -> Self {
        Self::new("XPDY0130", message).into_fatal()
    }

    /// The same error, which a query cannot catch.
    pub fn into_fatal(mut self) -> Self {
        self.fatal = true;
        self
    }

    /// Whether this is the W3C error `code`.
    pub fn is(&self, code: &str) -> bool {
        self.code.is(ns::ERR, code)
    }

    /// The same error under another W3C code. A fatal error keeps its own.
    pub fn recode(mut self, code: &str) -> Self {
        if !self.fatal {
            self.code = QName::new(ns::ERR, "err", code);
        }
        self
    }
}

impl Deref for Error {
    type Target = ErrorData;

    fn deref(&self) -> &ErrorData {
        &self.0
    }
}

impl DerefMut for Error {
    fn deref_mut(&mut self) -> &mut ErrorData {
        &mut self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)?;
        match self.location {
            Some(Location { line, column }) => write!(f, " (line {line}, column {column})"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}
