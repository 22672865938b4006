//! Which shard a command reaches, and in what order.

use testbed::Redis;

use crate::{Rig, wait_for_info};

#[test]
fn a_long_pipeline_over_several_shards_is_answered_in_order() {
    let rig = Rig::with(3, "server_connections: 3");
    let commands: Vec<String> = (0..6000).map(|n| format!("INCR k{}", n % 10)).collect();
    for (n, reply) in (0..).zip(rig.client().pipeline(&commands)) {
        assert_eq!(reply, n / 10 + 1);
    }
    assert!(rig.shards.iter().all(|shard| shard.call("DBSIZE") != 0));
}

#[test]
fn clients_share_the_connections_to_a_shard() {
    let rig = Rig::with(1, "server_connections: 2\npreconnect: true");
    // The third connection is the one that asks.
    wait_for_info(&rig.shards[0], "connected_clients", "3");
    let mut clients: Vec<_> = (0..20).map(|_| rig.client()).collect();
    for (n, client) in clients.iter_mut().enumerate() {
        client.send(format!("SET k{n} {n}"));
        client.send(format!("GET k{n}"));
    }
    for (n, client) in clients.iter_mut().enumerate() {
        assert_eq!(client.read(), "OK");
        assert_eq!(client.read(), n.to_string());
    }
    wait_for_info(&rig.shards[0], "connected_clients", "3");
}

#[test]
fn large_and_binary_values_pass_unchanged() {
    let rig = Rig::new(2);
    let mut client = rig.client();
    for size in [0, 1, 16 * 1024, 32 * 1024, 5_000_000] {
        let value: Vec<u8> = (0..=255).cycle().take(size).collect();
        assert_eq!(
            client.call_args(&[b"MSET", &b"\0\r\n"[..], &value, b"", &value]),
            "OK"
        );
        assert_eq!(client.call_args(&[&b"GET"[..], b""]), &value[..]);
        assert_eq!(
            client.call_args(&[&b"MGET"[..], b"", b"\0\r\n"]),
            [&value[..], &value[..]]
        );
    }
}

#[test]
fn keys_on_several_shards_are_refused_and_nothing_changes() {
    let rig = Rig::new(2);
    let [a, b] = rig.keys();
    let mut client = rig.client();
    assert_eq!(client.call(format!("RPUSH {a} 1")), 1);
    for command in [
        format!("SUNION {a}s {b}s"),
        format!("RPOPLPUSH {a} {b}"),
        format!("BLPOP {b} {a} 0"),
        format!("MSETNX {a}x 1 {b}x 2"),
        format!("ZUNIONSTORE {a}z 1 {b}z"),
        format!("EVAL return(1) 2 {a} {b}"),
        format!("XREAD STREAMS {a}x {b}x 0 0"),
        format!("SORT {a} STORE {b}"),
        format!("SORT {a} BY weight_*"),
        format!("SORT {a} GET {b}*"),
        format!("SORT {a} GET *{a}"),
    ] {
        client
            .call(command)
            .assert_error("CROSSSLOT", &["hash tag"]);
    }
    assert_eq!(client.call("DBSIZE"), 1);
    assert_eq!(client.call(format!("SET {a}1 found")), "OK");
    assert_eq!(client.call(format!("SORT {a} GET {a}*")), ["found"]);
    assert_eq!(client.call(format!("EXISTS {a} {b} {a}1")), 2);
}

#[test]
fn first_key_routes_unchecked() {
    let rig = Rig::with(2, "cross_shard: first_key");
    let [a, b] = rig.keys();
    assert_eq!(rig.proxy.call(format!("MSETNX {a} 1 {b} 2")), 1);
    assert_eq!(rig.shards[0].call(format!("GET {b}")), "2");
}

#[test]
fn dangerous_commands_need_leave_and_any_can_be_denied() {
    let rig = Rig::with(
        2,
        "allow_commands: [flushdb, config]\ndeny_commands: [keys, script|flush, config|rewrite]",
    );
    let mut client = rig.client();
    assert_eq!(client.call("MSET a 1 b 2 c 3 d 4"), "OK");
    for command in [
        "FLUSHALL",
        "SHUTDOWN",
        "DEBUG SLEEP 0",
        "SWAPDB 0 1",
        "ACL SETUSER x",
        "LOCKBREAK x",
    ] {
        client
            .call(command)
            .assert_error("ERR", &["allow_commands"]);
    }
    for command in [
        "KEYS *",
        "SCRIPT FLUSH",
        "CONFIG REWRITE",
        "FENCED l 1 KEYS *",
    ] {
        client.call(command).assert_error("ERR", &["deny_commands"]);
    }
    assert_eq!(client.pipeline(&["DBSIZE", "FLUSHDB", "DBSIZE"])[2], 0);
    assert_eq!(client.call("CONFIG SET maxmemory-samples 7"), "OK");
    assert!(
        rig.shards
            .iter()
            .all(|shard| shard.call("CONFIG GET maxmemory-samples")[1] == "7")
    );
}

#[test]
fn what_a_proxy_cannot_offer_is_refused_with_the_reason() {
    let rig = Rig::with(2, "allow_commands: [monitor, latency]");
    let mut client = rig.client();
    for command in [
        "MONITOR",
        "PSYNC ? -1",
        "REPLICAOF NO ONE",
        "CLIENT NO-TOUCH ON",
        "SCRIPT DEBUG NO",
    ] {
        client
            .call(command)
            .assert_error("ERR", &["not supported through the proxy: "]);
    }
    client
        .call("LATENCY LATEST")
        .assert_error("ERR", &["this pool has several"]);
    assert_eq!(client.call("PING"), "PONG");
}

#[test]
fn a_server_listed_twice_is_counted_once() {
    let redis = Redis::start();
    let proxy = testbed::proxy!(testbed::servers([&redis, &redis]));
    assert_eq!(proxy.call("MSET a 1 b 2 c 3"), "OK");
    assert_eq!(proxy.call("DBSIZE"), 3);
}
