//! Why a server could not be used, and what that means for a request.

use std::io;
use std::rc::Rc;

use bytes::Bytes;

use crate::resp::{Malformed, encode, error_text};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Io(String),
    #[error("Connection closed by the server")]
    Closed,
    #[error("Connection timed out")]
    TimedOut,
    #[error("Protocol error: {0}")]
    Malformed(#[from] Malformed),
    #[error("The server said, unasked: {0}")]
    Unasked(String),
    #[error("{command} was refused: {reply}")]
    Refused { command: String, reply: String },
    #[error("{0}")]
    Sentinel(String),
    #[error("The server is no longer a master of its cluster")]
    NoLongerMaster,
    #[error("The server has become a replica, and its address now leads to a master")]
    Demoted,
    #[error(
        "{0}; a request was over 1 MB, so check the server's proto-max-bulk-len and \
         client-query-buffer-limit"
    )]
    TooLarge(String),
    #[error("The server refuses client-side caching: {0}")]
    TrackingRefused(String),
    #[error(
        "The cluster gives no address for this node; set cluster-announce-hostname on it, or \
         change cluster-preferred-endpoint-type"
    )]
    UnknownAddress,
    #[error("Too many requests are waiting for an answer")]
    Overloaded,
    #[error("The proxy's --max-memory has no room for a reply")]
    OutOfMemory,
}

impl Error {
    /// For a connection that has carried a large request, over which the server may have closed it.
    pub fn after_large_request(self) -> Self {
        match self {
            Self::Io(_) | Self::Closed | Self::Unasked(_) => Self::TooLarge(self.to_string()),
            other => other,
        }
    }

    /// The server's own words, if it refused the handshake because it is running a script.
    pub fn busy_reply(&self) -> Option<&str> {
        match self {
            Self::Refused { reply, .. } if reply.starts_with("BUSY ") => Some(reply),
            Self::TrackingRefused(reply) if reply.starts_with("BUSY ") => Some(reply),
            _ => None,
        }
    }

    /// Whether the server is well, and has only turned down what one connection asked of it.
    pub fn is_only_a_refusal(&self) -> bool {
        matches!(self, Self::TooLarge(_) | Self::TrackingRefused(_)) || self.busy_reply().is_some()
    }

    /// For a frame that answers no request, such as "max number of clients reached".
    pub fn unasked(frame: &[u8]) -> Self {
        Self::Unasked(encode::quoted(error_text(frame).unwrap_or(b"a reply")))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::OutOfMemory {
            return Self::OutOfMemory;
        }
        let text = error.to_string();
        let words = text.split(" (os error").next().unwrap_or(&text);
        Self::Io(words.to_owned())
    }
}

/// A request that got no reply from its server.
#[derive(Debug, Clone)]
pub struct Failure {
    pub server: Rc<str>,
    pub cause: Error,
    /// If so, the outcome is unknown and the request must not be sent again.
    pub may_have_run: bool,
}

impl Failure {
    /// Starts with the cause, as twemproxy's errors do.
    pub fn reply(&self) -> Bytes {
        if let Some(busy) = self.cause.busy_reply() {
            return encode::error(busy);
        }
        let outcome = if self.may_have_run {
            "the command may or may not have run"
        } else {
            "the command was not sent"
        };
        let Self { cause, server, .. } = self;
        encode::error(format!("ERR {cause} (shard {server}; {outcome})"))
    }
}
