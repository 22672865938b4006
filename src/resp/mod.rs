//! The wire protocol: where frames end, what a request holds, and how replies are written. Pure.
//!
//! Traffic is forwarded as bytes. Only the proxy's own small replies are ever decoded.

pub mod encode;
mod inline;
mod line;
mod reply;
mod request;
mod request_scanner;
#[cfg(test)]
mod tests;
mod value;

pub use line::parse_integer;
pub use reply::{Aggregate, Malformed, ReplyScanner};
pub use request::Request;
pub use request_scanner::{Limits, RequestScanner};
pub use value::{Value, decode, error_text};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

/// Frames from this size up are passed on as shared slices of the buffer that they were read
/// into. Smaller ones are copied, so that a few bytes never pin a whole buffer.
pub const LARGE_FRAME_BYTES: usize = 32 * 1024;

/// The same bytes, fit to be kept for a long time.
pub fn detach(frame: bytes::Bytes) -> bytes::Bytes {
    if frame.len() < LARGE_FRAME_BYTES {
        bytes::Bytes::copy_from_slice(&frame)
    } else {
        frame
    }
}
