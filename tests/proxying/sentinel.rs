//! Shards that Sentinels move.

use testbed::{Proxy, Redis, Sentinels, list, proxy, wait_until};

fn proxy_behind(sentinels: &Sentinels) -> Proxy {
    let proxy = proxy!(list("sentinels", &sentinels.nodes) + "servers: [a]");
    assert_eq!(proxy.call("SET k old"), "OK");
    proxy
}

#[test]
fn a_majority_that_is_pointed_at_a_new_master_is_followed() {
    let (old, new) = (Redis::start(), Redis::start());
    let sentinels = Sentinels::start(3, &[("a", &old)]);
    let proxy = proxy_behind(&sentinels);
    for node in &sentinels.nodes {
        wait_until("the proxy to ask each Sentinel", || {
            node.call("CLIENT LIST")
                .text()
                .lines()
                .any(|client| client.contains("cmd=sentinel|master") && client.contains("name= "))
        });
    }
    sentinels.nodes[0].kill();
    assert_eq!(new.call("SET k new"), "OK");
    for node in &sentinels.nodes[1..] {
        let monitor = format!("SENTINEL MONITOR a 127.0.0.1 {} 2", new.port());
        assert_eq!(
            node.client().pipeline(&["SENTINEL REMOVE a", &monitor])[1],
            "OK"
        );
    }
    wait_until("the new master", || proxy.call("GET k") == "new");
}

#[test]
fn a_failover_is_followed_before_the_other_replicas_have() {
    let (master, promoted) = (Redis::start(), Redis::start());
    let other = Redis::builder().args(["--replica-priority", "0"]).start();
    promoted.replicate(&master);
    other.replicate(&master);
    let sentinels = Sentinels::start(1, &[("a", &master)]);
    let (proxy, sentinel) = (proxy_behind(&sentinels), &sentinels.nodes[0]);
    // This replica cannot follow, so the failover stays unfinished.
    assert_eq!(other.call("ACL SETUSER default -slaveof -replicaof"), "OK");
    assert_eq!(
        sentinel.call("SENTINEL SET a failover-timeout 600000"),
        "OK"
    );
    sentinels.fail_over("a");
    wait_until("a write to reach the new master", || {
        proxy.call("SET k new") == "OK" && promoted.call("GET k") == "new"
    });
    let state = sentinel.call("SENTINEL MASTER a");
    assert_eq!(*state.field("failover-state"), "reconf_slaves");
}
