//! LOCK with WAIT: first come, first served. Fairness is best effort; safety never depends on it.

use std::time::Duration;

use futures::FutureExt;

use super::acquire::{Acquired, as_head, contend};
use super::attempt::Refusal;
use super::request::LockRequest;
use crate::lock::group::Group;
use crate::lock::names::{NoQuorum, OpenName};
use crate::lock::wire::{Key, Operation, Ticket};

/// With its refresh interval, this keeps the delay from a dead proxy's ticket under a second.
const TICKET_LEASE: Duration = Duration::from_millis(720);
const TICKET_REFRESH: Duration = Duration::from_millis(240);
/// For when no notice can be expected: a foreign holder, or no quorum.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const MILLISECOND: Duration = Duration::from_millis(1);

pub async fn wait(group: &Group, key: &Key, request: &LockRequest) -> Result<Acquired, NoQuorum> {
    let (host, waiter) = (&group.context.host, Waiter::join(group, key));
    let deadline = request.received + request.wait;
    let Some(_turn) = host.until(deadline, waiter.name.turn.lock()).await else {
        let busy = Acquired::Refused(Refusal::default());
        return waiter.name.trouble().map_or(Ok(busy), Err);
    };
    // Most locks are free, and a first try without a ticket leaves nothing to withdraw.
    let mut needs_ticket = !waiter.came_first;
    let mut split_pause = group.context.rules.get().retry_delay.max(MILLISECOND);
    loop {
        let outcome = waiter.attempt(request, needs_ticket).await;
        let pause = match &outcome {
            Ok(Acquired::Granted(_)) => return outcome,
            Ok(_) if !needs_ticket => Duration::ZERO,
            Ok(Acquired::Refused(refusal)) if refusal.was_split => {
                let pause = host.random_part(split_pause);
                split_pause = (split_pause * 2).min(TICKET_REFRESH);
                pause.min(pause_after(refusal))
            }
            Ok(Acquired::Refused(refusal)) => pause_after(refusal),
            Err(_) => POLL_INTERVAL,
        };
        needs_ticket = true;
        if !pause.is_zero() {
            let retry_at = deadline.min(host.now() + pause);
            host.until(retry_at, waiter.name.wake_up.notified()).await;
        }
        if host.now() >= deadline {
            return outcome;
        }
    }
}

fn pause_after(refusal: &Refusal) -> Duration {
    let longest = if refusal.is_foreign {
        POLL_INTERVAL
    } else {
        TICKET_REFRESH
    };
    refusal
        .frees_in
        .map_or(longest, |ttl| longest.min(ttl.saturating_add(MILLISECOND)))
}

/// Leaves the line when it is dropped, however its wait ended.
struct Waiter<'a> {
    group: &'a Group,
    name: OpenName,
    /// By the masters' time, so that proxies with skewed clocks agree on who came first.
    arrival_us: u64,
    came_first: bool,
}

impl<'a> Waiter<'a> {
    fn join(group: &'a Group, key: &Key) -> Self {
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
        with_ticket: bool,
    ) -> Result<Acquired, NoQuorum> {
        let ticket = with_ticket.then(|| {
            self.group.names.needs_notices.raise();
            self.name.has_ticket.set(true);
            Ticket {
                arrival_us: self.arrival_us,
                waiters: self.name.waiters.get(),
                lease: TICKET_LEASE,
            }
        });
        // This attempt answers every wake-up so far.
        self.name.wake_up.notified().now_or_never();
        let timeout = self.group.context.rules.get().timeout_for(request.ttl);
        let attempts = contend(self.group, &self.name.key, request, ticket);
        let outcome = as_head(&self.name, request, timeout, attempts).await;
        if outcome.is_err() {
            // A head that cannot win must not block those who can.
            self.withdraw_ticket();
        }
        outcome
    }

    fn withdraw_ticket(&self) {
        if self.name.has_ticket.replace(false) {
            self.group.ask(Operation::leave_line(&self.name.key));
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
