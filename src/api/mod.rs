//! The SQL functions.

mod checksum;
mod matching;
mod publish;
mod recode;
mod sensors;
