//! Takes a lock: attempts, their clean-up, and the retries that a client does not see.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::request::LockRequest;
use crate::lock::group::{Group, locks_moved};
use crate::lock::master::Call;
use crate::lock::names::{Decision, NoQuorum, OpenName, Turn};
use crate::lock::quorum::tally::{self, Acquire};
use crate::lock::rules::Lease;
use crate::lock::wire::{Answer, Key, Operation, Ticket, Token};

#[derive(Debug, Clone, Copy)]
pub struct Grant {
    pub token: Token,
    pub lease: Lease,
}

/// Why a lock that the masters could vote on was not granted.
#[derive(Debug, Clone, Copy, Default)]
pub struct Refusal {
    pub was_split: bool,
    /// When the first of the keys in the way expires.
    pub frees_in: Option<Duration>,
    /// Its holder sends no notice when it releases.
    pub is_foreign: bool,
}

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
) -> Result<Acquired, NoQuorum> {
    let (host, rules) = (&group.context.host, group.context.rules.get());
    let (name, timeout) = (group.names.open(key), rules.timeout_for(request.ttl));
    let _turn = match name.turn_or_answer(timeout).await {
        Turn::Taken(turn) => turn,
        Turn::Answered(answer) => return answer.map(|()| Acquired::Refused(Refusal::default())),
    };
    let attempts = async {
        let (mut give_up, mut retries) = (None, rules.retry_count);
        loop {
            let acquired = contend(group, key, request, None).await?;
            if !matches!(acquired, Acquired::Refused(refusal) if refusal.was_split) || retries == 0
            {
                return Ok(acquired);
            }
            let now = host.now();
            if now >= *give_up.get_or_insert(now + timeout) {
                return Ok(acquired);
            }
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
    let (host, rules) = (&group.context.host, group.context.rules.get());
    let timeout = rules.timeout_for(request.ttl);
    let give_up = host.now() + timeout;
    let mut lead: Option<Duration> = None;
    let mut may_reconnect = true;
    loop {
        let asked = group.await_quorum(timeout).await?;
        // A reload may have lowered `max_ttl` while this waited, and the guard covers no more.
        let ttl = request.ttl.min(group.context.rules.get().max_ttl);
        let mut attempt = Attempt::send(group, key, request, ttl, ticket)?;
        let verdict = group
            .verdict(&attempt.call, asked + timeout, tally::acquire)
            .await;
        let now = host.now();
        match verdict {
            Acquire::Won => return attempt.keep(ttl, asked, now).map(Acquired::Granted),
            Acquire::Busy | Acquire::Split => {
                return Ok(Acquired::Refused(attempt.refusal(verdict)));
            }
            Acquire::LowFence if now < give_up || lead.is_none() => {
                // A busy mark moves on while the next attempt travels. Starting at half the round
                // trip keeps rival proxies from driving fences ahead of the time.
                let margin = lead
                    .map_or((now - asked) / 2, |lead| lead * 2)
                    .min(rules.timeout);
                let above = attempt
                    .highest_mark()
                    .saturating_add(margin.as_micros() as u64);
                group.context.pool.fences.learn(above);
                lead = Some(margin);
            }
            Acquire::NoQuorum if now < give_up && std::mem::take(&mut may_reconnect) => {}
            Acquire::LowFence | Acquire::NoQuorum => {
                return Err(group.no_quorum(&attempt.call.answers()));
            }
        }
    }
}

/// Cleans up when it is dropped, unless it was kept: after a loss, or when its client has gone.
struct Attempt<'a> {
    group: &'a Group,
    key: &'a Key,
    token: Token,
    call: Rc<Call>,
    is_kept: bool,
}

impl<'a> Attempt<'a> {
    fn send(
        group: &'a Group,
        key: &'a Key,
        request: &LockRequest,
        ttl: Duration,
        ticket: Option<Ticket>,
    ) -> Result<Self, NoQuorum> {
        let (host, fences) = (&group.context.host, &group.context.pool.fences);
        let fence = fences.propose(host.wall_us()).ok_or_else(|| {
            NoQuorum(
                "no fence below 2^53 is left: some proxy's clock is centuries ahead".to_owned(),
            )
        })?;
        // A token is never used twice, or a late clean-up would delete a later attempt's key.
        let token = Token::new(fence, request.keepalive.is_some(), host.random_bytes());
        let call = group.ask(Operation::acquire(key, token, &request.owner, ttl, ticket));
        Ok(Self {
            group,
            key,
            token,
            call,
            is_kept: false,
        })
    }

    fn keep(&mut self, ttl: Duration, asked: Instant, now: Instant) -> Result<Grant, NoQuorum> {
        let context = &self.group.context;
        if context.retired.is_raised() {
            return Err(locks_moved());
        }
        let lease = context.rules.get().lease(ttl, asked, now).ok_or_else(|| {
            let elapsed = (now - asked).as_millis();
            NoQuorum(format!(
                "the masters took {elapsed} ms to vote, which left no validity; use a longer ttl"
            ))
        })?;
        context
            .leases
            .record(self.key, self.token.fence(), asked + ttl);
        self.is_kept = true;
        Ok(Grant {
            token: self.token,
            lease,
        })
    }

    fn refusal(&self, verdict: Acquire) -> Refusal {
        let mut refusal = Refusal {
            was_split: verdict == Acquire::Split,
            ..Refusal::default()
        };
        for answer in self.call.answers().iter() {
            if let Answer::Held {
                ttl, is_foreign, ..
            } = answer
            {
                refusal.frees_in = refusal.frees_in.into_iter().chain(*ttl).min();
                refusal.is_foreign |= is_foreign;
            }
        }
        refusal
    }

    fn highest_mark(&self) -> u64 {
        let mark = |answer: &Answer| match answer {
            Answer::LowFence { mark } => *mark,
            _ => 0,
        };
        self.call.answers().iter().map(mark).max().unwrap_or(0)
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if !self.is_kept {
            let release = Operation::release(self.key, self.token, self.token.fence());
            self.group.undo(Rc::clone(&self.call), release);
        }
    }
}
