//! Tests of the data model.

mod atomics;
mod containers;
mod trees;
