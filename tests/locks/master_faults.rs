//! Masters that are down, frozen, full or forgetful.

use testbed::Direction::Replies;
use testbed::{Redis, wait_until};

use crate::rig::*;

#[test]
fn two_dead_masters_are_ridden_out() {
    let (masters, proxy) = rig(5, &[PATIENT]);
    masters[..2].iter().for_each(Redis::kill);
    let grant = proxy.call("LOCK a 60000").grant();
    assert!(proxy.call("LOCK a 60000").is_nil());
    assert!(extend(&proxy, "a", &grant, 1000).int() > 0);
    assert_eq!(unlock(&proxy, "a", &grant), 1);
}

/// The timeout is longer than the client's, so any wait for the frozen master fails the test.
#[test]
fn a_frozen_master_is_not_waited_for() {
    let (masters, proxy) = rig(5, &["timeout: 60000", "max_ttl: 2000000"]);
    masters[4].freeze();
    let grant = proxy.call("LOCK a 2000000").grant();
    wait_for_keys(&masters[..4], "a", 4);
    assert!(proxy.call("LOCK a 2000000").is_nil());
    assert!(extend(&proxy, "a", &grant, 1000).int() > 0);
    assert_eq!(unlock(&proxy, "a", &grant), 1);

    for (master, holder) in masters.iter().zip(["x", "x", "y", "y"]) {
        master.call(format!("SET lock:split {holder}"));
    }
    assert!(proxy.call("LOCK split 2000000").is_nil());
}

#[test]
fn a_split_vote_is_retried_and_a_held_lock_is_not() {
    let (masters, proxy) = rig(3, &[PATIENT, "retry_count: 4"]);
    let attempts = |name: &str, holders: [&str; 3]| {
        for (master, holder) in masters.iter().zip(holders) {
            master.call(format!("SET lock:{name} {holder}"));
            master.call("CONFIG RESETSTAT");
        }
        assert!(proxy.call(format!("LOCK {name} 60000")).is_nil());
        // Each refusal for a held key reads its PTTL, and so does each probe.
        proxy.freeze();
        let refusals = masters
            .iter()
            .map(|master| calls(master, "pttl") - calls(master, "time"))
            .sum::<usize>();
        proxy.thaw();
        refusals
    };
    assert!((2..=3).contains(&attempts("held", ["x", "x", "x"])));
    assert!((10..=16).contains(&attempts("split", ["x", "y", "z"])));
}

#[test]
fn the_quorum_is_of_the_configured_masters_and_they_are_dialled_again() {
    let masters = [
        Redis::stopped(),
        Redis::stopped(),
        Redis::stopped(),
        Redis::start(),
        Redis::start(),
    ];
    let proxy = start(named_locks(
        &masters,
        &["timeout: 60000", "restart_guard: off"],
    ));
    wait_for_voters(&proxy, 2);
    let reasons = [
        "2 of 5",
        "3 needed",
        "A is unreachable (Connection refused)",
        "C is unreachable",
    ];
    proxy
        .call("LOCK a 60000")
        .assert_error("NOQUORUM", &reasons);
    assert!(!has_lock(&masters[4], "a"));
    masters[0].restart();
    let grant = decided(&proxy, "LOCK a 60000").grant();

    masters[0].kill();
    extend(&proxy, "a", &grant, 1000).assert_error("NOQUORUM", &[]);
    assert!(
        has_lock(&masters[4], "a"),
        "a failed extension releases nothing"
    );
    unlock(&proxy, "a", &grant).assert_error("NOQUORUM", &[]);
}

#[test]
fn an_attempt_on_frozen_masters_leaves_no_key_when_they_thaw() {
    for flush_scripts in [false, true] {
        let (masters, proxy) = rig(5, &[]);
        eventually_granted(&proxy, "LOCK warm-up 60000");
        for master in &masters[..3] {
            if flush_scripts {
                master.call("SCRIPT FLUSH");
            }
            master.freeze();
        }
        proxy
            .call("LOCK a 60000")
            .assert_error("NOQUORUM", &["A ", "B ", "C "]);
        masters[..3].iter().for_each(Redis::thaw);
        decided(&proxy, "LOCKINFO other");
        wait_for_keys(&masters, "a", 0);
        decided(&proxy, "LOCK a 60000").grant();
    }
}

