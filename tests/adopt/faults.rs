use testbed::Direction::{Replies, Requests};
use testbed::{Redis, Relay, wait_until};

use crate::rig::*;

#[test]
fn a_lock_outlives_its_shard_and_two_masters() {
    let rig = Rig::with(5, &[ADOPT, PATIENT]);
    let mut client = rig.proxy.client();
    assert_eq!(client.call("SET lock:a x NX PX 60000"), "OK");
    rig.wait_for_keys("lock:a", 5);
    rig.shard.kill();
    rig.masters[..2].iter().for_each(Redis::kill);
    wait_for_voters(&rig.proxy, 3);
    assert!(client.call("SET lock:a y NX PX 60000").is_nil());
    assert_eq!(client.call("PEXPIRE lock:a 50000"), 1);
    let sha = client.call_args(&["SCRIPT", "LOAD", RELEASE]);
    assert_eq!(client.call(format!("EVALSHA {} 1 lock:a x", sha.text())), 1);
    assert_eq!(client.call("SET lock:a y NX PX 60000"), "OK");
}

#[test]
fn a_hold_is_rejoined_and_healed_with_its_value_and_version() {
    let rig = Rig::with(3, &[ADOPT, "timeout: 1000", "max_ttl: 1h"]);
    let mut client = rig.proxy.client();
    let mut insist =
        |command: &[&[u8]]| wait_until("a quorum", || client.call_args(command) == "OK");
    let extend: &[&[u8]] = &[b"SET", b"lock:a", b"\0|?\xff", b"EX", b"3600"];
    insist(extend);
    insist(extend);
    let stored = |master: &Redis| master.call("GET lock:a");
    let is_alike = || stored(&rig.masters[0]) == stored(&rig.masters[1]);
    wait_until("the masters to agree", || {
        stored(&rig.masters[1]) == stored(&rig.masters[2])
    });

    rig.masters[0].restart();
    rig.proxy.wait_for_log("has rejoined");
    assert!(is_alike());

    wait_for_voters(&rig.proxy, 3);
    rig.masters[0].call("DEL lock:a");
    wait_until("a heal", || {
        insist(extend);
        is_alike()
    });
    rig.masters[2].kill();
    assert_eq!(rig.proxy.call("GET lock:a"), &b"\0|?\xff"[..]);
}

#[test]
fn a_lock_that_may_be_held_is_not_reported_free_but_can_be_released() {
    let rig = Rig::new();
    let other = start(&rig.shard, &rig.masters, &[ADOPT, PATIENT]);
    assert_eq!(other.call("SET lock:a x NX PX 60000"), "OK");
    rig.wait_for_keys("lock:a", 3);
    rig.masters[0].call("DEL lock:a");
    rig.masters[1].kill();
    wait_for_voters(&rig.proxy, 2);
    let mut client = rig.proxy.client();
    for unclear in [
        "GET lock:a",
        "EXISTS lock:a",
        "WATCH lock:a",
        "PEXPIRE lock:a 1000",
    ] {
        client.call(unclear).assert_error("NOQUORUM", &["'lock:a'"]);
    }
    assert_eq!(rig.refusals(), 4.0);
    assert!(client.call("SET lock:a y NX PX 60000").is_nil());
    assert_eq!(eval(&mut client, RELEASE, "1 lock:a y"), 0);
    assert_eq!(eval(&mut client, RELEASE, "1 lock:a x"), 1);
    assert_eq!(client.call("SET lock:a y NX PX 60000"), "OK");
}

/// The first command ends in NOQUORUM with its deletes on their way, and the second finds its own value.
#[test]
fn late_deletes_spare_a_hold_that_its_client_has_been_shown_since() {
    let masters = Redis::start_many(3);
    let (shard, relays) = (Redis::start(), Relay::to_each(&masters));
    let slow = start(&shard, &relays, &[ADOPT, "timeout: 2000"]);
    let quick = start(&shard, &masters, &[ADOPT, PATIENT]);
    let deliver = |key: &str, shown: i64| {
        for (relay, master) in relays.iter().zip(&masters) {
            master.call("CONFIG RESETSTAT");
            relay.heal();
            wait_until("the deletes to land", || {
                master.info("cmdstat_mget").is_some()
            });
        }
        assert_eq!(quick.call(format!("EXISTS {key}")), shown);
        wait_for_voters(&slow, 3);
    };

    for (key, retry) in [
        (
            "lock:a",
            &script_args(TAKE_OR_EXTEND, "1 lock:a x 60000")[..],
        ),
        (
            "lock:b",
            &["SET", "lock:b", "x", "NX", "GET", "PX", "60000"],
        ),
    ] {
        wait_until("a quorum", || slow.call("GET lock:warm").is_nil());
        relays.iter().for_each(|relay| relay.hold(Replies));
        let mut client = slow.client();
        client.send(format!("SET {key} x NX PX 60000"));
        wait_for_keys(&masters, key, 3);
        relays.iter().for_each(|relay| relay.hold(Requests));
        client.read().assert_error("NOQUORUM", &[]);
        let reply = quick.client().call_args(retry);
        assert!(reply == 1 || reply == "x", "{reply:?}");
        deliver(key, 1);
    }

    let mut client = slow.client();
    wait_until("a quorum", || {
        client.call("SET lock:c x NX PX 60000") == "OK"
    });
    wait_for_keys(&masters, "lock:c", 3);
    relays.iter().for_each(|relay| relay.hold(Requests));
    eval(&mut client, RELEASE, "1 lock:c x").assert_error("NOQUORUM", &[]);
    assert_eq!(
        eval(&mut quick.client(), TAKE_OR_EXTEND, "1 lock:c x 60000"),
        1
    );
    deliver("lock:c", 1);
}

/// The proxy remembers the first hold, and deletes what is left of it. It cannot tell whether that
/// is what let the second one in.
#[test]
fn one_command_does_not_end_two_holds() {
    let rig = Rig::new();
    let other = start(&rig.shard, &rig.masters, &[ADOPT, PATIENT]);
    let mut client = rig.proxy.client();
    assert_eq!(client.call("SET lock:a 1 NX PX 60000"), "OK");
    rig.wait_for_keys("lock:a", 3);
    rig.masters[1..]
        .iter()
        .for_each(|master| drop(master.call("DEL lock:a")));
    assert_eq!(other.call("SET lock:a 1 NX PX 60000"), "OK");
    eval(&mut client, RELEASE, "1 lock:a 1").assert_error("NOQUORUM", &["changed hands"]);
    assert_eq!(other.call("GET lock:a"), "1");
}

/// As a new ttl that failed leaves them.
#[test]
fn a_release_removes_a_hold_whose_versions_differ() {
    let rig = Rig::new();
    let other = start(&rig.shard, &rig.masters, &[ADOPT, PATIENT]);
    assert_eq!(other.call("SET lock:a x NX PX 60000"), "OK");
    rig.wait_for_keys("lock:a", 3);
    rig.masters[0].call("SETRANGE lock:a 56 7");
    rig.masters[2].kill();
    wait_for_voters(&rig.proxy, 2);
    assert_eq!(rig.proxy.call("DEL lock:a"), 1);
    rig.wait_for_keys("lock:a", 0);
}
