//! Writes the engine's selects and changes as SQL.
//!
//! Values go in as quoted literals: PostgreSQL then gives each the type of the column that it meets,
//! and can send it on to that column's source.

use vdb_model::query;
use vdb_xdm::arithmetic::Operator;
use vdb_xdm::{Atomic, AtomicType, Comparison, Duration};
use vdb_xquery::relational::{
    Aggregate, Alias, Cell, Condition, Field, Function, RowChange, Scalar, Select,
};

use crate::api::common_schema::catalog::{Column, Relation};
use crate::api::common_schema::xs_type::XsType;
use crate::pg::text::{quote_identifier, quote_literal};

/// The database's operator of the same name. It differs from XQuery's for NaN, which it puts in order.
pub fn comparison(operator: Comparison) -> query::Comparison {
    match operator {
        Comparison::Eq => query::Comparison::Eq,
        Comparison::Ne => query::Comparison::Ne,
        Comparison::Lt => query::Comparison::Lt,
        Comparison::Le => query::Comparison::Le,
        Comparison::Gt => query::Comparison::Gt,
        Comparison::Ge => query::Comparison::Ge,
    }
}

/// A value in the input syntax of the PostgreSQL type that corresponds to its own.
pub fn input_text(value: &Atomic) -> String {
    match value {
        Atomic::Binary(bytes, _) => format!(
            "\\x{}",
            Atomic::Binary(bytes.clone(), AtomicType::HexBinary)
        ),
        Atomic::Duration(duration, _) => {
            let (days, nanos) = (
                duration.nanos() / Duration::DAY,
                duration.nanos() % Duration::DAY,
            );
            let (sign, seconds, fraction) = (
                if nanos < 0 { '-' } else { '+' },
                nanos.abs() / Duration::SECOND,
                nanos.abs() % Duration::SECOND,
            );
            format!(
                "{:+} months {days:+} days {sign}{seconds}.{fraction:09} seconds",
                duration.months()
            )
        }
        Atomic::DateTime(moment, _) if moment.year < 0 => format!("{} BC", &value.to_str()[1..]),
        _ => value.to_string(),
    }
}

fn literal(value: Option<&Atomic>) -> String {
    value.map_or("NULL".into(), |value| quote_literal(&input_text(value)))
}

fn constant(value: &Atomic) -> String {
    match value {
        Atomic::Double(_) => literal(Some(value)) + "::float8",
        Atomic::Float(_) => literal(Some(value)) + "::float4",
        Atomic::Boolean(_) => value.to_string(),
        _ if value.is_numeric() => value.to_string(),
        _ => literal(Some(value)),
    }
}

/// Whether PostgreSQL's value for this type can be spelled without its help.
pub fn is_read_directly(kind: AtomicType) -> bool {
    !matches!(
        kind,
        AtomicType::Float | AtomicType::Double | AtomicType::Duration | AtomicType::Base64Binary
    )
}

fn list<T>(
    items: impl IntoIterator<Item = T>,
    separator: &str,
    write: impl FnMut(T) -> String,
) -> String {
    items
        .into_iter()
        .map(write)
        .collect::<Vec<_>>()
        .join(separator)
}

fn clause(keyword: &str, body: &str) -> String {
    if body.is_empty() {
        String::new()
    } else {
        format!(" {keyword} {body}")
    }
}

/// Writes one select.
pub struct Writer<'a> {
    pub tables: &'a [Relation],
    pub select: &'a Select,
}

