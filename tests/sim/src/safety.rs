//! Holds a run's history against the promises of exclusion, of EXTEND and of fences.

use crate::executor::Micros;
use crate::history::{Broken, History, Hold, Kind, Violation};
use crate::scenario::Scenario;

pub fn check(scenario: &Scenario, history: &History) -> Vec<Violation> {
    let mut found = Vec::new();
    // Holds are in the order of their replies.
    for (index, later) in history.holds.iter().enumerate() {
        let earlier = history.holds[..index]
            .iter()
            .filter(|hold| hold.name == later.name && hold.terms.excludes(&later.terms));
        found.extend(earlier.filter_map(|earlier| {
            let (broken, at) = judge(scenario, history, earlier, later)?;
            let details = format!("{} and then {}", earlier.title(), later.title());
            Some(Violation {
                broken,
                at,
                details,
            })
        }));
    }
    let crowded = history
        .holds
        .iter()
        .filter(|it| is_one_too_many(scenario, history, it));
    found.extend(crowded.map(|hold| Violation {
        broken: Broken::TooManyPermits,
        at: hold.granted,
        details: hold.title(),
    }));
    let is_cut_short = |hold: &&Hold| {
        let end = hold.end.min(hold.given_up.unwrap_or(hold.end));
        hold.deleted.is_some_and(|at| at < end)
            && !scenario.clocks_jump()
            && !may_be_broken(history, hold)
    };
    found.extend(
        history
            .holds
            .iter()
            .filter(is_cut_short)
            .map(|hold| Violation {
                broken: Broken::ValidKeyDeleted,
                at: hold.end,
                details: hold.title(),
            }),
    );
    found
}

fn judge(
    scenario: &Scenario,
    history: &History,
    earlier: &Hold,
    later: &Hold,
) -> Option<(Broken, Micros)> {
    let excludes = |hold: &Hold| !scenario.clocks_jump() && !may_be_broken(history, hold);
    let is_exclusive = excludes(earlier) && excludes(later);
    let is_live = |hold: &Hold, end: Micros| later.granted < end.min(hold.given_up.unwrap_or(end));
    // A reply from a proxy that stood still can come after its lease, and after its successor's.
    let is_in_order =
        earlier.granted < later.asked || is_exclusive && is_live(later, later.first_end);
    let is_extended_after = |first: &Hold, second: &Hold| {
        let came_first =
            first.granted < second.asked || first.fence < second.fence && !scenario.loses_data();
        came_first && first.extended > Some(second.granted)
    };
    if is_exclusive && is_live(later, later.end) && is_live(earlier, earlier.first_end) {
        Some((Broken::TwoHolders, later.granted))
    } else if is_exclusive
        && (is_live(later, later.end) && is_live(earlier, earlier.end)
            || is_extended_after(earlier, later)
            || is_extended_after(later, earlier))
    {
        Some((Broken::ExtendSpansGrant, earlier.end.max(later.granted)))
    } else if earlier.fence == later.fence || is_in_order && earlier.fence > later.fence {
        Some((Broken::FallingFence, later.granted))
    } else {
        None
    }
}

fn is_one_too_many(scenario: &Scenario, history: &History, latest: &Hold) -> bool {
    let Kind::Permit(permits) = latest.terms.kind else {
        return false;
    };
    let mut parties: Vec<&Hold> = Vec::new();
    for hold in history
        .holds
        .iter()
        .take_while(|it| it.granted <= latest.granted)
    {
        if (hold.name, hold.terms.kind) == (latest.name, latest.terms.kind)
            && hold.is_valid_at(latest.granted)
            && !may_be_broken(history, hold)
            && !parties.iter().any(|it| it.terms.is_same_party(&hold.terms))
        {
            parties.push(hold);
        }
    }
    parties.len() > permits && !scenario.clocks_jump()
}

fn may_be_broken(history: &History, hold: &Hold) -> bool {
    let mut breaks = history.breaks.iter();
    breaks.any(|(name, sent, over)| {
        *name == hold.name
            && hold.asked <= *over
            && *sent < hold.end.min(hold.given_up.unwrap_or(hold.end))
    })
}
