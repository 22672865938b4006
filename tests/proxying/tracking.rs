//! Client-side caching: as on Redis, and never a stale cache when a shard may have missed a change.

use testbed::{Client, Direction, Redis, Relay, Value, proxy, servers, wait_until};

use crate::tracking_script::{assert_same_as_redis, assert_told_to_flush, tracking};
use crate::{Rig, pool_body, wait_for_info};

#[test]
fn it_is_as_on_redis_on_one_shard_and_on_several() {
    for shards in [1, 3] {
        let rig = Rig::new(shards);
        assert_same_as_redis(|| rig.client());
    }
}

#[test]
fn a_redirection_reaches_a_client_of_another_worker() {
    let shards = Redis::start_many(2);
    let proxy = proxy!()
        .pool(pool_body(&shards, ""))
        .args(["--threads", "3"])
        .start();
    let mut client = proxy.client();
    for mut target in [(); 3].map(|()| proxy.client()) {
        let id = target.call("CLIENT ID").int();
        assert_eq!(target.call("SUBSCRIBE __redis__:invalidate")[2], 1);
        let on = format!("CLIENT TRACKING on REDIRECT {id}");
        client.pipeline(&["CLIENT TRACKING off", &on, "GET k", "SET k v"]);
        assert_eq!(target.read()[2], ["k"]);
    }
}

#[test]
fn a_lost_connection_flushes_the_cache_and_tracking_goes_on() {
    let rig = Rig::new(1);
    let mut client = tracking(rig.client(), "");
    assert!(client.call("GET k").is_nil());
    rig.shards[0].call("CLIENT KILL TYPE normal");
    assert_told_to_flush(&mut client);
    wait_until("a new connection", || client.call("GET k").is_nil());
    assert_eq!(rig.shards[0].call("SET k v"), "OK");
    assert_eq!(client.read()[1], ["k"]);
    assert_eq!(rig.shards[0].call("FLUSHALL"), "OK");
    assert_told_to_flush(&mut client);
}

#[test]
fn new_shards_flush_a_cache_and_close_a_broadcast() {
    let rig = Rig::new(2);
    let mut clients = ["", "BCAST"].map(|options| tracking(rig.client(), options));
    rig.proxy.reload_pool(pool_body(&rig.shards[1..], ""));
    clients.iter_mut().for_each(assert_told_to_flush);
    while let Ok(push) = clients[1].try_read() {
        assert!(push[1].is_nil());
    }
    assert!(clients[1].is_closed());
    assert!(reply_to(&mut clients[0], "GET k").0.is_nil());
    assert_eq!(rig.shards[1].call("SET k v"), "OK");
    wait_until("the invalidation", || clients[0].read()[1] == ["k"]);
}

#[test]
fn a_broadcast_needs_every_shard() {
    let rig = Rig::new(2);
    let mut client = tracking(rig.client(), "BCAST");
    rig.shards[1].kill();
    assert_told_to_flush(&mut client);
    assert!(client.is_closed());
    rig.proxy
        .call("CLIENT TRACKING on BCAST")
        .assert_error("ERR", &["shard-1"]);
}

/// The reply, and the pushes that came before it.
fn reply_to(client: &mut Client, command: &str) -> (Value, Vec<Value>) {
    client.send(command);
    let mut pushes = Vec::new();
    loop {
        match client.read() {
            push @ Value::Push(_) => pushes.push(push),
            reply => return (reply, pushes),
        }
    }
}

