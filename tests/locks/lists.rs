//! Adding and removing masters, one at a time.

use testbed::{Proxy, Redis, wait_until};

use crate::check::check;
use crate::rig::*;

const SETTINGS: &[&str] = &[BRISK, "max_ttl: 3000"];

fn reload(proxy: &Proxy, masters: &[Redis], settings: &[&str]) {
    let before = proxy.log().matches("reloaded").count();
    proxy.reload_pool(named_locks(masters, settings));
    proxy.wait_for_log_count("reloaded", before + 1);
}

fn lists_on(master: &Redis) -> i64 {
    master.call("ZCARD redlock-proxy:v2:lists:lock:").int()
}

#[test]
fn holders_and_waiters_go_on_from_three_masters_to_five_and_back() {
    let masters = Redis::start_many(5);
    let proxies = [(); 2].map(|()| proxy_on(&masters[..3], SETTINGS));
    let mut holder = proxies[0].client();
    let grant = holder.call("LOCK a 3000 KEEPALIVE 0").grant();
    let mut next = waiter(&proxies[1], "LOCK a 3000 WAIT 600000", 1);
    let mut last_fence = 0;
    let mut use_every_proxy = || {
        for proxy in &proxies {
            let other = proxy.call("LOCK b 3000 WAIT 20000").grant();
            assert!(std::mem::replace(&mut last_fence, other.fence) < other.fence);
            assert_eq!(unlock(proxy, "b", &other), 1);
        }
    };
    for count in [4, 5, 4, 3] {
        for proxy in &proxies {
            reload(proxy, &masters[..count], SETTINGS);
            use_every_proxy();
        }
        wait_until("the change to be finished", || {
            use_every_proxy();
            masters[..count].iter().all(|master| lists_on(master) == 1)
        });
        proxies.iter().for_each(|it| wait_for_voters(it, count));
    }
    assert_eq!(holder.call(format!("UNLOCK a {}", grant.token)), 1);
    next.read().grant();
}

#[test]
fn a_change_that_comes_too_early_is_held_back_until_it_is_undone() {
    let (masters, settings) = (Redis::start_many(5), &[BRISK, "max_ttl: 1h"]);
    let _first = proxy_on(&masters, settings);
    let second = proxy_on(&masters[..4], settings);
    let third = start(named_locks(&masters[..3], settings));
    let advice = ["another placement", "one master at a time"];
    third.call("LOCK a 1000").assert_error("NOQUORUM", &advice);
    let (passed, report) = check(&named_locks(&masters[..3], settings));
    assert!(!passed && report.contains("another placement"), "{report}");
    second.call("LOCK a 1000").grant();

    reload(&third, &masters[..4], settings);
    decided(&third, "LOCK b 1000").grant();
}

#[test]
fn two_changes_from_one_list_do_not_both_begin() {
    let (masters, settings) = (Redis::start_many(4), &[BRISK, "max_ttl: 1h"]);
    let _first = proxy_on(&masters, settings);
    let _without_d = proxy_on(&masters[..3], settings);
    let named = [(0, 'A'), (1, 'B'), (3, 'D')].map(|(at, name)| format!("{} {name}", masters[at]));
    let without_c = start(testbed::locks(named, settings));
    without_c
        .call("LOCK a 1000")
        .assert_error("NOQUORUM", &["another placement"]);
}

#[test]
fn a_new_list_waits_for_a_quorum_of_the_old_one_which_serves_meanwhile() {
    let (masters, settings) = (Redis::start_many(4), &[BRISK, "max_ttl: 1h"]);
    let old = proxy_on(&masters, settings);
    masters[0].kill();
    let new = start(named_locks(&masters[..3], settings));
    wait_until("the reason", || {
        let reply = new.call("LOCK a 1000");
        reply.assert_error("NOQUORUM", &[]);
        reply.contains("more masters have agreed to the change")
    });
    old.call("LOCK a 1000").grant();
}

