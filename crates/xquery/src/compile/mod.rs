//! From syntax to plan: resolves names, assigns slots and raises the static errors.

mod calls;
mod constructors;
mod declarations;
mod expressions;
mod flwor;
mod output;
mod scope;
mod settings;
mod types;
mod updating;

use std::rc::Rc;

use foldhash::HashMap;
use vdb_xdm::{CopyMode, Node, QName, Result, Str};
use vdb_xquery_lib::{DecimalFormat, Output};

use crate::fault::Sources;
use crate::plan::{Program, Statics};
pub use calls::MAX_ARITY;
use scope::Frame;
pub use types::cast_target;

/// Finds the texts of the library modules that have a namespace.
pub type ModuleResolver<'a> = &'a dyn Fn(&str) -> Result<Vec<String>>;

/// Finds the document at a URI.
pub type DocumentResolver<'a> = &'a dyn Fn(&str) -> Result<Node>;

/// The static context that a query starts with.
#[derive(Default)]
pub struct Options<'a> {
    pub base_uri: Option<Str>,
    /// `(prefix, URI)` pairs. The empty prefix is the default element namespace's.
    pub namespaces: Vec<(Str, Str)>,
    /// External variables that the query need not declare.
    pub variables: Vec<QName>,
    /// The default format has no name.
    pub decimal_formats: Vec<(Option<QName>, DecimalFormat)>,
    pub default_collation: Option<Str>,
    pub modules: Option<ModuleResolver<'a>>,
    /// Reads the document that `output:parameter-document` names.
    pub documents: Option<DocumentResolver<'a>>,
}

/// What one module's prolog sets.
#[derive(Clone)]
struct Settings {
    statics: Statics,
    function_namespace: Str,
    boundary_space: bool,
    empty_greatest: bool,
    mode: CopyMode,
    target: Option<Str>,
    imports: Vec<Str>,
}

/// A global variable or a function, by its position in the program.
#[derive(Clone, Copy)]
struct Declared {
    index: usize,
    module: usize,
    private: bool,
}

struct Compiler<'a> {
    options: &'a Options<'a>,
    sources: &'a mut Sources,
    program: Program,
    output: Output,
    modules: Vec<Rc<Settings>>,
    variables: HashMap<QName, Vec<Declared>>,
    functions: HashMap<(QName, usize), Vec<Declared>>,
    /// The module being compiled, and its static context at the current expression.
    module: usize,
    statics: Statics,
    /// The namespace declarations of the enclosing direct constructors.
    start_tag_namespaces: Vec<(Str, Str)>,
    /// The global variable whose initializer this is, and which is not in scope in it.
    initializing: Option<usize>,
    /// The body being compiled, after those of the functions that enclose it.
    frames: Vec<Frame>,
}

/// Compiles a main module with the modules that it imports. Also gives its serialization parameters.
pub fn compile(
    query: &str,
    options: &Options<'_>,
    sources: &mut Sources,
) -> Result<(Program, Output)> {
    let mut compiler = Compiler {
        options,
        sources,
        program: Program::default(),
        output: Output::default(),
        modules: Vec::new(),
        variables: HashMap::default(),
        functions: HashMap::default(),
        module: 0,
        statics: Statics::default(),
        start_tag_namespaces: Vec::new(),
        initializing: None,
        frames: Vec::new(),
    };
    match compiler.query(query) {
        Ok(()) => Ok((compiler.program, compiler.output)),
        Err(fault) => Err(compiler.sources.locate(fault.error, fault.at)),
    }
}

impl Compiler<'_> {
    fn settings(&self) -> &Settings {
        &self.modules[self.module]
    }

    fn is_visible(&self, declared: &Declared, module: usize) -> bool {
        let target = self.modules[declared.module].target.as_ref();
        let is_imported =
            target.is_some_and(|target| self.modules[module].imports.contains(target));
        declared.module == module || (is_imported && !declared.private)
    }

    /// Of the declarations of one name, the one that the current module can see.
    fn visible(&self, declarations: Option<&Vec<Declared>>) -> Option<usize> {
        let found = declarations?
            .iter()
            .find(|declared| self.is_visible(declared, self.module));
        found.map(|declared| declared.index)
    }
}
