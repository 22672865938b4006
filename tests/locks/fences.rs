//! Fences stay near the masters' time, whoever asks and from however far.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use testbed::Direction::Requests;
use testbed::{Redis, wait_until};

use crate::rig::*;

fn time_us(master: &Redis) -> i64 {
    let time = master.call("TIME");
    let [seconds, micros] = [0, 1].map(|part| time[part].text().parse::<i64>().unwrap());
    seconds * 1_000_000 + micros
}

#[test]
fn a_far_proxy_gets_a_free_name_whose_mark_keeps_moving() {
    let masters = Redis::start_many(3);
    let (relays, far) = relayed(&masters, &[PATIENT]);
    let near = proxy_on(&masters, &[PATIENT]);
    relays
        .iter()
        .for_each(|relay| relay.delay(Requests, Duration::from_millis(130)));
    let is_over = AtomicBool::new(false);
    let leads = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                assert_eq!(unlock(&near, "a", &near.call("LOCK a 60000").grant()), 1);
            }
        });
        // This name shares its mark with `a`.
        let leads = [(); 4].map(|()| {
            let grant = far.call("LOCK b2511 60000").try_grant()?;
            let lead = grant.fence - time_us(&masters[0]);
            (unlock(&far, "b2511", &grant) == 1).then_some(lead)
        });
        is_over.store(true, Relaxed);
        leads
    });
    assert!(
        leads.iter().all(|lead| lead.is_some_and(|lead| lead < 0)),
        "{leads:?}"
    );
}

#[test]
fn a_master_that_lost_its_marks_refuses_every_fence_from_before() {
    let (masters, proxy) = rig(1, &[PATIENT, "restart_guard: strict", "max_ttl: 500"]);
    masters[0].restart();
    let restarted = time_us(&masters[0]);
    assert!(decided(&proxy, "LOCKINFO a").is_nil());
    let lowest = masters[0].call("HGET redlock-proxy:v1:state lowest");
    assert!(lowest.text().parse::<i64>().unwrap() > restarted);
}

#[test]
fn an_absurd_mark_costs_only_its_master_the_vote() {
    for mark in ["9999999999999999", "5000000000000000", "nonsense"] {
        let (masters, proxy) = rig(3, &[PATIENT]);
        masters[0].call(format!("HSET redlock-proxy:v1:state top {mark}"));
        proxy.wait_for_log("master A of pool main has no vote: it has an absurd fence mark");
        let grant = decided(&proxy, "LOCK a 60000").grant();
        assert!(grant.fence < time_us(&masters[1]) + 60_000_000);
    }
}

#[test]
fn an_absurd_mark_in_one_pool_leaves_the_others_alone() {
    let (servers, port) = (Redis::start_many(2), testbed::Port::reserve());
    let other = format!(
        "other:\n  listen: 127.0.0.1:{}\n  locks: {{masters: ['{}'], {PATIENT}}}\n",
        port.number(),
        servers[1].addr()
    );
    let proxy = proxy_on(&servers[..1], &[PATIENT]);
    proxy.reload_config(std::fs::read_to_string(proxy.config_path()).unwrap() + &other);
    proxy.wait_for_log("reloaded");
    servers[0].call("HSET redlock-proxy:v1:state top 9999999999999999");
    wait_until("the report", || {
        proxy.call("LOCKINFO a").contains("absurd fence mark")
    });
    let mut client = testbed::Client::connect(format!("127.0.0.1:{}", port.number()));
    client.call("LOCK a 60000").grant();
}
