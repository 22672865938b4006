//! Gives a master that lost its data all that it may have promised, and lets it vote again.

use std::time::Duration;

use futures::future::try_join_all;

use super::link::{Bytes, Records, RepairLink, Stop, open_sources};
use crate::lock::group::Group;
use crate::lock::membership::{Timed, copy_for};
use crate::lock::quorum::{MasterId, Quorum};
use crate::lock::simulation::{Branch, Rule};
use crate::lock::wire::{PLACEMENT_RECORDS, Token, millis};

/// The longest `locks.timeout` that the settings allow.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);
const READINGS: usize = 5;

pub async fn rejoin(group: &Group, master: MasterId) -> Result<(), Stop> {
    let (host, master) = (&group.context.host, group.master(master));
    let (began, mut target) = (host.now(), RepairLink::open(group, master).await?);
    target.claim().await?;
    let sources = open_sources(group).await?;
    let mut rejoin = Rejoin {
        group,
        prefix: target.report.probe.prefix.clone(),
        target,
        sources,
        copied: 0,
    };
    rejoin.refuse_shared_keys().await?;
    rejoin.wait_for_late_votes().await?;
    rejoin.drop_old_holds().await?;
    // A hold that a quorum lacks is not valid, so their keys are all that matter.
    for source in (0..rejoin.sources.len()).take(Quorum::of(&group.masters).needed()) {
        rejoin.copy_holds_of(source).await?;
    }
    rejoin.copy_records().await?;
    rejoin.target.admit().await?;
    Branch::Rejoined.reach();
    let (title, took) = (master.backend().title(), millis(host.now() - began));
    let copied = rejoin.copied;
    tracing::info!("{title} has rejoined: {copied} locks were copied to it in {took} ms");
    Ok(())
}

struct Rejoin<'a> {
    group: &'a Group,
    prefix: String,
    target: RepairLink,
    sources: Vec<RepairLink>,
    copied: usize,
}

/// One lock that is being copied.
struct Lock {
    key: Bytes,
    /// What each source has had at every reading.
    seen: Vec<Option<Timed>>,
    /// What the target has been given.
    copy: Option<Timed>,
}

