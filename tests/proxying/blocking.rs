//! Blocking commands and WAIT.

use std::time::Duration;

use testbed::{Direction, Redis, Relay, Signal, proxy, servers, wait_until};

use crate::{Rig, wait_for_info};

#[test]
fn a_blocked_client_stalls_no_other_and_outlasts_the_timeout() {
    let rig = Rig::with(1, "timeout: 1500");
    let mut blocked = rig.client();
    blocked.send_all(&["SET before 1", "BLPOP q 0", "SET after 1"]);
    wait_for_info(&rig.shards[0], "blocked_clients", "1");
    assert_eq!(blocked.read(), "OK");
    assert!(blocked.is_silent_for(Duration::from_secs(2)));
    assert_eq!(rig.proxy.call("EXISTS before after"), 1);
    assert_eq!(rig.proxy.call("RPUSH q job"), 1);
    assert_eq!(blocked.read(), ["q", "job"]);
    assert_eq!(blocked.read(), "OK");
}

#[test]
fn a_client_that_leaves_takes_nothing_with_it() {
    let rig = Rig::new(1);
    assert_eq!(rig.proxy.call("XGROUP CREATE s g $ MKSTREAM"), "OK");
    for command in [
        "BLPOP q 0",
        "XREADGROUP GROUP g c BLOCK 0 STREAMS s >",
        "WAIT 1 0",
    ] {
        let mut client = rig.client();
        client.send(command);
        wait_for_info(&rig.shards[0], "blocked_clients", "1");
        drop(client);
        wait_for_info(&rig.shards[0], "blocked_clients", "0");
    }
    assert_eq!(
        rig.proxy.client().pipeline(&["RPUSH q job", "LLEN q"])[1],
        1
    );
}

#[test]
fn a_client_that_has_closed_its_sending_side_still_gets_what_is_there() {
    let rig = Rig::new(1);
    let mut client = rig.client();
    client.send_all(&["RPUSH q job", "BLPOP q 0", "LLEN q", "BLPOP q 0"]);
    client.half_close();
    assert_eq!(client.read(), 1);
    assert_eq!(client.read(), ["q", "job"]);
    assert_eq!(client.read(), 0);
    assert!(client.is_closed());
}

#[test]
fn a_drain_loses_no_element_that_is_on_its_way() {
    let redis = Redis::start();
    let relay = Relay::to(&redis);
    let proxy = proxy!(servers([&relay]));
    let (mut client, mut idle) = (proxy.client(), proxy.client());
    assert_eq!(idle.call("PING"), "PONG");
    client.send("BLPOP q 0");
    wait_for_info(&redis, "blocked_clients", "1");
    relay.hold(Direction::Replies);
    assert_eq!(redis.call("RPUSH q job"), 1);
    relay.wait_until_holding(Direction::Replies, "job");
    proxy.signal(Signal::SIGTERM);
    assert!(idle.is_closed());
    relay.release(Direction::Replies);
    assert_eq!(client.read(), ["q", "job"]);
}

#[test]
fn connections_are_reused_unless_the_shard_has_closed_them() {
    let redis = Redis::start();
    let relay = Relay::to(&redis);
    let proxy = proxy!(servers([&relay]));
    let mut client = proxy.client();
    assert_eq!(redis.call("RPUSH q 1 2 3 4"), 4);
    for job in ["1", "2", "3"] {
        assert_eq!(client.call("BLPOP q 0"), ["q", job]);
    }
    assert_eq!(relay.accepted(), 1);
    relay.cut();
    wait_until("a new connection", || !client.call("BLPOP q 0").is_error());
}

#[test]
fn a_shard_that_dies_ends_the_wait() {
    let rig = Rig::new(1);
    let mut client = rig.client();
    client.send("BLPOP q 0");
    wait_for_info(&rig.shards[0], "blocked_clients", "1");
    rig.shards[0].kill();
    client.read().assert_error("ERR", &["shard-0"]);
    assert_eq!(client.call("PING"), "PONG");
}

#[test]
fn wait_covers_the_clients_writes_on_every_shard() {
    let (rig, replicas) = (Rig::new(2), Redis::start_many(2));
    let [a, b] = rig.keys();
    let mut client = rig.client();
    replicas[0].replicate(&rig.shards[0]);
    assert_eq!(client.call("WAIT 1 50"), 0);
    replicas[1].replicate(&rig.shards[1]);
    assert_eq!(
        client.pipeline(&[format!("MSET {a} 1 {b} 1"), "WAIT 1 0".into()])[1],
        1
    );
    replicas[1].freeze();
    assert_eq!(
        client.pipeline(&[format!("SET {b} 2"), "WAIT 1 200".into()])[1],
        0
    );
    assert_eq!(client.call("DBSIZE"), 2);
}

#[test]
fn wait_and_waitaof_hold_up_no_other_client() {
    let rig = Rig::new(1);
    let mut commands = vec!["WAIT 1 0"];
    if !rig.shards[0].call("COMMAND INFO waitaof")[0].is_nil() {
        commands.push("WAITAOF 0 1 0");
    }
    let mut waiting = Vec::new();
    for command in commands {
        let mut client = rig.client();
        client.send_all(&["SET k v", command]);
        assert_eq!(client.read(), "OK");
        waiting.push(client);
        wait_for_info(
            &rig.shards[0],
            "blocked_clients",
            &waiting.len().to_string(),
        );
        assert_eq!(rig.proxy.call("GET k"), "v");
    }
    assert!(waiting.iter_mut().all(|client| client.no_reply_yet()));
}
