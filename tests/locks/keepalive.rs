//! LOCK with KEEPALIVE.

use testbed::{Redis, wait_until};

use crate::rig::*;

pub const KEPT: &str = "LOCK a 3000 KEEPALIVE 0";

/// Returns once the key on this master has been renewed past its present expiry.
pub fn outlive_the_lease(master: &Redis) {
    let expiry = || master.call("PEXPIRETIME lock:a").int();
    let first = testbed::wait_for("the key", || Some(expiry()).filter(|expiry| *expiry > 0));
    wait_until("renewals", || expiry() > first + 3000);
}

#[test]
fn it_is_renewed_through_master_faults_and_runs_out_after_its_client_goes() {
    let (masters, proxy) = rig(5, &[PATIENT]);
    let mut holder = proxy.client();
    let grant = holder.call(KEPT).grant();
    wait_for_keys(&masters, "a", 5);
    masters[0].kill();
    masters[1].freeze();
    outlive_the_lease(&masters[2]);
    assert_eq!(holder.call("PING"), "PONG");

    drop(holder);
    wait_for_metric(&proxy, "redlock_lock_keepalives", 0);
    assert!(has_lock(&masters[2], "a"), "it is not released early");
    wait_for_keys(&masters[2..], "a", 0);
    assert!(proxy.call("LOCK a 60000").grant().fence > grant.fence);
}

#[test]
fn an_unlock_through_any_proxy_ends_renewal_quietly() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    for releaser in [&proxy, &proxy_on(&masters, &[PATIENT])] {
        let mut holder = proxy.client();
        let grant = holder.call(KEPT).grant();
        assert_eq!(unlock(releaser, "a", &grant), 1);
        wait_for_metric(&proxy, "redlock_lock_keepalives", 0);
        wait_for_keys(&masters, "a", 0);
        assert_eq!(holder.call("PING"), "PONG");
    }
    wait_for_metric(&proxy, "redlock_lock_renewals_lost_total", 0);
}

#[test]
fn renewal_stops_at_its_limit() {
    let (_masters, proxy) = rig(3, &[PATIENT]);
    let mut holder = proxy.client();
    let grant = holder.call("LOCK a 3000 KEEPALIVE 1500").grant();
    let next = proxy.call("LOCK a 60000 WAIT 60000").grant();
    assert!(next.fence > grant.fence + 3_500_000, "it was renewed once");
    assert_eq!(holder.call("PING"), "PONG");
}

#[test]
fn a_lock_that_is_lost_or_broken_closes_its_connection() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let mut holder = proxy.client();
    holder.call(KEPT).grant();
    assert_eq!(proxy.call("LOCKBREAK a"), 1);
    assert!(holder.is_closed());

    let mut holder = proxy.client();
    holder.call(KEPT).grant();
    flush_masters(&proxy);
    masters
        .iter()
        .for_each(|master| drop(master.call("SET lock:a usurper")));
    assert!(holder.is_closed());
    wait_for_metric(&proxy, "redlock_lock_renewals_lost_total", 2);
}

#[test]
fn without_a_quorum_the_connection_closes_before_the_lease_ends() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let mut holder = proxy.client();
    holder.call("LOCK a 8000 KEEPALIVE 0").grant();
    flush_masters(&proxy);
    masters.iter().for_each(Redis::freeze);
    assert!(holder.is_closed());
    masters.iter().for_each(Redis::thaw);
    wait_for_keys(&masters, "a", 3);
}

#[test]
fn an_unlock_of_another_name_does_not_end_renewal() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let mut holder = proxy.client();
    let grant = holder.call(KEPT).grant();
    assert_eq!(unlock(&proxy, "b", &grant), 0);
    flush_masters(&proxy);
    masters[2].call("DEL lock:a");
    outlive_the_lease(&masters[0]);
}

#[test]
fn an_unlock_that_another_proxy_holds_back_still_ends_renewal() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let shard = Redis::start();
    let other =
        start(testbed::servers([&shard]) + "timeout: 100\n" + &named_locks(&masters, &[PATIENT]));
    wait_for_voters(&other, 3);
    let mut holder = proxy.client();
    let unlock = format!("UNLOCK a {}", holder.call(KEPT).grant().token);
    shard.freeze();
    other.client().pipeline(&["SET k v", &unlock])[1].assert_error("ERR not released", &[]);
    wait_for_keys(&masters, "a", 0);
    assert_eq!(holder.call("PING"), "PONG");
}
