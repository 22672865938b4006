//! One attempt on one or more locks, with a token of its own, and its clean-up.

use std::rc::Rc;
use std::time::{Duration, Instant};

use smallvec::{SmallVec, smallvec};

use super::request::LockRequest;
use crate::lock::context::Context;
use crate::lock::group::{Group, too_slow};
use crate::lock::master::Call;
use crate::lock::names::NoQuorum;
use crate::lock::quorum::backlog::Kind;
use crate::lock::quorum::tally::{self, Acquire};
use crate::lock::rules::Lease;
use crate::lock::simulation::{Branch, Rule};
use crate::lock::waiters_grants::WaitersGrant;
use crate::lock::wire::{
    Answer, HoldKind, Key, NewHold, Operation, Place, Purpose, Revision, Token,
};

/// Where a name's holds are kept.
pub struct Lock<'a> {
    pub group: &'a Rc<Group>,
    pub key: Key,
}

impl Lock<'_> {
    pub fn target(&self, place: Place) -> Target<'_> {
        let (group, key) = (self.group.latest(), &self.key);
        Target { group, key, place }
    }
}

/// For an attempt with no place in line.
pub fn targets_of<'a>(locks: &'a [Lock<'a>]) -> SmallVec<[Target<'a>; 1]> {
    locks.iter().map(|lock| lock.target(Place::None)).collect()
}

/// One of the locks that an attempt is for.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub group: &'a Group,
    pub key: &'a Key,
    pub place: Place,
}

#[derive(Debug, Clone, Copy)]
pub struct Grant {
    pub token: Token,
    /// The token's own, unless it has inherited one.
    pub fence: u64,
    pub lease: Lease,
}

/// Cleans up when it is dropped, unless it was kept: after a loss, or when its client has gone.
pub struct Attempt<'a> {
    /// At least one.
    targets: &'a [Target<'a>],
    request: &'a LockRequest,
    ttl: Duration,
    timeout: Duration,
    /// Never used twice, or a late clean-up would delete a later attempt's key.
    token: Token,
    /// When the latest calls were made.
    asked: Instant,
    /// For each target: the call that put a hold on the masters, and any that confirms it.
    calls: SmallVec<[[Option<Rc<Call>>; 2]; 1]>,
}

