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

/// What Redis sees of an option's word or a setting's name, which it compares as a C string.
pub fn word(arg: &[u8]) -> &[u8] {
    arg.split(|byte| *byte == 0).next().unwrap_or(arg)
}

/// Whether Redis takes `arg` for this word.
pub fn is_word(arg: &[u8], word: impl AsRef<[u8]>) -> bool {
    let word = word.as_ref();
    arg.split_at_checked(word.len())
        .is_some_and(|(start, rest)| {
            matches!(rest, [] | [0, ..]) && start.eq_ignore_ascii_case(word)
        })
}

/// The same bytes, fit to be kept for a long time.
pub fn detach(frame: bytes::Bytes) -> bytes::Bytes {
    if frame.len() < LARGE_FRAME_BYTES {
        bytes::Bytes::copy_from_slice(&frame)
    } else {
        frame
    }
}
