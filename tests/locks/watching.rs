//! LOCKWATCH.

use testbed::{Client, Proxy, Redis, wait_until};

use crate::rig::*;

fn watcher(proxy: &Proxy, fence: impl std::fmt::Display, place: usize) -> Client {
    let mut client = proxy.client();
    client.send(format!("LOCKWATCH a {fence} 50000"));
    wait_for_metric(proxy, "redlock_lock_watchers", place);
    client
}

fn wait_for_watch(masters: &[Redis]) {
    wait_until("the masters to know of the watch", || {
        masters.iter().all(|master| {
            master.call("EXISTS redlock-proxy:v2:watched:lock:a") == 1
                && master.call("PUBSUB NUMSUB redlock-proxy:v1:wake:watchers")[1] != 0
        })
    });
}

#[test]
fn followers_hear_of_a_grant_a_release_and_an_expiry() {
    let (masters, leader) = rig(3, &[PATIENT]);
    let proxy = proxy_on(&masters, &[PATIENT]);
    let followers = [1, 2, 3].map(|place| watcher(&proxy, 0, place));
    wait_for_watch(&masters);
    let grant = leader.call("LOCK a 60000 OWNER first").grant();
    for mut follower in followers {
        let info = follower.read();
        assert_eq!(*info.field("fence"), grant.fence.to_string());
        assert_eq!(*info.field("owner"), "first");
    }
    assert!(masters.iter().any(|master| calls(master, "publish") > 0));

    let mut follower = watcher(&proxy, grant.fence, 1);
    assert!(extend(&leader, "a", &grant, 1000).int() > 0 && follower.no_reply_yet());
    assert_eq!(unlock(&leader, "a", &grant), 1);
    assert!(follower.read().is_nil());

    let brief = leader.call("LOCK a 2000").grant();
    assert!(
        proxy
            .call(format!("LOCKWATCH a {} 50000", brief.fence))
            .is_nil()
    );
}

#[test]
fn it_answers_at_once_if_the_fence_differs_and_at_its_timeout_if_not() {
    let (_masters, proxy) = rig(1, &[PATIENT]);
    assert!(proxy.call("LOCKWATCH a 5 50000").is_nil());
    assert!(proxy.call("LOCKWATCH a 0 0").is_nil());
    let fence = proxy.call("LOCK a 60000 SHARED").grant().fence;
    for command in [
        "LOCKWATCH a 0 50000".to_owned(),
        format!("LOCKWATCH a {fence} 50"),
    ] {
        assert_eq!(*proxy.call(command).field("kind"), "shared");
    }
}

#[test]
fn a_watch_counts_as_a_waiter_and_ends_with_its_client_or_a_drain() {
    let (_masters, proxy) = rig(1, &[PATIENT, "max_waiters: 1"]);
    let gone = watcher(&proxy, 0, 1);
    (proxy.call("LOCKWATCH b 0 50000")).assert_error("ERR", &["too many waiters"]);
    drop(gone);
    wait_for_metric(&proxy, "redlock_lock_watchers", 0);
    let mut follower = watcher(&proxy, 0, 1);
    assert!(proxy.terminate().success());
    follower.read().assert_error("ERR", &["shutting down"]);
}

#[test]
fn it_polls_masters_that_forbid_notices() {
    let (masters, proxy) = rig(1, &[PATIENT]);
    masters[0].call("ACL SETUSER default -publish -subscribe");
    let mut follower = watcher(&proxy, 0, 1);
    let grant = proxy.call("LOCK a 60000").grant();
    assert_eq!(*follower.read().field("fence"), grant.fence.to_string());
}
