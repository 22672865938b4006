//! The settings file: its schema, loading and validation.

mod model;

pub use model::*;
