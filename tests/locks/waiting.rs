//! LOCK with WAIT.

use std::time::{Duration, Instant};

use testbed::{Client, Grant, Proxy, Redis, wait_until};

use crate::rig::*;

const WAIT: &str = "LOCK a 60000 WAIT 600000";

#[test]
fn waiters_are_granted_in_order_across_proxies() {
    let (masters, one) = rig(5, &[PATIENT]);
    let two = proxy_on(&masters, &[PATIENT]);
    let mut grant = one.call("LOCK a 60000").grant();
    let arrivals = [
        (&two, 1),
        (&one, 1),
        (&one, 2),
        (&two, 2),
        (&two, 3),
        (&one, 3),
    ];
    let waiters = arrivals.map(|(proxy, place)| waiter(proxy, WAIT, place));
    wait_for_tickets(&masters, "a", 2);
    wait_until("all to be counted", || {
        *one.call("LOCKINFO a").field("waiters") == "6"
    });
    for mut next in waiters {
        assert_eq!(unlock(&one, "a", &grant), 1);
        grant = next.read().grant();
    }
    wait_for_tickets(&masters, "a", 0);
}

#[test]
fn a_release_wakes_only_the_proxy_that_is_next() {
    let (masters, holder) = rig(1, &[PATIENT]);
    let others = [(); 2].map(|()| proxy_on(&masters, &[PATIENT]));
    let grant = holder.call("LOCK a 60000").grant();
    let mut waiters = others.each_ref().map(|proxy| waiter(proxy, WAIT, 1));
    wait_for_tickets(&masters, "a", 2);
    let first = masters[0].call("ZRANGE redlock-proxy:v1:line:lock:a 0 0")[0]
        .text()
        .to_owned();
    let mut listener = masters[0].client();
    listener.call("PSUBSCRIBE redlock-proxy:*");
    assert_eq!(unlock(&holder, "a", &grant), 1);
    assert_eq!(listener.read()[2], format!("redlock-proxy:v1:wake:{first}"));
    waiters[0].read().grant();
    assert!(listener.no_reply_yet());
}

#[test]
fn a_waiter_gets_a_full_validity_at_the_holders_expiry() {
    let (_masters, proxy) = rig(3, &[PATIENT]);
    let held = decided(&proxy, "LOCK a 2000").grant();
    let sent = Instant::now();
    let next = proxy.call("LOCK a 1000 WAIT 60000").grant();
    assert!(
        next.fence > held.fence + 1_900_000,
        "it waited for the expiry"
    );
    assert!((488..=988).contains(&next.validity), "{next:?}");
    assert!(next.waited > 0 && next.waited as u128 <= sent.elapsed().as_millis());
}

#[test]
fn a_waiter_that_times_out_or_leaves_blocks_nobody() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let grant = proxy.call("LOCK a 60000").grant();
    let sent = Instant::now();
    assert!(proxy.call("LOCK a 60000 WAIT 300").is_nil());
    assert!(sent.elapsed() >= Duration::from_millis(300));
    assert!(proxy.call("LOCK a 60000 WAIT 0").is_nil());
    wait_for_tickets(&masters, "a", 0);

    let (leaver, mut stayer) = (waiter(&proxy, WAIT, 1), waiter(&proxy, WAIT, 2));
    assert!(proxy.call("LOCK a 60000 WAIT 50").is_nil());
    drop(leaver);
    wait_for_metric(&proxy, "redlock_lock_waiters", 1);
    assert_eq!(unlock(&proxy, "a", &grant), 1);
    stayer.read().grant();
}

#[test]
fn a_ticket_holds_off_newcomers_until_its_proxy_is_plainly_dead() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let doomed = proxy_on(&masters, &[PATIENT]);
    let grant = proxy.call("LOCK a 60000").grant();
    let _first = waiter(&doomed, WAIT, 1);
    wait_for_tickets(&masters, "a", 1);
    doomed.kill();
    // The ticket's lease is stretched, so that this does not race it.
    let expire = |time: &str| {
        let script = "for _, key in ipairs(redis.call('KEYS', '*:v1:[lt]i*')) do redis.call('PEXPIRE', key, ARGV[1]) end";
        masters
            .iter()
            .for_each(|master| drop(master.call_args(&["EVAL", script, "0", time])));
    };
    expire("600000");
    assert_eq!(unlock(&proxy, "a", &grant), 1);
    assert!(proxy.call("LOCK a 60000").is_nil());
    expire("720");
    proxy.call(WAIT).grant();
}

