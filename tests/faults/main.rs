//! Real proxies and masters under a seeded schedule of faults, and a checker for what clients saw.

mod caller;
mod checker;
mod harness;
mod history;
mod litter;
mod proofs;
mod rig;
mod schedule;
mod tally;
mod workload;

use std::env;
use std::str::FromStr;

use harness::Plan;
use rig::Guard;
use schedule::Scenario;

const SHORT: Plan = Plan {
    seed: 1,
    grants: 1_000,
    faults: 30,
    clients: 16,
    locks: 32,
    groups: 1,
    guard: Guard::Auto,
    scenario: Scenario::Mixed,
};

/// `tests/faults/run` turns this test into the long run.
#[test]
fn locks_keep_their_promises_under_faults() {
    harness::run(&Plan {
        seed: setting("FAULTS_SEED", SHORT.seed),
        grants: setting("FAULTS_GRANTS", SHORT.grants),
        faults: setting("FAULTS_FAULTS", SHORT.faults),
        clients: setting("FAULTS_CLIENTS", SHORT.clients),
        locks: setting("FAULTS_LOCKS", SHORT.locks),
        groups: setting("FAULTS_GROUPS", SHORT.groups),
        guard: setting("FAULTS_GUARD", SHORT.guard),
        scenario: setting("FAULTS_SCENARIO", SHORT.scenario),
    });
}

#[test]
fn two_groups_keep_them_under_the_strict_guard() {
    harness::run(&Plan {
        seed: 2,
        groups: 2,
        guard: Guard::Strict,
        ..SHORT
    });
}

#[test]
fn long_leases_outlive_rejoins_that_are_disturbed() {
    harness::run(&Plan {
        seed: 3,
        scenario: Scenario::Rejoin,
        ..SHORT
    });
}

#[test]
fn the_list_of_masters_changes_under_faults() {
    harness::run(&Plan {
        seed: 4,
        scenario: Scenario::Changes,
        ..SHORT
    });
}

#[test]
fn nothing_is_left_of_finished_and_refused_locks() {
    litter::run(
        setting("FAULTS_SEED", SHORT.seed),
        setting("FAULTS_LITTER", 2),
    );
}

fn setting<T: FromStr>(name: &str, default: T) -> T {
    env::var(name).map_or(default, |text| {
        let value = text.parse().ok();
        value.unwrap_or_else(|| panic!("{name} cannot be {text:?}: see tests/faults/run --help"))
    })
}
