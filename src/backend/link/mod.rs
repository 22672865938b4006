//! One connection that many clients share. Requests go out in order, at most once, and each gets
//! exactly one outcome.

mod checks;
mod driver;
mod queue;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::{Backend, Dialect, Failure, Framing, Pending};
use checks::Checks;
use queue::Queue;

/// The reply's frame, or why there is none.
pub type Outcome = Result<Bytes, Failure>;

pub trait Recipient {
    /// A reply is a slice of the read buffer: copy it, or [`crate::resp::detach`] it.
    fn deliver(&self, tag: u64, outcome: Outcome);
}

pub struct ReplyTo {
    pub recipient: Rc<dyn Recipient>,
    pub tag: u64,
}

impl ReplyTo {
    #[inline]
    pub fn deliver(self, outcome: Outcome) {
        self.recipient.deliver(self.tag, outcome);
    }
}

/// Connects when first used. Once dropped, it finishes what is queued and closes.
pub struct Link {
    shared: Rc<Shared>,
}

struct Shared {
    backend: Rc<Backend>,
    dialect: Dialect,
    queue: RefCell<Queue>,
    checks: RefCell<Checks>,
}

impl Link {
    /// When the server owes a reply and gives none for `timeout`, the connection fails.
    pub fn new(backend: Rc<Backend>, dialect: Dialect, timeout: Option<Duration>) -> Self {
        let queue = RefCell::new(Queue::new(timeout));
        let shared = Rc::new(Shared {
            backend,
            dialect,
            queue,
            checks: RefCell::default(),
        });
        tokio::task::spawn_local(driver::run(Rc::clone(&shared)));
        Self { shared }
    }

    pub fn preconnect(&self) {
        self.shared.queue.borrow_mut().ask_to_connect();
    }

    /// `frame` is one command, and must leave the connection's state as it found it.
    #[inline]
    pub fn send(&self, frame: &Bytes, framing: Framing, reply_to: ReplyTo) {
        if let Some(failure) = self.refusal() {
            return reply_to.deliver(Err(failure));
        }
        self.shared.queue.borrow_mut().push(frame, reply_to);
        if framing == Framing::Checked {
            checks::add(&self.shared, 1);
        }
    }

    /// Queues the command now, whether or not the result is awaited.
    pub fn call(&self, frame: &Bytes) -> Pending {
        self.call_framed(frame, Framing::Trusted)
    }

    pub fn call_framed(&self, frame: &Bytes, framing: Framing) -> Pending {
        let (pending, reply_to) = Pending::new();
        self.send(frame, framing, reply_to);
        pending
    }

    /// Queues all of the commands with nothing between them, or none, as MULTI and ASKING need.
    pub fn call_together<'a>(
        &self,
        frames: impl IntoIterator<Item = &'a Bytes>,
        framing: Framing,
    ) -> Vec<Pending> {
        let refusal = self.refusal();
        let call = |frame| {
            let (pending, reply_to) = Pending::new();
            match &refusal {
                None => self.shared.queue.borrow_mut().push(frame, reply_to),
                Some(failure) => reply_to.deliver(Err(failure.clone())),
            }
            pending
        };
        let calls: Vec<Pending> = frames.into_iter().map(call).collect();
        if framing == Framing::Checked && refusal.is_none() {
            checks::add(&self.shared, calls.len());
        }
        calls
    }

    #[inline]
    fn refusal(&self) -> Option<Failure> {
        let cause = self.shared.queue.borrow().refusal()?;
        Some(self.shared.backend.failure(cause, false))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.shared.queue.borrow_mut().abandon();
    }
}
