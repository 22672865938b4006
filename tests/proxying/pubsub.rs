//! Pub/sub over several shards: each message once, or a disconnection.

use testbed::{Client, Redis, Value, wait_until};

use crate::corpus::speaking;
use crate::{Rig, pool_body};

fn subscribed(mut client: Client, command: &str) -> Client {
    assert_eq!(client.call(command)[2], 1);
    client
}

#[test]
fn each_message_comes_once_in_either_protocol() {
    let rig = Rig::new(3);
    let mut publisher = rig.client();
    for protocol in [2, 3] {
        let mut subscriber = subscribed(
            speaking(protocol, rig.client()),
            &format!("PSUBSCRIBE {protocol}:*"),
        );
        for n in 0..20 {
            let channel = format!("{protocol}:{n}");
            assert_eq!(
                subscriber.call(format!("SUBSCRIBE {channel}"))[0],
                "subscribe"
            );
            assert_eq!(subscriber.call(format!("SSUBSCRIBE {channel}"))[2], n + 1);
            assert_eq!(publisher.call(format!("PUBLISH {channel} hello")), 2);
            assert_eq!(publisher.call(format!("SPUBLISH {channel} shard")), 1);
            assert_eq!(subscriber.read(), ["message", &channel, "hello"]);
            assert_eq!(subscriber.read()[0], "pmessage");
            let last = subscriber.read();
            assert_eq!(last, ["smessage", &channel, "shard"]);
            assert_eq!(matches!(last, Value::Push(_)), protocol == 3);
            assert_eq!(publisher.call(format!("PUBSUB NUMSUB {channel}"))[1], 1);
            assert_eq!(
                publisher.call(format!("PUBSUB SHARDNUMSUB {channel}"))[1],
                1
            );
        }
        assert!(subscriber.no_reply_yet());
        assert_eq!(
            publisher
                .call(format!("PUBSUB SHARDCHANNELS {protocol}:*"))
                .items()
                .len(),
            20
        );
    }
}

#[test]
fn scripts_transactions_and_notifications_are_heard_from_every_shard() {
    let rig = Rig::on(
        Redis::builder()
            .args(["--notify-keyspace-events", "E$"])
            .start_many(3),
        "",
    );
    let keys: [String; 3] = rig.keys();
    let mut subscriber = subscribed(rig.client(), "SUBSCRIBE __keyevent@0__:set");
    assert_eq!(subscriber.call("SUBSCRIBE c")[2], 2);
    let mut client = rig.client();
    for key in keys {
        assert_eq!(
            client.call(format!(
                "EVAL return(redis.call('publish','c','script')) 1 {key}"
            )),
            1
        );
        assert_eq!(
            client.pipeline(&["MULTI", "PUBLISH c queued", &format!("SET {key} v"), "EXEC"])[3][0],
            1
        );
        for payload in ["script", "queued", &key] {
            assert_eq!(subscriber.read()[2], payload);
        }
    }
    assert!(subscriber.no_reply_yet());
}

#[test]
fn in_resp3_a_subscriber_goes_on_with_other_commands() {
    let rig = Rig::new(2);
    let mut client = subscribed(speaking(3, rig.client()), "SUBSCRIBE c");
    assert_eq!(client.call("SET k v"), "OK");
    client.send("BLPOP q 0");
    assert_eq!(rig.proxy.call("PUBLISH c meanwhile"), 1);
    assert_eq!(client.read(), ["message", "c", "meanwhile"]);
    assert_eq!(rig.proxy.call("RPUSH q job"), 1);
    assert_eq!(client.read(), ["q", "job"]);
}

#[test]
fn no_message_is_lost_or_misplaced_while_subscriptions_change() {
    let rig = Rig::new(3);
    let mut subscriber = subscribed(rig.client(), "SUBSCRIBE steady");
    let mut publisher = rig.client();
    let publish = |n| [format!("PUBLISH steady {n}"), "PUBLISH brief x".into()];
    publisher.send_all(&(0..2000).flat_map(publish).collect::<Vec<_>>());
    subscriber.send_all(&["SUBSCRIBE brief", "UNSUBSCRIBE brief"].repeat(50));
    let (mut next, mut changes) = (0, 0);
    while next < 2000 || changes < 100 {
        match subscriber.read() {
            frame if frame[0] != "message" => changes += 1,
            frame if frame[1] == "brief" => assert_eq!(changes % 2, 1),
            frame => {
                assert_eq!(frame[2], next.to_string());
                next += 1;
            }
        }
    }
}

#[test]
fn a_subscriber_whose_shard_is_lost_is_disconnected() {
    let rig = Rig::new(3);
    let mut subscriber = subscribed(rig.client(), "SUBSCRIBE c");
    let mut blocked = subscribed(speaking(3, rig.client()), "SUBSCRIBE c");
    let [queue] = rig.keys();
    blocked.send_all(&[format!("BLPOP {queue} 0"), "SUBSCRIBE d".into()]);
    crate::wait_for_info(&rig.shards[0], "blocked_clients", "1");
    rig.shards[2].kill();
    assert!(subscriber.is_closed() && blocked.is_closed());
    let mut late = rig.client();
    late.call("SUBSCRIBE c").assert_error("ERR", &["shard-2"]);
    assert_eq!(late.call("PING"), "PONG");
}

#[test]
fn a_subscriber_is_disconnected_when_a_shard_joins_and_only_then() {
    let shards = Redis::start_many(2);
    let proxy = testbed::proxy!(pool_body(&shards[..1], ""));
    let mut subscriber = subscribed(proxy.client(), "SUBSCRIBE c");
    proxy.reload_pool(pool_body(
        &shards[..1],
        "timeout: 60000\ndeny_commands: [echo]",
    ));
    wait_until("the reload", || proxy.call("ECHO x").is_error());
    assert_eq!(proxy.call("PUBLISH c still"), 1);
    assert_eq!(subscriber.read()[2], "still");
    proxy.reload_pool(pool_body(&shards, ""));
    assert!(subscriber.is_closed());
}

#[test]
fn a_subscriber_that_leaves_is_unsubscribed() {
    let rig = Rig::new(2);
    drop(subscribed(rig.client(), "SUBSCRIBE c"));
    wait_until("the subscription to end", || {
        rig.proxy.call("PUBLISH c x") == 0
    });
}

#[test]
fn a_channel_that_the_acl_forbids_is_an_error_and_the_others_stay() {
    let redis = Redis::builder()
        .user("app", "pw", "~* resetchannels &open +@all")
        .start();
    let proxy = testbed::proxy!(format!("servers:\n  - redis://app:pw@{redis}"));
    let mut subscriber = subscribed(proxy.client(), "SUBSCRIBE open");
    subscriber
        .call("SUBSCRIBE closed shut")
        .assert_error("NOPERM", &[]);
    assert_eq!(redis.call("PUBLISH open hello"), 1);
    assert_eq!(subscriber.read()[2], "hello");
}
