//! `auto_eject_hosts`.

use testbed::{Client, Redis, Relay, proxy, servers, wait_until};

use crate::key_on_each;

const EJECT: &str = "auto_eject_hosts: true\nserver_failure_limit: 2\nserver_retry_timeout: 50\n";

fn wait_until_ejected(client: &mut Client, key: &str) {
    wait_until("the ejection", || {
        client.call(format!("SET {key} moved")) == "OK"
    });
}

#[test]
fn a_dead_shard_is_probed_and_returns_only_when_it_answers() {
    let shards = Redis::start_many(2);
    let relays = Relay::to_each(&shards);
    let proxy = proxy!(servers(&relays) + EJECT);
    let [key, _] = key_on_each(&proxy, &shards);
    let mut client = proxy.client();
    assert_eq!(client.call(format!("SET {key} home")), "OK");

    relays[0].refuse();
    wait_until_ejected(&mut client, &key);
    assert_eq!(shards[1].call(format!("GET {key}")), "moved");
    let dials = relays[0].accepted();
    wait_until("three probes", || {
        assert_eq!(client.call(format!("GET {key}")), "moved");
        relays[0].accepted() >= dials + 3
    });

    relays[0].heal();
    wait_until("the shard's return", || {
        let reply = client.call(format!("GET {key}"));
        assert!(!reply.is_error(), "{reply:?}");
        reply == "home"
    });
}

#[test]
fn a_frozen_shard_is_ejected_and_accepting_connections_does_not_bring_it_back() {
    let shards = Redis::start_many(2);
    let relays = Relay::to_each(&shards);
    let proxy = proxy!(servers(&relays) + EJECT + "timeout: 1500");
    let [key, _] = key_on_each(&proxy, &shards);
    let mut client = proxy.client();
    shards[0].freeze();
    wait_until_ejected(&mut client, &key);
    let dials = relays[0].accepted();
    wait_until("two probes", || {
        assert_eq!(client.call(format!("GET {key}")), "moved");
        relays[0].accepted() >= dials + 2
    });
}

#[test]
fn a_shard_that_answers_steadily_stays_however_long_the_pipeline() {
    // Redis answers only once it has run all that one read gave it, which is hundreds of these.
    // On newer servers TIME stands still during a script, and older ones have no `os`.
    const TEN_MS: &str = "local has_os, now = pcall(function() return os.clock end) \
        if not has_os then now = function() local t = redis.call('TIME') return t[1] + t[2] / 1e6 end end \
        local stop = now() + 0.01 while now() < stop do end return 1";
    let shard = Redis::start();
    let settings = "auto_eject_hosts: true\nserver_failure_limit: 1\ntimeout: 1500";
    let proxy = proxy!(servers([&shard]) + settings);
    let mut clients = [proxy.client(), proxy.client()];
    let sha = shard.call_args(&["SCRIPT", "LOAD", TEN_MS]);
    let scripts = [
        ["EVAL", TEN_MS, "1", "k"],
        ["EVALSHA", sha.text(), "1", "k"],
    ];
    for (number, (client, script)) in clients.iter_mut().zip(scripts).enumerate() {
        let count = testbed::encode(&["INCR", &format!("count-{number}")]);
        client.send_raw([testbed::encode(&script), count].concat().repeat(300));
    }
    for client in &mut clients {
        for count in 1..=300 {
            assert_eq!(client.read(), 1);
            assert_eq!(client.read(), count);
        }
    }
    assert!(!proxy.log().contains("ejected"));
}

#[test]
fn with_every_shard_ejected_requests_fail_until_one_returns() {
    let shard = Redis::stopped();
    let proxy = proxy!(servers([&shard]) + EJECT);
    let mut client = proxy.client();
    for _ in 0..10 {
        client.call("GET k").assert_error("ERR", &[]);
    }
    shard.restart();
    wait_until("the shard's return", || client.call("SET k v") == "OK");
}

#[test]
fn without_the_setting_keys_never_move() {
    let shards = Redis::start_many(2);
    let proxy = proxy!(servers(&shards) + "server_failure_limit: 1");
    let [key, _] = key_on_each(&proxy, &shards);
    shards[0].kill();
    let mut client = proxy.client();
    for _ in 0..20 {
        client
            .call(format!("SET {key} v"))
            .assert_error("ERR", &["shard-0"]);
    }
    assert_eq!(shards[1].call("DBSIZE"), 0);
}

#[test]
fn locks_never_follow_an_ejection() {
    let shards = Redis::start_many(2);
    let proxy = proxy!(servers(&shards) + EJECT + "locks: {prefix: '', timeout: 5000}");
    let [key, _] = key_on_each(&proxy, &shards);
    let mut client = proxy.client();
    client.call(format!("LOCK {key} 600000")).grant();
    shards[0].kill();
    wait_until_ejected(&mut client, &key);
    assert_eq!(shards[1].call(format!("DEL {key}")), 1);
    client
        .call(format!("LOCK {key} 600000"))
        .assert_error("NOQUORUM", &[]);
}
