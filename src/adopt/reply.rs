//! A reply to a command or a script, and the reasons for giving none.

use bytes::{Bytes, BytesMut};

use crate::resp::{Protocol, encode};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    Nil,
    /// From an EXEC whose watched key has changed.
    Aborted,
    Integer(i64),
    Bulk(Bytes),
    Status(Bytes),
    /// One that Redis would give too.
    Error(Bytes),
    Array(Vec<Reply>),
}

/// Why a call cannot be served as Redis would, and the mend. Nothing of it takes effect.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal(pub String);

impl Refusal {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }
}

impl Reply {
    pub const OK: Self = Self::Status(Bytes::from_static(b"OK"));

    pub fn error(text: impl Into<String>) -> Self {
        Self::Error(text.into().into())
    }

    pub fn encode(&self, protocol: Protocol) -> Bytes {
        let mut out = BytesMut::new();
        self.write(&mut out, protocol);
        out.freeze()
    }

    /// The sandbox bounds how deep arrays nest.
    fn write(&self, out: &mut BytesMut, protocol: Protocol) {
        let mut line = |kind: u8, text: &[u8]| {
            let on_one_line = |byte: &u8| if b"\r\n".contains(byte) { b' ' } else { *byte };
            out.extend([kind].into_iter().chain(text.iter().map(on_one_line)));
            out.extend_from_slice(b"\r\n");
        };
        match self {
            Self::Status(text) => line(b'+', text),
            Self::Error(text) => line(b'-', text),
            Self::Aborted if protocol == Protocol::Resp2 => line(b'*', b"-1"),
            Self::Nil | Self::Aborted => out.extend_from_slice(&encode::nil(protocol)),
            Self::Integer(number) => encode::integer(out, *number),
            Self::Bulk(text) => encode::bulk(out, text),
            Self::Array(items) => {
                encode::array_header(out, items.len());
                items.iter().for_each(|item| item.write(out, protocol));
            }
        }
    }
}