impl<'a> Attempt<'a> {
    pub fn new(
        targets: &'a [Target<'a>],
        request: &'a LockRequest,
        seat: u16,
        now: Instant,
    ) -> Self {
        let context = &targets[0].group.context;
        let token = Token::new(0, request.keepalive.is_some(), context.host.random_bytes());
        Self {
            targets,
            request,
            // A reload may have lowered `max_ttl` while this waited, and the guard covers no more.
            ttl: request
                .ttl
                .min(context.rules.get().longest_life(request.terms.is_adopted)),
            timeout: context.rules.get().timeout_for(request.ttl),
            token: token.on_terms(&request.terms, seat),
            asked: now,
            calls: smallvec![[None, None]; targets.len()],
        }
    }

    /// Takes nothing but tickets, since no mark is below a fence of 0. The verdict for locks
    /// that are all free is therefore `LowFence`.
    pub async fn look(&mut self) -> Acquire {
        self.send_acquires();
        self.verdict(tally::acquire).await
    }

    /// The usual way, in one round trip. It works if the fence is above the masters' marks.
    pub async fn acquire(&mut self) -> Result<Acquire, NoQuorum> {
        self.propose_fence()?;
        self.send_acquires();
        Ok(self.verdict(tally::acquire).await)
    }

    /// For when other names keep moving the mark. A reservation keeps the mark as it was, so a
    /// fence above that is sure to do, however far away this proxy is.
    pub async fn reserve_and_confirm(&mut self) -> Result<Acquire, NoQuorum> {
        let (context, revision) = (self.context(), Revision::of(self.token));
        let life = context.rules.get().reservation_life(self.timeout);
        self.send(0, |target, hold| {
            let reserve = Operation::reserve(target.key, hold, revision, life, target.place);
            target.group.ask(reserve)
        });
        let verdict = self.verdict(tally::acquire).await;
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
        let ttl = self.ttl;
        self.send(1, |target, hold| {
            let confirm = Operation::confirm(target.key, hold, ttl, revision, Purpose::NewHold);
            target.group.ask(confirm)
        });
        let verdict = self.verdict(tally::confirm).await;
        if verdict == Acquire::Won {
            Branch::GrantedAfterReserving.reach();
        }
        Ok(verdict)
    }

    /// For an attempt that has won. `None` if a higher fence may get the masters to agree on one
    /// that it inherits.
    pub async fn inherited_fence(&self) -> Option<u64> {
        // Some time is kept back, so that the votes can still be counted after this.
        let (own, deadline) = (self.token.fence(), self.asked + self.timeout * 7 / 8);
        let mut highest = 0;
        for (target, call) in self.latest_calls() {
            let tally = |answers: &[Answer]| tally::tenure(answers, own);
            let fence = target.group.verdict(call, deadline, tally).await;
            let answers = call.answers();
            let is_nested = |answer: &Answer| matches!(answer, Answer::Nested { .. });
            if fence == own && answers.iter().any(is_nested) && answers.contains(&Answer::LowFence)
            {
                return None;
            }
            highest = highest.max(fence);
        }
        if highest < own {
            Branch::FenceInherited.reach();
        }
        Some(highest)
    }

    pub fn keep(mut self, inherited: Option<u64>) -> Result<Grant, NoQuorum> {
        let (context, asked, token) = (self.context(), self.asked, self.token);
        let now = self.targets[0].group.decide_in_time(asked, self.timeout)?;
        let lease = (context.rules.get().lease(self.ttl, asked, now))
            .ok_or_else(|| too_slow(now - asked))?;
        let fence = inherited.unwrap_or(token.fence());
        for (target, calls) in self.targets.iter().zip(std::mem::take(&mut self.calls)) {
            context
                .leases
                .record(target.key, token, asked + self.ttl, now);
            let [first, second] = calls;
            let Some(call) = second.or(first) else {
                continue;
            };
            if token.has_holder() && !tally::all_have_tenure(&call.answers(), token.fence(), fence)
            {
                target
                    .group
                    .ask(Operation::set_tenure(target.key, token, fence));
            }
            self.note_if_bare(target, call, now);
        }
        Ok(Grant {
            token,
            fence,
            lease,
        })
    }

    /// To the latest calls, of all the targets in turn.
    pub fn answers(&self) -> Vec<Answer> {
        let answers = |(_, call): (_, &Rc<Call>)| call.answers().to_vec();
        self.latest_calls().flat_map(answers).collect()
    }

    pub fn no_quorum(&self) -> NoQuorum {
        let verdict = |call: &Call| tally::acquire(&call.answers()).unwrap_or_default();
        let worst = self.latest_calls().max_by_key(|(_, call)| verdict(call));
        worst.map_or_else(
            || too_slow(self.timeout),
            |(target, call)| target.group.no_quorum(&call.answers()),
        )
    }

    /// Remembers a grant that the masters beyond its quorum may lack.
    fn note_if_bare(&self, target: &Target<'_>, call: Rc<Call>, now: Instant) {
        let (Target { group, key, place }, token) = (*target, self.token);
        let has_waited = matches!(place, Place::Ticket(_));
        // Holds that stand together may reach a master out of order, and be refused for that.
        let stands_with_others = token.has_holder() || token.kind() != HoldKind::Exclusive;
        if !group.reaches_bare_quorum(&call, !stands_with_others && !has_waited) {
            return;
        }
        let is_live = |key: &Key, token| group.context.leases.is_live(key, token, now);
        // A HOLDER's hold needs its tenure, which only a heal brings.
        if has_waited && !token.has_holder() {
            let grant = WaitersGrant {
                call: Rc::clone(&call),
                terms: self.request.terms,
                owner: Rc::clone(&self.request.owner),
                until: self.asked + self.ttl,
            };
            group.waiters_grants.add(key, token, grant, is_live);
        }
        group.bare_grants.add(key, token, call, is_live);
    }

    fn send_acquires(&mut self) {
        let (ttl, asked, timeout) = (self.ttl, self.asked, self.timeout);
        // A renewed lock's release goes to every master anyway, and a tenure needs every answer.
        // The backlog knows a call by its token alone, so that must be for one lock.
        let is_for_all =
            self.token.is_keepalive() || self.token.has_holder() || self.targets.len() > 1;
        self.send(0, |Target { group, key, place }, hold| {
            let acquire = Operation::acquire(key, hold, ttl, *place);
            match place {
                _ if is_for_all => group.ask(acquire),
                Place::Ticket(_) => {
                    group.ask_quorum(acquire, Kind::AcquireInLine(hold.token), asked, timeout)
                }
                _ => group.ask_quorum(acquire, Kind::Acquire(hold.token), asked, timeout),
            }
        });
    }

    fn send(&mut self, step: usize, ask: impl Fn(&Target<'_>, NewHold<'_>) -> Rc<Call>) {
        let terms = &self.request.terms;
        let hold = NewHold {
            token: self.token,
            terms: &terms.stored(),
            owner: &self.request.owner,
            permits: terms.permits,
        };
        for (target, calls) in self.targets.iter().zip(&mut self.calls) {
            calls[step] = Some(ask(target, hold));
        }
    }

    /// The worst of the targets'.
    async fn verdict(&self, tally: fn(&[Answer]) -> Option<Acquire>) -> Acquire {
        let (deadline, mut worst) = (self.asked + self.timeout, Acquire::Won);
        for (target, call) in self.latest_calls() {
            worst = worst.max(target.group.verdict(call, deadline, tally).await);
        }
        worst
    }

    fn latest_calls(&self) -> impl Iterator<Item = (&Target<'a>, &Rc<Call>)> {
        let targets = self.targets.iter().zip(&self.calls);
        targets.filter_map(|(target, [first, second])| {
            Some((target, second.as_ref().or(first.as_ref())?))
        })
    }

    fn propose_fence(&mut self) -> Result<(), NoQuorum> {
        let context = self.context();
        let fence = context.pool.fences.propose(context.time_us(self.asked));
        let text = "no fence below 2^53 is left: the masters' clocks are centuries ahead";
        self.token = (self.token).with_fence(fence.ok_or_else(|| NoQuorum(text.to_owned()))?);
        Ok(())
    }

    fn context(&self) -> &'a Context {
        &self.targets[0].group.context
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        for (target, calls) in self.targets.iter().zip(&mut self.calls) {
            if let [Some(first), confirmation] = std::mem::take(calls)
                && Rule::CleanUp.applies()
            {
                let (Target { group, key, place }, token) = (*target, self.token);
                let release = match self.request.terms.id {
                    Some(id) if !Rule::OwnHoldForRepeat.applies() => {
                        Operation::release_id(key, token, token.fence(), id, self.timeout)
                    }
                    // Its client may have found it there, and been given a new ttl.
                    _ if token.is_adopted() && Rule::CleanUpSparesNewer.applies() => {
                        Operation::release_up_to(key, token, token.fence(), 0)
                    }
                    _ => Operation::release(key, token, token.fence()),
                };
                let ticket = || match place {
                    Place::Ticket(ticket) => Some((
                        Operation::take_ticket(key, ticket),
                        Kind::Ticket(key.clone()),
                    )),
                    _ => None,
                };
                confirmation.as_ref().inspect(|call| call.abandon());
                group.undo(first, token, release, ticket);
            }
        }
    }
}
