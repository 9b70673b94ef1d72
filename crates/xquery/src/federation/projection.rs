//! Recognises a query whose items are each made of one row's values, and nothing else.

use vdb_xdm::{Atomic, AtomicType};

use super::Home;
use super::push::{Pipeline, Pusher};
use super::relational::{Field, Function, Member, Scalar, Shape};
use super::translate::{Bindings, Operand};
use crate::plan::{Constructor, ConstructorKind, Expr, NodeName, Op};

/// A longer chain could nest too deeply for the database.
const MAX_PARTS: usize = 100;

impl Pusher<'_, '_> {
    /// The scan that gives the items of `expr`, and how.
    pub fn projection(&mut self, expr: &Expr) -> Option<(usize, Shape)> {
        let (scan, shape, required) = match &expr.op {
            Op::Flwor(clauses, result) => {
                let (scan, bindings, next) = self.rows_clause(clauses, 0)?;
                let shape = self.shape(result, &bindings);
                (scan, shape.filter(|_| next == clauses.len())?, None)
            }
            Op::Map {
                input, focus, body, ..
            } if matches!(input.op, Op::Rows(_) | Op::Path(_)) => {
                let Pipeline { scan, item } = self.pipeline(input)?;
                (
                    scan,
                    self.shape(body, &vec![(focus.item, item.clone()?)])?,
                    item,
                )
            }
            Op::Rows(_) => {
                let Pipeline { scan, item } = self.pipeline(expr)?;
                (scan, self.shape_of(item?)?, None)
            }
            Op::Data(input) => {
                let Pipeline { scan, item } = self
                    .pipeline(input)
                    .filter(|_| matches!(input.op, Op::Path(_)))?;
                let (value, kind) = self.catalog.value(&item?)?;
                (scan, Shape::Value(value, kind), None)
            }
            _ => return None,
        };
        if self.scans[scan].home != Home::Own {
            return None;
        }
        self.require(scan, required);
        if let Shape::Value(value, _) = &shape {
            let mut columns = Vec::new();
            needed_by(value, &mut columns);
            columns
                .into_iter()
                .for_each(|item| self.require(scan, Some(item)));
        }
        Some((scan, shape))
    }

    fn shape_of(&self, item: Operand) -> Option<Shape> {
        match item {
            Operand::Value(value, kind) => Some(Shape::Value(value, kind)),
            Operand::Row(alias) => {
                let columns = 0..self.catalog.tables[alias.table].columns.len();
                let members = columns.map(|column| self.column(Field { alias, column }));
                Some(Shape::Element(members.collect()))
            }
            _ => None,
        }
    }

    fn column(&self, field: Field) -> Member {
        let column = &self.catalog.tables[field.alias.table].columns[field.column];
        Member {
            name: column.name.clone(),
            value: Scalar::Field(field),
            kind: column.kind,
            is_spelled: false,
        }
    }

    fn shape(&mut self, body: &Expr, bindings: &Bindings) -> Option<Shape> {
        match &body.op {
            Op::Construct(element)
                if matches!(
                    element.kind,
                    ConstructorKind::Element {
                        name: NodeName::Fixed(_),
                        ..
                    }
                ) =>
            {
                let parts = element.content.iter().flat_map(|part| match &part.op {
                    Op::Sequence(items) => &items[..],
                    _ => std::slice::from_ref(part),
                });
                let members = parts.map(|part| self.member_of(element, part, bindings));
                members.collect::<Option<_>>().map(Shape::Element)
            }
            Op::MapConstructor(entries) => {
                let mut members: Vec<Member> = Vec::new();
                for (key, value) in entries {
                    let name = key.atomic_constant()?.as_text()?.to_string();
                    let (value, kind) = self.atomized(value, bindings)?;
                    if members.iter().any(|known| known.name == name) {
                        return None;
                    }
                    members.push(Member {
                        name,
                        value,
                        kind,
                        is_spelled: false,
                    });
                }
                Some(Shape::Map(members))
            }
            _ => self
                .item(body, bindings)
                .and_then(|item| self.shape_of(item)),
        }
    }

