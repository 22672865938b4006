//! `redlock-proxy run` when proxies, masters and its own processes fail.

use testbed::{Port, Process, Redis, Signal, locks, wait_until};

use crate::setup::{
    Locking, assert_has, children_of, has_ended, renewals, run, signal, start_job, wait_for_waiters,
};

const SLEEPER: &str = "echo pid=$$; exec sleep 90";
/// Neither the shell nor its child, whose id it gives, will stop for SIGTERM.
const STUBBORN: &str = "trap '' TERM; sleep 90 & echo pid=$!; wait";
/// The same, in a process group that `timeout` makes.
const STUBBORN_OFFSHOOT: &str =
    r#"timeout 90 sh -c "trap '' TERM; echo pid=\$\$; exec sleep 90"; true"#;
const TTL: [&str; 2] = ["--ttl", "8s"];

fn keeper_of(run: &Process, job: i32) -> i32 {
    let mut children = children_of(run).into_iter();
    children.find(|&child| child != job).unwrap()
}

#[test]
fn it_renews_past_the_ttl_and_moves_on_from_dead_and_frozen_proxies() {
    let locking = Locking::start();
    let (dying, freezing) = (locking.another_proxy(), locking.another_proxy());
    let absent = Port::reserve();
    let command = run(&[&absent, &dying, &freezing, &locking.proxy], &TTL, SLEEPER);
    let (run, job) = start_job(command);
    dying.kill();
    wait_until("a renewal elsewhere", || renewals(&freezing) >= 1.0);
    freezing.freeze();
    wait_until("renewals past the ttl", || renewals(&locking.proxy) >= 3.0);
    assert!(!has_ended(job) && locking.proxy.call("LOCK job 1000").is_nil());
    assert_eq!(run.terminate().code(), Some(128 + 15));
    assert!(locking.is_free());
}

#[test]
fn a_waiter_moves_on_from_drained_and_frozen_proxies() {
    let locking = Locking::start();
    let (draining, freezing) = (locking.another_proxy(), locking.another_proxy());
    let mut holder = locking.proxy.client();
    let held = holder.call("LOCK job 60000 KEEPALIVE 0").grant();
    let proxies: [&dyn std::fmt::Display; 3] = [&draining, &freezing, &locking.proxy];
    let run = Process::spawn("run", &mut run(&proxies, &["--wait", "5m"], "exit 7"));
    wait_for_waiters(&draining, 1);
    draining.terminate();
    wait_for_waiters(&freezing, 1);
    freezing.freeze();
    wait_for_waiters(&locking.proxy, 1);
    assert_eq!(holder.call(format!("UNLOCK job {}", held.token)), 1);
    assert_eq!(run.wait_for_exit().code(), Some(7));
}

#[test]
fn a_waiter_moves_on_from_a_proxy_with_no_quorum() {
    let (cut_off, locking) = (Locking::start(), Locking::start());
    cut_off.masters().iter().for_each(Redis::kill);
    let mut command = run(
        &[&cut_off.proxy, &locking.proxy],
        &["--wait", "1h"],
        "exit 7",
    );
    let run = Process::spawn("run", &mut command);
    assert_eq!(run.wait_for_exit().code(), Some(7));
}

#[test]
fn renewals_keep_pace_with_a_lowered_max_ttl() {
    let locking = Locking::start();
    let (run, job) = start_job(locking.run(&["--ttl", "40s"], SLEEPER));
    let before = renewals(&locking.proxy);
    let lowered = locks(locking.masters(), &["max_ttl: 4000", "timeout: 2000"]);
    locking.proxy.reload_pool(lowered);
    let renewed = |times| renewals(&locking.proxy) >= before + times;
    wait_until("renewals", || renewed(2.0));
    assert!(!has_ended(job) && !renewed(20.0));
    assert_eq!(run.terminate().code(), Some(128 + 15));
}

#[test]
fn a_waiter_rides_out_the_restart_of_its_only_proxy() {
    let mut locking = Locking::start();
    let held = locking.proxy.call("LOCK job 60000").grant();
    let run = Process::spawn("run", &mut locking.run(&["--wait", "5m"], "exit 7"));
    wait_for_waiters(&locking.proxy, 1);
    locking.proxy.terminate();
    locking.proxy.restart();
    wait_for_waiters(&locking.proxy, 1);
    locking.proxy.call(format!("UNLOCK job {}", held.token));
    assert_eq!(run.wait_for_exit().code(), Some(7));
}

