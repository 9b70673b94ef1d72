//! A plan as indented lines.

use vdb_xdm::{NameTest, NodeTest, Result};

use crate::federation::View;
use crate::plan::{Clause, ConstructorKind, Expr, NodeName, Op, Part, Program, Step};

struct Printer<'a> {
    program: &'a Program,
    view: Option<&'a View<'a>>,
    lines: Result<Vec<String>>,
}

pub fn lines(program: &Program, view: Option<&View<'_>>) -> Result<Vec<String>> {
    let mut printer = Printer {
        program,
        view,
        lines: Ok(Vec::new()),
    };
    printer.expr(&program.bodies[0].expr, 0);
    let variables = program
        .globals
        .iter()
        .enumerate()
        .filter_map(|(index, global)| Some((global.body?, global_name(program, index))));
    let functions = program
        .functions
        .iter()
        .enumerate()
        .map(|(index, function)| (function.body, function_name(program, index)));
    for (body, name) in variables
        .chain(functions)
        .filter(|(body, _)| program.bodies[*body].expr.constant().is_none())
    {
        printer.line(0, format!("declare {name}"));
        printer.expr(&program.bodies[body].expr, 1);
    }
    printer.lines
}

fn global_name(program: &Program, index: usize) -> String {
    program.globals[index]
        .name
        .as_ref()
        .map_or("context item".into(), |name| format!("${name}"))
}

fn function_name(program: &Program, index: usize) -> String {
    program.functions[index]
        .name
        .as_ref()
        .map_or(format!("function {index}"), |name| format!("{name}()"))
}

fn step_text(step: &Step) -> String {
    let test = match &step.test {
        NodeTest::Element(name @ (NameTest::Name(_) | NameTest::Any), None)
        | NodeTest::Attribute(name, None) => name.to_string(),
        other => other.to_string(),
    };
    let axis = if step.axis == vdb_xdm::Axis::Child {
        String::new()
    } else {
        format!("{}::", step.axis.name())
    };
    let focus: String = step
        .predicates
        .iter()
        .map(|predicate| format!("[${}]", predicate.focus.item))
        .collect();
    format!("/{axis}{test}{focus}")
}

