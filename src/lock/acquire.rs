//! Takes a lock: attempts, their clean-up, and the retries that a client does not see.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::answer::Answer;
use super::call::Call;
use super::command::Wish;
use super::fence::{CLOCK, wall_us};
use super::group::{Group, NoQuorum};
use super::operation::{Operation, Ticket};
use super::rules::Lease;
use super::tally::{self, Acquire};
use super::token::{Key, Token};
use super::turnstile::Turn;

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

pub type Outcome = Result<Result<Grant, Refusal>, NoQuorum>;

/// LOCK without WAIT.
pub async fn acquire(group: &Group, key: &Key, wish: &Wish) -> Outcome {
    let Some(mut pass) = group.turnstile.enter(key).await else {
        return Ok(Err(Refusal::default()));
    };
    let rules = group.context.rules.get();
    let give_up = Instant::now() + rules.timeout_for(wish.ttl);
    let mut retries = rules.retry_count;
    loop {
        match contend(group, key, wish, None).await? {
            Err(refusal) if refusal.was_split && retries > 0 && Instant::now() < give_up => {
                retries -= 1;
                tokio::time::sleep(rules.retry_delay.mul_f64(rand::random())).await;
            }
            decided => {
                pass.result = Some(decided.map_or(Turn::Refused, |_| Turn::Granted));
                return Ok(decided);
            }
        }
    }
}

/// Makes attempts until one is decided by something other than its fence, or a broken connection.
pub async fn contend(group: &Group, key: &Key, wish: &Wish, ticket: Option<Ticket>) -> Outcome {
    let rules = group.context.rules.get();
    let timeout = rules.timeout_for(wish.ttl);
    let give_up = Instant::now() + timeout;
    let mut lead: Option<Duration> = None;
    let mut may_reconnect = true;
    loop {
        let asked = group.gather(timeout).await?;
        // A reload may have lowered `max_ttl` while this waited, and the guard covers no more.
        let ttl = wish.ttl.min(group.context.rules.get().max_ttl);
        let mut attempt = Attempt::send(group, key, wish, ttl, ticket)?;
        let verdict = attempt.call.verdict(asked + timeout, tally::acquire).await;
        let now = Instant::now();
        match verdict {
            Acquire::Won => return attempt.keep(ttl, asked, now).map(Ok),
            Acquire::Busy | Acquire::Split => return Ok(Err(attempt.refusal(verdict))),
            Acquire::LowFence if now < give_up || lead.is_none() => {
                // A busy mark moves on while the next attempt travels. Starting at half the round
                // trip keeps rival proxies from driving fences ahead of the time.
                let margin = lead
                    .map_or((now - asked) / 2, |lead| lead * 2)
                    .min(rules.timeout);
                CLOCK.learn(
                    attempt
                        .highest_mark()
                        .saturating_add(margin.as_micros() as u64),
                );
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
        wish: &Wish,
        ttl: Duration,
        ticket: Option<Ticket>,
    ) -> Result<Self, NoQuorum> {
        let fence = CLOCK.propose(wall_us()).ok_or_else(|| {
            NoQuorum(
                "no fence below 2^53 is left: some proxy's clock is centuries ahead".to_owned(),
            )
        })?;
        // A token is never used twice, or a late clean-up would delete a later attempt's key.
        let token = Token::new(fence, wish.keepalive.is_some(), rand::random());
        let call = group.ask(Operation::acquire(key, token, &wish.owner, ttl, ticket));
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
            return Err(NoQuorum::locks_moved());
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
