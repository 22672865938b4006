//! SIGTERM.

use std::net::TcpListener;

use testbed::{Client, Proxy, Redis, Signal, proxy, servers};

use crate::secured::{Secured, ready, wait_for_metric};

/// Leaves a request in flight to a frozen shard, and starts the drain.
fn drain_with_a_request_in_flight(proxy: &Proxy, shard: &Redis, client: &mut Client) {
    assert_eq!(client.call("INCR n"), 1);
    shard.freeze();
    client.send("INCR n");
    wait_for_metric(proxy, "redlock_shard_pending_requests", 1);
    proxy.signal(Signal::SIGTERM);
    wait_for_metric(proxy, "redlock_ready", 0);
}

#[test]
fn work_in_flight_finishes_while_new_clients_are_turned_away() {
    let secured = Secured::start();
    let proxy = ready(
        secured
            .builder()
            .args(["--threads", "2", "--drain-timeout", "5m"]),
    );
    let (mut busy, mut idle) = (secured.client(&proxy), secured.client(&proxy));
    let _in_handshake = proxy.client();
    drain_with_a_request_in_flight(&proxy, &secured.shard, &mut busy);
    assert!(idle.is_closed());
    assert!(Client::try_connect(&proxy).is_err());
    assert_eq!(proxy.http_get("/readyz").body, "draining\n");
    assert_eq!(proxy.http_get("/healthz").status, 200);

    secured.shard.thaw();
    assert_eq!(busy.read(), 2);
    assert_eq!(proxy.wait_for_exit().code(), Some(0));
}

#[test]
fn the_stats_port_is_free_for_a_successor_during_a_drain() {
    let shard = Redis::start();
    let builder = proxy!().pool(servers([&shard])).admin();
    let proxy = builder.args(["--drain-timeout", "5m"]).start();
    let mut client = proxy.client();
    // A pool is listed only once it is served, which is a moment after it listens.
    assert_eq!(client.call("PING"), "PONG");
    assert!(proxy.stats().contains("main"));
    drain_with_a_request_in_flight(&proxy, &shard, &mut client);
    let bound = TcpListener::bind(("127.0.0.1", proxy.stats_port()));
    assert!(bound.is_ok() && proxy.is_running(), "{bound:?}");
}

#[test]
fn waiters_are_withdrawn_and_held_locks_stay_held() {
    let secured = Secured::start();
    let (proxy, other) = (secured.proxy(), secured.proxy());
    let (mut holder, mut waiter) = (secured.client(&proxy), secured.client(&proxy));
    let plain = holder.call("LOCK plain 60000").grant();
    let kept = holder.call("LOCK kept 60000 KEEPALIVE 0").grant();
    waiter.send("LOCK plain 60000 WAIT 600000");
    wait_for_metric(&proxy, "redlock_lock_waiters", 1);

    proxy.signal(Signal::SIGTERM);
    waiter.read().assert_error("ERR", &["shutting down"]);
    assert!(waiter.is_closed());
    drop(holder);
    assert_eq!(proxy.wait_for_exit().code(), Some(0));
    assert!(!proxy.log().contains("--drain-timeout"));
    let mut client = secured.client(&other);
    for (name, grant) in [("plain", plain), ("kept", kept)] {
        assert!(client.call(format!("LOCK {name} 1000")).is_nil());
        assert_eq!(client.call(format!("UNLOCK {name} {}", grant.token)), 1);
    }
    // A ticket left behind would make this nil.
    client.call("LOCK plain 5000").grant();
}

#[test]
fn the_deadline_ends_a_drain_that_is_stuck() {
    let shard = Redis::start();
    let builder = proxy!().pool(servers([&shard])).admin();
    let proxy = builder.args(["--drain-timeout", "300ms"]).start();
    let mut client = proxy.client();
    shard.freeze();
    client.send("GET k");
    wait_for_metric(&proxy, "redlock_shard_pending_requests", 1);
    assert_eq!(proxy.terminate().code(), Some(0));
    assert!(proxy.log().contains("--drain-timeout passed"));
}

#[test]
fn interrupt_cuts_a_drain_short() {
    let shard = Redis::start();
    let builder = proxy!().pool(servers([&shard])).admin();
    let proxy = builder.args(["--drain-timeout", "5m"]).start();
    let mut client = proxy.client();
    drain_with_a_request_in_flight(&proxy, &shard, &mut client);
    proxy.signal(Signal::SIGINT);
    assert_eq!(proxy.wait_for_exit().code(), Some(1));
}
