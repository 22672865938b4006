//! What it costs to keep records: the diagnosis, which is always on, and the history of locks.

use anyhow::{Result, ensure};
use testbed::Redis;

use super::data::{PIPELINED, SMALL, benchmarked};
use super::locks::{MANY, locking};
use super::{Check, Outcome};
use crate::contest::Plan;
use crate::rig::{Masters, Shards};

/// The diagnosis has no switch, so the target is against a `--baseline` that lacks it.
pub fn diagnosis(plan: &Plan) -> Result<Outcome> {
    let shards = Shards::start();
    shards.fill(&shards.proxy(plan).start(), SMALL.keys, SMALL.value_bytes)?;
    let start = |(label, build): (&'static str, Plan)| (label, shards.proxy(&build).start());
    let proxies = Vec::from_iter(plan.builds().into_iter().map(start));
    let (mut entries, mut checks) = (Vec::new(), Vec::new());
    for (case, traffic) in [("one at a time", SMALL), ("pipelines of 16", PIPELINED)] {
        let contestants = proxies.iter().map(|(label, proxy)| {
            benchmarked(
                &format!("{label}, {case}"),
                &shards,
                proxy,
                &traffic.arguments(),
            )
        });
        let pair = plan.open_contest(contestants.collect::<Result<_>>()?)?;
        if let [ours, baseline] = &pair[..] {
            let ratio = ours.paired_ratio(baseline, |turn| turn.proxy_cpu);
            checks.push(
                Check::new(format!("proxy CPU / baseline, {case}"), ratio, 3, "x").at_most(1.03),
            );
        }
        entries.extend(pair);
    }
    Ok(Outcome { entries, checks })
}

/// The history server shares the cores with all else.
pub fn history(plan: &Plan) -> Result<Outcome> {
    let (server, masters) = (Redis::start(), [Masters::start(), Masters::start()]);
    let setting = format!("history: {{server: '{server}', max_size: 64MiB}}");
    let (on, off) = (
        masters[0].proxy_with(plan, &[&setting], &[]),
        masters[1].proxy(plan),
    );
    let entries = plan.open_contest(vec![
        locking("history on", masters[0].meter(), &on, MANY)?,
        locking("history off", masters[1].meter(), &off, MANY)?,
    ])?;
    let events = |fate| on.metric(&format!("redlock_lock_events_{fate}_total"), &[]);
    ensure!(events("stored") > Some(0.0), "no event was stored");
    let ratio = entries[0].paired_ratio(&entries[1], |turn| turn.rate);
    let checks = vec![
        Check::new("throughput / history off", ratio, 2, "x").at_least(0.85),
        Check::new(
            "events dropped",
            events("dropped").unwrap_or(f64::NAN),
            0,
            "",
        )
        .at_most(0.0),
    ];
    Ok(Outcome { entries, checks })
}
