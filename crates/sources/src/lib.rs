//! The registry of sources.
