//! The short simulation, and the proof that it can fail.

use std::collections::BTreeSet;

use redlock_proxy::lock::simulation::Branch;
use simulator::mutations::{Change, MUTATIONS};
use simulator::run::Simulator;
use simulator::scenario::{FIRST_ADOPTED_SEED, SEEDS_WITH_TERMS, Scenario};
use simulator::search::search;
use simulator::shrink::explain;

const SEEDS: u64 = 4000;
/// Enough for the rarest mutation, whenever a change has made its first seed useless.
const SEEDS_FOR_A_MUTATION: u64 = 60_000;

#[test]
fn no_seed_breaks_a_promise_and_every_rare_branch_is_reached() {
    let mut branches = BTreeSet::new();
    let some = |first| first..first + SEEDS / 4;
    for seeds in [
        0..SEEDS,
        some(SEEDS_WITH_TERMS.start),
        some(FIRST_ADOPTED_SEED),
    ] {
        let findings = search(seeds, None, |findings| findings.failures.is_empty());
        if let Some((broken, seeds)) = findings.failures.first_key_value() {
            let scenario = Scenario::from_seed(seeds[0]);
            panic!(
                "{}",
                explain(&Simulator::new(None), &scenario, *broken, false)
            );
        }
        branches.extend(findings.branches.into_keys());
    }
    assert_eq!(branches.len(), Branch::COUNT, "{branches:?}");
}

/// A reload lowered `max_ttl` in the middle of an adopted acquire, which was granted for less.
#[test]
fn an_adopted_ttl_is_not_cut_by_a_reload() {
    let outcome = Simulator::new(None).run(&Scenario::from_seed(2_000_001_370));
    assert_eq!(outcome.violations, []);
}

/// One seed has masters that are in no list, and the other two reloads during one pause.
#[test]
fn the_simulator_does_not_blame_the_proxy_for_its_own_set_up() {
    for seed in [2_000_015_051, 1_000_025_979] {
        let outcome = Simulator::new(None).run(&Scenario::from_seed(seed));
        assert_eq!(outcome.violations, [], "{seed}");
    }
}

#[test]
fn every_mutation_is_caught() {
    for mutation in MUTATIONS {
        let seeds = mutation.first_seed..mutation.first_seed + SEEDS_FOR_A_MUTATION;
        let findings = search(seeds, Some(mutation), |it| {
            it.seed_that_catches(mutation).is_none()
        });
        let seed = findings.seed_that_catches(mutation);
        let seed = seed.unwrap_or_else(|| panic!("nothing breaks without {}", mutation.name));
        println!("{} is caught by seed {seed}", mutation.name);
        let unmutated = Simulator::new(None).run(&Scenario::from_seed(seed));
        assert_eq!(unmutated.violations, []);
    }
}

#[test]
fn every_mutation_has_its_rule_in_the_scripts_and_in_the_docs() {
    let scripts = concat!(
        include_str!("../../../src/lock/wire/batch.lua"),
        include_str!("../../../src/lock/wire/holds.lua"),
        include_str!("../../../src/lock/wire/probe.lua"),
        include_str!("../../../src/lock/wire/sharing.lua"),
        include_str!("../../../src/lock/wire/repair.lua"),
    );
    let page = include_str!("../../../docs/lock-internals.md");
    let rows: Vec<_> = (page
        .lines()
        .skip_while(|line| !line.starts_with("| Mutation")))
    .take_while(|line| line.starts_with('|'))
    .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
    .collect();
    assert_eq!(rows, MUTATIONS.iter().map(|it| it.name).collect::<Vec<_>>());
    for mutation in MUTATIONS {
        if let Change::Lua(rule, _) | Change::Both(_, rule, _) = mutation.change {
            assert_eq!(scripts.matches(rule).count(), 1, "{}", mutation.name);
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    let others = SEEDS_WITH_TERMS
        .take(20)
        .chain((FIRST_ADOPTED_SEED..).take(20));
    for seed in (0..40).chain(others) {
        let replay = || Simulator::new(None).replay(&Scenario::from_seed(seed));
        assert!(replay() == replay(), "seed {seed}");
    }
}

#[test]
fn a_failure_is_shrunk_to_a_transcript() {
    let mutation = &MUTATIONS[0];
    let findings = search(0..SEEDS, Some(mutation), |it| it.failures.is_empty());
    let (broken, seeds) = findings.failures.first_key_value().unwrap();
    let scenario = Scenario::from_seed(seeds[0]);
    let story = explain(&Simulator::new(Some(mutation)), &scenario, *broken, false);
    assert!(
        story.contains("gets for LOCK") && story.lines().count() < 100,
        "{story}"
    );
    assert!(
        !story.contains(&format!("{scenario:?}")),
        "it was not shrunk"
    );
}
