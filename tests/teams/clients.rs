//! CLIENT LIST, KILL and UNBLOCK.

use std::collections::HashMap;

use testbed::{Client, Proxy, wait_until};

use crate::rig::{OPS, Servers, log_in, users, wait_for_waiters};

fn rig() -> (Servers, Proxy, Client) {
    let servers = Servers::start();
    let proxy = servers.proxy(&users(&[OPS, "app: {"]));
    let ops = log_in(&proxy, "ops");
    (servers, proxy, ops)
}

fn app(proxy: &Proxy) -> (Client, i64) {
    let mut client = log_in(proxy, "app");
    let id = client.call("CLIENT ID").int();
    (client, id)
}

fn fields(ops: &mut Client, id: i64) -> HashMap<String, String> {
    let line = ops.call(format!("CLIENT LIST ID {id}"));
    let pairs = line
        .text()
        .split_whitespace()
        .filter_map(|it| it.split_once('='));
    pairs
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

fn wait_for_fields(ops: &mut Client, id: i64, wanted: &[(&str, &str)]) {
    wait_until(&format!("{wanted:?}"), || {
        let fields = fields(ops, id);
        wanted.iter().all(|(key, value)| fields[*key] == *value)
    });
}

#[test]
fn the_list_shows_what_each_client_is_doing() {
    let (_servers, proxy, mut ops) = rig();
    let (mut client, id) = app(&proxy);
    wait_for_fields(
        &mut ops,
        id,
        &[("cmd", "client|id"), ("user", "app"), ("flags", "N")],
    );
    wait_until("it to be idle", || {
        fields(&mut ops, id)["idle"].parse::<u32>().unwrap() >= 2
    });
    assert!(client.call("CLIENT INFO").contains(" idle=0 flags=N "));
    assert!(client.call("CLIENT INFO").contains(" cmd=client|info "));

    client.pipeline(&["MULTI", "GET a", "GET a"]);
    wait_for_fields(
        &mut ops,
        id,
        &[("cmd", "get"), ("flags", "x"), ("multi", "2")],
    );
    client.call("DISCARD");
    client.send_raw("*1\r\n$4\r\nPI");
    wait_for_fields(&mut ops, id, &[("qbuf", "10"), ("multi", "-1")]);
    client.send_raw("NG\r\nBLPOP jobs 0\r\n");
    wait_for_fields(
        &mut ops,
        id,
        &[
            ("qbuf", "0"),
            ("cmd", "blpop"),
            ("flags", "b"),
            ("oll", "1"),
        ],
    );

    let (mut reader, id) = app(&proxy);
    assert_eq!(ops.call(format!("SET big {}", "x".repeat(1 << 20))), "OK");
    reader.send_all(&["GET big"; 24]);
    wait_until("unread replies", || {
        fields(&mut ops, id)["omem"].parse::<usize>().unwrap() > 1 << 20
    });

    let (mut subscriber, id) = app(&proxy);
    subscriber.pipeline(&["SUBSCRIBE a", "PSUBSCRIBE b*"]);
    wait_for_fields(&mut ops, id, &[("flags", "P"), ("sub", "1"), ("psub", "1")]);
    assert_eq!(
        ops.call("CLIENT LIST TYPE pubsub").text().lines().count(),
        1
    );
    assert_eq!(
        ops.call("CLIENT LIST TYPE normal").text().lines().count(),
        3
    );
}

#[test]
fn kill_closes_the_clients_that_match_and_ends_their_renewals() {
    let (_servers, proxy, mut ops) = rig();
    let (mut stuck, id) = app(&proxy);
    stuck.call("LOCK job 2000 KEEPALIVE 0").grant();
    assert_eq!(ops.call(format!("CLIENT KILL ID {id} USER ops")), 0);
    assert_eq!(ops.call(format!("CLIENT KILL ID {id} MAXAGE 3600")), 0);
    assert_eq!(ops.call(format!("CLIENT KILL ID {id} LADDR {proxy}")), 1);
    assert_eq!(ops.call(format!("CLIENT KILL ID {id}")), 0);
    assert!(stuck.is_closed());
    ops.call("LOCK job 5000 WAIT 50000").grant();

    let (mut by_address, id) = app(&proxy);
    let address = &fields(&mut ops, id)["addr"];
    assert_eq!(ops.call(format!("CLIENT KILL {address}")), "OK");
    assert!(by_address.is_closed());
    let crowd = [app(&proxy), app(&proxy), app(&proxy)];
    assert_eq!(ops.call("CLIENT KILL USER app"), 3);
    assert!(crowd.into_iter().all(|(mut client, _)| client.is_closed()));
    assert_eq!(ops.call("CLIENT KILL TYPE normal"), 0);
    assert_eq!(ops.call("CLIENT KILL TYPE normal SKIPME no"), 1);
    assert!(ops.is_closed());
}

#[test]
fn mistakes_get_the_errors_that_redis_gives() {
    let (servers, _proxy, mut ops) = rig();
    for rest in [
        "KILL 1.2.3.4:5",
        "KILL ID 0",
        "KILL ID 1 USER",
        "KILL TYPE odd",
        "KILL USER nobody",
        "KILL SKIPME maybe",
        "KILL COLOUR red",
        "UNBLOCK x",
        "UNBLOCK 1 SOON",
        "UNBLOCK 99999",
    ] {
        let command = format!("CLIENT {rest}");
        assert_eq!(
            ops.call(&command),
            servers.shards[0].call(&command),
            "{command}"
        );
    }
}

#[test]
fn unblock_ends_a_wait_as_its_timeout_would_or_with_an_error() {
    let (_servers, proxy, mut ops) = rig();
    let (mut client, id) = app(&proxy);
    assert_eq!(ops.call(format!("CLIENT UNBLOCK {id}")), 0);
    let held = ops.call("LOCK job 60000").grant();
    for (wait, at_timeout) in [
        ("BLPOP jobs 0", "*-1\r\n"),
        ("LOCK job 5000 WAIT 600000", "$-1\r\n"),
    ] {
        let error = "-UNBLOCKED client unblocked via CLIENT UNBLOCK\r\n";
        for (how, reply) in [("", at_timeout), ("TIMEOUT", at_timeout), ("ERROR", error)] {
            client.send_all(&[wait, "SET after 1"]);
            wait_for_fields(&mut ops, id, &[("flags", "b")]);
            assert_eq!(ops.call(format!("CLIENT UNBLOCK {id} {how}")), 1);
            assert_eq!(client.read_raw(), reply.as_bytes(), "{wait} {how}");
            assert_eq!(client.read(), "OK");
            wait_for_fields(&mut ops, id, &[("flags", "N")]);
        }
    }
    wait_for_waiters(&proxy, 0);
    assert_eq!(ops.pipeline(&["RPUSH jobs a", "LLEN jobs"]), [1, 1]);
    assert_eq!(ops.call(format!("UNLOCK job {}", held.token)), 1);
    ops.call("LOCK job 5000 WAIT 50000").grant();
}
