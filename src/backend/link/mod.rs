//! One connection that many clients share. Requests go out in order, at most once, and each gets
//! exactly one outcome.

mod checks;
mod driver;
mod queue;
mod role;
mod round_trips;
mod tracking;
mod window;

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{Backend, Dialect, Failure, Framing, Pending};
use checks::Checks;
use queue::Queue;
use role::RoleCheck;
pub use tracking::{InvalidationListener, Tracking};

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

/// In place of a client's id, for a request whose order among others does not matter.
pub const NO_CLIENT: u64 = 0;

/// Connects when first used. Once dropped, it finishes what is queued and closes.
pub struct Link {
    shared: Rc<Shared>,
}

struct Shared {
    backend: Rc<Backend>,
    dialect: Dialect,
    queue: RefCell<Queue>,
    checks: RefCell<Checks>,
    role: RoleCheck,
    tracking: Option<Rc<Tracking>>,
    is_connected: Cell<bool>,
    this: Weak<Self>,
}

impl Link {
    /// When the server owes a reply and gives none for `timeout`, the connection fails.
    pub fn new(
        backend: Rc<Backend>,
        dialect: Dialect,
        timeout: Option<Duration>,
        tracking: Option<Rc<Tracking>>,
    ) -> Self {
        let shared = Rc::new_cyclic(|this| Shared {
            backend,
            dialect,
            queue: RefCell::new(Queue::new(timeout)),
            checks: RefCell::default(),
            role: RoleCheck::default(),
            tracking,
            is_connected: Cell::new(false),
            this: Weak::clone(this),
        });
        shared
            .backend
            .master_search
            .add_link(Rc::downgrade(&shared) as _);
        tokio::task::spawn_local(driver::run(Rc::clone(&shared)));
        Self { shared }
    }

    pub fn preconnect(&self) {
        self.shared.queue.borrow_mut().ask_to_connect();
    }

    /// Does for an idle link what use would do: it connects, or asks the server for its role.
    pub fn check_role(&self) {
        match self.shared.is_connected.get() {
            true => self.shared.ask_role(),
            false => self.preconnect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.shared.queue.borrow().is_empty()
    }

    /// Whether it has nothing to do, and would take a request.
    #[inline]
    pub fn is_idle(&self) -> bool {
        let queue = self.shared.queue.borrow();
        queue.is_empty() && queue.paused_by.is_none()
    }

    /// When its oldest unanswered script was queued.
    #[inline]
    pub fn script_queued_at(&self) -> Option<Instant> {
        self.shared.checks.borrow().first_queued_at()
    }

    pub fn has_requests_of(&self, client: u64) -> bool {
        client != NO_CLIENT && self.shared.queue.borrow_mut().has_requests_of(client)
    }

    /// On a tracking link, has this CLIENT CACHING sent just before the next command.
    pub fn set_caching(&self, command: Bytes) {
        if let Some(tracking) = &self.shared.tracking {
            tracking.caching.set(Some(command));
        }
    }

    /// `frame` is one command, and must leave the connection's state as it found it.
    #[inline]
    pub fn send(&self, client: u64, frame: &Bytes, framing: Framing, reply_to: ReplyTo) {
        if let Err(failure) = self.prepare() {
            return reply_to.deliver(Err(failure));
        }
        self.shared.queue.borrow_mut().push(client, frame, reply_to);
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
        self.send(NO_CLIENT, frame, framing, reply_to);
        pending
    }

    /// Queues all of the commands with nothing between them, or none, as MULTI and ASKING need.
    pub fn call_together<'a>(
        &self,
        frames: impl IntoIterator<Item = &'a Bytes>,
        framing: Framing,
    ) -> Vec<Pending> {
        let refusal = self.prepare().err();
        let call = |frame| {
            let (pending, reply_to) = Pending::new();
            match &refusal {
                None => self
                    .shared
                    .queue
                    .borrow_mut()
                    .push(NO_CLIENT, frame, reply_to),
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

    /// Queues what must go before the next command, unless that is to be refused.
    #[inline]
    fn prepare(&self) -> Result<(), Failure> {
        let link = &*self.shared;
        let tracking = link.tracking.as_ref();
        let caching = tracking.and_then(|tracking| tracking.caching.take());
        if let Some(cause) = link.queue.borrow().refusal() {
            return Err(link.backend.failure(cause, false));
        }
        // Behind a script, a reply of many lines would keep `checks` from counting refusals.
        if link.queue.borrow().output.is_empty() && self.script_queued_at().is_none() {
            link.ask_role_if_due();
        }
        if let (Some(tracking), Some(command)) = (tracking, caching) {
            let recipient = Rc::clone(tracking);
            link.queue
                .borrow_mut()
                .push(NO_CLIENT, &command, ReplyTo { recipient, tag: 0 });
        }
        Ok(())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.shared.queue.borrow_mut().abandon();
    }
}
