//! Expresses XQuery conditions and values relationally, where that keeps their meaning.

use vdb_xdm::arithmetic::Operator;
use vdb_xdm::{Atomic, AtomicType, Axis, Comparison, Item, NameTest, NodeTest, Sequence};

use super::push::Pusher;
use super::relational::{Alias, Catalog, Condition, Field, Function, Scalar};
use crate::plan::{CastTarget, Compare, Expr, Op, Slot, Step};

/// A longer list of values is not sent to the database.
pub const MAX_LIST: usize = 10_000;
/// Below this magnitude, every integer is a double.
const EXACT_DOUBLES: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// What an expression gives for one row.
#[derive(Clone)]
pub enum Operand {
    Row(Alias),
    /// A column's element, which NULL leaves out.
    Column(Field),
    /// An atomic value, or none.
    Value(Scalar, AtomicType),
    /// The text node of a column of strings or small integers. An empty string has none.
    Text(Field),
    /// A column that the table lacks.
    Absent,
}

/// What the variables in scope hold.
pub type Bindings = Vec<(Slot, Operand)>;

pub fn is_exact(kind: AtomicType) -> bool {
    kind.is_subtype_of(AtomicType::Decimal)
}

pub fn is_floating(kind: AtomicType) -> bool {
    matches!(kind, AtomicType::Float | AtomicType::Double)
}

fn never() -> Condition {
    Condition::Any(Vec::new())
}

impl Catalog {
    /// The column's value and type, if the database compares it as XQuery does.
    pub(super) fn comparable(&self, field: Field) -> Option<(Scalar, AtomicType)> {
        let column = &self.tables[field.alias.table].columns[field.column];
        column
            .comparable
            .then_some((Scalar::Field(field), column.kind))
    }

    /// Where a step without predicates leads.
    pub(super) fn step(&self, from: &Operand, step: &Step) -> Option<Operand> {
        match (from, step.axis, &step.test) {
            (Operand::Absent, ..) => Some(Operand::Absent),
            (
                Operand::Row(alias),
                Axis::Child | Axis::Descendant,
                NodeTest::Element(NameTest::Name(name), None),
            ) => {
                let column = self.tables[alias.table]
                    .columns
                    .iter()
                    .position(|column| name.is("", &column.name));
                Some(column.map_or(Operand::Absent, |column| {
                    Operand::Column(Field {
                        alias: *alias,
                        column,
                    })
                }))
            }
            (Operand::Column(field), Axis::Child, NodeTest::Text) => matches!(
                self.comparable(*field)?.1,
                AtomicType::String | AtomicType::Int | AtomicType::Short
            )
            .then_some(Operand::Text(*field)),
            _ => None,
        }
    }

    /// The atomized operand.
    pub(super) fn value(&self, operand: &Operand) -> Option<(Scalar, AtomicType)> {
        match operand {
            Operand::Column(field) => self.comparable(*field),
            Operand::Value(value, kind) => Some((value.clone(), *kind)),
            _ => None,
        }
    }
}

/// A constant as the database must see it beside a value of type `kind`, and whether that value must first become a double.
fn fit(constant: &Atomic, kind: AtomicType, general: bool) -> Option<(Atomic, bool)> {
    use AtomicType as T;
    let is_number = is_exact(kind) || is_floating(kind);
    match (constant, kind) {
        (Atomic::Untyped(text) | Atomic::String(text, _) | Atomic::AnyUri(text), T::String) => {
            Some((text.clone().into(), false))
        }
        (Atomic::Untyped(_), _) if general => fit(
            &constant
                .cast(if is_number {
                    T::Double
                } else {
                    kind.primitive()
                })
                .ok()?,
            kind,
            general,
        ),
        _ if constant.is_nan() => None,
        (Atomic::Double(value), _)
            if kind.is_subtype_of(T::Integer)
                && value.fract() == 0.0
                && value.abs() < EXACT_DOUBLES =>
        {
            Some(((*value as i64).into(), false))
        }
        (Atomic::Double(_), _) if is_number => Some((constant.clone(), kind != T::Double)),
        (_, T::Float | T::Double) if constant.is_numeric() => {
            Some((constant.cast(kind).ok()?, false))
        }
        _ if is_exact(kind) && is_exact(constant.atomic_type()) => Some((constant.clone(), false)),
        (Atomic::Boolean(_), T::Boolean) => Some((constant.clone(), false)),
        (Atomic::DateTime(moment, ty), _) if ty.primitive() == kind.primitive() => {
            let is_stored = moment.nanosecond % 1000 == 0 && (1..=9999).contains(&moment.year);
            (is_stored && moment.timezone.is_some() == (kind == T::DateTimeStamp))
                .then(|| (constant.clone(), false))
        }
        _ => None,
    }
}

