//! `fn:load-xquery-module`. Each loaded module is a program of its own, with its own variables, and
//! the machine changes over to it for as long as one of its functions runs.

use std::cell::OnceCell;
use std::mem::swap;
use std::rc::Rc;

use foldhash::HashMap;
use vdb_xdm::{Atomic, Error, Function, Item, Map, QName, Result, Sequence, err};

use super::{Global, Kept, Machine};
use crate::fault::Sources;
use crate::federation::View;
use crate::plan::Program;
use crate::{Inputs, Options, Query};

const MAX_LOADS: usize = 1000;

/// Keeps loaded modules in place until the run ends: each holds the shelf for the next.
#[derive(Default)]
pub struct Shelf(OnceCell<Box<(Query, Inputs, Shelf)>>);

/// The part of a machine's state that belongs to one program.
struct Unit<'a> {
    program: &'a Program,
    sources: &'a Sources,
    inputs: &'a Inputs,
    view: Option<&'a View<'a>>,
    globals: Vec<Global>,
    memos: Vec<(u64, Kept)>,
}

#[derive(Default)]
pub struct Loaded<'a> {
    /// None while a query is being planned.
    pub shelf: Option<&'a Shelf>,
    /// All programs but the one that is running.
    waiting: Vec<Unit<'a>>,
    /// By namespace, the modules that were loaded without values.
    known: HashMap<String, Map>,
}

/// Whether `function` is the one at `index` in the program.
pub fn declares(program: &Program, index: usize, function: &Function) -> bool {
    program
        .functions
        .get(index)
        .is_some_and(|declared| Rc::ptr_eq(&declared.signature, function.signature()))
}

impl Machine<'_> {
    /// The waiting program that [`declares`] a function.
    pub(super) fn unit_of(&self, index: usize, function: &Function) -> Option<usize> {
        let mut units = self.modules.waiting.iter();
        units.position(|unit| declares(unit.program, index, function))
    }

    pub(super) fn in_unit<T>(&mut self, unit: usize, work: impl FnOnce(&mut Self) -> T) -> T {
        self.exchange(unit);
        let result = work(self);
        self.exchange(unit);
        result
    }

    fn exchange(&mut self, unit: usize) {
        let unit = &mut self.modules.waiting[unit];
        swap(&mut self.program, &mut unit.program);
        swap(&mut self.sources, &mut unit.sources);
        swap(&mut self.inputs, &mut unit.inputs);
        swap(&mut self.view, &mut unit.view);
        swap(&mut self.globals, &mut unit.globals);
        swap(&mut self.memos, &mut unit.memos);
    }

    pub(super) fn load_module(&mut self, namespace: &str, inputs: Inputs) -> Result<Map> {
        let is_plain = inputs.context.is_none() && inputs.variables.is_empty();
        if let Some(module) = self.modules.known.get(namespace).filter(|_| is_plain) {
            return Ok(module.clone());
        }
        if self.modules.waiting.len() == MAX_LOADS {
            return Err(Error::limit(format!(
                "a query cannot load more than {MAX_LOADS} modules"
            )));
        }
        let shelf = self
            .modules
            .shelf
            .ok_or_else(|| err!(FOQM0006, "no module can be loaded here").into_fatal())?;
        let query = self.compile_module(namespace)?;
        check_inputs(&query.program, &inputs)?;
        let (query, inputs, next) = &**shelf
            .0
            .get_or_init(|| Box::new((query, inputs, Shelf::default())));
        self.modules.shelf = Some(next);
        self.modules.waiting.push(Unit {
            program: &query.program,
            sources: &query.sources,
            inputs,
            view: None,
            globals: vec![Global::Unknown; query.program.globals.len()],
            memos: vec![(0, Kept::Nothing); query.program.memos],
        });
        let module = self.in_unit(self.modules.waiting.len() - 1, |this| {
            this.exports(namespace)
        })?;
        if is_plain {
            self.modules.known.insert(namespace.into(), module.clone());
        }
        Ok(module)
    }

    fn compile_module(&self, namespace: &str) -> Result<Query> {
        if self.host.modules(namespace)?.is_empty() {
            return Err(err!(
                FOQM0002,
                "no library module has the namespace \"{namespace}\""
            ));
        }
        let options = Options {
            modules: Some(&|namespace| self.host.modules(namespace)),
            ..Options::default()
        };
        let literal = namespace.replace('&', "&amp;").replace('"', "&quot;");
        match Query::compile(&format!("import module \"{literal}\"; ()"), &options) {
            Ok(query) if query.federated => Err(err!(
                FOQM0006,
                "the module \"{namespace}\" calls common-schema(), so it cannot be loaded; import it"
            )),
            Err(error) if !error.fatal => Err(error.recode("FOQM0003")),
            compiled => compiled,
        }
    }

    /// The running program's public variables and functions in a namespace.
    fn exports(&mut self, namespace: &str) -> Result<Map> {
        let program = self.program;
        let key = |name: &Option<QName>, private: bool| {
            name.clone()
                .filter(|name| !private && *name.namespace() == namespace)
                .map(Atomic::QName)
        };
        let (mut variables, mut functions, mut module) = (Map::new(), Map::new(), Map::new());
        for (index, global) in program.globals.iter().enumerate() {
            if let Some(name) = key(&global.name, global.private) {
                variables.insert(name, self.global(index)?);
            }
        }
        for (index, function) in program.functions.iter().enumerate() {
            if let Some(name) = key(&function.name, function.private) {
                let mut arities = match functions.get(&name).and_then(Sequence::first) {
                    Some(Item::Map(known)) => known,
                    _ => Map::new(),
                };
                arities.insert(
                    function.signature.parameters.len(),
                    self.declared_item(index, Vec::new()),
                );
                functions.insert(name, arities);
            }
        }
        module.insert("variables", variables);
        module.insert("functions", functions);
        Ok(module)
    }
}

fn check_inputs(program: &Program, inputs: &Inputs) -> Result<()> {
    for global in program.globals.iter().filter(|global| global.external) {
        if let Some(value) = inputs.value_of(global.name.as_ref())
            && let Some(ty) = global.declared.iter().find(|ty| !ty.matches(&value))
        {
            return Err(err!(
                FOQM0005,
                "the module needs {ty}, not {}",
                value.type_name()
            ));
        }
    }
    Ok(())
}