#[test]
fn votes_that_come_too_late_are_never_a_grant() {
    let (masters, proxy) = rig(5, &[PATIENT]);
    masters[..3].iter().for_each(Redis::freeze);
    proxy
        .call("LOCK a 1000")
        .assert_error("NOQUORUM", &["had not answered"]);

    // The votes arrive while the proxy itself stands still, until the keys have expired.
    let mut client = proxy.client();
    client.send("LOCK b 2000");
    wait_for_keys(&masters[3..], "b", 2);
    proxy.freeze();
    masters[..3].iter().for_each(Redis::thaw);
    wait_for_keys(&masters, "b", 0);
    proxy.thaw();
    client.read().assert_error("NOQUORUM", &[]);
}

#[test]
fn an_emptied_script_cache_goes_unnoticed() {
    let (masters, proxy) = rig(5, &[PATIENT]);
    let flush = || {
        masters
            .iter()
            .for_each(|master| assert_eq!(master.call("SCRIPT FLUSH"), "OK"))
    };
    let grant = proxy.call("LOCK a 30000").grant();
    flush();
    assert!(extend(&proxy, "a", &grant, 20000).int() > 30_000);
    flush();
    assert_eq!(unlock(&proxy, "a", &grant), 1);
    flush();
    proxy.call("LOCK a 60000").grant();
}

#[test]
fn full_masters_grant_nothing_but_still_extend_and_release() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let mut holder = proxy.client();
    let (plain, kept) = (
        holder.call("LOCK a 60000").grant(),
        holder.call("LOCK b 60000 KEEPALIVE 0").grant(),
    );
    flush_masters(&proxy);
    masters
        .iter()
        .for_each(|master| assert_eq!(master.call("CONFIG SET maxmemory 1"), "OK"));
    proxy
        .call("LOCK c 60000")
        .assert_error("NOQUORUM", &["OOM"]);
    assert!(extend(&proxy, "a", &plain, 1000).int() > 0);
    assert_eq!(unlock(&proxy, "a", &plain), 1);
    assert_eq!(unlock(&proxy, "b", &kept), 1);
    assert_eq!(unlock(&proxy, "never-held", &plain), 0);
    wait_for_voters(&proxy_on(&masters, &[PATIENT]), 3);
}

#[test]
fn a_release_that_a_cut_link_missed_is_made_up() {
    let masters = Redis::start_many(3);
    let (relays, proxy) = relayed(&masters, &[PATIENT, "max_ttl: 600000"]);
    let grant = proxy.call("LOCK a 600000").grant();
    wait_for_keys(&masters, "a", 3);
    relays[0].refuse();
    wait_for_voters(&proxy, 2);
    assert_eq!(unlock(&proxy, "a", &grant), 1);
    relays[0].heal();
    wait_until("the late release", || !has_lock(&masters[0], "a"));
}

#[test]
fn a_lock_whose_client_has_gone_is_cleaned_up() {
    let (masters, proxy) = rig(3, &[PATIENT, "max_ttl: 600000"]);
    masters[..2].iter().for_each(Redis::freeze);
    let mut client = proxy.client();
    client.send("LOCK a 600000");
    wait_for_keys(&masters[2..], "a", 1);
    drop(client);
    wait_for_keys(&masters[2..], "a", 0);
    masters[..2].iter().for_each(Redis::thaw);
    proxy.call("LOCK a 600000").grant();
}

#[test]
fn no_vote_counts_after_the_timeout() {
    let masters = Redis::start_many(3);
    let (relays, proxy) = relayed(&masters, &["timeout: 3000"]);
    let held = eventually_granted(&proxy, "LOCK held 60000");
    relays.iter().for_each(|relay| relay.hold(Replies));
    let mut client = proxy.client();
    client.send_all(&["LOCK a 60000", &format!("EXTEND held {} 1000", held.token)]);
    wait_for_keys(&masters, "a", 3);
    proxy.freeze();
    relays.iter().for_each(|relay| relay.release(Replies));
    wait_for_master_clock(&masters[0], 3100);
    proxy.thaw();
    client.read().assert_error("NOQUORUM", &[]);
    client.read().assert_error("NOQUORUM", &[]);
    wait_for_keys(&masters, "a", 0);
}

#[test]
fn a_master_that_is_a_replica_is_dialled_again() {
    let masters = Redis::start_many(2);
    let (relays, _proxy) = relayed(&masters[..1], &[PATIENT]);
    let before = relays[0].accepted();
    masters[0].replicate(&masters[1]);
    wait_until("a new connection", || relays[0].accepted() > before);
}
