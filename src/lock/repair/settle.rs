//! Finishes a change of the list, once the old list's leases have all ended.
//!
//! The next list's quorums need not share a master with the old one's. So what only the old quorums
//! knew is first put on a quorum of the present list: the highest fence, and which holds are over.

use futures::future::try_join_all;
use rustc_hash::FxHashMap;

use super::link::{Holds, RepairLink, Stop, open_sources};
use crate::lock::group::Group;
use crate::lock::quorum::Quorum;
use crate::lock::simulation::{Branch, Rule};
use crate::lock::wire::Hold;

pub async fn settle(group: &Group, old_list: &str) -> Result<(), Stop> {
    let mut sources = open_sources(group).await?;
    sources[0].claim().await?;
    let records = try_join_all(sources.iter_mut().map(RepairLink::records)).await?;
    let entries = records.iter().map(|records| {
        let mut entries = records.entries.iter();
        entries.find(|entry| entry.kind == "lists" && entry.text == old_list)
    });
    let entries: Vec<_> = entries.collect();
    let is_in_use = entries.iter().flatten().any(|entry| !entry.left.is_zero());
    if is_in_use && Rule::ListWait.applies() || entries.iter().all(Option::is_none) {
        return Err(Stop::Changed);
    }

    let mark = super::highest_mark(group, &records)?;
    if Rule::SettleMarks.applies() {
        try_join_all(sources.iter_mut().map(|it| it.raise_marks(mark))).await?;
    }
    // Attempts with fences up to that mark have been decided after this.
    sources[0].wait(group.context.rules.get().timeout).await?;
    for source in (0..sources.len()).filter(|_| Rule::Demotion.applies()) {
        demote_on(group, &mut sources, source, mark).await?;
    }

    for (source, entry) in sources.iter_mut().zip(entries) {
        if let Some(entry) = entry {
            source.forget_list(entry).await?;
        }
    }
    Branch::ListSettled.reach();
    let pool = &group.context.metrics.name;
    tracing::info!("pool {pool} has finished its change from the masters {old_list}");
    Ok(())
}

/// Failed extensions can keep a hold on a minority, which may be a quorum of a shorter list.
async fn demote_on(
    group: &Group,
    sources: &mut [RepairLink],
    source: usize,
    mark: u64,
) -> Result<(), Stop> {
    let (prefix, mut cursor) = (sources[0].report.probe.prefix.clone(), Vec::new());
    let needed = Quorum::of(&group.masters).needed();
    while let Some(keys) = sources[source].scan(&prefix, &mut cursor).await? {
        sources[0].renew_claim().await?;
        let readings = try_join_all(sources.iter_mut().map(|it| it.holds(&keys))).await?;
        let mut confirmations = FxHashMap::<_, usize>::default();
        for hold in readings.iter().flat_map(|reading| confirmed(reading)) {
            *confirmations.entry((hold.0, hold.1.token)).or_default() += 1;
        }
        // A hold with a higher fence came after all that the old list granted.
        let is_over = |(index, hold): &(usize, &Hold)| {
            confirmations[&(*index, hold.token)] < needed && hold.token.fence() <= mark
        };
        let over = confirmed(&readings[source]).filter(is_over);
        let over: Vec<_> =
            (over.map(|(index, hold)| (keys[index].clone(), hold.clone()))).collect();
        if !over.is_empty() {
            Branch::HoldDemoted.reach();
            // Some are only being released, and their UNLOCK should find them as they were.
            sources[0].wait(group.context.rules.get().timeout).await?;
            sources[source].demote(&over).await?;
        }
    }
    Ok(())
}

/// Each with the place of its key in the reading.
fn confirmed(reading: &[Holds]) -> impl Iterator<Item = (usize, &Hold)> {
    let by_key = reading.iter().enumerate();
    let holds = by_key.flat_map(|(index, holds)| holds.iter().map(move |(hold, _)| (index, hold)));
    holds.filter(|(_, hold)| hold.is_confirmed)
}
