//! Every kind of command, on a cluster at rest.

use std::collections::BTreeSet;
use std::net::TcpListener;

use testbed::{Client, Cluster, Redis, list, locks, proxy, wait_for, wait_until};

use crate::corpus::{self, speaking};
use crate::{Rig, TAGS};

#[test]
fn replies_are_those_of_a_plain_redis() {
    let rig = Rig::on(Cluster::start(3, 0), "allow_commands: [flushall]");
    let checks: [fn(Client, Client); 3] = [
        corpus::assert_same_replies,
        corpus::assert_same_replies_in_one_pipeline,
        corpus::assert_same_replies_when_fenced,
    ];
    for (check, protocol) in checks
        .into_iter()
        .flat_map(|check| [(check, 2), (check, 3)])
    {
        let redis = Redis::start();
        check(
            speaking(protocol, redis.client()),
            speaking(protocol, rig.client()),
        );
        assert_eq!(rig.proxy.call("FLUSHALL"), "OK");
    }
}

#[test]
fn keys_are_split_by_slot_and_scanned_over_every_master() {
    let rig = Rig::new();
    let mut client = rig.client();
    let keys: Vec<String> = (0..300).map(|n| format!("k{n}")).collect();
    let pairs: Vec<String> = keys.iter().map(|key| format!("{key} {key}")).collect();
    assert_eq!(client.call(format!("MSET {}", pairs.join(" "))), "OK");
    assert_eq!(
        client.call(format!("MGET {}", keys.join(" "))).texts(),
        keys
    );
    assert_eq!(client.call("DBSIZE"), 300);
    assert!(client.call("INFO").contains("db0:keys=300,"));
    let (mut found, mut cursor) = (BTreeSet::new(), "0".to_owned());
    while found.is_empty() || cursor != "0" {
        let page = client.call(format!("SCAN {cursor}"));
        found.extend(page[1].texts().into_iter().map(str::to_owned));
        cursor = page[0].text().to_owned();
    }
    assert_eq!(found.len(), 300);
    client.call("RENAME k1 k2").assert_error("CROSSSLOT", &[]);
    assert!(client.pipeline(&["MULTI", "DEL k1", "DEL k2", "EXEC"])[3].is_error_with("EXECABORT"));
    assert_eq!(client.call(format!("DEL {}", keys.join(" "))), 300);
}

#[test]
fn it_looks_like_one_server() {
    let rig = Rig::new();
    let mut client = rig.client();
    assert_eq!(client.call("HELLO 3").field("mode"), "standalone");
    assert!(client.call("INFO").contains("cluster_enabled:0"));
    client
        .call("CLUSTER SLOTS")
        .assert_error("ERR", &["cluster support disabled"]);
    assert!(client.call("SELECT 1").is_error());
}

#[test]
fn each_message_and_notification_comes_once() {
    let options = Redis::builder().args(["--notify-keyspace-events", "E$"]);
    let rig = Rig::on(Cluster::start_with(options, 3, 0), "");
    let (mut subscriber, mut client) = (rig.client(), rig.client());
    assert_eq!(subscriber.call("PSUBSCRIBE *")[2], 1);
    subscriber.send(format!("SSUBSCRIBE {}", TAGS.join(" ")));
    assert!((1..=3).all(|count| subscriber.read()[2] == count));
    for tag in TAGS {
        assert_eq!(client.call(format!("PUBLISH {tag} plain")), 1);
        assert_eq!(subscriber.read(), ["pmessage", "*", tag, "plain"]);
        assert_eq!(client.call(format!("SPUBLISH {tag} sharded")), 1);
        assert_eq!(subscriber.read(), ["smessage", tag, "sharded"]);
        assert_eq!(client.call(format!("SET {tag} v")), "OK");
        assert_eq!(
            subscriber.read(),
            ["pmessage", "*", "__keyevent@0__:set", tag]
        );
    }
    assert!(subscriber.no_reply_yet());
    assert_eq!(client.call("PUBSUB SHARDCHANNELS").items().len(), 3);
}

