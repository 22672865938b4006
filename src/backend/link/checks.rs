//! The stretches of a link's requests whose replies are read up to a trailer.
//!
//! Trailers are sure ones until the server has been seen to answer ECHO, and quiet ones from then
//! on. If a quiet one is refused after all, a sure one is sent behind all that is in flight.
//!
//! Stretches are scripts, or the like. With a timeout, only a [`Window`] of them is sent at once.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::window::Window;
use super::{NO_CLIENT, Outcome, Recipient, ReplyTo, Shared};
use crate::backend::trailer::{self, Trailer};
use crate::backend::{Connection, Error};
use crate::resp::{Malformed, encode};

#[derive(Default)]
pub(super) struct Checks {
    stretches: VecDeque<Stretch>,
    echo: Rc<Cell<Echo>>,
    window: Window,
}

struct Stretch {
    /// The numbers of its requests. The trailer is the next.
    requests: Range<usize>,
    /// How many bytes the link had queued before it.
    offset: usize,
    queued_at: Instant,
    /// `None` while it waits for room in the window.
    sent_at: Option<Instant>,
    trailer: Trailer,
    is_quiet: bool,
    /// A sure trailer that was sent later, and its request's number.
    rescue: Option<(Trailer, usize)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Echo {
    #[default]
    Unknown,
    Asked,
    Answered,
    Forbidden,
}

impl Recipient for Cell<Echo> {
    fn deliver(&self, _: u64, outcome: Outcome) {
        self.set(match outcome {
            Ok(reply) if reply.starts_with(b"$") => Echo::Answered,
            Ok(reply) if !reply.starts_with(b"-BUSY") && !reply.starts_with(b"-LOADING") => {
                Echo::Forbidden
            }
            _ => Echo::Unknown,
        });
    }
}

struct Nobody;

impl Recipient for Nobody {
    fn deliver(&self, _: u64, _: Outcome) {}
}

impl Checks {
    #[inline]
    pub fn first_queued_at(&self) -> Option<Instant> {
        self.stretches.front().map(|stretch| stretch.queued_at)
    }

    /// Whether the reply to this request is the first of a stretch.
    #[inline]
    pub fn start_at(&self, number: usize) -> bool {
        let first = self.stretches.front();
        first.is_some_and(|stretch| stretch.requests.start == number)
    }

    /// Lets go the stretches that the window has room for. Returns the offset of the first that
    /// must wait, as must all that is behind it.
    #[inline]
    pub fn admit(&mut self, timeout: Option<Duration>) -> Option<usize> {
        if timeout.is_none() || !self.has_waiting() {
            return None;
        }
        let now = Instant::now();
        let (size, sent) = (self.window.size(now), self.sent());
        for stretch in self.stretches.iter_mut().take(size).skip(sent) {
            stretch.sent_at = Some(now);
        }
        self.stretches.get(size.max(sent)).map(|first| first.offset)
    }

    fn admit_all(&mut self) {
        let (now, sent) = (Instant::now(), self.sent());
        for stretch in self.stretches.range_mut(sent..) {
            stretch.sent_at = Some(now);
        }
    }

    fn sent(&self) -> usize {
        self.stretches.partition_point(|it| it.sent_at.is_some())
    }

    #[inline]
    fn has_waiting(&self) -> bool {
        self.stretches.back().is_some_and(|it| it.sent_at.is_none())
    }

    fn end_first(&mut self, timeout: Option<Duration>) {
        let sent_at = self.stretches.pop_front().and_then(|first| first.sent_at);
        if let Some((sent_at, timeout)) = sent_at.zip(timeout) {
            let is_full = self.has_waiting();
            self.window
                .record(sent_at, Instant::now(), timeout, is_full);
        }
    }
}

/// Puts a trailer behind the last `count` requests.
pub(super) fn add(link: &Shared, count: usize) {
    let mut checks = link.checks.borrow_mut();
    let offset = link.queue.borrow().offset_of_last(count);
    let (trailer, is_quiet) = (Trailer::random(), checks.echo.get() == Echo::Answered);
    let number = match is_quiet {
        true => push(link, &trailer.quiet(), Rc::new(Nobody)),
        false => push(link, &trailer.sure(), Rc::new(Nobody)),
    };
    checks.stretches.push_back(Stretch {
        requests: number - count..number,
        offset,
        queued_at: Instant::now(),
        sent_at: None,
        trailer,
        is_quiet,
        rescue: None,
    });
    if checks.echo.get() == Echo::Unknown {
        checks.echo.set(Echo::Asked);
        let echo = Rc::clone(&checks.echo);
        push(link, &encode::command(&["ECHO", ""]), echo);
    }
}

fn push(link: &Shared, frame: &Bytes, recipient: Rc<dyn Recipient>) -> usize {
    let mut queue = link.queue.borrow_mut();
    let number = queue.unanswered().end;
    queue.push(NO_CLIENT, frame, ReplyTo { recipient, tag: 0 });
    number
}

/// Ends the first stretch. Yields its replies and its trailer's, or none if they are to be read as
/// plain ones.
pub(super) fn poll_stretch(
    link: &Shared,
    connection: &mut Connection,
    cx: &mut Context<'_>,
) -> Poll<Result<Option<impl Iterator<Item = Bytes> + use<>>, Error>> {
    let checks = &mut *link.checks.borrow_mut();
    while let Some(stretch) = checks.stretches.front_mut() {
        let input = connection.unread();
        if let Some(found) = stretch.trailer.find(input) {
            let tracking = link.tracking.clone();
            let on_push =
                move |push: Option<&[u8]>| tracking.iter().for_each(|it| it.take_push(push));
            let replies = trailer::replies(
                connection.take(found.start),
                stretch.requests.len(),
                on_push,
            );
            checks.end_first(link.queue.borrow().timeout);
            return Poll::Ready(Ok(Some(replies.chain([connection.take(found.len())]))));
        }
        if let Some((rescue, number)) = &mut stretch.rescue
            && let Some(found) = rescue.find(input)
        {
            // A busy server's refusals are a line each. No reply is shorter, so if there are as
            // many lines as requests, none is broken. Otherwise nobody can tell whose is which.
            let lines = memchr::memchr_iter(b'\n', &input[..found.start]).count();
            let end = *number;
            if lines != end - stretch.requests.start {
                return Poll::Ready(Err(Malformed.into()));
            }
            checks.stretches.retain(|later| later.requests.start > end);
            checks.echo.set(Echo::Unknown);
            break;
        }
        let more = connection.poll_more(cx)?;
        let is_doubtful = stretch.is_quiet && stretch.trailer.may_be_refused();
        if more.is_pending() && is_doubtful && stretch.rescue.is_none() {
            let rescue = Trailer::random();
            let number = push(link, &rescue.sure(), Rc::new(Nobody));
            stretch.rescue = Some((rescue, number));
            // No room is made in the window until the rescue, which is behind them, is answered.
            checks.admit_all();
        }
        ready!(more);
    }
    Poll::Ready(Ok(None))
}
