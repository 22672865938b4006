//! Locks while the first master is stopped: for good, and in the second after it stops.

use std::time::Duration;

use anyhow::Result;
use testbed::{Proxy, Signal, wait_until};

use super::locks::{MANY, locking, on_own_masters};
use super::{Check, Outcome, beside_baseline};
use crate::contest::{BASELINE, Contestant, Plan};
use crate::load::callers::ProxyLocker;
use crate::load::swarm::Swarm;
use crate::meter::Meter;
use crate::rig::{Masters, wait_until_voting};

const CASES: [(&str, usize); 2] = [("one client", 1), ("64 clients", MANY)];
/// Healthy work before each freeze, so that the proxy has every reason to rely on the master.
const LEAD_IN: Duration = Duration::from_millis(300);
const FIRST_SECOND: Duration = Duration::from_secs(1);

pub fn cycles(plan: &Plan) -> Result<Outcome> {
    let (healthy_proxy, healthy) = on_own_masters(plan);
    let start = |(label, build)| (label, on_own_masters(&build), on_own_masters(&build));
    let builds: Vec<_> = plan.builds().into_iter().map(start).collect();
    let mut contestants = Vec::new();
    for (case, clients) in CASES {
        let label = format!("{case}, healthy");
        contestants.push(locking(&label, healthy.meter(), &healthy_proxy, clients)?);
        for (build, (proxy, masters), thawed) in &builds {
            let build = if *build == BASELINE { "baseline, " } else { "" };
            let label = |state| format!("{build}{case}, {state}");
            contestants.extend([
                locking(&label("frozen"), running(masters), proxy, clients)?,
                freezing(label("first second"), thawed, clients)?,
            ]);
        }
    }
    for (_, (_, masters), _) in &builds {
        masters.0[0].freeze();
    }
    let entries = plan.open_contest(contestants)?;
    let mut checks = Vec::new();
    for ((case, _), entries) in CASES.iter().zip(entries.chunks(1 + 2 * builds.len())) {
        let [healthy, frozen, first_second] = [0, 1, 2].map(|at| &entries[at]);
        let p99 = |what, entry| Check::paired(what, entry, healthy, |turn| turn.p99).at_most(1.5);
        let worst = first_second.sample.worst * 1e3;
        checks.extend([
            p99(format!("p99 / healthy, {case}"), frozen),
            p99("the same in the first second".to_owned(), first_second),
            // A single stall is too rare to show in the p99.
            Check::new("the slowest cycle in that second", worst, 1, " ms"),
        ]);
        if let [_, _, _, baseline, baseline_first] = entries {
            checks.extend(beside_baseline(&format!(", {case}"), frozen, baseline));
            let what = format!("p99 / baseline, {case}, first second");
            checks.push(Check::paired(what, first_second, baseline_first, |t| t.p99));
        }
    }
    Ok(Outcome { entries, checks })
}

fn running(masters: &Masters) -> Meter {
    Meter::masters(&masters.0[1..])
}

/// Each turn stops the first master under load, and ends once the proxy has it back.
fn freezing(
    label: String,
    (proxy, masters): &(Proxy, Masters),
    clients: usize,
) -> Result<Contestant<'_>> {
    let mut swarm = Swarm::connect(&[proxy.addr()], clients, ProxyLocker::new)?;
    let (master, meter) = (&masters.0[0], running(masters).behind(proxy));
    Ok(Contestant::new(label, move |_| {
        swarm.run(LEAD_IN)?;
        // `freeze` would hold up the clients while it waits for the signal to take effect.
        let stop = || master.with_process(|process| process.signal(Signal::SIGSTOP));
        let sample = meter.measure(|| swarm.run_and(FIRST_SECOND, stop));
        master.thaw();
        wait_until("the thawed master to catch up", || {
            let pending = proxy.metric("redlock_master_pending_requests", &[]);
            pending.is_none_or(|count| count == 0.0)
        });
        wait_until_voting(proxy);
        sample
    }))
}
