//! Measures redlock-proxy beside its peers. `benches/run` builds and starts this.

mod alarm;
mod contest;
mod delay;
mod load;
mod meter;
mod report;
mod rig;
mod rows;
mod soak;

use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Parser, Subcommand};

use contest::Plan;

/// Measures redlock-proxy beside twemproxy, etcd and client-side Redlock, on loopback.
#[derive(Parser)]
#[command(
    bin_name = "benches/run",
    after_help = "`benches/run micro [FILTER]` runs the micro-benchmarks."
)]
struct Flags {
    #[command(subcommand)]
    command: Option<Command>,
    /// Measure this binary, and do not build one
    #[arg(long, value_name = "PATH", global = true)]
    proxy: Option<PathBuf>,
    /// Also measure this build, in the rows that have peers and in `frozen`: a binary's path, a
    /// commit, or `released` for the latest release
    #[arg(long, value_name = "PATH|COMMIT")]
    baseline: Option<PathBuf>,
    /// Leave out twemproxy, etcd and client-side Redlock
    #[arg(long)]
    no_peers: bool,
    /// Only these rows, with commas between them
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(rows::names()))]
    rows: Vec<String>,
    /// Turns for each contestant
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of a turn, from 0.1 to 30
    #[arg(long, default_value = "1", value_parser = turn_length)]
    seconds: Duration,
    /// Put the results in docs/performance.md and docs/performance.svg
    #[arg(long, conflicts_with_all = ["rows", "baseline", "no_peers"])]
    write: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run mixed work through reloads and faults, and fail unless memory and descriptors stay flat
    Soak {
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
        minutes: u32,
    },
}

fn turn_length(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!((0.1..=30.0).contains(&seconds), "give from 0.1 to 30");
    Ok(Duration::from_secs_f64(seconds))
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let root = package.parent().context("benches/ has no parent")?;
    let built = root.join("target/release/redlock-proxy");
    let proxy = flags.proxy.clone().unwrap_or(built);
    ensure!(proxy.is_file(), "no proxy binary at {}", proxy.display());
    match flags.command {
        Some(Command::Soak { minutes }) => soak::run(&proxy, Duration::from_mins(minutes.into())),
        None => compare(&flags, proxy, root),
    }
}

/// `name` is a binary, or what `scripts/build-commit` can build one from.
fn binary_of(name: &Path, root: &Path) -> Result<PathBuf> {
    if name.is_file() {
        return Ok(name.canonicalize()?);
    }
    let mut build = process::Command::new(root.join("scripts/build-commit"));
    let built = build.arg(name).arg("release").stderr(Stdio::inherit());
    let built = built.output()?;
    ensure!(
        built.status.success(),
        "--baseline {} is not a file, and could not be built as a commit",
        name.display()
    );
    Ok(String::from_utf8(built.stdout)?.trim_end().into())
}

fn compare(flags: &Flags, proxy: PathBuf, root: &Path) -> Result<()> {
    let baseline = flags.baseline.as_deref();
    let plan = Plan {
        proxy,
        baseline: baseline.map(|name| binary_of(name, root)).transpose()?,
        has_peers: !flags.no_peers,
        rounds: flags.rounds.into(),
        turn: flags.seconds,
    };
    let is_chosen = |name| flags.rows.is_empty() || flags.rows.iter().any(|row| row == name);
    let chosen: Vec<_> = rows::ALL.iter().filter(|row| is_chosen(row.name)).collect();
    let started = Instant::now();
    let (mut results, mut failed) = (Vec::new(), Vec::new());
    for (index, row) in chosen.iter().enumerate() {
        let seconds = started.elapsed().as_secs();
        eprintln!(
            "[{}/{}, {seconds} s] {}",
            index + 1,
            chosen.len(),
            row.title
        );
        match (row.measure)(&plan) {
            Ok(outcome) => {
                outcome
                    .checks
                    .iter()
                    .for_each(|check| eprintln!("  {check}"));
                results.push((*row, outcome));
            }
            Err(error) => {
                eprintln!("\n  failed: {error:#}");
                failed.push(row.name);
            }
        }
    }
    let write = flags.write && failed.is_empty();
    report::publish(&plan, &results, root, write)?;
    ensure!(
        failed.is_empty(),
        "these rows failed: {}",
        failed.join(", ")
    );
    Ok(())
}
