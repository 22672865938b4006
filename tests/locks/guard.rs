//! The restart guard: which masters may vote.

use std::time::{Duration, Instant};

use testbed::{Proxy, Redis, Relay, wait_until};

use crate::rig::*;

const SHORT: &str = "max_ttl: 1500";
const WAITS: &str = "rejoin: false";

/// The holder has only A, B and C. C forgets, and a rival has no quorum unless C votes.
fn a_rival_is_refused_after(forget: impl Fn(&Redis, &testbed::Snapshot)) {
    let (masters, proxy) = rig(5, &[PATIENT, WAITS]);
    let snapshot = masters[2].snapshot();
    lock_only_on(&masters, &[0, 1, 2], &proxy, "LOCK a 60000");
    forget(&masters[2], &snapshot);
    assert!(proxy.call("LOCK a 60000").is_nil());
    proxy.wait_for_log("master C of pool main has no vote");
    let newcomer = start(named_locks(&masters, &[PATIENT, WAITS]));
    assert!(newcomer.call("LOCK a 60000").is_nil());
    assert!(!votes(&newcomer, "C"));
}

#[test]
fn a_master_that_restarts_empty_lets_no_rival_in() {
    a_rival_is_refused_after(|master, _| master.restart());
}

#[test]
fn a_master_that_restarts_from_an_old_snapshot_lets_no_rival_in() {
    a_rival_is_refused_after(Redis::restart_from);
}

#[test]
fn a_flushed_master_lets_no_rival_in() {
    a_rival_is_refused_after(|master, _| assert_eq!(master.call("FLUSHALL"), "OK"));
}

#[test]
fn a_failover_behind_one_address_starts_the_wait() {
    let masters = Redis::start_many(3);
    let (relays, proxy) = relayed(&masters, &[PATIENT]);
    let replica = Redis::start();
    replica.replicate(&masters[0]);
    replica.call("REPLICAOF NO ONE");
    relays[0].point_at(&replica);
    proxy.wait_for_log("master A of pool main has no vote: it is waiting");

    // There and back again keeps the run_id.
    masters[1].call(format!("REPLICAOF 127.0.0.1 {}", Redis::stopped().port()));
    masters[1].call("REPLICAOF NO ONE");
    proxy.wait_for_log("master B of pool main has no vote: it is waiting");
}

#[test]
fn noquorum_says_who_waits_and_they_vote_after_max_ttl() {
    let (masters, proxy) = rig(3, &[PATIENT, "max_ttl: 3000"]);
    let before = decided(&proxy, "LOCK a 3000").grant();
    let wiped = Instant::now();
    masters.iter().for_each(Redis::restart);
    let reasons = ["0 of 3", "A is waiting ", " ms more", "C is waiting "];
    wait_until("the reasons", || {
        let reply = proxy.call("LOCK a 3000");
        reasons.iter().all(|reason| reply.contains(reason))
    });
    let after = decided(&proxy, "LOCK a 3000").grant();
    assert!(wiped.elapsed() > Duration::from_millis(3030));
    assert!(after.fence > before.fence);
}

#[test]
fn a_rolling_restart_does_not_wear_a_lock_away() {
    let (masters, proxy) = rig(5, &[PATIENT, WAITS, "max_ttl: 2500"]);
    let grant = decided(&proxy, "LOCK a 2500").grant();
    wait_for_keys(&masters, "a", 5);
    for master in &masters {
        master.restart();
        wait_until("the key to be put back", || {
            assert!(extend(&proxy, "a", &grant, "2500 RESET").int() > 0);
            assert!(proxy.call("LOCK a 2500").is_nil());
            // The refused LOCK's key, or a reservation, may be there for a moment.
            (master.call("GET lock:a")).contains(&format!("{}|", grant.token))
        });
    }
    assert_eq!(
        *proxy.call("LOCKINFO a").field("fence"),
        grant.fence.to_string()
    );
    wait_for_metric(&proxy, "redlock_lock_heals_total", 5);
}

#[test]
fn new_masters_serve_at_once_when_proxies_start_together() {
    let masters = Redis::start_many(5);
    let pool = named_locks(&masters, &[PATIENT, "max_ttl: 600000"]);
    masters.iter().for_each(Redis::freeze);
    let proxies: Vec<_> = (0..4).map(|_| start(&pool)).collect();
    masters.iter().for_each(Redis::thaw);
    for (number, proxy) in proxies.iter().enumerate() {
        proxy.call(format!("LOCK {number} 60000")).grant();
        wait_for_voters(proxy, 5);
    }
}

