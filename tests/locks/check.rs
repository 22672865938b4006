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
        String::from_utf8([output.stderr, output.stdout].concat()).unwrap(),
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

#[track_caller]
fn assert_verdict(body: &str, should_pass: bool, parts: &[&str]) {
    let (passed, report) = check(body);
    assert!(
        passed == should_pass && parts.iter().all(|part| report.contains(part)),
        "{report}"
    );
}

#[test]
fn it_fails_with_the_guard_off_unless_there_is_one_master() {
    let masters = Redis::start_many(3);
    let body = |masters| named_locks(masters, &[PATIENT, "restart_guard: off"]);
    let parts = ["NOT SAFELY: 3 of 3", "locks.restart_guard to auto"];
    assert_verdict(&body(&masters), false, &parts);
    assert_verdict(&body(&masters[..1]), true, &["can give two holders"]);
}

#[test]
fn it_fails_when_a_server_that_votes_can_evict() {
    let all = Redis::start_many(4);
    all[0].call("CONFIG SET maxmemory 50mb maxmemory-policy volatile-lru");
    for body in [
        servers(&all) + &format!("locks: {{{PATIENT}}}\n"),
        named_locks(&all[..1], &[PATIENT]),
        named_locks(&all[..3], &[PATIENT, "allow_eviction: true"]),
    ] {
        let parts = ["NOT SAFELY", "evict a held lock", "noeviction"];
        assert_verdict(&body, false, &parts);
    }
    // Without a vote, or with data alone, it endangers no lock.
    assert_verdict(&named_locks(&all[..3], &[PATIENT]), true, &["2 of 3"]);
    let body = servers(&all[..1]) + &named_locks(&all[1..], &[PATIENT]);
    assert_verdict(&body, true, &["3 of 3"]);
}

#[test]
fn a_shard_that_is_down_fails_it_only_if_it_holds_locks() {
    let (shards, masters) = ([Redis::stopped()], Redis::start_many(3));
    assert_verdict(&servers(&shards), false, &["CANNOT", "start it"]);
    let body = servers(&shards) + &named_locks(&masters, &[PATIENT]);
    assert_verdict(&body, true, &["Shard shard-0 is DOWN"]);
}

#[test]
fn it_prints_the_files_warnings() {
    let masters = Redis::start_many(2);
    let body = named_locks(&masters, &[PATIENT]) + "deny_commands: [FLUSHAL]\n";
    assert_verdict(&body, true, &["warning: ", "even number", "spelling"]);
}
