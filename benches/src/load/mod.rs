//! The load generators. Each fails on a reply that is not the success that it asked for.

pub mod callers;
pub mod flood;
pub mod handoff;
pub mod libraries;
pub mod redis_benchmark;
pub mod swarm;
pub mod wire;
