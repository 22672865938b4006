//! The order of lock and data commands on one connection.

use testbed::{Proxy, Redis, servers};

use crate::rig::*;

fn with_a_shard(more: &str) -> (Vec<Redis>, Redis, Proxy) {
    let (masters, shard) = (Redis::start_many(3), Redis::start());
    let proxy =
        start(servers([&shard]) + more + &named_locks(&masters, &[PATIENT, "max_ttl: 600000"]));
    wait_for_voters(&proxy, 3);
    (masters, shard, proxy)
}

#[test]
fn a_data_command_starts_only_once_the_lock_before_it_is_decided() {
    let (masters, shard, proxy) = with_a_shard("");
    masters[..2].iter().for_each(Redis::freeze);
    let mut client = proxy.client();
    client.send_all(&["LOCK a 60000", "SET k v"]);
    wait_for_keys(&masters[2..], "a", 1);
    assert_eq!(proxy.call("EXISTS k"), 0);
    masters[..2].iter().for_each(Redis::thaw);
    client.read().grant();
    assert_eq!(client.read(), "OK");
    assert_eq!(shard.call("GET k"), "v");
}

#[test]
fn an_unlock_starts_only_once_the_data_before_it_is_answered() {
    let (_masters, shard, proxy) = with_a_shard("");
    let mut client = proxy.client();
    let token = client.call("LOCK a 60000").grant().token;
    shard.freeze();
    client.send_all(&[
        "SET k v".to_owned(),
        format!("UNLOCK a {token}"),
        "LOCK a 60000".to_owned(),
    ]);
    assert!(client.no_reply_yet());
    assert!(proxy.call("LOCK a 60000").is_nil());
    shard.thaw();
    assert_eq!(client.read(), "OK");
    assert_eq!(client.read(), 1);
    client.read().grant();
}

#[test]
fn an_unlock_behind_an_unknown_outcome_leaves_the_lease_to_run_out() {
    // The long pipeline fills the window, so its UNLOCK is read only after the first timeouts.
    for writes in [1, 200] {
        let (masters, shard, proxy) = with_a_shard("timeout: 300\n");
        let mut client = proxy.client();
        let token = client.call("LOCK a 600000 KEEPALIVE 0").grant().token;
        shard.freeze();
        let mut commands = vec!["SET k v".to_owned(); writes];
        commands.push(format!("UNLOCK a {token}"));
        let replies = client.pipeline(&commands);
        replies[0].assert_error("ERR", &["may or may not have run"]);
        replies[writes].assert_error("ERR not released", &["unknown outcome"]);
        wait_for_keys(&masters, "a", 3);
        wait_for_metric(&proxy, "redlock_lock_keepalives", 0);
        // Once the client knows, it may decide for itself.
        assert_eq!(client.call(format!("UNLOCK a {token}")), 1);
    }
}

#[test]
fn callers_who_share_a_connection_do_not_deadlock_behind_a_waiting_lock() {
    let (_masters, _shard, proxy) = with_a_shard("");
    let mut shared = proxy.client();
    let first = shared.call("LOCK a 600000").grant();
    let replies = shared.pipeline(&[
        "LOCK a 60000 WAIT 600000".to_owned(),
        "LOCK b 60000".to_owned(),
        format!("EXTEND a {} 1000", first.token),
        format!("UNLOCK a {}", first.token),
    ]);
    assert!(
        first.fence < replies[0].grant().fence
            && replies[0].grant().fence < replies[1].grant().fence
    );
    assert!(replies[2].int() > 0);
    assert_eq!(replies[3], 1);
}

#[test]
fn a_grant_that_never_reached_its_client_is_released() {
    let (masters, shard, proxy) = with_a_shard("");
    shard.freeze();
    let mut client = proxy.client();
    client.send_all(&["GET slow", "LOCK a 600000"]);
    wait_for_metric(&proxy, "redlock_locks_total", 1);
    drop(client);
    wait_for_keys(&masters, "a", 0);
}

#[test]
fn what_follows_an_abandoned_lock_is_not_run() {
    let (_masters, shard, proxy) = with_a_shard("");
    proxy.call("LOCK a 600000").grant();
    let mut client = proxy.client();
    client.send_all(&["SET before 1", "LOCK a 60000 WAIT 600000", "SET after 1"]);
    client.half_close();
    assert_eq!(client.read(), "OK");
    client.read().assert_error("ERR", &["closed its side"]);
    assert!(client.is_closed());
    assert_eq!(shard.call("EXISTS after"), 0);
}
