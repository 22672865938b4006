//! SHARED and PERMITS: several holders at once.

use std::collections::BTreeSet;

use testbed::{Grant, Proxy, Redis, Value, servers, wait_until};

use crate::rig::*;

fn take(proxy: &Proxy, command: &str, count: usize) -> Vec<Grant> {
    let replies = proxy.client().pipeline(&vec![command; count]);
    replies.iter().map(Value::grant).collect()
}

fn kind_and_holds(proxy: &Proxy) -> String {
    let info = proxy.call("LOCKINFO a");
    format!(
        "{} {}",
        info.field("kind").text(),
        info.field("holds").text()
    )
}

#[test]
fn releases_of_two_names_in_one_batch_keep_both_counts() {
    let (_masters, proxy) = rig(1, &[PATIENT]);
    let mut grants = ["b", "a"].map(|name| take(&proxy, &format!("LOCK {name} 60000 SHARED"), 3));
    let mut release = |at: usize| {
        let (name, grant) = (["b", "a"][at], grants[at].pop().unwrap());
        format!("UNLOCK {name} {}", grant.token)
    };
    let replies = proxy.client().pipeline(&[0, 1, 0, 1].map(&mut release));
    assert!(replies.iter().all(|reply| *reply == 1));
    assert_eq!(kind_and_holds(&proxy), "shared 1");
    let last = [release(1), "LOCK a 60000".to_owned()];
    proxy.client().pipeline(&last)[1].grant();
}

#[test]
fn each_kind_stands_only_with_its_own() {
    let (masters, shard) = (Redis::start_many(3), Redis::start());
    let alone = start(servers([&shard]) + "locks: {timeout: 20000}\n");
    let kinds = ["", "SHARED", "PERMITS 3"];
    for proxy in [proxy_on(&masters, &[PATIENT]), alone] {
        for (first, count) in [
            ("", 1),
            ("SHARED", 1),
            ("SHARED", 2),
            ("PERMITS 3", 1),
            ("PERMITS 3", 2),
        ] {
            let grants = take(&proxy, &format!("LOCK a 60000 {first}"), count);
            for second in kinds {
                let grant = proxy.call(format!("LOCK a 60000 {second}")).try_grant();
                assert_eq!(
                    grant.is_some(),
                    first == second && !first.is_empty(),
                    "{first}, {second}"
                );
                grant.inspect(|grant| assert_eq!(unlock(&proxy, "a", grant), 1));
            }
            grants
                .iter()
                .for_each(|it| assert_eq!(unlock(&proxy, "a", it), 1));
            assert!(proxy.call("LOCKINFO a").is_nil());
        }
    }
    assert!(shard.call("KEYS *lock:a").items().is_empty());
}

#[test]
fn readers_queue_behind_a_waiting_writer_and_are_then_granted_together() {
    let (masters, one) = rig(3, &[PATIENT]);
    let other = proxy_on(&masters, &[PATIENT]);
    let early = take(&one, "LOCK a 60000 SHARED", 3);
    assert_eq!(kind_and_holds(&other), "shared 3");
    let mut writer = waiter(&other, "LOCK a 60000 WAIT 50000", 1);
    wait_for_tickets(&masters, "a", 1);
    assert!(one.call("LOCK a 60000 SHARED").is_nil());
    let read = |proxy, place| waiter(proxy, "LOCK a 60000 WAIT 50000 SHARED", place);
    let mut late = [read(&one, 1), read(&one, 2), read(&other, 2), read(&one, 3)];
    wait_for_tickets(&masters, "a", 2);
    let mut last = waiter(&one, "LOCK a 60000 WAIT 50000", 4);

    early
        .iter()
        .for_each(|it| assert_eq!(unlock(&one, "a", it), 1));
    let written = writer.read().grant();
    assert!(early.iter().all(|it| it.fence < written.fence));
    assert!(late.iter_mut().all(|it| it.no_reply_yet()));
    assert_eq!(unlock(&other, "a", &written), 1);
    let late = late.map(|mut it| it.read().grant());
    assert!(late.iter().all(|it| it.fence > written.fence) && last.no_reply_yet());
    late.iter()
        .for_each(|it| assert_eq!(unlock(&one, "a", it), 1));
    last.read().grant();
}

