//! The one traversal of a plan, on which every analysis and rewrite is built.

use super::{Clause, ConstructorKind, ERROR_VARIABLES, Expr, NodeName, Op, Slot};

/// What an expression is made of, in the order of evaluation. A binding is in scope for all that follows it.
pub enum Part<E> {
    Child(E),
    /// A variable that is bound once for each evaluation of what precedes it.
    Bind(Slot),
    /// A variable that is bound again and again.
    Loop(Slot),
}

/// Defines a shared or a mutable traversal, so that the two cannot disagree.
macro_rules! traversal {
    ($parts:ident $(, $mutable:tt)?) => {
        impl Expr {
            pub fn $parts<'a>(&'a $($mutable)? self, visit: &mut dyn FnMut(Part<&'a $($mutable)? Expr>)) {
                crate::stack::with_room(|| self.op.$parts(visit));
            }
        }

        impl Op {
            fn $parts<'a>(&'a $($mutable)? self, visit: &mut dyn FnMut(Part<&'a $($mutable)? Expr>)) {
                let child = Part::<&'a $($mutable)? Expr>::Child;
                let bind = |focus: super::Focus| [focus.size, Some(focus.item), focus.position].into_iter().flatten().map(Part::Loop);
                match self {
                    Op::Constant(_) | Op::Local(_) | Op::Global(_) | Op::NoFocus | Op::CastReference(..)
                    | Op::Database | Op::Rows(_) | Op::Documents { .. } => {}
                    Op::Sign { operand, .. } | Op::Not(operand) | Op::Exists(operand) | Op::Count(operand)
                    | Op::Data(operand) | Op::Root(operand) | Op::Slice { input: operand, .. }
                    | Op::Cached(_, operand) | Op::InstanceOf(operand, _) | Op::Check { operand, .. }
                    | Op::Cast { operand, .. } | Op::CurlyArray(operand) | Op::Lookup(operand, None) => visit(child(operand)),
                    Op::Range(left, right) | Op::Arithmetic(_, left, right) | Op::CompareNodes(_, left, right)
                    | Op::Set(_, left, right) | Op::Pick(left, right) | Op::Lookup(left, Some(right))
                    | Op::Restrict { value: left, rows: right, .. } => {
                        visit(child(left));
                        visit(child(right));
                    }
                    Op::Sequence(all) | Op::And(all) | Op::Or(all) | Op::Concat { parts: all, .. } | Op::Call(_, all)
                    | Op::Closure(_, all) | Op::BuiltinReference { focus: all, .. } | Op::SquareArray(all) => {
                        all.into_iter().map(child).for_each(visit);
                    }
                    Op::Compare(compare) => {
                        visit(child(&$($mutable)? compare.left));
                        visit(child(&$($mutable)? compare.right));
                    }
                    Op::Path(path) => {
                        visit(child(&$($mutable)? path.start));
                        for step in &$($mutable)? path.steps {
                            for predicate in &$($mutable)? step.predicates {
                                bind(predicate.focus).for_each(&mut *visit);
                                visit(child(&$($mutable)? predicate.test));
                            }
                        }
                    }
                    Op::Map { input, focus, body, .. } => {
                        visit(child(input));
                        bind(*focus).for_each(&mut *visit);
                        visit(child(body));
                    }
                    Op::Filter(input, predicate) => {
                        visit(child(input));
                        bind(predicate.focus).for_each(&mut *visit);
                        visit(child(&$($mutable)? predicate.test));
                    }
                    Op::Flwor(clauses, result) => {
                        for clause in clauses {
                            clause.$parts(visit);
                        }
                        visit(child(result));
                    }
                    Op::Join(join) => {
                        visit(child(&$($mutable)? join.input));
                        visit(Part::Loop(join.slot));
                        for condition in &$($mutable)? join.conditions {
                            visit(child(condition));
                        }
                    }
                    Op::If(parts) => {
                        for part in &$($mutable)? **parts {
                            visit(child(part));
                        }
                    }
                    Op::Switch { operand, cases, default, .. } => {
                        visit(child(operand));
                        for (values, result) in cases {
                            values.into_iter().chain([result]).map(child).for_each(&mut *visit);
                        }
                        visit(child(default));
                    }
                    Op::Typeswitch { operand, slot, cases } => {
                        visit(child(operand));
                        visit(Part::Bind(*slot));
                        cases.into_iter().for_each(|(_, result)| visit(child(result)));
                    }
                    Op::Try { body, first_slot, catches } => {
                        visit(child(body));
                        (*first_slot..).take(ERROR_VARIABLES.len()).map(Part::Bind).for_each(&mut *visit);
                        catches.into_iter().for_each(|(_, result)| visit(child(result)));
                    }
                    Op::Builtin { arguments, focus, .. } => arguments.into_iter().chain(focus).map(child).for_each(visit),
                    Op::DynamicCall(function, arguments, _) => {
                        visit(child(function));
                        arguments.into_iter().map(child).for_each(visit);
                    }
                    Op::Partial(function, arguments) => {
                        visit(child(function));
                        arguments.into_iter().flatten().map(child).for_each(visit);
                    }
                    Op::MapConstructor(entries) => {
                        entries.into_iter().flat_map(|(key, value)| [key, value]).map(child).for_each(visit);
                    }
                    Op::Construct(constructor) => {
                        if let ConstructorKind::Element { name: NodeName::Computed(name), .. }
                        | ConstructorKind::Attribute(NodeName::Computed(name))
                        | ConstructorKind::Instruction(name)
                        | ConstructorKind::Namespace(name) = &$($mutable)? constructor.kind
                        {
                            visit(child(name));
                        }
                        for part in &$($mutable)? constructor.content {
                            visit(child(part));
                        }
                    }
                    Op::Update(update) => {
                        visit(child(&$($mutable)? update.target));
                        visit(child(&$($mutable)? update.operand));
                    }
                    Op::Copy { bindings, modify, result, .. } => {
                        // Each variable is bound twice: to the copy, then to the modified copy.
                        for (slot, source) in bindings {
                            visit(child(source));
                            visit(Part::Loop(*slot));
                        }
                        visit(child(modify));
                        visit(child(result));
                    }
                }
            }
        }

        impl Clause {
            pub fn $parts<'a>(&'a $($mutable)? self, visit: &mut dyn FnMut(Part<&'a $($mutable)? Expr>)) {
                match self {
                    Clause::For(clause) => {
                        visit(Part::Child(&$($mutable)? clause.input));
                        [clause.slot].into_iter().chain(clause.position).map(Part::Loop).for_each(visit);
                    }
                    Clause::Let(slot, value) => {
                        visit(Part::Child(value));
                        visit(Part::Bind(*slot));
                    }
                    Clause::Window(window) => {
                        visit(Part::Child(&$($mutable)? window.input));
                        for condition in [&$($mutable)? window.start].into_iter().chain(&$($mutable)? window.end) {
                            condition.slots.into_iter().flatten().map(Part::Loop).for_each(&mut *visit);
                            visit(Part::Child(&$($mutable)? condition.when));
                        }
                        visit(Part::Loop(window.slot));
                    }
                    Clause::Where(test) => visit(Part::Child(test)),
                    Clause::GroupBy { keys, collected } => {
                        let mut slots = Vec::new();
                        let keys = keys.into_iter().map(|(slot, value, _)| (*slot, value));
                        for (slot, value) in keys.chain(collected.into_iter().map(|(slot, value)| (*slot, value))) {
                            visit(Part::Child(value));
                            slots.push(slot);
                        }
                        slots.into_iter().map(Part::Loop).for_each(visit);
                    }
                    Clause::OrderBy(keys) => {
                        for key in keys {
                            visit(Part::Child(&$($mutable)? key.value));
                        }
                    }
                    Clause::Count(slot) => visit(Part::Loop(*slot)),
                }
            }
        }
    };
}

