//! Clients that lock as libraries do, through adopted keys, and what they are promised.

mod leases;
mod library;

pub use leases::{Leases, check};
pub use library::Library;
