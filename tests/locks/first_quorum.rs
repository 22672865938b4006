//! The nearest quorum is asked at once, and the other masters a moment later.

use std::time::Duration;

use testbed::Direction::Replies;
use testbed::{Grant, Proxy, Redis, Relay, wait_for, wait_until};

use crate::rig::*;

const LONG: &str = "max_ttl: 600000";

/// Locks and unlocks until that costs only a quorum, as it does unless the machine is slow. Lists
/// those of these masters that were passed by.
fn passed_by(masters: &[Redis], quorum: usize, proxy: &Proxy) -> Vec<usize> {
    let keys_set = || -> Vec<usize> { masters.iter().map(|it| calls(it, "set")).collect() };
    let mut client = proxy.client();
    wait_for("a brief lock to cost only a quorum", || {
        let before = keys_set();
        let grant = client.call("LOCK brief 600000").grant();
        assert_eq!(client.call(format!("UNLOCK brief {}", grant.token)), 1);
        // Each master gets its calls in order, so it has had all that it will once it has this.
        let marker = client.call("LOCK marker 600000").grant();
        wait_for_keys(masters, "marker", masters.len());
        assert!(masters.iter().all(|master| !has_lock(master, "brief")));
        let after = keys_set();
        assert_eq!(client.call(format!("UNLOCK marker {}", marker.token)), 1);
        wait_for_keys(masters, "marker", 0);
        let passed_by: Vec<_> = (0..masters.len())
            .filter(|at| after[*at] == before[*at] + 1)
            .collect();
        (passed_by.len() == masters.len() - quorum).then_some(passed_by)
    })
}

#[test]
fn a_brief_lock_costs_only_a_quorum_and_a_long_one_reaches_every_master() {
    let (masters, proxy) = rig(5, &[PATIENT, LONG]);
    assert_eq!(passed_by(&masters, 3, &proxy).len(), 2);
    let grant = proxy.call("LOCK long 600000").grant();
    wait_for_keys(&masters, "long", 5);
    assert_eq!(unlock(&proxy, "long", &grant), 1);
    wait_for_keys(&masters, "long", 0);
}

#[test]
fn a_far_master_is_asked_later() {
    let masters = Redis::start_many(3);
    let relay = Relay::to(&masters[0]);
    relay.delay(Replies, Duration::from_millis(50));
    let addrs = [relay.addr(), masters[1].addr(), masters[2].addr()];
    let proxy = proxy_on(&addrs, &[PATIENT, LONG]);
    assert_eq!(passed_by(&masters, 2, &proxy), [0]);
}

#[test]
fn a_frozen_master_leaves_the_first_quorum_before_its_timeout_and_keeps_nothing() {
    let (masters, proxy) = rig(5, &["timeout: 60000", LONG]);
    flush_masters(&proxy);
    masters[0].freeze();
    assert_eq!(passed_by(&masters[1..], 3, &proxy).len(), 1);
    assert_eq!(proxy.metric("redlock_master_voting", &[]), Some(5.0));
    masters[0].thaw();
    flush_masters(&proxy);
    assert!(!has_lock(&masters[0], "brief") && !has_lock(&masters[0], "marker"));
}

#[test]
fn a_frozen_master_is_not_sent_the_script_with_every_release() {
    let (masters, proxy) = rig(3, &["timeout: 1000", LONG]);
    let (mut client, before) = (proxy.client(), calls(&masters[0], "eval"));
    masters[0].freeze();
    wait_for_voters(&proxy, 2);
    for _ in 0..200 {
        let grant = wait_for("a grant", || client.call("LOCK a 2000").try_grant());
        client.call(format!("UNLOCK a {}", grant.token));
    }
    masters[0].thaw();
    wait_for_voters(&proxy, 3);
    // Probes count too.
    let scripts = calls(&masters[0], "eval") - before;
    assert!(scripts < 100, "{scripts}");
}

#[test]
fn later_masters_decide_what_the_first_quorum_cannot() {
    let (masters, proxy) = rig(5, &[PATIENT, LONG]);
    let grant = lock_only_on(&masters, &[2, 3, 4], &proxy, "LOCK a 600000");
    assert!(proxy.call("LOCK a 600000").is_nil());
    assert_eq!(unlock(&proxy, "a", &grant), 1);
    wait_for_keys(&masters, "a", 0);
}

