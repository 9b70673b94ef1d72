//! The foreign data wrapper's logic: what to ask of a source, and how to run it.

pub mod cost;
pub mod decorrelate;
pub mod import;
pub mod modify;
pub mod parallel;
pub mod plan;
pub mod request;
pub mod scan;
pub mod selectivity;
pub mod truncate;
pub mod validator;
