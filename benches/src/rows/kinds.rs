//! Locks with ids, shared locks, permits and watches.

use std::sync::Mutex;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use testbed::{Client, Proxy};

use super::locks::{MANY, locking, swarming};
use super::{Check, Outcome};
use crate::contest::{Contestant, Plan, median};
use crate::load::callers::ProxyLocker;
use crate::load::swarm::Swarm;
use crate::rig::Masters;

pub fn ids(plan: &Plan) -> Result<Outcome> {
    let (plain_masters, masters) = (Masters::start(), Masters::start());
    let (plain, proxy) = (plain_masters.proxy(plan), masters.proxy(plan));
    let swarm = Swarm::connect(&[proxy.addr()], MANY, ProxyLocker::with_ids)?;
    let entries = plan.contest([
        swarming("with ID", masters.meter().behind(&proxy), swarm),
        locking("plain", plain_masters.meter(), &plain, MANY)?,
    ])?;
    let ratio = entries[0].paired_ratio(&entries[1], |turn| turn.rate);
    let checks = vec![Check::new("throughput / plain", ratio, 2, "x").at_least(0.8)];
    let entries = entries.into();
    Ok(Outcome { entries, checks })
}

pub fn shared(plan: &Plan) -> Result<Outcome> {
    /// Leaves room for the clients that are measured.
    const CLIENTS: usize = 16;
    let masters = Masters::start();
    let proxy = masters.proxy_with(plan, &["max_ttl: 1h"], &[]);
    let beside = |name: &'static str, holds: usize| -> Result<Contestant> {
        let locks = vec![format!("LOCK {name} 3600000 SHARED"); holds - CLIENTS];
        let replies = proxy.client().pipeline(&locks);
        ensure!(
            replies.iter().all(|it| it.try_grant().is_some()),
            "a reader was refused"
        );
        let swarm = Swarm::connect(&[proxy.addr()], CLIENTS, || ProxyLocker::sharing(name))?;
        Ok(swarming(
            &format!("{holds} holds"),
            masters.meter().behind(&proxy),
            swarm,
        ))
    };
    let entries = plan.contest([beside("many", 10_000)?, beside("few", 1000)?])?;
    let time = entries[1].paired_ratio(&entries[0], |turn| turn.rate);
    let cpu = entries[0].paired_ratio(&entries[1], |turn| turn.server_cpu);
    let checks = vec![
        Check::new("time / that with 1,000", time, 2, "x").at_most(1.5),
        Check::new("a master's CPU / that with 1,000", cpu, 2, "x").at_most(1.5),
    ];
    let entries = entries.into();
    Ok(Outcome { entries, checks })
}

const PERMITS: usize = 5;
const CALLERS: usize = 50;
const WORK: Duration = Duration::from_millis(10);
const SETTLING: Duration = Duration::from_millis(500);
const MEASURED: Duration = Duration::from_secs(5);

pub fn permits(plan: &Plan) -> Result<Outcome> {
    let checks = [
        share_permits(plan, 1, "one proxy")?,
        share_permits(plan, 2, "two proxies")?,
    ];
    let (entries, checks) = (Vec::new(), checks.into_iter().flatten().collect());
    Ok(Outcome { entries, checks })
}

fn share_permits(plan: &Plan, proxies: usize, case: &str) -> Result<[Check; 2]> {
    let masters = Masters::start();
    let proxies: Vec<_> = (0..proxies).map(|_| masters.proxy(plan)).collect();
    let (start, working) = (Instant::now() + SETTLING, Mutex::new(0));
    let busy: Vec<f64> = scope(|scope| {
        let call = |proxy: &Proxy| {
            let (client, working) = (proxy.client(), &working);
            scope.spawn(move || use_permits(client, start, working))
        };
        let callers: Vec<_> = proxies.iter().cycle().take(CALLERS).map(call).collect();
        let joined = callers.into_iter().map(|it| it.join().expect("no panic"));
        joined.collect::<Result<_>>()
    })?;
    let (total, squares): (f64, f64) = (busy.iter().sum(), busy.iter().map(|it| it * it).sum());
    let used = 100.0 * total / MEASURED.as_secs_f64() / PERMITS as f64;
    let fairness = total * total / (CALLERS as f64 * squares);
    Ok([
        Check::new(format!("in use, {case}"), used, 1, "%").at_least(90.0),
        Check::new("Jain's fairness index", fairness, 3, "").at_least(0.99),
    ])
}

/// The seconds that it worked, from a grant to sending its UNLOCK, within the measured time.
fn use_permits(mut client: Client, start: Instant, working: &Mutex<usize>) -> Result<f64> {
    let (end, mut busy) = (start + MEASURED, Duration::ZERO);
    while Instant::now() < end {
        let reply = client.try_call(format!("LOCK pool 30000 WAIT 50000 PERMITS {PERMITS}"))?;
        let began = Instant::now();
        let grant = reply
            .try_grant()
            .with_context(|| format!("LOCK got {reply:?}"))?;
        *working.lock().expect("no panic") += 1;
        sleep(WORK);
        let mut count = working.lock().expect("no panic");
        ensure!(*count <= PERMITS, "{count} holders at once");
        *count -= 1;
        drop(count);
        busy += Instant::now()
            .min(end)
            .saturating_duration_since(began.max(start));
        let reply = client.try_call(format!("UNLOCK pool {}", grant.token))?;
        ensure!(reply == 1, "UNLOCK got {reply:?}");
    }
    Ok(busy.as_secs_f64())
}

pub fn watch(plan: &Plan) -> Result<Outcome> {
    const ROUNDS: usize = 100;
    /// For the watch to have begun its wait.
    const PAUSE: Duration = Duration::from_millis(20);
    let masters = Masters::start();
    let proxies = [masters.proxy(plan), masters.proxy(plan)];
    let [mut leader, mut follower] = proxies.each_ref().map(Proxy::client);
    let mut delays = Vec::new();
    let mut change = |fence: String, command: String| {
        follower.send(format!("LOCKWATCH leader {fence} 50000"));
        sleep(PAUSE);
        let sent = Instant::now();
        let replies = (leader.call(command), follower.read());
        delays.push(sent.elapsed().as_secs_f64() * 1e3);
        replies
    };
    for _ in 0..ROUNDS {
        let (reply, seen) = change("0".to_owned(), "LOCK leader 30000".to_owned());
        let grant = reply
            .try_grant()
            .with_context(|| format!("LOCK got {reply:?}"))?;
        let fence = grant.fence.to_string();
        ensure!(*seen.field("fence") == fence, "LOCKWATCH got {seen:?}");
        let (_, seen) = change(fence, format!("UNLOCK leader {}", grant.token));
        ensure!(seen.is_nil(), "LOCKWATCH got {seen:?}");
    }
    let worst = delays.iter().copied().fold(0.0, f64::max);
    let checks = vec![
        Check::new(
            "median",
            median(delays.into_iter()).unwrap_or(f64::NAN),
            1,
            " ms",
        ),
        Check::new("slowest of 200", worst, 1, " ms").at_most(50.0),
    ];
    let entries = Vec::new();
    Ok(Outcome { entries, checks })
}
