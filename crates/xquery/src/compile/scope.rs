//! Names and variables in scope.

use vdb_xdm::{Collation, QName, Str, ns};

use super::Compiler;
use crate::fault::{Fault, Static};
use crate::plan::{Body, CONTEXT_ITEM, Expr, Focus, Offset, Op, Slot};
use crate::syntax::ast::{Name, Qualifier};

/// The variables of one function body, initializer or query body.
#[derive(Default)]
pub struct Frame {
    pub variables: Vec<(QName, Slot)>,
    /// Variables of the enclosing frame: the name, the slot there and the slot here.
    pub captures: Vec<(QName, Slot, Slot)>,
    pub slots: usize,
    foci: Vec<Focus>,
    is_function: bool,
}

impl Frame {
    fn new_slot(&mut self) -> Slot {
        self.slots += 1;
        self.slots - 1
    }
}

/// The slot of a variable in the last frame, which captures it if it belongs to an earlier one.
fn find_local(frames: &mut [Frame], name: &QName) -> Option<Slot> {
    let (frame, outer) = frames.split_last_mut()?;
    let own = frame
        .variables
        .iter()
        .rfind(|(known, _)| known == name)
        .map(|(_, slot)| *slot);
    own.or_else(|| {
        frame
            .captures
            .iter()
            .find(|(known, ..)| known == name)
            .map(|(.., slot)| *slot)
    })
    .or_else(|| {
        let (source, slot) = (find_local(outer, name)?, frame.new_slot());
        frame.captures.push((name.clone(), source, slot));
        Some(slot)
    })
}

impl Compiler<'_> {
    pub(super) fn frame(&mut self) -> &mut Frame {
        self.frames
            .last_mut()
            .expect("expressions are compiled within a body")
    }

    pub(super) fn new_slot(&mut self) -> Slot {
        self.frame().new_slot()
    }

    /// Compiles a body in a frame of its own, and gives its position in the program.
    pub(super) fn body(
        &mut self,
        is_function: bool,
        compile: impl FnOnce(&mut Self) -> Static<Expr>,
    ) -> Static<(usize, Frame)> {
        let index = self.program.bodies.len();
        self.program.bodies.push(Body::default());
        self.frames.push(Frame {
            is_function,
            ..Frame::default()
        });
        let expr = compile(self)?;
        let frame = self.frames.pop().unwrap_or_default();
        self.program.bodies[index] = Body {
            expr,
            slots: frame.slots,
        };
        Ok((index, frame))
    }

    /// Runs `compile`, then takes the variables that it declared out of scope.
    pub(super) fn scoped<T>(&mut self, compile: impl FnOnce(&mut Self) -> Static<T>) -> Static<T> {
        let before = self.frame().variables.len();
        let result = compile(self);
        self.frame().variables.truncate(before);
        result
    }

    pub(super) fn declare(&mut self, name: &Name) -> Static<Slot> {
        let name = self.plain_name(name)?;
        Ok(self.declare_resolved(name))
    }

    pub(super) fn declare_resolved(&mut self, name: QName) -> Slot {
        let slot = self.new_slot();
        self.frame().variables.push((name, slot));
        slot
    }

    /// Raises `code` if the last `count` variables declared do not all have different names.
    pub(super) fn check_distinct(&mut self, count: usize, code: &str, at: Offset) -> Static<()> {
        let mut seen = foldhash::HashSet::default();
        match self
            .frame()
            .variables
            .iter()
            .rev()
            .take(count)
            .find(|(name, _)| !seen.insert(name))
        {
            Some((name, _)) => Err(Fault::new(code, format!("${name} is declared twice"), at)),
            None => Ok(()),
        }
    }

    pub(super) fn variable(&mut self, name: &Name) -> Static<Op> {
        let resolved = self.plain_name(name)?;
        if let Some(slot) = find_local(&mut self.frames, &resolved) {
            return Ok(Op::Local(slot));
        }
        match self.visible(self.variables.get(&resolved)) {
            Some(index) if self.initializing != Some(index) => Ok(Op::Global(index)),
            _ => Err(Fault::new(
                "XPST0008",
                format!("the variable ${name} is not declared"),
                name.at,
            )),
        }
    }

    /// Compiles an expression under a new focus.
    pub(super) fn focused(
        &mut self,
        compile: impl FnOnce(&mut Self) -> Static<Expr>,
    ) -> Static<(Focus, Expr)> {
        let focus = Focus {
            item: self.new_slot(),
            position: None,
            size: None,
        };
        self.frame().foci.push(focus);
        let expr = compile(self)?;
        Ok((self.frame().foci.pop().unwrap_or(focus), expr))
    }

    pub(super) fn context_item(&mut self) -> Op {
        let frame = self.frame();
        match frame.foci.last() {
            Some(focus) => Op::Local(focus.item),
            None if frame.is_function => Op::NoFocus,
            None => Op::Global(CONTEXT_ITEM),
        }
    }

    /// The context position, or else the size.
    pub(super) fn context_number(&mut self, position: bool, at: Offset) -> Op {
        let frame = self.frame();
        let Some(focus) = frame.foci.last_mut() else {
            return Op::Count(self.context_item().boxed(at));
        };
        let slot = if position {
            &mut focus.position
        } else {
            &mut focus.size
        };
        Op::Local(*slot.get_or_insert_with(|| {
            frame.slots += 1;
            frame.slots - 1
        }))
    }

    pub(super) fn namespace(
        &self,
        qualifier: &Qualifier,
        default: &str,
        at: Offset,
    ) -> Static<Str> {
        match qualifier {
            Qualifier::None => Ok(default.into()),
            Qualifier::Uri(uri) if uri == ns::XMLNS => Err(Fault::new(
                "XQST0070",
                "no name can be in the xmlns namespace",
                at,
            )),
            Qualifier::Uri(uri) => Ok(uri.as_str().into()),
            Qualifier::Prefix(prefix) => self.statics.resolve_prefix(prefix).ok_or_else(|| {
                Fault::new(
                    "XPST0081",
                    format!("the prefix \"{prefix}\" is not declared"),
                    at,
                )
            }),
        }
    }

    pub(super) fn name_in(&self, name: &Name, default: &str) -> Static<QName> {
        let prefix = if let Qualifier::Prefix(prefix) = &name.qualifier {
            prefix.as_str()
        } else {
            ""
        };
        Ok(QName::new(
            self.namespace(&name.qualifier, default, name.at)?,
            prefix,
            name.local.as_str(),
        ))
    }

    /// The name of a variable or an attribute: without a prefix it is in no namespace.
    pub(super) fn plain_name(&self, name: &Name) -> Static<QName> {
        self.name_in(name, "")
    }

    /// The name of an element or a type.
    pub(super) fn element_name(&self, name: &Name) -> Static<QName> {
        self.name_in(name, &self.statics.resolve_prefix("").unwrap_or_default())
    }

    pub(super) fn function_name(&self, name: &Name) -> Static<QName> {
        self.name_in(name, &self.settings().function_namespace)
    }

    /// A named collation, or the default one.
    pub(super) fn collation(&self, uri: Option<&str>, at: Offset) -> Static<Collation> {
        let Some(uri) = uri else {
            return Ok(self.statics.collation.clone());
        };
        vdb_xquery_lib::collation(uri, self.statics.base_uri.as_deref()).map_err(|error| Fault {
            error: error.recode("XQST0076"),
            at,
        })
    }
}
