//! Which server has each key, and the pipelined connections that lead there.

mod client_links;
pub mod eject;
mod forwarder;
mod inbox;
mod layout;
mod links;
mod node;
mod tracker;

pub use client_links::{ClientLinks, SendOptions};
pub use forwarder::Forwarder;
pub use inbox::{Inbox, MAX_NOTICE_BYTES, Notice};
pub use layout::Layout;
pub use node::{LinkKey, Node, RoleWatch};
pub use tracker::{Tracker, TrackingMode};
