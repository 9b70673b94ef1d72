//! The operators that read the database.

use vdb_xdm::{Result, Sequence};

use super::{Flow, Machine};
use crate::federation::{View, no_database};
use crate::plan::{Expr, Op};

impl<'a> Machine<'a> {
    /// There is none while constants are evaluated for a plan, and no `try` may take that for an answer.
    fn view(&self) -> Result<&'a View<'a>> {
        self.view.ok_or_else(|| no_database().into_fatal())
    }

    /// Sends on the conditions that wrap `expr`, and gives what they wrap.
    fn restricted<'e>(&mut self, mut expr: &'e Expr) -> Result<&'e Expr> {
        while let Op::Restrict {
            field,
            compare,
            value,
            rows,
        } = &expr.op
        {
            if self.view()?.is_unread(field.alias) {
                match self.eval(value).and_then(Sequence::atomized) {
                    Ok(values) => self.view()?.restrict(*field, *compare, &values),
                    Err(error) if error.fatal => return Err(error),
                    // The condition is still tested on each row, and raises the error if there is one.
                    Err(_) => {}
                }
            }
            expr = rows;
        }
        Ok(expr)
    }

    pub(super) fn fetch(&mut self, expr: &Expr) -> Result<Sequence> {
        match &expr.op {
            Op::Restrict { .. } => self.restricted(expr).and_then(|rows| self.eval(rows)),
            op => self.view()?.fetch(op),
        }
    }

    /// Hands over the value of any expression: whole, or in parts if it is rows that need not be kept.
    #[inline]
    pub(super) fn in_batches(
        &mut self,
        expr: &Expr,
        mut take: impl FnMut(&mut Self, Sequence) -> Result<Flow>,
    ) -> Result<Flow> {
        let expr = self.restricted(expr)?;
        if let Op::Rows(scan) = expr.op {
            let wants_more = self
                .view()?
                .stream(scan, &mut |rows| Ok(take(self, rows)? == Flow::Next))?;
            return Ok(if wants_more { Flow::Next } else { Flow::Stop });
        }
        let value = self.eval(expr)?;
        take(self, value)
    }
}
