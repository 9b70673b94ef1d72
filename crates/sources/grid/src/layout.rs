//! Where a table's headings are, and what its columns are called.

use vdb_model::{Error, Options, Result, SqlState, Type, Value};
use vdb_source_files::ColumnNames;

use crate::infer::is_typed;
use crate::reader::is_placeholder;
use crate::{FOOTER_ROWS, HEADER_ROWS, SKIP_ROWS, ambiguous};

/// How many rows [`Layout::find`] needs, after those that `skip_rows` skips.
pub const HEAD_ROWS: usize = 60;
/// The most rows that are taken for a title.
const TITLE_ROWS: usize = 30;
const MAX_FOOTER_ROWS: u64 = 1000;

/// A row that is not empty.
#[derive(Clone, Debug)]
pub struct Row {
    /// Its line, or its number in the sheet, from 1.
    pub number: u64,
    /// Whether an empty row comes before it.
    pub after_gap: bool,
    /// Its cells.
    pub cells: Vec<Value<'static>>,
}

impl Row {
    fn filled(&self) -> impl Iterator<Item = &Value<'static>> {
        self.cells.iter().filter(|cell| !cell.is_null())
    }

    fn count(&self) -> usize {
        self.filled().count()
    }

    fn is_words(&self) -> bool {
        !self.filled().any(is_typed)
    }

    fn is_labelled(&self) -> bool {
        let first = self.filled().next().and_then(Value::as_str);
        first.is_some_and(|label| label.ends_with(':'))
    }

    fn text(&self) -> String {
        self.filled()
            .map(heading)
            .collect::<Vec<_>>()
            .join(" ")
            .chars()
            .take(200)
            .collect()
    }
}

fn heading(cell: &Value<'_>) -> String {
    cell.to_text(&Type::Text)
        .unwrap_or_default()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

/// The top of a table.
pub struct Layout {
    /// The cells of the row of headings as written; empty where a column has none.
    headings: Vec<String>,
    names: Vec<String>,
    positional: bool,
    /// The index of the first row of data among the rows that were examined.
    pub first_data: usize,
    /// The rows above the headings.
    pub title: Vec<String>,
}

impl Layout {
    /// Finds the headings among the first rows that `skip_rows` leaves.
    pub fn find(head: &[Row], options: &Options) -> Result<Layout> {
        if head.is_empty() {
            return Err(Error::new(
                SqlState::BAD_FILE_FORMAT,
                "there are no rows, not even headings",
            )
            .with_hint("Export the data again."));
        }
        let header_rows = options.count(HEADER_ROWS.name)?.map(|rows| rows as usize);
        if header_rows == Some(0) {
            let names = (0..head[0].cells.len()).map(unnamed).collect();
            return Ok(Layout {
                headings: Vec::new(),
                names,
                positional: true,
                first_data: 0,
                title: Vec::new(),
            });
        }
        if header_rows.is_some_and(|rows| rows > TITLE_ROWS) {
            return Err(Error::new(
                SqlState::INVALID_PARAMETER,
                format!("header_rows is at most {TITLE_ROWS}"),
            ));
        }
        let at = if options.get(SKIP_ROWS.name).is_some() {
            0
        } else {
            check_title(head, find_headings(head))?
        };
        if header_rows.is_none() {
            check_headings(&head[at], &head[at + 1..])?;
        }
        let mut names = ColumnNames::default();
        let name = |(column, cell)| {
            let base = Some(heading(cell))
                .filter(|name| !name.is_empty())
                .unwrap_or_else(|| unnamed(column));
            names.take(&base)
        };
        Ok(Layout {
            names: head[at].cells.iter().enumerate().map(name).collect(),
            headings: head[at]
                .cells
                .iter()
                .map(|cell| cell.to_text(&Type::Text).unwrap_or_default().into_owned())
                .collect(),
            positional: false,
            first_data: (at + header_rows.unwrap_or(1)).min(head.len()),
            title: head[..at].iter().map(Row::text).collect(),
        })
    }

    /// The number of cells in the row of headings.
    #[inline]
    pub fn width(&self) -> usize {
        self.names.len()
    }

    pub(crate) fn has_heading(&self, column: usize) -> bool {
        self.positional || !self.headings[column].is_empty()
    }

    /// The number of cells up to the last heading.
    pub fn named_width(&self) -> usize {
        (0..self.width())
            .rfind(|&column| self.has_heading(column))
            .map_or(0, |last| last + 1)
    }

    /// The row of headings, which printed reports repeat on each page. Empty where a row of data
    /// could too easily be the same.
    pub fn repeated_headings(&self) -> &[String] {
        let named = self
            .headings
            .iter()
            .filter(|heading| !heading.is_empty())
            .count();
        if named > 1 {
            &self.headings[..self.named_width()]
        } else {
            &[]
        }
    }

    /// The names of the columns.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    pub(crate) fn name(&self, column: usize) -> String {
        self.names
            .get(column)
            .cloned()
            .unwrap_or_else(|| unnamed(column))
    }

    /// Where the column of this name is. Without headings, any other name means its own `position`.
    pub fn position(&self, name: &str, position: usize) -> Option<usize> {
        let name = name.to_lowercase();
        let numbered = || {
            name.strip_prefix("column_")?
                .parse::<usize>()
                .ok()?
                .checked_sub(1)
        };
        self.names()
            .position(|own| own.to_lowercase() == name)
            .or_else(numbered)
            .or(self.positional.then_some(position))
    }

    /// The table's comment, which keeps what stands above the headings.
    pub fn comment(&self) -> Option<String> {
        (!self.title.is_empty()).then(|| self.title.join("\n"))
    }
}

