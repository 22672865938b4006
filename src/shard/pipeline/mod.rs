//! Commands that go along the shared connections without waiting for each other.

mod job;
mod parts;
mod split;

pub use job::Job;