#[test]
fn first_use_waits_for_the_last_master_and_names_it() {
    let masters: Vec<_> = (0..3).map(|_| Redis::stopped()).collect();
    let proxy = start(named_locks(&masters, &["max_ttl: 600000"]));
    masters[..2].iter().for_each(Redis::restart);
    wait_until("the reason", || {
        proxy
            .call("LOCK a 60000")
            .contains("first use is held up by unreachable C)")
    });
    masters[2].restart();
    wait_for_voters(&proxy, 3);
}

#[test]
fn a_running_proxy_keeps_a_wiped_group_from_looking_new() {
    let (masters, running) = rig(3, &[PATIENT]);
    masters.iter().for_each(Redis::restart);
    running.wait_for_log_count("has no vote: it is waiting", 3);
    running.kill();
    let newcomer = start(named_locks(&masters, &[PATIENT]));
    newcomer
        .call("LOCK a 60000")
        .assert_error("NOQUORUM", &["is waiting"]);
}

#[test]
fn strict_waits_for_new_masters_too() {
    let masters = Redis::start_many(3);
    let started = Instant::now();
    let proxy = start(named_locks(
        &masters,
        &[PATIENT, SHORT, "restart_guard: strict"],
    ));
    decided(&proxy, "LOCK a 1500").grant();
    assert!(started.elapsed() > Duration::from_millis(1515));
}

#[test]
fn off_writes_no_marker_and_trusts_a_restarted_master() {
    let (masters, proxy) = rig(3, &[PATIENT, "restart_guard: off"]);
    assert_eq!(masters[0].call("DBSIZE"), 0);
    masters.iter().for_each(Redis::restart);
    decided(&proxy, "LOCK a 86400000").grant();
}

#[test]
fn the_highest_max_ttl_in_use_sets_the_wait() {
    let (masters, patient) = rig(3, &[PATIENT, "max_ttl: 600000"]);
    patient.kill();
    let hasty = proxy_on(&masters, &[PATIENT, SHORT]);
    masters[..2].iter().for_each(Redis::restart);
    wait_for_a_long_wait_of_a(&hasty);
}

fn wait_for_a_long_wait_of_a(hasty: &Proxy) {
    wait_until("a wait of ten minutes", || {
        let reply = hasty.call("LOCK a 100");
        let wait = reply
            .is_error()
            .then(|| reply.error().split("A is waiting ").nth(1))
            .flatten();
        wait.is_some_and(|wait| wait.split(' ').next().unwrap().parse::<u64>().unwrap() > 500_000)
    });
}

#[test]
fn unfit_masters_get_no_vote_and_the_reason_is_given() {
    let (primary, replica) = (Redis::start(), Redis::start());
    replica.replicate(&primary);
    let bus = testbed::Port::reserve();
    let clustered = Redis::builder()
        .args([
            "--cluster-enabled",
            "yes",
            "--cluster-port",
            &bus.number().to_string(),
        ])
        .start();
    let evicting = Redis::builder()
        .args(["--maxmemory", "50mb", "--maxmemory-policy", "volatile-lru"])
        .start();
    let twice = Redis::start();
    let alias = Relay::to(&twice);
    let masters = [
        replica.addr(),
        clustered.addr(),
        evicting.addr(),
        twice.addr(),
        alias.addr(),
    ];
    let proxy = start(named_locks(&masters, &[PATIENT]));
    let reasons = [
        "A is a replica",
        "B is in cluster mode",
        "C can evict keys (maxmemory with volatile-lru)",
        "D has the same run_id as E",
    ];
    wait_until("every reason", || {
        let reply = proxy.call("LOCK a 60000");
        reply.assert_error("NOQUORUM", &[]);
        reasons.iter().all(|reason| reply.contains(reason))
    });
}

#[test]
fn eviction_can_be_allowed_and_a_single_master_only_draws_a_warning() {
    let evicting =
        || Redis::builder().args(["--maxmemory", "50mb", "--maxmemory-policy", "allkeys-lru"]);
    let (three, one) = (evicting().start_many(3), evicting().start_many(1));
    for proxy in [
        proxy_on(&three, &[PATIENT, "allow_eviction: true"]),
        proxy_on(&one, &[PATIENT]),
    ] {
        proxy.call("LOCK a 60000").grant();
        proxy.wait_for_log("can evict a lock");
    }
}

