//! Consumers of a list lose no job to the proxy. `QUEUE_ROUNDS=200` makes the first test long.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use testbed::{Client, Direction, Redis, Relay, Signal, proxy, servers, wait_until};

use crate::wait_for_info;

const CONSUMERS: usize = 20;

/// The jobs that one consumer gets before the proxy closes its connection.
fn consume(mut client: Client) -> Vec<i64> {
    let mut jobs = Vec::new();
    while let Ok(reply) = client.try_call("BLPOP q 0") {
        if reply.is_error() {
            reply.assert_error("ERR", &["shutting down"]);
            break;
        }
        jobs.push(reply[1].text().parse().unwrap());
    }
    jobs
}

#[test]
fn reloads_and_sigterms_under_twenty_consumers_lose_no_job() {
    let rounds = std::env::var("QUEUE_ROUNDS").map_or(15, |count| count.parse().unwrap());
    let redis = Redis::start();
    let mut total = 0;
    for round in 0..rounds {
        let proxy = proxy!(servers([&redis]));
        let (pushed, is_over) = (AtomicI64::new(0), AtomicBool::new(false));
        let mut jobs: Vec<i64> = thread::scope(|scope| {
            let consumers = [(); CONSUMERS].map(|()| proxy.client());
            let consumers = consumers.map(|client| scope.spawn(|| consume(client)));
            wait_for_info(&redis, "blocked_clients", &CONSUMERS.to_string());
            scope.spawn(|| {
                let mut producer = redis.client();
                while !is_over.load(Relaxed) && pushed.load(Relaxed) < 1_000_000 {
                    producer.call(format!("RPUSH q {}", pushed.fetch_add(1, Relaxed)));
                }
            });
            let push_more = || {
                let goal = pushed.load(Relaxed) + 100;
                wait_until("more jobs", || pushed.load(Relaxed) > goal);
            };
            push_more();
            // The same server at another address, so that every consumer is moved to it.
            proxy.reload_pool(servers([redis.socket()]));
            if round % 2 == 0 {
                wait_until("the reload", || {
                    redis.call("CLIENT LIST").contains("redis.sock")
                });
            }
            push_more();
            proxy.signal(Signal::SIGTERM);
            wait_until("the proxy to exit", || !proxy.is_running());
            is_over.store(true, Relaxed);
            consumers
                .into_iter()
                .flat_map(|consumer| consumer.join().unwrap())
                .collect()
        });
        let left = redis.client().pipeline(&["LRANGE q 0 -1", "DEL q"]);
        jobs.extend(
            left[0]
                .texts()
                .iter()
                .map(|job| job.parse::<i64>().unwrap()),
        );
        let (pushed, seen) = (pushed.into_inner(), BTreeSet::from_iter(&jobs));
        let lost: Vec<_> = (0..pushed).filter(|job| !seen.contains(job)).collect();
        assert_eq!(lost, [], "in round {round}");
        assert_eq!(jobs.len() as i64, pushed);
        total += pushed;
    }
    println!("{rounds} reloads and {rounds} SIGTERMs lost none of {total} jobs");
}

#[test]
fn a_consumer_follows_its_key_through_a_reload() {
    let shards = Redis::start_many(2);
    let proxy = proxy!(servers(&shards[..1]));
    let mut consumer = proxy.client();
    consumer.send("BLPOP q 0");
    for index in [0, 1, 0, 1] {
        proxy.reload_pool(servers([&shards[index]]));
        wait_for_info(&shards[index], "blocked_clients", "1");
        wait_for_info(&shards[1 - index], "blocked_clients", "0");
    }
    assert_eq!(proxy.call("RPUSH q job"), 1);
    assert_eq!(consumer.read(), ["q", "job"]);
}

#[test]
fn a_consumer_follows_its_key_back_to_a_shard_that_was_ejected() {
    let settings = "auto_eject_hosts: true\nserver_failure_limit: 1\nserver_retry_timeout: 50";
    let rig = crate::Rig::with(2, settings);
    let ([key, _], mut consumer) = (rig.keys(), rig.client());
    rig.shards[0].kill();
    wait_until("the ejection", || consumer.call(format!("LLEN {key}")) == 0);
    consumer.send(format!("BLPOP {key} 0"));
    wait_for_info(&rig.shards[1], "blocked_clients", "1");
    rig.shards[0].restart();
    wait_for_info(&rig.shards[0], "blocked_clients", "1");
    assert_eq!(rig.proxy.call(format!("RPUSH {key} job")), 1);
    assert_eq!(consumer.read()[1], "job");
}

#[test]
fn a_drain_ends_the_wait_where_an_acl_forbids_client_unblock() {
    let redis = Redis::builder()
        .user("app", "pw", "~* +@all -@dangerous")
        .start();
    let proxy = proxy!(format!("servers:\n  - redis://app:pw@{redis}"));
    let mut consumer = proxy.client();
    consumer.send("BLPOP q 0");
    wait_for_info(&redis, "blocked_clients", "1");
    proxy.signal(Signal::SIGTERM);
    consumer.read().assert_error("ERR", &["shutting down"]);
    wait_until("a warning", || proxy.log().contains("LIST and UNBLOCK"));
}

#[test]
fn a_consumer_follows_its_pool_to_another_database() {
    let redis = Redis::start();
    let pool = |db: u32| format!("{}redis_db: {db}", servers([&redis]));
    let proxy = proxy!(pool(1));
    let mut consumer = proxy.client();
    consumer.send("BLPOP q 0");
    wait_for_info(&redis, "blocked_clients", "1");
    proxy.reload_pool(pool(2));
    assert_eq!(redis.client().pipeline(&["SELECT 2", "RPUSH q job"])[1], 1);
    assert_eq!(consumer.read(), ["q", "job"]);
}

#[test]
fn a_consumer_is_told_when_a_reload_parts_its_keys() {
    let rig = crate::Rig::new(2);
    let [a, b] = rig.keys();
    let proxy = proxy!(crate::pool_body(&rig.shards[..1], ""));
    let mut consumer = proxy.client();
    consumer.send(format!("BLPOP {a} {b} 0"));
    wait_for_info(&rig.shards[0], "blocked_clients", "1");
    proxy.reload_pool(crate::pool_body(&rig.shards, ""));
    consumer.read().assert_error("CROSSSLOT", &[]);
}

#[test]
fn a_stall_longer_than_the_timeout_loses_no_job_on_a_new_connection() {
    let redis = Redis::start();
    let relay = Relay::to(&redis);
    let proxy = proxy!(servers([&relay]) + "timeout: 300");
    assert_eq!(redis.call("RPUSH q job"), 1);
    relay.hold(Direction::Replies);
    let mut consumer = proxy.client();
    consumer.send("BLPOP q 0");
    relay.wait_until_holding(Direction::Replies, "job");
    assert!(consumer.is_silent_for(Duration::from_millis(600)));
    relay.release(Direction::Replies);
    assert_eq!(consumer.read(), ["q", "job"]);
}
