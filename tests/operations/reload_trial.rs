//! A reload tries changed addresses and credentials first.

use std::fmt::Display;
use std::fs;

use testbed::{Port, Proxy, Redis, Relay, Signal, locks, proxy, servers, wait_until};

use crate::secured::{ready, wait_for_metric};

fn named(addresses: &[&dyn Display]) -> String {
    let masters = addresses
        .iter()
        .zip('A'..)
        .map(|(it, name)| format!("{it} {name}"));
    locks(masters, &["timeout: 20s"])
}

fn serving(body: String, voters: u32) -> Proxy {
    let proxy = ready(proxy!().pool(body).admin());
    wait_for_metric(&proxy, "redlock_master_voting", voters);
    proxy
}

#[test]
fn a_wrong_password_is_refused_and_the_working_connections_stay() {
    let masters = Redis::builder().password("old-s3cret").start_many(3);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "old-s3cret").unwrap();
    let auth = format!("auth: {{password_file: {}}}", file.path().display());
    let proxy = serving(locks(&masters, &["timeout: 20s", &auth]), 3);
    let opened = || proxy.metric("redlock_master_connections_opened_total", &[]);
    let before = opened();
    // From here on only the connections that are open work.
    for master in &masters {
        assert_eq!(master.call("CONFIG SET requirepass new-s3cret"), "OK");
    }

    fs::write(&file, "typo-s3cret").unwrap();
    proxy.signal(Signal::SIGHUP);
    proxy.wait_for_log("would lose its quorum: 0 of 3 masters could vote, 2 needed");
    assert!(proxy.log().contains("WRONGPASS") && !proxy.log().contains("s3cret"));
    assert_eq!(proxy.metric("redlock_last_reload_failed", &[]), Some(1.0));
    proxy.call("LOCK a 60000").grant();
    assert_eq!(opened(), before);

    fs::write(&file, "new-s3cret").unwrap();
    proxy.signal(Signal::SIGHUP);
    proxy.wait_for_log("reloaded");
    proxy.call("LOCK b 60000 WAIT 50000").grant();
}

#[test]
fn addresses_may_change_while_a_quorum_is_left() {
    let (masters, nowhere) = (Redis::start_many(5), [Port::reserve(), Port::reserve()]);
    let [a, b, c, empty, also_empty] = &masters[..] else {
        unreachable!()
    };
    let proxy = serving(named(&[a, b, c]), 3);
    let refused: [&[&dyn Display]; 3] = [
        &[a, &nowhere[0], &nowhere[1]],
        &[a, empty, also_empty],
        &[a, b, &nowhere[0], &nowhere[1]],
    ];
    for (addresses, count) in refused.into_iter().zip(1..) {
        proxy.reload_pool(named(addresses));
        proxy.wait_for_log_count("would lose its quorum", count);
        proxy.call(format!("LOCK n{count} 60000")).grant();
    }
    proxy.reload_pool(named(&[a, b, &nowhere[0]]));
    proxy.wait_for_log("reloaded");
    proxy.call("LOCK last 60000").grant();
}

#[test]
fn with_no_quorum_to_lose_any_file_is_taken() {
    let (master, nowhere) = (Redis::start(), [(); 3].map(|()| Port::reserve()));
    let proxy = proxy!(named(&[&master, &nowhere[0], &nowhere[1]]));
    proxy.wait_for_log("started");
    proxy.reload_pool(named(&[&master, &nowhere[0], &nowhere[2]]));
    proxy.wait_for_log("reloaded");
}

#[test]
fn shards_are_tried_once_they_hold_locks() {
    let (shard, nowhere) = (Redis::start(), Port::reserve());
    let with = |address: &dyn Display| servers([address]) + "locks: {timeout: 20s}\n";
    let proxy = proxy!(with(&shard));
    proxy.wait_for_log("started");
    for (address, count) in [&nowhere as &dyn Display, &shard].into_iter().zip(1..) {
        proxy.reload_pool(with(address));
        proxy.wait_for_log_count("reloaded", count);
    }
    proxy.call("LOCK a 60000").grant();
    proxy.reload_pool(with(&nowhere));
    proxy.wait_for_log("would lose its quorum");
    assert_eq!(proxy.call("SET k v"), "OK");
}

#[test]
fn new_clients_are_served_while_silent_addresses_are_tried() {
    let (masters, silent) = (Redis::start_many(3), Redis::start_many(2));
    let relays = Relay::to_each(&silent);
    silent.iter().for_each(Redis::freeze);
    let proxy = serving(named(&[&masters[0], &masters[1], &masters[2]]), 3);
    proxy.reload_pool(named(&[&masters[0], &relays[0], &relays[1]]));
    wait_until("the trial", || relays[0].accepted() > 0);
    proxy.call("LOCK a 60000").grant();
    assert!(!proxy.log().contains("reload failed"));
    proxy.wait_for_log("would lose its quorum");
}
