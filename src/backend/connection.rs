//! One open connection to a server, with one user.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::AsyncWrite;

use super::dial::dial;
use super::trailer::{self, Trailer};
use super::{Error, ReadBuffer, Stream, WriteQueue};
use crate::config::{Address, Endpoint};
use crate::metrics::Held;
use crate::resp::{self, Protocol, ReplyScanner, Value, encode};

/// The state that a connection is put in when it opens, and must be left in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Dialect {
    pub protocol: Protocol,
    pub db: u32,
}

#[derive(Debug)]
pub struct Connection {
    stream: Stream,
    input: ReadBuffer,
    scanner: ReplyScanner,
    pub(super) counted: Option<Held>,
    /// Written as the connection is polled.
    pub output: WriteQueue,
}

impl Connection {
    /// Waits without limit for a server that accepts but does not answer: callers set their own.
    /// An endpoint behind Sentinel needs [`super::Backend::connect`].
    pub async fn open(endpoint: &Endpoint, dialect: Dialect) -> Result<Self, Error> {
        let mut connection = Self::log_in(&endpoint.address, endpoint).await?;
        connection.adopt(dialect).await?;
        Ok(connection)
    }

    pub(super) async fn log_in(address: &Address, endpoint: &Endpoint) -> Result<Self, Error> {
        let mut connection = Self {
            stream: dial(address, endpoint).await?,
            input: ReadBuffer::default(),
            scanner: ReplyScanner::default(),
            counted: None,
            output: WriteQueue::default(),
        };
        if let Some(credentials) = &endpoint.credentials {
            let password = credentials.password.expose();
            let mut auth = vec!["AUTH"];
            auth.extend(credentials.user.as_deref());
            auth.push(password);
            connection
                .demand(&auth)
                .await
                .map_err(|error| match error {
                    // A server that does not know AUTH quotes its arguments back.
                    Error::Refused { command, reply } => {
                        let reply = reply.split(", with args").next().unwrap_or_default();
                        let reply = reply.to_owned();
                        Error::Refused { command, reply }
                    }
                    other => other,
                })?;
        }
        Ok(connection)
    }

    pub(super) async fn adopt(&mut self, dialect: Dialect) -> Result<(), Error> {
        if dialect.db != 0 {
            self.demand(&["SELECT", &dialect.db.to_string()]).await?;
        }
        if dialect.protocol == Protocol::Resp3 {
            self.demand(&["HELLO", "3"]).await?;
        }
        Ok(())
    }

    /// Sends a command and decodes its RESP2 reply, which may be an error.
    pub async fn call(&mut self, args: &[&[u8]]) -> Result<Value, Error> {
        self.output.push(&encode::command(args));
        Ok(resp::decode(&self.receive().await?)?)
    }

    /// Sends a command that must succeed, and returns its reply's frame.
    pub async fn demand(&mut self, args: &[&str]) -> Result<Bytes, Error> {
        self.output.push(&encode::command(args));
        let reply = self.receive().await?;
        match resp::error_text(&reply) {
            None => Ok(reply),
            Some(text) => Err(Error::Refused {
                command: args.first().copied().unwrap_or_default().to_owned(),
                reply: String::from_utf8_lossy(text).into_owned(),
            }),
        }
    }

    /// Writes what is queued and waits for the next frame. Safe to cancel.
    pub async fn receive(&mut self) -> Result<Bytes, Error> {
        poll_fn(|cx| {
            let _ = self.poll_flush(cx)?;
            self.poll_frame(cx).map_ok(resp::detach)
        })
        .await
    }

    /// Writes what is queued, which is `count` commands whose replies need a trailer to be told
    /// apart, and waits for those replies.
    pub async fn receive_checked(&mut self, count: usize) -> Result<Vec<Bytes>, Error> {
        let mut quiet = Trailer::random();
        self.output.push(&quiet.quiet());
        let mut found = quiet.find(self.unread());
        while found.is_none() && !quiet.may_be_refused() {
            self.receive_more().await?;
            found = quiet.find(self.unread());
        }
        let (replies_end, end) = match found {
            Some(found) => (found.start, found.end),
            None => {
                let sure = self.receive_sure_trailer().await?;
                let before = &self.unread()[..sure.start];
                let refusal = trailer::last_line(before.strip_suffix(b"\n").unwrap_or(before));
                (
                    quiet.find(before).map_or(refusal, |found| found.start),
                    sure.end,
                )
            }
        };
        let replies = resp::detach(self.take(end).slice(..replies_end));
        Ok(trailer::replies(replies, count, |_| {}).collect())
    }

    async fn receive_sure_trailer(&mut self) -> Result<Range<usize>, Error> {
        let mut trailer = Trailer::random();
        self.output.push(&trailer.sure());
        loop {
            self.receive_more().await?;
            if let Some(found) = trailer.find(self.unread()) {
                return Ok(found);
            }
        }
    }

    async fn receive_more(&mut self) -> Result<(), Error> {
        poll_fn(|cx| {
            let _ = self.poll_flush(cx)?;
            self.poll_more(cx)
        })
        .await
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let flushed = self.output.poll_flush(cx, &mut self.stream);
        flushed.map_err(Error::from)
    }

    /// Closes the sending side. Replies can still be read.
    pub fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let closed = Pin::new(&mut self.stream).poll_shutdown(cx);
        closed.map_err(Error::from)
    }

    /// Writes a queue that is elsewhere, except for its last `kept` bytes.
    pub(super) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        queue: &mut WriteQueue,
        kept: usize,
    ) -> Poll<Result<(), Error>> {
        let written = queue.poll_flush_except(cx, &mut self.stream, kept);
        written.map_err(Error::from)
    }

    /// The next frame, as a slice of the read buffer: see [`resp::detach`].
    #[inline]
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Error>> {
        loop {
            if let Some(length) = self.scanner.scan(&self.input.bytes)? {
                let frame = self.input.bytes.split_to(length).freeze();
                self.input.note_taken();
                return Poll::Ready(Ok(frame));
            }
            ready!(self.poll_more(cx))?;
        }
    }

    #[inline]
    pub(super) fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let declared_bytes = |_: &[u8]| self.scanner.declared_bytes();
        match ready!(self.input.poll_fill(cx, &mut self.stream, declared_bytes))? {
            0 => Poll::Ready(Err(Error::Closed)),
            _ => Poll::Ready(Ok(())),
        }
    }

    pub(super) fn unread(&self) -> &[u8] {
        &self.input.bytes
    }

    /// The first of the unread bytes, whether or not they are a frame.
    pub(super) fn take(&mut self, length: usize) -> Bytes {
        self.scanner = ReplyScanner::default();
        let taken = self.input.bytes.split_to(length).freeze();
        self.input.note_taken();
        taken
    }
}