fn unnamed(column: usize) -> String {
    format!("column_{}", column + 1)
}

/// Titles are narrower than the table, or are set off from it by an empty row.
fn find_headings(head: &[Row]) -> usize {
    let mut counts: Vec<usize> = head.iter().map(Row::count).collect();
    counts.sort_unstable();
    // One row with stray cells must not make the headings look narrow.
    let widest = counts[counts.len() - 1 - usize::from(counts.len() > 4)];
    let mut at = head
        .iter()
        .take(TITLE_ROWS)
        .position(|row| 2 * row.count() > widest)
        .unwrap_or(0);
    for next in at + 1..head.len().min(TITLE_ROWS) {
        let (above, row) = (&head[at..next], &head[next]);
        if !row.is_words() {
            continue;
        }
        let wider = above.iter().all(|other| other.count() < row.count());
        let labelled = above.iter().all(Row::is_labelled);
        let group_names = next == at + 1 && wider && heads_typed_data(row, &head[next + 1..]);
        if labelled
            || group_names
            || (row.after_gap && wider && above.iter().all(|other| other.count() <= 2))
        {
            at = next;
        }
    }
    at
}

/// Refuses to take the top of a table for a title, because a later row has a note beside it.
fn check_title(head: &[Row], at: usize) -> Result<usize> {
    let (title, headings, data) = (&head[..at], &head[at], &head[at + 1..]);
    let width = title.iter().map(Row::count).max().unwrap_or(0);
    let goes_on = match data {
        [] => title.len() > 1 && title.iter().all(|row| row.count() > 1 && row.is_words()),
        _ => 2 * data.iter().filter(|row| row.count() <= width).count() > data.len(),
    };
    if goes_on && !title.iter().all(Row::is_labelled) && !heads_typed_data(headings, data) {
        return Err(ambiguous(
            format!(
                "the headings may be row {} (\"{}\") or row {} (\"{}\")",
                title[0].number,
                title[0].text(),
                headings.number,
                headings.text()
            ),
            "Set the option skip_rows to the number of rows above the headings.",
        ));
    }
    Ok(at)
}

/// The columns in which most cells are numbers or dates.
fn typed_columns(rows: &[Row]) -> Vec<usize> {
    let width = rows.iter().map(|row| row.cells.len()).max().unwrap_or(0);
    let mostly_typed = |&column: &usize| {
        let cells = || {
            rows.iter()
                .filter_map(|row| row.cells.get(column))
                .filter(|cell| !cell.is_null())
        };
        2 * cells().filter(|cell| is_typed(cell)).count() > cells().count()
    };
    (0..width).filter(mostly_typed).collect()
}

/// Whether `row` has words, and no values, above the columns of numbers and dates.
fn heads_typed_data(row: &Row, below: &[Row]) -> bool {
    let cells: Vec<_> = typed_columns(below)
        .into_iter()
        .filter_map(|column| row.cells.get(column).filter(|cell| !cell.is_null()))
        .collect();
    // A dash or n/a is a missing value in a row that has other data, and a unit in one that has none.
    let is_word = |cell: &&Value<'_>| {
        cell.as_str()
            .is_some_and(|text| !is_placeholder(text) || row.count() == cells.len())
    };
    !cells.iter().any(|cell| is_typed(cell)) && cells.iter().any(is_word)
}

/// Refuses to take data for headings, or headings for data.
fn check_headings(headings: &Row, data: &[Row]) -> Result<()> {
    let typed = typed_columns(data);
    let is_value = |&column: &usize| headings.cells.get(column).is_some_and(is_typed);
    if !typed.is_empty() && typed.iter().all(is_value) {
        return Err(ambiguous(
            format!(
                "row {} (\"{}\") may hold headings or data",
                headings.number,
                headings.text()
            ),
            "Set the option header_rows to '1' if it holds headings, or to '0' if there are none.",
        ));
    }
    match data {
        [second, rest @ ..]
            if rest.len() > 1
                && second.cells != headings.cells
                && heads_typed_data(second, rest) =>
        {
            Err(ambiguous(
                format!(
                    "row {} (\"{}\") may hold units, more headings or data",
                    second.number,
                    second.text()
                ),
                "Set the option header_rows to '2' to leave it out, or to '1' if it is data. If it holds the names, set skip_rows.",
            ))
        }
        _ => Ok(()),
    }
}

/// The number of rows to leave out at the end, if it is given.
pub fn footer_rows(options: &Options) -> Result<Option<usize>> {
    options.read(FOOTER_ROWS.name, "a number up to 1000", |text| {
        text.parse()
            .ok()
            .filter(|&rows| rows as u64 <= MAX_FOOTER_ROWS)
    })
}

/// Fails if a table's last row looks like a sum of the others, which would count them twice.
pub fn refuse_totals(last: &Row) -> Result<()> {
    const WORDS: [&str; 16] = [
        "total",
        "totals",
        "grand total",
        "sum",
        "summe",
        "gesamt",
        "totale",
        "totaal",
        "итого",
        "всего",
        "المجموع",
        "الإجمالي",
        "الاجمالي",
        "合计",
        "合計",
        "합계",
    ];
    let label = last
        .filled()
        .next()
        .map(heading)
        .unwrap_or_default()
        .to_lowercase();
    if WORDS.contains(&label.trim_end_matches([':', ' '])) && last.filled().any(is_typed) {
        return Err(ambiguous(
            format!("the last row (\"{}\") looks like totals", last.text()),
            "Set the option footer_rows to '1' to leave it out, or to '0' if it is data.",
        ));
    }
    Ok(())
}
