//! Which server has each key, and the shared connections that lead there.

pub mod eject;
mod forwarder;
mod layout;
mod node;

pub use forwarder::{Forwarder, SendOptions};
pub use layout::Layout;
pub use node::{LinkKey, Node};
