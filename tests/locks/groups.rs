//! Lock names spread over several groups of masters.

use testbed::{Proxy, Redis, lock_groups, wait_until};

use crate::rig::*;

fn names() -> Vec<String> {
    (0..20).map(|number| format!("name-{number}")).collect()
}

fn two_groups(masters: &[Redis], settings: &[&str]) -> Proxy {
    start(lock_groups(
        &[("east", &masters[..3]), ("west", &masters[3..])],
        settings,
    ))
}

#[test]
fn each_name_lives_in_one_group_and_a_dead_group_affects_only_its_own() {
    let masters = Redis::start_many(6);
    let proxy = two_groups(&masters, &["timeout: 1000"]);
    wait_for_voters(&proxy, 6);
    let grants: Vec<_> = names()
        .iter()
        .map(|name| proxy.call(format!("LOCK {name} 60000")).grant())
        .collect();
    names()
        .iter()
        .for_each(|name| wait_for_keys(&masters, name, 3));
    let (east, west): (Vec<_>, Vec<_>) = names()
        .into_iter()
        .zip(grants)
        .partition(|(name, _)| has_lock(&masters[0], name));
    assert!(!east.is_empty() && !west.is_empty());
    assert_eq!(proxy.call("LOCKSCAN 0 COUNT 100")[1].items().len(), 20);

    masters[3..].iter().for_each(Redis::kill);
    let newcomer = two_groups(&masters, &["timeout: 1000"]);
    for (name, grant) in &east {
        assert_eq!(unlock(&proxy, name, grant), 1);
        decided(&newcomer, format!("LOCK {name} 60000")).grant();
    }
    proxy
        .call(format!("LOCK {} 60000", west[0].0))
        .assert_error("NOQUORUM", &["group west"]);
    assert_eq!(proxy.http_get("/readyz").status, 503);
}

#[test]
fn a_placement_that_is_new_needs_a_quorum_of_every_group() {
    let masters: Vec<_> = (0..6)
        .map(|index| {
            if index < 3 {
                Redis::start()
            } else {
                Redis::stopped()
            }
        })
        .collect();
    let proxy = two_groups(&masters, &[]);
    proxy.wait_for_log("a quorum of every group");
    for name in &names()[..4] {
        proxy
            .call(format!("LOCK {name} 60000"))
            .assert_error("NOQUORUM", &[]);
    }
    masters[3..].iter().for_each(Redis::restart);
    wait_for_voters(&proxy, 6);
}

#[test]
fn a_lock_that_moves_to_a_new_group_keeps_rising_fences() {
    let masters = Redis::start_many(6);
    let settings = [PATIENT, "max_ttl: 2000"];
    // As a proxy whose clock is an hour ahead would have left it.
    let ahead = std::time::UNIX_EPOCH.elapsed().unwrap().as_micros() as i64 + 3_600_000_000;
    masters[..3]
        .iter()
        .for_each(|master| drop(master.call(format!("HSET redlock-proxy:v1:state top {ahead}"))));
    let old = start(lock_groups(&[("east", &masters[..3])], &settings));
    let fences = |proxy: &Proxy| {
        let fence = |name| decided(proxy, format!("LOCK {name} 2000")).grant().fence;
        names().iter().map(fence).collect::<Vec<_>>()
    };
    let before = fences(&old);
    assert!(before[0] > ahead);
    old.kill();

    let after = fences(&two_groups(&masters, &settings));
    assert!(after.iter().min() > before.iter().max());
    wait_until("a moved lock", || {
        masters[3].call("HEXISTS redlock-proxy:v1:state top") == 1
    });
}
