//! One client request: its bytes, and where each argument lies in them.

use bytes::{Bytes, BytesMut};
use smallvec::SmallVec;

use super::{detach, encode};

/// An argument's place in its frame. The request size limit keeps both within 32 bits.
#[derive(Debug, Clone, Copy)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
}

pub(super) type Spans = SmallVec<[Span; 6]>;

/// Argument 0 is the command's name.
#[derive(Debug, Clone)]
pub struct Request {
    pub(super) frame: Bytes,
    pub(super) spans: Spans,
}

impl Request {
    pub fn from_args<A: AsRef<[u8]>>(args: &[A]) -> Self {
        let mut frame = BytesMut::new();
        let mut spans = Spans::new();
        encode::array_header(&mut frame, args.len());
        for arg in args {
            encode::bulk(&mut frame, arg.as_ref());
            let end = (frame.len() - 2) as u32;
            let start = end - arg.as_ref().len() as u32;
            spans.push(Span { start, end });
        }
        let frame = frame.freeze();
        Self { frame, spans }
    }

    /// The number of arguments, the name included.
    #[inline]
    pub fn count(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn name(&self) -> &[u8] {
        self.arg(0).unwrap_or_default()
    }

    #[inline]
    pub fn arg(&self, index: usize) -> Option<&[u8]> {
        self.spans.get(index).map(|span| self.slice(span))
    }

    /// The arguments from `first` on.
    pub fn args(&self, first: usize) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        let spans = self.spans.get(first..).unwrap_or_default();
        spans.iter().map(|span| self.slice(span))
    }

    /// The request as a RESP array, also when it came inline.
    #[inline]
    pub fn frame(&self) -> &Bytes {
        &self.frame
    }

    /// The memory that keeping it takes.
    #[inline]
    pub fn kept_bytes(&self) -> usize {
        self.frame.len() + self.spans.capacity() * size_of::<Span>()
    }

    /// Stops sharing the connection's read buffer, for a request that will be kept a while.
    #[must_use]
    pub fn detached(mut self) -> Self {
        self.frame = detach(self.frame);
        self
    }

    #[inline]
    fn slice(&self, span: &Span) -> &[u8] {
        &self.frame[span.start as usize..span.end as usize]
    }
}
