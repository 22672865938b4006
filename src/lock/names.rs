//! What one worker is doing about each lock: one record for each name, with one queue.
//!
//! Rival attempts split the vote, and with enough of them nobody wins. So only the LOCK at the head
//! of the queue goes to the masters. Those behind it that will not wait mostly take its answer.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, MutexGuard, Notify};

use super::host::Task;
use super::outages::Outages;
use super::quorum::seats::KnownSeats;
use super::signal::Signal;
use super::waiters::Waiters;
use super::watches::Watches;
use super::wire::{Key, Token};

/// The text of a NOQUORUM reply, after its prefix.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NoQuorum(pub String);

#[derive(Default)]
pub struct Names {
    records: RefCell<HashMap<Key, Rc<Name>>>,
    /// The names for which this worker has a place in the masters' line.
    tickets: RefCell<BTreeMap<Key, Rc<Name>>>,
    ticket_taken: Notify,
    /// Raised by the first ticket, so that pools where nobody waits subscribe to nothing.
    pub needs_notices: Signal,
    pub watches: Watches,
    /// Here so that it outlasts a change of the list, as the waiters do.
    pub outages: Outages,
}

#[derive(Default)]
pub struct Name {
    /// Held by the head of the queue, and handed on in order.
    pub turn: Mutex<()>,
    attempts_begun: Cell<u64>,
    /// With the number of its attempt.
    latest: RefCell<Option<(u64, Decision)>>,
    decided: Notify,
    /// Those of the queue that have WAIT.
    pub waiters: Waiters,
    pub seats: KnownSeats,
    /// How many the ticket says. Without one, 0.
    pub on_ticket: Cell<usize>,
    /// Set while the ticket is a long one, which needs no renewal until then.
    pub ticket_due: Cell<Option<Instant>>,
    /// The long ticket was not first at its renewal, so a release may be told to a dead worker.
    pub is_behind: Cell<bool>,
    pub has_foreign_holder: Cell<bool>,
    /// The end of the exclusive lease that the last head was granted, until the next head has read it.
    pub granted_until: Cell<Option<Instant>>,
    /// Keeps one wake-up for a head that is in the middle of an attempt.
    pub wake_up: Notify,
    pub renewals: RefCell<Vec<(Token, Task)>>,
    pub being_healed: RefCell<Vec<Token>>,
}

/// How an attempt by the head ended.
#[derive(Clone)]
pub struct Decision {
    pub is_granted: Result<bool, NoQuorum>,
    pub is_by_waiter: bool,
    /// How many the head said there are, if it asked for a permit.
    pub permits: u16,
    pub timeout: Duration,
}

pub enum Turn<'a> {
    Taken(MutexGuard<'a, ()>),
    /// The lock was held or queued for at some moment since this LOCK came, or had no quorum.
    Answered(Result<(), NoQuorum>),
}

/// The record lasts for as long as any of these.
pub struct OpenName {
    names: Rc<Names>,
    pub key: Key,
    record: Rc<Name>,
}

impl Names {
    pub fn open(self: &Rc<Self>, key: &Key) -> OpenName {
        let record = Rc::clone(self.records.borrow_mut().entry(key.clone()).or_default());
        OpenName {
            names: Rc::clone(self),
            key: key.clone(),
            record,
        }
    }

    /// `None` when this worker is doing nothing about that lock.
    pub fn with<T>(&self, key: &Key, action: impl FnOnce(&Name) -> T) -> Option<T> {
        self.records.borrow().get(key).map(|name| action(name))
    }

    pub fn wake(&self, key: &Key) {
        self.with(key, |name| {
            name.seats.are_taken.set(false);
            name.wake_up.notify_one();
        });
    }

    pub fn with_tickets(&self) -> Vec<Key> {
        self.tickets.borrow().keys().cloned().collect()
    }

    pub fn for_each_ticket(&self, mut action: impl FnMut(&Key, &Name)) {
        (self.tickets.borrow().iter()).for_each(|(key, name)| action(key, name));
    }

    pub fn ticket_count(&self) -> usize {
        self.tickets.borrow().len()
    }

