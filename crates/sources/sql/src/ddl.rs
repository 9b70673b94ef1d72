//! Reads constraints from a CREATE TABLE statement. SQLite lists checks nowhere else, and MariaDB
//! hides both checks and foreign keys in its information schema from accounts that may only read.

use vdb_model::{Action, Check, ForeignKey};

/// The pieces of a statement: words, quoted strings, parenthesised groups and single signs.
struct Tokens<'a> {
    rest: &'a str,
    /// Whether a backslash escapes the next character of a string.
    backslashes: bool,
}

impl Tokens<'_> {
    /// The length of the token, comment or space at the start of `text`, taking `(` on its own.
    fn simple_length(&self, text: &str) -> usize {
        let through = |end: &str, from: usize| {
            text[from..]
                .find(end)
                .map_or(text.len(), |at| from + at + end.len())
        };
        let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
        match text.chars().next() {
            Some(mark @ ('\'' | '"' | '`')) => {
                let mut chars = text.char_indices().skip(1).peekable();
                while let Some((at, c)) = chars.next() {
                    if c == '\\' && mark == '\'' && self.backslashes {
                        chars.next();
                    } else if c == mark && chars.next_if(|next| next.1 == mark).is_none() {
                        return at + 1;
                    }
                }
                text.len()
            }
            Some('[') => through("]", 1),
            _ if text.starts_with("--") && !self.backslashes => through("\n", 2),
            _ if text.starts_with("/*") => through("*/", 2),
            Some(c) if is_word(c) => text.find(|c| !is_word(c)).unwrap_or(text.len()),
            other => other.map_or(0, char::len_utf8),
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        while !self.rest.is_empty() {
            let (mut end, mut depth) = (0, 0);
            while end == 0 || (depth > 0 && end < self.rest.len()) {
                depth += i32::from(self.rest[end..].starts_with('('))
                    - i32::from(self.rest[end..].starts_with(')'));
                end += self.simple_length(&self.rest[end..]);
            }
            let (token, rest) = self.rest.split_at(end);
            self.rest = rest;
            if !(token.trim().is_empty() || token.starts_with("--") || token.starts_with("/*")) {
                return Some(token);
            }
        }
        None
    }
}

fn inside(group: &str) -> Option<&str> {
    group.strip_prefix('(')?.strip_suffix(')')
}

fn unquote(name: &str) -> String {
    match name.chars().next() {
        Some(mark @ ('\'' | '"' | '`')) => {
            let within = name[1..].strip_suffix(mark).unwrap_or(&name[1..]);
            within.replace(&format!("{mark}{mark}"), &mark.to_string())
        }
        _ => name.trim_matches(['[', ']']).to_owned(),
    }
}

/// The definitions in a CREATE TABLE statement.
pub struct Definitions<'a> {
    tokens: Vec<&'a str>,
}

impl<'a> Definitions<'a> {
    /// `backslashes` is true for MySQL's strings.
    pub fn parse(statement: &'a str, backslashes: bool) -> Self {
        let tokens = |rest| Tokens { rest, backslashes };
        let body = tokens(statement).find_map(inside).unwrap_or_default();
        Self {
            tokens: tokens(body).collect(),
        }
    }

    fn entries(&self) -> impl Iterator<Item = &[&'a str]> {
        self.tokens.split(|token| *token == ",")
    }

    /// Whether the statement has this keyword.
    pub fn mentions(&self, word: &str) -> bool {
        self.tokens
            .iter()
            .any(|token| token.eq_ignore_ascii_case(word))
    }

    /// The checks of the table and of its columns. One without a name takes its column's.
    pub fn checks(&self) -> Vec<Check> {
        let mut checks = Vec::new();
        for entry in self.entries() {
            for (at, pair) in entry.windows(2).enumerate() {
                let Some(expression) =
                    inside(pair[1]).filter(|_| pair[0].eq_ignore_ascii_case("CHECK"))
                else {
                    continue;
                };
                let name = match entry[..at] {
                    [.., word, name] if word.eq_ignore_ascii_case("CONSTRAINT") => unquote(name),
                    [column, ..] => unquote(column),
                    [] => format!("check_{}", checks.len() + 1),
                };
                checks.push(Check {
                    name,
                    expression: expression.trim().to_owned(),
                });
            }
        }
        checks
    }

    /// The foreign keys, as MySQL prints them.
    pub fn foreign_keys(&self) -> Vec<ForeignKey> {
        let names = |group| {
            let tokens = Tokens {
                rest: inside(group)?,
                backslashes: true,
            };
            Some(tokens.filter(|token| *token != ",").map(unquote).collect())
        };
        let key = |entry: &[&'a str]| {
            let [
                "CONSTRAINT",
                name,
                "FOREIGN",
                "KEY",
                columns,
                "REFERENCES",
                ref target @ ..,
            ] = *entry
            else {
                return None;
            };
            let (schema, table, parents, rules) = match *target {
                [schema, ".", table, parents, ref rules @ ..] => {
                    (Some(schema), table, parents, rules)
                }
                [table, parents, ref rules @ ..] => (None, table, parents, rules),
                _ => return None,
            };
            let action = |event: &str| {
                let rule = rules
                    .split(|word| *word == "ON")
                    .find(|rule| rule.first() == Some(&event));
                rule.map_or(Action::NoAction, |rule| {
                    Action::from_sql(&rule[1..].join(" "))
                })
            };
            Some(ForeignKey {
                name: unquote(name),
                columns: names(columns)?,
                parent_schema: schema.map(unquote),
                parent_table: unquote(table),
                parent_columns: names(parents)?,
                on_update: action("UPDATE"),
                on_delete: action("DELETE"),
            })
        };
        self.entries().filter_map(key).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constraints_are_found_among_strings_and_comments() {
        let statement = "CREATE TABLE `a(` (`n``` int COMMENT 'check (\\', no)' CHECK (n > ')'), /* CHECK (0) */
            CONSTRAINT `c` CHECK ((n < 9)),
            CONSTRAINT `f` FOREIGN KEY (`n```, `m`) REFERENCES `s`.`p` (`x`, `y`) ON DELETE SET NULL ON UPDATE CASCADE)";
        let definitions = Definitions::parse(statement, true);
        let checks: Vec<_> = definitions
            .checks()
            .into_iter()
            .map(|c| (c.name, c.expression))
            .collect();
        assert_eq!(
            checks,
            [
                ("n`".into(), "n > ')'".into()),
                ("c".into(), "(n < 9)".into())
            ]
        );
        let [key] = &definitions.foreign_keys()[..] else {
            panic!("one key");
        };
        assert_eq!(key.columns, ["n`", "m"]);
        assert_eq!(key.parent_schema.as_deref(), Some("s"));
        assert_eq!(
            (key.on_delete, key.on_update),
            (Action::SetNull, Action::Cascade)
        );
    }
}
