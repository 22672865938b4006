//! Gives a lock up.

use std::rc::Rc;
use std::time::Duration;

use crate::lock::group::Group;
use crate::lock::master::Call;
use crate::lock::names::NoQuorum;
use crate::lock::quorum::Quorum;
use crate::lock::quorum::tally::{self, Release};
use crate::lock::wire::{Ending, Key, Operation, Token};

/// Tells whether the lock was held with this token.
pub async fn release(
    group: &Group,
    key: &Key,
    token: Token,
    ending: Ending,
) -> Result<bool, NoQuorum> {
    let was_held = await_release(group, &send_release(group, key, token, ending)).await?;
    if was_held && ending == Ending::Released {
        group.context.leases.record_release(key, token.fence());
    }
    Ok(was_held)
}

pub fn send_release(group: &Group, key: &Key, token: Token, ending: Ending) -> Rc<Call> {
    // Woken first, a local waiter queues its acquire in time to travel with this release.
    group.names.wake(key);
    stop_prolonging(group, key, token, ending);
    // Tokens are input: a made-up one must not push the marks into the future.
    let highest = group
        .context
        .pool
        .fences
        .highest()
        .max(group.context.host.wall_us());
    let fence = Some(token.fence()).filter(|fence| *fence <= highest);
    group.ask(Operation::release(key, token, fence.unwrap_or(0)))
}

/// Sees to it that no proxy renews or heals this lease any more.
pub fn stop_prolonging(group: &Group, key: &Key, token: Token, ending: Ending) {
    group.names.with(key, |name| {
        let is_over = |renewed: &Token| *renewed == token && ending == Ending::Released;
        name.renewals
            .borrow_mut()
            .retain(|(renewed, _)| !is_over(renewed));
        name.heals.borrow_mut().retain(|healed| *healed != token);
    });
    if token.is_keepalive() || ending == Ending::Broken {
        group.ask(Operation::write_tombstone(
            key,
            token,
            ending,
            tombstone_life(group),
        ));
    }
}

pub async fn await_release(group: &Group, call: &Call) -> Result<bool, NoQuorum> {
    let deadline = group.context.host.now() + group.context.rules.get().timeout;
    match group.verdict(call, deadline, tally::release).await {
        Release::Released => Ok(true),
        Release::NotHeld => Ok(false),
        Release::NoQuorum => Err(group.no_quorum(&call.answers())),
    }
}

/// A tombstone keeps healing from putting a lock back. Where a quorum is every master nothing is
/// ever healed, and it only has to tell the lock's renewal how it ended.
fn tombstone_life(group: &Group) -> Duration {
    if Quorum::of(&group.masters).is_every_master() {
        Duration::ZERO
    } else {
        group.context.rules.get().max_ttl
    }
}
