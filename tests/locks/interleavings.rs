//! The delays that break simpler versions of the protocol, as `docs/safety.md` lists them.

use testbed::Direction::{Replies, Requests};
use testbed::{Redis, Relay, wait_until};

use crate::rig::*;

/// Delivers what a relay was holding, and returns once its master has run it.
fn deliver(relay: &Relay, master: &Redis) {
    master.call("CONFIG RESETSTAT");
    relay.release(Requests);
    wait_until("the held batch to run", || {
        master.info("cmdstat_evalsha").is_some()
    });
}

#[test]
fn a_late_clean_up_does_not_delete_a_later_attempts_key() {
    let masters = Redis::start_many(3);
    let (relays, proxy) = relayed(&masters, &[PATIENT, "retry_count: 0"]);
    masters[1..]
        .iter()
        .for_each(|master| drop(master.call("SET lock:a other")));
    relays[1..].iter().for_each(|relay| relay.hold(Replies));
    let mut client = proxy.client();
    client.send("LOCK a 60000");
    wait_for_keys(&masters, "a", 3);
    let first_value = masters[0].call("GET lock:a");
    relays[0].hold_open(Requests);
    relays[1..].iter().for_each(|relay| relay.release(Replies));
    assert!(client.read().is_nil());
    relays[0].wait_until_holding(Requests, &first_value.text()[..40]);

    relays[0].hang_up();
    wait_for_keys(&masters[..1], "a", 0);
    masters[1].call("DEL lock:a");
    let grant = eventually_granted(&proxy, "LOCK a 60000");
    deliver(&relays[0], &masters[0]);
    assert!(
        masters[0]
            .call("GET lock:a")
            .text()
            .starts_with(&grant.token)
    );
}

#[test]
fn the_clean_up_is_written_to_a_silent_master_and_needs_no_cached_script() {
    let masters = Redis::start_many(3);
    let (relays, proxy) = relayed(&masters, &["timeout: 1000", "max_ttl: 600000"]);
    eventually_granted(&proxy, "LOCK warm-up 60000");
    wait_for_keys(&masters, "warm-up", 3);
    relays[..2].iter().for_each(|relay| relay.hold(Requests));
    proxy
        .call("LOCK stranded 600000")
        .assert_error("NOQUORUM", &[]);
    for relay in &relays[..2] {
        relay.wait_until_holding(Requests, "Runs a batch of lock operations");
    }
    // With the proxy gone, only what it had written can undo the attempt.
    proxy.kill();
    for (relay, master) in relays.iter().zip(&masters[..2]) {
        deliver(relay, master);
    }
    wait_for_keys(&masters, "stranded", 0);
}

#[test]
fn fences_rise_across_quorums_that_share_one_master() {
    let (masters, proxy) = rig(5, &[PATIENT]);
    let other = proxy_on(&masters, &[PATIENT]);
    let first = lock_only_on(&masters, &[0, 1, 2], &proxy, "LOCK a 60000");
    // A failed attempt leaves its mark on a minority.
    assert!(other.call("LOCK a 60000").is_nil());
    flush_masters(&other);
    masters
        .iter()
        .for_each(|master| drop(master.call("PEXPIRE lock:a 1")));
    wait_for_keys(&masters, "a", 0);
    let second = lock_only_on(&masters, &[2, 3, 4], &other, "LOCK a 60000");
    assert_eq!(unlock(&other, "a", &second), 1);
    let third = lock_only_on(&masters, &[0, 1, 4], &proxy, "LOCK a 60000");
    assert!(first.fence < second.fence && second.fence < third.fence);
}

