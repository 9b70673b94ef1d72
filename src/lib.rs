//! The PostgreSQL extension: the only crate that knows PostgreSQL.

#![deny(unsafe_code)]

mod api;
mod fdw;
mod link;
#[allow(unsafe_code)]
mod pg;
mod txn;