#[test]
fn a_waiting_masters_absent_is_no_denial() {
    let (masters, proxy) = rig(3, &[WAITS]);
    let grant = eventually_granted(&proxy, "LOCK a 60000");
    wait_for_keys(&masters, "a", 3);
    masters[..2].iter().for_each(Redis::restart);
    proxy.wait_for_log_count("has no vote: it is waiting", 2);
    extend(&proxy, "a", &grant, 1000).assert_error("NOQUORUM", &[]);
    unlock(&proxy, "a", &grant).assert_error("NOQUORUM", &[]);
    wait_for_keys(&masters, "a", 0);
}

#[test]
fn a_replacement_that_has_served_another_pool_still_waits() {
    let masters = Redis::start_many(4);
    let proxy = proxy_on(&masters[..3], &[PATIENT]);
    proxy_on(&masters[3..], &[PATIENT, "restart_guard: auto"]).kill();
    masters[3].call("DEL redlock-proxy:v1:placement:lock:");
    lock_only_on(&masters[..3], &[1, 2], &proxy, "LOCK a 60000");
    masters[2].kill();
    proxy.reload_pool(named_locks(
        &[&masters[0], &masters[1], &masters[3]],
        &[PATIENT],
    ));
    proxy.wait_for_log("master C of pool main has no vote: it is waiting");
    assert!(proxy.call("LOCK a 60000").is_nil());
}

#[test]
fn a_waiter_gets_no_more_than_a_max_ttl_that_was_lowered_meanwhile() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let held = proxy.call("LOCK a 60000").grant();
    let mut next = waiter(&proxy, "LOCK a 60000 WAIT 60000", 1);
    proxy.reload_pool(named_locks(&masters, &[PATIENT, "max_ttl: 20000"]));
    proxy.wait_for_log("reloaded");
    assert_eq!(unlock(&proxy, "a", &held), 1);
    assert!(next.read().grant().validity < 20_000);
}

#[test]
fn a_lock_is_healed_although_rivals_never_stop_trying() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let grant = lock_only_on(&masters, &[0, 1], &proxy, "LOCK a 60000");
    let is_healed = || masters[2].call("GET lock:a").contains(&grant.token);
    std::thread::scope(|scope| {
        let rival = || {
            let (mut client, started) = (proxy.client(), Instant::now());
            while proxy.metric("redlock_lock_heals_total", &[]) == Some(0.0) {
                assert!(started.elapsed() < testbed::PATIENCE);
                assert!(
                    client
                        .pipeline(&["LOCK a 60000"; 100])
                        .iter()
                        .all(|reply| reply.is_nil())
                );
            }
        };
        (0..2).for_each(|_| drop(scope.spawn(rival)));
        wait_until("healing", || {
            extend(&proxy, "a", &grant, "60000 RESET").int() > 0 && is_healed()
        });
    });
}

#[test]
fn a_waiting_master_does_not_keep_an_old_key_alive() {
    let (masters, proxy) = rig(3, &[PATIENT, WAITS]);
    let grant = proxy.call("LOCK a 30000").grant();
    wait_for_keys(&masters, "a", 3);
    masters[0].restart_from(&masters[0].snapshot());
    proxy.wait_for_log("master A of pool main has no vote");
    assert!(extend(&proxy, "a", &grant, "60000 RESET").int() > 30_000);
    flush_masters(&proxy);
    assert!(masters[0].call("PTTL lock:a").int() <= 30_000);
}

#[test]
fn a_wait_that_is_under_way_is_evidence_of_a_higher_max_ttl() {
    let (masters, patient) = rig(3, &[PATIENT, WAITS, "max_ttl: 600000"]);
    masters[2].restart();
    patient.wait_for_log("master C of pool main has no vote: it is waiting");
    patient.kill();
    masters[2].call("DEL redlock-proxy:v1:waits");
    masters[..2].iter().for_each(Redis::restart);
    let hasty = start(named_locks(
        &masters,
        &[PATIENT, SHORT, "restart_guard: strict"],
    ));
    wait_for_a_long_wait_of_a(&hasty);
}

#[test]
fn no_wait_ends_before_a_quorum_has_been_asked_for_its_max_ttl() {
    let (masters, patient) = rig(3, &[PATIENT, "max_ttl: 600000"]);
    patient.kill();
    masters[0].restart();
    let relays = Relay::to_each(&masters);
    relays[1..].iter().for_each(Relay::refuse);
    let hasty = start(named_locks(
        &relays,
        &[PATIENT, "max_ttl: 100", "restart_guard: strict"],
    ));
    wait_until("several probes", || calls(&masters[0], "time") > 5);
    relays[1].heal();
    wait_for_a_long_wait_of_a(&hasty);
}
