//! LOCK with WAIT: first come, first served. Fairness is best effort; safety never depends on it.

use std::time::Duration;

use super::acquire::try_once;
use super::attempt::{Lock, targets_of};
use super::contend::{Acquired, Refusal};
use super::request::LockRequest;
use super::waiter::Waiter;
use crate::lock::group::Group;
use crate::lock::load::Claim;
use crate::lock::names::NoQuorum;
use crate::lock::simulation::{Branch, Rule};
use crate::lock::wire::HoldKind;

/// `tickets` wakes a waiter when its lock is free, so this only mends what that cannot see.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const LONGEST_SPLIT_PAUSE: Duration = Duration::from_millis(240);
const LONGEST_TROUBLE_PAUSE: Duration = Duration::from_millis(400);
/// For a foreign holder, who sends no notice. And for a waiter that needs only room beside the
/// holders, which `tickets` cannot see.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// With more names than this, each is polled less often.
const NAMES_POLLED: usize = 32;
const MILLISECOND: Duration = Duration::from_millis(1);
const FIRST_PASS_PAUSE: Duration = Duration::from_millis(250);
/// A waiter looks this often while its id's tombstone would last, so it cannot miss that.
const PASSES_PER_TOMBSTONE: u32 = 4;

/// `must_wait` is called, once or more, if the lock cannot be had at once.
pub async fn wait(
    locks: &[Lock<'_>],
    request: &LockRequest,
    claim: Claim,
    must_wait: &dyn Fn(),
) -> Result<Acquired, NoQuorum> {
    let has_waiters =
        |lock: &Lock| lock.group.names.with(&lock.key, |it| it.waiters.count()) > Some(0);
    // Readers are not each other's rivals, so they queue only behind someone who must wait.
    if request.terms.kind == HoldKind::Shared
        && !locks.iter().any(has_waiters)
        && let Ok(acquired @ (Acquired::Granted(_) | Acquired::Barred(_))) =
            Box::pin(try_once(&targets_of(locks), request, claim)).await
    {
        return Ok(acquired);
    }
    let (group, waiter) = (locks[0].group, Waiter::join(locks, request, claim));
    if !waiter.came_first {
        must_wait();
    }
    tokio::select! {
        biased;
        outcome = wait_in_line(group, &waiter, must_wait) => outcome,
        acquired = async { Box::pin(pass_the_line(group, &waiter)).await }, if !request.terms.is_plain() => Ok(acquired),
    }
}

async fn wait_in_line(
    group: &Group,
    waiter: &Waiter<'_>,
    must_wait: &dyn Fn(),
) -> Result<Acquired, NoQuorum> {
    let (host, request) = (&group.context.host, waiter.request);
    let deadline = request.received + request.wait;
    let mut turns = None;
    // Most locks are free, and a first try without a ticket leaves nothing to withdraw.
    let mut needs_ticket = !waiter.came_first || request.terms.kind == HoldKind::Shared;
    let mut trouble_pause = Duration::ZERO;
    let mut split_pause = group.context.rules.get().retry_delay.max(MILLISECOND);
    loop {
        if turns.is_none() {
            turns = host.until(deadline, waiter.turns()).await;
            if turns.is_some()
                && let Some(busy_for) = waiter.expects_refusal_for(host.now())
            {
                let retry_at = deadline.min(host.now() + busy_for.min(poll_interval(group)));
                host.until(retry_at, waiter.woken()).await;
            }
        }
        if turns.is_none() {
            if request.terms.party().is_some() {
                // However short its wait, a party that has the lock must be granted.
                return Box::pin(waiter.attempt_to_pass()).await;
            }
            let trouble = waiter.names.iter().find_map(|name| name.trouble());
            return trouble.map_or(Ok(Acquired::Refused(Refusal::default())), Err);
        }
        let outcome = waiter.attempt(needs_ticket).await;
        let pause = match &outcome {
            Ok(Acquired::Granted(_) | Acquired::Barred(_)) => return outcome,
            Ok(_) if !needs_ticket => Duration::ZERO,
            Ok(Acquired::Refused(refusal)) if refusal.was_split => {
                let pause = host.random_part(split_pause);
                split_pause = (split_pause * 2).min(LONGEST_SPLIT_PAUSE);
                pause.min(pause_after(group, request, refusal))
            }
            Ok(Acquired::Refused(refusal)) => pause_after(group, request, refusal),
            Err(_) => {
                // Its ttl may be too short for these masters, and the next one's long enough.
                let rules = group.context.rules.get();
                turns.take_if(|_| rules.timeout_for(request.ttl) < rules.timeout);
                trouble_pause = (trouble_pause * 2).clamp(POLL_INTERVAL, LONGEST_TROUBLE_PAUSE);
                trouble_pause / 2 + host.random_part(trouble_pause / 2)
            }
        };
        needs_ticket = true;
        must_wait();
        if !pause.is_zero() {
            let retry_at = deadline.min(host.now() + pause);
            match turns {
                Some(_) => _ = host.until(retry_at, waiter.woken()).await,
                None => host.timer(retry_at).await,
            }
        }
        if host.now() >= deadline {
            return outcome;
        }
    }
}

/// Ends if the waiter is granted out of turn, or its id has ended. Another proxy may bring either
/// about at any time, so a waiter that has a party looks now and then.
async fn pass_the_line(group: &Group, waiter: &Waiter<'_>) -> Acquired {
    let (context, called) = (&group.context, &waiter.waiting.called);
    let has_party = waiter.request.terms.party().is_some() && Rule::PassTheLine.applies();
    let (mut is_due, mut pause) = (has_party && !waiter.came_first, FIRST_PASS_PAUSE);
    loop {
        if std::mem::replace(&mut is_due, true)
            && let Ok(acquired @ (Acquired::Granted(_) | Acquired::Barred(_))) =
                waiter.attempt_to_pass().await
        {
            Branch::PassedTheLine.reach();
            return acquired;
        }
        if !has_party {
            called.notified().await;
            continue;
        }
        pause = pause.min(context.rules.get().id_life() / PASSES_PER_TOMBSTONE);
        // Many waiters then look at the same moments, and share their batches.
        let (now, step_us) = (context.host.now(), pause.as_micros() as u64 / 8 + 1);
        let early = Duration::from_micros(context.time_us(now + pause) % step_us);
        (context.host.until(now + pause - early, called.notified())).await;
        pause *= 2;
    }
}

fn pause_after(group: &Group, request: &LockRequest, refusal: &Refusal) -> Duration {
    let longest = match refusal.is_foreign || request.terms.kind != HoldKind::Exclusive {
        true => poll_interval(group),
        false => LONGEST_PAUSE / 2 + group.context.host.random_part(LONGEST_PAUSE / 2),
    };
    (refusal.frees_in).map_or(longest, |ttl| longest.min(ttl.saturating_add(MILLISECOND)))
}

fn poll_interval(group: &Group) -> Duration {
    let factor = group.names.ticket_count().div_ceil(NAMES_POLLED).max(1);
    (POLL_INTERVAL.saturating_mul(factor as u32)).min(LONGEST_PAUSE)
}
