//! Which repair a group needs next, if any.

use std::time::Instant;

use super::standing::Standing;
use crate::lock::quorum::{MasterId, by_master, is_quorum};
use crate::lock::rules::Rules;
use crate::lock::simulation::Rule;
use crate::lock::wire::{Contact, Report};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Repair {
    /// Copy the leases to this waiting master, and admit it.
    Rejoin(MasterId),
    /// Admit this one if it writes everything to disk.
    TrustDisk(MasterId),
    /// Finish the change from this list, which nobody uses any more.
    Settle(String),
}

/// Takes each master's standing and contact.
pub fn repairs_due(rules: &Rules, masters: &[(Standing, Contact)], now: Instant) -> Vec<Repair> {
    let voter = |(standing, contact): &(Standing, Contact)| {
        contact.report().filter(|_| standing.votes()).cloned()
    };
    // Proxies of layout 1 count votes however late they come, so no wait would be long enough.
    let is_source = |master: &_| voter(master).is_some_and(|it| it.is_on_layout_2());
    let has_sources = is_quorum(masters, is_source)
        || !Rule::QuorumOfSources.applies() && masters.iter().any(is_source);
    let is_unclaimed = |report: &Report| report.claimed_until <= now;
    let is_starting = |(standing, _): &(Standing, _)| *standing == Standing::Starting;

    let waiting = by_master(masters).filter_map(|(id, (standing, contact))| {
        let is_waiting = matches!(standing, Standing::Waiting { .. });
        let report = contact
            .report()
            .filter(|it| is_waiting && is_unclaimed(it))?;
        if rules.rejoin && has_sources {
            Some(Repair::Rejoin(id))
        } else {
            let is_trusted = rules.durable && report.has_kept_marker;
            (is_trusted && !masters.iter().any(is_starting)).then_some(Repair::TrustDisk(id))
        }
    });
    let mut due: Vec<_> = waiting.collect();

    let voters: Vec<_> = masters.iter().filter_map(voter).collect();
    let others = || voters.iter().flat_map(|report| &report.other_lists);
    let is_unused = |list: &&String| {
        others().all(|(other, until)| other != *list || *until <= now) || !Rule::ListWait.applies()
    };
    if is_quorum(masters, |(standing, _)| standing.votes()) && voters.iter().all(is_unclaimed) {
        let unused = others().map(|(list, _)| list).find(is_unused);
        due.extend(unused.cloned().map(Repair::Settle));
    }
    due
}
