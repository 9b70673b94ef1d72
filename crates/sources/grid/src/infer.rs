//! Finding each column's type and spelling from all of its cells.

use vdb_model::{Column, Options, Result, Type, Value};

use crate::dates::{Order, iso_date, parse_moment};
use crate::numbers::{is_code, parse_number};
use crate::reader::{Style, is_placeholder, parse_bool, unknown_century, unknown_order};
use crate::{DATE_ORDER, DECIMAL_MARK, INFER_TYPES, Layout, ambiguous};

/// The narrowest type of the cells so far, under one spelling.
#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    #[default]
    Empty,
    Bool,
    Whole,
    Number,
    Date,
    Timestamp,
    Zoned,
    Time,
    Interval,
    Text,
}

impl Kind {
    fn of(value: &Value<'_>) -> Kind {
        match value {
            Value::Null => Kind::Empty,
            Value::Bool(_) => Kind::Bool,
            Value::Int(_) | Value::Decimal(_, 0) => Kind::Whole,
            Value::Date(_) => Kind::Date,
            Value::Timestamp(_) => Kind::Timestamp,
            Value::Time(_) => Kind::Time,
            Value::Interval(_) => Kind::Interval,
            _ => Kind::Number,
        }
    }

    fn widen(self, other: Kind) -> Kind {
        match (self, other) {
            (Kind::Empty, kind) | (kind, Kind::Empty) => kind,
            _ if self == other => self,
            (Kind::Whole | Kind::Number, Kind::Whole | Kind::Number) => Kind::Number,
            (Kind::Date | Kind::Timestamp, Kind::Date | Kind::Timestamp) => Kind::Timestamp,
            (Kind::Time | Kind::Interval, Kind::Time | Kind::Interval) => Kind::Interval,
            _ => Kind::Text,
        }
    }

    fn is_number(self) -> bool {
        matches!(self, Kind::Whole | Kind::Number)
    }

    fn ty(self) -> Type {
        match self {
            Kind::Empty | Kind::Text => Type::Text,
            Kind::Bool => Type::Bool,
            Kind::Whole => Type::Int8,
            Kind::Number => Type::Numeric(None),
            Kind::Date => Type::Date,
            Kind::Timestamp => Type::Timestamp,
            Kind::Zoned => Type::TimestampTz,
            Kind::Time => Type::Time,
            Kind::Interval => Type::Interval,
        }
    }
}

/// The two spellings tried: each pairs a decimal mark with a date order only to share the code,
/// as a column holds numbers or dates and never both.
const SPELLINGS: [(char, Order, &str); 2] = [
    ('.', Order::MonthFirst, "mdy"),
    (',', Order::DayFirst, "dmy"),
];

#[derive(Clone, Default)]
struct Evidence {
    kinds: [Kind; 2],
    filled: bool,
    /// A cell that the two spellings read differently.
    two_ways: Option<String>,
    short_year: Option<String>,
}

impl Evidence {
    fn observe(&mut self, cell: &Value<'_>) {
        self.filled |= !cell.is_null();
        if self.kinds == [Kind::Text; 2] {
            return;
        }
        let seen = match cell {
            Value::Text(text) => self.read(text.trim()),
            typed => [Kind::of(typed); 2],
        };
        self.kinds = [self.kinds[0].widen(seen[0]), self.kinds[1].widen(seen[1])];
    }

    fn read(&mut self, text: &str) -> [Kind; 2] {
        match Value::parse_decimal(text.as_bytes()) {
            _ if text.starts_with(['0', '+', '-']) || text.ends_with('.') => {}
            Some(Value::Decimal(_, 0)) => return [Kind::Whole; 2],
            // Three digits after a point may be thousands.
            Some(Value::Decimal(_, scale)) if scale != 3 => return [Kind::Number, Kind::Text],
            _ if iso_date(text.as_bytes()).is_some() => return [Kind::Date; 2],
            _ => {}
        }
        let open = |way: usize| self.kinds[way] != Kind::Text;
        let may_be_number = self
            .kinds
            .iter()
            .any(|kind| kind.is_number() || *kind == Kind::Empty);
        let numbers = [0, 1].map(|way| {
            (may_be_number && open(way))
                .then(|| parse_number(text, SPELLINGS[way].0))
                .flatten()
        });
        let readings = if numbers.iter().any(Option::is_some) {
            numbers.map(|number| {
                number
                    .filter(|_| !is_code(text))
                    .map(|number| (Kind::of(&number), number))
            })
        } else {
            [0, 1].map(|way| {
                let spelling = parse_moment(text, SPELLINGS[way].1, 2000)?;
                if spelling.short_year {
                    self.short_year.get_or_insert_with(|| text.to_owned());
                }
                Some((
                    if spelling.zoned {
                        Kind::Zoned
                    } else {
                        Kind::of(&spelling.value)
                    },
                    spelling.value,
                ))
            })
        };
        match &readings {
            [Some(a), Some(b)] if a.1 != b.1 => {
                _ = self.two_ways.get_or_insert_with(|| text.to_owned())
            }
            [None, None] if is_placeholder(text) => return [Kind::Empty; 2],
            [None, None] if parse_bool(text).is_some() => return [Kind::Bool; 2],
            _ => {}
        }
        readings.map(|reading| reading.map_or(Kind::Text, |(kind, _)| kind))
    }

