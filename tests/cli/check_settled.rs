//! `check --settled`, the gate between the steps of a roll-out.

use std::process::Command;

use testbed::{Process, Proxy, Redis, locks, proxy};

use crate::check::assert_says;
use crate::setup::{assert_has, finish, program};

fn check(proxy: &Proxy, flags: &[&str]) -> Command {
    let mut command = program(&["check", "-c"]);
    command.arg(proxy.config_path()).args(flags);
    command
}

fn pool_of(masters: &[Redis]) -> String {
    let named = masters
        .iter()
        .zip('A'..)
        .map(|(it, name)| format!("{it} {name}"));
    locks(named, &["timeout: 2s", "max_ttl: 2s"])
}

fn serving(masters: &[Redis]) -> Proxy {
    let proxy = proxy!(pool_of(masters));
    proxy.call("LOCK warm 2000 WAIT 50000").grant();
    proxy
}

#[test]
fn a_quorum_is_not_enough() {
    let masters = Redis::start_many(3);
    let proxy = serving(&masters);
    let patient = ["--settled", "--wait", "1m"];
    assert_says(&finish(&mut check(&proxy, &patient)), 0, &["Settled"]);

    masters[2].kill();
    assert_says(&finish(&mut check(&proxy, &[])), 0, &["2 of 3"]);
    for flags in [&["--settled"][..], &["--settled", "--wait", "500ms"]] {
        let outcome = finish(&mut check(&proxy, flags));
        assert_says(&outcome, 1, &["NOT SETTLED: C has no vote"]);
    }
}

#[test]
fn it_shows_progress_and_passes_once_a_restarted_master_votes() {
    let masters = Redis::start_many(3);
    let proxy = serving(&masters);
    masters[2].kill();
    let gate = Process::spawn("check", &mut check(&proxy, &["--settled", "--wait", "1m"]));
    gate.wait_for_log("of 1m: pool main: C has no vote: it is unreachable");
    masters[2].restart();
    assert_eq!(gate.wait_for_exit().code(), Some(0), "{}", gate.log());
    assert_has(&gate.log(), &["3 of 3 masters may vote", "Settled"]);

    masters[0].kill();
    proxy.call("LOCK orders 2000 WAIT 50000").grant();
}

#[test]
fn a_change_of_the_list_settles_only_after_every_proxy_has_taken_it() {
    let masters = Redis::start_many(4);
    let (proxy, laggard) = (serving(&masters), serving(&masters));
    proxy.reload_pool(pool_of(&masters[..3]));
    proxy.wait_for_log("reloaded");
    let outcome = finish(&mut check(&proxy, &["--settled", "--wait", "1s"]));
    assert_says(
        &outcome,
        1,
        &["3 of 3", "NOT SETTLED: the change from the masters"],
    );

    laggard.kill();
    let outcome = finish(&mut check(&proxy, &["--settled", "--wait", "1m"]));
    assert_says(&outcome, 0, &["Settled"]);
}

#[test]
fn what_fails_a_plain_check_fails_the_gate_without_a_wait() {
    let masters = Redis::start_many(3);
    let proxy = proxy!(locks(&masters, &["timeout: 20s", "restart_guard: off"]));
    let outcome = finish(&mut check(&proxy, &["--settled", "--wait", "1h"]));
    assert_says(&outcome, 1, &["the restart guard is off"]);
    assert_eq!(finish(&mut check(&proxy, &["--wait", "1s"])).code, Some(2));
}
