//! Makes attempts until one is decided by something other than its fence, its seat, or a broken
//! connection.

use std::time::Duration;

use super::attempt::{Attempt, Grant, Target};
use super::request::LockRequest;
use crate::lock::names::NoQuorum;
use crate::lock::quorum::seats;
use crate::lock::quorum::tally::{self, Acquire};
use crate::lock::simulation::{Branch, Rule};
use crate::lock::wire::{Answer, HoldKind, Place};

const MOST_SEATS_TRIED: usize = 16;

#[derive(Debug, Clone, Copy)]
pub enum Acquired {
    Granted(Grant),
    Refused(Refusal),
    /// Waiting would be of no use.
    Barred(Bar),
}

#[derive(Debug, Clone, Copy)]
pub enum Bar {
    IdEnded,
    TooManyHolds,
}

/// Why a lock that the masters could vote on was not granted.
#[derive(Debug, Clone, Copy, Default)]
pub struct Refusal {
    pub was_split: bool,
    /// When the first of the holds in the way expires.
    pub frees_in: Option<Duration>,
    /// Its holder sends no notice when it releases.
    pub is_foreign: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Look,
    Acquire,
    Reserve,
}

impl Acquired {
    pub fn is_granted(&self) -> bool {
        matches!(self, Self::Granted(_))
    }
}

pub async fn contend(targets: &[Target<'_>], request: &LockRequest) -> Result<Acquired, NoQuorum> {
    let (context, terms) = (&targets[0].group.context, &request.terms);
    let timeout = context.rules.get().timeout_for(request.ttl);
    let (mut give_up, mut may_reconnect) = (None, true);
    let (mut seat, mut tried) = (first_seat(&targets[0], request), Vec::new());
    // Of several locks, none is taken while any is busy.
    let mut step = if targets.len() > 1 {
        Step::Look
    } else {
        Step::Acquire
    };
    let mut passing = Vec::new();
    loop {
        let mut asked = targets[0].group.await_quorum(timeout).await?;
        for other in &targets[1..] {
            asked = Box::pin(other.group.await_quorum(timeout)).await?;
        }
        if context.renewals_behind_until.get() > Some(asked) && request.keepalive.is_some() {
            return Err(targets[0].group.overloaded(
                "it has all the KEEPALIVE locks that it can renew in time; use longer ttls, or add masters",
            ));
        }
        let give_up = *give_up.get_or_insert(asked + timeout);
        let is_passing = !passing.is_empty();
        let chosen = if is_passing { &passing } else { targets };
        let mut attempt = Attempt::new(chosen, request, seat, asked);
        let verdict = match step {
            Step::Look => Box::pin(attempt.look()).await,
            Step::Reserve if Rule::ReserveAfterLowFence.applies() => {
                Box::pin(attempt.reserve_and_confirm()).await?
            }
            _ => attempt.acquire().await?,
        };
        let has_time = || context.host.now() < give_up;
        match verdict {
            Acquire::Won if terms.holder.is_some() => {
                match Box::pin(attempt.inherited_fence()).await {
                    None if step != Step::Reserve => step = Step::Reserve,
                    inherited => return attempt.keep(inherited).map(Acquired::Granted),
                }
            }
            Acquire::Won => return attempt.keep(None).map(Acquired::Granted),
            Acquire::Busy | Acquire::Split => {
                let answers = attempt.answers();
                let is_own =
                    targets.len() == 1 && terms.party().is_some() && tally::may_be_own(&answers);
                if is_own && !is_passing {
                    drop(attempt);
                    passing.push(Target {
                        place: Place::Any,
                        ..targets[0]
                    });
                    continue;
                }
                tried.extend((terms.kind == HoldKind::Permit).then_some(seat));
                match next_seat(&targets[0], &answers, &tried) {
                    Some(next) if tried.len() == 1 || has_time() => seat = next,
                    _ => return Ok(refusal(&answers, verdict)),
                }
            }
            Acquire::LowFence if step == Step::Look => step = Step::Acquire,
            Acquire::LowFence if step != Step::Reserve || has_time() => step = Step::Reserve,
            Acquire::NoQuorum if has_time() && std::mem::take(&mut may_reconnect) => {}
            Acquire::LowFence | Acquire::NoQuorum => return Err(attempt.no_quorum()),
        }
    }
}

/// For a permit: a seat that this worker has reason to think free, or else any.
fn first_seat(Target { group, key, .. }: &Target<'_>, request: &LockRequest) -> u16 {
    let permits = request.terms.permits;
    if permits == 0 {
        return 0;
    }
    let likely = group.names.with(key, |name| name.seats.take_best());
    let [high, low, ..] = group.context.host.random_bytes();
    likely.flatten().unwrap_or(u16::from_be_bytes([high, low])) % permits
}

fn next_seat(
    Target { group, key, .. }: &Target<'_>,
    answers: &[Answer],
    tried: &[u16],
) -> Option<u16> {
    let likely = seats::likely_to_be_freed(answers)?;
    let random = group.context.host.random_bytes()[0].into();
    let offered = seats::offered(answers, tried, random);
    match offered {
        Some(_) => Branch::SeatChanged.reach(),
        None => {
            _ = group
                .names
                .with(key, |it| it.seats.oldest.set(Some(likely)))
        }
    }
    offered.filter(|_| tried.len() < MOST_SEATS_TRIED)
}

fn refusal(answers: &[Answer], verdict: Acquire) -> Acquired {
    let mut refusal = Refusal {
        was_split: verdict == Acquire::Split,
        ..Refusal::default()
    };
    for answer in answers {
        let ttl = match answer {
            Answer::Ended(_) => return Acquired::Barred(Bar::IdEnded),
            Answer::Full => return Acquired::Barred(Bar::TooManyHolds),
            Answer::SeatTaken(seats) => Some(seats.ends_in),
            Answer::Held {
                ttl, is_foreign, ..
            } => {
                refusal.is_foreign |= is_foreign;
                *ttl
            }
            _ => None,
        };
        refusal.frees_in = refusal.frees_in.into_iter().chain(ttl).min();
    }
    Acquired::Refused(refusal)
}