/// `value operator constants`, as a general comparison or as a value comparison.
pub fn compare_with(
    (value, kind): (Scalar, AtomicType),
    (operator, general): (Comparison, bool),
    constants: &Sequence,
) -> Option<Condition> {
    if constants.len() > if general { MAX_LIST } else { 1 } {
        return None;
    }
    let fitted = constants
        .iter()
        .map(|item| fit(item.as_atomic()?, kind, general))
        .collect::<Option<Vec<_>>>()?;
    if operator == Comparison::Eq
        && fitted.len() > 1
        && fitted.iter().all(|(_, as_double)| !as_double)
    {
        return Some(Condition::In(
            value,
            fitted.into_iter().map(|(constant, _)| constant).collect(),
        ));
    }
    let one = |(constant, as_double)| {
        let left = if as_double {
            Scalar::Double(Box::new(value.clone()))
        } else {
            value.clone()
        };
        let compared = Condition::Compare(operator, left, Scalar::Constant(constant));
        if is_floating(kind) && matches!(operator, Comparison::Gt | Comparison::Ge) {
            let is_number = Condition::Compare(
                Comparison::Ne,
                value.clone(),
                Scalar::Constant(f64::NAN.into()),
            );
            return Condition::All(vec![compared, is_number]);
        }
        compared
    };
    let mut all: Vec<_> = fitted.into_iter().map(one).collect();
    Some(if all.len() == 1 {
        all.remove(0)
    } else {
        Condition::Any(all)
    })
}

impl Pusher<'_, '_> {
    /// The atomized value of an expression that is the same throughout the run and reads no table.
    pub(super) fn constant(&mut self, expr: &Expr) -> Option<Sequence> {
        let reads_database =
            |part: &Expr| matches!(part.op, Op::Database | Op::Rows(_) | Op::Documents { .. });
        if !expr.free_slots().is_empty() || !self.stability.holds(expr) || expr.any(&reads_database)
        {
            return None;
        }
        match self
            .machine
            .evaluate_closed(expr, self.slots)
            .and_then(Sequence::atomized)
        {
            Ok(value) => Some(value),
            Err(error) => {
                // Any other error is for the query to raise, if it ever gets to the expression.
                if error.cause.is_some() || error.is("XPDY0130") {
                    self.failure.get_or_insert(error);
                }
                None
            }
        }
    }

