//! A reply to await, for work that is more than one forwarded request.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use super::{Outcome, Recipient, ReplyTo, arrival};
use crate::resp;

/// Its request is already queued: dropping this only discards the reply.
pub struct Pending(Rc<Mailbox>);

#[derive(Default)]
struct Mailbox {
    outcome: Cell<Option<Outcome>>,
    /// Kept for the slow log of whoever awaits the outcome.
    server: Cell<Option<Rc<str>>>,
    waker: Cell<Option<Waker>>,
}

impl Pending {
    pub(super) fn new() -> (Self, ReplyTo) {
        let mailbox = Rc::new(Mailbox::default());
        let recipient = Rc::clone(&mailbox);
        (Self(mailbox), ReplyTo { recipient, tag: 0 })
    }
}

impl Recipient for Mailbox {
    fn deliver(&self, _: u64, outcome: Outcome) {
        self.server.set(match &outcome {
            Ok(_) => arrival::server(),
            Err(failure) => Some(Rc::clone(&failure.server)),
        });
        self.outcome.set(Some(outcome.map(resp::detach)));
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Future for Pending {
    type Output = Outcome;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        match self.0.outcome.take() {
            Some(outcome) => {
                arrival::set_server(self.0.server.take());
                Poll::Ready(outcome)
            }
            None => {
                self.0.waker.set(Some(cx.waker().clone()));
                Poll::Pending
            }
        }
    }
}
