//! Writes the commands and replies that the proxy makes itself.

use bytes::{Bytes, BytesMut};
use redis_protocol::resp2::encode::extend_encode_borrowed;
use redis_protocol::resp2::types::BorrowedFrame;

use super::Protocol;

pub const OK: Bytes = Bytes::from_static(b"+OK\r\n");

/// How much of a user's text an error message repeats.
const MAX_QUOTED_BYTES: usize = 128;

pub fn command<A: AsRef<[u8]>>(args: &[A]) -> Bytes {
    let bulks = args
        .iter()
        .map(|arg| BorrowedFrame::BulkString(arg.as_ref()));
    frame(&BorrowedFrame::Array(&bulks.collect::<Vec<_>>()))
}

/// `text` starts with its prefix, such as `ERR`. Line breaks in it become spaces.
pub fn error(text: impl AsRef<str>) -> Bytes {
    frame(&BorrowedFrame::Error(
        &text.as_ref().replace(['\r', '\n'], " "),
    ))
}

pub fn integer_reply(value: i64) -> Bytes {
    frame(&BorrowedFrame::Integer(value))
}

pub fn bulk_reply(value: &[u8]) -> Bytes {
    frame(&BorrowedFrame::BulkString(value))
}

pub fn nil(protocol: Protocol) -> Bytes {
    Bytes::from_static(match protocol {
        Protocol::Resp2 => b"$-1\r\n",
        Protocol::Resp3 => b"_\r\n",
    })
}

/// A user's text, shortened and escaped for an error message or a log.
pub fn quoted(text: &[u8]) -> String {
    let shown = text.get(..MAX_QUOTED_BYTES).unwrap_or(text);
    let mut quoted = String::from("'");
    for chunk in shown.utf8_chunks() {
        for letter in chunk.valid().chars() {
            if letter.is_control() {
                quoted.extend(letter.escape_default());
            } else {
                quoted.push(letter);
            }
        }
        quoted.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    quoted + "'"
}

fn frame(frame: &BorrowedFrame<'_>) -> Bytes {
    let mut out = BytesMut::new();
    // This fails only for want of room, and it makes its own.
    let _ = extend_encode_borrowed(&mut out, frame, false);
    out.freeze()
}

// The rest append piece by piece, for frames that are built around forwarded bytes.

#[inline]
pub fn array_header(out: &mut BytesMut, members: usize) {
    line(out, b'*', members);
}

/// In RESP2 a map is an array of keys and values in turn.
pub fn map_header(out: &mut BytesMut, pairs: usize, protocol: Protocol) {
    match protocol {
        Protocol::Resp2 => line(out, b'*', pairs * 2),
        Protocol::Resp3 => line(out, b'%', pairs),
    }
}

#[inline]
pub fn bulk(out: &mut BytesMut, value: &[u8]) {
    line(out, b'$', value.len());
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}

#[inline]
pub fn integer(out: &mut BytesMut, value: impl itoa::Integer) {
    line(out, b':', value);
}

/// A number as a command's argument.
#[inline]
pub fn bulk_number(out: &mut BytesMut, value: impl itoa::Integer) {
    bulk(out, itoa::Buffer::new().format(value).as_bytes());
}

/// A type byte, a number and CRLF.
#[inline]
pub fn line(out: &mut BytesMut, kind: u8, number: impl itoa::Integer) {
    let mut digits = itoa::Buffer::new();
    match *digits.format(number).as_bytes() {
        [ones] => out.extend_from_slice(&[kind, ones, b'\r', b'\n']),
        [tens, ones] => out.extend_from_slice(&[kind, tens, ones, b'\r', b'\n']),
        ref digits => {
            out.extend_from_slice(&[kind]);
            out.extend_from_slice(digits);
            out.extend_from_slice(b"\r\n");
        }
    }
}