#[test]
fn a_late_acquire_cannot_let_an_extension_span_another_holder() {
    let masters = Redis::start_many(3);
    let (relays, slow) = relayed(&masters, &[PATIENT]);
    let other = proxy_on(&masters, &[PATIENT]);
    relays[2].hold(Requests);
    let x = slow.call("LOCK contested 60000").grant();
    relays[2].wait_until_holding(Requests, "contested");
    masters[0].call("DEL lock:contested");
    let y = other.call("LOCK contested 60000").grant();
    assert_eq!(unlock(&other, "contested", &y), 1);
    flush_masters(&other);

    deliver(&relays[2], &masters[2]);
    assert!(!has_lock(&masters[2], "contested"));
    assert_eq!(extend(&slow, "contested", &x, 1000), 0);
}

#[test]
fn a_release_that_overtakes_its_acquire_leaves_no_key() {
    let masters = Redis::start_many(3);
    let (relays, slow) = relayed(&masters, &[PATIENT]);
    let other = proxy_on(&masters, &[PATIENT]);
    relays[2].hold(Requests);
    let grant = slow.call("LOCK overtaken 60000").grant();
    relays[2].wait_until_holding(Requests, "overtaken");
    assert_eq!(unlock(&other, "overtaken", &grant), 1);
    flush_masters(&other);
    deliver(&relays[2], &masters[2]);
    wait_for_keys(&masters, "overtaken", 0);
}

/// Extends a lock that the third master lacks, and stops just before that master is healed.
fn pause_before_healing(
    relays: &[Relay],
    masters: &[Redis],
    proxy: &testbed::Proxy,
    grant: &testbed::Grant,
) {
    masters[2].call("CONFIG RESETSTAT");
    relays[2].hold(Replies);
    assert!(extend(proxy, "healed", grant, 1000).int() > 0);
    relays[2].wait_until_holding(Replies, "lacks");
    relays[2].hold(Requests);
    relays[2].release(Replies);
    relays[2].wait_until_holding(Requests, "healed");
}

#[test]
fn healing_respects_the_tombstone_of_a_released_keepalive_lock() {
    let masters = Redis::start_many(3);
    let (relays, renewer) = relayed(&masters, &[PATIENT]);
    let other = proxy_on(&masters, &[PATIENT]);
    let mut holder = renewer.client();
    let grant = holder.call("LOCK healed 60000 KEEPALIVE 0").grant();
    wait_for_keys(&masters, "healed", 3);
    masters[2].call("DEL lock:healed");
    pause_before_healing(&relays, &masters, &renewer, &grant);
    assert_eq!(unlock(&other, "healed", &grant), 1);
    flush_masters(&other);
    deliver(&relays[2], &masters[2]);
    assert!(!has_lock(&masters[2], "healed"));
}

#[test]
fn healing_is_refused_once_the_mark_has_changed() {
    let masters = Redis::start_many(3);
    let (relays, slow) = relayed(&masters, &[PATIENT]);
    let other = proxy_on(&masters, &[PATIENT]);
    let x = lock_only_on(&masters, &[0, 1], &slow, "LOCK healed 60000");
    pause_before_healing(&relays, &masters, &slow, &x);
    masters[0].call("DEL lock:healed");
    let y = other.call("LOCK healed 60000").grant();
    assert_eq!(unlock(&other, "healed", &y), 1);
    flush_masters(&other);
    deliver(&relays[2], &masters[2]);
    assert_eq!(extend(&slow, "healed", &x, 1000), 0);
}

#[test]
fn a_rivals_key_that_wins_later_is_not_healed_over() {
    let masters = Redis::start_many(3);
    let (relays, slow) = relayed(&masters, &[PATIENT]);
    let x = lock_only_on(&masters, &[0, 1], &slow, "LOCK healed 60000");
    masters[2].call("SET lock:healed rival");
    pause_before_healing(&relays, &masters, &slow, &x);
    // The lease runs out on B, where the rival then wins, and releases.
    masters[1..]
        .iter()
        .for_each(|master| assert_eq!(master.call("DEL lock:healed"), 1));
    deliver(&relays[2], &masters[2]);
    assert_eq!(extend(&slow, "healed", &x, 1000), 0);
}
