//! The proxy beside itself, with ten or more times as much to carry.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use testbed::{Client, Process, Proxy};

use super::data::{PIPELINED, SMALL, benchmarked};
use super::locks::{MANY, contending, locking, swarming};
use super::{Check, Outcome};
use crate::contest::{Entry, Plan};
use crate::load::callers::Reader;
use crate::load::swarm::Swarm;
use crate::rig::{MASTERS, Masters, Shards};

/// How much dearer a unit of work may get.
const MOST_GROWTH: f64 = 1.5;
const MIB: usize = 1 << 20;
const HOUR_MS: u32 = 3_600_000;

fn growth(what: &str, large: f64, small: f64) -> Check {
    Check::ratio(what, large, small).at_most(MOST_GROWTH)
}

pub fn waiters(plan: &Plan) -> Result<Outcome> {
    let (first, second) = (Masters::start(), Masters::start());
    let entries = plan.contest([
        contending("10 waiters", plan, &first, 10),
        contending("1,000 waiters", plan, &second, 1000),
    ])?;
    let [few, many] = entries.each_ref().map(|entry| entry.sample);
    let (of_few, of_many) = few.commands.zip(many.commands).context("no counts")?;
    let checks = vec![
        Check::new("a master's commands, 10 waiters", of_few, 1, ""),
        growth("its commands, 1,000 waiters / 10", of_many, of_few),
        growth(
            "its CPU, 1,000 waiters / 10",
            many.server_cpu,
            few.server_cpu,
        ),
    ];
    let entries = entries.into();
    Ok(Outcome { entries, checks })
}

pub fn held(plan: &Plan) -> Result<Outcome> {
    eprintln!("  taking 1,100,000 locks");
    let holding = |count| {
        let masters = Masters::start();
        let proxy = masters.proxy_with(plan, &[&format!("max_ttl: {HOUR_MS}")], &[]);
        take_locks(&mut proxy.client(), "held", count, &HOUR_MS.to_string())?;
        anyhow::Ok((masters, proxy))
    };
    let (few, many) = (holding(100_000)?, holding(1_000_000)?);
    let entries = plan.contest([
        locking("100,000 held", few.0.meter(), &few.1, MANY)?,
        locking("1,000,000 held", many.0.meter(), &many.1, MANY)?,
    ])?;
    let cpu = |entry: &Entry| entry.sample.proxy_cpu + entry.sample.server_cpu * MASTERS as f64;
    let [of_few, of_many] = entries.each_ref().map(cpu);
    let master_bytes = many.0.0[0].with_process(Process::rss_bytes) as f64;
    let checks = vec![
        growth("all CPU, 1,000,000 held / 100,000", of_many, of_few),
        Check::new(
            "a master's memory for each lock",
            master_bytes / 1e6,
            0,
            " B",
        ),
    ];
    let entries = entries.into();
    Ok(Outcome { entries, checks })
}

/// Takes the locks `stem:0`, `stem:1` and so on, and gives their tokens.
fn take_locks(client: &mut Client, stem: &str, count: usize, terms: &str) -> Result<Vec<String>> {
    const BATCH: usize = 500;
    let mut tokens = Vec::new();
    for first in (0..count).step_by(BATCH) {
        let batch = (first..count.min(first + BATCH)).map(|n| format!("LOCK {stem}:{n} {terms}"));
        for reply in client.pipeline(&batch.collect::<Vec<_>>()) {
            let grant = reply.try_grant();
            tokens.push(grant.with_context(|| format!("LOCK got {reply:?}"))?.token);
        }
    }
    Ok(tokens)
}

fn readers(proxy: &Proxy, count: usize) -> Result<Swarm<Reader>> {
    Swarm::connect(&[proxy.addr()], count, || Reader { keys: SMALL.keys })
        .with_context(|| format!("cannot connect {count} clients; is `ulimit -Hn` under 16384?"))
}

