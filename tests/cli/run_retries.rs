//! `redlock-proxy run` when a reply to its LOCK is lost.

use testbed::{Direction, Process, Relay};

use crate::setup::{Locking, run, wait_for_waiters};

/// Starts `run`, and returns once its grant is held up in the relay.
fn granted_unseen(locking: &Locking, relay: &Relay) -> Process {
    let held = locking.proxy.call("LOCK job 60000").grant();
    let flags = ["--ttl", "60s", "--wait", "50s"];
    let run = Process::spawn("run", &mut run(&[relay], &flags, "exit 7"));
    wait_for_waiters(&locking.proxy, 1);
    relay.hold_open(Direction::Replies);
    locking.proxy.call(format!("UNLOCK job {}", held.token));
    relay.wait_until_holding(Direction::Replies, "*4");
    run
}

#[test]
fn a_grant_whose_reply_is_lost_is_asked_for_again() {
    let locking = Locking::start();
    let relay = Relay::to(&locking.proxy);
    let run = granted_unseen(&locking, &relay);
    relay.cut();
    assert_eq!(run.wait_for_exit().code(), Some(7));
    assert!(locking.is_free());
}

#[test]
fn a_run_that_is_killed_just_as_it_is_granted_leaves_no_lock() {
    let locking = Locking::start();
    let relay = Relay::to(&locking.proxy);
    granted_unseen(&locking, &relay).kill();
    locking.proxy.call("LOCK job 1000 WAIT 20000").grant();
}
