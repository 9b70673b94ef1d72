//! The SQL functions.

pub mod common_schema;
mod matching;
mod publish;
mod recode;
mod recovery;
mod refresh;
mod sensors;
mod sources;
mod xquery;
