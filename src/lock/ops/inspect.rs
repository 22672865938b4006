//! LOCKINFO and LOCKBREAK: who holds a lock, going by all of its masters.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, stream};

use super::caller::CallerState;
use super::release::{await_release, release};
use crate::lock::group::Group;
use crate::lock::load::{Claim, Class};
use crate::lock::master::Call;
use crate::lock::names::NoQuorum;
use crate::lock::quorum::{MasterId, Quorum, by_master, is_quorum, tally};
use crate::lock::wire::{Answer, Ending, Hold, HoldKind, Key, Operation, Scope, Sighting, Token};

const BREAKS_AT_ONCE: usize = 64;

#[derive(Debug, PartialEq, Eq)]
pub struct Holding {
    /// The one with the highest fence. `None` for a foreign key.
    pub hold: Option<Hold>,
    /// `None` for a key with no expiry.
    pub ttl: Option<Duration>,
    /// The masters that have it.
    pub masters: Vec<MasterId>,
    pub waiters: u64,
    pub holds: u64,
    pub kind: HoldKind,
}

impl Holding {
    pub fn fence(&self) -> u64 {
        self.hold.as_ref().map_or(0, Hold::fence)
    }
}

/// `None` when the lock is free.
pub async fn inspect(group: &Group, key: &Key, claim: Claim) -> Result<Option<Holding>, NoQuorum> {
    let inspect = Operation::inspect(key, Scope::Highest, Duration::ZERO);
    let call = look(group, inspect, claim).await?;
    Ok(holding_in(group, key, &call))
}

/// Takes what [`look`] gave.
pub fn holding_in(group: &Group, key: &Key, call: &Call) -> Option<Holding> {
    let waiters_here = group.names.with(key, |name| name.waiters.count());
    holding(&call.answers()).map(|holding| Holding {
        waiters: (holding.waiters).saturating_add(waiters_here.unwrap_or(0) as u64),
        ..holding
    })
}

/// Breaks only the holds that it saw, so a lock that changes hands meanwhile is left alone.
/// Tells whether there was one to break.
pub async fn break_lock(group: &Group, key: &Key, caller: &CallerState) -> Result<bool, NoQuorum> {
    let inspect = Operation::inspect(key, Scope::All, Duration::ZERO);
    let call = look(group, inspect, caller.claim(Class::Holder, key)).await?;
    let was_held = holding(&call.answers()).is_some();
    let mut holders = BTreeSet::new();
    for (_, seen) in sightings(&call.answers()) {
        holders.extend(seen.holder.as_deref().map(|it| identity(it).to_vec()));
        holders.extend(seen.all.iter().map(|(hold, _)| hold.token.text().to_vec()));
    }
    let breaks = holders
        .iter()
        .map(async |holder| match Token::parse(holder) {
            Some(token) => release(group, key, token, None, Ending::Broken, caller).await,
            None => {
                group.names.wake(key);
                let delete = Operation::delete_foreign(key, &holder[1..]);
                await_release(group, &group.ask(delete)).await
            }
        });
    let breaks = stream::iter(breaks).buffered(BREAKS_AT_ONCE);
    let breaks: Vec<_> = breaks.collect().await;
    breaks.into_iter().try_for_each(|broken| broken.map(drop))?;
    Ok(was_held)
}

/// Sends an inspection, and waits for the masters' answers.
pub async fn look(group: &Group, inspect: Operation, claim: Claim) -> Result<Rc<Call>, NoQuorum> {
    let ask = async || {
        let timeout = group.context.rules.get().timeout;
        let deadline = group.await_quorum(timeout).await? + timeout;
        let call = group.ask(inspect);
        group
            .verdict(&call, deadline, tally::heard_from_quorum)
            .await;
        Ok((call, deadline))
    };
    let (call, deadline) = group.in_turn(claim, ask).await?;
    // Others need not wait for the slowest master too.
    group.verdict(&call, deadline, tally::complete).await;
    if !is_quorum(&call.answers(), |answer| matches!(answer, Answer::Seen(_))) {
        return Err(group.no_quorum(&call.answers()));
    }
    Ok(call)
}

fn sightings(answers: &[Answer]) -> impl Iterator<Item = (MasterId, &Sighting)> + Clone {
    by_master(answers).filter_map(|(master, answer)| match answer {
        Answer::Seen(sighting) => Some((master, &**sighting)),
        _ => None,
    })
}

/// A hold's token, or what stands for a foreign value.
fn identity(holder: &[u8]) -> &[u8] {
    match holder {
        [b'#', ..] => holder,
        _ => holder.get(..40).unwrap_or(holder),
    }
}

/// A lock is free when a LOCK could win it. Otherwise its holder is the one with the most masters.
fn holding(answers: &[Answer]) -> Option<Holding> {
    let is_free = |answer: &Answer| matches!(answer, Answer::Seen(seen) if seen.holder.is_none());
    if is_quorum(answers, is_free) {
        return None;
    }
    let (seen, quorum) = (sightings(answers), Quorum::of(answers));
    let held_by = |holder| {
        let has_it = move |it: &Sighting| it.holder.as_deref().map(identity) == Some(holder);
        seen.clone().filter(move |(_, sighting)| has_it(sighting))
    };
    let holders = seen
        .clone()
        .filter_map(|(_, it)| it.holder.as_deref().map(identity));
    let fence = |holder| Token::parse(holder).map(|token| token.fence());
    let holder = holders.max_by_key(|holder| (held_by(holder).count(), fence(holder)))?;
    // The lease lasts as long as a quorum of its keys do.
    let mut ttls: Vec<_> = held_by(holder).map(|(_, sighting)| sighting.ttl).collect();
    ttls.sort_by_key(|ttl| std::cmp::Reverse(ttl.unwrap_or(Duration::MAX)));
    ttls.truncate(quorum.needed());
    // As for its grant, the fence is the lowest that a quorum of tenures do not exceed.
    let holds = held_by(holder).filter_map(|(_, it)| Hold::parse(it.holder.as_ref()?));
    let mut holds: Vec<_> = holds.collect();
    holds.sort_by_key(Hold::fence);
    holds.truncate(quorum.needed());
    let counts = seen.clone().filter(|(_, it)| it.holder.is_some());
    let kind = holds.last().map(|hold| hold.token.kind());
    let has_exclusive = held_by(holder).all(|(_, it)| it.has_exclusive);
    Some(Holding {
        kind: kind.filter(|_| !has_exclusive).unwrap_or_default(),
        hold: holds.pop(),
        ttl: ttls.pop()?,
        masters: held_by(holder).map(|(master, _)| master).collect(),
        waiters: seen.clone().map(|(_, it)| it.waiters_elsewhere).max()?,
        holds: quorum.reaches(counts.map(|(_, it)| it.holds)).unwrap_or(1),
    })
}
