//! Function calls, references and inline functions.

use std::rc::Rc;

use vdb_xdm::{QName, SchemaType, SequenceType, Signature, ns};
use vdb_xquery_lib::Builtin;

use super::{Compiler, cast_target};
use crate::fault::{Fault, Static};
use crate::plan::{Cast, Expr, Function, Offset, Op, UpdateKind, VDB_NAMESPACE};
use crate::suggest;
use crate::syntax::ast::{self, Name};

/// No function takes more arguments, not even `fn:concat`.
pub const MAX_ARITY: usize = 1 << 20;

enum Callee {
    Declared(usize),
    Builtin(Rc<Builtin>),
    Cast(QName, Box<Cast>),
    Database,
}

impl Compiler<'_> {
    fn callee(&self, name: &Name, arity: usize) -> Static<Callee> {
        let resolved = self.function_name(name)?;
        if arity > MAX_ARITY {
            return Err(Fault::new(
                "FOAR0002",
                "the number of arguments is too large",
                name.at,
            ));
        }
        if let Some(index) = self.visible(self.functions.get(&(resolved.clone(), arity))) {
            return Ok(Callee::Declared(index));
        }
        if let Some(function) = Builtin::find(&resolved, arity) {
            return Ok(Callee::Builtin(Rc::new(function)));
        }
        match (resolved.namespace().as_str(), name.local.as_str(), arity) {
            (ns::FN | VDB_NAMESPACE, "common-schema", 0) => return Ok(Callee::Database),
            (ns::XS, local, 1) => {
                if let Some(target) = SchemaType::from_name(local).and_then(cast_target) {
                    let cast = Cast {
                        target,
                        optional: true,
                        statics: self.statics.clone(),
                    };
                    return Ok(Callee::Cast(
                        QName::new(ns::XS, "xs", local),
                        Box::new(cast),
                    ));
                }
            }
            _ => {}
        }
        let mut known = Builtin::names();
        known.extend(self.functions.keys().map(|(name, _)| name.clone()));
        known.push(QName::new(ns::FN, "fn", "common-schema"));
        let message = if known.contains(&resolved) {
            format!(
                "the function {name}() cannot be called with {arity} argument{}",
                if arity == 1 { "" } else { "s" }
            )
        } else {
            let peers = known
                .iter()
                .filter(|known| known.namespace() == resolved.namespace());
            format!(
                "the function {name}() is not known{}",
                suggest::nearest(&name.local, peers.map(|name| name.local().as_str()))
            )
        };
        Err(Fault::new("XPST0017", message, name.at))
    }

    /// As much of the focus as `function` reads.
    fn focus_for(&mut self, function: &Builtin, at: Offset) -> Vec<Expr> {
        let mut focus = Vec::new();
        if function.uses_focus {
            focus.push(self.context_item().at(at));
            if ["position", "last", "function-lookup"].contains(&function.name.local().as_str()) {
                focus
                    .extend([true, false].map(|position| self.context_number(position, at).at(at)));
            }
        }
        focus
    }

    pub(super) fn call(&mut self, name: &Name, written: &[Option<ast::Expr>]) -> Static<Op> {
        let at = name.at;
        if written.iter().any(Option::is_none) {
            let function = self.reference(name, written.len())?.boxed(at);
            return self.apply(function, written);
        }
        if let [Some(node), Some(uri)] = written
            && self.function_name(name)?.is(ns::FN, "put")
        {
            return self.update(UpdateKind::Put, node, Some(uri));
        }
        let mut arguments: Vec<Expr> = written
            .iter()
            .flatten()
            .map(|argument| self.simple(argument))
            .collect::<Static<_>>()?;
        let function = match self.callee(name, arguments.len())? {
            Callee::Declared(index) => return Ok(Op::Call(index, arguments)),
            Callee::Cast(_, cast) => {
                return Ok(Op::Cast {
                    operand: Box::new(arguments.remove(0)),
                    cast,
                    test_only: false,
                });
            }
            Callee::Database => return Ok(Op::Database),
            Callee::Builtin(function) => function,
        };
        // The evaluator has operators of its own for the functions that need not see all of their input.
        let local = if *function.name.namespace() == ns::FN {
            name.local.as_str()
        } else {
            ""
        };
        let mut only = || {
            Box::new(
                arguments
                    .pop()
                    .unwrap_or_else(|| self.context_item().at(at)),
            )
        };
        Ok(match local {
            "true" | "false" => Op::Constant((local == "true").into()),
            "not" => Op::Not(only()),
            "boolean" => Op::And(vec![*only()]),
            "exists" => Op::Exists(only()),
            "empty" => Op::Not(Op::Exists(only()).boxed(at)),
            "count" => Op::Count(only()),
            "data" => Op::Data(only()),
            "head" => Op::Slice {
                input: only(),
                skip: 0,
                take: 1,
            },
            "position" | "last" => self.context_number(local == "position", at),
            _ => {
                let focus = self.focus_for(&function, at);
                Op::Builtin {
                    function,
                    statics: self.statics.clone(),
                    arguments,
                    focus,
                }
            }
        })
    }

    /// A dynamic call, or a partial application if an argument is a placeholder.
    pub(super) fn apply(
        &mut self,
        function: Box<Expr>,
        written: &[Option<ast::Expr>],
    ) -> Static<Op> {
        let compile = |argument: &Option<ast::Expr>| {
            argument
                .as_ref()
                .map(|argument| self.simple(argument))
                .transpose()
        };
        let arguments: Vec<_> = written.iter().map(compile).collect::<Static<_>>()?;
        if arguments.iter().any(Option::is_none) {
            return Ok(Op::Partial(function, arguments));
        }
        Ok(Op::DynamicCall(
            function,
            arguments.into_iter().flatten().collect(),
            self.statics.clone(),
        ))
    }

    pub(super) fn reference(&mut self, name: &Name, arity: usize) -> Static<Op> {
        Ok(match self.callee(name, arity)? {
            Callee::Declared(index) => Op::Closure(index, Vec::new()),
            Callee::Cast(name, cast) => Op::CastReference(name, cast),
            Callee::Builtin(function) => {
                let focus = self.focus_for(&function, name.at);
                Op::BuiltinReference {
                    function,
                    statics: self.statics.clone(),
                    focus,
                }
            }
            Callee::Database => {
                let (body, _) = self.body(true, |_| Ok(Op::Database.at(name.at)))?;
                let signature = Rc::new(Signature {
                    parameters: Vec::new(),
                    result: SequenceType::ANY,
                });
                let name = Some(self.function_name(name)?);
                self.program.functions.push(Function {
                    private: false,
                    name,
                    signature,
                    body,
                    captured: Vec::new(),
                    updating: false,
                });
                Op::Closure(self.program.functions.len() - 1, Vec::new())
            }
        })
    }

    /// Adds a function to the program, still without a body.
    pub(super) fn add_function(
        &mut self,
        name: Option<QName>,
        function: &ast::Function,
        updating: bool,
    ) -> Static<usize> {
        let ty = |declared: &Option<_>| {
            Ok(self
                .declared_type(declared.as_ref())?
                .unwrap_or(SequenceType::ANY))
        };
        let parameters = function
            .parameters
            .iter()
            .map(|parameter| ty(&parameter.declared))
            .collect::<Static<_>>()?;
        let signature = Rc::new(Signature {
            parameters,
            result: ty(&function.result)?,
        });
        self.program.functions.push(Function {
            name,
            signature,
            body: 0,
            captured: Vec::new(),
            updating,
            private: false,
        });
        Ok(self.program.functions.len() - 1)
    }

    /// Compiles a function's body, and gives the variables that it captures.
    pub(super) fn define_function(
        &mut self,
        index: usize,
        function: &ast::Function,
        at: Offset,
    ) -> Static<Vec<Expr>> {
        let Some(body) = &function.body else {
            return Err(Fault::new(
                "XPST0017",
                "external functions are not available",
                at,
            ));
        };
        let (body, frame) = self.body(true, |this| {
            function
                .parameters
                .iter()
                .try_for_each(|parameter| this.declare(&parameter.name).map(drop))?;
            this.check_distinct(function.parameters.len(), "XQST0039", at)?;
            if this.program.functions[index].updating {
                this.updating(body)
            } else {
                this.simple(body)
            }
        })?;
        let compiled = &mut self.program.functions[index];
        compiled.body = body;
        compiled.captured = frame.captures.iter().map(|(.., slot)| *slot).collect();
        Ok(frame
            .captures
            .iter()
            .map(|(_, source, _)| Op::Local(*source).at(at))
            .collect())
    }

    pub(super) fn inline_function(&mut self, function: &ast::Function, at: Offset) -> Static<Op> {
        if self.annotations(&function.annotations)?.visibilities > 0 {
            return Err(Fault::new(
                "XQST0125",
                "an inline function is neither %public nor %private",
                at,
            ));
        }
        let index = self.add_function(None, function, false)?;
        Ok(Op::Closure(
            index,
            self.define_function(index, function, at)?,
        ))
    }
}
