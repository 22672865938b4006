//! The long simulation, and the replay of one seed. `tests/sim/run` builds and starts this.

use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use clap::Parser;
use clap::builder::PossibleValuesParser;
use indicatif::{ProgressBar, ProgressStyle};
use simulator::mutations::{MUTATIONS, Mutation};
use simulator::run::Simulator;
use simulator::scenario::Scenario;
use simulator::search::search;
use simulator::shrink::explain;

/// Searches the lock protocol for broken promises, under virtual time.
#[derive(Parser)]
#[command(bin_name = "tests/sim/run")]
struct Flags {
    /// How many seeds to run
    #[arg(long, default_value_t = 200_000)]
    seeds: u64,
    /// The first of them; from 2000000000 on, clients lock through adopted keys
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// Run only this seed and print what happened; a failure is shrunk first
    #[arg(long, value_name = "SEED", conflicts_with_all = ["seeds", "first"])]
    replay: Option<u64>,
    /// Print all of a failure's transcript, and not only its end
    #[arg(long, requires = "replay")]
    all: bool,
    /// Take this rule out of the protocol, and stop at the first seed that shows the harm
    #[arg(long, value_name = "RULE", value_parser = PossibleValuesParser::new(MUTATIONS.iter().map(|it| it.name)))]
    without: Option<String>,
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    let mutation = MUTATIONS
        .iter()
        .find(|it| Some(it.name) == flags.without.as_deref());
    let is_sound = match flags.replay {
        Some(seed) => replay(seed, mutation, flags.all),
        None => run_many(&flags, mutation),
    };
    ExitCode::from(u8::from(!is_sound))
}

fn replay(seed: u64, mutation: Option<&Mutation>, shows_all: bool) -> bool {
    let (simulator, scenario) = (Simulator::new(mutation), Scenario::from_seed(seed));
    let outcome = simulator.replay(&scenario);
    for violation in &outcome.violations {
        println!(
            "{}",
            explain(&simulator, &scenario, violation.broken, shows_all)
        );
    }
    if outcome.violations.is_empty() {
        println!("{scenario:?}\n");
        for (at, line) in outcome.transcript {
            println!("{:9.3} ms  {line}", at as f64 / 1000.0);
        }
        println!("{} grants, and no violation", outcome.grants);
    }
    outcome.violations.is_empty()
}

/// These are shown as they are found, and the rest at the end.
const FAILURES_SHOWN: usize = 8;

fn run_many(flags: &Flags, mutation: Option<&Mutation>) -> bool {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} seeds, {msg}, {eta} left");
    let bar = ProgressBar::new(flags.seeds).with_style(style.expect("the template is valid"));
    let seeds = flags.first..flags.first.saturating_add(flags.seeds);
    let shown = AtomicUsize::new(0);
    let findings = search(seeds, mutation, |findings| {
        let failures: usize = findings.failures.values().map(Vec::len).sum();
        let state = format!("{} grants, {failures} violations", findings.grants);
        if failures <= FAILURES_SHOWN && shown.swap(failures, Relaxed) < failures {
            bar.suspend(|| eprintln!("Failures so far: {:?}", findings.failures));
        }
        if bar.is_hidden() && findings.seeds.is_multiple_of(10_000) {
            eprintln!("{} seeds, {state}", findings.seeds);
        }
        bar.set_message(state);
        bar.inc(1);
        mutation.is_none_or(|it| findings.seed_that_catches(it).is_none())
    });
    bar.finish_and_clear();
    println!(
        "{} seeds, {} of them with skewed clocks, and {} grants in {:.0?}",
        findings.seeds,
        findings.seeds_with_skewed_clocks,
        findings.grants,
        bar.elapsed()
    );
    println!("Rare branches: {:?}", findings.branches);
    for (broken, seeds) in &findings.failures {
        let some = &seeds[..seeds.len().min(8)];
        println!(
            "{broken:?} in {} seeds; --replay one of {some:?}",
            seeds.len()
        );
    }
    if findings.failures.is_empty() {
        println!("No violation");
    }
    findings.failures.is_empty()
}
