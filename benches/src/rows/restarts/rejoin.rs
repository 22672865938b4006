//! How soon a master that restarted empty votes again.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::fleet::{Fleet, wait_for_voters};
use crate::contest::Plan;
use crate::rig::MASTERS;
use crate::rows::overload::Holders;
use crate::rows::{Check, Outcome};

const CONNECTIONS: usize = 10;

pub fn rejoin(plan: &Plan) -> Result<Outcome> {
    let mut checks = Vec::new();
    for (locks, label, target) in [(1000, "1,000", 1.0), (100_000, "100,000", 5.0)] {
        let fleet = Fleet::start(plan, 1, MASTERS, "1h")?;
        let proxy = &fleet.proxies[0];
        let holders = Holders::take(proxy, CONNECTIONS, locks / CONNECTIONS, "3600000")?;
        ensure!(
            holders.refused == 0,
            "{} locks were refused",
            holders.refused
        );
        let mut slowest: f64 = 0.0;
        for master in &fleet.masters {
            master.kill();
            wait_for_voters(proxy, MASTERS - 1);
            let started = Instant::now();
            master.restart();
            wait_for_voters(proxy, MASTERS);
            slowest = slowest.max(started.elapsed().as_secs_f64());
        }
        let lost = holders.release() as f64;
        checks.extend([
            Check::new(
                format!("slowest of 5 to vote, {label} locks"),
                slowest,
                2,
                " s",
            )
            .at_most(target),
            Check::new(format!("lost of {label} locks"), lost, 0, "").at_most(0.0),
        ]);
    }
    Ok(Outcome {
        entries: Vec::new(),
        checks,
    })
}