/// Holds enough locks through `holder`, and waits for them through `proxy`, to make tickets long.
fn wait_for_many(master: &Redis, holder: &Proxy, proxy: &Proxy) -> Vec<(Grant, Client)> {
    let wait = |name: usize| {
        let lock = format!("LOCK {name} 60000");
        let grant = holder.call(&lock).grant();
        (grant, waiter(proxy, &(lock + " WAIT 600000"), name + 1))
    };
    let waits = (0..40).map(wait).collect();
    wait_until("long tickets", || {
        let tickets = master.call("KEYS redlock-proxy:v1:ticket:*");
        let is_long = |ticket: &&str| master.call(format!("GET {ticket}")) == "01";
        tickets.texts().into_iter().filter(is_long).count() == 40
    });
    waits
}

#[test]
fn a_long_ticket_counts_only_while_its_proxy_shows_a_sign_of_life() {
    let (masters, proxy) = rig(1, &[PATIENT]);
    let doomed = proxy_on(&masters, &[PATIENT]);
    let waits = wait_for_many(&masters[0], &proxy, &doomed);
    // The leases are stretched, so that this does not race them.
    doomed.freeze();
    let script = "redis.call('SET', 'redlock-proxy:v1:lines', 1, 'PX', 600000) \
        local worker = redis.call('ZRANGE', 'redlock-proxy:v1:line:lock:0', 0, 0)[1] \
        redis.call('SET', 'redlock-proxy:v1:live:' .. worker, 1) \
        for _, key in ipairs(redis.call('KEYS', '*:v1:ticket:*')) do redis.call('PERSIST', key) end \
        return 'redlock-proxy:v1:live:' .. worker";
    let sign_of_life = masters[0].call_args(&["EVAL", script, "0"]);
    assert_eq!(*proxy.call("LOCKINFO 1").field("waiters"), "1");
    assert_eq!(unlock(&proxy, "0", &waits[0].0), 1);
    assert!(proxy.call("LOCK 0 60000").is_nil());

    masters[0].call_args(&["PEXPIRE", sign_of_life.text(), "720"]);
    proxy.call("LOCK 0 60000 WAIT 600000").grant();
    assert_eq!(*proxy.call("LOCKINFO 1").field("waiters"), "0");

    // It had only stood still, and takes its place again.
    doomed.thaw();
    wait_until("both to be counted", || {
        let waiters = |name| proxy.call(format!("LOCKINFO {name}"));
        (0..2).all(|name| *waiters(name).field("waiters") == "1")
    });
}

#[test]
fn a_long_ticket_that_is_passed_is_told() {
    let (masters, proxy) = rig(1, &[PATIENT]);
    let (master, other) = (&masters[0], proxy_on(&masters, &[PATIENT]));
    let _waits = wait_for_many(master, &proxy, &other);
    let line = "redlock-proxy:v1:line:lock:0";
    let passed = master.call(format!("ZRANGE {line} 0 0"))[0]
        .text()
        .to_owned();
    let mut listener = master.client();
    listener.call(format!("SUBSCRIBE redlock-proxy:v1:wake:{passed}"));
    // It now seems to have come later than anyone else can.
    master.call(format!("ZADD {line} +inf {passed}"));
    let _first = waiter(&proxy, "LOCK 0 60000 WAIT 600000", 1);
    assert_eq!(listener.read()[2], "lock:0");
}

