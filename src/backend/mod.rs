//! Connections to one Redis: dial, handshake, pipeline, time out, reconnect.
//!
//! A [`Backend`] is one server as one worker knows it. It opens [`Connection`]s, which have one
//! user each. A [`Link`] shares one connection between many clients, and replaces it when it breaks.

pub mod arrival;
mod backoff;
mod buffers;
mod connection;
mod demotion;
mod dial;
mod error;
mod link;
mod pending;
mod sentinel;
mod server;
mod stream;
mod trailer;
mod watched;

pub use backoff::Backoff;
pub use buffers::{ReadBuffer, WriteQueue};
pub use connection::{Connection, Dialect};
pub use error::{Error, Failure};
pub use link::{InvalidationListener, Link, NO_CLIENT, Outcome, Recipient, ReplyTo, Tracking};
pub use pending::Pending;
pub use server::Backend;
pub use stream::Stream;
pub use trailer::Framing;
pub use watched::WatchedConnection;

/// Above this size a server may close the connection in place of a reply: its limits on a request
/// can be set as low as 1 MiB.
pub const LARGE_REQUEST_BYTES: usize = 1_000_000;
