//! LOCK, UNLOCK and EXTEND on healthy masters.

use testbed::{Redis, wait_until};

use crate::rig::*;

#[test]
fn a_lock_is_granted_once_extended_and_released() {
    for count in [1, 2, 3, 5] {
        let (masters, proxy) = rig(count, &[PATIENT]);
        let grant = proxy.call("lock orders 60000").grant();
        assert!((30_000..=59_398).contains(&grant.validity), "{grant:?}");
        assert!(grant.fence > 0 && grant.fence < 1 << 53 && grant.waited >= 0);
        wait_for_keys(&masters, "orders", count);
        assert!(proxy.call("LOCK orders 60000").is_nil());
        assert!(extend(&proxy, "orders", &grant, 1000).int() > 0);
        assert_eq!(unlock(&proxy, "orders", &grant), 1);
        assert_eq!(unlock(&proxy, "orders", &grant), 0);
        assert_eq!(extend(&proxy, "orders", &grant, 1000), 0);
        wait_for_keys(&masters, "orders", 0);
        let next = proxy.call("LOCK orders 60000").grant();
        assert!(next.fence > grant.fence && next.token != grant.token);
    }
}

#[test]
fn only_the_holders_token_works_and_it_works_anywhere() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let grant = proxy.call("LOCK a 60000").grant();
    let other = proxy.call("LOCK b 60000").grant();
    for token in [
        &other.token,
        "",
        "nonsense",
        &grant.token[..39],
        &grant.token.to_uppercase(),
    ] {
        let mut client = proxy.client();
        assert_eq!(client.call_args(&["UNLOCK", "a", token]), 0);
        assert_eq!(client.call_args(&["EXTEND", "a", token, "1000"]), 0);
    }
    let elsewhere = proxy_on(&masters, &[PATIENT]);
    assert!(extend(&elsewhere, "a", &grant, 1000).int() > 0);
    assert_eq!(unlock(&elsewhere, "a", &grant), 1);
}

#[test]
fn a_made_up_token_cannot_push_fences_ahead() {
    let (_masters, proxy) = rig(3, &[PATIENT]);
    let before = proxy.call("LOCK other 60000").grant().fence;
    assert_eq!(proxy.call(format!("UNLOCK a 001f{}", "f".repeat(36))), 0);
    assert!(proxy.call("LOCK a 60000").grant().fence < before + 3_600_000_000);
}

#[test]
fn extend_adds_or_resets_but_never_shortens_or_passes_max_ttl() {
    let (masters, proxy) = rig(3, &[PATIENT, "max_ttl: 1000000"]);
    let grant = proxy.call("LOCK a 100000").grant();
    let left = |rest| extend(&proxy, "a", &grant, rest).int();
    for _ in 0..10 {
        assert!((50_000..99_000).contains(&left("100000 RESET")));
    }
    assert!((150_000..198_000).contains(&left("100000")));
    assert!((150_000..198_000).contains(&left("1 reset")));
    assert!((900_000..990_000).contains(&left("9223372036854775807")));
    assert!(
        masters
            .iter()
            .all(|master| master.call("PTTL lock:a").int() <= 1_000_000)
    );
}

#[test]
fn a_lease_that_ran_out_is_not_revived() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let grant = eventually_granted(&proxy, "LOCK a 200");
    wait_for_keys(&masters, "a", 0);
    assert_eq!(extend(&proxy, "a", &grant, "60000 RESET"), 0);
    assert_eq!(unlock(&proxy, "a", &grant), 0);
    assert!(proxy.call("LOCK a 60000").grant().fence > grant.fence);
}

#[test]
fn a_malformed_command_says_what_is_wrong_and_changes_nothing() {
    let (masters, proxy) = rig(1, &[PATIENT, "max_ttl: 60000"]);
    let token = proxy.call("LOCK held 60000").grant().token;
    let (long_name, long_owner) = ("n".repeat(1025), "o".repeat(257));
    let mut client = proxy.client();
    for (command, parts) in [
        (
            "LOCK".to_owned(),
            &["name is missing", "LOCK name ttl [WAIT ms]"][..],
        ),
        ("LOCK a".to_owned(), &["ttl is missing"]),
        ("LOCK a 0".to_owned(), &["ttl", "at least 1"]),
        ("LOCK a -5".to_owned(), &["'-5'"]),
        ("LOCK a 1.5".to_owned(), &["whole number"]),
        ("LOCK a 3".to_owned(), &["no validity"]),
        ("LOCK a 60001".to_owned(), &["max_ttl", "KEEPALIVE"]),
        ("LOCK a 9223372036854775807".to_owned(), &["max_ttl"]),
        ("LOCK a 1000 WAIT".to_owned(), &["WAIT's time is missing"]),
        ("LOCK a 1000 WAIT -1".to_owned(), &["at least 0"]),
        ("LOCK a 1000 WAIT 1 wait 2".to_owned(), &["twice"]),
        ("LOCK a 1000 NX".to_owned(), &["unknown option 'NX'"]),
        (format!("LOCK {long_name} 1000"), &["1024 bytes"]),
        (format!("LOCK a 1000 OWNER {long_owner}"), &["256 bytes"]),
        ("UNLOCK held".to_owned(), &["UNLOCK name token"]),
        (format!("UNLOCK held {token} more"), &["too many"]),
        (format!("EXTEND held {token} 0"), &["at least 1"]),
        (format!("EXTEND held {token} -1"), &["at least 1"]),
        (format!("EXTEND held 1000 {token}"), &["(a token)"]),
        (format!("EXTEND held {token} 5 AGAIN"), &["[RESET]"]),
        ("LOCKSCAN x".to_owned(), &["cursor"]),
        ("LOCKSCAN 0 COUNT 0".to_owned(), &["COUNT"]),
    ] {
        let reply = client.call(&command);
        reply.assert_error("ERR", parts);
        assert!(!reply.contains(&token));
    }
    client
        .call_args(&["LOCK", "", "1000"])
        .assert_error("ERR", &["1 to 1024"]);
    assert!(!has_lock(&masters[0], "a"));
    assert_eq!(client.call(format!("UNLOCK held {token}")), 1);
}

