//! Rewrites a rule, which speaks of one parent, into a query for all the parents of a level.
//!
//! `LATERAL` always gives the right rows, but PostgreSQL runs it once for each parent as soon as the
//! rule sorts, groups or has a `UNION`. So where the rule's form allows, the parents are added to its
//! `FROM` instead, and the planner sees an ordinary join.

use std::fmt::Write;
use std::ops::Range;

use crate::tokens::{Token, tokens};

/// Starts the names of the parents' columns in a joined query, where they must not hide a table's.
pub(crate) const PREFIX: &str = "inh.";
/// The parent's position among the parameters, from 1. It is the last column of each query.
const PARENT: &str = "\"inh#\"";

/// One query of a set operation, as positions in the tokens.
struct Branch {
    list_end: usize,
    from: Option<Range<usize>>,
    condition: Option<Range<usize>>,
    /// Where its `GROUP BY` list ends, or would.
    group_end: usize,
    grouped: bool,
    having: bool,
}

/// A rule in a form to which the parents can be joined.
struct Joinable {
    branches: Vec<Branch>,
    /// Where `LIMIT` and `OFFSET` start, or the end.
    end: usize,
    window: Range<usize>,
}

pub(crate) struct Rule<'a> {
    sql: &'a str,
    tokens: Vec<Token<'a>>,
    /// The names that follow `inh.`.
    pub(crate) reads: Vec<String>,
    /// Whether it uses `inh` as a whole.
    pub(crate) reads_all: bool,
    joinable: Option<Joinable>,
}

/// A column of `inh`: its name in the rule and its type.
pub(crate) type Input<'a> = (&'a str, &'a str);

