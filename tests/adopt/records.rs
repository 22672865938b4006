//! What the history and PROXY HOTLOCKS show of adopted keys.

use testbed::{Redis, wait_until};

use crate::rig::*;

#[test]
fn the_history_follows_a_shortened_ttl() {
    let store = Redis::start();
    let history = format!("history: {{server: '{store}'}}");
    let rig = Rig::with(1, &[ADOPT, PATIENT, "max_ttl: 600s", &history]);
    let mut client = rig.proxy.client();
    assert_eq!(client.call("SET lock:a x NX PX 600000"), "OK");
    assert_eq!(client.call("SET lock:a x XX PX 200"), "OK");
    wait_until("the expiry to show", || {
        let grants = client.call("LOCKHISTORY a");
        (grants.items().iter()).any(|it| it.field("ended").text() == "expired")
    });
}

#[test]
fn each_refused_acquire_counts_once_as_contention() {
    let (masters, shard) = (Redis::start_many(1), Redis::start());
    let pool = body(&shard, &masters, &[ADOPT, PATIENT]).replace("LOCKBREAK", "PROXY");
    let proxy = start_pool(pool, 1);
    let mut client = proxy.client();
    assert_eq!(client.call("SET lock:a x NX PX 60000"), "OK");
    for _ in 0..3 {
        assert!(client.call("SET lock:a y NX PX 60000").is_nil());
        assert_eq!(client.call("GET lock:a"), "x");
    }
    wait_until("three refusals", || {
        client.call_raw("PROXY HOTLOCKS") == b"*2\r\n$1\r\na\r\n:3\r\n"
    });
}
