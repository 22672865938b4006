//! What is measured, and the target for each figure.

mod adoption;
mod check;
mod data;
mod distance;
mod frozen;
mod kinds;
mod locks;
mod overload;
mod records;
mod restarts;
mod scale;

use anyhow::Result;

pub use crate::contest::PROXY;
use crate::contest::{Entry, Plan};
pub use check::Check;

pub struct Row {
    pub name: &'static str,
    pub title: &'static str,
    pub measure: fn(&Plan) -> Result<Outcome>,
}

pub struct Outcome {
    pub entries: Vec<Entry>,
    pub checks: Vec<Check>,
}

impl Outcome {
    /// Takes the builds' entries from the front of `entries`, and compares them with each other.
    /// What is left are the peers'.
    fn of_builds(plan: &Plan, entries: &mut Vec<Entry>) -> Self {
        let entries: Vec<Entry> = entries.drain(..plan.builds().len()).collect();
        let checks = match &entries[..] {
            [ours, baseline] => beside_baseline("", ours, baseline).into(),
            _ => Vec::new(),
        };
        Self { entries, checks }
    }
}

fn beside_baseline(case: &str, ours: &Entry, baseline: &Entry) -> [Check; 4] {
    let check =
        |name, figure| Check::paired(format!("{name} / baseline{case}"), ours, baseline, figure);
    [
        check("throughput", |turn| turn.rate),
        check("p99", |turn| turn.p99),
        check("proxy CPU", |turn| turn.proxy_cpu),
        check("server CPU", |turn| turn.server_cpu),
    ]
}

const fn row(
    name: &'static str,
    title: &'static str,
    measure: fn(&Plan) -> Result<Outcome>,
) -> Row {
    Row {
        name,
        title,
        measure,
    }
}

pub const ALL: &[Row] = &[
    row("set-get", "SET and GET, 50 clients", data::plain),
    row("pipeline", "SET and GET, pipelines of 16", data::pipelined),
    row("mget", "MGET of 100 keys", data::mget),
    row("16k", "16 KiB values", data::medium_values),
    row("1m", "1 MiB values", data::large_values),
    row("single", "SET and GET, one client", data::single_client),
    row("lock", "LOCK+UNLOCK, 64 clients", locks::many_clients),
    row("lock-single", "LOCK+UNLOCK, one client", locks::one_client),
    row(
        "adopted",
        "SET NX and a scripted release, on adopted keys",
        adoption::cycles,
    ),
    row("frozen", "LOCK+UNLOCK, one master frozen", frozen::cycles),
    row("handoff", "Hand-offs, 16 contenders", locks::handoffs),
    row("near", "LOCK, masters 1 ms away", distance::near),
    row("far", "LOCK, masters 30 ms away", distance::far),
    row(
        "spread",
        "LOCK, masters 1, 1, 30, 30 and 80 ms away",
        distance::spread,
    ),
    row(
        "far-handoff",
        "Hand-offs, masters 30 ms away",
        distance::handoffs,
    ),
    row("id", "LOCK+UNLOCK with ID, 64 clients", kinds::ids),
    row("shared", "SHARED beside many holds", kinds::shared),
    row("permits", "Five permits, 50 callers", kinds::permits),
    row("watch", "LOCKWATCH through another proxy", kinds::watch),
    row(
        "diagnosis",
        "SET and GET, beside a build with no diagnosis",
        records::diagnosis,
    ),
    row("history", "LOCK+UNLOCK, with history", records::history),
    row("waiters", "Hand-offs, a long line", scale::waiters),
    row("held", "LOCK+UNLOCK, many locks held", scale::held),
    row("clients", "GET, many clients", scale::clients),
    row("reply", "Large replies", scale::replies),
    row("threads", "Worker threads", scale::threads),
    row("idle", "10,000 idle clients", scale::idle),
    row("keepalive", "10,000 KEEPALIVE locks", overload::keepalive),
    row("renewals", "100,000 KEEPALIVE locks", overload::renewals),
    row(
        "pause",
        "50,000 KEEPALIVE locks, masters pause for 3 s",
        overload::pause,
    ),
    row("flood", "100,000 LOCKs in flight", overload::flood),
    row(
        "idle-waiters",
        "5,000 idle waiters on 5,000 names",
        overload::idle_waiters,
    ),
    row(
        "memory",
        "Bad clients, `--max-memory 256MiB`",
        overload::crowds,
    ),
    row(
        "rejoin",
        "Each master restarts, `max_ttl: 1h`",
        restarts::rejoin,
    ),
    row(
        "roll-masters",
        "A rolling restart of the masters",
        restarts::roll_masters,
    ),
    row(
        "roll-three",
        "The same with three masters",
        restarts::roll_three_masters,
    ),
    row("resize", "Three masters to five and back", restarts::resize),
    row(
        "roll-proxies",
        "A rolling restart of the proxies",
        restarts::roll_proxies,
    ),
];

pub fn names() -> Vec<&'static str> {
    ALL.iter().map(|row| row.name).collect()
}