impl Writer<'_> {
    pub fn statement(&self) -> String {
        let Select {
            tables,
            conditions,
            group_by,
            order_by,
            then_by,
            offset,
            limit,
            outputs,
        } = self.select;
        let from = list(tables, ", ", |alias| {
            format!(
                "{} {}",
                self.tables[alias.table].sql_name(),
                self.alias(*alias)
            )
        });
        let sort_keys = order_by.iter().map(|key| {
            // The default is left unsaid, as only it can use an index.
            let nulls = match (
                key.nulls_first == key.descending || !self.may_be_null(&key.value),
                key.nulls_first,
            ) {
                (true, _) => "",
                (false, true) => " NULLS FIRST",
                (false, false) => " NULLS LAST",
            };
            format!(
                "{}{}{nulls}",
                self.ordered(&key.value),
                if key.descending { " DESC" } else { "" }
            )
        });
        let key_columns = then_by.iter().map(|&field| {
            self.field(field)
                + if self.column(field).is_text() {
                    " COLLATE \"C\""
                } else {
                    ""
                }
        });
        [
            format!(
                "SELECT {} FROM {from}",
                list(outputs, ", ", |(value, kind)| self.output(value, *kind))
            ),
            clause(
                "WHERE",
                &list(conditions, " AND ", |condition| self.condition(condition)),
            ),
            clause(
                "GROUP BY",
                &list(group_by, ", ", |value| self.scalar(value)),
            ),
            clause(
                "ORDER BY",
                &list(sort_keys.chain(key_columns), ", ", String::from),
            ),
            clause("LIMIT", &list(*limit, "", |limit| limit.to_string())),
            clause(
                "OFFSET",
                &list((*offset > 0).then_some(offset), "", ToString::to_string),
            ),
        ]
        .concat()
    }

    fn alias(&self, alias: Alias) -> String {
        let position = self.select.tables.iter().position(|known| *known == alias);
        format!("t{}", position.unwrap_or(0) + 1)
    }

    fn column(&self, field: Field) -> &Column {
        &self.tables[field.alias.table].columns[field.column]
    }

    fn field(&self, field: Field) -> String {
        format!(
            "{}.{}",
            self.alias(field.alias),
            quote_identifier(&self.column(field).name)
        )
    }

    fn may_be_null(&self, value: &Scalar) -> bool {
        !matches!(value, Scalar::Field(field) if self.column(*field).not_null)
    }

    fn output(&self, value: &Scalar, kind: AtomicType) -> String {
        match (kind, value) {
            _ if is_read_directly(kind) => self.scalar(value),
            (AtomicType::Float | AtomicType::Double, _) => {
                XsType::Double.lexical(&self.scalar(value))
            }
            (AtomicType::Duration, _) => XsType::Duration.lexical(&self.scalar(value)),
            _ => XsType::Base64Binary.lexical(&self.scalar(value)),
        }
    }

    /// A value whose `=` is XQuery's.
    fn scalar(&self, value: &Scalar) -> String {
        match value {
            Scalar::Field(field) => match self.column(*field) {
                column if column.xs_type() != XsType::String => self.field(*field),
                column if column.has_own_collation => {
                    format!("{}::text COLLATE \"C\"", self.field(*field))
                }
                column if matches!(column.base_type.as_str(), "text" | "varchar") => {
                    self.field(*field)
                }
                _ => self.field(*field) + "::text",
            },
            Scalar::Constant(value) => constant(value),
            Scalar::Arithmetic(Operator::Modulo, left, right) => {
                format!("({} % {})", self.scalar(left), self.scalar(right))
            }
            Scalar::Arithmetic(Operator::IntegerDivide, left, right) => {
                format!("div({}, {})", self.scalar(left), self.scalar(right))
            }
            Scalar::Arithmetic(operator, left, right) => {
                // XQuery's integers do not overflow.
                let is_unbounded = |value: &Scalar| match value {
                    Scalar::Field(field) => self.column(*field).xs_type() == XsType::Decimal,
                    other => {
                        matches!(other, Scalar::Arithmetic(operator, ..) if *operator != Operator::Modulo)
                    }
                };
                let (left_text, symbol) = (self.scalar(left), Operator::symbol(*operator));
                let left = if is_unbounded(left) || is_unbounded(right) {
                    left_text
                } else {
                    format!("({left_text})::numeric")
                };
                format!("({left} {symbol} {})", self.scalar(right))
            }
            Scalar::Double(value) => format!("({})::float8", self.scalar(value)),
            Scalar::Call(function, arguments) => self.call(*function, arguments),
            Scalar::If(parts) => {
                let (condition, then, otherwise) = &**parts;
                format!(
                    "CASE WHEN {} THEN {} ELSE {} END",
                    self.condition(condition),
                    self.scalar(then),
                    self.scalar(otherwise)
                )
            }
            Scalar::Count => "count(*)".into(),
            Scalar::Aggregate(Aggregate::Count, value) => match **value {
                Scalar::Field(field) => format!("count({})", self.field(field)),
                _ => format!("count({})", self.scalar(value)),
            },
            Scalar::Aggregate(Aggregate::Sum, value) => format!("sum({})", self.scalar(value)),
            Scalar::Aggregate(Aggregate::Min, value) => format!("min({})", self.ordered(value)),
            Scalar::Aggregate(Aggregate::Max, value) => format!("max({})", self.ordered(value)),
        }
    }

    fn call(&self, function: Function, arguments: &[Scalar]) -> String {
        // A constant is a string here, and needs a type to be joined to a number.
        let text = |value: &Scalar| match value {
            Scalar::Field(field)
                if self.column(*field).xs_type() != XsType::String && !self.may_be_null(value) =>
            {
                self.field(*field) + "::text"
            }
            Scalar::Field(_) if !self.may_be_null(value) => self.scalar(value),
            Scalar::Constant(_) => self.scalar(value) + "::text",
            _ => format!("coalesce(({})::text, '')", self.scalar(value)),
        };
        let part = |unit| format!("extract({unit} FROM {})", self.scalar(&arguments[0]));
        match function {
            Function::Concat => format!("({})", list(arguments, " || ", text)),
            Function::Length => format!("length({})", text(&arguments[0])),
            Function::Substring => {
                format!(
                    "substr({}, {})",
                    text(&arguments[0]),
                    list(&arguments[1..], ", ", |number| self.scalar(number))
                )
            }
            Function::Year => part("year"),
            Function::Month => part("month"),
            Function::Day => part("day"),
        }
    }

    /// A value whose `<` is XQuery's.
    fn ordered(&self, value: &Scalar) -> String {
        let needs_collation = match value {
            Scalar::Field(field) => {
                self.column(*field).xs_type() == XsType::String
                    && !self.column(*field).has_own_collation
            }
            other => matches!(other, Scalar::Call(Function::Substring, _)),
        };
        self.scalar(value)
            + if needs_collation {
                " COLLATE \"C\""
            } else {
                ""
            }
    }

    /// A key of type `uuid` or `char` as it is, where that compares with `values` as its text does. Only so can an index find it.
    fn equated(&self, value: &Scalar, values: &[Atomic]) -> String {
        let is_uuid = |text: &str| {
            let fits = |(at, c): (usize, char)| {
                if [8, 13, 18, 23].contains(&at) {
                    c == '-'
                } else {
                    matches!(c, '0'..='9' | 'a'..='f')
                }
            };
            text.len() == 36 && text.char_indices().all(fits)
        };
        let all = |test: &dyn Fn(&str) -> bool| {
            values
                .iter()
                .all(|value| value.as_text().is_some_and(|text| test(text)))
        };
        match value {
            Scalar::Field(field) if !self.column(*field).has_own_collation => {
                match self.column(*field).base_type.as_str() {
                    "uuid" if all(&is_uuid) => self.field(*field),
                    "bpchar" if all(&|text| !text.ends_with(' ')) => self.field(*field),
                    _ => self.scalar(value),
                }
            }
            _ => self.scalar(value),
        }
    }

    fn condition(&self, condition: &Condition) -> String {
        let joined = |all: &[Condition], separator, empty: &str| match all {
            [] => empty.into(),
            _ => format!(
                "({})",
                list(all, separator, |condition| self.condition(condition))
            ),
        };
        match condition {
            Condition::Compare(Comparison::Eq, left, Scalar::Constant(right)) => {
                format!(
                    "{} = {}",
                    self.equated(left, std::slice::from_ref(right)),
                    constant(right)
                )
            }
            Condition::Compare(operator, left, right) => {
                let left = match operator {
                    Comparison::Eq | Comparison::Ne => self.scalar(left),
                    _ => self.ordered(left),
                };
                let symbol = comparison(*operator).sql();
                format!("{left} {symbol} {}", self.scalar(right))
            }
            Condition::In(value, values) => format!(
                "{} IN ({})",
                self.equated(value, values),
                list(values, ", ", constant)
            ),
            Condition::Contains {
                value,
                text,
                anything_before,
                anything_after,
            } => {
                let [before, after] = [anything_before, anything_after]
                    .map(|anything| if *anything { "%" } else { "" });
                let escaped = text
                    .replace('\\', "\\\\")
                    .replace('%', "\\%")
                    .replace('_', "\\_");
                format!(
                    "{} LIKE {}",
                    self.scalar(value),
                    quote_literal(&format!("{before}{escaped}{after}"))
                )
            }
            Condition::Present(value) => format!("{} IS NOT NULL", self.scalar(value)),
            Condition::Not(inner) => match &**inner {
                Condition::Present(value) => format!("{} IS NULL", self.scalar(value)),
                _ => format!("({}) IS NOT TRUE", self.condition(inner)),
            },
            Condition::All(all) => joined(all, " AND ", "true"),
            Condition::Any(all) => joined(all, " OR ", "false"),
        }
    }
}