#[test]
fn a_scripts_error_is_not_taken_for_a_redirection() {
    let rig = Rig::new();
    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
    stranger.set_nonblocking(true).unwrap();
    let moved = format!(
        "MOVED {} {}",
        rig.cluster.slot_of("n"),
        stranger.local_addr().unwrap()
    );
    let to_owner = format!(
        "{} {}",
        rig.cluster.slot_of("n"),
        rig.cluster.master_of("n")
    );
    for error in [
        &moved,
        &format!("MOVED {to_owner}"),
        &format!("ASK {to_owner}"),
        "TRYAGAIN later",
        "TRYAGAIN Multiple keys request during rehashing of slot",
    ] {
        let script = "redis.call('incr', KEYS[1]) return redis.error_reply(ARGV[1])";
        assert_eq!(
            rig.client()
                .call_args(&["EVAL", script, "1", "n", error])
                .error(),
            error
        );
    }
    assert_eq!(rig.proxy.call("GET n"), "5");
    assert!(stranger.accept().is_err());
}

#[test]
fn a_scripts_error_with_a_line_break_is_one_reply() {
    let rig = Rig::new();
    let mut client = rig.client();
    assert_eq!(client.call("SET k right"), "OK");
    for script in [
        "error('a\\r\\n+X')",
        "#!lua \"a\\r\\n$999\\r\\n\"\nreturn 1",
    ] {
        client.send_args(&["EVAL", script, "1", "k"]);
        client.send("GET k");
        client.read().assert_error("ERR", &[]);
        assert_eq!(client.read(), "right");
    }
}

#[test]
fn locks_come_from_the_masters_or_say_what_is_missing() {
    let (rig, master) = (Rig::new(), Redis::start());
    rig.proxy
        .call("LOCK l 1000")
        .assert_error("ERR", &["locks.masters"]);
    let proxy = proxy!(list("cluster", &rig.cluster.nodes) + &locks([&master], &[]));
    let grant = wait_for("a lock", || proxy.call("LOCK l 60000").try_grant());
    assert_eq!(
        proxy.call(format!("FENCED l {} SET k v", grant.fence)),
        "OK"
    );
    assert_eq!(proxy.call(format!("UNLOCK l {}", grant.token)), 1);
}

#[test]
fn nodes_take_the_seeds_password_and_a_dead_seed_is_passed_over() {
    let cluster = Cluster::start_with(Redis::builder().password("secret"), 3, 0);
    let dead = Redis::stopped();
    let seeds = [&dead, &cluster.nodes[1]].map(|node| format!("redis://:secret@{node}"));
    let proxy = proxy!(list("cluster", seeds));
    assert_eq!(proxy.call("MSET {a} 1 {b} 2 {c} 3"), "OK");
}

#[test]
fn a_seed_that_is_no_cluster_is_reported() {
    let redis = Redis::start();
    let proxy = proxy!(list("cluster", [&redis]));
    proxy.call("GET k").assert_error("CLUSTERDOWN", &["log"]);
    wait_until("the reason", || {
        proxy.log().contains("cluster support disabled")
    });
    assert_eq!(proxy.call("PING"), "PONG");
}

#[test]
fn odd_keys_hash_to_the_slots_that_redis_gives_them() {
    let rig = Rig::new();
    let mut client = rig.client();
    let mut keys = vec![Vec::new()];
    for length in 0..5 {
        let shorter = keys.iter().filter(|key| key.len() == length);
        let longer = shorter.flat_map(|key| b"{}a\xff".map(|byte| [&key[..], &[byte]].concat()));
        keys.extend(longer.collect::<Vec<_>>());
    }
    for key in keys {
        assert_eq!(
            client.call_args(&[&b"INCR"[..], &key]),
            1,
            "{}",
            key.escape_ascii()
        );
    }
    let redirections = |node: &Redis| node.info("errorstat_MOVED");
    assert_eq!(rig.cluster.nodes.iter().find_map(redirections), None);
}
