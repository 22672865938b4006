//! One lock master as one worker uses it: its standing, and the calls that wait to be sent to it.

mod call;
mod conversation;
mod driver;
mod fan_out;
mod notices;

use std::cell::{Cell, Ref, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Waker;
use std::time::Instant;

use tokio::sync::Notify;

use super::context::Context;
use super::membership::Standing;
use super::quorum::MasterId;
use super::quorum::roles::RoundTrip;
use super::simulation::Rule;
use super::wire::{Answer, Contact, Probe};
use crate::backend::Backend;

pub use call::Call;
pub use driver::drive;
pub use fan_out::FanOut;
pub use notices::{Notice, listen};

/// Callers go on at a quorum, so nothing else holds the queue of a slower master in check.
const MAX_QUEUED: usize = 64 * 1024;
/// Releases kept for a master that does not answer. The oldest are kept, since they are for the
/// locks that it may have.
const MAX_OWED: usize = 4096;

pub struct Master {
    pub id: MasterId,
    context: Rc<Context>,
    backend: RefCell<Rc<Backend>>,
    contact: RefCell<Contact>,
    standing: RefCell<Standing>,
    queue: RefCell<VecDeque<Rc<Call>>>,
    in_flight: Cell<usize>,
    probe: RefCell<Option<Probe>>,
    driver: Cell<Option<Waker>>,
    hurry: Notify,
    failed_at: Cell<Option<Instant>>,
    round_trip: Cell<RoundTrip>,
    /// When the oldest request that it has not answered was sent.
    owes_since: Cell<Option<Instant>>,
    /// When the latest batch was sent that showed it to vote.
    voted_at: Cell<Option<Instant>>,
    /// How often it has gained or lost its vote.
    vote_changes: Cell<u64>,
    /// Woken at each such change.
    watcher: Cell<Option<Waker>>,
    group_has_backlog: Cell<bool>,
}

impl Master {
    pub fn new(id: MasterId, backend: Rc<Backend>, context: Rc<Context>) -> Rc<Self> {
        Rc::new(Self {
            id,
            context,
            backend: RefCell::new(backend),
            contact: RefCell::new(Contact::Expected),
            standing: RefCell::new(Standing::Starting),
            queue: RefCell::default(),
            in_flight: Cell::new(0),
            probe: RefCell::default(),
            driver: Cell::default(),
            hurry: Notify::new(),
            failed_at: Cell::new(None),
            round_trip: Cell::default(),
            owes_since: Cell::new(None),
            voted_at: Cell::new(None),
            vote_changes: Cell::new(0),
            watcher: Cell::default(),
            group_has_backlog: Cell::new(false),
        })
    }

    pub fn backend(&self) -> Rc<Backend> {
        Rc::clone(&self.backend.borrow())
    }

    /// Takes effect once the calls in flight are answered.
    pub fn replace_backend(&self, backend: Rc<Backend>) {
        self.backend.replace(backend);
        self.wake_driver();
        self.hurry();
    }

    pub fn contact(&self) -> Contact {
        self.contact.borrow().clone()
    }

    pub fn standing(&self) -> Ref<'_, Standing> {
        self.standing.borrow()
    }

    /// The monitor's word: the standing that follows from [`Self::contact`], and what to ask next.
    pub fn review(&self, standing: Standing, probe: Probe) {
        let has_changed =
            *self.standing() != standing || self.probe.borrow().as_ref() != Some(&probe);
        self.set_standing(standing);
        self.probe.replace(Some(probe));
        if has_changed {
            self.wake_driver();
        }
    }

    /// Cuts short the pause before it is dialled again.
    pub fn hurry(&self) {
        self.hurry.notify_one();
    }

    /// Whether its standing could change at any moment: it is being checked, or it is unreachable
    /// and has not been found so again since `since`.
    pub fn is_in_doubt(&self, since: Instant) -> bool {
        match *self.standing() {
            Standing::Starting => true,
            Standing::Unreachable(_) => self.failed_at.get().is_none_or(|at| at < since),
            _ => false,
        }
    }

    /// `is_awaited` keeps a release open on a master that is unreachable now, in case it returns.
    #[inline]
    pub fn submit(&self, call: &Rc<Call>, is_awaited: bool) {
        let standing = self.standing();
        let is_lost = matches!(*standing, Standing::Unreachable(_));
        let queued = self.queue.borrow().len();
        let is_taken = match (call.operation.ends_a_lock(), is_lost) {
            (true, true) => queued + self.in_flight.get() < MAX_OWED,
            (true, false) => queued < MAX_QUEUED + MAX_OWED,
            (false, _) => {
                let is_asked = standing.is_worth_asking()
                    || !Rule::OnlyVotersExtend.applies() && call.operation.extends_to.is_some();
                is_asked && queued < MAX_QUEUED
            }
        };
        if !is_taken || (is_lost && !is_awaited) {
            call.answer(self.id, Answer::NoVote);
        }
        if is_taken && call.is_needed_on(self.id) {
            self.queue.borrow_mut().push_back(Rc::clone(call));
            self.wake_driver();
        }
    }

    /// Whether this call is still waiting to be sent.
    pub fn has_queued(&self, call: &Rc<Call>) -> bool {
        call.answers()[self.id.0].is_pending()
            && (self.queue.borrow().iter().rev()).any(|queued| Rc::ptr_eq(queued, call))
    }

    /// Whether it has been sent all that it can be.
    pub fn is_settled(&self) -> bool {
        let is_idle = self.queue.borrow().is_empty() && self.in_flight.get() == 0;
        !self.group_has_backlog.get()
            && (is_idle || matches!(*self.standing(), Standing::Unreachable(_)))
    }

    /// When it will be late by its own round trip, if it is asked now and answers nothing.
    fn late_at(&self, now: Instant) -> Instant {
        self.owes_since.get().unwrap_or(now) + self.round_trip.get().patience()
    }

    fn set_standing(&self, standing: Standing) {
        let old = self.standing.replace(standing);
        let new = self.standing();
        if (old.votes() || new.votes()) && old != *new {
            self.vote_changes.update(|count| count + 1);
            if let Some(watcher) = self.watcher.take() {
                watcher.wake();
            }
        }
    }

    /// Any vote is withdrawn here and now, unless this is a new report: the monitor runs later.
    fn set_contact(&self, contact: Contact) {
        match &contact {
            Contact::Heard(_) if !matches!(*self.standing(), Standing::Unreachable(_)) => {}
            Contact::Lost(cause) => {
                self.set_standing(Standing::Unreachable(Rc::clone(cause)));
                self.turn_away_queued();
            }
            _ => self.set_standing(Standing::Starting),
        }
        self.contact.replace(contact);
        self.context.news.notify_one();
    }

    /// Answers all that is queued, and keeps the releases to send when that can be done.
    fn turn_away_queued(&self) {
        let mut queue = self.queue.borrow_mut();
        queue
            .iter()
            .for_each(|call| call.answer(self.id, Answer::NoVote));
        queue.retain(|call| call.operation.ends_a_lock() && call.is_needed_on(self.id));
        queue.truncate(MAX_OWED);
    }

    #[inline]
    fn wake_driver(&self) {
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
    }
}
