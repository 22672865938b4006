//! One waiting LOCK's place in this worker's queues, and in the masters' lines.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{maybe_done, select_all};
use smallvec::SmallVec;
use tokio::sync::MutexGuard;

use super::acquire::{as_head, try_some_times};
use super::attempt::{Lock, Target};
use super::contend::{Acquired, contend};
use super::request::LockRequest;
use crate::lock::load::Claim;
use crate::lock::names::{Decision, NoQuorum, OpenName};
use crate::lock::simulation::{Branch, Rule};
use crate::lock::tickets::TICKET_LEASE;
use crate::lock::waiters::Waiting;
use crate::lock::wire::{HoldKind, Operation, Place, Ticket};

/// For a permit that was given back here, a waiter passes those elsewhere who came earlier by less than
/// this part of its wait. Handing it to another worker takes three times as long.
const HEAD_START_PART: u32 = 4;

/// Leaves the lines when it is dropped, however its wait ended.
pub struct Waiter<'a> {
    locks: &'a [Lock<'a>],
    pub request: &'a LockRequest,
    claim: Claim,
    /// One for each lock.
    pub names: Vec<OpenName>,
    pub waiting: Rc<Waiting>,
    /// By the masters' time, so that proxies with skewed clocks agree on who came first. It is the
    /// same in every line, so that no two waiters are each ahead of the other.
    arrival_us: u64,
    pub came_first: bool,
}

