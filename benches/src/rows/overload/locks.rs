//! More lock work than the masters can do, and masters that pause under much of it.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testbed::{Client, PATIENCE, Process, Proxy, Redis, wait_until};

use super::bystander::{Bystander, cycle};
use super::holders::Holders;
use crate::contest::Plan;
use crate::load::flood::grants_a_second;
use crate::rig::Masters;
use crate::rows::{Check, Outcome};

fn none(what: &str, count: usize) -> Check {
    Check::new(what, count as f64, 0, "").at_most(0.0)
}

fn sleep_until(moment: Instant) {
    sleep(moment.saturating_duration_since(Instant::now()));
}

/// Waits, and tells what percentage of a core the proxy and the busiest master used meanwhile.
fn cpu_during(period: Duration, proxy: &Proxy, masters: &Masters) -> [f64; 2] {
    let of_masters = || {
        masters
            .0
            .iter()
            .map(|master| master.with_process(Process::cpu_time))
    };
    let before = (proxy.cpu_time(), Vec::from_iter(of_masters()));
    sleep(period);
    let busiest = of_masters()
        .zip(before.1)
        .map(|(now, before)| now - before)
        .max();
    [proxy.cpu_time() - before.0, busiest.unwrap_or_default()]
        .map(|used| used.div_duration_f64(period) * 100.0)
}

pub fn pause(plan: &Plan) -> Result<Outcome> {
    const TTL: Duration = Duration::from_secs(30);
    const PAUSE: Duration = Duration::from_secs(3);
    let masters = Masters::start();
    let proxy = masters.proxy(plan);
    let (mut client, started) = (proxy.client(), Instant::now());
    let holders = Holders::take(
        &proxy,
        200,
        250,
        &format!("{} KEEPALIVE 0", TTL.as_millis()),
    )?;
    // Only a lock that was renewed is still held then.
    let end = Instant::now() + TTL + Duration::from_secs(1);
    eprintln!("  holding them for one ttl");
    // The first renewals fall due in the pause.
    sleep_until(started + TTL / 3 - Duration::from_millis(500));
    masters.0.iter().for_each(Redis::freeze);
    sleep(PAUSE);
    masters.0.iter().for_each(Redis::thaw);
    let thawed = Instant::now();
    // Locks have resumed at the first cycle that works and after which none fails.
    let mut resumed = None;
    for number in (0..).take_while(|_| Instant::now() < end) {
        match cycle(&mut client, &format!("after:{number}")) {
            true => resumed = resumed.or_else(|| Some(thawed.elapsed())),
            false => resumed = None,
        }
        sleep(Duration::from_millis(10));
    }
    let resumed = resumed.map_or(f64::INFINITY, |after| after.as_secs_f64());
    let checks = vec![
        none("refused", holders.refused + holders.repeated),
        none("lost", holders.release()),
        Check::new("locks resume after", resumed, 2, " s").at_most(1.0),
    ];
    let entries = Vec::new();
    Ok(Outcome { entries, checks })
}

pub fn flood(plan: &Plan) -> Result<Outcome> {
    /// The peak is the best of these. The last is ten times the greatest of the others.
    const DEPTHS: [usize; 4] = [1, 10, 100, 1000];
    let (mut rates, mut reports) = (Vec::new(), Vec::new());
    for depth in DEPTHS {
        eprintln!("  100 clients with {depth} in flight each");
        let masters = Masters::start();
        let proxy = masters.proxy(plan);
        let bystander = Bystander::start(&proxy)?;
        let rate = grants_a_second(&proxy, depth);
        reports.push(bystander.finish()?);
        rates.push(rate?);
    }
    let peak = rates.iter().copied().fold(0.0, f64::max);
    ensure!(peak > 0.0, "nothing was granted");
    let (rate, report) = (rates[DEPTHS.len() - 1], &reports[DEPTHS.len() - 1]);
    let checks = vec![
        Check::new("peak grants a second", peak, 0, ""),
        Check::ratio("grants / peak", rate, peak).at_least(0.8),
        none("a bystander's errors", report.errors as usize),
        Check::new("its p99 for LOCK+UNLOCK", report.p99 * 1e3, 1, " ms").at_most(50.0),
    ];
    let entries = Vec::new();
    Ok(Outcome { entries, checks })
}

pub fn idle_waiters(plan: &Plan) -> Result<Outcome> {
    const NAMES: usize = 5000;
    let masters = Masters::start();
    let proxy = masters.proxy_with(plan, &["max_ttl: 600000"], &[]);
    let holders = Holders::take(&proxy, 1, NAMES, "600000")?;
    ensure!(
        holders.refused == 0,
        "{} locks were refused",
        holders.refused
    );
    let mut waiters = Vec::new();
    for number in 0..NAMES {
        let mut waiter = Client::try_connect(&proxy)?;
        // Its reply shows that the client was accepted, so the listen backlog never overflows.
        waiter.try_call("PING")?;
        waiter.try_send(format!("LOCK {} 600000 WAIT 600000", Holders::name(number)))?;
        waiters.push(waiter);
    }
    wait_until("every waiter", || {
        proxy.metric("redlock_lock_waiters", &[]) == Some(NAMES as f64)
    });
    // Their first attempts are not idleness.
    sleep(Duration::from_secs(2));
    let [proxy_cpu, master_cpu] = cpu_during(Duration::from_secs(10), &proxy, &masters);
    let unreleased = holders.release();
    let end = Instant::now() + PATIENCE;
    let is_granted = |waiter: &mut Client| {
        waiter.set_timeout(
            end.saturating_duration_since(Instant::now())
                .max(Duration::from_millis(1)),
        );
        waiter
            .try_read()
            .is_ok_and(|reply| reply.try_grant().is_some())
    };
    let granted = waiters.iter_mut().map(is_granted).filter(|is| *is).count();
    let checks = vec![
        Check::new("the busiest master's CPU", master_cpu, 1, "% of a core").at_most(5.0),
        Check::new("the proxy's CPU", proxy_cpu, 1, "% of a core"),
        none("releases that then failed", unreleased),
        none("waiters that were not granted", NAMES - granted),
    ];
    let entries = Vec::new();
    Ok(Outcome { entries, checks })
}

pub fn keepalive(plan: &Plan) -> Result<Outcome> {
    keep_for_a_minute(plan, 100, Duration::from_secs(5))
}

pub fn renewals(plan: &Plan) -> Result<Outcome> {
    keep_for_a_minute(plan, 1000, Duration::from_secs(10))
}

/// A hundred connections each hold this many KEEPALIVE locks.
fn keep_for_a_minute(plan: &Plan, each: usize, ttl: Duration) -> Result<Outcome> {
    let masters = Masters::start();
    let proxy = masters.proxy(plan);
    let holders = Holders::take(
        &proxy,
        100,
        each,
        &format!("{} KEEPALIVE 0", ttl.as_millis()),
    )?;
    eprintln!("  holding them for a minute");
    let [proxy_cpu, master_cpu] = cpu_during(Duration::from_secs(60), &proxy, &masters);
    let checks = vec![
        none("never granted", holders.refused),
        Check::new("LOCKs sent again", holders.repeated as f64, 0, ""),
        none("lost in a minute", holders.release()),
        Check::new("the proxy's CPU", proxy_cpu, 1, "% of a core"),
        Check::new("the busiest master's CPU", master_cpu, 1, "% of a core"),
    ];
    let entries = Vec::new();
    Ok(Outcome { entries, checks })
}
