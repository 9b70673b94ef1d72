//! Which expressions give the same value each time that their variables are the same.

use vdb_xdm::ItemType;

use crate::plan::{Expr, Op, Program};

/// For each function of a program, whether it is stable.
pub struct Stability(Vec<bool>);

impl Stability {
    pub fn of(program: &Program) -> Self {
        let mut stability = Self(vec![true; program.functions.len()]);
        let mut callers = vec![Vec::new(); program.functions.len()];
        let mut unstable = Vec::new();
        for (index, function) in program.functions.iter().enumerate() {
            let body = &program.bodies[function.body].expr;
            body.descend(&mut |expr| {
                if let Op::Call(callee, _) = expr.op {
                    callers[callee].push(index);
                }
            });
            if !stability.holds(body) {
                unstable.push(index);
            }
        }
        while let Some(index) = unstable.pop() {
            if std::mem::take(&mut stability.0[index]) {
                unstable.append(&mut callers[index]);
            }
        }
        stability
    }

    /// False if the expression may make new nodes or have an effect.
    pub fn holds(&self, expr: &Expr) -> bool {
        !expr.any(&|part| match &part.op {
            Op::Construct(_) | Op::Update(_) | Op::Copy { .. } | Op::DynamicCall(..) => true,
            Op::Call(function, _) => !self.0[*function],
            Op::Builtin { function, .. } => {
                function.volatile
                    || function
                        .signature
                        .parameters
                        .iter()
                        .any(|ty| matches!(ty.item, ItemType::Function(_)))
            }
            _ => false,
        })
    }
}
