//! Tries a reload's new addresses and credentials before the connections that work are given up.

use std::collections::HashSet;

use anyhow::{Result, bail};

use super::pool::PoolPlan;
use crate::config::{Pool, Server, Source};
use crate::lock::{Vote, survey};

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
    let may_wait =
        names(&old) != names(&groups) || running.settings.locks.prefix != new.locks.prefix;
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
