//! What a socket has sent and what it is owed. An idle socket holds almost no memory.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use smallvec::SmallVec;
use tokio::io::{AsyncReadExt, AsyncWrite};

use super::Stream;
use crate::memory::{self, Charge};
use crate::resp::LARGE_FRAME_BYTES;

const READ_BYTES: usize = 64 * 1024;
/// An unfinished frame below this size is moved out, so that the read buffer can be lent again.
const SMALL_REST_BYTES: usize = 16 * 1024;
const MAX_GROWTH: usize = 64;
const IDLE_WRITE_BYTES: usize = 4 * 1024;
const SLICES_PER_WRITE: usize = 32;

thread_local! {
    /// Lent to whichever socket is being read, which also keeps it in the CPU's cache.
    static SPARE: Cell<BytesMut> = Cell::default();
}

#[derive(Debug, Default)]
pub struct ReadBuffer {
    pub bytes: BytesMut,
    source: Source,
    charge: Charge,
}

#[derive(Debug, Default, PartialEq)]
enum Source {
    #[default]
    Rest,
    Spare,
    Grown,
}

impl ReadBuffer {
    /// Reads once. Zero means that the peer has closed. `declared_bytes` is given the unfinished
    /// frame, and says how large that claims to be. A frame that the memory budget has no room for
    /// fails with [`io::ErrorKind::OutOfMemory`].
    #[inline]
    pub fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut Stream,
        declared_bytes: impl FnOnce(&[u8]) -> usize,
    ) -> Poll<io::Result<usize>> {
        // Checked first, so that waking a task for a write does not move buffers about.
        if let Stream::Tcp(socket) = stream
            && socket.poll_read_ready(cx)?.is_pending()
        {
            self.give_back();
            return Poll::Pending;
        }
        self.make_room(declared_bytes)?;
        let read = pin!(stream.read_buf(&mut self.bytes)).poll(cx);
        if read.is_pending() {
            self.give_back();
        }
        read
    }

    /// The memory that it holds and has not charged for, which is little.
    #[inline]
    pub fn uncharged_bytes(&self) -> usize {
        match self.source {
            Source::Rest => self.bytes.len(),
            Source::Spare | Source::Grown => 0,
        }
    }

    /// Call after taking a frame: a large one's memory is its taker's from then on.
    #[inline]
    pub fn note_taken(&mut self) {
        if self.source == Source::Grown && self.bytes.len() <= SMALL_REST_BYTES {
            self.replace_bytes(BytesMut::from(&self.bytes[..]));
        }
    }

    fn make_room(&mut self, declared_bytes: impl FnOnce(&[u8]) -> usize) -> io::Result<()> {
        if self.bytes.capacity() - self.bytes.len() >= SMALL_REST_BYTES {
            return Ok(());
        }
        self.give_back();
        if self.source == Source::Rest {
            let mut spare = SPARE.take();
            if !spare.try_reclaim(READ_BYTES) {
                spare = BytesMut::with_capacity(READ_BYTES);
            }
            spare.extend_from_slice(&self.bytes);
            self.bytes = spare;
            self.source = Source::Spare;
        } else {
            // A declared size saves copying, but is believed only in step with what has arrived.
            let arrived = self.bytes.len();
            let declared = declared_bytes(&self.bytes).min(arrived.saturating_mul(MAX_GROWTH));
            let capacity = match declared > arrived * 2 {
                true => declared + SMALL_REST_BYTES,
                false => arrived + arrived.max(READ_BYTES),
            };
            let capacity = capacity.min(memory::largest_frame() + SMALL_REST_BYTES * 2);
            // Both buffers are there during the copy.
            if !self
                .charge
                .try_set(arrived + capacity, declared.max(arrived))
            {
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            let mut grown = BytesMut::with_capacity(capacity);
            grown.extend_from_slice(&self.bytes);
            self.replace_bytes(grown);
            self.source = Source::Grown;
            self.charge.set(capacity);
        }
        Ok(())
    }

    #[inline]
    fn give_back(&mut self) {
        match self.source {
            Source::Rest => {}
            _ if self.bytes.len() < SMALL_REST_BYTES => {
                self.replace_bytes(BytesMut::from(&self.bytes[..]))
            }
            Source::Spare => self.charge.set(READ_BYTES),
            Source::Grown => {}
        }
    }

    #[inline]
    fn replace_bytes(&mut self, bytes: BytesMut) {
        self.charge.set(0);
        let mut used = std::mem::replace(&mut self.bytes, bytes);
        if std::mem::take(&mut self.source) == Source::Spare {
            used.clear();
            SPARE.set(used);
        }
    }
}

/// Small frames are gathered for one write; large ones are queued as they are.
#[derive(Debug, Default)]
pub struct WriteQueue {
    chunks: VecDeque<Bytes>,
    chunk_bytes: usize,
    tail: BytesMut,
}

impl WriteQueue {
    #[inline]
    pub fn len(&self) -> usize {
        self.chunk_bytes + self.tail.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn push(&mut self, frame: &Bytes) {
        if frame.len() >= LARGE_FRAME_BYTES {
            self.seal();
            self.push_chunk(frame.clone());
        } else {
            self.tail().extend_from_slice(frame);
        }
    }

    /// For encoding in place, behind all that is queued.
    #[inline]
    pub fn tail(&mut self) -> &mut BytesMut {
        if self.tail.len() >= READ_BYTES {
            self.seal();
        }
        &mut self.tail
    }

    /// Writes until the queue is empty or the socket is full.
    pub fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut Stream,
    ) -> Poll<io::Result<()>> {
        self.poll_flush_except(cx, stream, 0)
    }

    /// The same, but the last `kept` bytes stay in the queue.
    pub fn poll_flush_except(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut Stream,
        kept: usize,
    ) -> Poll<io::Result<()>> {
        let mut stream = Pin::new(stream);
        while self.len() > kept {
            let bytes = self.len() - kept;
            let written = if self.chunks.is_empty() {
                ready!(stream.as_mut().poll_write(cx, &self.tail[..bytes]))?
            } else {
                ready!(stream.as_mut().poll_write_vectored(cx, &self.slices(bytes)))?
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.consume(written);
        }
        stream.poll_flush(cx)
    }

    fn slices(&self, mut bytes: usize) -> SmallVec<[IoSlice<'_>; SLICES_PER_WRITE]> {
        let pieces = self.chunks.iter().map(|chunk| &chunk[..]);
        let pieces = pieces.chain([&self.tail[..]]).take(SLICES_PER_WRITE);
        let within_bytes = pieces.map_while(|piece| {
            let length = (bytes > 0).then(|| piece.len().min(bytes))?;
            bytes -= length;
            Some(IoSlice::new(&piece[..length]))
        });
        within_bytes.collect()
    }

    fn consume(&mut self, mut written: usize) {
        if written == self.len() {
            self.chunks = VecDeque::new();
            self.chunk_bytes = 0;
            self.tail.clear();
            if self.tail.capacity() > IDLE_WRITE_BYTES {
                self.tail = BytesMut::new();
            }
            return;
        }
        if written > self.chunk_bytes {
            self.seal();
        }
        self.chunk_bytes -= written;
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= written) {
            written -= chunk.len();
        }
        if let Some(chunk) = self.chunks.front_mut() {
            chunk.advance(written);
        }
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            // A copy has no spare capacity, so that the queue takes no more than its length.
            self.push_chunk(Bytes::copy_from_slice(&self.tail));
            self.tail.clear();
        }
    }

    fn push_chunk(&mut self, chunk: Bytes) {
        self.chunk_bytes += chunk.len();
        self.chunks.push_back(chunk);
    }
}
