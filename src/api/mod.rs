//! The SQL functions.

mod checksum;
pub mod common_schema;
mod matching;
mod publish;
mod recode;
mod recovery;
mod sensors;
mod sources;
mod xquery;
