//! Clients that send too much or read too little cost bounded memory, and others are served.

use std::time::Duration;

use testbed::{Client, Redis, encode, wait_until};

use crate::Rig;

const MIB: usize = 1024 * 1024;

/// Sends `request` over and over until the proxy stops taking it, or `most` bytes have gone.
fn flood(client: &mut Client, request: &[u8], most: usize) -> usize {
    client.set_timeout(Duration::from_secs(1));
    let batch = request.repeat(MIB / request.len() + 1);
    let sent = (0..most / batch.len()).take_while(|_| client.try_send_raw(&batch).is_ok());
    sent.count() * batch.len()
}

fn assert_small_and_serving(rig: &Rig, most_mib: u64) {
    assert_eq!(rig.proxy.call("PING"), "PONG");
    let mib = rig.proxy.rss_bytes() / MIB as u64;
    assert!(mib < most_mib, "the proxy holds {mib} MiB");
}

#[test]
fn an_oversized_request_is_refused_from_its_header() {
    let rig = Rig::new(1);
    for (header, limit) in [
        (
            "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$536870913\r\n".to_owned(),
            "536870912 bytes",
        ),
        ("*4194305\r\n".to_owned(), "4194304 arguments"),
        ("x".repeat(70_000), "too big inline request"),
    ] {
        let mut client = rig.client();
        client.send_raw(header);
        client.read().assert_error("ERR Protocol error", &[limit]);
        assert!(client.is_closed());
    }
}

#[test]
fn a_declared_length_reserves_nothing() {
    let rig = Rig::new(1);
    let mut clients: Vec<Client> = (0..100).map(|_| rig.client()).collect();
    for client in &mut clients {
        client.send_raw("PING\r\n*4000000\r\n$500000000\r\nx");
        assert_eq!(client.read(), "PONG");
    }
    assert_small_and_serving(&rig, 100);
}

#[test]
fn before_auth_little_is_taken_and_little_is_kept() {
    let rig = Rig::on(
        vec![Redis::builder().password("pw").start()],
        "redis_auth: pw",
    );
    for (header, limit) in [
        ("*11\r\n", "10 arguments"),
        ("*2\r\n$4\r\nAUTH\r\n$20000\r\n", "16384 bytes"),
    ] {
        let mut client = rig.client();
        client.send_raw(header);
        client.read().assert_error("ERR Protocol error", &[limit]);
    }
    let before = rig.proxy.rss_bytes();
    let mut strangers: Vec<Client> = (0..3).map(|_| rig.client()).collect();
    for stranger in &mut strangers {
        assert!(flood(stranger, b"PING\r\n", 200 * MIB) < 100 * MIB);
    }
    assert!(rig.proxy.rss_bytes() < before + 16 * MIB as u64);
}

#[test]
fn a_client_that_never_reads_is_paused_and_loses_nothing() {
    let rig = Rig::new(1);
    let mut client = rig.client();
    assert_eq!(client.call_args(&["SET", "k", &"v".repeat(MIB)]), "OK");
    client.send_all(&["GET k"; 400]);
    let gets = || {
        rig.shards[0]
            .info("keyspace_hits")
            .unwrap()
            .parse::<usize>()
            .unwrap()
    };
    wait_until("replies to pile up", || gets() >= 32);
    assert!(rig.client().is_silent_for(Duration::from_millis(500)));
    assert!(gets() < 200);
    assert_eq!(rig.proxy.call("STRLEN k"), MIB as i64);
    assert_small_and_serving(&rig, 250);
    assert!((0..400).all(|_| client.read().bytes().len() == MIB));
}

#[test]
fn a_slow_subscriber_is_dropped_and_a_quick_one_is_served() {
    let rig = Rig::new(1);
    let (mut slow, mut quick, mut publisher) = (rig.client(), rig.client(), rig.client());
    assert_eq!(slow.call("SUBSCRIBE c")[2], 1);
    assert_eq!(quick.call("SUBSCRIBE c")[2], 1);
    let message = "m".repeat(MIB);
    for _ in 0..300 {
        let heard_by = publisher.call_args(&["PUBLISH", "c", &message]);
        assert_eq!(quick.read()[2].bytes().len(), MIB);
        if heard_by == 1 {
            break;
        }
    }
    assert_small_and_serving(&rig, 200);
    // By the shard at its own limit, or else by the proxy.
    wait_until("the drop", || publisher.call("PUBSUB NUMSUB c")[1] == 1);
    while slow.try_read_raw().is_ok() {}
    assert!(slow.is_closed());
}

#[test]
fn a_flood_into_a_frozen_shard_is_pushed_back() {
    let rig = Rig::new(2);
    let [fine, frozen] = rig.keys();
    rig.shards[1].freeze();
    let mut flooders = Vec::new();
    for size in [1, 100_000] {
        let mut client = rig.client();
        assert!(
            flood(
                &mut client,
                &encode(&["SET", &frozen, &"v".repeat(size)]),
                500 * MIB
            ) < 100 * MIB
        );
        flooders.push(client);
    }
    assert_eq!(rig.proxy.call(format!("INCR {fine}")), 1);
    assert_small_and_serving(&rig, 100);
    rig.shards[1].thaw();
    for client in &mut flooders {
        client.set_timeout(testbed::PATIENCE);
        assert_eq!(client.read(), "OK");
    }
}

#[test]
fn a_transaction_has_a_size_limit() {
    let rig = Rig::new(1);
    let mut client = rig.client();
    let set = encode(&["SET", "k", &"v".repeat(32 * MIB)]);
    assert_eq!(client.call("MULTI"), "OK");
    for _ in 0..15 {
        client.send_raw(&set);
        assert_eq!(client.read(), "QUEUED");
    }
    client.send_raw(&set);
    client
        .read()
        .assert_error("ERR the transaction is too large", &["536870912"]);
    client.call("EXEC").assert_error("EXECABORT", &[]);
}

#[test]
fn subscriptions_have_a_size_limit() {
    let rig = Rig::new(1);
    let mut client = rig.client();
    assert_eq!(client.call("SUBSCRIBE c")[2], 1);
    client
        .call_args(&["SUBSCRIBE", &"c".repeat(64 * MIB)])
        .assert_error("ERR too many subscriptions", &[]);
    assert_eq!(rig.proxy.call("PUBLISH c x"), 1);
}
