//! Keeps the queries that ran last, so that one called for each row of a table is compiled once.

use std::cell::RefCell;
use std::rc::Rc;

use vdb_model::Value;
use vdb_xdm::{QName, Result};
use vdb_xquery::{Options, Query};

use crate::pg::spi;

const MAX_QUERIES: usize = 32;
const MAX_TEXT: usize = 1 << 20;

struct Compiled {
    text: String,
    variables: Vec<QName>,
    /// The namespace and the texts of each module that it imports.
    modules: Vec<(String, Vec<String>)>,
    query: Rc<Query>,
}

thread_local! {
    /// The most recently used comes last.
    static RECENT: RefCell<Vec<Compiled>> = const { RefCell::new(Vec::new()) };
}

/// The texts of the library modules that have a namespace.
pub fn module(namespace: &str) -> Vec<String> {
    let rows = spi::query(
        "SELECT source FROM vdb.xquery_modules WHERE namespace OPERATOR(pg_catalog.=) $1",
        &[Value::text(namespace)],
    );
    rows.iter()
        .filter_map(|row| row[0].as_str().map(Into::into))
        .collect()
}

/// The query, compiled with these external variables in scope.
pub fn get(text: &str, variables: Vec<QName>) -> Result<Rc<Query>> {
    let known = RECENT.with_borrow_mut(|recent| {
        let position = recent
            .iter()
            .rposition(|known| known.text == text && known.variables == variables)?;
        Some(recent.remove(position))
    });
    let compiled = match known.filter(|known| {
        known
            .modules
            .iter()
            .all(|(namespace, texts)| module(namespace) == *texts)
    }) {
        Some(known) => known,
        None => compile(text, variables)?,
    };
    let query = compiled.query.clone();
    RECENT.with_borrow_mut(|recent| {
        recent.push(compiled);
        while recent.len() > MAX_QUERIES
            || recent.iter().map(|known| known.text.len()).sum::<usize>() > MAX_TEXT
        {
            recent.remove(0);
        }
    });
    Ok(query)
}

fn compile(text: &str, variables: Vec<QName>) -> Result<Compiled> {
    let modules = RefCell::new(Vec::new());
    let find = |namespace: &str| {
        let texts = module(namespace);
        modules
            .borrow_mut()
            .push((namespace.to_owned(), texts.clone()));
        Ok(texts)
    };
    let options = Options {
        variables,
        modules: Some(&find),
        ..Options::default()
    };
    let query = Rc::new(Query::compile(text, &options)?);
    Ok(Compiled {
        text: text.into(),
        variables: options.variables,
        modules: modules.take(),
        query,
    })
}