    pub async fn any_ticket(&self) {
        while self.ticket_count() == 0 {
            self.ticket_taken.notified().await;
        }
    }
}

impl Name {
    pub fn begin_attempt(&self) {
        self.attempts_begun.update(|count| count + 1);
    }

    /// Of the attempt that began last.
    pub fn decide(&self, decision: Decision) {
        (self.latest).replace(Some((self.attempts_begun.get(), decision)));
        self.decided.notify_waiters();
    }

    pub fn stop_renewal(&self, token: Token) {
        self.renewals
            .borrow_mut()
            .retain(|(renewed, _)| *renewed != token);
    }

    /// What kept the latest attempt from being decided.
    pub fn trouble(&self) -> Option<NoQuorum> {
        self.latest.borrow().as_ref()?.1.is_granted.clone().err()
    }

    /// For a LOCK without WAIT, which gives the masters `timeout` to vote. `permits` is as in a
    /// [`Decision`].
    pub async fn turn_or_answer(&self, timeout: Duration, permits: u16) -> Turn<'_> {
        let begun_before = self.attempts_begun.get();
        let decided_before = self.latest.borrow().as_ref().map_or(0, |it| it.0);
        let answer = || {
            let (attempt, latest) = self.latest.borrow().clone()?;
            let began_later = attempt > begun_before;
            let applies = match latest.is_granted {
                Err(_) if latest.timeout < timeout => false,
                _ if latest.is_by_waiter && self.waiters.count() > 0 => true,
                // There may be another permit.
                Ok(is_granted) if permits > 0 && (is_granted || latest.permits < permits) => false,
                Ok(true) => attempt > decided_before,
                // An earlier one may have been refused by a holder that has released since.
                Ok(false) | Err(_) => began_later,
            };
            applies.then(|| Turn::Answered(latest.is_granted.map(drop)))
        };
        let mut turn = pin!(self.turn.lock());
        loop {
            if let Some(answered) = answer() {
                return answered;
            }
            tokio::select! {
                biased;
                () = self.decided.notified() => {}
                turn = &mut turn => return answer().unwrap_or(Turn::Taken(turn)),
            }
        }
    }
}

impl OpenName {
    /// An attempt always writes a short ticket.
    pub fn take_ticket(&self) {
        self.ticket_due.set(None);
        if self.on_ticket.replace(self.waiters.count()) == 0 {
            let (key, record) = (self.key.clone(), Rc::clone(&self.record));
            self.names.tickets.borrow_mut().insert(key, record);
            self.names.ticket_taken.notify_one();
            self.names.needs_notices.raise();
        }
    }

    /// Tells whether there was one.
    pub fn give_up_ticket(&self) -> bool {
        let remove = || self.names.tickets.borrow_mut().remove(&self.key);
        self.on_ticket.replace(0) > 0 && remove().is_some()
    }
}

impl Deref for OpenName {
    type Target = Name;

    fn deref(&self) -> &Name {
        &self.record
    }
}

impl Drop for OpenName {
    fn drop(&mut self) {
        // This one and the map's.
        if Rc::strong_count(&self.record) == 2 {
            self.names.records.borrow_mut().remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn only_a_refusal_from_after_its_arrival_answers_for_a_waiting_lock() {
        let (name, timeout) = (Name::default(), Duration::ZERO);
        let refuse = || {
            name.decide(Decision {
                permits: 0,
                is_granted: Ok(false),
                is_by_waiter: false,
                timeout,
            });
        };
        let first = name.turn_or_answer(timeout, 0).now_or_never().unwrap();
        name.begin_attempt();
        let mut second = pin!(name.turn_or_answer(timeout, 0));
        let mut third = pin!(name.turn_or_answer(timeout, 0));
        assert!((&mut second).now_or_never().is_none() && (&mut third).now_or_never().is_none());

        refuse();
        drop(first);
        let second = second.now_or_never().unwrap();
        assert!(matches!(second, Turn::Taken(_)));
        assert!((&mut third).now_or_never().is_none());
        name.begin_attempt();
        refuse();
        assert!(matches!(third.now_or_never(), Some(Turn::Answered(Ok(())))));
    }
}