pub fn clients(plan: &Plan) -> Result<Outcome> {
    let shards = Shards::start();
    let (first, second) = (shards.proxy(plan).start(), shards.proxy(plan).start());
    shards.fill(&first, SMALL.keys, SMALL.value_bytes)?;
    let entries = plan.contest([
        swarming(
            "1,000 clients",
            shards.meter(&first),
            readers(&first, 1000)?,
        ),
        swarming(
            "10,000 clients",
            shards.meter(&second),
            readers(&second, 10_000)?,
        ),
    ])?;
    let [few, many] = entries.each_ref().map(|entry| entry.sample.proxy_cpu);
    let checks = vec![growth("CPU, 10,000 clients / 1,000", many, few)];
    let entries = entries.into();
    Ok(Outcome { entries, checks })
}

pub fn replies(plan: &Plan) -> Result<Outcome> {
    let shards = Shards::start();
    let proxies = [(); 4].map(|()| shards.proxy(plan).start());
    let loader = shards.proxy(plan).start();
    for (name, times) in [("small", 1), ("large", 10)] {
        let value = "x".repeat(times * MIB);
        ensure!(loader.call(format!("SET {name} {value}")) == "OK");
        let items = " 0123456789".repeat(times * 10_000);
        ensure!(!loader.call(format!("RPUSH {name}-list{items}")).is_error());
    }
    let reading = |index: usize, label, command| {
        benchmarked(label, &shards, &proxies[index], &format!("-c 4 {command}"))
    };
    let entries = plan.contest([
        reading(0, "GET, 1 MiB", "GET small")?,
        reading(1, "GET, 10 MiB", "GET large")?,
        reading(2, "LRANGE, 10,000 items", "LRANGE small-list 0 -1")?,
        reading(3, "LRANGE, 100,000 items", "LRANGE large-list 0 -1")?,
    ])?;
    let [value, big_value, list, big_list] = entries.each_ref().map(|e| e.sample.proxy_cpu);
    let checks = vec![
        growth("CPU a byte, 10 MiB / 1 MiB", big_value / 10.0, value),
        growth("CPU a byte, 100,000 items / 10,000", big_list / 10.0, list),
    ];
    let entries = entries.into();
    Ok(Outcome { entries, checks })
}

pub fn threads(plan: &Plan) -> Result<Outcome> {
    let (shards, masters) = (Shards::start(), Masters::start());
    let flags = [["--threads", "1"], ["--threads", "2"]];
    let data = flags.map(|flags| shards.proxy(plan).args(flags).start());
    let locks = flags.map(|flags| masters.proxy_with(plan, &[], &flags));
    shards.fill(&data[0], PIPELINED.keys, PIPELINED.value_bytes)?;
    let arguments = PIPELINED.arguments();
    let entries = plan.contest([
        benchmarked("pipelines, 1 thread", &shards, &data[0], &arguments)?,
        benchmarked("pipelines, 2 threads", &shards, &data[1], &arguments)?,
        locking("locks, 1 thread", masters.meter(), &locks[0], MANY)?,
        locking("locks, 2 threads", masters.meter(), &locks[1], MANY)?,
    ])?;
    let [data_1, data_2, locks_1, locks_2] = entries.each_ref().map(|entry| entry.sample.rate);
    let checks = vec![
        Check::ratio("pipelines of 16, 2 threads / 1", data_2, data_1),
        Check::ratio("LOCK+UNLOCK, 2 threads / 1", locks_2, locks_1),
    ];
    let entries = entries.into();
    Ok(Outcome { entries, checks })
}

pub fn idle(plan: &Plan) -> Result<Outcome> {
    const CLIENTS: usize = 10_000;
    let shards = Shards::start();
    shards.fill(&shards.proxy(plan).start(), SMALL.keys, SMALL.value_bytes)?;
    let proxy = shards.proxy(plan).start();
    let empty = proxy.rss_bytes() as f64;
    let mut swarm = readers(&proxy, CLIENTS)?;
    // One GET each: a client that has never spoken might have no buffers yet.
    swarm.run(Duration::ZERO)?;
    let full = proxy.rss_bytes() as f64;
    let checks = vec![
        Check::new("resident memory", full / 1e6, 0, " MB").at_most(100.0),
        Check::new("for each client", (full - empty) / CLIENTS as f64, 0, " B"),
    ];
    let entries = Vec::new();
    Ok(Outcome { entries, checks })
}
