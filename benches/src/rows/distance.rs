//! Locks on masters that are far away, in round trips as a PING measures them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redis::io::tcp::TcpSettings;
use testbed::{Client, Port, Proxy, locks};

use super::locks::{CONTENDERS, contending_on_etcd, contending_through};
use super::{Check, Outcome};
use crate::contest::{Contestant, Entry, Plan};
use crate::delay::Delays;
use crate::load::callers::{FanOut, ProxyLocker, QUORUM, Redlocker};
use crate::load::handoff::handoff_time;
use crate::load::libraries::{EtcdClients, Rslock};
use crate::load::swarm::Swarm;
use crate::meter::{Latencies, Meter, Sample};
use crate::rig::{Etcd, MASTERS, Masters, start_voting};

const CLIENTS: usize = 16;
const PINGING: Duration = Duration::from_millis(300);
/// About 200 LOCKs, or 60 hand-offs, at 30 ms.
const SHORTEST_LOCK_TURN: Duration = Duration::from_secs(1);
const SHORTEST_HANDOFF_TURN: Duration = Duration::from_secs(2);
/// For the contenders to get in line, in round trips.
const SETTLING: u32 = 20;

/// The round trip to each master in milliseconds, the nearest first.
#[derive(Clone, Copy)]
struct Distances([u64; MASTERS]);

const NEAR: Distances = Distances([1; MASTERS]);
const FAR: Distances = Distances([30; MASTERS]);
const SPREAD: Distances = Distances([1, 1, 30, 30, 80]);

impl Distances {
    /// To the master that completes the nearest quorum.
    fn round_trip(self) -> Duration {
        Duration::from_millis(self.0[QUORUM - 1])
    }
}

pub fn near(plan: &Plan) -> Result<Outcome> {
    lock_latency(plan, NEAR, 1, |figures| figures)
}

pub fn far(plan: &Plan) -> Result<Outcome> {
    lock_latency(plan, FAR, 1, |[p50, p95]| {
        [p50.at_most(1.15), p95.at_most(1.3)]
    })
}

pub fn spread(plan: &Plan) -> Result<Outcome> {
    lock_latency(plan, SPREAD, 2, |[p50, p95]| [p50.at_most(1.15), p95])
}

pub fn handoffs(plan: &Plan) -> Result<Outcome> {
    let builds = plan.builds();
    let settling = FAR.round_trip() * SETTLING;
    let mut cases = Vec::new();
    for (label, build) in &builds {
        for (case, proxies) in [("one proxy", 1), ("two proxies", 2)] {
            let site = Site::start(build, FAR, proxies)?;
            cases.push((format!("{label}, {case}"), site));
        }
    }
    let etcd = (plan.has_peers.then(|| FarEtcd::start(FAR))).transpose()?;
    let mut contestants: Vec<Contestant> = (cases.iter())
        .map(|(label, s)| {
            contending_through(label, &s.proxies[..], &s.masters, CONTENDERS, settling)
        })
        .collect();
    if let Some(far) = &etcd {
        contestants.push(contending_on_etcd(&far.etcd, &far.addr(), settling)?);
    }
    let (entries, ping) = contest(plan, SHORTEST_HANDOFF_TURN, contestants, &cases[0].1)?;
    let check = |(index, entry): (usize, &Entry)| {
        let what = format!("round trips a hand-off, {}", entry.label);
        let round_trips = entry.paired(&ping, |turn, ping| handoff_time(turn) / ping.p50);
        let check = Check::new(what, round_trips, 2, "");
        // The first two are the measured build's.
        if index < 2 { check.at_most(1.3) } else { check }
    };
    let checks = entries.iter().enumerate().map(check).collect();
    Ok(with_round_trip(Outcome { entries, checks }, ping))
}

/// `judge` puts targets on the proxy's p50 and p95.
fn lock_latency(
    plan: &Plan,
    distances: Distances,
    proxies: usize,
    judge: fn([Check; 2]) -> [Check; 2],
) -> Result<Outcome> {
    let pause = distances.round_trip();
    let start = |(label, build)| Ok((label, Site::start(&build, distances, proxies)?));
    let builds: Vec<_> = (plan.builds().into_iter().map(start)).collect::<Result<_>>()?;
    let (_, first) = &builds[0];
    let etcd = (plan.has_peers.then(|| FarEtcd::start(distances))).transpose()?;
    let mut contestants = Vec::new();
    for (label, site) in &builds {
        let addrs: Vec<String> = site.proxies.iter().map(Proxy::addr).collect();
        let mut swarm = Swarm::split(&addrs, CLIENTS, ProxyLocker::new)?;
        let meter = (site.proxies.iter()).fold(site.masters.meter(), Meter::behind);
        contestants.push(Contestant::new(*label, move |length| {
            meter.measure(|| swarm.time_locks(length, pause))
        }));
    }
    if let Some(etcd) = &etcd {
        contestants.extend(peers(first, etcd, pause)?);
    }
    let (entries, ping) = contest(plan, SHORTEST_LOCK_TURN, contestants, first)?;
    let figures = |entry: &Entry| {
        let check = |name, figure: fn(&Sample) -> f64| {
            let round_trips = entry.paired(&ping, |turn, ping| figure(turn) / ping.p50);
            let what = format!("round trips at {name}, {}", entry.label);
            Check::new(what, round_trips, 2, "")
        };
        [check("p50", |turn| turn.p50), check("p95", |turn| turn.p95)]
    };
    let mut checks = Vec::from(judge(figures(&entries[0])));
    checks.extend(entries[1..].iter().flat_map(figures));
    let mut peers = entries;
    let mut outcome = Outcome::of_builds(plan, &mut peers);
    outcome.checks.splice(..0, checks);
    outcome.entries.extend(peers);
    Ok(with_round_trip(outcome, ping))
}

