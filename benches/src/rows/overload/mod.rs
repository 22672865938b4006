//! The proxy at and past its capacity: what happens to the clients that behave.

mod bystander;
mod holders;
mod locks;
mod memory;

pub use holders::Holders;
pub use locks::{flood, idle_waiters, keepalive, pause, renewals};
pub use memory::crowds;
