//! `redlock-proxy run` when its processes pause between the grant and the command's start.

use std::fs;
use std::process::Command;

use testbed::{Direction, Process, Relay, Signal, wait_until};

use crate::setup::{
    Locking, assert_has, children_of, finish, has_ended, renewals, run, signal, wait_for_waiters,
};

const STARTED: &str = "hello from the job";

/// A `run` that has the lock, and whose last renewal before the command's start is held back.
struct AboutToStart {
    run: Process,
    keeper: i32,
    /// The process that is to become the command.
    gate: i32,
    relay: Relay,
    locking: Locking,
}

impl AboutToStart {
    fn new() -> Self {
        let locking = Locking::start();
        let relay = Relay::to(&locking.proxy);
        let held = locking.proxy.call("LOCK job 60000").grant();
        let script = format!("echo {STARTED}; exec sleep 90");
        let mut command = run(&[&relay], &["--ttl", "8s", "--wait", "5m"], &script);
        let run = Process::spawn("run", &mut command);
        wait_for_waiters(&locking.proxy, 1);
        relay.hold(Direction::Requests);
        assert_eq!(locking.proxy.call(format!("UNLOCK job {}", held.token)), 1);
        relay.wait_until_holding(Direction::Requests, "EXTEND");
        let [keeper, gate] = children_of(&run)[..] else {
            panic!("the command's process does not exist before the last renewal");
        };
        Self {
            run,
            keeper,
            gate,
            relay,
            locking,
        }
    }

    fn give_the_lock_to_a_rival(&self) {
        self.locking.proxy.call("LOCK job 60000 WAIT 50000").grant();
    }

    fn assert_never_starts(&self) {
        assert!(!self.run.log().contains(STARTED), "{}", self.run.log());
    }
}

#[test]
fn a_lock_that_is_lost_while_run_is_paused_starts_nothing() {
    let at = AboutToStart::new();
    at.run.freeze();
    assert_eq!(at.locking.proxy.call("LOCKBREAK job"), 1);
    at.relay.heal();
    at.give_the_lock_to_a_rival();
    at.run.thaw();
    assert_eq!(at.run.wait_for_exit().code(), Some(69));
    assert_has(&at.run.log(), &["was lost before the command started"]);
    at.assert_never_starts();
}

#[test]
fn a_command_that_starts_while_run_is_paused_is_stopped_with_its_lock() {
    let at = AboutToStart::new();
    at.run.freeze();
    at.relay.heal();
    at.run.wait_for_log(STARTED);
    assert_eq!(at.locking.proxy.call("LOCKBREAK job"), 1);
    wait_until("the command to be stopped", || has_ended(at.gate));
    at.run.thaw();
    assert_eq!(at.run.wait_for_exit().code(), Some(76));
}

#[test]
fn nothing_starts_after_all_of_run_was_paused_past_the_lease() {
    let at = AboutToStart::new();
    signal(at.gate, Signal::SIGSTOP);
    wait_until("the gate to stop", || {
        let status = fs::read_to_string(format!("/proc/{}/status", at.gate));
        status.unwrap().contains("State:\tT")
    });
    at.relay.heal();
    wait_until("the permit", || renewals(&at.locking.proxy) >= 2.0);
    at.run.freeze();
    signal(at.keeper, Signal::SIGSTOP);
    at.give_the_lock_to_a_rival();
    signal(at.gate, Signal::SIGCONT);
    wait_until("the gate to end", || has_ended(at.gate));
    at.run.thaw();
    assert!(matches!(at.run.wait_for_exit().code(), Some(69 | 76)));
    assert_has(&at.run.log(), &["the command was not started"]);
    at.assert_never_starts();
}

#[test]
fn nothing_starts_when_the_keeper_is_killed_first() {
    let at = AboutToStart::new();
    at.run.freeze();
    signal(at.keeper, Signal::SIGKILL);
    wait_until("the gate to end", || has_ended(at.gate));
    at.run.thaw();
    assert_eq!(at.run.wait_for_exit().code(), Some(76));
    at.assert_never_starts();
}

#[test]
fn the_command_inherits_nothing_of_the_gate() {
    let script = "ls /proc/self/fd; env | grep -c REDLOCK_PROXY_";
    let direct = finish(Command::new("sh").args(["-c", script]));
    let locking = Locking::start();
    let under_run = finish(&mut locking.run(&[], script));
    assert_eq!(under_run.stdout, direct.stdout);
}
