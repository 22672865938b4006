//! Takes a lock: the retries that a client does not see.

use std::time::Duration;

use super::attempt::{Attempt, Grant, Refusal};
use super::request::LockRequest;
use crate::lock::group::Group;
use crate::lock::load::Claim;
use crate::lock::names::{Decision, NoQuorum, OpenName, Turn};
use crate::lock::quorum::tally::Acquire;
use crate::lock::simulation::{Branch, Rule};
use crate::lock::wire::{Key, Ticket};

#[derive(Debug, Clone, Copy)]
pub enum Acquired {
    Granted(Grant),
    Refused(Refusal),
}

impl Acquired {
    pub fn is_granted(&self) -> bool {
        matches!(self, Self::Granted(_))
    }
}

/// LOCK without WAIT.
pub async fn acquire(
    group: &Group,
    key: &Key,
    request: &LockRequest,
    claim: Claim,
) -> Result<Acquired, NoQuorum> {
    let (host, rules) = (&group.context.host, group.context.rules.get());
    let (name, timeout) = (group.names.open(key), rules.timeout_for(request.ttl));
    let turn = match name.turn.try_lock() {
        Ok(turn) => Turn::Taken(turn),
        Err(_) => Box::pin(name.turn_or_answer(timeout)).await,
    };
    let _turn = match turn {
        Turn::Taken(turn) => turn,
        Turn::Answered(answer) => {
            Branch::AnsweredByHead.reach();
            return answer.map(|()| Acquired::Refused(Refusal::default()));
        }
    };
    let attempts = async {
        let (mut give_up, mut retries) = (None, rules.retry_count);
        loop {
            let acquired = group
                .in_turn(claim, async || contend(group, key, request, None).await)
                .await?;
            if !matches!(acquired, Acquired::Refused(refusal) if refusal.was_split) || retries == 0
            {
                return Ok(acquired);
            }
            let now = host.now();
            if now >= *give_up.get_or_insert(now + timeout) {
                return Ok(acquired);
            }
            Branch::SplitVote.reach();
            retries -= 1;
            host.sleep(host.random_part(rules.retry_delay)).await;
        }
    };
    as_head(&name, request, timeout, attempts).await
}

/// Runs the attempts of the head of a name's queue, and tells those behind it how they ended.
pub async fn as_head(
    name: &OpenName,
    request: &LockRequest,
    timeout: Duration,
    attempts: impl Future<Output = Result<Acquired, NoQuorum>>,
) -> Result<Acquired, NoQuorum> {
    let attempt = name.begin_attempt();
    let acquired = attempts.await;
    name.decide(Decision {
        attempt,
        is_granted: acquired.clone().map(|acquired| acquired.is_granted()),
        is_by_waiter: !request.wait.is_zero(),
        timeout,
    });
    acquired
}

/// Makes attempts until one is decided by something other than its fence, or a broken connection.
pub async fn contend(
    group: &Group,
    key: &Key,
    request: &LockRequest,
    ticket: Option<Ticket>,
) -> Result<Acquired, NoQuorum> {
    let timeout = group.context.rules.get().timeout_for(request.ttl);
    let (mut give_up, mut must_reserve, mut may_reconnect) = (None, false, true);
    loop {
        let asked = group.await_quorum(timeout).await?;
        let is_behind = group.context.renewals_behind_until.get() > Some(asked);
        if is_behind && request.keepalive.is_some() {
            return Err(group.overloaded(
                "it has all the KEEPALIVE locks that it can renew in time; use longer ttls, or add masters",
            ));
        }
        let give_up = *give_up.get_or_insert(asked + timeout);
        let mut attempt = Attempt::new(group, key, request, asked);
        let verdict = match must_reserve && Rule::ReserveAfterLowFence.applies() {
            false => attempt.acquire(ticket).await?,
            true => Box::pin(attempt.reserve_and_confirm(ticket)).await?,
        };
        let has_time = || group.context.host.now() < give_up;
        match verdict {
            Acquire::Won => return attempt.keep().map(Acquired::Granted),
            Acquire::Busy | Acquire::Split => {
                return Ok(Acquired::Refused(attempt.refusal(verdict)));
            }
            Acquire::LowFence if !must_reserve || has_time() => must_reserve = true,
            Acquire::NoQuorum if has_time() && std::mem::take(&mut may_reconnect) => {}
            Acquire::LowFence | Acquire::NoQuorum => return Err(attempt.no_quorum()),
        }
    }
}
