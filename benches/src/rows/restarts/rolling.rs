//! The runbook's changes, and what they cost the clients.

use std::thread::sleep;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::fleet::{Fleet, wait_for_voters};
use super::users::Users;
use crate::contest::Plan;
use crate::rig::MASTERS;
use crate::rows::{Check, Outcome};

const PROXIES: usize = 2;

pub fn roll_masters(plan: &Plan) -> Result<Outcome> {
    restart_each(plan, MASTERS)
}

pub fn roll_three_masters(plan: &Plan) -> Result<Outcome> {
    restart_each(plan, 3)
}

fn restart_each(plan: &Plan, listed: usize) -> Result<Outcome> {
    let fleet = Fleet::start(plan, PROXIES, listed, "1h")?;
    measure(plan, fleet, false, |fleet| {
        fleet.masters[..listed].iter().try_for_each(|master| {
            master.restart();
            fleet.settle()
        })
    })
}

pub fn resize(plan: &Plan) -> Result<Outcome> {
    let fleet = Fleet::start(plan, PROXIES, 3, "3s")?;
    measure(plan, fleet, false, |fleet| {
        [4, 5, 4, 3].into_iter().try_for_each(|listed| {
            fleet.relist(listed);
            fleet.settle()
        })
    })
}

pub fn roll_proxies(plan: &Plan) -> Result<Outcome> {
    let fleet = Fleet::start(plan, PROXIES, MASTERS, "1h")?;
    measure(plan, fleet, true, |fleet| {
        for proxy in &mut fleet.proxies {
            ensure!(proxy.terminate().success(), "a drain failed");
            proxy.restart();
            wait_for_voters(proxy, MASTERS);
        }
        Ok(())
    })
}

fn measure(
    plan: &Plan,
    mut fleet: Fleet,
    stops_proxies: bool,
    change: impl FnOnce(&mut Fleet) -> Result<()>,
) -> Result<Outcome> {
    let users = Users::start(&fleet.proxies)?;
    sleep(plan.turn);
    let started = Instant::now();
    let changed = change(&mut fleet);
    let seconds = started.elapsed().as_secs_f64();
    sleep(plan.turn);
    let report = users.finish()?;
    changed?;
    let count = |what, count: usize| Check::new(what, count as f64, 0, "");
    let moves = count("connections that had to move", report.moves);
    let checks = vec![
        Check::new("time taken", seconds, 1, " s"),
        count("locks granted", report.granted),
        count("failed", report.failed).at_most(0.0),
        count("lost", report.lost).at_most(0.0),
        if stops_proxies {
            moves
        } else {
            moves.at_most(0.0)
        },
    ];
    Ok(Outcome {
        entries: Vec::new(),
        checks,
    })
}
