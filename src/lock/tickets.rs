//! Keeps a worker's tickets alive, and looks for locks that have become free unannounced.
//!
//! One operation does that for hundreds of names, so an idle waiter makes no attempts of its own.
//!
//! A worker that has many tickets makes them long, and so seldom renews them. A long ticket counts
//! only beside its worker's sign of life: one key, which lapses as soon as a short ticket would.
//! Between renewals, such a worker looks only at the locks whose release it may not be told of.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};

use super::group::Group;
use super::quorum::{is_quorum, tally};
use super::simulation::{Branch, Rule, narrowed};
use super::wire::{Answer, Key, Operation};

/// With the interval, this keeps the delay from a dead proxy's ticket within a second.
pub const TICKET_LEASE: Duration = Duration::from_millis(720);
const INTERVAL: Duration = Duration::from_millis(270);
/// Proxies of the first release know no sign of life, so a dead worker can delay them this long.
const LONG_LEASE: Duration = Duration::from_secs(5);
const LONG_INTERVAL: Duration = Duration::from_millis(3500);
/// With this many tickets, a worker makes them long.
const MANY: usize = 32;
/// A millisecond or two of a master's time.
const NAMES_PER_OPERATION: usize = 250;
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
                keep_all(&group, host.now()).await;
            }
        }
    }
}

async fn keep_all(group: &Group, now: Instant) {
    let are_many = group.names.ticket_count() >= narrowed(MANY);
    let lacks_notices = group.lacks_notices();
    let (mut keys, mut watched) = (Vec::new(), Vec::new());
    group.names.for_each_ticket(|key, name| {
        if !are_many || name.ticket_due.get() <= Some(now) {
            name.ticket_due.set(are_many.then(|| now + LONG_INTERVAL));
            keys.push(key.clone());
        } else if lacks_notices || name.is_behind.get() || name.has_foreign_holder.get() {
            watched.push(key.clone());
        }
        if name.on_ticket.get() != name.waiters.count() {
            name.wake_up.notify_one();
        }
    });
    let due = keys.len();
    keys.append(&mut watched);
    if are_many && due > 0 {
        Branch::TicketLengthened.reach();
    }
    // Even with no keys, one operation must go for the sign of life.
    let starts = (0..keys.len().max(1)).step_by(NAMES_PER_OPERATION);
    let keep = |start: usize| {
        let keys = &keys[start..keys.len().min(start + NAMES_PER_OPERATION)];
        let due = due.saturating_sub(start).min(keys.len());
        keep(group, keys, due, are_many.then_some(LONG_LEASE))
    };
    (stream::iter(starts).for_each_concurrent(OPERATIONS_AT_ONCE, keep)).await;
}

/// Looks at the locks, and renews the tickets for the first `due` of them.
async fn keep(group: &Group, keys: &[Key], due: usize, long: Option<Duration>) {
    let deadline = group.context.host.now() + group.context.rules.get().timeout;
    let call = group.ask(Operation::keep_tickets(keys, due, TICKET_LEASE, long));
    group
        .verdict(&call, deadline, tally::heard_from_quorum)
        .await;
    let answers = call.answers();
    for (index, key) in keys.iter().enumerate() {
        let is_in = |places: &[usize]| places.binary_search(&index).is_ok();
        let is_taken = |answer: &Answer| match answer {
            Answer::Changed(changes) => !is_in(&changes.free),
            other => other.is_done(),
        };
        let is_lapsed =
            |answer: &Answer| matches!(answer, Answer::Changed(it) if is_in(&it.lapsed));
        let is_behind =
            |answer: &Answer| matches!(answer, Answer::Changed(it) if is_in(&it.behind));
        group.names.with(key, |name| {
            if index < due {
                name.is_behind.set(answers.iter().any(is_behind));
            }
            if !is_quorum(&answers, is_taken) || answers.iter().any(is_lapsed) {
                Branch::WaiterWokenByTicket.reach();
                name.wake_up.notify_one();
            }
        });
    }
}