    /// The attribute or the child that a part of an element's content makes.
    fn member_of(
        &mut self,
        parent: &Constructor,
        part: &Expr,
        bindings: &Bindings,
    ) -> Option<Member> {
        let Op::Construct(node) = &part.op else {
            return match self.operand(part, bindings)? {
                Operand::Column(field) if parent.mode.preserve_types => Some(self.column(field)),
                _ => None,
            };
        };
        let (name, (value, kind)) = match (&node.kind, &node.content[..]) {
            // Only those in the start tag are known to be distinct, and to come first.
            (ConstructorKind::Attribute(NodeName::Fixed(name)), [content])
                if node.nested && name.prefix().is_empty() =>
            {
                (name, self.atomized(content, bindings)?)
            }
            (
                ConstructorKind::Element {
                    name: NodeName::Fixed(name),
                    ..
                },
                [content],
            ) => match self.item(content, bindings)? {
                Operand::Value(value, kind) => (name, (value, kind)),
                _ => return None,
            },
            _ => return None,
        };
        Some(Member {
            name: name.local().to_string(),
            value,
            kind,
            is_spelled: true,
        })
    }

    /// As [`Pusher::operand`], with what can be read from the database but not compared there.
    fn item(&mut self, expr: &Expr, bindings: &Bindings) -> Option<Operand> {
        let parts = match (&expr.op, expr.as_builtin()) {
            (Op::Data(operand), _) => {
                let (value, kind) = self.atomized(operand, bindings)?;
                return Some(Operand::Value(value, kind));
            }
            (Op::If(parts), _) => {
                let condition = self.condition(&parts[0], bindings)?;
                let mut branch = |part: &Expr| match part.atomic_constant() {
                    Some(constant) => {
                        Some((Scalar::Constant(constant.clone()), constant.atomic_type()))
                    }
                    None => match crate::stack::with_room(|| self.item(part, bindings))? {
                        Operand::Value(value, kind) => Some((value, kind)),
                        _ => None,
                    },
                };
                let ((then, a), (otherwise, b)) = (branch(&parts[1])?, branch(&parts[2])?);
                let kind = [AtomicType::String, AtomicType::Integer, AtomicType::Decimal]
                    .into_iter()
                    .find(|&kind| a.is_subtype_of(kind) && b.is_subtype_of(kind))?;
                return Some(Operand::Value(
                    Scalar::If(Box::new((condition, then, otherwise))),
                    kind,
                ));
            }
            (Op::Builtin { focus, .. }, Some(("string", []))) => &focus[..],
            (Op::Concat { parts, .. }, _) => &parts[..],
            (_, Some(("string" | "concat", parts))) => parts,
            _ => return self.operand(expr, bindings),
        };
        // SQL spells only these types as XQuery does.
        let part = |part: &Expr| match part.atomic_constant() {
            Some(constant) => Some(Scalar::Constant(Atomic::from(constant.to_str()))),
            None => self
                .atomized(part, bindings)
                .filter(|(_, kind)| {
                    *kind == AtomicType::String || kind.is_subtype_of(AtomicType::Integer)
                })
                .map(|(value, _)| value),
        };
        let parts = parts.iter().map(part).collect::<Option<Vec<_>>>()?;
        (1..=MAX_PARTS)
            .contains(&parts.len())
            .then_some(Operand::Value(
                Scalar::Call(Function::Concat, parts),
                AtomicType::String,
            ))
    }

    fn atomized(&mut self, expr: &Expr, bindings: &Bindings) -> Option<(Scalar, AtomicType)> {
        match crate::stack::with_room(|| self.item(expr, bindings))? {
            Operand::Column(field) => {
                let Member { value, kind, .. } = self.column(field);
                Some((value, kind))
            }
            Operand::Value(value, kind) => Some((value, kind)),
            _ => None,
        }
    }
}

/// Finds values that are all there just if `value` is. Columns are cheaper to test than what is made of them.
fn needed_by(value: &Scalar, found: &mut Vec<Operand>) {
    crate::stack::with_room(|| match value {
        Scalar::Field(field) => found.push(Operand::Column(*field)),
        Scalar::Arithmetic(_, left, right) => {
            [left, right].iter().for_each(|part| needed_by(part, found))
        }
        Scalar::Constant(_)
        | Scalar::Call(Function::Concat | Function::Length | Function::Substring, _) => {}
        _ => found.push(Operand::Value(value.clone(), AtomicType::AnyAtomic)),
    });
}
