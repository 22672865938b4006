//! `redlock-proxy check`.

use std::process::Command;

use testbed::{Cluster, Redis, list, lock_groups, pool, servers};

use crate::rig::*;

/// Whether it passed, and what it printed.
pub fn check(body: &str) -> (bool, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, pool("main", "127.0.0.1:1", body)).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_redlock-proxy"));
    let output = command
        .args(["check", "-c"])
        .arg(file.path())
        .output()
        .unwrap();
    (
        output.status.success(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

#[track_caller]
pub fn assert_row(report: &str, name: &str, parts: &[&str]) {
    let row = report
        .lines()
        .find(|row| row.contains(&format!("  {name} ")));
    assert!(
        row.is_some_and(|row| parts.iter().all(|part| row.contains(part))),
        "{report}"
    );
}

#[test]
fn new_masters_pass_and_nothing_is_written() {
    let (masters, shards) = (Redis::start_many(3), Redis::start_many(1));
    let (passed, report) = check(&(servers(&shards) + &named_locks(&masters, &[PATIENT])));
    assert!(
        passed && report.contains("3 of 3 masters may vote"),
        "{report}"
    );
    assert_row(
        &report,
        "A",
        &[&masters[0].addr(), " ms ", " master ", " none ", " yes"],
    );
    assert_row(&report, "shard-0", &[&shards[0].addr(), " ms "]);
    for server in masters.iter().chain(&shards) {
        assert_eq!(server.info("rdb_changes_since_last_save").unwrap(), "0");
    }
}

#[test]
fn it_says_why_a_master_may_not_vote_and_fails_without_a_quorum() {
    let (masters, proxy) = rig(5, &[PATIENT]);
    proxy.kill();
    masters[0].kill();
    masters[1].restart();
    let body = named_locks(&masters, &[PATIENT]);
    let (passed, report) = check(&body);
    assert!(passed, "{report}");
    assert_row(&report, "A", &[" no ", "Connection refused", "start it"]);
    assert_row(&report, "B", &[" no ", "is waiting"]);
    assert_eq!(masters[1].call("DBSIZE"), 0);

    masters[2].call("CONFIG SET maxmemory 50mb maxmemory-policy allkeys-lru");
    let (passed, report) = check(&body);
    assert!(
        !passed && report.contains("CANNOT be granted: 2 of 5"),
        "{report}"
    );
    assert_row(&report, "C", &["allkeys-lru", " no ", "noeviction"]);
}

#[test]
fn it_finds_another_placement_that_is_in_use() {
    let (masters, _proxy) = rig(3, &[PATIENT]);
    let (passed, report) = check(&lock_groups(&[("east", &masters[..])], &[PATIENT]));
    assert!(
        !passed && report.contains("another placement") && report.contains("of group east"),
        "{report}"
    );
}

#[test]
fn it_knows_single_master_mode_and_clusters() {
    let shards = [Redis::start(), Redis::stopped()];
    let (passed, report) = check(&servers(&shards));
    assert!(!passed && report.contains("1 of 2 shards"), "{report}");

    let cluster = Cluster::start(3, 0);
    let seeds = list("cluster", &cluster.masters()[..1]);
    let (passed, report) = check(&seeds);
    assert!(!passed && report.contains("locks.masters"), "{report}");
    let (passed, report) = check(&(seeds + &named_locks(&shards[..1], &[PATIENT])));
    assert!(passed, "{report}");
    cluster
        .masters()
        .iter()
        .for_each(|master| assert_row(&report, &master.addr(), &[" ms "]));
}
