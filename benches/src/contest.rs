//! Gives contestants turns, one after another, and takes the medians.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::meter::Sample;

/// The labels of the product's own entries.
pub const PROXY: &str = "redlock-proxy";
pub const BASELINE: &str = "baseline";

const WARM_UP: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Plan {
    pub proxy: PathBuf,
    /// Another build of the proxy, to compare with.
    pub baseline: Option<PathBuf>,
    /// Whether twemproxy, etcd and client-side Redlock take part.
    pub has_peers: bool,
    pub rounds: usize,
    pub turn: Duration,
}

pub struct Contestant<'a> {
    label: String,
    turn: Box<dyn FnMut(Duration) -> Result<Sample> + 'a>,
}

impl<'a> Contestant<'a> {
    /// `turn` works for about the time that it is given.
    pub fn new(
        label: impl Into<String>,
        turn: impl FnMut(Duration) -> Result<Sample> + 'a,
    ) -> Self {
        Self {
            label: label.into(),
            turn: Box::new(turn),
        }
    }

    fn take_turn(&mut self, length: Duration) -> Result<Sample> {
        (self.turn)(length).with_context(|| self.label.clone())
    }
}

/// A contestant's medians.
#[derive(Clone)]
pub struct Entry {
    pub label: String,
    pub sample: Sample,
    /// The gap between its best and worst throughput, as a share of the median.
    pub spread: f64,
    /// One for each round.
    turns: Vec<Sample>,
}

impl Entry {
    /// The median of the ratios in each round. Those turns were taken one soon after the other, so
    /// a drift in the machine's speed cancels out.
    pub fn paired_ratio(&self, other: &Self, figure: fn(&Sample) -> f64) -> f64 {
        self.paired(other, |ours, theirs| figure(ours) / figure(theirs))
    }

    /// The median of what `compare` makes of the two turns in each round.
    pub fn paired(&self, other: &Self, compare: impl Fn(&Sample, &Sample) -> f64) -> f64 {
        let rounds = self.turns.iter().zip(&other.turns);
        median(rounds.map(|(ours, theirs)| compare(ours, theirs))).unwrap_or(f64::NAN)
    }
}

impl Plan {
    /// The label of each build, the measured one first, with a plan whose `proxy` is that build.
    pub fn builds(&self) -> Vec<(&'static str, Self)> {
        let baseline = self.baseline.clone().map(|proxy| Self {
            proxy,
            ..self.clone()
        });
        let mut builds = vec![(PROXY, self.clone())];
        builds.extend(baseline.map(|plan| (BASELINE, plan)));
        builds
    }

    pub fn contest<const N: usize>(&self, contestants: [Contestant; N]) -> Result<[Entry; N]> {
        let mut entries = self.open_contest(contestants.into())?.into_iter();
        Ok([(); N].map(|()| entries.next().expect("an entry for each contestant")))
    }

    /// As [`Plan::contest`], for any number of contestants.
    pub fn open_contest(&self, mut contestants: Vec<Contestant>) -> Result<Vec<Entry>> {
        eprint!("  warm-up");
        for contestant in &mut contestants {
            contestant.take_turn(WARM_UP)?;
        }
        let count = contestants.len();
        let mut samples = vec![Vec::new(); count];
        for round in 0..self.rounds {
            eprint!(", round {}", round + 1);
            // A different one goes first each time, so that a drift in speed favours nobody.
            for index in (0..count).map(|place| (place + round) % count) {
                samples[index].push(contestants[index].take_turn(self.turn)?);
            }
        }
        eprintln!();
        let entries = contestants.into_iter().zip(samples);
        Ok(entries
            .map(|(c, turns)| summarize(c.label, &turns))
            .collect())
    }
}

fn summarize(label: String, turns: &[Sample]) -> Entry {
    let optional = |figure: fn(&Sample) -> Option<f64>| median(turns.iter().filter_map(figure));
    let of = |figure: fn(&Sample) -> f64| median(turns.iter().map(figure)).unwrap_or(f64::NAN);
    let sample = Sample {
        rate: of(|turn| turn.rate),
        p50: of(|turn| turn.p50),
        p95: of(|turn| turn.p95),
        p99: of(|turn| turn.p99),
        worst: turns.iter().map(|turn| turn.worst).fold(0.0, f64::max),
        proxy_cpu: of(|turn| turn.proxy_cpu),
        server_cpu: of(|turn| turn.server_cpu),
        peak_bytes: turns.iter().map(|turn| turn.peak_bytes).fold(0.0, f64::max),
        fairness: optional(|turn| turn.fairness),
        commands: optional(|turn| turn.commands),
    };
    let rates = || turns.iter().map(|turn| turn.rate);
    let gap = rates().fold(0.0, f64::max) - rates().fold(f64::INFINITY, f64::min);
    Entry {
        label,
        spread: gap / sample.rate,
        sample,
        turns: turns.to_vec(),
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}
