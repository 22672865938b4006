//! Just enough RESP for small requests and replies, with no allocation once it is warm.

use std::io::Write;

use anyhow::{Context, Result};
use mio::net::TcpStream;

/// The connections of one caller.
pub struct Wires {
    pub streams: Vec<TcpStream>,
    request: Vec<u8>,
}

impl Wires {
    pub fn new(streams: Vec<TcpStream>) -> Self {
        Self {
            streams,
            request: Vec::new(),
        }
    }

    /// Sets the request that [`Wires::send`] sends.
    pub fn prepare(&mut self, arguments: &[&[u8]]) -> &mut Self {
        self.request.clear();
        self.header(b'*', arguments.len());
        for argument in arguments {
            self.header(b'$', argument.len());
            self.request.extend_from_slice(argument);
            self.request.extend_from_slice(b"\r\n");
        }
        self
    }

    pub fn send(&mut self, wire: usize) -> Result<()> {
        let sent = self.streams[wire].write_all(&self.request);
        sent.context("cannot send a request")
    }

    fn header(&mut self, kind: u8, length: usize) {
        self.request.push(kind);
        let mut digits = itoa::Buffer::new();
        self.request.extend(digits.format(length).as_bytes());
        self.request.extend_from_slice(b"\r\n");
    }
}

/// The length of the first reply in `input`, if all of it is there.
pub fn reply_length(input: &[u8]) -> Option<usize> {
    let (mut position, mut values_left) = (0, 1);
    while values_left > 0 {
        let rest = input.get(position..)?;
        let line = &rest[..=rest.iter().position(|byte| *byte == b'\n')?];
        position += line.len();
        values_left -= 1;
        let count = || {
            str::from_utf8(&line[1..])
                .ok()?
                .trim_end()
                .parse::<usize>()
                .ok()
        };
        match line[0] {
            b'*' => values_left += count().unwrap_or(0),
            b'$' => position += count().map_or(0, |bytes| bytes + 2),
            _ => {}
        }
    }
    (position <= input.len()).then_some(position)
}

/// The token in LOCK's reply, if that is a grant.
pub fn granted_token(reply: &[u8]) -> Option<&[u8]> {
    let mut lines = reply.strip_prefix(b"*4\r\n$")?.split(|byte| *byte == b'\n');
    lines.nth(1)?.strip_suffix(b"\r")
}
