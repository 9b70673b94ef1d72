//! Rewrites that keep a query's meaning and make it cheaper.

mod hoist;
mod inline;
mod joins;
mod simplify;
mod stability;

use crate::plan::Program;
pub use inline::substitute;
pub use simplify::simplify;
pub use stability::Stability;

/// Brings a plan into the few shapes that the later rewrites look for.
pub fn normalise(program: &mut Program) {
    for body in &mut program.bodies {
        body.expr.rewrite(&mut simplify);
        // Moving one variable can leave another unused, or used once.
        for _ in 0..2 {
            inline::lets(body);
            body.expr.rewrite(&mut simplify);
        }
    }
}

/// Finds joins, and takes out of loops what does not depend on them.
pub fn finish(program: &mut Program) {
    let stability = Stability::of(program);
    for index in 0..program.bodies.len() {
        let (repeats, body) = (program.is_function(index), &mut program.bodies[index]);
        body.expr.rewrite(&mut |expr| joins::find(expr, &stability));
        hoist::invariants(body, repeats, &stability, &mut program.memos);
    }
}