    pub(super) fn operand(&mut self, expr: &Expr, bindings: &Bindings) -> Option<Operand> {
        match &expr.op {
            Op::Local(slot) => bindings
                .iter()
                .find(|(known, _)| known == slot)
                .map(|(_, operand)| operand.clone()),
            Op::Path(path) if path.steps.iter().all(|step| step.predicates.is_empty()) => {
                let start = self.operand(&path.start, bindings)?;
                path.steps
                    .iter()
                    .try_fold(start, |from, step| self.catalog.step(&from, step))
            }
            Op::Cast {
                operand,
                cast,
                test_only: false,
            } if cast.optional => {
                let (value, kind) = self.value(operand, bindings)?;
                let CastTarget::Atomic(target) = cast.target else {
                    return None;
                };
                (kind.is_subtype_of(target)
                    && kind != AtomicType::DateTimeStamp
                    && target != AtomicType::Numeric)
                    .then_some(Operand::Value(value, target))
            }
            Op::Data(inner) => {
                let (value, kind) = self.value(inner, bindings)?;
                Some(Operand::Value(value, kind))
            }
            Op::Builtin { .. } => crate::stack::with_room(|| self.call(expr, bindings)),
            Op::Arithmetic(operator, left, right) if *operator != Operator::Divide => {
                let mut exact = |expr| {
                    let value =
                        crate::stack::with_room(|| self.value(expr, bindings)).or_else(|| {
                            let constant = self.constant(expr)?.as_single()?.as_atomic()?.clone();
                            Some((Scalar::Constant(constant.clone()), constant.atomic_type()))
                        });
                    value.filter(|(_, kind)| is_exact(*kind))
                };
                if expr.free_slots().is_empty() {
                    return None;
                }
                let ((left, a), (right, b)) = (exact(left)?, exact(right)?);
                let kind = if [a, b]
                    .iter()
                    .all(|kind| kind.is_subtype_of(AtomicType::Integer))
                {
                    AtomicType::Integer
                } else {
                    AtomicType::Decimal
                };
                // SQL would raise its own error for a zero, perhaps for a row that the query never sees.
                let is_positive =
                    matches!(&right, Scalar::Constant(divisor) if divisor.as_f64() > Some(0.0));
                match operator {
                    Operator::Modulo if !is_positive => return None,
                    Operator::IntegerDivide if !is_positive || kind != AtomicType::Integer => {
                        return None;
                    }
                    _ => {}
                }
                Some(Operand::Value(
                    Scalar::Arithmetic(*operator, Box::new(left), Box::new(right)),
                    kind,
                ))
            }
            _ => None,
        }
    }

    fn call(&mut self, expr: &Expr, bindings: &Bindings) -> Option<Operand> {
        use AtomicType as T;
        let (name, [first, more @ ..]) = expr.as_builtin()? else {
            return None;
        };
        let (function, takes, gives) = match name {
            "string-length" => (Function::Length, T::String, T::Integer),
            "substring" => (Function::Substring, T::String, T::String),
            "year-from-date" => (Function::Year, T::Date, T::Integer),
            "month-from-date" => (Function::Month, T::Date, T::Integer),
            "day-from-date" => (Function::Day, T::Date, T::Integer),
            "year-from-dateTime" => (Function::Year, T::DateTime, T::Integer),
            "month-from-dateTime" => (Function::Month, T::DateTime, T::Integer),
            "day-from-dateTime" => (Function::Day, T::DateTime, T::Integer),
            _ => return None,
        };
        let (value, _) = self
            .value(first, bindings)
            .filter(|(_, kind)| *kind == takes)?;
        let mut arguments = vec![value];
        for argument in more {
            let number = self.constant(argument)?.as_single()?.as_atomic()?.as_i64();
            arguments.push(Scalar::Constant(
                number
                    .filter(|number| (1..1 << 30).contains(number))?
                    .into(),
            ));
        }
        Some(Operand::Value(Scalar::Call(function, arguments), gives))
    }

    pub(super) fn value(
        &mut self,
        expr: &Expr,
        bindings: &Bindings,
    ) -> Option<(Scalar, AtomicType)> {
        let operand = self.operand(expr, bindings)?;
        self.catalog.value(&operand)
    }

    /// The condition under which an operand is not empty.
    pub(super) fn presence(&self, operand: Operand) -> Condition {
        match operand {
            Operand::Row(_) => Condition::All(Vec::new()),
            Operand::Column(field) => Condition::Present(Scalar::Field(field)),
            Operand::Value(value, _) => Condition::Present(value),
            Operand::Text(field) => match self.catalog.comparable(field) {
                Some((value, AtomicType::String)) => {
                    Condition::Compare(Comparison::Ne, value, Scalar::Constant("".into()))
                }
                _ => Condition::Present(Scalar::Field(field)),
            },
            Operand::Absent => never(),
        }
    }

