//! Runs a range of seeds on every core.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use redlock_proxy::lock::simulation::{self, Branch};

use crate::history::Broken;
use crate::mutations::Mutation;
use crate::run::Simulator;
use crate::scenario::Scenario;

#[derive(Debug, Default)]
pub struct Findings {
    pub seeds: u64,
    pub grants: u64,
    pub seeds_with_skewed_clocks: u64,
    /// The seeds that show each kind of violation.
    pub failures: BTreeMap<Broken, Vec<u64>>,
    pub branches: BTreeMap<Branch, u64>,
}

impl Findings {
    pub fn seed_that_catches(&self, mutation: &Mutation) -> Option<u64> {
        let failures = mutation
            .breaks
            .iter()
            .filter_map(|broken| self.failures.get(broken));
        failures.flatten().min().copied()
    }
}

/// `goes_on` is shown the findings after each seed.
pub fn search(
    seeds: Range<u64>,
    mutation: Option<&Mutation>,
    goes_on: impl Fn(&Findings) -> bool + Sync,
) -> Findings {
    let (next, is_over) = (AtomicU64::new(seeds.start), AtomicBool::new(false));
    let findings = Mutex::new(Findings::default());
    let work = || {
        let simulator = Simulator::new(mutation);
        while !is_over.load(Relaxed) {
            let seed = next.fetch_add(1, Relaxed);
            if seed >= seeds.end {
                return;
            }
            let scenario = Scenario::from_seed(seed);
            if mutation.is_some_and(|it| !(it.is_needed_in)(&scenario)) {
                continue;
            }
            let outcome = simulator.run(&scenario);
            let mut findings = findings.lock().unwrap();
            findings.seeds += 1;
            findings.grants += outcome.grants as u64;
            findings.seeds_with_skewed_clocks += u64::from(scenario.has_skewed_clocks());
            for violation in outcome.violations {
                findings
                    .failures
                    .entry(violation.broken)
                    .or_default()
                    .push(seed);
            }
            for (branch, count) in simulation::take_counts() {
                *findings.branches.entry(branch).or_default() += count;
            }
            is_over.fetch_or(!goes_on(&findings), Relaxed);
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
    findings.into_inner().unwrap()
}
