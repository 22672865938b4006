//! Proxies of two builds on the same masters: what one grants, the other honours.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::thread;

use testbed::{Client, Grant, Proxy, Redis, Value, lock_groups, servers, wait_for, wait_until};

use crate::builds::{beside_each_release, in_both_directions, wait_for_metric};

fn on_five_masters(test: impl Fn(&Proxy, &Proxy, &[Redis])) {
    in_both_directions(|first, second| {
        let masters = Redis::start_many(5);
        let (p, q) = (first.locking(&masters, ""), second.locking(&masters, ""));
        test(&p, &q, &masters);
    });
}

fn unlock(proxy: &Proxy, name: &str, grant: &Grant) -> Value {
    proxy.call(format!("UNLOCK {name} {}", grant.token))
}

fn extend(proxy: &Proxy, name: &str, grant: &Grant, rest: &str) -> Value {
    proxy.call(format!("EXTEND {name} {} {rest}", grant.token))
}

fn wait_for_keys(masters: &[Redis], name: &str, count: usize) {
    let has_key = |master: &&Redis| master.call(format!("EXISTS lock:{name}")) == 1;
    wait_until(&format!("{count} masters to have {name}"), || {
        masters.iter().filter(has_key).count() == count
    });
}

/// The whole life of a lock that `p` grants and `q` does all else to.
fn hand_over(p: &Proxy, q: &Proxy, name: &str) {
    let grant = wait_for("a grant", || {
        p.call(format!("LOCK {name} 30000 OWNER alice")).try_grant()
    });
    let rival = q.call(format!("LOCK {name} 30000 WAIT 100"));
    assert!(rival.is_nil(), "{rival:?}");
    let info = q.call(format!("LOCKINFO {name}"));
    assert_eq!(*info.field("owner"), "alice");
    assert_eq!(*info.field("fence"), grant.fence.to_string());

    assert!(extend(q, name, &grant, "10000").int() > 0);
    assert!(extend(q, name, &grant, "60000 RESET").int() > 40_000);
    let info = p.call(format!("LOCKINFO {name}"));
    assert!(info.field("ttl").text().parse::<i64>().unwrap() > 40_000);
    assert_eq!(unlock(q, name, &grant), 1);
    assert_eq!(extend(p, name, &grant, "1000"), 0);

    let next = q.call(format!("LOCK {name} 30000 WAIT 50000")).grant();
    assert!(next.fence > grant.fence);
    assert_eq!(unlock(p, name, &grant), 0);
    assert_eq!(unlock(p, name, &next), 1);
}

#[test]
fn a_lock_is_refused_shown_extended_and_released_through_the_other() {
    on_five_masters(|p, q, _| hand_over(p, q, "orders"));
}

#[test]
fn a_release_never_gets_a_lock_that_has_any_hold() {
    beside_each_release(|release, today| {
        let masters = Redis::start_many(3);
        let (old, new) = (release.locking(&masters, ""), today.locking(&masters, ""));
        for kind in ["SHARED", "PERMITS 5", "HOLDER h", "ID x"] {
            // The other proxy may still be removing its refused attempt, or its ticket.
            let lock = |ttl| new.call(format!("LOCK a {ttl} WAIT 10000 {kind}")).grant();
            let is_refused = || old.call("LOCK a 1000 WAIT 50").is_nil();
            let first = lock(20_000);
            assert!(is_refused(), "{kind}");
            let second = lock(60_000);
            assert!(is_refused(), "{kind}");
            if !kind.starts_with("ID") {
                assert_eq!(unlock(&new, "a", &first), 1);
                assert!(is_refused(), "{kind}");
            }
            assert!(
                masters
                    .iter()
                    .any(|it| it.call("PTTL lock:a").int() > 20_000)
            );
            assert_eq!(unlock(&new, "a", &second), 1);

            let plain = old.call("LOCK a 60000 WAIT 50000").grant();
            assert!(plain.fence > second.fence);
            let other_party = kind.replace('x', "y");
            assert!(new.call(format!("LOCK a 1000 {other_party}")).is_nil());
            assert_eq!(unlock(&old, "a", &plain), 1);
            wait_for_keys(&masters, "a", 0);
        }
    });
}