#[test]
fn an_invalidation_is_repeated_behind_a_reply_that_it_overtook() {
    let shards = Redis::start_many(2);
    let relay = Relay::to(&shards[0]);
    let proxy = proxy!(servers([relay.addr(), shards[1].addr()]) + "hash: md5");
    let key_on = |shard: &Redis| {
        let lands_there = |key: &String| {
            proxy.call(format!("SET {key} old")) == "OK" && shard.call(format!("EXISTS {key}")) == 1
        };
        (0..).map(|n| format!("k{n}")).find(lands_there).unwrap()
    };
    let (slow, fast) = (key_on(&shards[0]), key_on(&shards[1]));
    let mut client = tracking(proxy.client(), "");
    // The first command after CLIENT TRACKING overlaps no other.
    assert_eq!(client.call(format!("GET {slow}")), "old");
    relay.hold(Direction::Replies);
    client.send_all(&[
        format!("GET {slow}"),
        format!("GET {fast}"),
        "BLPOP q 0".into(),
    ]);
    wait_for_info(&shards[1], "tracking_total_keys", "1");
    assert_eq!(shards[1].call(format!("SET {fast} new")), "OK");
    assert_eq!(client.read()[1], [&*fast]);
    relay.release(Direction::Replies);
    assert!(client.read() == "old" && client.read() == "old");
    assert_eq!(client.read()[1], [&*fast]);
}

#[test]
fn what_is_read_on_another_connection_is_not_left_in_the_cache() {
    let rig = Rig::new(1);
    assert!(!rig.proxy.call("XADD k 1 f v").is_error());
    for commands in [
        "WATCH k, MULTI, XLEN k, EXEC",
        "FENCED l 1 XRANGE k - +",
        "XREAD BLOCK 0 STREAMS k 0",
    ] {
        let mut client = tracking(rig.client(), "");
        for command in commands.split(", ") {
            assert!(!reply_to(&mut client, command).0.is_error());
        }
        assert_eq!(client.read()[1], ["k"], "{commands}");
    }
}

#[test]
fn keys_stay_tracked_through_select_and_the_proxys_own_are_left_out() {
    let rig = Rig::new(1);
    let mut client = tracking(rig.client(), "");
    client.pipeline(&["FENCED l 1 GET k", "SELECT 1", "GET other"]);
    assert_eq!(rig.proxy.call("FENCED l 2 SET k v"), "OK");
    assert_eq!(client.read()[1], ["k"]);
    assert!(client.no_reply_yet());
}

#[test]
fn a_shard_that_forbids_tracking_says_so_and_stays_up() {
    let redis = Redis::builder()
        .user("app", "pw", "~* +@all -client|tracking")
        .start();
    let proxy = proxy!(format!("servers:\n  - redis://app:pw@{redis}"));
    let replies = proxy
        .client()
        .pipeline(&["CLIENT TRACKING on", "CLIENT GETREDIR", "SET k v"]);
    replies[0].assert_error("ERR", &["client-side caching", "NOPERM"]);
    assert!(replies[1] == -1 && replies[2] == "OK");
    assert!(!proxy.log().contains("is down"));
}

#[test]
fn a_further_prefix_flushes_the_cache_and_adds_to_the_others() {
    let rig = Rig::new(2);
    let mut client = tracking(rig.client(), "BCAST PREFIX b");
    assert_eq!(client.call("CLIENT TRACKING on BCAST PREFIX a"), "OK");
    assert_told_to_flush(&mut client);
    assert_eq!(
        *client.call("CLIENT TRACKINGINFO").field("prefixes"),
        ["a", "b"]
    );
    for key in ["a1", "b1"] {
        assert_eq!(rig.proxy.call(format!("SET {key} v")), "OK");
        assert_eq!(client.read()[1], [key]);
    }
}

#[test]
fn client_caching_outlasts_a_change_of_options() {
    let rig = Rig::new(1);
    let mut client = tracking(rig.client(), "OPTIN");
    assert_eq!(client.call("CLIENT CACHING yes"), "OK");
    assert_eq!(
        reply_to(&mut client, "CLIENT TRACKING on OPTIN NOLOOP").0,
        "OK"
    );
    assert!(reply_to(&mut client, "GET k").0.is_nil());
    assert_eq!(rig.shards[0].call("SET k v"), "OK");
    wait_until("the invalidation", || client.read()[1] == ["k"]);
}