#[test]
fn a_refused_waiter_gets_a_ticket_on_every_master_and_no_key() {
    let (masters, proxy) = rig(5, &[PATIENT, LONG]);
    let holder = proxy_on(&masters, &[PATIENT, LONG]);
    let grant = lock_only_on(&masters, &[0, 1, 2], &holder, "LOCK a 600000");
    let mut client = waiter(&proxy, "LOCK a 600000 WAIT 60000", 1);
    wait_for_tickets(&masters, "a", 1);
    wait_for_keys(&masters[3..], "a", 0);
    assert_eq!(unlock(&holder, "a", &grant), 1);
    assert_eq!(unlock(&proxy, "a", &client.read().grant()), 1);
    wait_for_tickets(&masters, "a", 0);
    wait_for_keys(&masters, "a", 0);
}

/// A waiter's grant on three masters, of which this one still has another key, as it would if the last
/// holder's release were late.
fn granted_beside_a_late_key(late: usize) -> (Vec<Redis>, Proxy, Grant) {
    let (masters, proxy) = rig(3, &[PATIENT, LONG]);
    assert_eq!(masters[late].call("SET lock:a late"), "OK");
    let first = proxy.call("LOCK a 600000").grant();
    let mut client = waiter(&proxy, "LOCK a 600000 WAIT 60000 OWNER second", 1);
    wait_for_tickets(&masters, "a", 1);
    assert_eq!(unlock(&proxy, "a", &first), 1);
    let grant = client.read().grant();
    flush_masters(&proxy);
    (masters, proxy, grant)
}

#[test]
fn a_waiter_that_one_master_refused_extends_after_another_has_died() {
    // The first master refuses before the grant, and the last after it.
    for late in [0, 2] {
        let (masters, proxy, grant) = granted_beside_a_late_key(late);
        masters[1].kill();
        wait_for_voters(&proxy, 2);
        assert_eq!(masters[late].call("DEL lock:a"), 1);
        assert!(extend(&proxy, "a", &grant, "600000 RESET").int() > 0);
        let value = format!("{}|second", grant.token);
        assert_eq!(masters[late].call("GET lock:a"), value);
        assert_eq!(unlock(&proxy, "a", &grant), 1);
        wait_until("the release", || !has_lock(&masters[late], "a"));
    }
}

#[test]
fn a_waiters_lock_reaches_the_master_that_refused_it_with_no_extension() {
    let (masters, proxy, grant) = granted_beside_a_late_key(0);
    assert_eq!(masters[0].call("DEL lock:a"), 1);
    let value = format!("{}|second", grant.token);
    wait_until("the heal", || masters[0].call("GET lock:a") == value);
    assert_eq!(unlock(&proxy, "a", &grant), 1);
}

#[test]
fn a_refused_extension_leaves_no_key_on_a_master_that_missed_the_break() {
    let (masters, proxy) = rig(3, &[PATIENT, LONG]);
    let grant = proxy.call("LOCK a 60000").grant();
    wait_for_keys(&masters, "a", 3);
    let tombstone = format!("redlock-proxy:v1:ended:{}:lock:a", grant.token);
    for master in &masters[..2] {
        master.call(format!("SET {tombstone} broken PX 600000"));
        assert_eq!(master.call("DEL lock:a"), 1);
    }
    // The reply does not wait for the last master, so it may take a repeat to reach that.
    wait_until("the key to go", || {
        assert_eq!(extend(&proxy, "a", &grant, "600000 RESET"), 0);
        !has_lock(&masters[2], "a")
    });
}

#[test]
fn a_release_that_finds_the_note_of_a_heal_reaches_the_later_masters() {
    let (masters, proxy) = rig(3, &[PATIENT, LONG]);
    let mut client = proxy.client();
    let (mut first, mut later) = (masters[0].client(), masters[2].client());
    assert_eq!(first.call("SET redlock-proxy:v1:healed 1"), "OK");
    for _ in 0..20 {
        let token = client.call("LOCK a 600000").grant().token;
        // What a heal through another proxy leaves.
        first.call(format!("SET redlock-proxy:v1:healed:{token}|lock:a 1"));
        later.call(format!("SET lock:a {token}|"));
        assert_eq!(client.call(format!("UNLOCK a {token}")), 1);
        wait_for_keys(&masters, "a", 0);
    }
}

#[test]
fn a_drain_sends_the_later_masters_their_releases() {
    let (masters, proxy) = rig(5, &[PATIENT, LONG]);
    let grant = proxy.call("LOCK a 600000").grant();
    wait_for_keys(&masters, "a", 5);
    assert_eq!(unlock(&proxy, "a", &grant), 1);
    proxy.signal(testbed::Signal::SIGTERM);
    wait_for_keys(&masters, "a", 0);
}
