//! Shards that are down, die or freeze. Every request gets one reply, and none is sent twice.

use testbed::{Direction, Redis, Relay, locks, proxy, servers, wait_for, wait_until};

use crate::Rig;

#[test]
fn a_shard_that_is_down_at_the_start_is_used_once_it_is_up() {
    let rig = Rig::on(vec![Redis::stopped()], "preconnect: true");
    let mut client = rig.client();
    client
        .call("GET k")
        .assert_error("ERR Connection refused", &["shard-0", "not sent"]);
    assert_eq!(client.call("PING"), "PONG");
    assert_eq!(
        client.call("HELLO 3").field("proto"),
        &testbed::Value::Int(3)
    );
    assert!(client.call("INFO").contains("redis_version:"));
    rig.shards[0].restart();
    wait_until("the shard to be used", || client.call("SET k v") == "OK");
}

#[test]
fn a_shard_that_serves_one_client_again_serves_those_on_other_connections() {
    let shard = Redis::stopped();
    let proxy = proxy!().pool(servers([&shard])).admin().start();
    let (mut first, mut second) = (proxy.client(), proxy.client());
    second.call("HELLO 3");
    let errors = || proxy.metric("redlock_shard_errors_total", &[]);
    // By then its link pauses for the longest time, and the first client's has not failed at all.
    wait_until("many failed dials", || {
        second.call("GET k").assert_error("ERR", &["not sent"]);
        errors() >= Some(8.0)
    });
    shard.restart();
    assert_eq!(first.call("SET k v"), "OK");
    assert_eq!(second.call("GET k"), "v");
}

#[test]
fn a_dead_shard_fails_only_its_own_keys() {
    let rig = Rig::new(2);
    let [alive, dead] = rig.keys();
    rig.shards[1].kill();
    let mut client = rig.client();
    for command in [
        format!("MGET {alive} {dead}"),
        format!("MSET {alive} 1 {dead} 2"),
        "DBSIZE".into(),
        format!("BLPOP {dead} 0"),
    ] {
        client.call(command).assert_error("ERR", &["shard-1"]);
    }
    let replies = client.pipeline(&[
        format!("GET {dead}"),
        format!("GET {alive}"),
        format!("GET {dead}"),
    ]);
    assert!(
        replies[0].is_error() && replies[1] == "1" && replies[2].is_error(),
        "{replies:?}"
    );
    assert!(client.no_reply_yet());
}

#[test]
fn a_request_whose_reply_is_lost_is_not_sent_again() {
    let redis = Redis::start();
    let relay = Relay::to(&redis);
    let proxy = proxy!(servers([&relay]));
    let mut client = proxy.client();
    assert_eq!(client.call("INCR n"), 1);
    relay.hold(Direction::Replies);
    client.send_all(&["INCR n", "INCR n"]);
    wait_until("both to run", || redis.call("GET n") == "3");
    relay.cut();
    relay.heal();
    for _ in 0..2 {
        client
            .read()
            .assert_error("ERR", &["may or may not have run"]);
    }
    assert_eq!(
        wait_for("a new connection", || Some(client.call("GET n"))
            .filter(|n| !n.is_error())),
        "3"
    );
}

#[test]
fn without_a_timeout_a_frozen_shard_is_waited_for_and_others_are_served() {
    let rig = Rig::new(2);
    let [fine, frozen] = rig.keys();
    rig.shards[1].freeze();
    let mut waiting = rig.client();
    waiting.send_all(&[format!("INCR {frozen}"), "PING".into()]);
    assert_eq!(rig.proxy.call(format!("INCR {fine}")), 1);
    assert!(waiting.no_reply_yet());
    rig.shards[1].thaw();
    assert_eq!(waiting.read(), 1);
    assert_eq!(waiting.read(), "PONG");
}

#[test]
fn a_late_reply_is_never_taken_for_a_later_requests() {
    let rig = Rig::with(1, "timeout: 1000");
    let mut client = rig.client();
    wait_until("a first write", || client.call("MSET a 1 b 2") == "OK");
    rig.shards[0].freeze();
    client
        .call("GET a")
        .assert_error("ERR Connection timed out", &["shard-0"]);
    rig.shards[0].thaw();
    assert_eq!(
        wait_for("an answer", || Some(client.call("GET b"))
            .filter(|b| !b.is_error())),
        "2"
    );
}

#[test]
fn one_clients_busy_or_oom_error_harms_no_other() {
    let rig = Rig::new(1);
    let (mut noisy, mut quiet) = (rig.client(), rig.client());
    for (n, prefix) in (1..).zip(["BUSY", "OOM", "LOADING", "MOVED 1 127.0.0.1:1"]) {
        noisy.send_args(&[
            "EVAL",
            &format!("return redis.error_reply('{prefix} mine')"),
            "1",
            "k",
        ]);
        assert_eq!(quiet.call("INCR n"), n);
        noisy.read().assert_error(prefix, &["mine"]);
    }
}

#[test]
fn an_unlock_does_not_follow_a_write_of_unknown_outcome() {
    let (master, shard) = (Redis::start(), Redis::start());
    let relay = Relay::to(&shard);
    let proxy = proxy!(servers([&relay]) + &locks([&master], &[]));
    let writes: [&[&str]; 4] = [
        &["SET k value"],
        &["FENCED l 1 SET k value"],
        &["MULTI", "SET k value", "EXEC"],
        &["BLPOP value 0"],
    ];
    for (n, write) in writes.into_iter().enumerate() {
        let mut client = proxy.client();
        let grant = wait_for("the lock", || {
            client.call(format!("LOCK l{n} 600000")).try_grant()
        });
        wait_until("the shard", || {
            !client.pipeline(&["MULTI", "GET k", "EXEC"])[2].is_error()
        });
        relay.hold(Direction::Requests);
        client.send_all(&[write, &[&format!("UNLOCK l{n} {}", grant.token)]].concat());
        relay.wait_until_holding(Direction::Requests, "value");
        relay.cut();
        relay.heal();
        let last = write.iter().map(|_| client.read()).last().unwrap();
        last.assert_error("ERR", &["may or may not have run"]);
        client.read().assert_error("ERR not released", &[]);
        assert!(proxy.call(format!("LOCK l{n} 60000")).is_nil());
    }
}

#[test]
fn a_value_that_the_shard_hangs_up_on_gives_errors_and_no_wrong_reply() {
    let options = Redis::builder().args(["--proto-max-bulk-len", "1mb"]);
    let rig = Rig::on(options.start_many(1), "");
    let mut client = rig.client();
    assert_eq!(client.call("SET k right"), "OK");
    let set = format!("SET k {}", "x".repeat(1_100_000));
    let replies = client.pipeline(&[&set, "GET k"]);
    replies[0].assert_error("ERR", &[]);
    assert!(replies[1] == "right" || replies[1].contains("(shard "));
    wait_until("a new connection", || client.call("GET k") == "right");
}