#[test]
fn both_choose_the_same_group_for_a_lock() {
    in_both_directions(|first, second| {
        let masters = Redis::start_many(6);
        let groups = [("east", &masters[..3]), ("west", &masters[3..])];
        let [p, q] = [first, second].map(|build| {
            let proxy = build.serve(lock_groups(&groups, &["timeout: 10000"]));
            wait_for_metric(&proxy, "redlock_master_voting", 6);
            proxy
        });
        (0..12).for_each(|n| hand_over(&p, &q, &format!("name-{n}")));
    });
}

#[test]
fn with_no_masters_both_choose_the_same_shard_for_a_lock() {
    in_both_directions(|first, second| {
        let shards = Redis::start_many(3);
        let pool = servers(&shards) + "db: 2\nlocks: {timeout: 10000, prefix: 'app:'}\n";
        let (p, q) = (first.serve(&pool), second.serve(&pool));
        (0..12).for_each(|n| hand_over(&p, &q, &format!("name-{n}")));
    });
}

#[test]
fn a_lock_outlives_the_replacement_of_its_proxy() {
    in_both_directions(|first, second| {
        let masters = Redis::start_many(5);
        let p = first.locking(&masters, "");
        let grant = p.call("LOCK orders 60000").grant();
        assert!(p.terminate().success());
        let q = second.locking(&masters, "");
        assert!(q.call("LOCK orders 1000").is_nil());
        assert!(extend(&q, "orders", &grant, "60000 RESET").int() > 0);
        assert_eq!(unlock(&q, "orders", &grant), 1);
    });
}

#[test]
fn a_lock_is_listed_and_broken_through_the_other() {
    on_five_masters(|p, q, masters| {
        let grant = p.call("LOCK orders 60000").grant();
        wait_for_keys(masters, "orders", 5);
        assert_eq!(q.call("LOCKSCAN 0 COUNT 1000")[1], ["orders"]);
        assert_eq!(q.call("LOCKBREAK orders"), 1);
        wait_for_keys(masters, "orders", 0);
        assert_eq!(extend(p, "orders", &grant, "1000"), 0);
        assert!(p.call("LOCK orders 1000").grant().fence > grant.fence);
    });
}

#[test]
fn a_key_that_the_other_has_healed_counts_for_both() {
    on_five_masters(|p, q, masters| {
        // These two are taken while the lock is granted, so that it starts on a bare quorum.
        let taken = |command| masters[3..].iter().for_each(|m| _ = m.call(command));
        taken("SET lock:orders other");
        let grant = p.call("LOCK orders 60000 OWNER alice").grant();
        assert_eq!(*p.call("LOCKINFO orders").field("masters"), "3");
        taken("DEL lock:orders");
        wait_until("the lock to be healed", || {
            assert!(extend(q, "orders", &grant, "60000 RESET").int() > 0);
            *p.call("LOCKINFO orders").field("masters") == "5"
        });
        masters[..2].iter().for_each(Redis::kill);
        wait_until("an extension on the healed keys", || {
            let reply = extend(p, "orders", &grant, "60000 RESET");
            matches!(reply, Value::Int(1..))
        });
        assert_eq!(*p.call("LOCKINFO orders").field("owner"), "alice");
        assert_eq!(unlock(p, "orders", &grant), 1);
        wait_for_keys(&masters[2..], "orders", 0);
    });
}

#[test]
fn renewal_ends_quietly_at_an_unlock_through_the_other() {
    on_five_masters(|p, q, masters| {
        let mut holder = p.client();
        let grant = holder.call("LOCK leader 3000 KEEPALIVE 0").grant();
        let rival = q.call("LOCK leader 1000 WAIT 3500");
        assert!(rival.is_nil(), "{rival:?}");
        assert_eq!(unlock(q, "leader", &grant), 1);
        wait_for_metric(p, "redlock_lock_keepalives", 0);
        wait_for_keys(masters, "leader", 0);
        assert_eq!(holder.call("PING"), "PONG");
    });
}

#[test]
fn a_holder_is_cut_off_at_a_break_through_the_other() {
    on_five_masters(|p, q, masters| {
        let mut holder = p.client();
        holder.call("LOCK leader 3000 KEEPALIVE 0").grant();
        assert_eq!(q.call("LOCKBREAK leader"), 1);
        assert!(holder.is_closed());
        wait_for_keys(masters, "leader", 0);
    });
}

