//! More lock commands than the masters can take at once.

use testbed::Direction::Replies;
use testbed::{Client, Proxy, Redis, Value, wait_until};

use crate::rig::*;

fn locks(count: usize, rest: &str) -> Vec<String> {
    (0..count)
        .map(|name| format!("LOCK {name} {rest}"))
        .collect()
}

fn requests(proxy: &Proxy) -> f64 {
    proxy.metric("redlock_requests_total", &[]).unwrap()
}

/// Returns once the proxy has taken them all.
fn send(proxy: &Proxy, commands: &[impl AsRef<str>]) -> Client {
    let (before, mut client) = (requests(proxy), proxy.client());
    client.send_all(commands);
    wait_until("the requests", || {
        requests(proxy) >= before + commands.len() as f64
    });
    client
}

#[test]
fn a_pipeline_is_all_granted_and_a_bystander_does_not_wait_for_it() {
    let masters = Redis::start_many(3);
    let (relays, proxy) = relayed(&masters, &[PATIENT]);
    relays.iter().for_each(|relay| relay.hold(Replies));
    let mut flooder = send(&proxy, &locks(2000, "60000"));
    let mut bystander = send(&proxy, &["LOCK mine 60000"]);
    assert!(
        masters[0].call("DBSIZE").int() < 300,
        "the rest is held back"
    );
    relays.iter().for_each(|relay| relay.release(Replies));

    let fence = bystander.read().grant().fence;
    let ahead = (0..2000).filter(|_| flooder.read().grant().fence < fence);
    assert!(ahead.count() < 600);
}

#[test]
fn an_unlock_and_the_lock_behind_it_keep_their_order_in_the_queue() {
    let (_masters, proxy) = rig(3, &[PATIENT]);
    let (mut client, locks) = (proxy.client(), locks(2000, "60000"));
    let again = |(name, grant): (usize, Value)| {
        [
            format!("UNLOCK {name} {}", grant.grant().token),
            locks[name].clone(),
        ]
    };
    let commands: Vec<_> = (0..).zip(client.pipeline(&locks)).flat_map(again).collect();
    for pair in client.pipeline(&commands).chunks(2) {
        assert_eq!(pair[0], 1);
        pair[1].grant();
    }
}

#[test]
fn no_keepalive_lock_is_taken_on_while_renewals_are_behind_and_none_is_lost() {
    let masters = Redis::start_many(3);
    let (relays, proxy) = relayed(&masters, &[PATIENT]);
    let mut holder = proxy.client();
    holder
        .pipeline(&locks(600, "15000 KEEPALIVE 0"))
        .iter()
        .for_each(|it| drop(it.grant()));
    relays.iter().for_each(|relay| relay.hold(Replies));
    wait_for_master_clock(&masters[0], 9200);
    let mut newcomer = send(&proxy, &["LOCK kept 15000 KEEPALIVE 0", "LOCK plain 15000"]);
    relays.iter().for_each(|relay| relay.release(Replies));

    newcomer
        .read()
        .assert_error("NOQUORUM", &["overloaded", "KEEPALIVE"]);
    newcomer.read().grant();
    wait_for_metric(&proxy, "redlock_lock_overloaded_total", 1);
    eventually_granted(&proxy, "LOCK kept 15000 KEEPALIVE 0");
    assert_eq!(holder.call("PING"), "PONG");
}

#[test]
fn keepalive_locks_are_still_taken_on_while_renewals_are_only_a_little_late() {
    let masters = Redis::start_many(3);
    let (relays, proxy) = relayed(&masters, &[PATIENT]);
    let mut holder = proxy.client();
    let grants = holder.pipeline(&locks(600, "30000 KEEPALIVE 0"));
    assert!(grants.iter().all(|reply| reply.try_grant().is_some()));
    relays.iter().for_each(|relay| relay.hold(Replies));
    wait_for_master_clock(&masters[0], 11_500);
    let mut newcomer = send(&proxy, &["LOCK kept 30000 KEEPALIVE 0"]);
    relays.iter().for_each(|relay| relay.release(Replies));

    newcomer.read().grant();
    assert_eq!(holder.call("PING"), "PONG");
}

