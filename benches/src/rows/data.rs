//! Data commands, beside twemproxy on the same shards.

use anyhow::Result;
use testbed::Proxy;

use super::{Check, Outcome};
use crate::contest::{Contestant, Plan};
use crate::load::redis_benchmark::RedisBenchmark;
use crate::rig::Shards;

const KIB: usize = 1024;
const DEFAULT_MBUF: usize = 16 * KIB;

pub struct Traffic<'a> {
    pub keys: usize,
    pub value_bytes: usize,
    /// For `redis-benchmark`, besides the two above.
    arguments: &'a str,
    /// The values of twemproxy's `-m` to try. The fastest counts.
    mbufs: &'a [usize],
    /// Targets, as multiples of twemproxy's figures.
    least_throughput: f64,
    most_cpu: Option<f64>,
}

pub const SMALL: Traffic = Traffic {
    keys: 100_000,
    value_bytes: 3,
    arguments: "-c 50 -t set,get",
    mbufs: &[DEFAULT_MBUF],
    least_throughput: 1.0,
    most_cpu: None,
};

pub const PIPELINED: Traffic = Traffic {
    arguments: "-c 50 -P 16 -t set,get",
    least_throughput: 2.5,
    ..SMALL
};

pub fn plain(plan: &Plan) -> Result<Outcome> {
    let traffic = Traffic {
        least_throughput: 1.2,
        most_cpu: Some(0.65),
        ..SMALL
    };
    traffic.compare(plan)
}

pub fn pipelined(plan: &Plan) -> Result<Outcome> {
    PIPELINED.compare(plan)
}

pub fn mget(plan: &Plan) -> Result<Outcome> {
    let traffic = Traffic {
        arguments: &format!("-c 50 MGET{}", " key:__rand_int__".repeat(100)),
        least_throughput: 1.5,
        ..SMALL
    };
    traffic.compare(plan)
}

pub fn medium_values(plan: &Plan) -> Result<Outcome> {
    let traffic = Traffic {
        keys: 2000,
        value_bytes: 16 * KIB,
        mbufs: &[DEFAULT_MBUF, 64 * KIB],
        ..SMALL
    };
    traffic.compare(plan)
}

pub fn large_values(plan: &Plan) -> Result<Outcome> {
    let traffic = Traffic {
        keys: 100,
        value_bytes: KIB * KIB,
        arguments: "-c 10 -t set,get",
        mbufs: &[64 * KIB, 512 * KIB],
        ..SMALL
    };
    traffic.compare(plan)
}

pub fn single_client(plan: &Plan) -> Result<Outcome> {
    let traffic = Traffic {
        arguments: "-c 1 -t set,get",
        ..SMALL
    };
    traffic.compare(plan)
}

impl Traffic<'_> {
    pub fn arguments(&self) -> String {
        format!(
            "-r {} -d {} {}",
            self.keys, self.value_bytes, self.arguments
        )
    }

    fn compare(&self, plan: &Plan) -> Result<Outcome> {
        let shards = Shards::start();
        // Through a proxy of its own, so that it is no part of a contestant's peak memory.
        shards.fill(&shards.proxy(plan).start(), self.keys, self.value_bytes)?;
        let start = |(label, build): (&str, Plan)| (label.to_owned(), shards.proxy(&build).start());
        let mut proxies: Vec<_> = plan.builds().into_iter().map(start).collect();
        for &mbuf in self.mbufs.iter().filter(|_| plan.has_peers) {
            let label = match mbuf {
                DEFAULT_MBUF => "twemproxy".to_owned(),
                _ => format!("twemproxy -m {mbuf}"),
            };
            proxies.push((label, shards.twemproxy(mbuf)));
        }
        let contestants = proxies
            .iter()
            .map(|(label, proxy)| benchmarked(label, &shards, proxy, &self.arguments()));
        let mut entries = plan.open_contest(contestants.collect::<Result<_>>()?)?;
        let mut outcome = Outcome::of_builds(plan, &mut entries);
        let peers = entries.into_iter();
        if let Some(theirs) = peers.max_by(|a, b| a.sample.rate.total_cmp(&b.sample.rate)) {
            let ratio = |what, figure| Check::paired(what, &outcome.entries[0], &theirs, figure);
            let throughput = ratio("throughput / twemproxy's", |turn| turn.rate);
            let cpu = ratio("CPU / twemproxy's", |turn| turn.proxy_cpu);
            let checks = &mut outcome.checks;
            checks.push(throughput.at_least(self.least_throughput));
            checks.extend(self.most_cpu.map(|bound| cpu.at_most(bound)));
            outcome.entries.push(theirs);
        }
        Ok(outcome)
    }
}

/// A proxy under `redis-benchmark` with these arguments.
pub fn benchmarked(
    label: &str,
    shards: &Shards,
    proxy: &Proxy,
    arguments: &str,
) -> Result<Contestant<'static>> {
    let meter = shards.meter(proxy);
    let mut load = RedisBenchmark::calibrated(proxy.port(), arguments)?;
    Ok(Contestant::new(label, move |length| {
        meter.measure(|| load.run(length))
    }))
}