impl<'a> Waiter<'a> {
    pub fn join(locks: &'a [Lock<'a>], request: &'a LockRequest, claim: Claim) -> Self {
        let (group, context) = (locks[0].group, &locks[0].group.context);
        let waiting = Waiting::new(context.next_waiter(), &request.terms);
        let names = locks.iter().map(|lock| lock.group.names.open(&lock.key));
        let names: Vec<_> = names.collect();
        names.iter().for_each(|name| name.waiters.add(&waiting));
        let time_us = context.time_us(group.context.host.now());
        Self {
            locks,
            request,
            claim,
            waiting,
            arrival_us: time_us.max(context.pool.fences.highest()),
            came_first: names.iter().all(|name| name.waiters.count() == 1),
            names,
        }
    }

    /// Joins every queue at once, so that all of them have this worker's waiters in one order.
    pub async fn turns(&self) -> Vec<MutexGuard<'_, ()>> {
        if let [name] = &self.names[..] {
            return vec![name.turn.lock().await];
        }
        let turns = self
            .names
            .iter()
            .map(|it| maybe_done(Box::pin(it.turn.lock())));
        let mut turns: Vec<_> = turns.collect();
        poll_fn(|cx| {
            let is_mine = turns.iter_mut().map(|turn| turn.poll_unpin(cx).is_ready());
            let is_mine: Vec<_> = is_mine.collect();
            if !is_mine.contains(&false) {
                return Poll::Ready(());
            }
            (0..is_mine.len())
                .filter(|index| is_mine[*index])
                .for_each(|index| self.stand_aside(index));
            Poll::Pending
        })
        .await;
        (turns
            .iter_mut()
            .filter_map(|turn| Pin::new(turn).take_output()))
        .collect()
    }

    pub async fn woken(&self) {
        match &self.names[..] {
            [name] => name.wake_up.notified().await,
            names => _ = select_all(names.iter().map(|it| Box::pin(it.wake_up.notified()))).await,
        }
    }

    /// For a new head: for how long an attempt is so sure to be refused that it can wait for a
    /// wake-up. One that was in flight at the release would cost the hand-off a second round trip.
    pub fn expects_refusal_for(&self, now: Instant) -> Option<Duration> {
        let name = &self.names[0];
        let granted_until = name.granted_until.take();
        if name.on_ticket.get() == 0 || self.names.len() > 1 {
            None
        } else if self.request.terms.permits > 0 {
            (name.seats.are_taken.get() && !name.seats.has_freed()).then_some(Duration::MAX)
        } else {
            granted_until?.checked_duration_since(now)
        }
    }

    /// For the head of the queues.
    pub async fn attempt(&self, with_ticket: bool) -> Result<Acquired, NoQuorum> {
        let (group, request) = (self.locks[0].group.latest(), self.request);
        let seats = &self.names[0].seats;
        let takes_last_seat = seats.are_taken.replace(true) && seats.has_freed();
        let attempts = group.in_turn(self.claim, async || {
            let targets = self.targets(|name| {
                // This attempt answers every wake-up so far.
                name.wake_up.notified().now_or_never();
                match with_ticket {
                    true => Place::Ticket(self.take_ticket(name)),
                    false => Place::None,
                }
            });
            contend(&targets, request).await
        });
        let timeout = group.context.rules.get().timeout_for(request.ttl);
        let outcome = as_head(&self.names, request, timeout, attempts).await;
        if !takes_last_seat && !matches!(outcome, Ok(Acquired::Refused(_))) {
            seats.are_taken.set(false);
        }
        let is_foreign = matches!(outcome, Ok(Acquired::Refused(refusal)) if refusal.is_foreign);
        let granted_until = match outcome {
            Ok(Acquired::Granted(grant)) if request.terms.kind == HoldKind::Exclusive => {
                Some(grant.lease.end())
            }
            _ => None,
        };
        for (index, name) in self.names.iter().enumerate() {
            // The attempt may have been sent after its ticket was made a long one, and shortened it.
            name.ticket_due.set(None);
            name.has_foreign_holder.set(is_foreign);
            name.granted_until.set(granted_until);
            match outcome {
                Ok(Acquired::Granted(_)) => name.waiters.call_companions(&self.waiting),
                // A head that cannot win must not block those who can.
                Err(_) => self.withdraw_ticket(index),
                Ok(_) => {}
            }
        }
        outcome
    }

    /// An attempt out of turn. It wins where its party has a hold, and for a reader that was called,
    /// where no other worker's waiter came earlier.
    pub async fn attempt_to_pass(&self) -> Result<Acquired, NoQuorum> {
        let is_called = self.waiting.may_join_readers.take();
        // It may hold some of its locks already, and be first for the rest.
        let is_nested = self.request.terms.holder.is_some() && self.names.len() > 1;
        let targets = self.targets(|name| {
            match is_called && self.names.len() == 1
                || is_nested && name.waiters.is_first(&self.waiting)
            {
                true => Place::Arrival(self.arrival_us),
                false => Place::Last,
            }
        });
        try_some_times(&targets, self.request, self.claim).await
    }

    fn targets(&self, place: impl Fn(&OpenName) -> Place) -> SmallVec<[Target<'_>; 1]> {
        let locks = self.locks.iter().zip(&self.names);
        locks.map(|(lock, name)| lock.target(place(name))).collect()
    }

    fn take_ticket(&self, name: &OpenName) -> Ticket {
        name.take_ticket();
        let place = self.names.iter().position(|it| it.key == name.key);
        let delay_us = place.filter(|_| !Rule::OneArrival.applies()).unwrap_or(0) * 1_000_000;
        let context = &self.locks[0].group.context;
        let has_own_seat = self.request.terms.permits > 0 && name.seats.has_freed();
        let waited = || context.host.now() - self.request.received;
        Ticket {
            head_start: has_own_seat.then(|| waited() / HEAD_START_PART),
            arrival_us: self.arrival_us + delay_us as u64,
            waiters: name.waiters.count(),
            lease: TICKET_LEASE,
        }
    }

    /// While it is first here but not in its other queues, it makes no attempts. The ticket that the
    /// last head left would then hold up other workers, whose waiters this one may be waiting for.
    fn stand_aside(&self, index: usize) {
        Branch::StoodAside.reach();
        if Rule::StandAside.applies() {
            self.withdraw_ticket(index);
        }
        self.names[index].begin_attempt();
        self.names[index].decide(Decision {
            is_granted: Ok(false),
            is_by_waiter: true,
            permits: 0,
            timeout: Default::default(),
        });
    }

    fn withdraw_ticket(&self, index: usize) {
        if self.names[index].give_up_ticket() {
            let Lock { group, key } = &self.locks[index];
            group.latest().ask(Operation::leave_line(key));
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        for (index, name) in self.names.iter().enumerate() {
            name.waiters.remove(&self.waiting);
            // Otherwise the next head takes the ticket over, with its own time of arrival.
            if name.waiters.count() == 0 {
                self.withdraw_ticket(index);
            }
        }
    }
}
