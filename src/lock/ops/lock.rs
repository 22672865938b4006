//! LOCK as a whole: its limits, the choice of waiting or not, and what follows a grant.

use std::rc::Rc;
use std::time::Duration;

use super::acquire::{Acquired, acquire};
use super::attempt::Grant;
use super::caller::CallerState;
use super::release::send_release;
use super::renew::keep_alive;
use super::request::LockRequest;
use super::wait::wait;
use super::{Failure, Outcome, counted};
use crate::lock::context::Context;
use crate::lock::group::{Group, locks_moved};
use crate::lock::load::{Claim, Class};
use crate::lock::names::NoQuorum;
use crate::lock::wire::{Ending, Key, millis};

/// For each pool. Each costs a task and about a kilobyte.
const MAX_KEEPALIVES: i64 = 1_000_000;

/// A grant whose token the client cannot know yet. Dropping this releases the lock.
pub struct UndeliveredGrant {
    pub(in crate::lock) grant: Grant,
    lock: Option<(Rc<Group>, Key)>,
}

impl UndeliveredGrant {
    pub fn delivered(mut self) {
        self.lock = None;
    }
}

impl Drop for UndeliveredGrant {
    fn drop(&mut self) {
        if let Some((group, key)) = &self.lock {
            let token = self.grant.token;
            group.context.leases.record_release(key, token.fence());
            send_release(group.latest(), key, token, Ending::Released, true);
        }
    }
}

pub async fn lock(
    group: &Rc<Group>,
    key: Key,
    request: &LockRequest,
    caller: Rc<CallerState>,
) -> Result<Outcome, Failure> {
    let (context, metrics) = (&group.context, &group.context.metrics.locks);
    if context.draining.is_raised() {
        return Err(shutting_down());
    }
    check_lease(request.ttl, request.keepalive.is_some(), context).map_err(Failure::Refused)?;
    let claim = caller.claim(Class::Acquire, &key);
    let (acquired, latency) = match request.wait.is_zero() {
        true => (
            acquire(group, &key, request, claim).await,
            &metrics.acquire_latency,
        ),
        false => (
            Box::pin(wait_unless_dismissed(group, &key, request, claim)).await?,
            &metrics.wait_latency,
        ),
    };
    let decided = match &acquired {
        Ok(Acquired::Granted(grant)) => grant.lease.from,
        _ => context.host.now(),
    };
    let waited = decided - request.received;
    latency.observe(waited);
    let Acquired::Granted(grant) = counted(&metrics.lock, acquired, Acquired::is_granted)? else {
        return Ok(Outcome::Busy);
    };
    caller.held.add(group, &key, grant.token);
    if let Some(limit) = request.keepalive {
        keep_alive(group, &key, grant, request.ttl, limit, caller);
    }
    let lock = Some((Rc::clone(group), key));
    let held = UndeliveredGrant { grant, lock };
    Ok(Outcome::Granted { held, waited })
}

pub fn check_lease(length: Duration, is_renewed: bool, context: &Context) -> Result<(), String> {
    let rules = context.rules.get();
    let (ttl, max_ttl) = (millis(length), millis(rules.max_ttl));
    let keepalives = &context.metrics.locks.keepalives;
    if ttl > max_ttl {
        Err(format!(
            "the ttl is above locks.max_ttl ({max_ttl} ms); to hold a lock for longer, ask for a short ttl with KEEPALIVE"
        ))
    } else if rules.validity(length, Duration::ZERO).is_none() {
        Err(format!(
            "a ttl of {ttl} ms leaves no validity after clock drift; ask for a longer one (it is in milliseconds)"
        ))
    } else if is_renewed && keepalives.get() >= MAX_KEEPALIVES {
        Err(format!(
            "too many KEEPALIVE locks: the limit is {MAX_KEEPALIVES}; release some, or add a proxy"
        ))
    } else {
        Ok(())
    }
}

async fn wait_unless_dismissed(
    group: &Rc<Group>,
    key: &Key,
    request: &LockRequest,
    claim: Claim,
) -> Result<Result<Acquired, NoQuorum>, Failure> {
    let context = &group.context;
    let waiters = &context.metrics.locks.waiters;
    let limit = context.rules.get().max_waiters;
    let _counted = waiters.hold();
    if waiters.get().unsigned_abs() > limit as u64 {
        return Err(Failure::Refused(format!(
            "too many waiters: locks.max_waiters is {limit}; try again later, or raise it"
        )));
    }
    tokio::select! {
        biased;
        () = context.draining.raised() => Err(shutting_down()),
        () = context.retired.raised() => Ok(Err(locks_moved())),
        acquired = wait(group, key, request, claim) => Ok(acquired),
    }
}

fn shutting_down() -> Failure {
    Failure::Refused("the proxy is shutting down; connect again and repeat the command".to_owned())
}