impl Printer<'_> {
    fn line(&mut self, depth: usize, text: String) {
        if let Ok(lines) = &mut self.lines {
            lines.push("  ".repeat(depth) + &text);
        }
    }

    fn expr(&mut self, expr: &Expr, depth: usize) {
        match (&expr.op, self.view) {
            (Op::Flwor(clauses, result), _) => {
                for clause in clauses {
                    let slots: Vec<_> = clause
                        .slots()
                        .iter()
                        .map(|slot| format!(" ${slot}"))
                        .collect();
                    self.line(depth, format!("{}{}", clause_name(clause), slots.concat()));
                    clause.parts(&mut |part| {
                        if let Part::Child(child) = part {
                            crate::stack::with_room(|| self.expr(child, depth + 1));
                        }
                    });
                }
                self.line(depth, "return".into());
                crate::stack::with_room(|| self.expr(result, depth + 1));
            }
            (Op::Path(path), _)
                if path.steps.iter().all(|step| step.predicates.is_empty())
                    && matches!(path.start.op, Op::Local(_) | Op::Global(_)) =>
            {
                self.line(
                    depth,
                    self.label(&path.start.op)
                        + &path.steps.iter().map(step_text).collect::<String>(),
                );
            }
            (op @ (Op::Database | Op::Rows(_) | Op::Documents { .. }), Some(view)) => {
                let is_shared = view.is_shared(op);
                if is_shared {
                    let rows = if matches!(op, Op::Rows(_)) {
                        "rows of "
                    } else {
                        ""
                    };
                    self.line(depth, format!("{rows}common-schema(), as one tree"));
                }
                match view.describe(op) {
                    Ok(reads) => reads
                        .into_iter()
                        .for_each(|read| self.line(depth + usize::from(is_shared), read)),
                    Err(error) => self.lines = Err(error),
                }
            }
            (op, _) => {
                self.line(depth, self.label(op));
                expr.children(|child| self.expr(child, depth + 1));
            }
        }
    }

    fn label(&self, op: &Op) -> String {
        match op {
            Op::Constant(value) => match value.as_single().and_then(|item| item.as_atomic()) {
                Some(value) if value.as_text().is_some() => format!("{:?}", value.to_str()),
                Some(value) => value.to_string(),
                None => value.type_name(),
            },
            Op::Local(slot) => format!("${slot}"),
            Op::Global(index) => global_name(self.program, *index),
            Op::Arithmetic(operator, ..) => operator.symbol().into(),
            Op::Compare(compare) => format!("compare {:?}", compare.operator).to_lowercase(),
            Op::Set(operator, ..) => format!("{operator:?}").to_lowercase(),
            Op::Path(path) => format!(
                "path {}",
                path.steps.iter().map(step_text).collect::<String>()
            ),
            Op::Map { focus, .. } => format!("for each ${}", focus.item),
            Op::Filter(_, predicate) => format!("filter ${}", predicate.focus.item),
            Op::Slice {
                skip,
                take: usize::MAX,
                ..
            } => format!("skip {skip}"),
            Op::Slice { skip, take, .. } => format!("skip {skip}, take {take}"),
            Op::Join(join) => {
                let is_hashed = matches!(&join.conditions[join.indexed].op, Op::Compare(compare) if compare.operator == vdb_xdm::Comparison::Eq);
                format!(
                    "{} join ${}",
                    if is_hashed { "hash" } else { "sort" },
                    join.slot
                )
            }
            Op::Builtin { function, .. } => format!("{}()", function.name),
            Op::BuiltinReference { function, .. } => {
                format!("{}#{}", function.name, function.signature.parameters.len())
            }
            Op::Call(index, _) | Op::Closure(index, _) => function_name(self.program, *index),
            Op::Construct(constructor) => match &constructor.kind {
                ConstructorKind::Element {
                    name: NodeName::Fixed(name),
                    ..
                } => format!("element {name}"),
                ConstructorKind::Attribute(NodeName::Fixed(name)) => format!("attribute {name}"),
                _ => "new node".into(),
            },
            other => plain_label(other).into(),
        }
    }
}

fn plain_label(op: &Op) -> &'static str {
    match op {
        Op::Sequence(_) => "sequence",
        Op::Range(..) => "range",
        Op::Sign { .. } => "sign",
        Op::And(_) => "and",
        Op::Or(_) => "or",
        Op::Not(_) => "not",
        Op::Exists(_) => "exists",
        Op::Count(_) => "count",
        Op::Data(_) => "atomize",
        Op::CompareNodes(..) => "compare nodes",
        Op::Concat { .. } => "concatenate",
        Op::Root(_) => "root",
        Op::Pick(..) => "item at",
        Op::Cached(..) => "once",
        Op::If(_) => "if",
        Op::Switch { .. } => "switch",
        Op::Typeswitch { .. } => "typeswitch",
        Op::Try { .. } => "try",
        Op::InstanceOf(..) | Op::Check { .. } => "check type",
        Op::Cast { .. } | Op::CastReference(..) => "cast",
        Op::DynamicCall(..) | Op::Partial(..) => "apply",
        Op::Lookup(..) => "look up",
        Op::MapConstructor(_) => "map",
        Op::SquareArray(_) | Op::CurlyArray(_) => "array",
        Op::Update(_) => "update",
        Op::Copy { .. } => "copy and modify",
        Op::Restrict { .. } => "send a condition with the value",
        _ => "no context item",
    }
}

fn clause_name(clause: &Clause) -> &'static str {
    match clause {
        Clause::For(_) => "for",
        Clause::Let(..) => "let",
        Clause::Window(_) => "window",
        Clause::Where(_) => "where",
        Clause::GroupBy { .. } => "group by",
        Clause::OrderBy(_) => "order by",
        Clause::Count(_) => "count",
    }
}
