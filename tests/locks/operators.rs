//! LOCKINFO, LOCKSCAN and LOCKBREAK.

use testbed::Direction::{Replies, Requests};
use testbed::{Proxy, Redis};

use crate::rig::*;

fn scan_all(proxy: &Proxy, options: &str) -> Vec<String> {
    let (mut cursor, mut names) = ("0".to_owned(), Vec::new());
    loop {
        let page = proxy.call(format!("LOCKSCAN {cursor} {options}"));
        names.extend(page[1].texts().into_iter().map(String::from));
        cursor = page[0].text().to_owned();
        if cursor == "0" {
            names.sort();
            return names;
        }
    }
}

#[test]
fn lockinfo_shows_the_holder_but_never_a_token() {
    let (masters, proxy) = rig(5, &[PATIENT]);
    assert!(proxy.call("LOCKINFO a").is_nil());
    let grant = lock_only_on(
        &masters,
        &[0, 1, 2, 3],
        &proxy,
        "LOCK a 60000 OWNER billing",
    );
    let info = proxy.call("LOCKINFO a");
    let (fence, ttl) = (grant.fence.to_string(), info.field("ttl").text());
    assert_eq!(
        info,
        [
            "owner",
            "billing",
            "fence",
            &fence,
            "ttl",
            ttl,
            "masters",
            "4",
            "waiters",
            "0",
            "kind",
            "exclusive",
            "holds",
            "1"
        ]
    );
    assert!((30_000..=60_000).contains(&ttl.parse().unwrap()));

    let mut client = proxy.client();
    client.call("LOCK by-address 60000").grant();
    client.call("CLIENT SETNAME worker-7");
    client.call("LOCK by-name 60000").grant();
    assert!(
        proxy
            .call("LOCKINFO by-address")
            .field("owner")
            .text()
            .starts_with("127.0.0.1:")
    );
    assert_eq!(*proxy.call("LOCKINFO by-name").field("owner"), "worker-7");
}

#[test]
fn a_foreign_key_counts_as_held_and_only_lockbreak_removes_it() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let look_alike = format!("SET lock:a {}|x", "AB".repeat(20));
    for create in ["SET lock:a their-secret", "RPUSH lock:a item", &look_alike] {
        masters.iter().for_each(|master| drop(master.call(create)));
        assert!(proxy.call("LOCK a 60000").is_nil());
        let info = proxy.call("LOCKINFO a");
        assert_eq!(
            info,
            [
                "owner",
                "(foreign)",
                "fence",
                "0",
                "ttl",
                "-1",
                "masters",
                "3",
                "waiters",
                "0",
                "kind",
                "exclusive",
                "holds",
                "1"
            ]
        );
        assert_eq!(proxy.call("UNLOCK a their-secret"), 0);
        assert_eq!(proxy.call("LOCKBREAK a"), 1);
        wait_for_keys(&masters, "a", 0);
    }
}

#[test]
fn lockbreak_is_off_unless_allowed_and_wakes_the_next_waiter() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let careful = start(named_locks(&masters, &[PATIENT]));
    let grant = proxy.call("LOCK a 60000").grant();
    careful
        .call("LOCKBREAK a")
        .assert_error("ERR", &["allow_commands"]);
    let mut next = waiter(&careful, "LOCK a 60000 WAIT 600000", 1);
    assert_eq!(proxy.call("LOCKBREAK a"), 1);
    assert!(next.read().grant().fence > grant.fence);
    assert_eq!(extend(&proxy, "a", &grant, 1000), 0);
    assert_eq!(proxy.call("LOCKBREAK free"), 0);
}

#[test]
fn lockscan_lists_each_held_lock_once() {
    let (masters, proxy) = rig(5, &[PATIENT, "prefix: 'l*[:'"]);
    let mut names: Vec<_> = (0..100).map(|number| format!("job-{number}")).collect();
    names.sort();
    names
        .iter()
        .for_each(|name| drop(proxy.call(format!("LOCK {name} 60000")).grant()));
    flush_masters(&proxy);
    masters[0].call("DEL l*[:job-1 l*[:job-2");
    masters[1].call("DEL l*[:job-1");
    masters[0].call("MSET l*[:left-over x lx[:data x");
    assert_eq!(scan_all(&proxy, ""), names);
    assert_eq!(scan_all(&proxy, "match job-1? count 3"), names[2..12]);

    masters[0].kill();
    wait_for_voters(&proxy, 4);
    let mut found = scan_all(&proxy, "COUNT 1000");
    found.dedup();
    assert_eq!(found, names);
}

#[test]
fn lockscan_lists_a_lock_that_is_healed_onto_a_master_it_has_passed() {
    let masters = Redis::start_many(3);
    let (relays, proxy) = relayed(&masters, &[PATIENT]);
    let grant = lock_only_on(&masters, &[1, 2], &proxy, "LOCK healed 60000");
    relays[1].hold(Requests);
    let mut operator = proxy.client();
    operator.send("LOCKSCAN 0 MATCH heal*");
    relays[1].wait_until_holding(Requests, "heal*");
    let healer = proxy_on(&masters, &[PATIENT]);
    assert!(extend(&healer, "healed", &grant, 1000).int() > 0);
    wait_for_keys(&masters, "healed", 3);
    relays[1].release(Requests);
    assert_eq!(operator.read()[1], ["healed"]);
}

#[test]
fn without_a_quorum_none_of_them_pretends_that_a_lock_is_free() {
    let (masters, proxy) = rig(3, &[]);
    masters[..2].iter().for_each(Redis::kill);
    wait_for_voters(&proxy, 1);
    for command in ["LOCKINFO a", "LOCKSCAN 0", "LOCKBREAK a"] {
        proxy.call(command).assert_error("NOQUORUM", &["1 of 3"]);
    }
}

#[test]
fn lockbreak_spares_a_foreign_key_that_has_changed_hands() {
    for (first, second) in [
        ("SET lock:a x", "SET lock:a y"),
        ("RPUSH lock:a x", "LSET lock:a 0 y"),
    ] {
        let masters = Redis::start_many(1);
        let (relays, proxy) = relayed(&masters, &[PATIENT]);
        masters[0].call(first);
        relays[0].hold(Replies);
        let mut operator = proxy.client();
        operator.send("LOCKBREAK a");
        relays[0].wait_until_holding(Replies, "seen");
        masters[0].call(second);
        relays[0].release(Replies);
        assert_eq!(operator.read(), 1);
        assert!(has_lock(&masters[0], "a"));
    }
}
