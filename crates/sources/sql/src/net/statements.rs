//! The prepared statements of a connection.

use std::collections::HashMap;

/// Servers limit their prepared statements, and keep the memory of each.
const MOST_STATEMENTS: usize = 64;
const LONGEST_TEXT: usize = 32 * 1024;

/// The most recently used statements, by their text.
pub struct Statements<T> {
    by_text: HashMap<String, (T, u64)>,
    clock: u64,
}

impl<T> Default for Statements<T> {
    fn default() -> Self {
        Self {
            by_text: HashMap::new(),
            clock: 0,
        }
    }
}

impl<T: Clone> Statements<T> {
    /// Whether a statement is worth keeping. A long one holds a list of keys, and never recurs.
    pub fn keeps(text: &str) -> bool {
        text.len() <= LONGEST_TEXT
    }

    pub fn get(&mut self, text: &str) -> Option<T> {
        let (statement, used) = self.by_text.get_mut(text)?;
        self.clock += 1;
        *used = self.clock;
        Some(statement.clone())
    }

    /// Gives the statement that has to make room.
    pub fn insert(&mut self, text: &str, statement: T) -> Option<T> {
        self.clock += 1;
        self.by_text
            .insert(text.to_owned(), (statement, self.clock));
        if self.by_text.len() <= MOST_STATEMENTS {
            return None;
        }
        let oldest = self.by_text.iter().min_by_key(|entry| entry.1.1)?.0.clone();
        self.remove(&oldest)
    }

    /// Forgets all of them, and gives them.
    pub fn take_all(&mut self) -> Vec<T> {
        self.by_text
            .drain()
            .map(|(_, (statement, _))| statement)
            .collect()
    }

    pub fn remove(&mut self, text: &str) -> Option<T> {
        Some(self.by_text.remove(text)?.0)
    }
}
