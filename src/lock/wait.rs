//! LOCK with WAIT: first come, first served. Fairness is best effort; safety never depends on it.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::time::timeout_at;

use super::acquire::{Outcome, Refusal, contend};
use super::command::Wish;
use super::fence::{CLOCK, wall_us};
use super::group::{Group, NoQuorum};
use super::line::Line;
use super::operation::{Operation, Ticket};
use super::token::Key;

/// With its refresh interval, this keeps the delay from a dead proxy's ticket under a second.
const TICKET_LEASE: Duration = Duration::from_millis(720);
const TICKET_REFRESH: Duration = Duration::from_millis(240);
/// For when no notice can be expected: a foreign holder, or no quorum.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const MILLISECOND: Duration = Duration::from_millis(1);

pub async fn wait(group: &Group, key: &Key, wish: &Wish) -> Outcome {
    let waiter = Waiter::join(group, key);
    let deadline = wish.received + wish.wait;
    let Ok(_turn) = timeout_at(deadline.into(), waiter.line.turn.lock()).await else {
        let trouble = waiter.line.trouble.borrow().clone();
        return trouble.map_or(Ok(Err(Refusal::default())), |text| Err(NoQuorum(text)));
    };
    // Most locks are free, and a first try without a ticket leaves nothing to withdraw.
    let mut needs_ticket = !waiter.came_first;
    let mut split_pause = group.context.rules.get().retry_delay.max(MILLISECOND);
    loop {
        let outcome = waiter.attempt(wish, needs_ticket).await;
        let pause = match &outcome {
            Ok(Ok(_)) => return outcome,
            Ok(Err(_)) if !needs_ticket => Duration::ZERO,
            Ok(Err(refusal)) if refusal.was_split => {
                let pause = split_pause.mul_f64(rand::random());
                split_pause = (split_pause * 2).min(TICKET_REFRESH);
                pause.min(pause_after(refusal))
            }
            Ok(Err(refusal)) => pause_after(refusal),
            Err(_) => POLL_INTERVAL,
        };
        needs_ticket = true;
        if !pause.is_zero() {
            let retry_at = deadline.min(Instant::now() + pause);
            let _ = timeout_at(retry_at.into(), waiter.line.wake_up.notified()).await;
        }
        if Instant::now() >= deadline {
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
    key: &'a Key,
    line: Rc<Line>,
    /// By the fence clock, which keeps proxies with skewed clocks roughly in step.
    arrival_us: u64,
    came_first: bool,
}

impl<'a> Waiter<'a> {
    fn join(group: &'a Group, key: &'a Key) -> Self {
        let line = group.lines.join(key.bytes());
        let came_first = line.length.get() == 1;
        let arrival_us = CLOCK.propose(wall_us()).unwrap_or_default();
        Self {
            group,
            key,
            line,
            arrival_us,
            came_first,
        }
    }

    async fn attempt(&self, wish: &Wish, with_ticket: bool) -> Outcome {
        let ticket = with_ticket.then(|| {
            self.group.lines.needs_notices.raise();
            self.line.has_ticket.set(true);
            Ticket {
                arrival_us: self.arrival_us,
                waiters: self.line.length.get(),
                lease: TICKET_LEASE,
            }
        });
        // This attempt answers every wake-up so far.
        self.line.wake_up.notified().now_or_never();
        let outcome = contend(self.group, self.key, wish, ticket).await;
        self.line
            .trouble
            .replace(outcome.as_ref().err().map(|trouble| trouble.0.clone()));
        if outcome.is_err() {
            // A head that cannot win must not block those who can.
            self.withdraw_ticket();
        }
        outcome
    }

    fn withdraw_ticket(&self) {
        if self.line.has_ticket.replace(false) {
            self.group.ask(Operation::leave_line(self.key));
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        // Otherwise the next head takes the ticket over, with its own time of arrival.
        if self.group.lines.leave(self.key.bytes(), &self.line) {
            self.withdraw_ticket();
        }
    }
}
