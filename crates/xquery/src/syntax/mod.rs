//! The parser: XQuery 3.1 and the Update Facility, by recursive descent.
//!
//! XQuery reserves no words and changes its lexical rules inside constructors, so there is no
//! separate tokenizer: each production reads characters through the methods in `scan`.

pub mod ast;
mod constructors;
mod control;
mod operators;
mod primary;
mod prolog;
mod scan;
mod types;

use crate::fault::Static;
use ast::{Module, Offset};

/// How deeply expressions may nest. A chain such as `1 + 2 + 3` nests once for each operator.
pub const MAX_NESTING: usize = 1000;

struct Parser<'a> {
    text: &'a str,
    position: usize,
    base: Offset,
    depth: usize,
}

/// Parses one module whose line ends are already normalized. Offsets count from `base`.
pub fn parse(text: &str, base: Offset) -> Static<Module> {
    let mut parser = Parser {
        text,
        position: 0,
        base,
        depth: 0,
    };
    if let Some((position, c)) = text
        .char_indices()
        .find(|&(_, c)| !vdb_xdm::names::is_xml_char(c))
    {
        parser.position = position;
        return parser.fail(format!(
            "the character U+{:04X} is not allowed",
            u32::from(c)
        ));
    }
    parser.module()
}
