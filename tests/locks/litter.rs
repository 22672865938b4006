//! What must not be left on the masters.

use testbed::Direction::{Replies, Requests};
use testbed::{Redis, wait_until};

use crate::rig::*;

const LONG: &str = "max_ttl: 600000";

#[test]
fn a_heal_does_not_bring_back_a_lock_that_another_proxy_released() {
    let masters = Redis::start_many(3);
    let (relays, slow) = relayed(&masters, &[PATIENT, LONG]);
    let other = proxy_on(&masters, &[PATIENT, LONG]);
    relays[2].hold(Requests);
    let grant = slow.call("LOCK a 600000").grant();
    assert!(extend(&slow, "a", &grant, "600000 RESET").int() > 0);
    assert_eq!(unlock(&other, "a", &grant), 1);
    flush_masters(&other);

    masters[2].call("CONFIG RESETSTAT");
    relays[2].release(Requests);
    wait_until("the heal to be withdrawn", || calls(&masters[2], "del") > 0);
    wait_for_keys(&masters, "a", 0);
    assert_eq!(extend(&slow, "a", &grant, 1000), 0);
}

#[test]
fn a_release_that_a_heal_slips_past_is_sent_again() {
    let masters = Redis::start_many(3);
    let (relays, releaser) = relayed(&masters, &[PATIENT, LONG]);
    let healer = proxy_on(&masters, &[PATIENT, LONG]);
    let grant = healer.call("LOCK a 600000").grant();
    wait_for_keys(&masters, "a", 3);
    relays[..2].iter().for_each(|relay| relay.hold(Requests));
    let mut client = releaser.client();
    client.send(format!("UNLOCK a {}", grant.token));
    wait_for_keys(&masters[2..], "a", 0);
    assert!(extend(&healer, "a", &grant, 1000).int() > 0);
    wait_for_metric(&healer, "redlock_lock_heals_total", 1);

    relays[..2].iter().for_each(|relay| relay.release(Requests));
    assert_eq!(client.read(), 1);
    wait_for_keys(&masters, "a", 0);
}

#[test]
fn a_refused_extend_leaves_nothing() {
    let (masters, proxy) = rig(5, &[PATIENT, LONG]);
    let grant = proxy.call("LOCK a 300000").grant();
    wait_for_keys(&masters, "a", 5);
    masters[..3]
        .iter()
        .for_each(|master| drop(master.call("DEL lock:a")));
    assert_eq!(extend(&proxy, "a", &grant, "600000 RESET"), 0);
    wait_for_keys(&masters, "a", 0);
    masters[0].kill();
    eventually_granted(&proxy, "LOCK a 60000");
}

#[test]
fn made_up_tokens_store_nothing() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let fence = proxy.call("LOCK held 60000").grant().fence;
    flush_masters(&proxy);
    let before = masters[0].call("DBSIZE");
    let made_up = |number: u32| {
        let token = format!("01{fence:014x}{number:024x}");
        [
            format!("UNLOCK held {token}"),
            format!("EXTEND {number} {token} 1000"),
        ]
    };
    let commands: Vec<_> = (0..500).flat_map(made_up).collect();
    assert!(
        proxy
            .client()
            .pipeline(&commands)
            .iter()
            .all(|reply| *reply == 0)
    );
    flush_masters(&proxy);
    assert_eq!(masters[0].call("DBSIZE"), before);
}

#[test]
fn locks_that_were_all_released_do_not_hold_up_a_new_prefix() {
    let settings = [PATIENT, "max_ttl: 3600000"];
    let (masters, proxy) = rig(3, &settings);
    let take = |name: u32| (name, proxy.call(format!("LOCK {name} 3600000")).grant());
    for (name, grant) in (0..400).map(take).collect::<Vec<_>>() {
        assert_eq!(unlock(&proxy, &name.to_string(), &grant), 1);
    }
    proxy.reload_pool(named_locks(
        &masters,
        &[settings[0], settings[1], "prefix: 'new:'"],
    ));
    proxy.wait_for_log("reloaded");
    decided(&proxy, "LOCK a 60000").grant();
}

#[test]
fn a_refused_extend_leaves_nothing_on_full_masters() {
    let (masters, proxy) = rig(3, &[PATIENT, LONG]);
    let grant = lock_only_on(&masters, &[0, 1], &proxy, "LOCK a 600000");
    masters[1].call("DEL lock:a");
    masters
        .iter()
        .for_each(|master| drop(master.call("CONFIG SET maxmemory 1")));
    assert_eq!(extend(&proxy, "a", &grant, 1000), 0);
    wait_for_keys(&masters, "a", 0);
}

#[test]
fn a_refused_extend_spares_a_lease_that_turns_out_to_be_alive() {
    let masters = Redis::start_many(3);
    let (relays, proxy) = relayed(&masters, &[PATIENT, LONG]);
    let grant = lock_only_on(&masters, &[0, 1], &proxy, "LOCK a 600000");
    let value = masters[1].call("GET lock:a");
    masters[1].call("DEL lock:a");
    relays[1].hold(Replies);
    let mut client = proxy.client();
    client.send(format!("EXTEND a {} 1000", grant.token));
    relays[1].wait_until_holding(Replies, "lacks");
    // As a heal would, just after that master's denial.
    masters[1].call_args(&["SET", "lock:a", value.text(), "PX", "600000"]);
    relays[1].release(Replies);
    assert_eq!(client.read(), 0);
    wait_until("the others to be asked", || {
        !masters[2].call("KEYS *:ended:*").items().is_empty()
    });
    flush_masters(&proxy);
    assert!(extend(&proxy, "a", &grant, 1000).int() > 0);
}

#[test]
fn an_extend_that_was_too_slow_is_not_answered_with_0() {
    let masters = Redis::start_many(1);
    let (relays, proxy) = relayed(&masters, &[PATIENT]);
    let grant = proxy.call("LOCK a 60000").grant();
    relays[0].hold(Requests);
    let mut client = proxy.client();
    client.send(format!("EXTEND a {} 1000 RESET", grant.token));
    relays[0].wait_until_holding(Requests, "extend");
    wait_for_master_clock(&masters[0], 5000);
    masters[0].call("PEXPIRE lock:a 4900");
    relays[0].release(Requests);
    client
        .read()
        .assert_error("NOQUORUM", &["left no validity"]);
}

#[test]
fn a_drain_that_runs_out_of_time_still_cleans_up() {
    let masters = Redis::start_many(3);
    let proxy = testbed::proxy!()
        .pool(named_locks(&masters, &["timeout: 60000", LONG]))
        .args(["--drain-timeout", "100ms"])
        .admin()
        .start();
    wait_for_voters(&proxy, 3);
    masters[1..].iter().for_each(Redis::freeze);
    let mut client = proxy.client();
    client.send("LOCK a 600000");
    wait_for_keys(&masters[..1], "a", 1);
    proxy.signal(testbed::Signal::SIGTERM);
    wait_for_keys(&masters[..1], "a", 0);
}