/// The condition that finds a row by its key, and only while its columns hold the `old` values.
pub fn row_condition(table: &Relation, key: &[Cell], old: &[Cell]) -> String {
    let equals = |(column, value): &Cell, is_key: bool| {
        let (name, ty) = (
            quote_identifier(&table.columns[*column].name),
            table.columns[*column].xs_type(),
        );
        match value {
            None => format!("{name} IS NULL"),
            // Some types, such as json, have no equality of their own.
            Some(_) if ty == XsType::String && !is_key => {
                format!("{name}::text = {}", literal(value.as_ref()))
            }
            Some(_) => format!("{name} = {}", literal(value.as_ref())),
        }
    };
    list(
        key.iter()
            .map(|cell| equals(cell, true))
            .chain(old.iter().map(|cell| equals(cell, false))),
        " AND ",
        String::from,
    )
}

pub fn change(table: &Relation, change: &RowChange) -> String {
    let name = |(column, _): &Cell| quote_identifier(&table.columns[*column].name);
    let value = |(_, value): &Cell| literal(value.as_ref());
    let target = table.sql_name();
    match change {
        RowChange::Insert { values } if values.is_empty() => {
            format!("INSERT INTO {target} DEFAULT VALUES")
        }
        RowChange::Insert { values } => format!(
            "INSERT INTO {target} ({}) VALUES ({})",
            list(values, ", ", name),
            list(values, ", ", value)
        ),
        RowChange::Update { key, old, new } => {
            let assignments = list(new, ", ", |cell| {
                format!("{} = {}", name(cell), value(cell))
            });
            format!(
                "UPDATE {target} SET {assignments} WHERE {}",
                row_condition(table, key, old)
            )
        }
        RowChange::Delete { key } => format!(
            "DELETE FROM {target} WHERE {}",
            row_condition(table, key, &[])
        ),
    }
}
