//! What can be told about an expression without running it.

use vdb_xdm::{Atomic, AtomicType, Item, ItemType, Sequence, ns};

use super::{Clause, Expr, For, Op, Part, Path, Predicate, Slot, Step};

impl Expr {
    pub fn take(&mut self) -> Self {
        std::mem::take(self)
    }

    pub fn constant(&self) -> Option<&Sequence> {
        match &self.op {
            Op::Constant(value) => Some(value),
            _ => None,
        }
    }

    pub fn atomic_constant(&self) -> Option<&Atomic> {
        self.constant()?.as_single().and_then(Item::as_atomic)
    }

    pub fn is_local(&self, slot: Slot) -> bool {
        matches!(self.op, Op::Local(own) if own == slot)
    }

    pub fn uses(&self, slot: Slot) -> bool {
        self.any(&|expr| expr.is_local(slot))
    }

    /// The variables that it reads and does not bind itself, perhaps with repeats.
    pub fn free_slots(&self) -> Vec<Slot> {
        let (mut read, mut bound) = (Vec::new(), foldhash::HashSet::default());
        self.descend(&mut |expr| match expr.op {
            Op::Local(slot) => read.push(slot),
            _ => expr.parts(&mut |part| {
                if let Part::Bind(slot) | Part::Loop(slot) = part {
                    bound.insert(slot);
                }
            }),
        });
        read.retain(|slot| !bound.contains(slot));
        read
    }

    /// The local name and the arguments, if this calls a built-in function of the `fn` namespace.
    pub fn as_builtin(&self) -> Option<(&str, &[Expr])> {
        match &self.op {
            Op::Builtin {
                function,
                arguments,
                ..
            } if *function.name.namespace() == ns::FN => Some((function.name.local(), arguments)),
            _ => None,
        }
    }

    /// Whether the value is always one boolean or nothing.
    pub fn is_boolean(&self) -> bool {
        match &self.op {
            Op::And(_)
            | Op::Or(_)
            | Op::Not(_)
            | Op::Exists(_)
            | Op::Compare(_)
            | Op::CompareNodes(..) => true,
            Op::InstanceOf(..)
            | Op::Cast {
                test_only: true, ..
            } => true,
            Op::Builtin { function, .. } => {
                function.signature.result.item == ItemType::Atomic(AtomicType::Boolean)
            }
            Op::Cached(_, inner) => inner.is_boolean(),
            _ => false,
        }
    }

    /// Whether the value is always nodes, in document order and without repeats.
    pub fn is_ordered_nodes(&self) -> bool {
        match &self.op {
            Op::Path(_)
            | Op::Root(_)
            | Op::Set(..)
            | Op::Database
            | Op::Rows(_)
            | Op::Documents { .. } => true,
            Op::Cached(_, inner) | Op::Filter(inner, _) => inner.is_ordered_nodes(),
            _ => false,
        }
    }

    /// The operands of an `and`, or else the expression itself.
    pub fn into_conjuncts(self) -> Vec<Expr> {
        match self.op {
            Op::And(operands) => operands,
            op => vec![op.at(self.at)],
        }
    }

    /// `self/steps`
    pub fn followed_by(mut self, steps: Vec<Step>) -> Expr {
        let Some(at) = steps.first().map(|step| step.at) else {
            return self;
        };
        if let Op::Path(path) = &mut self.op {
            path.steps.extend(steps);
            return self;
        }
        Op::Path(Box::new(Path {
            start: self,
            steps,
            relative: false,
        }))
        .at(at)
    }
}

impl Predicate {
    /// Whether an item's position may decide if it passes.
    pub fn is_positional(&self) -> bool {
        self.focus.position.is_some()
            || self.focus.size.is_some()
            || !(self.test.is_boolean() || self.test.is_ordered_nodes())
    }
}

impl For {
    pub fn plain(slot: Slot, input: Expr) -> Self {
        Self {
            slot,
            position: None,
            allowing_empty: false,
            declared: None,
            input,
        }
    }

    /// Whether it does nothing but bind each item in turn.
    pub fn is_plain(&self) -> bool {
        self.position.is_none() && !self.allowing_empty && self.declared.is_none()
    }
}

impl Clause {
    /// Whether it treats each tuple on its own, whatever came before.
    pub fn is_stateless(&self) -> bool {
        !matches!(
            self,
            Self::GroupBy { .. } | Self::OrderBy(_) | Self::Count(_)
        )
    }
}