#[test]
fn each_hold_has_its_own_lease() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let (long, mut renewer) = (proxy.call("LOCK a 60000 SHARED").grant(), proxy.client());
    let short = proxy.call("LOCK a 3000 SHARED").grant();
    let renewed = renewer.call("LOCK a 3000 SHARED KEEPALIVE 0").grant();
    wait_for_master_clock(&masters[0], 3100);
    assert_eq!(extend(&proxy, "a", &short, 1000), 0);
    assert_eq!(kind_and_holds(&proxy), "shared 2");
    assert_eq!(unlock(&proxy, "a", &long), 1);
    flush_masters(&proxy);
    assert!((1..=3000).contains(&masters[0].call("PTTL lock:a").int()));
    assert_eq!(unlock(&proxy, "a", &renewed), 1);
    wait_for_keys(&masters, "a", 0);
    assert_eq!(renewer.call("PING"), "PONG");
}

#[test]
fn every_permit_can_be_had_and_no_more() {
    let (masters, one) = rig(3, &[PATIENT]);
    let other = proxy_on(&masters, &[PATIENT]);
    let mut grants = take(&one, "LOCK a 60000 PERMITS 300", 150);
    flush_masters(&one);
    grants.extend(take(&other, "LOCK a 60000 PERMITS 300", 150));
    assert_eq!(kind_and_holds(&other), "permits 300");
    assert!(one.call("LOCK a 60000 PERMITS 300").is_nil());
    let mut next = waiter(&other, "LOCK a 60000 PERMITS 300 WAIT 50000", 1);
    assert_eq!(unlock(&one, "a", &grants[77]), 1);
    next.read().grant();
    assert!(other.call("LOCK a 60000 PERMITS 300").is_nil());
}

#[test]
fn holds_that_a_master_refused_for_their_fences_are_healed_unasked() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let ahead = (proxy.call("LOCK other 1000").grant().fence + 600_000_000).to_string();
    // The proxy learns of that mark only from the answers to these.
    let mut marker = masters[2].client();
    marker.call(format!(
        "HSET redlock-proxy:v1:state lowest {ahead} top {ahead}"
    ));
    take(&proxy, "LOCK a 60000 SHARED", 20);
    wait_until("the heals", || {
        masters[2].call("GET lock:a") == "redlock-proxy:holds:20"
    });
}

#[test]
fn free_permits_are_found_although_each_master_lacks_others_that_are_taken() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let grants = take(&proxy, "LOCK a 60000 PERMITS 200", 150);
    flush_masters(&proxy);
    for (master, grants) in masters.iter().zip(grants.chunks(50)) {
        let alone = start(named_locks(&[master], &[PATIENT]));
        grants
            .iter()
            .for_each(|it| assert_eq!(unlock(&alone, "a", it), 1));
    }
    for _ in 0..20 {
        proxy.call("LOCK a 60000 PERMITS 200 WAIT 50000").grant();
    }
}

#[test]
fn holds_that_run_out_together_are_dropped_a_few_at_a_time() {
    let (masters, proxy) = rig(1, &[PATIENT]);
    let long = proxy.call("LOCK a 60000 SHARED").grant();
    let short = take(&proxy, "LOCK a 5000 SHARED", 350);
    wait_for_master_clock(&masters[0], 5001);
    let removals = calls(&masters[0], "zrem");
    assert_eq!(
        *proxy.call("LOCKINFO a").field("fence"),
        long.fence.to_string()
    );
    assert!(calls(&masters[0], "zrem") <= removals + 100);
    assert_eq!(unlock(&proxy, "a", &short[349]), 0);
    assert_eq!(unlock(&proxy, "a", &long), 1);
    proxy.call("LOCK a 60000").grant();
}

#[test]
fn a_repeat_or_a_holder_uses_up_one_permit() {
    let (_masters, proxy) = rig(3, &[PATIENT]);
    for party in ["ID x", "HOLDER h", "ID y"] {
        take(&proxy, &format!("LOCK a 60000 PERMITS 3 {party}"), 5);
    }
    assert!(proxy.call("LOCK a 60000 PERMITS 3 ID z").is_nil());
    assert_eq!(proxy.call("UNLOCK a ID x"), 1);
    proxy.call("LOCK a 60000 PERMITS 3 ID z").grant();
}

