//! Gives a master that lost its data all that it may have promised, and lets it vote again.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use rustc_hash::{FxHashMap, FxHashSet};

use super::link::{Bytes, Records, RepairLink, Stop, open_sources};
use crate::lock::group::Group;
use crate::lock::membership::{Timed, copy_for};
use crate::lock::quorum::{MasterId, Quorum};
use crate::lock::simulation::{Branch, Rule};
use crate::lock::wire::{Hold, PLACEMENT_RECORDS, millis};
use crate::metrics::ServerMetrics;

/// The longest `locks.timeout` that the settings allow.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);
const READINGS: usize = 5;

pub async fn rejoin(group: &Group, master: MasterId) -> Result<(), Stop> {
    let (host, master) = (&group.context.host, group.master(master));
    let (began, mut target) = (host.now(), RepairLink::open(group, master).await?);
    target.claim().await?;
    let metrics = Arc::clone(&master.backend().metrics);
    let _shown = metrics.rejoins.hold();
    metrics.rejoin_copied.set(0);
    let sources = open_sources(group).await?;
    let mut rejoin = Rejoin {
        group,
        prefix: target.report.probe.prefix.clone(),
        target,
        sources,
        copied: 0,
        metrics: &metrics,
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
    metrics: &'a ServerMetrics,
}

/// One hold that is being copied.
struct Copying {
    /// Its key's place among those that were read.
    key: usize,
    /// As some source had it at first.
    hold: Hold,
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
            self.target.drop_holds(&keys).await?;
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
                keys.retain(|_| copies.next().is_none_or(|holds| holds.is_empty()));
            }
            self.copy(keys).await?;
            self.metrics.rejoin_copied.set(self.copied as i64);
        }
        Ok(())
    }

    /// A release may pass the target before the copy is there. So the sources are read again after
    /// each write, and what they no longer have is taken back.
    async fn copy(&mut self, keys: Vec<Bytes>) -> Result<(), Stop> {
        if keys.is_empty() {
            return Ok(());
        }
        let (rules, quorum) = (
            self.group.context.rules.get(),
            Quorum::of(&self.group.masters),
        );
        let (mut holds, mut time_ms) = self.read_with_time(&keys).await?;
        while !holds.is_empty() {
            holds.retain_mut(|it| {
                let copy = copy_for(&it.seen, quorum);
                self.copied += usize::from(copy.is_some());
                self.copied -= usize::from(it.copy.is_some());
                std::mem::replace(&mut it.copy, copy) != it.copy
            });
            if !Rule::AbsoluteExpiries.applies() {
                time_ms = self.target.time().await?;
            }
            let expiry = |left| time_ms.saturating_add(millis(rules.with_drift(left)));
            let changes = holds.iter().map(|it| match &it.copy {
                Some((copy, left)) => (&keys[it.key], copy, expiry(*left)),
                None => (&keys[it.key], &it.hold, 0),
            });
            self.target.write(&changes.collect::<Vec<_>>()).await?;
            holds.retain(|it| it.copy.is_some() && Rule::ReadSourcesAgain.applies());
            self.read_again(&keys, &mut holds).await?;
        }
        Ok(())
    }

    /// Also the target's time just after the reading, from which the copies' expiries count.
    async fn read_with_time(&mut self, keys: &[Bytes]) -> Result<(Vec<Copying>, u64), Stop> {
        let (host, rules) = (&self.group.context.host, self.group.context.rules.get());
        let mut tries = 0..READINGS;
        let (mut readings, time_ms) = loop {
            let slow = "the masters are too slow to copy from; raise locks.timeout";
            tries.next().ok_or_else(|| Stop::Failed(slow.to_owned()))?;
            let began = host.now();
            let readings = self.sources.iter_mut().map(|it| it.timed_holds(keys));
            let readings = try_join_all(readings).await?;
            let time_ms = self.target.time().await?;
            // Any delay here would be added to the copies' lives.
            if host.now() - began <= rules.timeout * 2 || !Rule::AbsoluteExpiries.applies() {
                break (readings, time_ms);
            }
        };
        let (mut holds, mut places) = (Vec::<Copying>::new(), FxHashMap::default());
        for key in 0..keys.len() {
            let first = holds.len();
            for (source, reading) in readings.iter_mut().enumerate() {
                for (hold, left) in std::mem::take(&mut reading[key]) {
                    // Nearly every name has one hold, which needs no table.
                    let is_first = |it: &Copying| it.hold.token == hold.token;
                    let place = match holds.get(first).is_none_or(is_first) {
                        true => first,
                        false => *places.entry((key, hold.token)).or_insert(holds.len()),
                    };
                    if place == holds.len() {
                        if holds.last().is_some_and(|last| last.key == key) {
                            Branch::SeveralCopied.reach();
                        }
                        holds.push(Copying {
                            key,
                            hold: hold.clone(),
                            seen: vec![None; self.sources.len()],
                            copy: None,
                        });
                    }
                    holds[place].seen[source] = Some((hold, left));
                }
            }
        }
        Ok((holds, time_ms))
    }

    async fn read_again(&mut self, keys: &[Bytes], holds: &mut [Copying]) -> Result<(), Stop> {
        let mut by_key: Vec<_> = holds
            .chunk_by_mut(|one, next| one.key == next.key)
            .collect();
        let keys: Vec<_> = by_key.iter().map(|it| keys[it[0].key].clone()).collect();
        let readings = try_join_all(self.sources.iter_mut().map(|it| it.holds(&keys))).await?;
        for (source, reading) in readings.into_iter().enumerate() {
            for (holds, found) in by_key.iter_mut().zip(reading) {
                if let ([only], [(hold, _)]) = (&**holds, &found[..])
                    && only.hold.token == hold.token
                {
                    continue;
                }
                let found: FxHashSet<_> = found.iter().map(|(hold, _)| hold.token).collect();
                let ended = holds
                    .iter_mut()
                    .filter(|it| !found.contains(&it.hold.token));
                ended.for_each(|it| it.seen[source] = None);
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
