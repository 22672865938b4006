//! Cuts a client's bytes into requests, resuming where the last call stopped.

use bytes::{Buf, BytesMut};

use super::inline;
use super::line::{Header, header};
use super::request::{Request, Span, Spans};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub request_bytes: usize,
    pub arguments: usize,
    pub inline_bytes: usize,
}

impl Limits {
    /// The sizes are Redis's defaults for one value and for an inline line.
    pub const NORMAL: Self = Self {
        request_bytes: 512 * 1024 * 1024,
        arguments: 4 * 1024 * 1024,
        inline_bytes: 64 * 1024,
    };

    /// Room for `HELLO 3 AUTH user password SETNAME name`, and no more.
    pub const BEFORE_AUTH: Self = Self {
        request_bytes: 16 * 1024,
        arguments: 10,
        inline_bytes: 16 * 1024,
    };
}

/// The conversation cannot go on. Each text starts as Redis's does.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    BadCount,
    #[error("invalid multibulk length (the limit is {0} arguments)")]
    TooManyArguments(usize),
    #[error("invalid bulk length")]
    BadLength,
    #[error("invalid bulk length (the limit is {0} bytes in a request)")]
    TooLarge(usize),
    #[error("expected '$', got '{}'", .0.escape_ascii())]
    NotBulk(u8),
    #[error("expected CRLF after a bulk string")]
    Unterminated,
    #[error("too big inline request")]
    InlineTooLong,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
}

#[derive(Debug, Default)]
pub struct RequestScanner {
    /// How much of the unfinished request has been accepted.
    position: usize,
    arguments_left: usize,
    spans: Spans,
}

enum Scanned {
    Request(Request),
    /// A blank line or an empty array, which Redis ignores.
    Nothing,
    Partial,
}

impl RequestScanner {
    /// Takes the next whole request off the front of `input`.
    #[inline]
    pub fn next(
        &mut self,
        input: &mut BytesMut,
        limits: &Limits,
    ) -> Result<Option<Request>, ProtocolError> {
        loop {
            let scanned = match input.first() {
                None => Scanned::Partial,
                Some(b'*') => self.array(input, limits)?,
                Some(_) => self.inline(input, limits)?,
            };
            match scanned {
                Scanned::Request(request) => return Ok(Some(request)),
                Scanned::Partial => return Ok(None),
                Scanned::Nothing => {}
            }
        }
    }

    /// What it keeps of the unfinished request.
    #[inline]
    pub fn kept_bytes(&self) -> usize {
        self.spans.capacity() * size_of::<Span>()
    }

    /// The least size that the unfinished request at the front of `input` claims to have.
    pub fn declared_bytes(&self, input: &[u8]) -> usize {
        match input.get(self.position..).map(header) {
            Some(Header::Complete(length @ 0.., line_bytes)) if self.arguments_left > 0 => {
                (self.position + line_bytes + 2).saturating_add(length as usize)
            }
            _ => 0,
        }
    }

    #[inline]
    fn array(&mut self, input: &mut BytesMut, limits: &Limits) -> Result<Scanned, ProtocolError> {
        if self.position == 0 {
            let (count, line_bytes) = match header(input) {
                Header::Complete(count, line_bytes) => (count, line_bytes),
                Header::Partial => return Ok(Scanned::Partial),
                Header::Invalid => return Err(ProtocolError::BadCount),
            };
            if count <= 0 {
                input.advance(line_bytes);
                return Ok(Scanned::Nothing);
            }
            if count > limits.arguments as i64 {
                return Err(ProtocolError::TooManyArguments(limits.arguments));
            }
            self.position = line_bytes;
            self.arguments_left = count as usize;
        }
        while self.arguments_left > 0 {
            let Some(span) = bulk_at(input, self.position, limits)? else {
                return Ok(Scanned::Partial);
            };
            self.spans.push(span);
            self.position = span.end as usize + 2;
            self.arguments_left -= 1;
        }
        Ok(Scanned::Request(Request {
            frame: input.split_to(std::mem::take(&mut self.position)).freeze(),
            spans: std::mem::take(&mut self.spans),
        }))
    }

    fn inline(&mut self, input: &mut BytesMut, limits: &Limits) -> Result<Scanned, ProtocolError> {
        let newline = memchr::memchr(b'\n', &input[self.position..]);
        let length = newline.map_or(input.len(), |offset| self.position + offset);
        if length > limits.inline_bytes {
            return Err(ProtocolError::InlineTooLong);
        }
        if newline.is_none() {
            self.position = length;
            return Ok(Scanned::Partial);
        }
        let words = inline::split(&input[..length]).ok_or(ProtocolError::UnbalancedQuotes)?;
        self.position = 0;
        input.advance(length + 1);
        Ok(if words.is_empty() {
            Scanned::Nothing
        } else {
            Scanned::Request(Request::from_args(&words))
        })
    }
}

#[inline]
fn bulk_at(input: &[u8], position: usize, limits: &Limits) -> Result<Option<Span>, ProtocolError> {
    let rest = &input[position..];
    match rest.first() {
        None => return Ok(None),
        Some(b'$') => {}
        Some(&other) => return Err(ProtocolError::NotBulk(other)),
    }
    let (length, start) = match header(rest) {
        Header::Complete(length @ 0.., line_bytes) => (length as u64, position + line_bytes),
        Header::Partial => return Ok(None),
        _ => return Err(ProtocolError::BadLength),
    };
    if start as u64 + length > limits.request_bytes as u64 {
        return Err(ProtocolError::TooLarge(limits.request_bytes));
    }
    let end = start + length as usize;
    match input.get(end..end + 2) {
        None => Ok(None),
        Some(b"\r\n") => Ok(Some(Span {
            start: start as u32,
            end: end as u32,
        })),
        Some(_) => Err(ProtocolError::Unterminated),
    }
}