traversal!(parts);
traversal!(parts_mut, mut);

impl Expr {
    pub fn children<'a>(&'a self, mut visit: impl FnMut(&'a Expr)) {
        self.parts(&mut |part| {
            if let Part::Child(child) = part {
                visit(child);
            }
        });
    }

    pub fn children_mut(&mut self, mut visit: impl FnMut(&mut Expr)) {
        self.parts_mut(&mut |part| {
            if let Part::Child(child) = part {
                visit(child);
            }
        });
    }

    /// Visits this expression and all within it, outermost first.
    pub fn descend<'a>(&'a self, visit: &mut dyn FnMut(&'a Expr)) {
        visit(self);
        self.children(|child| child.descend(visit));
    }

    /// Visits all expressions within this one and then itself, to rewrite them.
    pub fn rewrite(&mut self, rule: &mut dyn FnMut(&mut Expr)) {
        self.children_mut(|child| child.rewrite(rule));
        rule(self);
    }

    /// Whether this expression, or one within it, passes `test`.
    pub fn any(&self, test: &dyn Fn(&Expr) -> bool) -> bool {
        let mut found = test(self);
        if !found {
            self.children(|child| found = found || child.any(test));
        }
        found
    }
}

impl Clause {
    /// The slots that the clause binds.
    pub fn slots(&self) -> Vec<Slot> {
        let mut slots = Vec::new();
        self.parts(&mut |part| {
            if let Part::Bind(slot) | Part::Loop(slot) = part {
                slots.push(slot);
            }
        });
        slots
    }
}
