//! LOCKINFO and LOCKBREAK: who holds a lock, going by all of its masters.

use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;

use super::answer::{Answer, Ending, Sighting};
use super::call::Call;
use super::group::{Group, NoQuorum};
use super::operation::Operation;
use super::release::{await_release, release};
use super::tally::{self, quorum};
use super::token::{Key, Token};

#[derive(Debug, PartialEq, Eq)]
pub struct Holding {
    /// The key's value, or a digest of a foreign one.
    pub holder: Vec<u8>,
    /// `None` for a key with no expiry.
    pub ttl: Option<Duration>,
    /// The masters that have it.
    pub masters: Vec<usize>,
    pub waiters_elsewhere: u64,
}

/// `None` when the lock is free.
pub async fn inspect(group: &Group, key: &Key) -> Result<Option<Holding>, NoQuorum> {
    let call = look(group, key).await?;
    Ok(holding(&call.answers()))
}

/// Breaks only the holders that it saw, so a lock that changes hands meanwhile is left alone.
/// Tells whether there was one to break.
pub async fn break_lock(group: &Group, key: &Key) -> Result<bool, NoQuorum> {
    let call = look(group, key).await?;
    let was_held = holding(&call.answers()).is_some();
    let mut holders = Vec::new();
    for (_, seen) in sightings(&call.answers()) {
        let token = seen
            .holder
            .as_ref()
            .map(|value| Token::from_value(value).map(|(token, _)| token));
        holders.extend(token.filter(|token| !holders.contains(token)));
    }
    let breaks = holders.into_iter().map(async |token| match token {
        Some(token) => release(group, key, token, Ending::Broken).await,
        None => {
            group.lines.wake(key.bytes());
            await_release(group, &group.ask(Operation::evict(key))).await
        }
    });
    join_all(breaks)
        .await
        .into_iter()
        .try_for_each(|broken| broken.map(drop))?;
    Ok(was_held)
}

async fn look(group: &Group, key: &Key) -> Result<Rc<Call>, NoQuorum> {
    let timeout = group.context.rules.get().timeout;
    let asked = group.gather(timeout).await?;
    let call = group.ask(Operation::inspect(key));
    call.verdict(asked + timeout, tally::complete).await;
    if sightings(&call.answers()).count() < quorum(group.masters.len()) {
        return Err(group.no_quorum(&call.answers()));
    }
    Ok(call)
}

fn sightings(answers: &[Answer]) -> impl Iterator<Item = (usize, &Sighting)> + Clone {
    answers
        .iter()
        .enumerate()
        .filter_map(|(master, answer)| match answer {
            Answer::Seen(sighting) => Some((master, &**sighting)),
            _ => None,
        })
}

/// A lock is free when a LOCK could win it. Otherwise its holder is the one with the most masters.
fn holding(answers: &[Answer]) -> Option<Holding> {
    let (seen, needed) = (sightings(answers), quorum(answers.len()));
    if seen
        .clone()
        .filter(|(_, sighting)| sighting.holder.is_none())
        .count()
        >= needed
    {
        return None;
    }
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
    ttls.truncate(needed);
    Some(Holding {
        holder: holder.clone(),
        ttl: ttls.pop()?,
        masters: held_by(holder).map(|(master, _)| master).collect(),
        waiters_elsewhere: seen
            .clone()
            .map(|(_, sighting)| sighting.waiters_elsewhere)
            .max()?,
    })
}