#[test]
fn a_hold_on_too_few_masters_cannot_be_extended_under_a_shorter_list() {
    let masters = Redis::start_many(3);
    let settings = &[SETTINGS, &["restart_guard: auto"]].concat();
    let proxy = proxy_on(&masters, settings);
    let token = "0".repeat(39) + "1";
    masters[0].call(format!("SET lock:a {token}| PX 600000"));
    let other = proxy.call("LOCK a 3000").grant();
    assert_eq!(unlock(&proxy, "a", &other), 1);
    reload(&proxy, &masters[..2], settings);
    proxy.wait_for_log("has finished its change");
    reload(&proxy, &masters[..1], settings);
    assert_eq!(decided(&proxy, format!("EXTEND a {token} 1000")), 0);
}

#[test]
fn layout_1_has_no_rejoin_and_ends_when_its_last_proxy_has() {
    let (masters, pinned) = rig(3, &[SETTINGS, &["layout: 1"]].concat());
    let proxy = proxy_on(&masters, SETTINGS);
    proxy.wait_for_log("keeps to stored layout 1");
    masters[0].restart();
    proxy.wait_for_log_count("master A of pool main votes", 2);
    assert!(!proxy.log().contains("has rejoined"));
    let (_, report) = check(&named_locks(&masters, SETTINGS));
    assert!(report.contains("stored layout 1"), "{report}");

    let mut holder = proxy.client();
    let grant = holder.call("LOCK a 3000 KEEPALIVE 0").grant();
    pinned.kill();
    proxy.wait_for_log("has moved to stored layout 2");
    assert_eq!(holder.call(format!("UNLOCK a {}", grant.token)), 1);
    wait_until("check to say so", || {
        check(&named_locks(&masters, SETTINGS))
            .1
            .contains("stored layout 2")
    });
    let late = start(named_locks(&masters, &[BRISK, "layout: 1"]));
    late.call("LOCK a 1000")
        .assert_error("NOQUORUM", &["stored layout 2"]);
}

#[test]
fn a_reload_pins_and_unpins_the_layout() {
    let pinned = &[SETTINGS, &["layout: 1"]].concat();
    let (masters, proxy) = rig(3, pinned);
    let mut holder = proxy.client();
    let grant = holder.call("LOCK a 3000 KEEPALIVE 0").grant();
    reload(&proxy, &masters, SETTINGS);
    proxy.wait_for_log("has moved to stored layout 2");
    assert_eq!(holder.call(format!("UNLOCK a {}", grant.token)), 1);

    reload(&proxy, &masters, pinned);
    wait_until("the record of layout 1", || {
        let record = masters[0].call("GET redlock-proxy:v1:placement:lock:");
        record.contains(r#"["A","B","C"]"#)
    });
    decided(&proxy, "LOCK a 3000").grant();
}

#[test]
fn a_reload_that_adds_a_master_a_second_time_is_refused() {
    let (masters, proxy) = rig(3, SETTINGS);
    let mut addresses: Vec<_> = masters.iter().map(Redis::addr).collect();
    let alias = testbed::Relay::to(&masters[0]);
    addresses.push(alias.addr());
    proxy.reload_pool(named_locks(&addresses, SETTINGS));
    proxy.wait_for_log("would lose its quorum");
    proxy.call("LOCK a 1000").grant();
}

#[test]
fn each_change_of_standing_is_logged_once_by_several_workers() {
    let masters = Redis::start_many(4);
    let pool = named_locks(&masters[..3], SETTINGS);
    let proxy = testbed::proxy!()
        .pool(pool)
        .args(["--threads", "3"])
        .admin()
        .start();
    wait_for_voters(&proxy, 3);
    reload(&proxy, &masters, SETTINGS);
    proxy.wait_for_log("has finished its change");
    let log = proxy.log();
    assert_eq!(
        log.matches("master D of pool main votes").count(),
        1,
        "{log}"
    );
}
