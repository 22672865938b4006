//! One attempt on a lock, with a token of its own, and its clean-up.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::request::LockRequest;
use crate::lock::group::{Group, too_slow};
use crate::lock::master::Call;
use crate::lock::names::NoQuorum;
use crate::lock::quorum::backlog::Kind;
use crate::lock::quorum::tally::{self, Acquire};
use crate::lock::rules::Lease;
use crate::lock::simulation::{Branch, Rule};
use crate::lock::wire::{Answer, Key, Operation, Place, Purpose, Revision, Ticket, Token};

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

/// Cleans up when it is dropped, unless it was kept: after a loss, or when its client has gone.
pub struct Attempt<'a> {
    group: &'a Group,
    key: &'a Key,
    request: &'a LockRequest,
    ttl: Duration,
    timeout: Duration,
    /// A token is never used twice, or a late clean-up would delete a later attempt's key.
    random: [u8; 12],
    fence: u64,
    ticket: Option<Ticket>,
    /// When the latest call was made.
    asked: Instant,
    /// The one that put a key on the masters, and any that confirms it.
    calls: [Option<Rc<Call>>; 2],
}

impl<'a> Attempt<'a> {
    pub fn new(group: &'a Group, key: &'a Key, request: &'a LockRequest, now: Instant) -> Self {
        let rules = group.context.rules.get();
        Self {
            group,
            key,
            request,
            // A reload may have lowered `max_ttl` while this waited, and the guard covers no more.
            ttl: request.ttl.min(rules.max_ttl),
            timeout: rules.timeout_for(request.ttl),
            random: group.context.host.random_bytes(),
            fence: 0,
            ticket: None,
            asked: now,
            calls: [None, None],
        }
    }

    /// The usual way, in one round trip. It works if the fence is above the masters' marks.
    pub async fn acquire(&mut self, ticket: Option<Ticket>) -> Result<Acquire, NoQuorum> {
        self.propose_fence()?;
        self.ticket = ticket;
        let (token, owner) = (self.token(), &self.request.owner);
        let acquire = Operation::acquire(self.key, token, owner, self.ttl, ticket);
        let kind = ticket.map_or(Kind::Acquire(token), |_| Kind::AcquireInLine(token));
        let call = match token.is_keepalive() {
            // Its release leaves a tombstone on every master, so there is nothing to save.
            true => self.group.ask(acquire),
            false => (self.group).ask_quorum(acquire, kind, self.asked, self.timeout),
        };
        Ok(self.decide(call, tally::acquire).await)
    }

    /// For when other names keep moving the mark. A reservation keeps the mark as it was, so a
    /// fence above that is sure to do, however far away this proxy is.
    pub async fn reserve_and_confirm(
        &mut self,
        ticket: Option<Ticket>,
    ) -> Result<Acquire, NoQuorum> {
        let (context, key) = (&self.group.context, self.key);
        let revision = Revision::new(self.random);
        let life = context.rules.get().reservation_life(self.timeout);
        let place = ticket.map_or(Place::None, |_| Place::Ticket);
        let reserve = Operation::reserve(key, self.token(), revision, life, place);
        let verdict = self.decide(self.group.ask(reserve), tally::acquire).await;
        if verdict != Acquire::Won {
            return Ok(verdict);
        }
        for answer in self.answers() {
            if let Answer::Reserved { mark } = answer {
                context.pool.fences.learn(mark);
            }
        }
        self.asked = context.host.now();
        self.propose_fence()?;
        let (token, owner) = (self.token(), &self.request.owner);
        let confirm = Operation::confirm(key, token, owner, self.ttl, revision, Purpose::NewHold);
        let verdict = self.decide(self.group.ask(confirm), tally::confirm).await;
        if verdict == Acquire::Won {
            Branch::GrantedAfterReserving.reach();
        }
        Ok(verdict)
    }

    pub fn keep(mut self) -> Result<Grant, NoQuorum> {
        let (context, asked, token) = (&self.group.context, self.asked, self.token());
        let now = self.group.decide_in_time(asked, self.timeout)?;
        let lease = context
            .rules
            .get()
            .lease(self.ttl, asked, now)
            .ok_or_else(|| too_slow(now - asked))?;
        context
            .leases
            .record(self.key, self.fence, asked + self.ttl, now);
        let is_bare = |call: &Rc<Call>| self.group.reaches_bare_quorum(call);
        if self.calls.iter().flatten().any(is_bare) {
            let is_live = |key: &Key, it: Token| context.leases.is_live(key, it.fence(), now);
            self.group.bare_grants.add(self.key, token, is_live);
        }
        self.calls = [None, None];
        Ok(Grant { token, lease })
    }

    pub fn refusal(&self, verdict: Acquire) -> Refusal {
        let mut refusal = Refusal {
            was_split: verdict == Acquire::Split,
            ..Refusal::default()
        };
        for answer in self.answers() {
            if let Answer::Held {
                ttl, is_foreign, ..
            } = answer
            {
                refusal.frees_in = refusal.frees_in.into_iter().chain(ttl).min();
                refusal.is_foreign |= is_foreign;
            }
        }
        refusal
    }

    pub fn no_quorum(&self) -> NoQuorum {
        self.group.no_quorum(&self.answers())
    }

    async fn decide(&mut self, call: Rc<Call>, tally: fn(&[Answer]) -> Option<Acquire>) -> Acquire {
        let (group, place) = (self.group, usize::from(self.calls[0].is_some()));
        let call = self.calls[place].insert(call);
        group.verdict(call, self.asked + self.timeout, tally).await
    }

    fn propose_fence(&mut self) -> Result<(), NoQuorum> {
        let context = &self.group.context;
        let fence = context.pool.fences.propose(context.time_us(self.asked));
        let text = "no fence below 2^53 is left: the masters' clocks are centuries ahead";
        self.fence = fence.ok_or_else(|| NoQuorum(text.to_owned()))?;
        Ok(())
    }

    fn token(&self) -> Token {
        Token::new(self.fence, self.request.keepalive.is_some(), self.random)
    }

    /// To the latest call.
    fn answers(&self) -> Vec<Answer> {
        let latest = self.calls.iter().flatten().last();
        latest
            .map(|call| call.answers().to_vec())
            .unwrap_or_default()
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if let [Some(first), confirmation] = std::mem::take(&mut self.calls)
            && Rule::CleanUp.applies()
        {
            confirmation.inspect(|call| call.abandon());
            let release = Operation::release(self.key, self.token(), self.fence);
            let take = |ticket| Operation::take_ticket(self.key, ticket);
            let ticket = || Some((take(self.ticket?), Kind::Ticket(self.key.clone())));
            self.group.undo(first, self.token(), release, ticket);
        }
    }
}
