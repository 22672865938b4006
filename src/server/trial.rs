//! Tries a reload's new addresses and credentials before the connections that work are given up.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::pool::PoolPlan;
use crate::config::{Pattern, Pool, RestartGuard, Server, Source};
use crate::lock::{Vote, survey};

/// Fails if keys would move between shards and masters while their holders may be at work.
pub fn moves_keys_safely(old: &Pool, new: &Pool) -> Result<()> {
    let first_unmatched = |of: &Pool, among: &Pool| {
        let is_matched = |it: &Pattern| {
            of.adopted_db() == among.adopted_db()
                && among
                    .locks
                    .adopt
                    .iter()
                    .any(|other| other.names_the_same_locks(it))
        };
        let is_unsafe = |it: &&Arc<Pattern>| !it.is_paused && !is_matched(it);
        of.locks
            .adopt
            .iter()
            .find(is_unsafe)
            .map(|it| it.text.clone())
    };
    // The record of the old placement then holds the new one back.
    let has_record = [old, new]
        .iter()
        .all(|it| it.locks.restart_guard != RestartGuard::Off)
        && (&old.locks.groups, &old.locks.prefix) == (&new.locks.groups, &new.locks.prefix);
    let added = first_unmatched(new, old).filter(|_| !has_record);
    if let Some(glob) = first_unmatched(old, new).or(added) {
        bail!(
            "pool {:?} could give a key that matches {glob:?} two holders. Give that pattern `paused: true` \
             on every proxy first, and wait for its locks to end: see docs/adoption.md",
            new.name
        );
    }
    Ok(())
}

/// Fails if a group of masters has a quorum now, and would have none under `new`.
pub async fn keeps_quorums(running: &PoolPlan, new: &Pool) -> Result<()> {
    let old = lock_groups(&running.settings);
    let masters = running.metrics.masters.live().into_iter();
    let voting = masters.filter(|(_, master)| master.voting.get());
    let voters: HashSet<String> = voting.map(|(name, _)| name).collect();
    let has_quorum = |masters: &[Server]| {
        let voting = masters.iter().filter(|it| voters.contains(&it.name));
        voting.count() > masters.len() / 2
    };
    let groups = lock_groups(new);
    if voters.is_empty() || groups == old {
        return Ok(());
    }
    let Ok(surveys) = survey(new).await else {
        return Ok(());
    };
    // A change of placement has a pause of its own, which the operator has asked for.
    let may_wait = names(&old) != names(&groups)
        || running.settings.locks.prefix != new.locks.prefix
        || !running.settings.adopts_like(new);
    let is_usable = |vote: &&Vote| {
        // Its connections stay, so it does not matter whether a new one could be made.
        let is_kept = old
            .iter()
            .any(|(_, masters)| masters.contains(&vote.server));
        is_kept && voters.contains(&vote.server.name) && !vote.is_listed_twice
            || vote.objection.is_none()
            || vote.only_waits && may_wait
    };
    for ((name, masters), survey) in groups.iter().zip(&surveys) {
        let works_now = match old.iter().find(|(old_name, _)| old_name == name) {
            Some((_, old_masters)) => old_masters != masters && has_quorum(old_masters),
            // It takes over locks from all the others.
            None => old.iter().all(|(_, masters)| has_quorum(masters)),
        };
        let (usable, others): (Vec<_>, Vec<_>) = survey.masters.iter().partition(is_usable);
        if works_now && usable.len() < survey.needed {
            let fault = |vote: &&Vote| {
                let objection = vote.objection.as_deref().unwrap_or_default();
                format!("{}: {objection}", vote.server.name)
            };
            bail!(
                "pool {:?} would lose its quorum: {} of {} masters could vote, {} needed. {}",
                new.name,
                usable.len(),
                masters.len(),
                survey.needed,
                Vec::from_iter(others.iter().map(fault)).join(". ")
            );
        }
    }
    Ok(())
}

type NamedGroup<'a> = (&'a str, &'a [Server]);

/// In the order of the survey. In single-master mode each shard is a group.
fn lock_groups(pool: &Pool) -> Vec<NamedGroup<'_>> {
    match (&pool.locks.groups[..], &pool.data.source) {
        ([], Source::Servers(shards)) => (shards.iter())
            .map(|shard| (shard.name.as_str(), std::slice::from_ref(shard)))
            .collect(),
        (groups, _) => (groups.iter())
            .map(|group| (group.name.as_str(), &group.masters[..]))
            .collect(),
    }
}

fn names<'a>(groups: &[NamedGroup<'a>]) -> Vec<(&'a str, Vec<&'a str>)> {
    let of_group = |(name, masters): &NamedGroup<'a>| {
        (*name, masters.iter().map(|it| it.name.as_str()).collect())
    };
    groups.iter().map(of_group).collect()
}
