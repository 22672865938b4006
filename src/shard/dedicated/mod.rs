//! Commands that leave state on a connection, or hold it up, and so need one of their own.

mod blocking;
mod connection;
mod subscriber;
mod transaction;
mod unblock;

pub use blocking::Blocked;
pub use connection::{Dedicated, select};
pub use subscriber::Subscriber;
pub use transaction::{QueuedCommands, Watch};
