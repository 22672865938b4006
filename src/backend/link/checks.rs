//! The stretches of a link's requests whose replies are read up to a trailer.
//!
//! Trailers are sure ones until the server has been seen to answer ECHO, and quiet ones from then
//! on. If a quiet one is refused after all, a sure one is sent behind all that is in flight.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;

use super::{NO_CLIENT, Outcome, Recipient, ReplyTo, Shared};
use crate::backend::trailer::{self, Trailer};
use crate::backend::{Connection, Error};
use crate::resp::{Malformed, encode};

#[derive(Default)]
pub(super) struct Checks {
    stretches: VecDeque<Stretch>,
    echo: Rc<Cell<Echo>>,
}

struct Stretch {
    /// The numbers of its requests. The trailer is the next.
    requests: Range<usize>,
    queued_at: Instant,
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
}

/// Puts a trailer behind the last `count` requests.
pub(super) fn add(link: &Shared, count: usize) {
    let mut checks = link.checks.borrow_mut();
    let (trailer, is_quiet) = (Trailer::random(), checks.echo.get() == Echo::Answered);
    let number = match is_quiet {
        true => push(link, &trailer.quiet(), Rc::new(Nobody)),
        false => push(link, &trailer.sure(), Rc::new(Nobody)),
    };
    checks.stretches.push_back(Stretch {
        requests: number - count..number,
        queued_at: Instant::now(),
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
            checks.stretches.pop_front();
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
        }
        ready!(more);
    }
    Poll::Ready(Ok(None))
}
