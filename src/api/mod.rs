//! The SQL functions.

pub mod common_schema;
mod matching;
mod publish;
mod recode;
mod refresh;
mod recovery;
mod sensors;
mod sources;
mod xquery;
