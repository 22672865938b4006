//! ID and HOLDER: locks that are safe to repeat, and reentrant ones.

use testbed::{Direction, Redis, Relay, wait_until};

use crate::rig::*;

#[test]
fn a_repeat_is_granted_through_any_proxy_and_one_unlock_ends_both() {
    let (masters, one) = rig(3, &[PATIENT]);
    let other = proxy_on(&masters, &[PATIENT]);
    let first = one.call("LOCK a 60000 ID x OWNER me").grant();
    let mut rival = waiter(&other, "LOCK a 60000 WAIT 50000 ID y", 1);
    wait_for_tickets(&masters, "a", 1);
    let second = other.call("LOCK a 60000 ID x OWNER me").grant();
    let third = other.call("LOCK a 60000 WAIT 50000 ID x OWNER me").grant();
    assert!(first.token != second.token && first.fence < second.fence);
    let info = one.call("LOCKINFO a");
    assert_eq!(*info.field("fence"), third.fence.to_string());
    assert_eq!(
        ["owner", "kind", "holds"].map(|it| info.field(it).text()),
        ["me", "exclusive", "3"]
    );
    assert!(extend(&other, "a", &first, 1000).int() > 0 && rival.no_reply_yet());

    assert_eq!(unlock(&one, "a", &first), 1);
    assert!(rival.read().grant().fence > third.fence);
    assert_eq!(extend(&one, "a", &second, 1000), 0);
    assert_eq!(unlock(&other, "a", &third), 1);
    (one.call("LOCK a 60000 ID x")).assert_error("ERR", &["ID was ended"]);
    assert_eq!(*one.call("LOCKINFO a").field("holds"), "1");
}

#[test]
fn an_ended_id_is_forgotten_after_max_ttl_if_that_is_short() {
    let (masters, proxy) = rig(1, &[PATIENT, "max_ttl: 300"]);
    assert_eq!(proxy.call("UNLOCK a ID x"), 0);
    wait_for_master_clock(&masters[0], 301);
    assert!(!proxy.call("LOCK a 300 ID x").contains("ID was ended"));
}

#[test]
fn a_cancel_ends_the_holds_and_the_waits_of_its_id() {
    let (masters, one) = rig(3, &[PATIENT]);
    let other = proxy_on(&masters, &[PATIENT]);
    let mut holder = one.client();
    holder.call("LOCK a 60000 ID x KEEPALIVE 0").grant();
    let mut head = waiter(&one, "LOCK a 60000 WAIT 50000", 1);
    let mut near = waiter(&one, "LOCK a 60000 WAIT 50000 ID y", 2);
    let mut far = waiter(&other, "LOCK a 60000 WAIT 50000 ID y", 1);
    assert_eq!(one.call("UNLOCK a ID y"), 0);
    for cancelled in [&mut near, &mut far] {
        cancelled.read().assert_error("ERR", &["ID was ended"]);
    }
    assert!(head.no_reply_yet());
    assert_eq!(other.call("unlock a id x"), 1);
    head.read().grant();
    assert_eq!(other.call("UNLOCK a ID x"), 1);
    wait_until("word for the renewal", || {
        masters[0]
            .call("KEYS redlock-proxy:v1:ended:*")
            .items()
            .len()
            == 1
    });
    assert_eq!(one.metric("redlock_lock_cancels_total", &[]), Some(1.0));
}

#[test]
fn an_attempt_that_is_still_on_its_way_is_refused_after_its_cancel() {
    let masters = Redis::start_many(3);
    let (relays, slow) = relayed(&masters, &[PATIENT]);
    let quick = proxy_on(&masters, &[PATIENT]);
    relays.iter().for_each(|it| it.hold(Direction::Requests));
    let mut client = slow.client();
    client.send("LOCK a 60000 ID x");
    assert_eq!(quick.call("UNLOCK a ID x"), 0);
    flush_masters(&quick);
    relays.iter().for_each(Relay::heal);
    client.read().assert_error("ERR", &["ID was ended"]);
    quick.call("LOCK a 1000").grant();
}

