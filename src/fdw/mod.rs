//! The foreign data wrapper's logic: what to ask of a source, and how to run it.
