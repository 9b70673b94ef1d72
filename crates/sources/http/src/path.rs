//! Paths into a reply: `items[0].price` in JSON, `//book/id[@type='isbn']` in XML.

use vdb_model::{Error, Result, SqlState};

pub(crate) struct Path {
    pub(crate) text: String,
    /// Whether it ends in `?`: the reply may lack it.
    pub(crate) optional: bool,
}

pub(crate) struct Step<'a> {
    /// Empty for the value that has been reached.
    pub(crate) name: &'a str,
    /// Whether it follows `//`.
    pub(crate) at_any_depth: bool,
    /// What stands in each pair of brackets.
    pub(crate) conditions: Vec<&'a str>,
}

impl Path {
    pub(crate) fn new(text: &str) -> Self {
        Self {
            text: text.trim().trim_end_matches('?').to_owned(),
            optional: text.trim().ends_with('?'),
        }
    }

    pub(crate) fn invalid(&self, why: &str) -> Error {
        Error::new(
            SqlState::INVALID_OPTION,
            format!("invalid path \"{}\": {why}", self.text),
        )
    }

    pub(crate) fn steps(&self, separator: char) -> Result<Vec<Step<'_>>> {
        let root = self
            .text
            .strip_prefix('$')
            .filter(|rest| rest.is_empty() || rest.starts_with([separator, '[']));
        let (mut steps, mut rest) = (Vec::new(), root.unwrap_or(&self.text));
        while !rest.is_empty() {
            let step = rest.trim_start_matches(separator);
            let (name, mut after) =
                step.split_at(step.find([separator, '[']).unwrap_or(step.len()));
            let mut conditions = Vec::new();
            while let Some(inside) = after.strip_prefix('[') {
                let condition;
                (condition, after) = inside
                    .split_once(']')
                    .ok_or_else(|| self.invalid("a [ is not closed"))?;
                conditions.push(condition.trim());
            }
            steps.push(Step {
                name: if name == "." { "" } else { name },
                at_any_depth: rest.len() - step.len() > 1,
                conditions,
            });
            rest = after;
        }
        Ok(steps)
    }
}
