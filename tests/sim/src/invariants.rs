//! What must hold of the masters' data at every moment, for the promises to be kept.
//!
//! A client sees harm only if a rival happens to come just then. These checks see the opening itself.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::fleet::Fleet;
use crate::history::{Broken, Hold};
use crate::master::{Master, Stored};
use crate::scenario::Scenario;

/// With one list and no loss of data, the clients' own history shows enough.
pub fn are_at_risk(scenario: &Scenario) -> bool {
    let breaks_locks = scenario.clients.iter().any(|it| it.breaks_locks > 0.0);
    (scenario.loses_data() || scenario.changes_list()) && !scenario.clocks_jump() && !breaks_locks
}

pub async fn watch(fleet: Rc<Fleet>) {
    let world = &fleet.world;
    while world.has_faults.get() {
        world.executor.sleep(world.scenario.scale / 3).await;
        check(&fleet);
    }
}

/// `written` has each copy, and whether it was stale: no other master had it when it was written.
pub fn after_step(fleet: &Fleet, master: usize, step: &[u8], written: &mut Vec<(Stored, bool)>) {
    let (world, master) = (&fleet.world, &fleet.masters[master]);
    for (name, stored) in master.all_holds() {
        let (stored, value) = (&stored, &stored.0);
        let has_it = |other: &&Rc<Master>| other.value_of(name, value).is_some();
        let is_alone = fleet.masters.iter().filter(has_it).count() == 1;
        if step == b"write" && written.iter().all(|(earlier, _)| earlier != stored) {
            written.push((stored.clone(), is_alone));
        }
        let is_stale = written.contains(&(stored.clone(), true));
        let is_released = |hold: &Hold| {
            hold.is_released && hold.name == name && value.starts_with(hold.token.as_bytes())
        };
        if step == b"admit"
            && (is_stale || master.restored.borrow().contains(stored))
            && is_alone
            && world.history.borrow().holds.iter().any(is_released)
        {
            world.report(
                Broken::ReleasedLockLeft,
                format!("on {}, as it rejoins", master.name),
            );
        }
    }
    if step.starts_with(b"admit") || step == b"forget_list" {
        check(fleet);
    }
}

fn check(fleet: &Fleet) {
    let mut voters_by_list = BTreeMap::<_, Vec<&Master>>::new();
    for master in fleet.masters.iter().filter(|master| master.votes()) {
        // A rejoin also copies the record of a list that the master is not in.
        let is_served =
            |(list, is_in_use): &(String, bool)| *is_in_use && list.contains(master.name);
        for (list, _) in master.lists().into_iter().filter(is_served) {
            voters_by_list.entry(list).or_default().push(master);
        }
    }
    // Masters that were removed keep their record of it a little longer.
    voters_by_list.retain(|list, _| !fleet.world.dropped_lists.borrow().contains(list));
    for (list, voters) in &voters_by_list {
        for name in fleet.world.names.iter().copied() {
            if let Some((broken, hold)) = fault_of(fleet, name, voters, list.len() / 2 + 1) {
                fleet
                    .world
                    .report(broken, format!("{hold}, under the list {list}"));
            }
        }
    }
}

fn fault_of(
    fleet: &Fleet,
    name: usize,
    voters: &[&Master],
    quorum: usize,
) -> Option<(Broken, String)> {
    let (world, history) = (&fleet.world, fleet.world.history.borrow());
    let holds = || history.holds.iter().filter(|hold| hold.name == name);
    let stored: Vec<_> = voters.iter().map(|master| master.holds(name)).collect();
    let highest = holds().max_by_key(|it| it.fence)?;
    for hold in holds() {
        let state_in = |holds: &[Stored]| {
            let own = holds
                .iter()
                .find(|it| it.0.starts_with(hold.token.as_bytes()));
            own.map(|(value, _)| value[40])
        };
        let states = stored.iter().map(|holds| state_in(holds));
        if hold.is_valid_at(world.now()) {
            if voters.iter().any(|master| master.owes(hold)) {
                return Some((Broken::EarlyVote, hold.title()));
            } else if states.clone().filter(Option::is_none).count() >= quorum {
                return Some((Broken::LeaseUnprotected, hold.title()));
            }
        }
        let came_after = |it: &Hold| hold.granted < it.asked && it.terms.excludes(&hold.terms);
        if states.filter(|state| *state == Some(b'|')).count() >= quorum && holds().any(came_after)
        {
            return Some((Broken::OldLeaseHasQuorum, hold.title()));
        }
    }
    let too_low = voters.iter().filter(|it| it.mark(name) < highest.fence);
    (too_low.count() >= quorum && world.dropped_lists.borrow().is_empty())
        .then(|| (Broken::MarkLost, highest.title()))
}