#[test]
fn names_and_owners_are_only_text() {
    let (masters, proxy) = rig(3, &[PATIENT, "prefix: ''"]);
    let mut client = proxy.client();
    let owner = b"\r\n|'\"]] \xff\0";
    for name in [
        &b"\r\n+OK\r\n\0\xff"[..],
        b"') redis.call('FLUSHALL",
        &[b'n'; 1024],
    ] {
        let grant = client
            .call_args(&[b"LOCK", name, b"60000", b"OWNER", owner])
            .grant();
        assert_eq!(
            client
                .call_args(&[b"LOCKINFO", name])
                .field("owner")
                .bytes(),
            owner
        );
        assert_eq!(masters[0].call_args(&[b"EXISTS", name]), 1);
        assert_eq!(
            client.call_args(&[b"UNLOCK", name, grant.token.as_bytes()]),
            1
        );
    }
    client
        .call("LOCK redlock-proxy:v1:state 1000")
        .assert_error("ERR", &["redlock-proxy:"]);
}

#[test]
fn resp3_gets_the_same_grant_and_its_own_nil() {
    let (_masters, proxy) = rig(1, &[PATIENT]);
    let mut client = proxy.client();
    assert_eq!(client.call("HELLO 3").field("proto").int(), 3);
    assert!(
        client
            .call_raw("LOCK a 60000")
            .starts_with(b"*4\r\n$40\r\n")
    );
    assert_eq!(client.call_raw("LOCK a 60000"), b"_\r\n");
    assert!(client.call_raw("LOCKINFO a").starts_with(b"%7\r\n"));
}

#[test]
fn finished_locks_leave_nothing_that_grows() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let mut client = proxy.client();
    for round in 0..6 {
        let names: Vec<_> = (0..2000)
            .map(|number| format!("{round}-{number}"))
            .collect();
        let locks: Vec<_> = names
            .iter()
            .map(|name| format!("LOCK {name} 60000"))
            .collect();
        let grants = client.pipeline(&locks);
        let unlock =
            |(name, grant): (_, testbed::Value)| format!("UNLOCK {name} {}", grant.grant().token);
        let unlocks: Vec<_> = names.iter().zip(grants).map(unlock).collect();
        assert!(client.pipeline(&unlocks).iter().all(|reply| *reply == 1));
    }
    // The state, and the records of the placement, lists, waits and timeouts.
    wait_until("only the proxy's keys", || {
        masters.iter().all(|master| master.call("DBSIZE") == 5)
    });
    assert!(masters[0].call("HLEN redlock-proxy:v1:state").int() < 4096 + 10);
}

#[test]
fn an_even_number_of_masters_draws_a_warning() {
    let (_masters, proxy) = rig(4, &[]);
    proxy.wait_for_log("even");
}

#[test]
fn the_documented_acl_is_enough() {
    let page = include_str!("../../docs/servers.md");
    let line = page
        .lines()
        .find_map(|line| line.trim().strip_prefix("ACL SETUSER locker on >secret "));
    let masters = Redis::builder()
        .password("admin")
        .user("locker", "secret", line.unwrap())
        .start_many(3);
    let proxy = proxy_on(
        &masters,
        &[PATIENT, "auth: {user: locker, password: secret}"],
    );
    let other = proxy_on(
        &masters,
        &[PATIENT, "auth: {user: locker, password: secret}"],
    );

    let mut holder = proxy.client();
    let grant = holder.call("LOCK a 60000 KEEPALIVE 0").grant();
    let mut next = waiter(&other, "LOCK a 60000 WAIT 60000", 1);
    wait_for_tickets(&masters, "a", 1);
    assert_eq!(masters[0].call("DEL lock:a"), 1);
    assert!(extend(&proxy, "a", &grant, 1000).int() > 0);
    assert_eq!(proxy.call("LOCKSCAN 0")[1], ["a"]);
    assert_eq!(*proxy.call("LOCKINFO a").field("waiters"), "1");
    assert_eq!(unlock(&proxy, "a", &grant), 1);
    next.read().grant();
    assert_eq!(proxy.call("LOCKBREAK a"), 1);
    for master in &masters {
        assert_eq!(
            master.call("ACL LOG").items().len(),
            0,
            "{:?}",
            master.call("ACL LOG")
        );
    }
}