fn peers<'a>(site: &'a Site, far: &'a FarEtcd, pause: Duration) -> Result<[Contestant<'a>; 3]> {
    let addrs: Vec<String> = site.delays.ports.iter().map(Port::addr).collect();
    let script = Redlocker::load_script(&site.masters.0);
    let redlocker = || Redlocker::new(FanOut::Parallel, &script);
    let mut best_case = Swarm::connect(&addrs, CLIENTS, redlocker)?;
    // By default it leaves Nagle's algorithm on, and so waits for the request that is in flight.
    let no_delay = TcpSettings::default().set_nodelay(true);
    let mut rslock = Rslock::new(&addrs, CLIENTS, &no_delay)?;
    let mut etcd = EtcdClients::connect(&far.addr(), CLIENTS)?;
    Ok([
        Contestant::new("best-case client", move |length| {
            (site.masters.meter()).measure(|| best_case.time_locks(length, pause))
        }),
        Contestant::new("rslock", move |length| {
            let sample = (site.masters.meter()).measure(|| rslock.time_locks(length, pause))?;
            Rslock::check_released(&site.masters.0)?;
            Ok(sample)
        }),
        Contestant::new("etcd", move |length| {
            far.etcd.meter().measure(|| etcd.time_locks(length, pause))
        }),
    ])
}

/// Gives the contestants' entries, and that of a PING which took a turn in each round.
fn contest<'a>(
    plan: &Plan,
    shortest_turn: Duration,
    mut contestants: Vec<Contestant<'a>>,
    site: &'a Site,
) -> Result<(Vec<Entry>, Entry)> {
    let plan = Plan {
        turn: plan.turn.max(shortest_turn),
        ..plan.clone()
    };
    contestants.insert(0, site.pinging());
    let mut entries = plan.open_contest(contestants)?;
    let ping = entries.remove(0);
    Ok((entries, ping))
}

fn with_round_trip(mut outcome: Outcome, ping: Entry) -> Outcome {
    let round_trip = Check::new("a PING's round trip", ping.sample.p50 * 1e3, 2, " ms");
    outcome.checks.push(round_trip);
    outcome.entries.push(ping);
    outcome
}

/// Proxies with default settings, and their masters behind delays.
struct Site {
    proxies: Vec<Proxy>,
    delays: Delays,
    masters: Masters,
}

impl Site {
    fn start(build: &Plan, distances: Distances, proxies: usize) -> Result<Self> {
        let masters = Masters::start();
        let addrs = masters.0.iter().map(|master| master.addr());
        let delays = Delays::start(addrs.zip(distances.0.map(Duration::from_millis)))?;
        let proxy = |_| start_voting(Proxy::builder(&build.proxy).pool(locks(&delays.ports, &[])));
        Ok(Self {
            proxies: (0..proxies).map(proxy).collect(),
            delays,
            masters,
        })
    }

    /// One client of the master that completes the nearest quorum.
    fn pinging(&self) -> Contestant<'static> {
        let mut client = Client::connect(&self.delays.ports[QUORUM - 1]);
        let meter = Meter::masters(&self.masters.0[QUORUM - 1..QUORUM]);
        Contestant::new("PING", move |_| {
            meter.measure(|| {
                let (mut latencies, started) = (Latencies::new(), Instant::now());
                while started.elapsed() < PINGING {
                    let sent = Instant::now();
                    let reply = client.try_call("PING")?;
                    latencies.record(sent.elapsed());
                    ensure!(reply == "PONG", "PING got {reply:?}");
                }
                Ok(latencies.into_work(started.elapsed()))
            })
        })
    }
}

/// Its leader is as far away as the nearest quorum of masters. Its nodes have no delay between
/// them, which favours it.
struct FarEtcd {
    delays: Delays,
    etcd: Etcd,
}

impl FarEtcd {
    fn start(distances: Distances) -> Result<Self> {
        let etcd = Etcd::start()?;
        let delays = Delays::start([(etcd.leader(), distances.round_trip())])?;
        Ok(Self { delays, etcd })
    }

    fn addr(&self) -> String {
        self.delays.ports[0].addr()
    }
}
