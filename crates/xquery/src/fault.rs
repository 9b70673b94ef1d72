//! Static errors, and the mapping from offsets to lines and columns.

use vdb_xdm::{Error, Location};

use crate::syntax::ast::Offset;

/// An error found before evaluation.
#[derive(Debug)]
pub struct Fault {
    pub error: Error,
    pub at: Offset,
}

pub type Static<T> = Result<T, Fault>;

impl Fault {
    pub fn new(code: &str, message: impl Into<String>, at: Offset) -> Self {
        Self {
            error: Error::new(code, message),
            at,
        }
    }
}

/// The longest that a query and its modules may be together, in bytes.
const MAX_LENGTH: usize = 16 << 20;

/// The texts of a query's modules, numbered as if they lay end to end.
#[derive(Default)]
pub struct Sources {
    text: String,
    /// Where each module starts, and a library module's namespace.
    modules: Vec<(Offset, Option<String>)>,
    line_starts: Vec<Offset>,
}

impl Sources {
    /// Adds a module, and gives its text with line ends normalized and its first offset.
    pub fn add(&mut self, text: &str, namespace: Option<&str>) -> Static<(&str, Offset)> {
        let start = self.text.len();
        if start + text.len() > MAX_LENGTH {
            let message = format!("the query is longer than {} MB", MAX_LENGTH >> 20);
            return Err(Fault {
                error: Error::limit(message),
                at: 0,
            });
        }
        self.text
            .push_str(&text.replace("\r\n", "\n").replace('\r', "\n"));
        self.modules
            .push((start as Offset, namespace.map(Into::into)));
        self.line_starts.push(start as Offset);
        self.line_starts.extend(
            self.text[start..]
                .match_indices('\n')
                .map(|(at, _)| (start + at + 1) as Offset),
        );
        // An error at the very end of this module must not fall into the next one.
        self.text.push(' ');
        Ok((&self.text[start..self.text.len() - 1], start as Offset))
    }

    /// Says where `error` arose, unless it knows already.
    #[cold]
    pub fn locate(&self, mut error: Error, at: Offset) -> Error {
        let Some((start, namespace)) = self.modules.iter().rfind(|(start, _)| *start <= at) else {
            return error;
        };
        if error.location.is_none() {
            let lines_through =
                |offset: Offset| self.line_starts.partition_point(|&line| line <= offset);
            let line_start = self.line_starts[lines_through(at) - 1];
            let column = self.text[line_start as usize..at as usize].chars().count() + 1;
            let line = lines_through(at) - lines_through(*start) + 1;
            error.location = Some(Location {
                line: line as u32,
                column: column as u32,
            });
            error.module.clone_from(namespace);
        }
        error
    }
}
