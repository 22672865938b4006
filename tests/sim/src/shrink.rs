//! Makes a failing scenario as small as it will go, and tells its story.

use std::fmt::Write;

use crate::executor::MS;
use crate::history::Broken;
use crate::run::Simulator;
use crate::scenario::{Clock, Scenario};

/// Enough to reach back past the LOCK of the holds that are to blame.
const LINES_SHOWN: usize = 90;

pub fn explain(
    simulator: &Simulator,
    scenario: &Scenario,
    broken: Broken,
    shows_all: bool,
) -> String {
    let fails = |scenario: &Scenario| {
        let violations = simulator.run(scenario).violations;
        violations
            .iter()
            .any(|violation| violation.broken == broken)
    };
    let mut smallest = scenario.clone();
    while let Some(smaller) = simpler(&smallest).into_iter().find(fails) {
        smallest = smaller;
    }
    let outcome = simulator.replay(&smallest);
    let violation = outcome.violations.iter().find(|it| it.broken == broken);
    let violation = violation.expect("a replay repeats its run");
    let mut lines = outcome.transcript;
    lines.retain(|(at, _)| *at <= violation.at);
    let skipped = if shows_all {
        0
    } else {
        lines.len().saturating_sub(LINES_SHOWN)
    };
    let mut text = format!("Seed {}, shrunk to {smallest:?}\n\n", scenario.seed);
    if skipped > 0 {
        let _ = writeln!(text, "({skipped} earlier lines; --all shows them)");
    }
    for (at, line) in &lines[skipped..] {
        let _ = writeln!(text, "{:9.3} ms  {line}", *at as f64 / MS as f64);
    }
    text + &format!("{broken:?}: {}\n", violation.details)
}

/// Each has one thing less.
fn simpler(scenario: &Scenario) -> Vec<Scenario> {
    let mut all = Vec::new();
    let mut with = |change: &dyn Fn(&mut Scenario)| {
        let mut changed = scenario.clone();
        change(&mut changed);
        all.extend((changed != *scenario).then_some(changed));
    };
    for index in 0..scenario.clients.len() {
        with(&|it| _ = it.clients.remove(index));
        with(&|it| it.clients[index].rounds /= 2);
        with(&|it| it.clients[index].rounds = it.clients[index].rounds.saturating_sub(1));
    }
    for index in 0..scenario.faults.len() {
        with(&|it| _ = it.faults.remove(index));
    }
    with(&|it| it.has_calm = false);
    with(&|it| it.window = None);
    with(&|it| it.late_chance = 0.0);
    with(&|it| it.slow_chance = 0.0);
    with(&|it| it.break_chance = 0.0);
    with(&|it| it.interrupt_chance = 0.0);
    with(&|it| it.has_aimed_faults = false);
    with(&|it| it.masters.fill(Clock::default()));
    with(&|it| {
        it.proxies
            .iter_mut()
            .for_each(|proxy| proxy.clock = Clock::default())
    });
    with(&|it| it.proxies.iter_mut().for_each(|proxy| proxy.threads = 1));
    all
}
