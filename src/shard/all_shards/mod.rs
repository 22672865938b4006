//! Commands and questions that are about the pool as a whole, and not about a key.

mod commands;
mod cursor;
mod questions;

pub use questions::ShardFacts;
