//! Locks, beside client-side Redlock on the same masters, and etcd.

use anyhow::Result;
use testbed::{Proxy, Redis};

use super::{Check, Outcome, PROXY};
use crate::contest::{Contestant, Entry, Plan};
use crate::load::callers::{FanOut, ProxyLocker, Redlocker};
use crate::load::handoff::{ProxyContender, Turn};
use crate::load::libraries::{EtcdClients, EtcdContender, Rslock};
use crate::load::swarm::{Caller, Swarm};
use crate::meter::Meter;
use crate::rig::{Etcd, Masters};

pub const MANY: usize = 64;
const CONTENDERS: usize = 16;

pub fn many_clients(plan: &Plan) -> Result<Outcome> {
    let entries = cycles(plan, MANY)?;
    let [ours, best_case, _, rslock, etcd] = &entries;
    let checks = vec![
        throughput(ours, best_case).at_least(3.0),
        throughput(ours, rslock),
        throughput(ours, etcd).at_least(8.0),
    ];
    let entries = entries.into();
    Ok(Outcome { entries, checks })
}

pub fn one_client(plan: &Plan) -> Result<Outcome> {
    let entries = cycles(plan, 1)?;
    let [ours, best_case, in_turn, ..] = &entries;
    let checks = vec![
        throughput(ours, best_case).at_least(0.6),
        throughput(ours, in_turn).at_least(2.0),
    ];
    let entries = entries.into();
    Ok(Outcome { entries, checks })
}

pub fn frozen(plan: &Plan) -> Result<Outcome> {
    let (healthy, hurt) = (Masters::start(), Masters::start());
    let (healthy_proxy, hurt_proxy) = (healthy.proxy(plan), hurt.proxy(plan));
    let hurt_meter = Meter::masters(&hurt.0[1..]);
    let contestants = [
        locking("one client, healthy", healthy.meter(), &healthy_proxy, 1)?,
        locking("one client, frozen", hurt_meter.clone(), &hurt_proxy, 1)?,
        locking("64 clients, healthy", healthy.meter(), &healthy_proxy, MANY)?,
        locking("64 clients, frozen", hurt_meter, &hurt_proxy, MANY)?,
    ];
    hurt.0[0].freeze();
    let entries = plan.contest(contestants)?;
    let [one, one_frozen, many, many_frozen] = entries.each_ref().map(|entry| entry.sample.p99);
    let checks = vec![
        Check::ratio("p99 / healthy, one client", one_frozen, one).at_most(1.5),
        Check::ratio("p99 / healthy, 64 clients", many_frozen, many).at_most(1.5),
    ];
    let entries = entries.into();
    Ok(Outcome { entries, checks })
}

pub fn handoffs(plan: &Plan) -> Result<Outcome> {
    let (masters, etcd) = (Masters::start(), Etcd::start()?);
    let leader = etcd.leader();
    let contenders = (0..CONTENDERS).map(|_| EtcdContender::connect(&leader));
    let mut contenders = contenders.collect::<Result<Vec<_>>>()?;
    let turn = Turn {
        meter: etcd.meter(),
        commands: None,
    };
    let entries = plan.contest([
        contending(PROXY, plan, &masters, CONTENDERS),
        Contestant::new("etcd", |length| turn.run(&mut contenders, length)),
    ])?;
    let [ours, theirs] = &entries;
    let fairness =
        |what, entry: &Entry| Check::new(what, entry.sample.fairness.unwrap_or(f64::NAN), 3, "");
    let checks = vec![
        throughput(ours, theirs).at_least(3.0),
        fairness("Jain's fairness index", ours).at_least(0.99),
        fairness("the same for etcd", theirs),
        Check::new("worst wait", ours.sample.worst * 1e3, 0, " ms"),
        Check::new("the same for etcd", theirs.sample.worst * 1e3, 0, " ms"),
    ];
    let entries = entries.into();
    Ok(Outcome { entries, checks })
}

fn throughput(ours: &Entry, theirs: &Entry) -> Check {
    let what = format!("throughput / {}", theirs.label);
    Check::ratio(what, ours.sample.rate, theirs.sample.rate)
}

/// Uncontended cycles by the proxy, the best case, masters in turn, rslock and etcd.
fn cycles(plan: &Plan, clients: usize) -> Result<[Entry; 5]> {
    let (masters, etcd) = (Masters::start(), Etcd::start()?);
    let proxy = masters.proxy(plan);
    let addrs: Vec<String> = masters.0.iter().map(Redis::addr).collect();
    let script = Redlocker::load_script(&masters.0);
    let direct = |label, fan_out| {
        let swarm = Swarm::connect(&addrs, clients, || Redlocker::new(fan_out, &script))?;
        anyhow::Ok(swarming(label, masters.meter(), swarm))
    };
    let mut rslock = Rslock::new(&masters.0, clients)?;
    let mut etcd_clients = EtcdClients::connect(&etcd.leader(), clients)?;
    let entries = plan.contest([
        locking(PROXY, masters.meter(), &proxy, clients)?,
        direct("best-case client", FanOut::Parallel)?,
        direct("in-turn client", FanOut::InTurn)?,
        Contestant::new("rslock", |length| {
            masters.meter().measure(|| rslock.run(length))
        }),
        Contestant::new("etcd", |length| {
            etcd.meter().measure(|| etcd_clients.run(length))
        }),
    ])?;
    Rslock::check_released(&masters.0)?;
    Ok(entries)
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
