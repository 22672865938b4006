//! Keeps a worker's tickets alive, and looks for locks that have become free unannounced.
//!
//! One operation does that for hundreds of names, so an idle waiter makes no attempts of its own.

use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, stream};

use super::group::Group;
use super::quorum::{is_quorum, tally};
use super::simulation::{Branch, Rule};
use super::wire::{Answer, Key, Operation};

/// With the interval, this keeps the delay from a dead proxy's ticket within a second.
pub const TICKET_LEASE: Duration = Duration::from_millis(720);
const INTERVAL: Duration = Duration::from_millis(270);
/// About a millisecond of a master's time.
const NAMES_PER_OPERATION: usize = 500;
const OPERATIONS_AT_ONCE: usize = 4;

pub async fn keep_tickets(group: Rc<Group>) {
    let host = &group.context.host;
    loop {
        group.names.any_ticket().await;
        let mut due = host.now() + INTERVAL;
        while group.names.ticket_count() > 0 {
            host.timer(due).await;
            due = host.now() + INTERVAL;
            if Rule::KeepTickets.applies() {
                let keys = group.names.with_tickets();
                let parts = stream::iter(keys.chunks(NAMES_PER_OPERATION));
                (parts.for_each_concurrent(OPERATIONS_AT_ONCE, |keys| keep(&group, keys))).await;
            }
        }
    }
}

async fn keep(group: &Group, keys: &[Key]) {
    let deadline = group.context.host.now() + group.context.rules.get().timeout;
    let call = group.ask(Operation::keep_tickets(keys, TICKET_LEASE));
    group
        .verdict(&call, deadline, tally::heard_from_quorum)
        .await;
    let answers = call.answers();
    for (index, key) in keys.iter().enumerate() {
        let is_taken = |answer: &Answer| match answer {
            Answer::Changed(changes) => changes.free.binary_search(&index).is_err(),
            other => other.is_done(),
        };
        let is_lapsed = |answer: &Answer| matches!(answer, Answer::Changed(it) if it.lapsed.binary_search(&index).is_ok());
        let is_miscounted = group
            .names
            .with(key, |name| name.on_ticket.get() != name.waiters.get());
        if !is_quorum(&answers, is_taken)
            || answers.iter().any(is_lapsed)
            || is_miscounted == Some(true)
        {
            Branch::WaiterWokenByTicket.reach();
            group.names.wake(key);
        }
    }
}
