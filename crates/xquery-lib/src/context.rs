//! What built-in functions need from the evaluator.

use std::collections::HashMap;

use vdb_xdm::{Collation, DateTime, Function, Item, Map, Node, QName, Result, Sequence, Str, err};

use crate::DecimalFormat;

/// The part of the static context that built-in functions read, as it is at the call.
#[derive(Clone, Default)]
pub struct StaticContext {
    pub base_uri: Option<Str>,
    /// The default collation.
    pub collation: Collation,
    /// Its URI; `None` for the codepoint collation.
    pub collation_uri: Option<Str>,
    /// `(prefix, URI)` pairs, of which a later one wins. The empty prefix is the default element
    /// namespace's, and an empty URI undeclares.
    pub namespaces: Vec<(Str, Str)>,
    /// The default format has no name.
    pub decimal_formats: HashMap<Option<QName>, DecimalFormat>,
}

impl StaticContext {
    /// The URI that a prefix is bound to.
    pub fn resolve_prefix(&self, prefix: &str) -> Option<Str> {
        let (_, uri) = self
            .namespaces
            .iter()
            .rev()
            .find(|(known, _)| *known == prefix)?;
        (!uri.is_empty()).then(|| uri.clone())
    }
}

/// The context of one call. Interruption and the memory budget are in [`vdb_xdm::limits`].
///
/// URIs are resolved against the static base URI, if there is one, before they get here.
pub trait Context {
    fn statics(&self) -> &StaticContext;

    /// The context item, or `XPDY0002`.
    fn item(&mut self) -> Result<Item>;

    /// The context position, or `XPDY0002`.
    fn position(&mut self) -> Result<usize>;

    /// The context size, or `XPDY0002`.
    fn size(&mut self) -> Result<usize>;

    /// The current time, constant during a query. Its timezone is the implicit one.
    fn now(&self) -> DateTime;

    /// Runs a function item that the evaluator made, converting arguments and result to its
    /// signature. Use [`crate::call`] to call any item.
    fn call_function(&mut self, function: &Function, arguments: Vec<Sequence>) -> Result<Sequence>;

    /// `fn:function-lookup`.
    fn lookup_function(&mut self, name: &QName, arity: usize) -> Result<Option<Function>>;

    /// `fn:load-xquery-module`, with the module's context item and external variables.
    fn load_module(
        &mut self,
        namespace: &str,
        context: Option<Item>,
        variables: Vec<(QName, Sequence)>,
    ) -> Result<Map>;

    /// `fn:doc`: the same node each time, or `FODC0002`.
    fn document(&mut self, uri: &str) -> Result<Node>;

    /// `fn:collection`; `None` asks for the default collection.
    fn collection(&mut self, uri: Option<&str>) -> Result<Sequence>;

    /// The bytes of a text resource, and its encoding if that is known, or `FOUT1170`.
    fn resource(&mut self, uri: &str) -> Result<(Vec<u8>, Option<String>)> {
        Err(err!(FOUT1170, "no text resource is available at \"{uri}\""))
    }

    /// The environment variables that a query may see.
    fn environment(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Reports the output of `fn:trace`.
    fn trace(&mut self, message: &str);
}
