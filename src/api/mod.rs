//! The SQL functions.

mod recode;
mod sensors;