    /// The condition under which the expression's effective boolean value is true.
    pub(super) fn condition(&mut self, expr: &Expr, bindings: &Bindings) -> Option<Condition> {
        crate::stack::with_room(|| {
            let mut all = |operands: &[Expr]| {
                operands
                    .iter()
                    .map(|operand| self.condition(operand, bindings))
                    .collect::<Option<Vec<_>>>()
            };
            match &expr.op {
                _ if expr.free_slots().is_empty() && expr.is_boolean() => {
                    let holds = self.constant(expr)?.effective_boolean().ok()?;
                    Some(if holds {
                        Condition::All(Vec::new())
                    } else {
                        never()
                    })
                }
                Op::And(operands) => all(operands).map(Condition::All),
                Op::Or(operands) => all(operands).map(Condition::Any),
                Op::Not(operand) => {
                    Some(Condition::Not(Box::new(self.condition(operand, bindings)?)))
                }
                Op::Exists(operand) => self
                    .operand(operand, bindings)
                    .map(|operand| self.presence(operand)),
                Op::Path(_) => self
                    .operand(expr, bindings)
                    .map(|operand| self.presence(operand)),
                Op::Compare(compare) => self.comparison(compare, bindings),
                Op::Builtin { statics, .. } if statics.collation.is_codepoint() => {
                    self.substring_test(expr, bindings)
                }
                _ => None,
            }
        })
    }

    fn comparison(&mut self, compare: &Compare, bindings: &Bindings) -> Option<Condition> {
        // `string(name) = "x"` is `name = "x"`, but for the empty string.
        if let (Some(("string", [column])), Comparison::Eq) =
            (compare.left.as_builtin(), compare.operator)
            && self
                .value(column, bindings)
                .is_some_and(|(_, kind)| kind == AtomicType::String)
            && compare
                .right
                .atomic_constant()
                .and_then(Atomic::as_text)
                .is_some_and(|text| !text.is_empty())
        {
            return self.comparison(
                &Compare {
                    left: column.clone(),
                    ..compare.clone()
                },
                bindings,
            );
        }
        let collates =
            |kind| kind != AtomicType::String || compare.statics.collation.is_codepoint();
        let (operand, operator, other) = match (
            self.operand(&compare.left, bindings),
            self.operand(&compare.right, bindings),
        ) {
            (Some(Operand::Absent), _) | (_, Some(Operand::Absent)) => return Some(never()),
            (Some(left), Some(right)) => {
                let ((left, a), (right, b)) =
                    (self.catalog.value(&left)?, self.catalog.value(&right)?);
                let are_alike =
                    (a == b && !is_floating(a) && collates(a)) || (is_exact(a) && is_exact(b));
                return are_alike.then_some(Condition::Compare(compare.operator, left, right));
            }
            (Some(left), None) => (left, compare.operator, &compare.right),
            (None, right) => (right?, compare.operator.flipped(), &compare.left),
        };
        let constants = self.constant(other)?;
        let compared = |value: (Scalar, AtomicType)| {
            collates(value.1)
                .then(|| compare_with(value, (operator, compare.general), &constants))
                .flatten()
        };
        match operand {
            Operand::Text(field) => {
                // Text is untyped, so it counts as a number only where `=` or its like puts it beside one.
                let value = self.catalog.comparable(field)?;
                let is_number = |item: Item| {
                    matches!(item, Item::Atomic(Atomic::Integer(..) | Atomic::Double(_)))
                };
                let is_exact = value.1 == AtomicType::String
                    || (compare.general && constants.iter().all(is_number));
                is_exact.then_some(Condition::All(vec![
                    compared(value)?,
                    self.presence(operand),
                ]))
            }
            _ => compared(self.catalog.value(&operand)?),
        }
    }

    fn substring_test(&mut self, expr: &Expr, bindings: &Bindings) -> Option<Condition> {
        let (name @ ("contains" | "starts-with" | "ends-with"), [value, part]) =
            expr.as_builtin()?
        else {
            return None;
        };
        let value = match self.operand(value, bindings)? {
            Operand::Text(field) => self.catalog.comparable(field),
            operand => self.catalog.value(&operand),
        };
        let (value, _) = value.filter(|(_, kind)| *kind == AtomicType::String)?;
        // Even an absent value holds the empty string.
        let part = self.constant(part)?;
        let text = part
            .as_single()
            .and_then(Item::as_atomic)?
            .as_text()
            .filter(|text| !text.is_empty())?
            .to_string();
        Some(Condition::Contains {
            value,
            text,
            anything_before: name != "starts-with",
            anything_after: name != "ends-with",
        })
    }
}
