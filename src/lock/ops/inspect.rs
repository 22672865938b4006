//! LOCKINFO and LOCKBREAK: who holds a lock, going by all of its masters.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;

use super::release::{await_release, release};
use crate::lock::group::Group;
use crate::lock::load::Claim;
use crate::lock::master::Call;
use crate::lock::names::NoQuorum;
use crate::lock::quorum::{MasterId, Quorum, by_master, is_quorum, tally};
use crate::lock::wire::{Answer, Ending, Key, Operation, Sighting, Token};

#[derive(Debug, PartialEq, Eq)]
pub struct Holding {
    /// The key's value, or a digest of a foreign one.
    pub holder: Vec<u8>,
    /// `None` for a key with no expiry.
    pub ttl: Option<Duration>,
    /// The masters that have it.
    pub masters: Vec<MasterId>,
    pub waiters: u64,
}

/// `None` when the lock is free.
pub async fn inspect(group: &Group, key: &Key, claim: Claim) -> Result<Option<Holding>, NoQuorum> {
    let call = look(group, key, claim).await?;
    let waiters_here = group.names.with(key, |name| name.waiters.get());
    let holding = holding(&call.answers());
    Ok(holding.map(|holding| Holding {
        waiters: (holding.waiters).saturating_add(waiters_here.unwrap_or(0) as u64),
        ..holding
    }))
}

/// Breaks only the holders that it saw, so a lock that changes hands meanwhile is left alone.
/// Tells whether there was one to break.
pub async fn break_lock(group: &Group, key: &Key, claim: Claim) -> Result<bool, NoQuorum> {
    let call = look(group, key, claim).await?;
    let was_held = holding(&call.answers()).is_some();
    let holders: BTreeSet<Vec<u8>> = sightings(&call.answers())
        .filter_map(|(_, seen)| seen.holder.clone())
        .collect();
    let breaks = holders
        .iter()
        .map(async |holder| match Token::from_value(holder) {
            Some((token, _)) => release(group, key, token, Ending::Broken).await,
            None => {
                group.names.wake(key);
                await_release(group, &group.ask(Operation::delete_foreign(key, holder))).await
            }
        });
    join_all(breaks)
        .await
        .into_iter()
        .try_for_each(|broken| broken.map(drop))?;
    Ok(was_held)
}

async fn look(group: &Group, key: &Key, claim: Claim) -> Result<Rc<Call>, NoQuorum> {
    let ask = async || {
        let timeout = group.context.rules.get().timeout;
        let deadline = group.await_quorum(timeout).await? + timeout;
        let call = group.ask(Operation::inspect(key));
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

/// A lock is free when a LOCK could win it. Otherwise its holder is the one with the most masters.
fn holding(answers: &[Answer]) -> Option<Holding> {
    let is_free = |answer: &Answer| matches!(answer, Answer::Seen(seen) if seen.holder.is_none());
    if is_quorum(answers, is_free) {
        return None;
    }
    let seen = sightings(answers);
    let held_by = |holder| {
        seen.clone()
            .filter(move |(_, sighting)| sighting.holder.as_ref() == Some(holder))
    };
    let holders = seen
        .clone()
        .filter_map(|(_, sighting)| sighting.holder.as_ref());
    let holder = holders.max_by_key(|holder| held_by(holder).count())?;
    // The lease lasts as long as a quorum of its keys do.
    let mut ttls: Vec<_> = held_by(holder).map(|(_, sighting)| sighting.ttl).collect();
    ttls.sort_by_key(|ttl| std::cmp::Reverse(ttl.unwrap_or(Duration::MAX)));
    ttls.truncate(Quorum::of(answers).needed());
    Some(Holding {
        holder: holder.clone(),
        ttl: ttls.pop()?,
        masters: held_by(holder).map(|(master, _)| master).collect(),
        waiters: seen
            .clone()
            .map(|(_, sighting)| sighting.waiters_elsewhere)
            .max()?,
    })
}