impl Rejoin<'_> {
    /// For a pool whose keys lie among this one's, the master may be voting already.
    async fn refuse_shared_keys(&mut self) -> Result<(), Stop> {
        let (own, mut cursor) = (self.prefix.as_bytes(), Vec::new());
        while let Some(keys) = self.target.scan(PLACEMENT_RECORDS, &mut cursor).await? {
            let mut prefixes = keys
                .iter()
                .filter_map(|it| it.get(PLACEMENT_RECORDS.len()..));
            let overlaps = |other: &&[u8]| other.starts_with(own) != own.starts_with(other);
            if let Some(other) = prefixes.find(overlaps) {
                return Err(Stop::Failed(format!(
                    "the prefix '{}' is in use on it too, and its keys cannot be told from this pool's; it must wait instead",
                    other.escape_ascii()
                )));
            }
        }
        Ok(())
    }

    /// A proxy may still count a vote from before the loss. After this wait, whatever was won with
    /// one is on the sources.
    async fn wait_for_late_votes(&mut self) -> Result<(), Stop> {
        let (rules, records) = (self.group.context.rules.get(), self.records().await?);
        let timeouts = (records.entries.iter())
            .filter(|entry| entry.kind == "timeouts" && !entry.left.is_zero())
            .filter_map(|entry| entry.text.parse().ok().map(Duration::from_millis));
        let longest = timeouts.fold(rules.timeout, Duration::max);
        if Rule::WaitForLateVotes.applies() {
            let wait = rules.with_drift(longest.min(LONGEST_TIMEOUT));
            self.target.wait(wait).await?;
        }
        Ok(())
    }

    /// A snapshot, or an earlier attempt, may have left holds that have ended since.
    async fn drop_old_holds(&mut self) -> Result<(), Stop> {
        let mut cursor = Vec::new();
        while Rule::DropOldHolds.applies()
            && let Some(keys) = self.target.scan(&self.prefix, &mut cursor).await?
        {
            let drops: Vec<_> = keys.iter().map(|key| (key, None)).collect();
            self.target.write(&drops).await?;
        }
        Ok(())
    }

    async fn copy_holds_of(&mut self, source: usize) -> Result<(), Stop> {
        let mut cursor = Vec::new();
        while let Some(mut keys) = self.sources[source].scan(&self.prefix, &mut cursor).await? {
            if keys.is_empty() {
                self.target.renew_claim().await?;
            } else if source > 0 {
                let mut copies = self.target.holds(&keys).await?.into_iter();
                keys.retain(|_| copies.next().flatten().is_none());
            }
            self.copy(keys).await?;
        }
        Ok(())
    }

    /// A release may pass the target before the copy is there. So the sources are read again after
    /// each write, and what they no longer have is taken back.
    async fn copy(&mut self, keys: Vec<Bytes>) -> Result<(), Stop> {
        if keys.is_empty() {
            return Ok(());
        }
        let (host, rules) = (&self.group.context.host, self.group.context.rules.get());
        let (mut locks, mut time_ms) = self.read_with_time(keys).await?;
        let quorum = Quorum::of(&self.group.masters);
        let for_several = Token::for_several(host.random_bytes());
        let mut has_waited = false;
        while !locks.is_empty() {
            let is_changed = |lock: &mut Lock| {
                let copy = copy_for(&lock.seen, quorum, for_several);
                self.copied += usize::from(copy.is_some());
                self.copied -= usize::from(lock.copy.is_some());
                let old = std::mem::replace(&mut lock.copy, copy);
                old != lock.copy || !has_waited && lock.is_contested(for_several)
            };
            locks.retain_mut(is_changed);
            if !Rule::AbsoluteExpiries.applies() {
                time_ms = self.target.time().await?;
            }
            let changes = locks.iter().map(|lock| {
                let expiry = |left| time_ms.saturating_add(millis(rules.with_drift(left)));
                let copy = lock.copy.as_ref().map(|(hold, left)| (hold, expiry(*left)));
                (&lock.key, copy)
            });
            self.target.write(&changes.collect::<Vec<_>>()).await?;
            locks.retain(|lock| lock.copy.is_some() && Rule::ReadSourcesAgain.applies());
            let is_contested = |lock: &Lock| lock.is_contested(for_several);
            if !has_waited && !locks.is_empty() && locks.iter().all(is_contested) {
                // No release can remove such a copy, and failed attempts are soon cleaned up.
                has_waited = true;
                self.target.wait(rules.timeout).await?;
            }
            self.read_again(&mut locks).await?;
        }
        Ok(())
    }

    /// Also the target's time just after the reading, from which the copies' expiries count.
    async fn read_with_time(&mut self, keys: Vec<Bytes>) -> Result<(Vec<Lock>, u64), Stop> {
        let (host, rules) = (&self.group.context.host, self.group.context.rules.get());
        let mut tries = 0..READINGS;
        let (mut readings, time_ms) = loop {
            let slow = "the masters are too slow to copy from; raise locks.timeout";
            tries.next().ok_or_else(|| Stop::Failed(slow.to_owned()))?;
            let began = host.now();
            let readings = self.sources.iter_mut().map(|it| it.timed_holds(&keys));
            let readings = try_join_all(readings).await?;
            let time_ms = self.target.time().await?;
            // Any delay here would be added to the copies' lives.
            if host.now() - began <= rules.timeout * 2 || !Rule::AbsoluteExpiries.applies() {
                break (readings, time_ms);
            }
        };
        let lock = |(index, key)| Lock {
            key,
            seen: (readings.iter_mut())
                .map(|reading: &mut Vec<Option<Timed>>| Option::take(&mut reading[index]))
                .collect(),
            copy: None,
        };
        Ok((keys.into_iter().enumerate().map(lock).collect(), time_ms))
    }

    async fn read_again(&mut self, locks: &mut [Lock]) -> Result<(), Stop> {
        let keys: Vec<_> = locks.iter().map(|lock| lock.key.clone()).collect();
        let readings = try_join_all(self.sources.iter_mut().map(|it| it.holds(&keys))).await?;
        for (source, reading) in readings.into_iter().enumerate() {
            for (lock, found) in locks.iter_mut().zip(reading) {
                let token = found.map(|hold| hold.token);
                // A heal turns a copy for several into the hold that it stood for.
                lock.seen[source].take_if(|(hold, _)| match token {
                    Some(token) => hold.token != token && !hold.token.stands_for_several(),
                    None => true,
                });
            }
        }
        Ok(())
    }

    async fn copy_records(&mut self) -> Result<(), Stop> {
        let records = self.records().await?;
        if Rule::CopyMarks.applies() {
            self.target.raise_marks(records.top_mark).await?;
        }
        self.target.write_records(&records.entries).await
    }

    /// Of all the sources together.
    async fn records(&mut self) -> Result<Records, Stop> {
        let all = try_join_all(self.sources.iter_mut().map(RepairLink::records)).await?;
        let top_mark = super::highest_mark(self.group, &all)?;
        let entries = all.into_iter().flat_map(|it| it.entries).collect();
        Ok(Records { top_mark, entries })
    }
}

impl Lock {
    fn is_contested(&self, for_several: Token) -> bool {
        (self.copy.as_ref()).is_some_and(|(hold, _)| hold.token == for_several)
    }
}
