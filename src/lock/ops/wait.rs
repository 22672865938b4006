//! LOCK with WAIT: first come, first served. Fairness is best effort; safety never depends on it.

use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;

use super::acquire::{Acquired, as_head, contend};
use super::attempt::Refusal;
use super::request::LockRequest;
use crate::lock::group::Group;
use crate::lock::load::Claim;
use crate::lock::names::{NoQuorum, OpenName};
use crate::lock::tickets::TICKET_LEASE;
use crate::lock::wire::{Key, Operation, Ticket};

/// `tickets` wakes a waiter when its lock is free, so this only mends what that cannot see.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const LONGEST_SPLIT_PAUSE: Duration = Duration::from_millis(240);
const LONGEST_TROUBLE_PAUSE: Duration = Duration::from_millis(400);
/// For a foreign holder, who sends no notice.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// With more names than this, each is polled less often.
const NAMES_POLLED: usize = 32;
const MILLISECOND: Duration = Duration::from_millis(1);

pub async fn wait(
    group: &Rc<Group>,
    key: &Key,
    request: &LockRequest,
    claim: Claim,
) -> Result<Acquired, NoQuorum> {
    let (host, waiter) = (&group.context.host, Waiter::join(group, key));
    let deadline = request.received + request.wait;
    let mut turn = None;
    // Most locks are free, and a first try without a ticket leaves nothing to withdraw.
    let mut needs_ticket = !waiter.came_first;
    let mut trouble_pause = Duration::ZERO;
    let mut split_pause = group.context.rules.get().retry_delay.max(MILLISECOND);
    loop {
        if turn.is_none() {
            turn = host.until(deadline, waiter.name.turn.lock()).await;
        }
        if turn.is_none() {
            let busy = Acquired::Refused(Refusal::default());
            return waiter.name.trouble().map_or(Ok(busy), Err);
        }
        let outcome = waiter.attempt(request, claim, needs_ticket).await;
        let pause = match &outcome {
            Ok(Acquired::Granted(_)) => return outcome,
            Ok(_) if !needs_ticket => Duration::ZERO,
            Ok(Acquired::Refused(refusal)) if refusal.was_split => {
                let pause = host.random_part(split_pause);
                split_pause = (split_pause * 2).min(LONGEST_SPLIT_PAUSE);
                pause.min(waiter.pause_after(refusal))
            }
            Ok(Acquired::Refused(refusal)) => waiter.pause_after(refusal),
            Err(_) => {
                // Its ttl may be too short for these masters, and the next one's long enough.
                let rules = group.context.rules.get();
                turn.take_if(|_| rules.timeout_for(request.ttl) < rules.timeout);
                trouble_pause = (trouble_pause * 2).clamp(POLL_INTERVAL, LONGEST_TROUBLE_PAUSE);
                trouble_pause / 2 + host.random_part(trouble_pause / 2)
            }
        };
        needs_ticket = true;
        if !pause.is_zero() {
            let retry_at = deadline.min(host.now() + pause);
            match turn {
                Some(_) => _ = host.until(retry_at, waiter.name.wake_up.notified()).await,
                None => host.timer(retry_at).await,
            }
        }
        if host.now() >= deadline {
            return outcome;
        }
    }
}

/// Leaves the line when it is dropped, however its wait ended.
struct Waiter<'a> {
    group: &'a Rc<Group>,
    name: OpenName,
    /// By the masters' time, so that proxies with skewed clocks agree on who came first.
    arrival_us: u64,
    came_first: bool,
}

impl<'a> Waiter<'a> {
    fn join(group: &'a Rc<Group>, key: &Key) -> Self {
        let (context, name) = (&group.context, group.names.open(key));
        name.waiters.update(|count| count + 1);
        let time_us = context.time_us(context.host.now());
        Self {
            group,
            arrival_us: time_us.max(context.pool.fences.highest()),
            came_first: name.waiters.get() == 1,
            name,
        }
    }

    async fn attempt(
        &self,
        request: &LockRequest,
        claim: Claim,
        with_ticket: bool,
    ) -> Result<Acquired, NoQuorum> {
        let group = self.group.latest();
        let attempts = group.in_turn(claim, async || {
            let ticket = with_ticket.then(|| {
                self.name.take_ticket();
                Ticket {
                    arrival_us: self.arrival_us,
                    waiters: self.name.waiters.get(),
                    lease: TICKET_LEASE,
                }
            });
            // This attempt answers every wake-up so far.
            self.name.wake_up.notified().now_or_never();
            contend(group, &self.name.key, request, ticket).await
        });
        let timeout = group.context.rules.get().timeout_for(request.ttl);
        let outcome = as_head(&self.name, request, timeout, attempts).await;
        // The attempt may have been sent after its ticket was made a long one, and shortened it.
        self.name.ticket_due.set(None);
        let is_foreign = matches!(outcome, Ok(Acquired::Refused(refusal)) if refusal.is_foreign);
        self.name.has_foreign_holder.set(is_foreign);
        if outcome.is_err() {
            // A head that cannot win must not block those who can.
            self.withdraw_ticket();
        }
        outcome
    }

    fn pause_after(&self, refusal: &Refusal) -> Duration {
        let longest = match refusal.is_foreign {
            true => self.poll_interval(),
            false => LONGEST_PAUSE / 2 + self.group.context.host.random_part(LONGEST_PAUSE / 2),
        };
        (refusal.frees_in).map_or(longest, |ttl| longest.min(ttl.saturating_add(MILLISECOND)))
    }

    fn poll_interval(&self) -> Duration {
        let factor = self
            .group
            .names
            .ticket_count()
            .div_ceil(NAMES_POLLED)
            .max(1);
        POLL_INTERVAL
            .saturating_mul(factor as u32)
            .min(LONGEST_PAUSE)
    }

    fn withdraw_ticket(&self) {
        if self.name.give_up_ticket() {
            self.group
                .latest()
                .ask(Operation::leave_line(&self.name.key));
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.name.waiters.update(|count| count - 1);
        // Otherwise the next head takes the ticket over, with its own time of arrival.
        if self.name.waiters.get() == 0 {
            self.withdraw_ticket();
        }
    }
}
