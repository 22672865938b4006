//! Turning a pattern on and off while locks are held.

use testbed::{Redis, proxy, servers, wait_until};

use crate::rig::*;

const SHORT: [&str; 2] = ["max_ttl: 3s", "timeout: 1000"];
const OFF: &str = "adopt: []";
const PAUSED: &str = "adopt: [{pattern: 'lock:*', strip: 'lock:', paused: true}]";
const ON: &str = "adopt: [{pattern: 'lock:*', strip: 'lock:'}]";
const TAKE: &str = "SET lock:a x NX PX 3000";

fn settings(adopt: &str) -> [&str; 3] {
    [SHORT[0], SHORT[1], adopt]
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

#[test]
fn what_was_read_before_a_change_of_patterns_does_not_run_after_it() {
    for before in [OFF, ON] {
        let Rig {
            masters,
            shard,
            proxy,
        } = Rig::with(1, &[PATIENT, before]);
        let [mut open, mut behind, mut other] = [(); 3].map(|()| proxy.client());
        assert_eq!(open.pipeline(&["MULTI", TAKE])[1], "QUEUED");
        let id = behind.call("CLIENT ID").int();
        behind.send_raw(format!("BLPOP jobs 0\r\n{TAKE}\r\n"));
        wait_until("the BLPOP", || {
            shard.call("INFO clients").contains("blocked_clients:1")
        });
        assert!(!is_closed(&mut other, id));

        assert!(reload(&proxy, body(&shard, &masters, &[PATIENT, PAUSED])));
        wait_until("the closing", || is_closed(&mut other, id));
        open.call("EXEC").assert_error("EXECABORT", &[]);
        assert_eq!(shard.call("EXISTS lock:a"), 0);
        assert_eq!(masters[0].call("EXISTS lock:a"), 0);
    }
}

#[test]
fn proxies_with_patterns_must_agree_on_the_database() {
    let Rig {
        masters,
        shard,
        proxy: first,
    } = Rig::with(3, &settings(ON));
    let in_database = body(&shard, &masters, &settings(ON)) + "db: 1\n";
    assert!(!reload(&first, in_database.clone()));
    let second = proxy!().pool(in_database).start();
    wait_until("the second to be held back", || {
        second.call("GET lock:a").contains("another placement")
    });
    second.call(TAKE).assert_error("NOQUORUM", &[]);
}

#[test]
fn a_strip_is_changed_while_its_pattern_is_paused() {
    let Rig {
        masters,
        shard,
        proxy,
    } = Rig::with(1, &settings(ON));
    for adopt in [
        PAUSED,
        "adopt: [{pattern: 'lock:*', paused: true}]",
        "adopt: [{pattern: 'lock:*'}]",
    ] {
        assert!(reload(&proxy, body(&shard, &masters, &settings(adopt))));
    }
    wait_until("a grant under the new name", || {
        proxy.call(TAKE) == "OK" && masters[0].call("EXISTS lock:lock:a") == 1
    });
}
