//! A pool with no masters keeps each lock on one of its shards.

use testbed::{Redis, servers, wait_until};

use crate::rig::*;

fn pool(shards: &[Redis], more: &str) -> String {
    servers(shards) + more + &format!("locks: {{{PATIENT}}}\n")
}

#[test]
fn a_lock_lives_where_its_key_would_and_leaves_data_alone() {
    let shards = Redis::start_many(3);
    let proxy = start(pool(&shards, "db: 2\n"));
    assert_eq!(proxy.call("SET x 1"), "OK");
    assert!(
        shards
            .iter()
            .all(|shard| shard.info("cmdstat_eval").is_none()),
        "nothing of its own yet"
    );
    let grant = proxy.call("LOCK x 86400000").grant();
    assert_eq!(proxy.call("GET x"), "1");
    assert_eq!(unlock(&proxy, "x", &grant), 1);

    for number in 0..20 {
        assert_eq!(
            proxy.call(format!("SET lock:theirs-{number} token NX")),
            "OK"
        );
        assert!(proxy.call(format!("LOCK theirs-{number} 60000")).is_nil());
        proxy.call(format!("LOCK ours-{number} 60000")).grant();
        assert!(
            proxy
                .call(format!("SET lock:ours-{number} token NX"))
                .is_nil()
        );
    }
    assert_eq!(
        proxy.call("LOCKSCAN 0 MATCH ours-* COUNT 100")[1]
            .items()
            .len(),
        20
    );
}

#[test]
fn a_random_distribution_still_gives_each_lock_one_place() {
    let shards = Redis::start_many(3);
    let proxy = start(pool(&shards, "distribution: random\n"));
    proxy.call("LOCK a 60000").grant();
    assert!((0..20).all(|_| proxy.call("LOCK a 60000").is_nil()));
}

#[test]
fn locks_do_not_follow_an_ejection() {
    let shards = Redis::start_many(2);
    let proxy = start(servers(&shards) + "auto_eject_hosts: true\nserver_failure_limit: 1\n");
    decided(&proxy, "LOCK a 60000").grant();
    shards
        .iter()
        .find(|shard| has_lock(shard, "a"))
        .unwrap()
        .kill();
    wait_until("the ejection", || proxy.call("GET lock:a").is_nil());
    proxy
        .call("LOCK a 60000")
        .assert_error("NOQUORUM", &["0 of 1", "unreachable"]);
}

#[test]
fn waiting_and_renewal_work_too() {
    let shards = Redis::start_many(1);
    let (proxy, other) = (start(pool(&shards, "")), start(pool(&shards, "")));
    let mut holder = proxy.client();
    let grant = holder.call("LOCK a 3000 KEEPALIVE 0").grant();
    let mut next = waiter(&other, "LOCK a 60000 WAIT 60000", 1);
    wait_for_tickets(&shards, "a", 1);
    let expiry = shards[0].call("PEXPIRETIME lock:a").int();
    wait_until("a renewal", || {
        shards[0].call("PEXPIRETIME lock:a").int() > expiry + 100
    });
    assert_eq!(unlock(&other, "a", &grant), 1);
    assert!(next.read().grant().fence > grant.fence);
    wait_for_metric(&proxy, "redlock_lock_keepalives", 0);
    assert_eq!(holder.call("PING"), "PONG");
    // With one master there is no healing, so the tombstone need not last for a day.
    wait_until("the tombstone to go", || {
        shards[0].call("KEYS *:ended:*").items().is_empty()
    });
}

#[test]
fn the_first_lock_is_not_charged_for_connecting_to_a_far_shard() {
    let shard = Redis::start();
    let relay = testbed::Relay::to(&shard);
    relay.delay(
        testbed::Direction::Replies,
        std::time::Duration::from_millis(2100),
    );
    let proxy = start(servers([&relay]) + "db: 1\npreconnect: true\nlocks: {timeout: 4000}\n");
    proxy.call("LOCK a 60000").grant();
}
