//! Locks, beside client-side Redlock on the same masters, and etcd.

use anyhow::Result;
use testbed::{Proxy, Redis};

use super::{Check, Outcome, beside_baseline};
use crate::contest::{BASELINE, Contestant, Entry, Plan};
use crate::load::callers::{FanOut, ProxyLocker, Redlocker};
use crate::load::handoff::{ProxyContender, Turn};
use crate::load::libraries::{EtcdClients, EtcdContender, Rslock};
use crate::load::swarm::{Caller, Swarm};
use crate::meter::Meter;
use crate::rig::{Etcd, Masters};

pub const MANY: usize = 64;
const CONTENDERS: usize = 16;

pub fn many_clients(plan: &Plan) -> Result<Outcome> {
    cycles(plan, MANY, |ours, [best_case, _, rslock, etcd]| {
        vec![
            throughput(ours, best_case).at_least(3.0),
            throughput(ours, rslock),
            throughput(ours, etcd).at_least(8.0),
        ]
    })
}

pub fn one_client(plan: &Plan) -> Result<Outcome> {
    cycles(plan, 1, |ours, [best_case, in_turn, ..]| {
        vec![
            throughput(ours, best_case).at_least(0.6),
            throughput(ours, in_turn).at_least(2.0),
        ]
    })
}

pub fn frozen(plan: &Plan) -> Result<Outcome> {
    let (healthy, hurt) = (Masters::start(), Masters::start());
    let (healthy_proxy, hurt_proxy) = (healthy.proxy(plan), hurt.proxy(plan));
    let hurt_meter = || Meter::masters(&hurt.0[1..]);
    let mut contestants = vec![
        locking("one client, healthy", healthy.meter(), &healthy_proxy, 1)?,
        locking("one client, frozen", hurt_meter(), &hurt_proxy, 1)?,
        locking("64 clients, healthy", healthy.meter(), &healthy_proxy, MANY)?,
        locking("64 clients, frozen", hurt_meter(), &hurt_proxy, MANY)?,
    ];
    let baseline = plan.builds().pop().filter(|(label, _)| *label == BASELINE);
    let baseline = baseline.map(|(_, build)| on_own_masters(&build));
    if let Some((proxy, masters)) = &baseline {
        let meter = || Meter::masters(&masters.0[1..]);
        contestants.extend([
            locking("baseline, one client, frozen", meter(), proxy, 1)?,
            locking("baseline, 64 clients, frozen", meter(), proxy, MANY)?,
        ]);
        masters.0[0].freeze();
    }
    hurt.0[0].freeze();
    let entries = plan.open_contest(contestants)?;
    let [one, one_frozen, many, many_frozen] = [0, 1, 2, 3].map(|at| entries[at].sample.p99);
    let mut checks = vec![
        Check::ratio("p99 / healthy, one client", one_frozen, one).at_most(1.5),
        Check::ratio("p99 / healthy, 64 clients", many_frozen, many).at_most(1.5),
    ];
    if let [_, one, _, many, baseline_one, baseline_many] = &entries[..] {
        checks.extend(beside_baseline(", one client", one, baseline_one));
        checks.extend(beside_baseline(", 64 clients", many, baseline_many));
    }
    Ok(Outcome { entries, checks })
}

pub fn handoffs(plan: &Plan) -> Result<Outcome> {
    let builds = plan.builds();
    let masters: Vec<Masters> = builds.iter().map(|_| Masters::start()).collect();
    let etcd = plan.has_peers.then(Etcd::start).transpose()?;
    let mut contestants: Vec<Contestant> = (builds.iter().zip(&masters))
        .map(|((label, build), masters)| contending(label, build, masters, CONTENDERS))
        .collect();
    contestants.extend(etcd.as_ref().map(contending_on_etcd).transpose()?);
    let mut entries = plan.open_contest(contestants)?;
    let mut outcome = Outcome::of_builds(plan, &mut entries);
    let (ours, theirs) = (&outcome.entries[0], entries.pop());
    let fairness =
        |what, entry: &Entry| Check::new(what, entry.sample.fairness.unwrap_or(f64::NAN), 3, "");
    let worst = |what, entry: &Entry| Check::new(what, entry.sample.worst * 1e3, 0, " ms");
    let checks = [
        (theirs.as_ref()).map(|theirs| throughput(ours, theirs).at_least(3.0)),
        Some(fairness("Jain's fairness index", ours).at_least(0.99)),
        (theirs.as_ref()).map(|theirs| fairness("the same for etcd", theirs)),
        Some(worst("worst wait", ours)),
        (theirs.as_ref()).map(|theirs| worst("the same for etcd", theirs)),
    ];
    outcome.checks.extend(checks.into_iter().flatten());
    outcome.entries.extend(theirs);
    Ok(outcome)
}

