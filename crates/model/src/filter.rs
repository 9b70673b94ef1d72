//! Filters for sources that have no query language: they drop rows before datums are built.
//!
//! A row is kept wherever a value cannot be compared here, so they are always inexact.

use std::cmp::Ordering;

use crate::query::{Collation, Comparison};
use crate::{Expr, Param, Support, Table, Type, Value};

/// A test of one column.
#[derive(Clone, Debug)]
pub struct Condition {
    /// The position among the table's columns.
    pub column: usize,
    pub test: Test,
}

/// What a column's value must be. Only `Null` passes NULL.
#[derive(Clone, Debug)]
pub enum Test {
    Compare(Comparison, Value<'static>),
    /// Equality or a list: sorted, of like variants, perhaps empty.
    OneOf(Vec<Value<'static>>),
    StartsWith(String),
    Null,
    NotNull,
}

/// What a source that uses [`conditions`] answers for a filter.
pub fn support(filter: &Expr) -> Support {
    match condition(filter, &|_| Some(&Param::Value(Value::Null))) {
        Some(_) => Support::Inexact,
        None => Support::No,
    }
}

/// The tests that a query's filters come to, with its parameters filled in.
pub fn conditions(table: &Table, filters: &[Expr], params: &[Param]) -> Vec<Condition> {
    let mut conditions = of_stored(table, filters, params);
    // These types round or trim what a file holds, so a test of that would be wrong.
    conditions.retain(|condition| {
        let ty = table.columns[condition.column].ty.base();
        !matches!(ty, Type::Numeric(Some(_)) | Type::Varchar(_))
    });
    conditions
}

/// As [`conditions`], for values that already fit their columns.
pub fn of_stored(table: &Table, filters: &[Expr], params: &[Param]) -> Vec<Condition> {
    let bound = |filter| condition(filter, &|index| params.get(index));
    let is_unpadded =
        |condition: &Condition| !matches!(table.columns[condition.column].ty.base(), Type::Char(_));
    filters
        .iter()
        .filter_map(bound)
        .filter(is_unpadded)
        .collect()
}

fn condition<'p>(filter: &Expr, param: &dyn Fn(usize) -> Option<&'p Param>) -> Option<Condition> {
    let bound = |index: usize| match param(index)? {
        Param::Value(value) => Some(vec![value.clone()]),
        Param::List(list) => Some(list.clone()),
    };
    let (subject, test) = match filter {
        Expr::Compare {
            op,
            left,
            right,
            collation,
        } => {
            let (subject, op, other) = match left.column_index() {
                Some(_) => (left, *op, right),
                None => (right, op.flipped(), left),
            };
            if *collation != Collation::CodePoint && !matches!(op, Comparison::Eq | Comparison::Ne)
            {
                return None;
            }
            let value = match &**other {
                Expr::Const { value, .. } => value.clone(),
                Expr::Param { index, .. } => bound(*index)?.pop()?,
                _ => return None,
            };
            match (op, value) {
                (_, Value::Null) => (subject, Test::OneOf(Vec::new())),
                (Comparison::Eq, value) => (subject, Test::OneOf(vec![value])),
                (op, value) => (subject, Test::Compare(op, value)),
            }
        }
        Expr::In { expr, list } => (expr, one_of(list.clone())),
        Expr::InParam { expr, index } => (expr, one_of(bound(*index)?)),
        Expr::Like { expr, pattern } => {
            let prefix = pattern.split(['%', '_', '\\']).next()?;
            (!prefix.is_empty()).then(|| (expr, Test::StartsWith(prefix.to_owned())))?
        }
        Expr::IsNull(expr) => (expr, Test::Null),
        Expr::Not(inner) => match &**inner {
            Expr::IsNull(expr) => (expr, Test::NotNull),
            _ => return None,
        },
        _ => return None,
    };
    let column = subject.column_index()?;
    // Where the type is not text, text is input syntax, whose spelling says nothing of its value.
    let spelled = |value: &Value| value.as_str().is_some() && !is_plain_text(subject.ty());
    let test = match test {
        // A source may deliver more digits than the column keeps.
        Test::Compare(..) | Test::OneOf(_) if *subject.ty() == Type::Float4 => Test::NotNull,
        Test::Compare(_, value) if spelled(&value) => Test::NotNull,
        Test::OneOf(list) if list.iter().any(spelled) => Test::NotNull,
        Test::StartsWith(_) if !is_plain_text(subject.ty()) => Test::NotNull,
        test => test,
    };
    Some(Condition { column, test })
}

fn is_plain_text(ty: &Type) -> bool {
    matches!(ty, Type::Text | Type::Varchar(_))
}

fn one_of(mut list: Vec<Value<'static>>) -> Test {
    list.retain(|value| !value.is_null());
    if list.iter().any(|value| value.compare(&list[0]).is_none()) {
        return Test::NotNull;
    }
    list.sort_by(|a, b| a.compare(b).unwrap_or(Ordering::Equal));
    Test::OneOf(list)
}

impl Test {
    /// False only if a row with this value surely fails the filter. A decimal must already be
    /// rounded to its column's scale.
    #[inline]
    pub fn may_pass(&self, value: &Value<'_>) -> bool {
        match self {
            Self::Null => value.is_null(),
            _ if value.is_null() => false,
            Self::NotNull => true,
            Self::Compare(op, other) => value.compare(other).is_none_or(|order| op.holds(order)),
            Self::OneOf(list) => list
                .binary_search_by(|entry| entry.compare(value).unwrap_or(Ordering::Equal))
                .is_ok(),
            Self::StartsWith(prefix) => value.as_str().is_none_or(|text| text.starts_with(prefix)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Column;

    #[test]
    fn rows_that_cannot_be_judged_are_kept() {
        let ty = Type::Numeric(None);
        let table = Table::new("t", vec![Column::new("n", ty.clone())]);
        let column = Expr::column(&table, 0, 0);
        let filter = [Expr::compare(
            Comparison::Lt,
            Expr::Param { index: 0, ty },
            column,
        )];
        let test = |value| {
            conditions(&table, &filter, &[Param::Value(value)])
                .remove(0)
                .test
        };
        assert!(test(Value::Int(2)).may_pass(&Value::Decimal(201, 2)));
        assert!(!test(Value::Int(2)).may_pass(&Value::Decimal(200, 2)));
        assert!(test(Value::Int(2)).may_pass(&Value::text("1e30")));
        assert!(test(Value::text("9e20")).may_pass(&Value::text("1e30")));
        assert!(!test(Value::Null).may_pass(&Value::Int(1)));
    }
}