#[test]
fn a_name_has_at_most_ten_thousand_holds_and_a_break_ends_them_all() {
    let (masters, proxy) = rig(1, &[PATIENT, "max_ttl: 1h"]);
    let grants = take(&proxy, "LOCK a 3600000 SHARED", 10_000);
    assert_eq!(
        BTreeSet::from_iter(grants.iter().map(|it| &it.token)).len(),
        10_000
    );
    (proxy.call("LOCK a 60000 SHARED WAIT 50000")).assert_error("ERR", &["too many holds"]);
    assert_eq!(proxy.call("LOCKSCAN 0 COUNT 100")[1], ["a"]);
    assert_eq!(proxy.call("LOCKBREAK a"), 1);
    assert_eq!(extend(&proxy, "a", &grants[5], 1000), 0);
    assert_eq!(
        masters[0].call("EXISTS lock:a redlock-proxy:v2:holds:lock:a"),
        0
    );
}

#[test]
fn holds_of_every_kind_survive_the_restart_of_every_master() {
    let (masters, proxy) = rig(3, &[BRISK, "max_ttl: 1h"]);
    let kinds = [
        ("a", "SHARED", 1200),
        ("b", "PERMITS 2", 2),
        ("c", "HOLDER h", 2),
        ("d", "ID x", 2),
    ];
    let grants = kinds
        .map(|(name, kind, count)| take(&proxy, &format!("LOCK {name} 3600000 {kind}"), count));
    flush_masters(&proxy);
    for (count, master) in (1..).zip(&masters) {
        master.restart();
        proxy.wait_for_log_count("has rejoined", count);
        wait_until("its vote", || {
            *decided(&proxy, "LOCKINFO a").field("masters") == "3"
        });
    }
    assert_eq!(kind_and_holds(&proxy), "shared 1200");
    assert!(proxy.call("LOCK b 1000 PERMITS 2").is_nil());
    let nested = proxy.call("LOCK c 60000 HOLDER h").grant();
    assert_eq!(
        (nested.fence, unlock(&proxy, "c", &nested).int()),
        (grants[2][0].fence, 1)
    );
    for ((name, ..), grants) in kinds.iter().zip(&grants) {
        assert!(extend(&proxy, name, &grants[1], 1000).int() > 0);
        assert!(proxy.call(format!("LOCK {name} 60000")).is_nil());
        grants
            .iter()
            .for_each(|it| assert_eq!(unlock(&proxy, name, it), 1));
        proxy.call(format!("LOCK {name} 60000")).grant();
    }
}

#[test]
fn a_full_master_takes_no_more_holds_but_extends_and_releases() {
    let (masters, proxy) = rig(1, &[PATIENT]);
    let grants = take(&proxy, "LOCK a 60000 SHARED", 2);
    let alone = proxy.call("LOCK b 60000 SHARED ID x").grant();
    masters[0].call("CONFIG SET maxmemory 1");
    for command in [
        "LOCK a 60000 SHARED",
        "LOCK b 60000 SHARED",
        "UNLOCK c ID y",
    ] {
        proxy.call(command).assert_error("NOQUORUM", &["OOM"]);
    }
    assert!(extend(&proxy, "a", &grants[0], 1000).int() > 0);
    assert_eq!(unlock(&proxy, "a", &grants[1]), 1);
    assert_eq!(unlock(&proxy, "b", &alone), 1);
}

#[test]
fn a_form_that_makes_no_sense_is_answered_with_the_right_one() {
    let (_masters, proxy) = rig(1, &[PATIENT]);
    let long = format!("LOCK a 1000 ID {}", "x".repeat(257));
    for (command, fault) in [
        ("LOCK a 1000 SHARED PERMITS 2", "not both"),
        ("LOCK a 1000 PERMITS 0", "at least 1"),
        ("LOCK a 1000 PERMITS 10001", "at most 10000"),
        ("LOCK a 1000 HOLDER", "is missing"),
        ("LOCK a 1000 ID x ID y", "twice"),
        (&long, "1 to 256 bytes"),
        ("UNLOCK a ID x y", "too many"),
        ("UNLOCK a ID", "is missing"),
        ("LOCKALL 65 a 1000", "at most 64"),
        ("LOCKALL 2 a 1000", "ttl is missing"),
        ("LOCKALL 1 a b 1000", "ttl must be"),
        ("LOCKALL 2 a b 1000 PERMITS 2", "one name"),
        ("LOCKWATCH a -1 1000", "the fence must be"),
    ] {
        let form = format!("The form is: {}", command.split(' ').next().unwrap());
        proxy.call(command).assert_error("ERR", &[fault, &form]);
    }
}
