//! LOCK without WAIT: its turn among this worker's other LOCKs, and the retries after a split vote.

use std::time::Duration;

use super::attempt::Target;
use super::contend::{Acquired, Refusal, contend};
use super::request::LockRequest;
use crate::lock::load::Claim;
use crate::lock::names::{Decision, NoQuorum, OpenName, Turn};
use crate::lock::simulation::Branch;
use crate::lock::wire::{HoldKind, Place};

pub async fn acquire(
    targets: &[Target<'_>],
    request: &LockRequest,
    claim: Claim,
) -> Result<Acquired, NoQuorum> {
    let (terms, [target]) = (&request.terms, targets) else {
        // It could wait for ever for its turn on all of them at once.
        return Box::pin(try_some_times(targets, request, claim)).await;
    };
    if terms.kind == HoldKind::Shared {
        // Readers are not each other's rivals.
        return Box::pin(try_some_times(targets, request, claim)).await;
    }
    let timeout = target.group.context.rules.get().timeout_for(request.ttl);
    let name = target.group.names.open(target.key);
    let turn = match name.turn.try_lock() {
        Ok(turn) => Turn::Taken(turn),
        Err(_) => Box::pin(name.turn_or_answer(timeout, terms.permits)).await,
    };
    match turn {
        Turn::Taken(_turn) => {
            let attempts = try_some_times(targets, request, claim);
            as_head(std::slice::from_ref(&name), request, timeout, attempts).await
        }
        // The lock is busy, but perhaps with this very party.
        Turn::Answered(Ok(())) if terms.party().is_some() => {
            let place = Place::Last;
            let targets = [Target { place, ..*target }];
            Box::pin(try_some_times(&targets, request, claim)).await
        }
        Turn::Answered(answer) => {
            Branch::AnsweredByHead.reach();
            answer.map(|()| Acquired::Refused(Refusal::default()))
        }
    }
}

/// Several locks count as one towards the masters, in the first one's group.
pub fn try_once(
    targets: &[Target<'_>],
    request: &LockRequest,
    claim: Claim,
) -> impl Future<Output = Result<Acquired, NoQuorum>> {
    (targets[0].group).in_turn(claim, async move || contend(targets, request).await)
}

pub async fn try_some_times(
    targets: &[Target<'_>],
    request: &LockRequest,
    claim: Claim,
) -> Result<Acquired, NoQuorum> {
    let context = &targets[0].group.context;
    let (host, rules) = (&context.host, context.rules.get());
    let (mut give_up, mut retries) = (None, rules.retry_count);
    loop {
        let acquired = try_once(targets, request, claim).await?;
        if !matches!(acquired, Acquired::Refused(refusal) if refusal.was_split) || retries == 0 {
            return Ok(acquired);
        }
        let now = host.now();
        if now >= *give_up.get_or_insert(now + rules.timeout_for(request.ttl)) {
            return Ok(acquired);
        }
        Branch::SplitVote.reach();
        retries -= 1;
        host.sleep(host.random_part(rules.retry_delay)).await;
    }
}

/// Runs the attempts of the head of the names' queues, and tells those behind it how they ended.
pub async fn as_head(
    names: &[OpenName],
    request: &LockRequest,
    timeout: Duration,
    attempts: impl Future<Output = Result<Acquired, NoQuorum>>,
) -> Result<Acquired, NoQuorum> {
    names.iter().for_each(|name| name.begin_attempt());
    let acquired = attempts.await;
    let is_granted = match &acquired {
        // That says nothing about others.
        Ok(Acquired::Barred(_)) => return acquired,
        // The trouble may be with another name's masters.
        Err(_) if names.len() > 1 => Ok(false),
        other => other.clone().map(|acquired| acquired.is_granted()),
    };
    for name in names {
        name.decide(Decision {
            is_granted: is_granted.clone(),
            is_by_waiter: !request.wait.is_zero(),
            permits: request.terms.permits,
            timeout,
        });
    }
    acquired
}
