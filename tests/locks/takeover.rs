//! EXTEND with KEEPALIVE.

use testbed::{Client, Grant, Proxy};

use crate::keepalive::{KEPT, outlive_the_lease};
use crate::rig::*;

fn take_over(proxy: &Proxy, grant: &Grant, rest: &str) -> Client {
    let mut client = proxy.client();
    assert!(
        client
            .call(format!("EXTEND a {} {rest}", grant.token))
            .int()
            > 0
    );
    client
}

#[test]
fn another_proxy_renews_after_the_old_connection_has_closed() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let other = proxy_on(&masters, &[PATIENT]);
    let mut old = proxy.client();
    let grant = old.call(KEPT).grant();
    let mut new = take_over(&other, &grant, "3000 keepalive 0 reset");
    drop(old);
    wait_for_metric(&proxy, "redlock_lock_keepalives", 0);
    outlive_the_lease(&masters[0]);

    assert_eq!(unlock(&proxy, "a", &grant), 1);
    wait_for_metric(&other, "redlock_lock_keepalives", 0);
    assert_eq!(new.call("PING"), "PONG");
}

#[test]
fn on_one_worker_the_new_renewal_replaces_the_old() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let mut old = proxy.client();
    let grant = old.call(KEPT).grant();
    let _new = [(); 3].map(|()| take_over(&proxy, &grant, "3000 RESET KEEPALIVE 0"));
    wait_for_metric(&proxy, "redlock_lock_keepalives", 1);
    // Nothing is left to renew it once this one's limit has passed.
    let _last = take_over(&proxy, &grant, "3000 RESET KEEPALIVE 1");
    wait_for_keys(&masters, "a", 0);
    assert_eq!(old.call("PING"), "PONG");
}

#[test]
fn a_plain_lock_ends_quietly_only_where_it_is_renewed() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let grant = proxy.call("LOCK a 3000").grant();
    let mut holder = take_over(&proxy, &grant, "3000 KEEPALIVE 0");
    outlive_the_lease(&masters[0]);
    assert_eq!(holder.call(format!("UNLOCK a {}", grant.token)), 1);
    wait_for_metric(&proxy, "redlock_lock_keepalives", 0);
    assert_eq!(holder.call("PING"), "PONG");

    let other = proxy_on(&masters, &[PATIENT]);
    let grant = proxy.call("LOCK a 3000").grant();
    let mut holder = take_over(&proxy, &grant, "3000 RESET KEEPALIVE 0");
    assert_eq!(unlock(&other, "a", &grant), 1);
    assert!(holder.is_closed());
    wait_for_keys(&masters, "a", 0);
}

#[test]
fn a_refused_takeover_starts_nothing() {
    let (_masters, proxy) = rig(3, &[PATIENT]);
    let grant = proxy.call("LOCK a 60000").grant();
    let mut client = proxy.client();
    for (rest, fault) in [
        ("1 KEEPALIVE 0", "no validity"),
        ("3000 KEEPALIVE", "is missing"),
        ("3000 KEEPALIVE -1", "whole number"),
        ("3000 KEEPALIVE 0 KEEPALIVE 0", "twice"),
    ] {
        let reply = client.call(format!("EXTEND a {} {rest}", grant.token));
        reply.assert_error("ERR", &[fault]);
    }
    for target in [format!("b {}", grant.token), "a nonsense".to_owned()] {
        assert_eq!(client.call(format!("EXTEND {target} 3000 KEEPALIVE 0")), 0);
    }
    assert_eq!(proxy.metric("redlock_lock_keepalives", &[]), Some(0.0));
}