#[test]
fn of_many_locks_only_one_with_a_ticket_ahead_is_looked_at_between_renewals() {
    let (masters, proxy) = rig(1, &[PATIENT]);
    let (master, other) = (&masters[0], proxy_on(&masters, &[PATIENT]));
    proxy.call("LOCK second 60000").grant();
    master.call("ZADD redlock-proxy:v1:line:lock:second 1 earlier");
    master.call("SET redlock-proxy:v1:ticket:earlier:lock:second 1");
    let _waits = wait_for_many(master, &proxy, &other);
    let _second = waiter(&other, "LOCK second 60000 WAIT 600000", 41);
    let mut monitor = master.client();
    monitor.call("MONITOR");
    // A look that follows straight on the note of lines comes with no renewal.
    let mut previous = String::new();
    let is_bare_look = |line: String| {
        let follows = previous.contains("redlock-proxy:v1:lines");
        previous = line;
        follows && previous.ends_with(r#""EXISTS" "lock:second""#)
    };
    let lines = std::iter::repeat_with(|| monitor.read().text().to_owned());
    assert!(lines.take(2000).any(is_bare_look));
}

#[test]
fn long_tickets_are_renewed_and_become_short_when_few_are_left() {
    let (masters, proxy) = rig(1, &[PATIENT]);
    let (master, other) = (&masters[0], proxy_on(&masters, &[PATIENT]));
    let mut waits = wait_for_many(master, &proxy, &other);
    let ticket = master.call("KEYS redlock-proxy:v1:ticket:*:lock:0");
    let ask = |command| master.call_args(&[command, ticket[0].text()]).int();
    let mut last = ask("PTTL");
    wait_until("a renewal", || {
        let earlier = std::mem::replace(&mut last, ask("PTTL"));
        last > earlier
    });
    assert!(ask("PTTL") <= 5000);
    let sign_of_life = master.call("KEYS redlock-proxy:v1:live:*");
    let is_short = |key: &&str| master.call_args(&["PTTL", key]).int() <= 720;
    assert!(sign_of_life.texts().iter().all(is_short));

    waits.truncate(1);
    master.call("CONFIG RESETSTAT");
    wait_until("a short ticket", || {
        calls(master, "pexpire") > 0 && (1..=720).contains(&ask("PTTL"))
    });
    assert_eq!(unlock(&proxy, "0", &waits[0].0), 1);
    waits[0].1.read().grant();
}

#[test]
fn a_wait_rides_out_a_loss_of_quorum_or_ends_in_noquorum() {
    let masters = Redis::start_many(3);
    let (relays, proxy) = relayed(&masters, &[]);
    relays[..2].iter().for_each(testbed::Relay::refuse);
    wait_for_voters(&proxy, 1);
    proxy
        .call("LOCK a 60000 WAIT 400")
        .assert_error("NOQUORUM", &["unreachable"]);
    let mut patient = waiter(&proxy, WAIT, 1);
    proxy
        .call("LOCK a 60000 WAIT 50")
        .assert_error("NOQUORUM", &["unreachable"]);
    wait_for_tickets(&masters[2..], "a", 0);
    relays[0].heal();
    patient.read().grant();
}

#[test]
fn a_foreign_lock_is_polled_until_it_goes() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    masters
        .iter()
        .for_each(|master| drop(master.call("HSET lock:a field value")));
    let mut next = waiter(&proxy, WAIT, 1);
    wait_for_tickets(&masters, "a", 1);
    masters
        .iter()
        .for_each(|master| assert_eq!(master.call("DEL lock:a"), 1));
    next.read().grant();
}

#[test]
fn waiters_past_the_limit_get_a_clear_error() {
    let (_masters, proxy) = rig(1, &[PATIENT, "max_waiters: 2"]);
    proxy.call("LOCK a 60000").grant();
    let _waiters = [1, 2].map(|place| waiter(&proxy, WAIT, place));
    proxy
        .call(WAIT)
        .assert_error("ERR too many waiters", &["locks.max_waiters is 2"]);
}

#[test]
fn waiters_still_get_their_turn_where_the_acl_forbids_notices() {
    let masters = Redis::builder()
        .user("quiet", "pw", "~* +@all resetchannels")
        .start_many(1);
    let settings = [PATIENT, "auth: {user: quiet, password: pw}"];
    let (one, two) = (proxy_on(&masters, &settings), proxy_on(&masters, &settings));
    let grant = one.call("LOCK a 60000").grant();
    let mut next = waiter(&two, WAIT, 1);
    two.wait_for_log("waiters will poll");
    assert_eq!(unlock(&one, "a", &grant), 1);
    next.read().grant();
}

#[test]
fn a_waiter_whose_ttl_is_too_short_for_the_masters_blocks_nobody() {
    let masters = Redis::start_many(3);
    let (relays, proxy) = relayed(&masters, &[PATIENT]);
    let delay = |relay: &testbed::Relay| {
        relay.delay(testbed::Direction::Replies, Duration::from_millis(30))
    };
    relays.iter().for_each(delay);
    let _hopeless = waiter(&proxy, "LOCK a 40 WAIT 600000", 1);
    assert_eq!(unlock(&proxy, "a", &proxy.call(WAIT).grant()), 1);
    eventually_granted(&proxy, "LOCK a 60000");
}
