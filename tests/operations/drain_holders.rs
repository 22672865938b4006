//! SIGTERM while clients hold locks.

use testbed::{Proxy, Redis, Signal, locks, proxy, servers, wait_until};

use crate::secured::{ready, wait_for_metric};

fn start(body: &str, drain_timeout: &str) -> Proxy {
    let flags = ["--threads", "2", "--drain-timeout", drain_timeout];
    ready(proxy!().pool(body).admin().args(flags))
}

fn patient(masters: &[Redis]) -> String {
    locks(masters, &["timeout: 20s", "max_ttl: 1h"])
}

/// Returns once both workers have begun to drain: new clients go to the one that has fewer.
fn begin_drain(proxy: &Proxy) {
    let mut idle = [proxy.client(), proxy.client(), proxy.client()];
    idle.iter_mut()
        .for_each(|it| assert_eq!(it.call("PING"), "PONG"));
    proxy.signal(Signal::SIGTERM);
    assert!(idle.iter_mut().all(|it| it.is_closed()));
}

#[test]
fn a_holder_finishes_its_work_and_gets_no_new_lock() {
    let (masters, shard) = (Redis::start_many(3), Redis::start());
    // In single-master mode too.
    for lock_settings in [patient(&masters), "locks: {timeout: 20s}\n".to_owned()] {
        let proxy = start(&(servers([&shard]) + &lock_settings), "5m");
        let mut holder = proxy.client();
        let [first, second] =
            ["a", "b"].map(|name| holder.call(format!("LOCK {name} 600000")).grant());
        begin_drain(&proxy);

        for command in ["LOCK c 600000", "LOCK c 600000 WAIT 1000"] {
            holder.call(command).assert_error("ERR", &["shutting down"]);
        }
        assert_eq!(holder.call("SET k v"), "OK");
        assert_eq!(holder.call(format!("UNLOCK a {}", second.token)), 0);
        assert_eq!(holder.call(format!("UNLOCK a {}", first.token)), 1);
        assert!(holder.call(format!("EXTEND b {} 1000", second.token)).int() > 0);
        assert_eq!(holder.call(format!("UNLOCK b {}", second.token)), 1);
        assert!(holder.is_closed());
        drop(holder);
        assert_eq!(proxy.wait_for_exit().code(), Some(0));
    }
}

#[test]
fn a_lock_that_is_granted_after_the_signal_can_be_released() {
    let masters = Redis::start_many(3);

    let proxy = start(&patient(&masters), "5m");
    let mut holder = proxy.client();
    assert!(holder.call("LOCKINFO a").is_nil());
    masters[1..].iter().for_each(Redis::freeze);
    holder.send("LOCK a 600000");
    wait_until("the first vote", || masters[0].call("EXISTS lock:a") == 1);
    begin_drain(&proxy);
    masters[1..].iter().for_each(Redis::thaw);
    let grant = holder.read().grant();
    assert_eq!(holder.call(format!("UNLOCK a {}", grant.token)), 1);
    assert!(holder.is_closed());
}

#[test]
fn locks_that_ended_elsewhere_or_ran_out_hold_no_drain_up() {
    let masters = Redis::start_many(3);
    let [proxy, other] = [(); 2].map(|()| start(&patient(&masters), "5m"));
    let (mut pooled, mut sibling, mut far) = (proxy.client(), proxy.client(), other.client());
    let oldest = pooled.call("LOCK oldest 600000").grant();
    for round in 0..100 {
        let grant = pooled.call(format!("LOCK n{round} 600000")).grant();
        let releaser = if round % 2 == 0 {
            &mut sibling
        } else {
            &mut far
        };
        assert_eq!(releaser.call(format!("UNLOCK n{round} {}", grant.token)), 1);
    }
    let mut forgetful = proxy.client();
    forgetful.call("LOCK short 2000 WAIT 30000").grant();
    begin_drain(&proxy);
    assert!(sibling.is_closed() && forgetful.is_closed());

    assert_eq!(pooled.call("PING"), "PONG");
    assert_eq!(far.call(format!("UNLOCK oldest {}", oldest.token)), 1);
    assert!(pooled.is_closed());
    assert_eq!(proxy.wait_for_exit().code(), Some(0));
}

#[test]
fn a_lock_from_before_a_change_of_the_list_still_keeps_its_connection() {
    let masters = Redis::start_many(4);
    let body = |masters| locks(masters, &["timeout: 1s", "max_ttl: 1h"]);
    let proxy = start(&body(&masters[..]), "5m");
    let mut holder = proxy.client();
    let grant = holder.call("LOCK a 600000 WAIT 30000").grant();
    proxy.reload_pool(body(&masters[..3]));
    wait_until("the old list to be let go", || {
        masters[3].info("connected_clients").as_deref() == Some("1")
    });
    begin_drain(&proxy);
    assert_eq!(holder.call(format!("UNLOCK a {}", grant.token)), 1);
    assert_eq!(proxy.wait_for_exit().code(), Some(0));
}

#[test]
fn a_leader_is_carried_from_proxy_to_proxy() {
    let masters = Redis::start_many(3);
    let [first, second, third] = ["300ms", "5m", "5m"].map(|it| start(&patient(&masters), it));
    let mut leader = first.client();
    let grant = leader.call("LOCK leader 6000 KEEPALIVE 0").grant();
    let mut standby = third.client();
    standby.send("LOCK leader 6000 WAIT 600000");
    wait_for_metric(&third, "redlock_lock_waiters", 1);

    first.signal(Signal::SIGTERM);
    assert!(leader.is_closed());
    let mut leader = second.client();
    let take_over = format!("EXTEND leader {} 6000 RESET KEEPALIVE 0", grant.token);
    assert!(leader.call(take_over).int() > 0);
    assert_eq!(first.wait_for_exit().code(), Some(0));

    // A lock that was taken over keeps its connection, and is renewed all through the drain.
    begin_drain(&second);
    let expiry = || masters[0].call("PEXPIRETIME lock:leader").int();
    let at_first = expiry();
    wait_until("renewals", || expiry() > at_first + 3000);
    assert!(standby.no_reply_yet());
    assert_eq!(leader.call(format!("UNLOCK leader {}", grant.token)), 1);
    assert!(standby.read().grant().fence > grant.fence);
    assert_eq!(second.wait_for_exit().code(), Some(0));
}
