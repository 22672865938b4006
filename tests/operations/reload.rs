//! SIGHUP.

use std::net::TcpListener;

use testbed::{Client, Port, Proxy, Redis, Signal, locks, pool, proxy, servers, wait_until};

use crate::secured::{Secured, ready, wait_for_metric};

/// Reloads, and waits until that has been applied.
fn reload(proxy: &Proxy, yaml: String) {
    let before = proxy.log().matches("reloaded").count();
    proxy.reload_config(yaml);
    proxy.wait_for_log_count("reloaded", before + 1);
}

#[test]
fn clients_waiters_and_keepalive_locks_stay() {
    let secured = Secured::start();
    let proxy = secured.proxy();
    let (mut holder, mut waiter) = (secured.client(&proxy), secured.client(&proxy));
    let held = holder.call("LOCK job 4000 KEEPALIVE 0").grant();
    waiter.send("LOCK job 4000 WAIT 55000");
    wait_for_metric(&proxy, "redlock_lock_waiters", 1);

    let body = secured.body().replace("timeout: 5000", "timeout: 4000");
    let body = body + "timeout: 30000\ndeny_commands: [STRLEN]\n";
    reload(&proxy, pool("main", "{listen}", &body));
    assert!(holder.call("STRLEN k").is_error());
    assert_eq!(holder.call("SET k v"), "OK");
    assert!(waiter.is_silent_for(std::time::Duration::from_millis(4500)));
    assert_eq!(holder.call(format!("UNLOCK job {}", held.token)), 1);
    assert!(waiter.read().grant().fence > held.fence);
    assert_eq!(proxy.metric("redlock_reloads_total", &[]), Some(1.0));
}

#[test]
fn a_connected_client_follows_its_keys_to_a_new_shard() {
    let (old, new) = (Redis::start(), Redis::start());
    let proxy = proxy!(servers([&old]));
    let mut client = proxy.client();
    assert_eq!(client.call("SET k old"), "OK");
    reload(&proxy, pool("main", "{listen}", &servers([&new])));
    assert_eq!(client.call("SET k new"), "OK");
    assert_eq!(old.call("GET k"), "old");
    assert_eq!(new.call("GET k"), "new");
}

#[test]
fn pools_are_added_and_removed() {
    let (shard, port) = (Redis::start(), Port::reserve());
    let body = servers([&shard]);
    let proxy = proxy!().pool(&body).admin().start();
    let mut staying = proxy.client();
    let main = pool("main", "{listen}", &body);
    reload(&proxy, main.clone() + &pool("extra", &port, &body));
    let mut leaving = Client::connect(&port);
    assert_eq!(leaving.call("SET k v"), "OK");
    assert_eq!(
        proxy.metric("redlock_clients", &[("pool", "extra")]),
        Some(1.0)
    );

    reload(&proxy, main);
    assert!(leaving.is_closed() && !port.accepts());
    assert_eq!(proxy.metric("redlock_clients", &[("pool", "extra")]), None);
    assert_eq!(staying.call("GET k"), "v");
}

#[test]
fn pools_move_and_swap_addresses_and_keep_their_clients() {
    let (a, b) = (Redis::start(), Redis::start());
    a.call("SET shard a");
    b.call("SET shard b");
    let (second, third) = (Port::reserve(), Port::reserve());
    let at =
        |at_a: &str, at_b: &str| pool("a", at_a, &servers([&a])) + &pool("b", at_b, &servers([&b]));
    let proxy = proxy!().config(at("{listen}", &second.addr())).start();
    let mut client = proxy.client();
    assert_eq!(client.call("GET shard"), "a");

    reload(&proxy, at(&second.addr(), "{listen}"));
    assert_eq!(proxy.call("GET shard"), "b");
    assert_eq!(Client::connect(&second).call("GET shard"), "a");
    reload(&proxy, at(&third.addr(), "{listen}"));
    assert_eq!(Client::connect(&third).call("GET shard"), "a");
    assert!(!second.accepts());
    assert_eq!(client.call("GET shard"), "a");
}

#[test]
fn a_pool_moves_to_an_address_that_overlaps_its_old_one() {
    let body = servers([Port::reserve()]);
    let proxy = proxy!(&body);
    // It collides with 127.0.0.1 as 0.0.0.0 does, but stays on loopback.
    let overlapping = format!("\"[::ffff:127.0.0.1]:{}\"", proxy.port());
    for listen in [&overlapping, "{listen}"] {
        reload(&proxy, pool("main", listen, &body));
        assert_eq!(proxy.call("PING"), "PONG");
    }
    let rival = proxy!().pool(&body).listen(&proxy).spawn();
    assert_eq!(rival.wait_for_exit().code(), Some(1));
}

#[test]
fn a_bad_file_or_a_taken_port_changes_nothing() {
    let (old, new) = (Redis::start(), Redis::start());
    let proxy = proxy!().pool(servers([&old])).admin().start();
    let mut client = proxy.client();
    let (free, taken) = (Port::reserve(), Port::reserve());
    let _taken = TcpListener::bind(taken.addr()).unwrap();
    let body = servers([&new]);
    let good = pool("main", "{listen}", &body) + &pool("free", &free, &body);
    for (count, bad, cause) in [
        (1, pool("typo", &taken, "severs: []"), "severs"),
        (2, pool("taken", &taken, &body), "\"taken\" cannot listen"),
    ] {
        proxy.reload_config(good.clone() + &bad);
        proxy.wait_for_log_count("reload failed", count.try_into().unwrap());
        assert!(proxy.log().contains(cause));
        assert_eq!(client.call("INCR n"), count);
        assert!(!free.accepts());
    }
    assert_eq!(new.call("DBSIZE"), 0);
    assert_eq!(
        proxy.metric("redlock_reload_failures_total", &[]),
        Some(2.0)
    );
    assert_eq!(proxy.metric("redlock_last_reload_failed", &[]), Some(1.0));
    reload(&proxy, good);
    assert_eq!(proxy.metric("redlock_last_reload_failed", &[]), Some(0.0));
}

