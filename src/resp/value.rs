//! Decodes the RESP2 replies to the proxy's own questions.

use redis_protocol::resp2::decode::decode as decode_resp2;

use super::reply::{Malformed, nests_within};

pub use redis_protocol::resp2::types::OwnedFrame as Value;

/// The decoder recurses, so its input is bounded first. `COMMAND` nests about eight deep.
const MAX_DEPTH: usize = 16;

/// Decodes one whole RESP2 frame.
pub fn decode(frame: &[u8]) -> Result<Value, Malformed> {
    if !nests_within(frame, MAX_DEPTH) {
        return Err(Malformed);
    }
    match decode_resp2(frame) {
        Ok(Some((value, _))) => Ok(value),
        _ => Err(Malformed),
    }
}

/// The text of an error frame, or `None` for any other frame.
pub fn error_text(frame: &[u8]) -> Option<&[u8]> {
    frame.strip_prefix(b"-")?.strip_suffix(b"\r\n")
}
