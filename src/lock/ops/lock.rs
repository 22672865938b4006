//! LOCK and LOCKALL as a whole: their limits, the choice of waiting or not, and what follows a grant.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use smallvec::SmallVec;

use super::acquire::acquire;
use super::attempt::{Grant, Lock, targets_of};
use super::caller::CallerState;
use super::contend::{Acquired, Bar};
use super::release::{Reach, send_release};
use super::renew::keep_alive;
use super::request::LockRequest;
use super::wait::wait;
use super::witness::event;
use super::{Failure, Outcome, counted};
use crate::history::{Event, Kind};
use crate::lock::context::Context;
use crate::lock::group::{Group, locks_moved};
use crate::lock::load::Class;
use crate::lock::names::NoQuorum;
use crate::lock::wire::{Ending, HoldKind, Id, Key, Label, millis};
use crate::metrics::{Gauge, LockMetrics};

/// For each pool. Each costs a task and about a kilobyte.
const MAX_KEEPALIVES: i64 = 1_000_000;

/// A grant whose token the client cannot know yet. Dropping this releases the locks.
pub struct UndeliveredGrant {
    pub(in crate::lock) grant: Grant,
    locks: SmallVec<[(Rc<Group>, Key); 1]>,
    caller: Rc<CallerState>,
}

impl UndeliveredGrant {
    pub fn delivered(mut self) {
        self.locks.clear();
    }

    pub fn lock_count(&self) -> usize {
        self.locks.len()
    }
}

impl Drop for UndeliveredGrant {
    fn drop(&mut self) {
        for (group, key) in &self.locks {
            // Not by its id: a repeat may have been granted to the same client.
            let token = self.grant.token;
            group.context.leases.record_release(key, token);
            send_release(
                group.latest(),
                key,
                token,
                Reach::Token,
                Ending::Released,
                true,
            );
            let name = group.context.name_of(key);
            (self.caller).record(|| event(Kind::Released, name, token, None, Duration::ZERO));
        }
    }
}

/// Takes at least one lock.
pub async fn lock(
    locks: &[Lock<'_>],
    request: &LockRequest,
    caller: Rc<CallerState>,
) -> Result<Outcome, Failure> {
    let context = &locks[0].group.context;
    let metrics = &context.metrics.locks;
    if context.draining.is_raised() {
        return Err(shutting_down());
    }
    // An adopted key's ttl was checked before the allowance for drift was added.
    if !request.terms.is_adopted {
        check_lease(request.ttl, request.keepalive.is_some(), context).map_err(Failure::Refused)?;
        check_max_hold(request.ttl, &caller)?;
    }
    let claim = caller.claim(Class::Acquire, &locks[0].key);
    let names = || locks.iter().map(|lock| context.name_of(&lock.key));
    let is_counted = Cell::new(false);
    let count_contention = || {
        if !is_counted.replace(true) {
            names().for_each(|name| caller.contended(name));
        }
    };
    let outages = |now| -> Duration {
        locks
            .iter()
            .map(|it| it.group.names.outages.total(now))
            .sum()
    };
    let outages_before = outages(request.received);
    let (acquired, latency) = match request.wait.is_zero() {
        true => (
            acquire(&targets_of(locks), request, claim).await,
            &metrics.acquire_latency,
        ),
        false => {
            let owner = Some(Rc::clone(&request.owner));
            let _waiting = caller.begin_wait(names(), owner, request.received, context);
            let waiting = unless_dismissed(context, &metrics.waiters, async || {
                wait(locks, request, claim, &count_contention).await
            });
            (Box::pin(waiting).await?, &metrics.wait_latency)
        }
    };
    let decided = match &acquired {
        Ok(Acquired::Granted(grant)) => grant.lease.from,
        _ => context.host.now(),
    };
    let waited = decided - request.received;
    latency.observe(waited);
    let grant = match counted(&metrics.lock, acquired, Acquired::is_granted)? {
        Acquired::Granted(grant) => grant,
        Acquired::Refused(_) => {
            count_contention();
            return Ok(Outcome::Busy);
        }
        Acquired::Barred(bar) => return Err(barred(bar)),
    };
    count_options(metrics, request, locks.len());
    let keep = |Lock { group, key }: &Lock<'_>| {
        caller.held.add(group, key, grant.token);
        caller.record(|| Event {
            fence: grant.fence,
            owner: Label::owner_in(&request.owner, grant.token),
            waited_ms: millis(waited),
            no_quorum_ms: millis(outages(decided).saturating_sub(outages_before).min(waited)),
            ..event(
                Kind::Granted,
                context.name_of(key),
                grant.token,
                request.terms.id,
                grant.lease.validity,
            )
        });
        if let Some(limit) = request.keepalive {
            keep_alive(group, key, grant, request.ttl, limit, Rc::clone(&caller));
        }
        (Rc::clone(group), key.clone())
    };
    let locks = locks.iter().map(keep).collect();
    Ok(Outcome::Granted {
        held: UndeliveredGrant {
            grant,
            locks,
            caller,
        },
        id: request.terms.id.as_ref().map(Id::text),
        waited,
    })
}

pub fn check_max_hold(ttl: Duration, caller: &CallerState) -> Result<(), Failure> {
    match caller.max_hold.get().filter(|most| ttl > *most) {
        None => Ok(()),
        Some(max_hold) => Err(Failure::Refused(format!(
            "the ttl is above this user's max_hold ({} ms); ask for a shorter one",
            millis(max_hold)
        ))),
    }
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

/// Runs a wait, which counts in `gauge`, until a drain or a reload ends it.
pub async fn unless_dismissed<T>(
    context: &Context,
    gauge: &Gauge,
    waiting: impl AsyncFnOnce() -> Result<T, NoQuorum>,
) -> Result<Result<T, NoQuorum>, Failure> {
    let (metrics, limit) = (&context.metrics.locks, context.rules.get().max_waiters);
    let _counted = gauge.hold();
    if (metrics.waiters.get() + metrics.watchers.get()).unsigned_abs() > limit as u64 {
        return Err(Failure::Refused(format!(
            "too many waiters: locks.max_waiters is {limit}; try again later, or raise it"
        )));
    }
    tokio::select! {
        biased;
        () = context.draining.raised() => Err(shutting_down()),
        () = context.retired.raised() => Ok(Err(locks_moved())),
        outcome = waiting() => Ok(outcome),
    }
}

fn count_options(metrics: &LockMetrics, request: &LockRequest, names: usize) {
    let terms = &request.terms;
    let options = [
        (&metrics.with_id, terms.id.is_some()),
        (&metrics.with_holder, terms.holder.is_some()),
        (&metrics.shared, terms.kind == HoldKind::Shared),
        (&metrics.permits, terms.kind == HoldKind::Permit),
        (&metrics.over_several_names, names > 1),
    ];
    let used = options.into_iter().filter(|(_, is_used)| *is_used);
    used.for_each(|(counter, _)| counter.increment());
}

fn barred(bar: Bar) -> Failure {
    let fault = match bar {
        Bar::IdEnded => "this ID was ended by an UNLOCK; give each acquisition a new one",
        Bar::TooManyHolds => "too many holds: a lock can have 10000 at once; release some",
    };
    Failure::Refused(fault.to_owned())
}

fn shutting_down() -> Failure {
    Failure::Refused("the proxy is shutting down; connect again and repeat the command".to_owned())
}
