//! Gives a lock up.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::answer::Ending;
use super::call::Call;
use super::fence::fence_clock;
use super::group::{Group, NoQuorum};
use super::operation::Operation;
use super::tally::{self, Release, quorum};
use super::token::{Key, Token};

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
    group.lines.wake(key.bytes());
    stop_prolonging(group, key, token, ending);
    // Tokens are input: a made-up one must not push the marks into the future.
    let fence = Some(token.fence()).filter(|fence| *fence <= fence_clock());
    group.ask(Operation::release(key, token, fence.unwrap_or(0)))
}

/// Sees to it that no proxy renews or heals this lease any more.
pub fn stop_prolonging(group: &Group, key: &Key, token: Token, ending: Ending) {
    if ending == Ending::Released {
        group.renewals.stop(key, token);
    }
    if !group.healable.borrow().is_empty() {
        group.healable.borrow_mut().remove(&(key.clone(), token));
    }
    if token.is_keepalive() || ending == Ending::Broken {
        group.ask(Operation::bury(key, token, ending, tombstone_life(group)));
    }
}

pub async fn await_release(group: &Group, call: &Call) -> Result<bool, NoQuorum> {
    let deadline = Instant::now() + group.context.rules.get().timeout;
    match call.verdict(deadline, tally::release).await {
        Release::Released => Ok(true),
        Release::NotHeld => Ok(false),
        Release::NoQuorum => Err(group.no_quorum(&call.answers())),
    }
}

/// A tombstone keeps healing from putting a lock back. Where a quorum is every master nothing is
/// ever healed, and it only has to tell the lock's renewal how it ended.
fn tombstone_life(group: &Group) -> Duration {
    if quorum(group.masters.len()) == group.masters.len() {
        Duration::ZERO
    } else {
        group.context.rules.get().max_ttl
    }
}
