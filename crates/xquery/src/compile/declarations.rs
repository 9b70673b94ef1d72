//! Modules, and the variables and functions that they declare.
//!
//! Modules may import each other in a circle, and a declaration may refer to a later one. So all
//! modules are loaded, then all names are declared, and only then are bodies compiled.

use std::rc::Rc;

use vdb_xdm::{Occurrence, QName, SequenceType, ns};

use super::types::RESERVED_NAMESPACES;
use super::{Compiler, Declared};
use crate::fault::{Fault, Static};
use crate::plan::{CONTEXT_ITEM, Global, Offset};
use crate::syntax::{self, ast, ast::Declaration};

impl Compiler<'_> {
    pub(super) fn query(&mut self, text: &str) -> Static<()> {
        let modules = self.load(text)?;
        self.program.globals.push(Global {
            name: None,
            declared: Vec::new(),
            external: true,
            private: false,
            body: None,
        });
        let mut indexes = Vec::new();
        for (number, module) in modules.iter().enumerate() {
            self.enter(number);
            let declare =
                |(declaration, at): &(Declaration, Offset)| self.declare_name(declaration, *at);
            indexes.push(
                module
                    .prolog
                    .iter()
                    .map(declare)
                    .collect::<Static<Vec<_>>>()?,
            );
        }
        self.check_imports(&modules)?;
        self.enter(0);
        for name in &self.options.variables {
            if self.visible(self.variables.get(name)).is_none() {
                self.add_global(name.clone(), Vec::new(), true, false);
            }
        }
        self.serialization_options(&modules[0])?;
        let Some(body) = &modules[0].body else {
            return Err(Fault::new(
                "XPST0003",
                "a library module cannot be run; import it from a query",
                0,
            ));
        };
        self.body(false, |this| this.expr(body))?;
        for (number, (module, indexes)) in modules.iter().zip(indexes).enumerate() {
            self.enter(number);
            for ((declaration, at), index) in module.prolog.iter().zip(indexes) {
                self.define(declaration, index, *at)?;
            }
        }
        Ok(())
    }

    fn enter(&mut self, module: usize) {
        self.module = module;
        self.statics = self.settings().statics.clone();
    }

    /// Parses the main module and all that it imports, and reads their settings.
    fn load(&mut self, text: &str) -> Static<Vec<ast::Module>> {
        let (text, base) = self.sources.add(text, None)?;
        let mut modules = vec![syntax::parse(text, base)?];
        let mut loaded: Vec<String> = Vec::new();
        while let Some(module) = modules.get(self.modules.len()) {
            let settings = self.read_settings(module)?;
            self.modules.push(Rc::new(settings));
            let mut imported = Vec::new();
            for (declaration, at) in &module.prolog {
                if let Declaration::Import { uri, .. } = declaration
                    && !loaded.contains(uri)
                {
                    loaded.push(uri.clone());
                    imported.extend(self.library(uri, *at)?);
                }
            }
            modules.extend(imported);
        }
        Ok(modules)
    }

    fn library(&mut self, uri: &str, at: Offset) -> Static<Vec<ast::Module>> {
        let texts = self
            .options
            .modules
            .map_or(Ok(Vec::new()), |find| find(uri))
            .map_err(|error| Fault { error, at })?;
        if texts.is_empty() {
            return Err(Fault::new(
                "XQST0059",
                format!("no library module has the namespace \"{uri}\""),
                at,
            ));
        }
        let parse = |text: &String| {
            let (text, base) = self.sources.add(text, Some(uri))?;
            let module = syntax::parse(text, base)?;
            match &module.target {
                Some((_, target)) if target.is_empty() => Err(Fault::new(
                    "XQST0088",
                    "a module's namespace cannot be empty",
                    module.at,
                )),
                Some((_, target)) if target == uri => Ok(module),
                _ => Err(Fault::new(
                    "XQST0059",
                    format!("the module found for \"{uri}\" does not declare that namespace"),
                    at,
                )),
            }
        };
        texts.iter().map(parse).collect()
    }

    fn add_global(
        &mut self,
        name: QName,
        declared: Vec<SequenceType>,
        external: bool,
        private: bool,
    ) -> usize {
        let index = self.program.globals.len();
        self.variables
            .entry(name.clone())
            .or_default()
            .push(Declared {
                index,
                module: self.module,
                private,
            });
        self.program.globals.push(Global {
            name: Some(name),
            declared,
            external,
            private,
            body: None,
        });
        index
    }

    /// Brings a variable or a function into scope, and gives its position in the program.
    fn declare_name(&mut self, declaration: &Declaration, at: Offset) -> Static<usize> {
        let fail = |code, message: &str| Err(Fault::new(code, message, at));
        let target = self.settings().target.clone();
        let is_foreign = |name: &QName| {
            target
                .as_ref()
                .is_some_and(|target| target != name.namespace())
        };
        match declaration {
            Declaration::Variable {
                annotations,
                binding,
                external,
                ..
            } => {
                let (name, annotations) = (
                    self.plain_name(&binding.name)?,
                    self.annotations(annotations)?,
                );
                if annotations.visibilities > 1 {
                    return fail(
                        "XQST0116",
                        "a variable can be %public or %private only once",
                    );
                }
                if is_foreign(&name) {
                    return fail(
                        "XQST0048",
                        &format!("${name} is not in its module's namespace"),
                    );
                }
                let declared = self
                    .declared_type(binding.declared.as_ref())?
                    .into_iter()
                    .collect();
                Ok(self.add_global(name, declared, *external, annotations.private))
            }
            Declaration::Function(name, function) => {
                let (name, annotations) = (
                    self.function_name(name)?,
                    self.annotations(&function.annotations)?,
                );
                let updating = function.updating || annotations.updating;
                if annotations.visibilities > 1 {
                    return fail(
                        "XQST0106",
                        "a function can be %public or %private only once",
                    );
                } else if name.namespace().is_empty() {
                    return fail(
                        "XQST0060",
                        &format!("the function {name} needs a namespace"),
                    );
                } else if RESERVED_NAMESPACES.contains(&name.namespace().as_str()) {
                    return fail(
                        "XQST0045",
                        &format!(
                            "the function {name} is in a reserved namespace; use the prefix \"local\""
                        ),
                    );
                } else if is_foreign(&name) {
                    return fail(
                        "XQST0048",
                        &format!("the function {name} is not in its module's namespace"),
                    );
                } else if updating && function.result.is_some() {
                    return fail("XUST0028", "an updating function has no result type");
                }
                let index = self.add_function(Some(name.clone()), function, updating)?;
                self.program.functions[index].private = annotations.private;
                let declared = Declared {
                    index,
                    module: self.module,
                    private: annotations.private,
                };
                self.functions
                    .entry((name, function.parameters.len()))
                    .or_default()
                    .push(declared);
                Ok(index)
            }
            Declaration::ContextItem { value: Some(_), .. }
            | Declaration::ContextItem {
                external: false, ..
            } if target.is_some() => fail(
                "XQST0113",
                "a library module cannot give the context item a value",
            ),
            Declaration::ContextItem {
                declared, external, ..
            } => {
                let declared = declared
                    .as_ref()
                    .map(|item| self.item_type(item))
                    .transpose()?;
                let context = &mut self.program.globals[CONTEXT_ITEM];
                context
                    .declared
                    .extend(declared.map(|item| SequenceType::new(item, Occurrence::One)));
                context.external &= external;
                Ok(CONTEXT_ITEM)
            }
            Declaration::Option(name, _)
                if *self.name_in(name, ns::XQUERY)?.namespace() == ns::OUTPUT
                    && target.is_some() =>
            {
                fail(
                    "XQST0108",
                    "a library module cannot set serialization options",
                )
            }
            Declaration::Revalidation { skip: false } => {
                fail("XUST0026", "only \"revalidation skip\" is supported")
            }
            _ => Ok(0),
        }
    }

    /// Refuses two declarations of a name that one module can both see.
    fn check_imports(&self, modules: &[ast::Module]) -> Static<()> {
        let variables = self
            .variables
            .iter()
            .map(|(name, all)| ("XQST0049", name, all));
        let functions = self
            .functions
            .iter()
            .map(|((name, _), all)| ("XQST0034", name, all));
        for (code, name, all) in variables.chain(functions).filter(|(.., all)| all.len() > 1) {
            for (number, module) in modules.iter().enumerate() {
                if all
                    .iter()
                    .filter(|declared| self.is_visible(declared, number))
                    .count()
                    > 1
                {
                    return Err(Fault::new(
                        code,
                        format!("{name} is declared twice"),
                        module.at,
                    ));
                }
            }
        }
        Ok(())
    }

    fn define(&mut self, declaration: &Declaration, index: usize, at: Offset) -> Static<()> {
        match declaration {
            Declaration::Variable {
                value: Some(value), ..
            }
            | Declaration::ContextItem {
                value: Some(value), ..
            } => {
                self.initializing = Some(index);
                self.program.globals[index].body =
                    Some(self.body(false, |this| this.simple(value))?.0);
                self.initializing = None;
            }
            Declaration::Function(_, function) => drop(self.define_function(index, function, at)?),
            _ => {}
        }
        Ok(())
    }
}