#[test]
fn renaming_a_pool_while_moving_its_locks_gives_no_second_holder() {
    let (old, new) = (Redis::start(), Redis::start());
    let proxy = ready(proxy!().pool(locks([&old], &["timeout: 5000"])).admin());
    let mut client = proxy.client();
    client.call("LOCK job 60000").grant();
    reload(&proxy, pool("renamed", "{listen}", &locks([&new], &[])));
    client.call("LOCK job 60000").assert_error("NOQUORUM", &[]);
    assert_eq!(
        proxy.metric("redlock_clients", &[("pool", "renamed")]),
        Some(1.0)
    );
}

/// Takes a lock, and reloads under another name, `listen` and master.
fn assert_leases_are_remembered(proxy: &Proxy, listen: &str) {
    let new = Redis::start();
    proxy.call("LOCK job 60000 WAIT 30000").grant();
    reload(proxy, pool("renamed", listen, &locks([&new], &[])));
    wait_for_the_pause(proxy);
}

fn wait_for_the_pause(proxy: &Proxy) {
    wait_until("the pause for old leases", || {
        let reply = proxy.call("LOCK job 60000");
        reply.assert_error("NOQUORUM", &[]);
        reply.contains("a reload moved the locks")
    });
}

#[test]
fn a_renamed_pool_keeps_its_leases_however_its_address_is_written() {
    for host in ["localhost", "[::ffff:127.0.0.1]"] {
        let old = Redis::start();
        let proxy = proxy!(locks([&old], &["timeout: 5000"]));
        assert_leases_are_remembered(&proxy, &format!("'{host}:{}'", proxy.port()));
    }
    let (old, folder) = (Redis::start(), tempfile::tempdir().unwrap());
    let builder = proxy!().pool(locks([&old], &["timeout: 5000"]));
    let proxy = builder
        .listen(folder.path().join("socket").display())
        .start();
    assert_leases_are_remembered(&proxy, "{listen} 0660");
}

#[test]
fn a_removed_pool_that_returns_under_its_last_name_keeps_its_leases() {
    let (old, new, port) = (Redis::start(), Redis::start(), Port::reserve());
    let body = locks([&old], &["timeout: 5000"]);
    let proxy = proxy!(&body);
    proxy.call("LOCK job 60000 WAIT 30000").grant();
    reload(&proxy, pool("renamed", "{listen}", &body));
    reload(&proxy, pool("other", &port, &servers([&old])));
    reload(&proxy, pool("renamed", "{listen}", &locks([&new], &[])));
    wait_for_the_pause(&proxy);
}

#[test]
fn a_new_pool_may_take_a_name_that_another_has_given_up() {
    let (first, second, port) = (Redis::start(), Redis::start(), Port::reserve());
    let body = |master| locks([master], &["timeout: 5000"]);
    let proxy = proxy!(body(&first));
    proxy.call("LOCK job 600000 WAIT 30000").grant();
    let renamed = pool("renamed", "{listen}", &body(&first));
    reload(&proxy, renamed.clone());
    reload(&proxy, renamed + &pool("main", &port, &body(&second)));
    Client::connect(&port)
        .call("LOCK job 60000 WAIT 30000")
        .grant();
    proxy.call("LOCK other 60000 WAIT 30000").grant();
}

#[test]
fn the_log_follows_a_rename() {
    let (shard, master) = (Redis::start(), Redis::start());
    let body = servers([&shard]) + &locks([format!("{master} m")], &["timeout: 5000"]);
    let proxy = ready(proxy!().pool(&body).admin());
    reload(&proxy, pool("renamed", "{listen}", &body));
    shard.kill();
    master.kill();
    assert!(proxy.call("GET k").is_error());
    proxy.wait_for_log("shard shard-0 of pool renamed is down");
    proxy.wait_for_log("master m of pool renamed is down");
}

#[test]
fn reloads_under_traffic_lose_no_request_and_leak_no_descriptor() {
    let shard = Redis::start();
    let builder = proxy!().pool(servers([&shard]));
    let proxy = builder.args(["--threads", "2"]).start();
    let mut client = proxy.client();
    let mut count = 0;
    let mut descriptors = None;
    for round in 1..=20 {
        let body = format!("timeout: {}\n", 60_000 + round) + &servers([&shard]);
        proxy.write_config(pool("main", "{listen}", &body));
        client.send_all(&["INCR n"; 100]);
        proxy.signal(Signal::SIGHUP);
        client.send_all(&["INCR n"; 100]);
        assert!(proxy.call("GET other").is_nil());
        for _ in 0..200 {
            count += 1;
            assert_eq!(client.read(), count);
        }
        proxy.wait_for_log_count("reloaded", round);
        descriptors.get_or_insert(proxy.descriptors() + 2);
    }
    wait_until("descriptors to settle", || {
        Some(proxy.descriptors()) <= descriptors
    });
}