#[test]
fn a_crowded_worker_takes_only_a_share_of_a_further_pipeline_until_it_has_room() {
    let masters = Redis::start_many(3);
    let (relays, proxy) = relayed(&masters, &[PATIENT]);
    relays.iter().for_each(|relay| relay.hold(Replies));
    let (locks, before) = (locks(5000, "60000"), requests(&proxy));
    let mut first = send(&proxy, &locks[..2048]);
    let mut second = send(&proxy, &locks[2048..2064]);
    second.send_all(&locks[2064..]);
    let mut bystander = send(&proxy, &["LOCK mine 60000"]);
    assert_eq!(requests(&proxy) - before, 2065.0);
    relays.iter().for_each(|relay| relay.release(Replies));

    bystander.read().grant();
    (0..2048).for_each(|_| drop(first.read().grant()));
    (2048..5000).for_each(|_| drop(second.read().grant()));
}

#[test]
fn renewals_ride_out_a_pause_of_all_masters_and_are_not_queued_twice() {
    let (masters, proxy) = rig(3, &["timeout: 1000"]);
    let (clock, mut holder) = (Redis::start(), proxy.client());
    for lock in locks(600, "18000 KEEPALIVE 0") {
        testbed::wait_for("a grant", || holder.call(&lock).try_grant());
    }
    let expiry = || masters[0].call("PEXPIRETIME lock:599").int();
    let first = testbed::wait_for("the key", || Some(expiry()).filter(|expiry| *expiry > 0));
    masters[0].call("CONFIG RESETSTAT");
    masters.iter().for_each(Redis::freeze);
    wait_for_master_clock(&clock, 8000);
    masters.iter().for_each(Redis::thaw);

    wait_until("the renewal", || expiry() > first);
    assert!(calls(&masters[0], "pexpire") < 3 * 600);
    assert_eq!(holder.call("PING"), "PONG");
}

#[test]
fn idle_waiters_on_many_names_make_no_attempts_and_are_all_granted() {
    let (masters, proxy) = rig(1, &[PATIENT, "max_ttl: 600000"]);
    let holder = proxy_on(&masters, &[PATIENT, "max_ttl: 600000"]);
    let grants = holder.client().pipeline(&locks(200, "600000"));
    let mut waiters: Vec<_> = (locks(200, "60000 WAIT 600000").iter())
        .map(|lock| send(&proxy, &[lock]))
        .collect();
    wait_for_tickets(&masters, "199", 1);
    wait_until("a second without a round of attempts", || {
        masters[0].call("CONFIG RESETSTAT");
        let sign_of_life = masters[0].call("KEYS redlock-proxy:v1:live:*");
        let Some(key) = sign_of_life.texts().first().map(|key| key.to_string()) else {
            return false;
        };
        let expiry = || masters[0].call(format!("PEXPIRETIME {key}")).int();
        let first = expiry();
        wait_until("four looks at the locks", || expiry() > first + 1000);
        let renewals = calls(&masters[0], "pexpire") + calls(&masters[0], "set");
        calls(&masters[0], "zadd") < 100 && renewals < 2 * 200
    });
    for (name, (grant, waiter)) in grants.iter().zip(&mut waiters).enumerate() {
        // Half are released with no notice.
        match name % 2 {
            0 => assert_eq!(unlock(&holder, &name.to_string(), &grant.grant()), 1),
            _ => assert_eq!(masters[0].call(format!("DEL lock:{name}")), 1),
        }
        assert!(name % 2 == 1 || waiter.read().try_grant().is_some());
    }
    waiters
        .iter_mut()
        .skip(1)
        .step_by(2)
        .for_each(|waiter| drop(waiter.read().grant()));
}

#[test]
fn inspections_that_wait_for_a_slow_master_hold_up_no_lock() {
    let masters = Redis::start_many(3);
    let (relays, proxy) = relayed(&masters, &["timeout: 60000", "max_ttl: 600000"]);
    relays[2].hold(Replies);
    let _inspector = send(&proxy, &["LOCKINFO a"; 1000]);
    proxy.call("LOCK mine 600000").grant();
    assert_eq!(proxy.metric("redlock_master_voting", &[]), Some(3.0));
}