#[test]
fn a_repeat_that_waits_far_back_is_granted_once_the_first_is() {
    let (masters, one) = rig(3, &[PATIENT]);
    let other = proxy_on(&masters, &[PATIENT]);
    let grant = one.call("LOCK a 60000").grant();
    let mut first = waiter(&one, "LOCK a 60000 WAIT 50000 ID x", 1);
    wait_for_tickets(&masters, "a", 1);
    let mut rival = waiter(&other, "LOCK a 60000 WAIT 50000", 1);
    let mut repeat = waiter(&other, "LOCK a 60000 WAIT 50000 ID x", 2);
    assert_eq!(unlock(&one, "a", &grant), 1);
    first.read().grant();
    let repeat = repeat.read().grant();
    assert!(rival.no_reply_yet());
    assert_eq!(unlock(&other, "a", &repeat), 1);
    rival.read().grant();
}

#[test]
fn a_holder_is_granted_again_with_its_first_fence_until_its_last_hold_ends() {
    let (masters, one) = rig(3, &[PATIENT]);
    let other = proxy_on(&masters, &[PATIENT]);
    let mut outer = one.call("LOCK a 60000 HOLDER h").grant();
    let mut rival = waiter(&one, "LOCK a 60000 WAIT 50000 HOLDER g", 1);
    for (proxy, options) in [(&other, ""), (&one, "WAIT 1"), (&one, "ID x"), (&other, "")] {
        let inner = proxy
            .call(format!("LOCK a 60000 HOLDER h {options}"))
            .grant();
        assert!(inner.fence == outer.fence && inner.token != outer.token);
        assert_eq!(unlock(proxy, "a", &outer), 1);
        assert_eq!(
            *one.call("LOCKINFO a").field("fence"),
            outer.fence.to_string()
        );
        outer = inner;
    }
    let reading = one.call("LOCK a 60000 HOLDER h SHARED").grant();
    assert_eq!(*one.call("LOCKINFO a").field("kind"), "exclusive");
    assert_eq!(
        (reading.fence, unlock(&one, "a", &outer).int()),
        (outer.fence, 1)
    );
    assert!(rival.no_reply_yet());
    assert_eq!(unlock(&one, "a", &reading), 1);
    assert!(rival.read().grant().fence > outer.fence);
}

#[test]
fn a_repeat_passes_the_line_when_a_master_of_its_bare_quorum_is_down() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    lock_only_on(&masters, &[0, 1], &proxy, "LOCK a 60000 ID x");
    let _rival = waiter(&proxy, "LOCK a 60000 WAIT 50000", 1);
    wait_for_tickets(&masters, "a", 1);
    let other = proxy_on(&masters, &[PATIENT]);
    masters[0].kill();
    eventually_granted(&other, "LOCK a 60000 ID x");
}

#[test]
fn a_heal_copies_no_fence_that_only_a_minority_inherited() {
    let (masters, proxy) = rig(3, &[PATIENT]);
    let old = proxy.call("LOCK a 60000 HOLDER h").grant();
    wait_for_keys(&masters, "a", 3);
    masters[1..].iter().for_each(|it| _ = it.call("DEL lock:a"));
    let rival = proxy.call("LOCK a 60000").grant();
    assert_eq!(unlock(&proxy, "a", &rival), 1);
    let outer = lock_only_on(&masters, &[0, 1], &proxy, "LOCK a 60000 HOLDER h");
    assert!(old.fence < rival.fence && rival.fence < outer.fence);
    assert!(extend(&proxy, "a", &outer, 1000).int() > 0);
    wait_until("the heal", || {
        masters[2]
            .call("GET lock:a")
            .contains(&format!("{}|", outer.token))
    });
    assert_eq!(
        proxy.call("LOCK a 60000 HOLDER h").grant().fence,
        outer.fence
    );
}

#[test]
fn the_masters_never_see_an_id_or_what_a_token_has_of_it() {
    let (masters, proxy) = rig(1, &[PATIENT]);
    let grant = proxy.call("LOCK a 60000 ID secret HOLDER private").grant();
    let stored = masters[0].call("GET lock:a");
    assert!(stored.contains(&grant.token[..40]));
    assert!(
        ![&grant.token[40..], "secret", "private"]
            .iter()
            .any(|it| stored.contains(it))
    );
}
