//! Turning a pattern on and off while locks are held.

use testbed::{Proxy, Redis, proxy, servers, wait_until};

use crate::rig::*;

const SHORT: [&str; 2] = ["max_ttl: 3s", "timeout: 1000"];
const OFF: &str = "adopt: []";
const PAUSED: &str = "adopt: [{pattern: 'lock:*', strip: 'lock:', paused: true}]";
const ON: &str = "adopt: [{pattern: 'lock:*', strip: 'lock:'}]";
const TAKE: &str = "SET lock:a x NX PX 3000";

fn settings(adopt: &str) -> [&str; 3] {
    [SHORT[0], SHORT[1], adopt]
}

/// Tells whether the reload was applied.
fn reload(proxy: &Proxy, body: String) -> bool {
    let counts = || {
        ["redlock_reloads_total", "redlock_reload_failures_total"].map(|it| proxy.metric(it, &[]))
    };
    let before = counts();
    proxy.reload_pool(body);
    wait_until("the reload", || counts() != before);
    counts()[0] != before[0]
}

#[test]
fn a_proxy_with_a_new_pattern_waits_for_the_others_and_their_leases() {
    let Rig {
        masters,
        shard,
        proxy: first,
    } = Rig::with(3, &settings(OFF));
    let second = start(&shard, &masters, &settings(OFF));
    assert!(reload(&first, body(&shard, &masters, &settings(ON))));
    wait_until("the first to be held back", || {
        first.call("GET lock:a").contains("another placement")
    });
    assert_eq!(second.call(TAKE), "OK");
    first.call(TAKE).assert_error("NOQUORUM", &[]);

    assert!(reload(&second, body(&shard, &masters, &settings(ON))));
    wait_until("a grant from the masters", || first.call(TAKE) == "OK");
    assert_eq!(shard.call("EXISTS lock:a"), 0);
}

#[test]
fn a_pattern_is_removed_only_after_it_was_paused() {
    let Rig {
        masters,
        shard,
        proxy,
    } = Rig::with(3, &settings(ON));
    let change_to = |adopt| reload(&proxy, body(&shard, &masters, &settings(adopt)));
    assert!(!change_to(OFF));
    proxy.wait_for_log("paused: true");
    assert!(!change_to("adopt: [{pattern: 'lock:*'}]"));

    assert!(change_to(PAUSED));
    wait_until("the pause", || {
        proxy.call("GET lock:a").is_error_with("ERR")
    });
    proxy.call(TAKE).assert_error("ERR", &["paused"]);
    wait_until("a native grant", || {
        proxy.call("LOCK b 3000").try_grant().is_some()
    });
    assert_eq!(shard.call("DBSIZE"), 0);

    assert!(change_to(OFF));
    wait_until("a grant from the shard", || proxy.call(TAKE) == "OK");
}

#[test]
fn a_pool_that_had_no_masters_must_start_with_a_pause() {
    let (masters, shard) = (Redis::start_many(3), Redis::start());
    let proxy = proxy!().pool(servers([&shard])).admin().start();
    let change_to = |adopt| reload(&proxy, body(&shard, &masters, &settings(adopt)));
    assert!(!change_to(ON));
    assert!(change_to(PAUSED));
    assert!(change_to(ON));
    wait_until("a grant from the masters", || {
        proxy.call(TAKE) == "OK" && shard.call("DEL lock:a") == 0
    });
}
