//! `redlock-proxy run --once`.

use std::fs;

use testbed::{Port, Proxy, Redis, Signal, locks, proxy, servers, wait_until};

use crate::setup::{Locking, assert_has, finish, has_ended, program, run, signal, start_job};

const ONCE: [&str; 2] = ["--once", "1h"];
/// Succeeds when it is sent SIGUSR1.
const OBEDIENT: &str = "trap 'exit 0' USR1; echo pid=$$; while :; do sleep 0.05; done";

struct Servers {
    masters: Vec<Redis>,
    shard: Redis,
}

impl Servers {
    fn start() -> Self {
        Self {
            masters: Redis::start_many(3),
            shard: Redis::start(),
        }
    }

    fn proxy(&self) -> Proxy {
        let body = servers([&self.shard]) + &locks(&self.masters, &["timeout: 5000"]);
        let proxy = proxy!().pool(body).admin().start();
        wait_until("a quorum", || proxy.http_get("/readyz").status == 200);
        proxy
    }
}

fn outcome(proxy: &Proxy, script: &str) -> (Option<i32>, String) {
    let outcome = finish(&mut run(&[proxy], &ONCE, script));
    (outcome.code, outcome.stdout + &outcome.stderr)
}

#[test]
fn only_a_success_is_recorded_and_only_for_that_time() {
    let servers = Servers::start();
    let proxy = servers.proxy();
    let (ran, skipped) = ("ran\n".to_owned(), String::new());
    assert_eq!(outcome(&proxy, "exit 7").0, Some(7));
    assert_eq!(outcome(&proxy, "kill $$").0, Some(128 + 15));
    assert_eq!(outcome(&proxy, "echo ran"), (Some(0), ran.clone()));
    assert_eq!(outcome(&proxy, "echo ran"), (Some(0), skipped));
    assert!(proxy.call("LOCKINFO job").is_nil());
    assert_eq!(proxy.call("GET done:job"), "1");
    assert!((3000..=3600).contains(&proxy.call("TTL done:job").int()));

    proxy.call("DEL done:job");
    assert_eq!(outcome(&proxy, "echo ran"), (Some(0), ran));
}

#[test]
fn it_runs_once_though_the_first_proxy_goes_in_mid_job() {
    let servers = Servers::start();
    let (mut first, second) = (servers.proxy(), servers.proxy());
    let (job, pid) = start_job(run(&[&first, &second], &ONCE, OBEDIENT));
    first.kill();
    signal(pid, Signal::SIGUSR1);
    assert_eq!(job.wait_for_exit().code(), Some(0));
    first.restart();
    wait_until("a quorum", || first.http_get("/readyz").status == 200);
    assert_eq!(outcome(&first, "echo ran"), (Some(0), String::new()));
}

#[test]
fn the_record_and_the_release_wait_for_a_proxy_that_is_down_as_the_job_ends() {
    let servers = Servers::start();
    let proxy = servers.proxy();
    for flags in [&["--ttl", "60s"][..], &["--ttl", "60s", "--once", "1h"]] {
        let relay = testbed::Relay::to(&proxy);
        let (job, pid) = start_job(run(&[&relay], flags, OBEDIENT));
        let (nobody, before) = (Port::reserve(), relay.accepted());
        relay.point_at(&nobody);
        signal(pid, Signal::SIGUSR1);
        wait_until("several tries", || relay.accepted() > before + 4);
        assert!(has_ended(pid) && !proxy.call("LOCKINFO job").is_nil());
        relay.point_at(&proxy);
        assert_eq!(job.wait_for_exit().code(), Some(0));
        assert!(proxy.call("LOCKINFO job").is_nil(), "{}", job.log());
    }
    assert_eq!(proxy.call("EXISTS done:job"), 1);
}

#[test]
fn a_record_that_cannot_be_written_or_read_is_never_passed_over() {
    let servers = Servers::start();
    let proxy = servers.proxy();
    let (job, pid) = start_job(run(&[&proxy], &ONCE, OBEDIENT));
    servers.shard.kill();
    signal(pid, Signal::SIGUSR1);
    assert_eq!(job.wait_for_exit().code(), Some(74));
    assert_has(&job.log(), &["succeeded", "could not be recorded"]);

    let folder = tempfile::tempdir().unwrap();
    let script = format!("touch '{}/ran'", folder.path().display());
    assert_eq!(outcome(&proxy, &script).0, Some(69));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    assert!(proxy.call("LOCKINFO job").is_nil());
}

#[test]
fn it_needs_a_shard_and_a_time() {
    let locking = Locking::start();
    let (code, said) = outcome(&locking.proxy, "echo ran");
    assert_eq!(code, Some(64));
    assert_has(&said, &["--once", "servers"]);
    assert!(locking.is_free());

    let zero = finish(&mut program(&["run", "job", "--once", "0s", "--", "true"]));
    assert_eq!(zero.code, Some(2));
}
