//! Code pages, and the repair of text that was decoded wrongly.
//!
//! A [`Charset`] turns a legacy file's bytes into ordinary text. A [`Repair`] undoes a wrong
//! decoding, and can redo it for writes and filters. [`suggest`] ranks the repairs of a sample.

mod arabic;
mod charset;
mod encoding;
mod language;
mod page;
mod repair;
mod suggest;
mod visual;

pub use charset::Charset;
pub use encoding::Encoding;
pub use repair::{Repair, recode};
pub use suggest::{SAMPLE_VALUES, Suggestion, suggest, suggest_charset};
