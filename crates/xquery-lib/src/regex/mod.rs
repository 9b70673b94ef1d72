//! XPath's regular expressions, run by `fancy-regex`. Matching takes linear time unless a pattern
//! has back-references.

mod translate;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use vdb_xdm::{Error, Result, err, limits};

const CACHE_SIZE: usize = 32;
const MAX_BACKTRACKS: usize = 20_000_000;
const MAX_PROGRAM_BYTES: usize = 16 << 20;

/// What each group captured; the first is the whole match.
pub(crate) type Groups = [Option<Range<usize>>];

pub(crate) struct Regex {
    source: (String, String, bool),
    engine: fancy_regex::Regex,
    /// For each group, the group that encloses it.
    pub parents: Vec<usize>,
    pub matches_empty: bool,
}

thread_local! {
    /// The latest is last.
    static CACHE: RefCell<Vec<Rc<Regex>>> = const { RefCell::new(Vec::new()) };
}

impl Regex {
    /// The pattern, made ready for `subject`.
    pub fn compile(pattern: &str, flags: &str, subject: &str) -> Result<Rc<Self>> {
        // No line starts after a final newline. Saying so needs the slower, backtracking engine.
        let final_newline = flags.contains('m') && subject.ends_with('\n');
        CACHE.with_borrow_mut(|cache| {
            let is_wanted = |regex: &&Rc<Self>| {
                (&*regex.source.0, &*regex.source.1, regex.source.2)
                    == (pattern, flags, final_newline)
            };
            if let Some(regex) = cache.iter().rev().find(is_wanted) {
                return Ok(regex.clone());
            }
            let (translated, parents) = translate::translate(pattern, flags, final_newline)?;
            let engine = fancy_regex::RegexBuilder::new(&translated)
                .backtrack_limit(MAX_BACKTRACKS)
                .delegate_size_limit(MAX_PROGRAM_BYTES)
                .build()
                .map_err(|_| {
                    err!(
                        XPDY0130,
                        "the pattern \"{pattern}\" is too large or too deeply nested"
                    )
                })?;
            let matches_empty = engine.is_match("").map_err(gave_up)?;
            let source = (pattern.to_owned(), flags.to_owned(), final_newline);
            let regex = Rc::new(Self {
                source,
                engine,
                parents,
                matches_empty,
            });
            if cache.len() == CACHE_SIZE {
                cache.remove(0);
            }
            cache.push(regex.clone());
            Ok(regex)
        })
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        self.engine.is_match(text).map_err(gave_up)
    }

    /// Visits each match. Without `needs_groups`, which is faster, only the first group is given.
    pub fn for_each_match(
        &self,
        text: &str,
        needs_groups: bool,
        visit: &mut dyn FnMut(Range<usize>, &Groups) -> Result<()>,
    ) -> Result<()> {
        if !needs_groups {
            return self.engine.find_iter(text).try_for_each(|found| {
                limits::tick()?;
                let whole = found.map_err(gave_up)?.range();
                visit(whole.clone(), &[Some(whole)])
            });
        }
        self.engine.captures_iter(text).try_for_each(|found| {
            limits::tick()?;
            let found = found.map_err(gave_up)?;
            let groups: Vec<_> = found.iter().map(|group| Some(group?.range())).collect();
            visit(groups[0].clone().unwrap_or_default(), &groups)
        })
    }
}

fn gave_up(_: fancy_regex::Error) -> Error {
    Error::limit("a regular expression backtracks too much; avoid back-references in it")
}
