//! Changing where locks live: the placement record, and reloads.

use testbed::{Redis, servers, wait_until};

use crate::rig::*;

const SHORT: &str = "max_ttl: 2000";

#[test]
fn another_master_list_grants_nothing_until_the_old_record_lapses() {
    let masters = Redis::start_many(5);
    let old = proxy_on(&masters[..3], &[BRISK, SHORT]);
    let new = start(named_locks(&masters, &[PATIENT, SHORT]));
    wait_until("the record to be met", || {
        let reply = new.call("LOCK a 2000");
        reply.assert_error("NOQUORUM", &[]);
        reply.contains("another placement") && reply.contains("stop or reload the proxies")
    });
    // The newcomer disturbs nobody.
    let last = decided(&old, "LOCK a 2000").grant();
    old.kill();
    assert!(decided(&new, "LOCK a 2000").grant().fence > last.fence);
}

#[test]
fn each_prefix_has_a_record_of_its_own() {
    let masters = Redis::start_many(3);
    let _three = proxy_on(&masters, &[PATIENT]);
    let one = proxy_on(
        &masters[..1],
        &[PATIENT, "prefix: 'other:'", "restart_guard: auto"],
    );
    one.call("LOCK a 60000").grant();
}

#[test]
fn a_proxy_whose_record_lapsed_while_it_was_paused_begins_again() {
    let masters = Redis::start_many(5);
    let old = proxy_on(&masters[..3], &[BRISK, SHORT]);
    let mut client = old.client();
    assert_eq!(client.call("PING"), "PONG");
    old.freeze();
    let new = start(named_locks(&masters, &[PATIENT, SHORT]));
    decided(&new, "LOCK a 2000").grant();
    client.send("LOCK b 2000");
    old.thaw();
    client
        .read()
        .assert_error("NOQUORUM", &["another placement"]);
}

#[test]
fn a_reload_that_moves_locks_waits_for_the_leases_that_were_given() {
    let shards = Redis::start_many(2);
    let pool = |shards: &[Redis]| servers(shards) + &format!("locks: {{{PATIENT}}}\n");
    let proxy = testbed::proxy!()
        .pool(pool(&shards[..1]))
        .args(["--threads", "2"])
        .start();
    let held = proxy.call("LOCK held 3600000").grant();
    let done = proxy.call("LOCK done 3600000").grant();
    assert_eq!(unlock(&proxy, "done", &done), 1);

    proxy.reload_pool(pool(&shards));
    proxy.wait_for_log("reloaded");
    // Connections are dealt to the workers in turn, so this asks both.
    for _ in 0..2 {
        proxy
            .call("LOCK other 60000")
            .assert_error("NOQUORUM", &["a reload moved the locks"]);
    }
    extend(&proxy, "held", &held, 1000).assert_error("NOQUORUM", &[]);
    assert_eq!(unlock(&proxy, "held", &held), 1);
    assert!(decided(&proxy, "LOCK held 60000").grant().fence > held.fence);
}

#[test]
fn a_reload_that_leaves_locks_in_place_goes_unnoticed() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let mut holder = proxy.client();
    let grant = holder.call("LOCK a 60000 KEEPALIVE 0").grant();
    let mut next = waiter(&proxy, "LOCK a 60000 WAIT 60000", 1);
    let relays = testbed::Relay::to_each(&masters);
    proxy.reload_pool(named_locks(&relays, &[PATIENT, "max_ttl: 90000"]));
    proxy.wait_for_log("reloaded");
    wait_until("the new addresses", || {
        assert!(extend(&proxy, "a", &grant, "1000 RESET").int() > 0);
        relays.iter().all(|relay| relay.accepted() > 0)
    });
    proxy.call("LOCK longer 90000").grant();
    assert_eq!(holder.call(format!("UNLOCK a {}", grant.token)), 1);
    next.read().grant();
}
