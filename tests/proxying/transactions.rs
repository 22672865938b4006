//! MULTI, EXEC and WATCH: on one shard, all or nothing.

use std::thread;

use testbed::{Redis, Value, proxy, wait_until};

use crate::{Rig, pool_body};

#[test]
fn what_cannot_be_part_of_a_transaction_aborts_it_with_nothing_run() {
    let rig = Rig::new(2);
    let [a, b] = rig.keys();
    let mut client = rig.client();
    for (spoiler, prefix) in [
        (format!("SET {b} 1"), "CROSSSLOT"),
        (format!("DEL {a} {b}"), "CROSSSLOT"),
        (
            "LOCK l 1000".into(),
            "ERR 'lock' is not allowed inside MULTI",
        ),
        (
            "UNLOCK l token".into(),
            "ERR 'unlock' is not allowed inside MULTI",
        ),
        (
            format!("FENCED l 1 SET {a} 1"),
            "ERR 'fenced' is not allowed inside MULTI",
        ),
        ("HELLO 3".into(), "ERR 'hello' is not allowed inside MULTI"),
        (
            "SUBSCRIBE c".into(),
            "ERR 'subscribe' is not allowed inside MULTI",
        ),
        (
            "DBSIZE".into(),
            "ERR 'dbsize' would have to run on one server",
        ),
        ("FLUSHALL".into(), "ERR 'flushall' is disabled"),
        ("BOGUS".into(), "ERR unknown command"),
    ] {
        let set = format!("SET {a} 1");
        let replies = client.pipeline(&["MULTI", &set, &spoiler, &set, "EXEC", "DBSIZE"]);
        replies[2].assert_error(prefix, &[]);
        assert_eq!(replies[3], "QUEUED");
        replies[4].assert_error("EXECABORT", &[]);
        assert_eq!(replies[5], 0);
    }
}

#[test]
fn transactions_of_many_clients_do_not_mix() {
    let rig = Rig::new(2);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let replies = rig
                    .client()
                    .pipeline(&["MULTI", "INCR n", "INCR n", "EXEC", "INCR n"].repeat(100));
                for round in replies.chunks(5) {
                    assert_eq!(round[3][1].int(), round[3][0].int() + 1);
                    assert!(round[4].int() > round[3][1].int());
                }
            });
        }
    });
}

#[test]
fn watch_loses_no_update() {
    let rig = Rig::new(2);
    assert_eq!(rig.proxy.call("SET n 0"), "OK");
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let (mut client, mut done) = (rig.client(), 0);
                while done < 50 {
                    let seen: u32 = client.pipeline(&["WATCH n", "GET n"])[1]
                        .text()
                        .parse()
                        .unwrap();
                    let replies =
                        client.pipeline(&["MULTI", &format!("SET n {}", seen + 1), "EXEC"]);
                    done += u32::from(!replies[2].is_nil());
                }
            });
        }
    });
    assert_eq!(rig.proxy.call("GET n"), "200");
}

#[test]
fn a_transaction_never_runs_without_the_watch_that_was_asked_for() {
    let rig = Rig::new(2);
    let [a, b] = rig.keys();
    let mut client = rig.client();
    let set = format!("SET {a} 1");
    for watch in [format!("WATCH {a} {b}"), format!("WATCH {b}")] {
        assert!(client.pipeline(&[&watch, "MULTI", &set, "EXEC"])[3].is_error_with("EXECABORT"));
    }
    assert_eq!(client.call(format!("WATCH {a}")), "OK");
    rig.shards[0].restart();
    let lost = client.pipeline(&["MULTI", &set, "EXEC"]).remove(2);
    assert!(lost.is_nil() || lost.is_error(), "{lost:?}");
    assert_eq!(rig.shards[0].call("DBSIZE"), 0);
    wait_until("a new transaction to run", || {
        matches!(
            client.pipeline(&["MULTI", &set, "EXEC"])[2],
            Value::Array(_)
        )
    });
}

#[test]
fn a_reload_that_changes_the_shards_breaks_a_watch() {
    let (rig, other) = (Rig::new(1), Redis::start_many(1));
    let mut client = rig.client();
    assert_eq!(client.call("WATCH k"), "OK");
    assert_eq!(other[0].call("SET k new"), "OK");
    rig.proxy.reload_pool(pool_body(&other, ""));
    wait_until("the reload", || client.call("GET k") == "new");
    assert!(client.pipeline(&["MULTI", "SET k stale", "EXEC"])[2].is_nil());
}

#[test]
fn a_watch_is_not_inherited() {
    let rig = Rig::new(1);
    for ending in ["UNWATCH", "RESET", "QUIT"] {
        assert!(!rig.client().pipeline(&["WATCH old", ending])[1].is_error());
        let replies = rig
            .client()
            .pipeline(&["WATCH new", "INCR old", "MULTI", "PING", "EXEC"]);
        assert_eq!(replies[4], ["PONG"]);
    }
}

#[test]
fn a_shard_that_refuses_multi_or_a_queued_command_runs_nothing() {
    for (rules, prefix) in [
        ("~* +@all -multi", "NOPERM"),
        ("~* +@all -incr", "EXECABORT"),
    ] {
        let redis = Redis::builder().user("app", "pw", rules).start();
        let proxy = proxy!(format!("servers:\n  - redis://app:pw@{redis}"));
        let replies = proxy
            .client()
            .pipeline(&["MULTI", "SET k 1", "INCR k", "EXEC", "GET k"]);
        replies[3].assert_error(prefix, &["NOPERM"]);
        assert!(replies[4].is_nil());
    }
}

#[test]
fn a_shard_that_starts_to_refuse_multi_is_noticed() {
    for watch in ["WATCH n", "PING"] {
        let redis = Redis::builder().user("app", "pw", "~* +@all").start();
        let proxy = proxy!(format!("servers:\n  - redis://app:pw@{redis}"));
        let mut client = proxy.client();
        let mut transact = || {
            client
                .pipeline(&[watch, "MULTI", "INCR n", "EXEC"])
                .remove(3)
        };
        assert_eq!(transact(), [1]);
        assert_eq!(redis.call("ACL SETUSER app -multi"), "OK");
        let first = transact();
        if redis.call("GETSET n 1") == "1" {
            first.assert_error("NOPERM", &[]);
        } else {
            assert_eq!(watch, "PING");
            first.assert_error("ERR", &["one by one", "NOPERM"]);
        }
        transact().assert_error("NOPERM", &[]);
        assert_eq!(redis.call("GET n"), "1");
    }
}

#[test]
fn a_watch_that_the_proxy_refuses_aborts_the_next_transaction() {
    let rig = Rig::with(1, "deny_commands: [watch]");
    let mut client = rig.client();
    for watch in ["WATCH k", "WATCH"] {
        let replies = client.pipeline(&[watch, "MULTI", "SET k 1", "EXEC", "GET k"]);
        replies[0].assert_error("ERR", &["watch"]);
        replies[3].assert_error("EXECABORT", &[]);
        assert!(replies[4].is_nil());
    }
    assert_eq!(client.pipeline(&["MULTI", "INCR k", "EXEC"])[2], [1]);
}

#[test]
fn a_refused_exec_ends_the_transaction_as_in_redis() {
    let rig = Rig::new(1);
    let commands = ["MULTI", "SET k 1", "EXEC x", "GET k", "EXEC", "EXEC x"];
    let replies = rig.client().pipeline(&commands);
    replies[2].assert_error("EXECABORT", &["wrong number"]);
    assert_eq!(replies, rig.shards[0].client().pipeline(&commands));
}