#[test]
fn waiters_of_both_stand_in_one_line() {
    on_five_masters(|p, q, masters| {
        let mut grant = p.call("LOCK orders 60000").grant();
        let join = |(proxy, place): (&Proxy, i64)| -> Client {
            let mut waiter = proxy.client();
            waiter.send("LOCK orders 60000 WAIT 50000");
            wait_until("a ticket on every master", || {
                let line = "ZCARD redlock-proxy:v1:line:lock:orders";
                masters.iter().all(|master| master.call(line) == place)
            });
            waiter
        };
        let waiters = [(q, 1), (p, 2)].map(join);
        for proxy in [p, q] {
            wait_until("both waiters to be counted", || {
                *proxy.call("LOCKINFO orders").field("waiters") == "2"
            });
        }
        for (mut waiter, releaser) in waiters.into_iter().zip([p, q]) {
            assert_eq!(unlock(releaser, "orders", &grant), 1);
            let next = waiter.read().grant();
            assert!(next.fence > grant.fence);
            grant = next;
        }
    });
}

#[test]
fn the_tickets_of_a_proxy_that_waits_for_many_locks_count_until_soon_after_its_death() {
    beside_each_release(|old, new| {
        let masters = Redis::start_many(1);
        let (p, q) = (old.locking(&masters, ""), new.locking(&masters, ""));
        let wait = |name| {
            let grant = p.call(format!("LOCK {name} 60000")).grant();
            let mut waiter = q.client();
            waiter.send(format!("LOCK {name} 60000 WAIT 50000"));
            (grant, waiter)
        };
        let mut waits: Vec<_> = (0..40).map(wait).collect();
        wait_until("long tickets", || {
            let tickets = masters[0].call("KEYS redlock-proxy:v1:ticket:*");
            let is_long = |ticket: &&str| masters[0].call(format!("GET {ticket}")) == "01";
            tickets.texts().into_iter().filter(is_long).count() == 40
        });
        assert_eq!(*p.call("LOCKINFO 0").field("waiters"), "1");
        let mut behind = p.client();
        behind.send("LOCK 0 60000 WAIT 50000");
        wait_until("a second ticket", || {
            masters[0].call("ZCARD redlock-proxy:v1:line:lock:0") == 2
        });
        assert_eq!(unlock(&p, "0", &waits[0].0), 1);
        assert_eq!(unlock(&p, "0", &waits[0].1.read().grant()), 1);
        behind.read().grant();

        q.kill();
        assert_eq!(unlock(&p, "1", &waits[1].0), 1);
        p.call("LOCK 1 60000 WAIT 15000").grant();
    });
}

#[test]
fn a_release_wakes_the_others_waiter() {
    on_five_masters(|p, q, masters| {
        let grant = p.call("LOCK orders 60000").grant();
        // Only a master that has the key tells of its release, and this one may be asked later.
        wait_until("the key", || masters[0].call("EXISTS lock:orders") == 1);
        let mut waiter = q.client();
        waiter.send("LOCK orders 60000 WAIT 50000");
        let channel = wait_for("the waiter's channel", || {
            let channels = masters[0].call("PUBSUB CHANNELS");
            channels.texts().first().map(|&name| name.to_owned())
        });
        let mut listener = masters[0].client();
        listener.call(format!("SUBSCRIBE {channel}"));
        wait_until("its ticket", || {
            masters[0].call("ZCARD redlock-proxy:v1:line:lock:orders") == 1
        });
        assert_eq!(unlock(p, "orders", &grant), 1);
        assert_eq!(
            listener.read().texts(),
            ["message", &channel, "lock:orders"]
        );
        waiter.read().grant();
    });
}

#[test]
fn contenders_on_both_take_turns_with_rising_fences() {
    beside_each_release(|old, new| {
        let masters = Redis::start_many(5);
        let proxies = [old, new].map(|build| build.locking(&masters, ""));
        let (holders, last_fence) = (AtomicI64::new(0), AtomicI64::new(0));
        let contend = |proxy: &Proxy| {
            let mut client = proxy.client();
            for _ in 0..50 {
                let grant = client.call("LOCK orders 60000 WAIT 50000").grant();
                assert_eq!(holders.fetch_add(1, SeqCst), 0, "two holders");
                assert!(last_fence.swap(grant.fence, SeqCst) < grant.fence);
                assert_eq!(client.call("PING"), "PONG");
                holders.fetch_sub(1, SeqCst);
                assert_eq!(client.call(format!("UNLOCK orders {}", grant.token)), 1);
            }
        };
        thread::scope(|scope| {
            for proxy in proxies.iter().cycle().take(6) {
                scope.spawn(|| contend(proxy));
            }
        });
    });
}