#[test]
fn a_lock_that_is_taken_away_stops_the_command_gently_first() {
    let locking = Locking::start();
    let script = "trap 'echo tidying up; exit 0' TERM; sleep 90 & echo pid=$!; wait";
    let (run, child) = start_job(locking.run(&[], script));
    assert_eq!(locking.proxy.call("LOCKBREAK job"), 1);
    assert_eq!(run.wait_for_exit().code(), Some(76));
    assert_has(&run.log(), &["tidying up", "lock \"job\" was lost"]);
    assert!(has_ended(child));
}

#[test]
fn with_its_proxy_frozen_the_command_is_dead_before_a_rival_gets_the_lock() {
    let locking = Locking::start();
    let rival = locking.another_proxy();
    let (run, child) = start_job(locking.run(&TTL, STUBBORN));
    locking.proxy.freeze();
    rival.call("LOCK job 5000 WAIT 50000").grant();
    assert!(has_ended(child));
    assert_eq!(run.wait_for_exit().code(), Some(76));
    assert_has(&run.log(), &["could not be renewed", "timed out"]);
}

#[test]
fn a_lock_that_is_gone_when_the_command_ends_counts_as_lost() {
    let locking = Locking::start();
    let (run, job) = start_job(locking.run(&["--ttl", "60s"], SLEEPER));
    assert_eq!(locking.proxy.call("LOCKBREAK job"), 1);
    signal(job, Signal::SIGTERM);
    assert_eq!(run.wait_for_exit().code(), Some(76));
    assert_has(&run.log(), &["was lost before the command ended"]);
}

#[test]
fn a_group_that_the_command_started_is_stopped_whatever_fails() {
    let locking = Locking::start();
    let faults: [&dyn Fn(&Process); 2] = [&|run| run.kill(), &|_| locking.proxy.freeze()];
    let rival = locking.another_proxy();
    for fault in faults {
        let (run, offshoot) = start_job(locking.run(&TTL, STUBBORN_OFFSHOOT));
        fault(&run);
        let grant = rival.call("LOCK job 5000 WAIT 50000").grant();
        assert!(has_ended(offshoot));
        assert_eq!(rival.call(format!("UNLOCK job {}", grant.token)), 1);
    }
}

#[test]
fn a_suspended_waiter_gives_up_its_turn_and_asks_again() {
    let locking = Locking::start();
    let held = locking.proxy.call("LOCK job 60000").grant();
    let run = Process::spawn("run", &mut locking.run(&["--wait", "5m"], "exit 7"));
    wait_for_waiters(&locking.proxy, 1);
    run.freeze();
    locking.proxy.call(format!("UNLOCK job {}", held.token));
    let rival = locking.proxy.call("LOCK job 60000 WAIT 50000").grant();
    run.thaw();
    wait_for_waiters(&locking.proxy, 1);
    locking.proxy.call(format!("UNLOCK job {}", rival.token));
    assert_eq!(run.wait_for_exit().code(), Some(7));
}

#[test]
fn a_lost_quorum_stops_the_command() {
    let locking = Locking::start();
    let (run, job) = start_job(locking.run(&TTL, SLEEPER));
    locking.masters()[..2].iter().for_each(Redis::kill);
    assert_eq!(run.wait_for_exit().code(), Some(76));
    assert!(has_ended(job));
}

#[test]
fn killing_run_stops_the_command_and_only_then_frees_the_lock() {
    let locking = Locking::start();
    let (run, child) = start_job(locking.run(&TTL, STUBBORN));
    run.kill();
    locking.proxy.call("LOCK job 5000 WAIT 50000").grant();
    assert!(has_ended(child));
}

#[test]
fn killing_the_keeper_stops_the_command() {
    let locking = Locking::start();
    let (run, job) = start_job(locking.run(&[], SLEEPER));
    signal(keeper_of(&run, job), Signal::SIGKILL);
    assert_eq!(run.wait_for_exit().code(), Some(76));
    assert!(has_ended(job));
}

#[test]
fn the_keeper_outlasts_signals_and_a_frozen_run() {
    let locking = Locking::start();
    let (run, job) = start_job(locking.run(&TTL, SLEEPER));
    signal(keeper_of(&run, job), Signal::SIGTERM);
    run.freeze();
    let before = renewals(&locking.proxy);
    wait_until("renewals", || renewals(&locking.proxy) >= before + 2.0);
    run.thaw();
    assert_eq!(run.terminate().code(), Some(128 + 15));
    assert!(locking.is_free());
}