fn contending_on_etcd(etcd: &Etcd) -> Result<Contestant<'static>> {
    let (leader, meter) = (etcd.leader(), etcd.meter());
    let contenders = (0..CONTENDERS).map(|_| EtcdContender::connect(&leader));
    let mut contenders = contenders.collect::<Result<Vec<_>>>()?;
    Ok(Contestant::new("etcd", move |length| {
        let turn = Turn {
            meter: meter.clone(),
            commands: None,
        };
        turn.run(&mut contenders, length)
    }))
}

fn throughput(ours: &Entry, theirs: &Entry) -> Check {
    let what = format!("throughput / {}", theirs.label);
    Check::ratio(what, ours.sample.rate, theirs.sample.rate)
}

/// Each build has masters of its own, so that none pays for what another has stored.
fn on_own_masters(build: &Plan) -> (Proxy, Masters) {
    let masters = Masters::start();
    (masters.proxy(build), masters)
}

/// Uncontended cycles. `judge` compares the proxy with the peers, if they take part.
fn cycles(
    plan: &Plan,
    clients: usize,
    judge: impl Fn(&Entry, &[Entry; 4]) -> Vec<Check>,
) -> Result<Outcome> {
    let start = |(label, build)| (label, on_own_masters(&build));
    let builds: Vec<_> = plan.builds().into_iter().map(start).collect();
    let (_, (_, masters)) = &builds[0];
    let etcd = plan.has_peers.then(Etcd::start).transpose()?;
    let mut contestants = Vec::new();
    for (label, (proxy, masters)) in &builds {
        contestants.push(locking(label, masters.meter(), proxy, clients)?);
    }
    if let Some(etcd) = &etcd {
        contestants.extend(cycling_peers(masters, etcd, clients)?);
    }
    let mut entries = plan.open_contest(contestants)?;
    let mut outcome = Outcome::of_builds(plan, &mut entries);
    if let Some(peers) = entries.first_chunk() {
        Rslock::check_released(&masters.0)?;
        outcome.checks.extend(judge(&outcome.entries[0], peers));
    }
    outcome.entries.extend(entries);
    Ok(outcome)
}

/// The best case, masters in turn, rslock and etcd.
fn cycling_peers<'a>(
    masters: &'a Masters,
    etcd: &'a Etcd,
    clients: usize,
) -> Result<[Contestant<'a>; 4]> {
    let addrs: Vec<String> = masters.0.iter().map(Redis::addr).collect();
    let script = Redlocker::load_script(&masters.0);
    let direct = |label, fan_out| {
        let swarm = Swarm::connect(&addrs, clients, || Redlocker::new(fan_out, &script))?;
        anyhow::Ok(swarming(label, masters.meter(), swarm))
    };
    let mut rslock = Rslock::new(&masters.0, clients)?;
    let mut etcd_clients = EtcdClients::connect(&etcd.leader(), clients)?;
    Ok([
        direct("best-case client", FanOut::Parallel)?,
        direct("in-turn client", FanOut::InTurn)?,
        Contestant::new("rslock", move |length| {
            masters.meter().measure(|| rslock.run(length))
        }),
        Contestant::new("etcd", move |length| {
            etcd.meter().measure(|| etcd_clients.run(length))
        }),
    ])
}

pub fn swarming<'a>(
    label: &str,
    meter: Meter,
    mut swarm: Swarm<impl Caller + 'a>,
) -> Contestant<'a> {
    Contestant::new(label, move |length| meter.measure(|| swarm.run(length)))
}

/// Clients that lock and unlock through a proxy.
pub fn locking(
    label: &str,
    masters: Meter,
    proxy: &Proxy,
    clients: usize,
) -> Result<Contestant<'static>> {
    let swarm = Swarm::connect(&[proxy.addr()], clients, ProxyLocker::new)?;
    Ok(swarming(label, masters.behind(proxy), swarm))
}

/// Clients that wait for one lock through two proxies.
pub fn contending<'a>(
    label: &str,
    plan: &Plan,
    masters: &'a Masters,
    count: usize,
) -> Contestant<'a> {
    let proxies = [masters.proxy(plan), masters.proxy(plan)];
    let mut contenders = ProxyContender::spread(&proxies, count);
    Contestant::new(label, move |length| {
        let turn = Turn {
            meter: proxies.iter().fold(masters.meter(), Meter::behind),
            commands: Some(&|| masters.commands()),
        };
        turn.run(&mut contenders, length)
    })
}