impl<'a> Rule<'a> {
    pub(crate) fn new(sql: &'a str) -> Result<Self, &'static str> {
        let mut rule = Self {
            sql,
            tokens: tokens(sql)?,
            reads: Vec::new(),
            reads_all: false,
            joinable: None,
        };
        for at in 0..rule.tokens.len() {
            match rule.attribute_at(at + 2) {
                Some(name) if !rule.reads.contains(&name) => rule.reads.push(name),
                Some(_) => {}
                None => rule.reads_all |= rule.is_inh(at),
            }
        }
        rule.joinable = rule.clauses().filter(|_| !rule.reads_all);
        Ok(rule)
    }

    fn is(&self, at: usize, word: &str) -> bool {
        self.tokens.get(at).is_some_and(|token| token.is(word))
    }

    fn follows(&self, at: usize, words: &[&str]) -> bool {
        at > 0 && words.iter().any(|word| self.is(at - 1, word))
    }

    fn is_inh(&self, at: usize) -> bool {
        (self.is(at, "inh") || self.tokens[at].text == "\"inh\"") && !self.follows(at, &[".", "as"])
    }

    /// The name at this token, if `inh.` comes before it.
    fn attribute_at(&self, at: usize) -> Option<String> {
        let token = self.tokens.get(at)?;
        (at >= 2 && self.is(at - 1, ".") && self.is_inh(at - 2)).then(|| token.name())?
    }

    /// Finds the clauses, unless the rule has one that would mix the rows of different parents.
    fn clauses(&self) -> Option<Joinable> {
        if self.tokens.iter().any(|token| {
            ["over", "rollup", "cube", "grouping"]
                .iter()
                .any(|word| token.is(word))
        }) {
            return None;
        }
        let mut keywords: Vec<(usize, &str)> = Vec::new();
        for (at, token) in self
            .tokens
            .iter()
            .enumerate()
            .filter(|(_, token)| token.depth == 0)
        {
            const WORDS: &str = "select from where group having union intersect except order limit offset \
                                 fetch for into window right full";
            let Some(word) = WORDS.split(' ').find(|word| token.is(word)) else {
                continue;
            };
            let is_clause = match word {
                _ if self.follows(at, &[".", "as"]) => false,
                "from" => {
                    !(self.follows(at, &["distinct"]) && self.follows(at - 1, &["is", "not"]))
                }
                "group" | "order" => self.is(at + 1, "by"),
                "right" | "full" => !self.is(at + 1, "("),
                _ => true,
            };
            keywords.extend(is_clause.then_some((at, word)));
        }
        let first = keywords.first()?.0;
        if (0..first).any(|at| self.is_inh(at)) {
            return None;
        }
        // The parents' columns would shift the positions that ORDER BY and GROUP BY count.
        let top = || (0..self.tokens.len()).filter(|&at| self.tokens[at].depth == 0);
        let has_star = top()
            .any(|at| self.is(at, "*") && self.follows(at, &["select", "distinct", "all", ","]));
        let is_number = |at: usize| self.tokens[at].text.as_bytes()[0].is_ascii_digit();
        if has_star && top().any(|at| is_number(at) && self.follows(at, &["by", ","])) {
            return None;
        }

        let mut joinable = Joinable {
            branches: Vec::new(),
            end: self.tokens.len(),
            window: 0..usize::MAX,
        };
        let mut limit = usize::MAX;
        for (i, &(at, word)) in keywords.iter().enumerate() {
            let body = at + 1..keywords.get(i + 1).map_or(self.tokens.len(), |next| next.0);
            if word == "select" {
                if self.is(at + 1, "distinct") && self.is(at + 2, "on") {
                    return None;
                }
                let end = body.end;
                let branch = Branch {
                    list_end: end,
                    from: None,
                    condition: None,
                    group_end: end,
                    grouped: false,
                    having: false,
                };
                joinable.branches.push(branch);
                continue;
            }
            let branch = joinable.branches.last_mut()?;
            match word {
                "from" => (branch.group_end, branch.from) = (body.end, Some(body)),
                "where" => (branch.group_end, branch.condition) = (body.end, Some(body)),
                // An empty grouping set gives a row even where there is none.
                "group"
                    if !body
                        .clone()
                        .any(|at| self.is(at, ")") && self.follows(at, &["("])) =>
                {
                    (branch.group_end, branch.grouped) = (body.end, true);
                }
                "having" => branch.having = true,
                "order" => {}
                "union" | "intersect" | "except"
                    if self.is(body.end, "select") && !self.is(body.end - 1, ")") => {}
                "limit" | "offset" if body.len() == 1 => {
                    let count = self.tokens[body.start].text.parse().ok()?;
                    *(if word == "limit" {
                        &mut limit
                    } else {
                        &mut joinable.window.start
                    }) = count;
                    joinable.end = joinable.end.min(at);
                }
                _ => return None,
            }
        }
        joinable.window.end = limit.saturating_add(joinable.window.start);
        Some(joinable)
    }

    /// The rule with text put before some tokens, and its uses of `inh` given the prefix.
    fn edited(&self, end: usize, insertions: &[(usize, String)], prefix: &str) -> String {
        let mut sql = String::new();
        for at in 0..=end {
            insertions
                .iter()
                .filter(|(before, _)| *before == at)
                .for_each(|(_, text)| sql.push_str(text));
            if at < end {
                let token = &self.tokens[at];
                sql.push_str(
                    &self.sql[if at == 0 {
                        token.start
                    } else {
                        self.tokens[at - 1].end()
                    }..token.start],
                );
                sql.push_str(
                    &self
                        .attribute_at(at)
                        .map_or(token.text.to_owned(), |name| quoted(prefix, &name)),
                );
            }
        }
        sql
    }

    /// The query that suits any rule.
    pub(crate) fn lateral(&self, inputs: &[Input]) -> String {
        self.lateral_with(inputs, &[])
    }

    fn lateral_with(&self, inputs: &[Input], insertions: &[(usize, String)]) -> String {
        let rule = self.edited(self.tokens.len(), insertions, "");
        if inputs.is_empty() && !self.reads_all {
            return format!("SELECT rule.*, 1::bigint AS {PARENT} FROM ({rule}) rule");
        }
        format!(
            "SELECT rule.*, inh.{PARENT} FROM {}, LATERAL ({rule}) rule",
            parents(inputs, "")
        )
    }

    /// The rule as a join with its parents. PostgreSQL refuses it if the rule aggregates without
    /// `GROUP BY`: then ask again with `aggregates`, which gives no row for a parent that joins none.
    pub(crate) fn joined(&self, inputs: &[Input], aggregates: bool) -> Option<String> {
        let joinable = self.joinable.as_ref().filter(|_| !inputs.is_empty())?;
        if aggregates && self.without_rows(inputs).is_none() {
            return None;
        }
        let parents = parents(inputs, PREFIX);
        let keys = inputs
            .iter()
            .fold(format!("inh.{PARENT}"), |keys, (name, _)| {
                format!("{keys}, inh.{}", quoted(PREFIX, name))
            });
        let mut insertions = Vec::new();
        for branch in &joinable.branches {
            insertions.push((branch.list_end, format!(", inh.{PARENT}")));
            insertions.push(match &branch.from {
                Some(from) => (from.start, format!(" {parents} CROSS JOIN ")),
                None => (branch.list_end, format!(" FROM {parents} ")),
            });
            if branch.grouped || aggregates {
                insertions.push((
                    branch.group_end,
                    format!("{} {keys} ", if aggregates { " GROUP BY" } else { "," }),
                ));
            }
        }
        Some(self.edited(joinable.end, &insertions, PREFIX))
    }

    /// What an aggregating rule gives for parents that join no row. It reads no table.
    pub(crate) fn without_rows(&self, inputs: &[Input]) -> Option<String> {
        let joinable = self
            .joinable
            .as_ref()
            .filter(|joinable| joinable.end == self.tokens.len())?;
        let [
            Branch {
                condition,
                group_end,
                grouped: false,
                having: false,
                ..
            },
        ] = joinable.branches.as_slice()
        else {
            return None;
        };
        let insertions = match condition {
            Some(condition) => vec![
                (condition.start, " false AND (".to_owned()),
                (condition.end, ")".to_owned()),
            ],
            None => vec![(*group_end, " WHERE false ".to_owned())],
        };
        Some(self.lateral_with(inputs, &insertions))
    }

    /// The rows to keep of each parent's in a joined query, which leaves out `LIMIT` and `OFFSET`.
    pub(crate) fn window(&self) -> Range<usize> {
        self.joinable
            .as_ref()
            .map_or(0..usize::MAX, |joinable| joinable.window.clone())
    }
}

/// The table `inh`, from one text array for each input, or one of any values where there is none.
fn parents(inputs: &[Input], prefix: &str) -> String {
    let (mut columns, mut arrays, mut names) = (String::new(), Vec::new(), String::new());
    for (n, (name, type_name)) in (1..).zip(inputs) {
        write!(columns, "c{n}::{type_name} AS {}, ", quoted(prefix, name))
            .expect("writing to a string");
    }
    for n in 1..=inputs.len().max(1) {
        arrays.push(format!("pg_catalog.unnest(${n}::pg_catalog.text[])"));
        write!(names, "c{n}, ").expect("writing to a string");
    }
    format!(
        "(SELECT {columns}{PARENT} FROM ROWS FROM ({}) WITH ORDINALITY given({names}{PARENT})) inh",
        arrays.join(", ")
    )
}

fn quoted(prefix: &str, name: &str) -> String {
    format!("\"{prefix}{}\"", name.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    const INPUTS: &[Input] = &[("a", "integer")];

    fn joined(sql: &str) -> Option<String> {
        let joined = Rule::new(sql).unwrap().joined(INPUTS, false)?;
        Some(
            joined
                .replace(&parents(INPUTS, PREFIX), "P")
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" "),
        )
    }

    #[test]
    fn the_parents_join_each_branch() {
        assert_eq!(
            joined(
                "SELECT x FROM t WHERE a = INH.A UNION SELECT inh.a ORDER BY 1 LIMIT 2 OFFSET 1;"
            )
            .unwrap(),
            r#"SELECT x, inh."inh#" FROM P CROSS JOIN t WHERE a = INH."inh.a" UNION SELECT inh."inh.a", inh."inh#" FROM P ORDER BY 1"#
        );
        assert_eq!(
            Rule::new("SELECT inh.a LIMIT 2 OFFSET 1").unwrap().window(),
            1..3
        );
    }

    #[test]
    fn forms_that_would_mix_parents_are_not_joined() {
        for sql in [
            "SELECT rank() OVER (ORDER BY x) FROM t WHERE a = inh.a",
            "SELECT DISTINCT ON (x) x FROM t WHERE a = inh.a",
            "SELECT x FROM t RIGHT JOIN u ON t.a = inh.a",
            "SELECT x FROM t WHERE a = inh.a GROUP BY ROLLUP (x)",
            "SELECT * FROM t WHERE a = inh.a ORDER BY 2",
            "SELECT x FROM t LIMIT inh.a",
            "(SELECT inh.a) UNION SELECT 1",
            "SELECT 1 UNION (SELECT inh.a) UNION SELECT 2",
            "WITH w AS (SELECT inh.a) SELECT * FROM w",
        ] {
            assert_eq!(joined(sql), None, "{sql}");
        }
    }

    #[test]
    fn strings_and_comments_hide_nothing_and_read_nothing() {
        let rule = Rule::new(
            "SELECT 'inh.b', E'\\' inh.c', $q$ inh.d; $q$ /* /* inh.e */ ) */, inh.\"F\" -- inh.g",
        )
        .unwrap();
        assert_eq!(rule.reads, ["F"]);
        for sql in [
            "SELECT 1; SELECT 2",
            "SELECT 1) x, (SELECT 2",
            "SELECT 'a",
            "",
            "SELECT $1",
        ] {
            assert!(Rule::new(sql).is_err(), "{sql}");
        }
    }
}
