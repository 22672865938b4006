//! Finds where a server's replies end, in RESP2 and RESP3, without building them.

use super::line::{Header, header};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("its reply is not valid RESP")]
pub struct Malformed;

/// Counts the values that are still owed, so nesting costs neither stack nor memory.
#[derive(Debug, Default)]
pub struct ReplyScanner {
    position: usize,
    /// Values owed after the one at `position`.
    owed: u64,
    /// How much of the line at `position` is known to hold no end.
    searched: usize,
    /// Where the unfinished string at `position` ends.
    string_end: usize,
}

impl ReplyScanner {
    /// The length of the reply that `input` starts with, once it is whole. Until then, call again
    /// with the same bytes and more.
    #[inline]
    pub fn scan(&mut self, input: &[u8]) -> Result<Option<usize>, Malformed> {
        loop {
            let Some((length, children)) = self.item(&input[self.position..])? else {
                return Ok(None);
            };
            self.position += length;
            self.string_end = 0;
            let owed = self.owed.checked_add(children).ok_or(Malformed)?;
            if owed == 0 {
                return Ok(Some(std::mem::take(&mut self.position)));
            }
            self.owed = owed - 1;
        }
    }

    /// The least size that the unfinished reply claims to have.
    pub fn declared_bytes(&self) -> usize {
        self.position.saturating_add(self.string_end)
    }

    /// The length of a scalar or of an aggregate's header, and how many values it announces.
    #[inline]
    fn item(&mut self, input: &[u8]) -> Result<Option<(usize, u64)>, Malformed> {
        let Some(&kind) = input.first() else {
            return Ok(None);
        };
        if matches!(kind, b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(') {
            return Ok(self.line(input)?.map(|length| (length, 0)));
        }
        let (size, line_bytes) = match header(input) {
            Header::Complete(-1, length) if matches!(kind, b'$' | b'*') => {
                return Ok(Some((length, 0)));
            }
            Header::Complete(size @ 0.., line_bytes) => (size as u64, line_bytes),
            Header::Partial => return Ok(None),
            _ => return Err(Malformed),
        };
        match kind {
            b'$' | b'=' | b'!' => {
                let end = usize::try_from(size + line_bytes as u64).map_err(|_| Malformed)?;
                match input.get(end..).and_then(|rest| rest.get(..2)) {
                    None => {
                        self.string_end = end.saturating_add(2);
                        Ok(None)
                    }
                    Some(b"\r\n") => Ok(Some((end + 2, 0))),
                    Some(_) => Err(Malformed),
                }
            }
            b'*' | b'~' | b'>' => Ok(Some((line_bytes, size))),
            b'%' => Ok(Some((line_bytes, size * 2))),
            // Attributes come before the value that they describe.
            b'|' => Ok(Some((line_bytes, size * 2 + 1))),
            _ => Err(Malformed),
        }
    }

    #[inline]
    fn line(&mut self, input: &[u8]) -> Result<Option<usize>, Malformed> {
        let Some(offset) = memchr::memchr(b'\n', &input[self.searched..]) else {
            self.searched = input.len();
            return Ok(None);
        };
        let length = std::mem::take(&mut self.searched) + offset + 1;
        if input[..length].ends_with(b"\r\n") {
            Ok(Some(length))
        } else {
            Err(Malformed)
        }
    }
}

/// The members of an array, set, push or map (keys and values in turn), as raw frames.
#[derive(Debug, Clone)]
pub struct Aggregate<'a> {
    rest: &'a [u8],
    left: usize,
}

impl<'a> Aggregate<'a> {
    /// `None` for any other kind of frame, and for a nil array.
    pub fn open(frame: &'a [u8]) -> Option<Self> {
        let Header::Complete(size, line_bytes) = header(frame) else {
            return None;
        };
        let size = usize::try_from(size).ok()?;
        let left = match frame.first()? {
            b'*' | b'~' | b'>' => size,
            b'%' => size.checked_mul(2)?,
            _ => return None,
        };
        let rest = &frame[line_bytes..];
        Some(Self { rest, left })
    }
}

impl<'a> Iterator for Aggregate<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.left = self.left.checked_sub(1)?;
        let length = ReplyScanner::default().scan(self.rest).ok()??;
        let (member, rest) = self.rest.split_at(length);
        self.rest = rest;
        Some(member)
    }
}

/// Whether a whole frame nests no deeper than `limit`.
pub(super) fn nests_within(frame: &[u8], limit: usize) -> bool {
    let mut scanner = ReplyScanner::default();
    let mut open: Vec<u64> = Vec::new();
    let mut rest = frame;
    while let Ok(Some((length, children))) = scanner.item(rest) {
        rest = &rest[length..];
        if let Some(left) = open.last_mut() {
            *left -= 1;
        }
        open.push(children);
        while open.pop_if(|left| *left == 0).is_some() {}
        if open.is_empty() || open.len() > limit {
            return open.is_empty();
        }
    }
    false
}
