//! The operations of `scripts/batch.lua`, and the batches that carry them. Pure.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::BytesMut;
use sha1::{Digest, Sha1};

use super::answer::Ending;
use super::command::Extension;
use super::rules::millis;
use super::token::{Key, Token};
use crate::resp::{Aggregate, Malformed, encode, parse_integer};

const SCRIPT: &str = include_str!("scripts/batch.lua");
static SCRIPT_SHA: LazyLock<String> = LazyLock::new(|| hex::encode(Sha1::digest(SCRIPT)));

/// A place in line, held for the first of a proxy's waiters.
#[derive(Debug, Clone, Copy)]
pub struct Ticket {
    pub arrival_us: u64,
    pub waiters: usize,
    pub lease: Duration,
}

/// Encoded once, for all the masters that it goes to.
#[derive(Debug)]
pub struct Operation {
    kind: u8,
    /// The key, its bucket and three arguments, as bulk strings.
    bytes: BytesMut,
    key_end: usize,
    bucket_end: usize,
}

impl Operation {
    pub fn acquire(
        key: &Key,
        token: Token,
        owner: &[u8],
        ttl: Duration,
        ticket: Option<Ticket>,
    ) -> Self {
        let kind = if ticket.is_some() { b'w' } else { b'a' };
        let operation = Self::on(key, kind)
            .value(token, owner)
            .number(token.fence());
        match ticket {
            None => operation.number(millis(ttl)),
            Some(Ticket {
                arrival_us,
                waiters,
                lease,
            }) => {
                let (ttl, lease) = (millis(ttl), millis(lease));
                operation.text(format!("{ttl} {arrival_us} {waiters} {lease}").as_bytes())
            }
        }
    }

    /// A master that finds no key raises its mark to `fence`. A tombstone of no duration lasts
    /// a little longer than the key would have.
    pub fn release(
        key: &Key,
        token: Token,
        fence: u64,
        tombstone: Option<(Ending, Duration)>,
    ) -> Self {
        let (kind, lasts) = match tombstone {
            None => (b'r', Duration::ZERO),
            Some((Ending::Released, lasts)) => (b'k', lasts),
            Some((Ending::Broken, lasts)) => (b'b', lasts),
        };
        Self::on(key, kind)
            .text(&token.text())
            .number(fence)
            .number(millis(lasts))
    }

    pub fn break_foreign(key: &Key) -> Self {
        Self::bare(key, b'b')
    }

    pub fn extend(key: &Key, token: Token, extension: Extension, max_ttl: Duration) -> Self {
        let (kind, time) = match extension {
            Extension::By(time) => (b'e', time),
            Extension::To(time) => (b's', time),
        };
        let operation = Self::on(key, kind).text(&token.text());
        operation
            .number(millis(time.min(max_ttl)))
            .number(millis(max_ttl))
    }

    pub fn heal(key: &Key, token: Token, owner: &[u8], ttl: Duration, mark: u64) -> Self {
        let operation = Self::on(key, b'h')
            .value(token, owner)
            .number(token.fence());
        operation.text(format!("{} {mark}", millis(ttl)).as_bytes())
    }

    pub fn leave_line(key: &Key) -> Self {
        Self::bare(key, b'x')
    }

    pub fn inspect(key: &Key) -> Self {
        Self::bare(key, b'i')
    }

    /// `key` is only there to fill its place.
    pub fn list(key: &Key, cursor: u64, pattern: &[u8], page_size: usize) -> Self {
        Self::on(key, b'l')
            .number(cursor)
            .text(pattern)
            .number(page_size as u64)
    }

    /// Releases go to every master, whatever its standing, and are safe to send twice.
    pub fn is_release(&self) -> bool {
        match self.kind {
            b'r' | b'k' => true,
            // Sent again later, a break with no token could hit the next foreign holder.
            b'b' => !self.bytes[self.bucket_end..].starts_with(b"$0\r\n"),
            _ => false,
        }
    }

    fn on(key: &Key, kind: u8) -> Self {
        let mut bytes = BytesMut::with_capacity(key.bytes().len() + 160);
        encode::bulk(&mut bytes, key.bytes());
        let key_end = bytes.len();
        encode::bulk_number(&mut bytes, key.bucket());
        let bucket_end = bytes.len();
        Self {
            kind,
            bytes,
            key_end,
            bucket_end,
        }
    }

    fn bare(key: &Key, kind: u8) -> Self {
        Self::on(key, kind).text(b"").text(b"").text(b"")
    }

    fn text(mut self, text: &[u8]) -> Self {
        encode::bulk(&mut self.bytes, text);
        self
    }

    fn number(mut self, number: u64) -> Self {
        encode::bulk_number(&mut self.bytes, number);
        self
    }

    fn value(mut self, token: Token, owner: &[u8]) -> Self {
        let head = token.value_head();
        encode::line(&mut self.bytes, b'$', head.len() + owner.len());
        for piece in [&head, owner, b"\r\n"] {
            self.bytes.extend_from_slice(piece);
        }
        self
    }
}

pub struct Batch<'a> {
    pub serial: u64,
    /// Sends the script itself, so that the batch does not depend on the master's cache.
    pub with_script: bool,
    pub marker: &'a str,
    pub proxy_id: &'a str,
}

impl Batch<'_> {
    pub fn encode<'o>(
        &self,
        out: &mut BytesMut,
        operations: impl ExactSizeIterator<Item = &'o Operation> + Clone,
    ) {
        let count = operations.len();
        out.reserve(
            operations
                .clone()
                .map(|op| op.bytes.len() + 1)
                .sum::<usize>()
                + 192,
        );
        encode::array_header(out, 7 + count * 5);
        let (command, script) = match self.with_script {
            true => ("EVAL", SCRIPT),
            false => ("EVALSHA", SCRIPT_SHA.as_str()),
        };
        encode::bulk(out, command.as_bytes());
        encode::bulk(out, script.as_bytes());
        encode::bulk_number(out, count);
        for op in operations.clone() {
            out.extend_from_slice(&op.bytes[..op.key_end]);
        }
        encode::bulk_number(out, self.serial);
        encode::bulk(out, self.marker.as_bytes());
        encode::bulk(out, self.proxy_id.as_bytes());
        encode::line(out, b'$', count);
        out.extend(operations.clone().map(|op| op.kind));
        out.extend_from_slice(b"\r\n");
        for op in operations.clone() {
            out.extend_from_slice(&op.bytes[op.key_end..op.bucket_end]);
        }
        for op in operations {
            out.extend_from_slice(&op.bytes[op.bucket_end..]);
        }
    }
}

pub struct BatchReply<'a> {
    pub votes: bool,
    pub top_mark: u64,
    pub answers: Aggregate<'a>,
}

impl<'a> BatchReply<'a> {
    /// Checks that the reply is this very batch's: another's grants would make two holders.
    pub fn open(frame: &'a [u8], serial: u64, operations: usize) -> Result<Self, Malformed> {
        let mut answers = Aggregate::open(frame).ok_or(Malformed)?;
        let mut number = || {
            let line = answers.next()?.strip_suffix(b"\r\n")?;
            let digits = line.rsplit(|byte| matches!(byte, b':' | b'\n')).next()?;
            u64::try_from(parse_integer(digits)?).ok()
        };
        match (number(), number(), number()) {
            (Some(echo), Some(votes), Some(top_mark))
                if echo == serial && answers.left() == operations =>
            {
                Ok(Self {
                    votes: votes == 1,
                    top_mark,
                    answers,
                })
            }
            _ => Err(Malformed),
        }
    }
}
