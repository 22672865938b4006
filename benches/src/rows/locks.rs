//! Locks, beside client-side Redlock on the same masters, and etcd.

use std::borrow::Borrow;
use std::time::Duration;

use anyhow::Result;
use redis::io::tcp::TcpSettings;
use testbed::{Proxy, Redis};

use super::{Check, Outcome};
use crate::contest::{Contestant, Entry, Plan};
use crate::load::callers::{FanOut, ProxyLocker, Redlocker};
use crate::load::handoff::{ProxyContender, Turn};
use crate::load::libraries::{EtcdClients, EtcdContender, Rslock};
use crate::load::swarm::{Caller, Swarm};
use crate::meter::Meter;
use crate::rig::{Etcd, Masters};

pub const MANY: usize = 64;
pub const CONTENDERS: usize = 16;
/// For contenders on loopback to get in line.
const SETTLING: Duration = Duration::from_millis(200);

pub fn many_clients(plan: &Plan) -> Result<Outcome> {
    cycles(plan, MANY, |ours, [best_case, _, rslock, etcd]| {
        vec![
            throughput(ours, best_case).at_least(4.0),
            throughput(ours, rslock).at_least(1.5),
            throughput(ours, etcd).at_least(9.0),
        ]
    })
}

pub fn one_client(plan: &Plan) -> Result<Outcome> {
    cycles(plan, 1, |ours, [best_case, in_turn, rslock, _]| {
        vec![
            throughput(ours, best_case).at_least(0.7),
            throughput(ours, rslock).at_least(1.0),
            throughput(ours, in_turn).at_least(2.0),
        ]
    })
}

pub fn handoffs(plan: &Plan) -> Result<Outcome> {
    let builds = plan.builds();
    let masters: Vec<Masters> = builds.iter().map(|_| Masters::start()).collect();
    let etcd = plan.has_peers.then(Etcd::start).transpose()?;
    let mut contestants: Vec<Contestant> = (builds.iter().zip(&masters))
        .map(|((label, build), masters)| contending(label, build, masters, CONTENDERS))
        .collect();
    if let Some(etcd) = &etcd {
        contestants.push(contending_on_etcd(etcd, &etcd.leader(), SETTLING)?);
    }
    let mut entries = plan.open_contest(contestants)?;
    let mut outcome = Outcome::of_builds(plan, &mut entries);
    let (ours, theirs) = (&outcome.entries[0], entries.pop());
    let fairness =
        |what, entry: &Entry| Check::new(what, entry.sample.fairness.unwrap_or(f64::NAN), 3, "");
    let worst = |what, entry: &Entry| Check::new(what, entry.sample.worst * 1e3, 0, " ms");
    let checks = [
        (theirs.as_ref()).map(|theirs| throughput(ours, theirs).at_least(4.5)),
        Some(fairness("Jain's fairness index", ours).at_least(0.99)),
        (theirs.as_ref()).map(|theirs| fairness("the same for etcd", theirs)),
        Some(worst("worst wait", ours)),
        (theirs.as_ref()).map(|theirs| worst("the same for etcd", theirs)),
    ];
    outcome.checks.extend(checks.into_iter().flatten());
    outcome.entries.extend(theirs);
    Ok(outcome)
}

pub fn contending_on_etcd(
    etcd: &Etcd,
    addr: &str,
    settling: Duration,
) -> Result<Contestant<'static>> {
    let meter = etcd.meter();
    let contenders = (0..CONTENDERS).map(|_| EtcdContender::connect(addr));
    let mut contenders = contenders.collect::<Result<Vec<_>>>()?;
    Ok(Contestant::new("etcd", move |length| {
        let turn = Turn {
            meter: meter.clone(),
            commands: None,
            settling,
        };
        turn.run(&mut contenders, length)
    }))
}

fn throughput(ours: &Entry, theirs: &Entry) -> Check {
    let what = format!("throughput / {}", theirs.label);
    Check::paired(what, ours, theirs, |turn| turn.rate)
}

/// Each build has masters of its own, so that none pays for what another has stored.
pub fn on_own_masters(build: &Plan) -> (Proxy, Masters) {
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
    let mut rslock = Rslock::new(&addrs, clients, &TcpSettings::default())?;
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
    contending_through(label, proxies, masters, count, SETTLING)
}

pub fn contending_through<'a>(
    label: &str,
    proxies: impl Borrow<[Proxy]> + 'a,
    masters: &'a Masters,
    count: usize,
    settling: Duration,
) -> Contestant<'a> {
    let mut contenders = ProxyContender::spread(proxies.borrow(), count);
    Contestant::new(label, move |length| {
        let turn = Turn {
            meter: proxies.borrow().iter().fold(masters.meter(), Meter::behind),
            commands: Some(&|| masters.commands()),
            settling,
        };
        turn.run(&mut contenders, length)
    })
}