    fn is_number(&self) -> bool {
        self.kinds.iter().any(|kind| kind.is_number())
    }

    /// The spelling, if only one fits.
    fn proves(&self) -> Option<usize> {
        match self.kinds.map(|kind| kind == Kind::Text) {
            [false, true] => Some(0),
            [true, false] => Some(1),
            _ => None,
        }
    }
}

/// Whether a cell is a number, a date or a truth value, however it is spelled.
pub(crate) fn is_typed(cell: &Value<'_>) -> bool {
    let mut evidence = Evidence::default();
    evidence.observe(cell);
    evidence
        .kinds
        .iter()
        .any(|kind| !matches!(kind, Kind::Empty | Kind::Text))
}

/// What a table's cells show about its columns.
#[derive(Clone, Default)]
pub struct Inference(Vec<Evidence>);

impl Inference {
    /// Whether the cells of this column can still change its type.
    #[inline]
    pub fn is_open(&self, column: usize) -> bool {
        self.0
            .get(column)
            .is_none_or(|evidence| evidence.kinds != [Kind::Text; 2])
    }

    /// Takes a cell into account.
    pub fn observe(&mut self, column: usize, cell: &Value<'_>) {
        if self.0.len() <= column {
            self.0.resize_with(column + 1, Evidence::default);
        }
        self.0[column].observe(cell);
    }

    /// Adds what later rows showed.
    pub fn merge(&mut self, later: Inference) {
        self.0
            .resize_with(self.0.len().max(later.0.len()), Evidence::default);
        for (own, later) in self.0.iter_mut().zip(later.0) {
            own.kinds = [0, 1].map(|way| own.kinds[way].widen(later.kinds[way]));
            own.filled |= later.filled;
            own.two_ways = own.two_ways.take().or(later.two_ways);
            own.short_year = own.short_year.take().or(later.short_year);
        }
    }

    /// The spelling on which the columns of numbers, or those of dates, agree.
    fn consensus(&self, numbers: bool) -> Option<usize> {
        let mut proofs = self
            .0
            .iter()
            .filter(|evidence| evidence.is_number() == numbers)
            .filter_map(Evidence::proves);
        let first = proofs.next()?;
        proofs.all(|way| way == first).then_some(first)
    }

    /// The table's columns. `expect_commas` tells that the file comes from where 1.234 is a thousand.
    pub fn columns(
        mut self,
        layout: &Layout,
        options: &Options,
        expect_commas: bool,
    ) -> Result<Vec<Column>> {
        let style = Style::of(options)?;
        let infer = options.flag(INFER_TYPES.name)?.unwrap_or(true);
        self.0
            .resize_with(self.0.len().max(layout.width()), Evidence::default);
        let mut columns = Vec::new();
        for (at, evidence) in self.0.iter().enumerate().filter(|&(at, evidence)| {
            evidence.filled || at < layout.width() && layout.has_heading(at)
        }) {
            let mut column = Column::new(layout.name(at), Type::Text);
            if infer {
                self.settle(evidence, style, expect_commas, &mut column)
                    .map_err(|error| error.at(format_args!("column \"{}\"", layout.name(at))))?;
            }
            columns.push(column);
        }
        Ok(columns)
    }

    fn settle(
        &self,
        evidence: &Evidence,
        style: Style,
        expect_commas: bool,
        column: &mut Column,
    ) -> Result<()> {
        if evidence.kinds == [Kind::Text; 2] {
            return Ok(());
        }
        let numbers = evidence.is_number();
        let given = SPELLINGS.iter().position(|&(mark, order, _)| {
            if numbers {
                style.mark == Some(mark)
            } else {
                style.order == Some(order)
            }
        });
        let way = evidence
            .proves()
            .or(given)
            .or_else(|| self.consensus(numbers));
        match (way, &evidence.two_ways) {
            (None, Some(text)) if !numbers => return Err(unknown_order(text)),
            (None, Some(text)) if expect_commas || text.contains(',') => {
                return Err(ambiguous(
                    format!("\"{text}\" may have a decimal mark or a thousands separator"),
                    "Set the option decimal_mark to '.' or ','.",
                ));
            }
            _ => {}
        }
        if let (Some(text), None) = (&evidence.short_year, style.first_year) {
            return Err(unknown_century(text));
        }
        column.ty = evidence.kinds[way.unwrap_or(0)].ty();
        match way
            .filter(|&way| Some(way) != given)
            .map(|way| SPELLINGS[way])
        {
            Some((mark, ..)) if numbers && mark != style.mark.unwrap_or('.') => {
                column.options.set(DECIMAL_MARK.name, mark)
            }
            Some((.., order))
                if matches!(column.ty, Type::Date | Type::Timestamp | Type::TimestampTz) =>
            {
                column.options.set(DATE_ORDER.name, order)
            }
            _ => {}
        }
        Ok(())
    }
}
