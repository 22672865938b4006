//! `/metrics`, `/healthz`, `/readyz`, and what the log says about servers.

use std::collections::BTreeSet;
use std::process::Command;

use testbed::{Port, Redis, locks, proxy, servers, wait_until};

use crate::deploy::validate;
use crate::secured::{Secured, ready, wait_for_metric};

/// The page of a proxy with a shard and a master, and so with every metric.
pub fn full_page() -> String {
    let shard = format!("servers:\n  - {}:1 \"odd\\name\"\n", Port::reserve());
    let body = shard + &locks([Port::reserve()], &[]);
    let proxy = proxy!().pool(body).admin().start();
    assert_eq!(proxy.call("PING"), "PONG");
    proxy.http_get("/metrics").body
}

#[test]
fn the_manual_lists_exactly_the_metrics_that_are_served() {
    let page = full_page();
    let helps = page.lines().filter_map(|line| line.strip_prefix("# HELP "));
    let kinds = page.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    let row = |(help, kind): (&str, &str)| {
        let (name, help) = help.split_once(' ').unwrap();
        let kind = kind.split_once(' ').unwrap().1;
        let suffix = if kind == "counter" { "_total" } else { "" };
        format!("| `{name}{suffix}` | {kind} | {help} |")
    };
    let served: BTreeSet<String> = helps.zip(kinds).map(row).collect();
    let manual = include_str!("../../docs/metrics.md").lines();
    let is_row = |line: &&str| line.starts_with("| `redlock_") || line.starts_with("| `process_");
    let listed: BTreeSet<String> = manual.filter(is_row).map(str::to_owned).collect();
    let differences: Vec<_> = served.symmetric_difference(&listed).collect();
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn promtool_reads_the_page_with_an_odd_name_in_it() {
    let page = full_page();
    assert!(page.contains(r#"shard="\"odd\\name\"""#), "{page}");
    // promtool's linter knows only the older text format, where a counter's name has its suffix.
    let mut older = page.clone();
    for line in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        if let Some(name) = line.strip_suffix(" counter") {
            older = older.replace(&format!(" {name} "), &format!(" {name}_total "));
        }
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, older).unwrap();
    let mut lint = Command::new("promtool");
    validate(
        lint.args(["check", "metrics"])
            .stdin(file.reopen().unwrap()),
    );
}

#[test]
fn lock_outcomes_latencies_and_refusals_are_counted() {
    let secured = Secured::start();
    let proxy = secured.proxy();
    let mut client = secured.client(&proxy);
    let grant = client.call("LOCK a 60000").grant();
    assert!(client.call("LOCK a 60000").is_nil());
    assert!(client.call("LOCK a 60000 WAIT 300").is_nil());
    assert!(client.call(format!("EXTEND a {} 1", grant.token)).int() > 0);
    assert_eq!(
        client.call(format!("FENCED a {} SET k v", grant.fence)),
        "OK"
    );
    client
        .call(format!("FENCED a {} SET k v", grant.fence - 1))
        .assert_error("STALE", &[]);
    assert_eq!(client.call(format!("UNLOCK a {}", grant.token)), 1);
    assert_eq!(client.call(format!("UNLOCK a {}", grant.token)), 0);

    let mut holder = secured.client(&proxy);
    holder.call("LOCK b 3000 KEEPALIVE 0").grant();
    wait_for_metric(&proxy, "redlock_lock_keepalives", 1);
    secured.masters[..2].iter().for_each(Redis::kill);
    client.call("LOCK c 5000").assert_error("NOQUORUM", &[]);
    assert!(holder.is_closed());
    wait_for_metric(&proxy, "redlock_lock_keepalives", 0);

    for (name, outcome, count) in [
        ("locks_total", "granted", 2.0),
        ("locks_total", "busy", 2.0),
        ("locks_total", "no_quorum", 1.0),
        ("extends_total", "extended", 1.0),
        ("unlocks_total", "released", 1.0),
        ("unlocks_total", "not_held", 1.0),
        ("lock_acquire_seconds_count", "", 4.0),
        ("lock_wait_seconds_count", "", 1.0),
        ("lock_renewals_lost_total", "", 1.0),
        ("stale_refusals_total", "", 1.0),
    ] {
        let labels = [("pool", "main"), ("outcome", outcome)];
        let labels = &labels[..if outcome.is_empty() { 1 } else { 2 }];
        let found = proxy.metric(&format!("redlock_{name}"), labels);
        assert_eq!(found, Some(count), "{name} {outcome}");
    }
    assert!(proxy.metric("redlock_lock_wait_seconds_sum", &[]) >= Some(0.29));
    assert!(proxy.metric("redlock_master_latency_seconds_count", &[]) > Some(0.0));
}

#[test]
fn readiness_follows_the_voting_quorum() {
    let masters: Vec<Redis> = (0..3).map(|_| Redis::stopped()).collect();
    let builder = proxy!().pool(locks(&masters, &["max_ttl: 2000"])).admin();
    let proxy = builder.args(["--threads", "2"]).start();
    let readiness = || proxy.http_get("/readyz");
    assert_eq!(readiness().status, 503);
    assert_eq!(proxy.http_get("/healthz").status, 200);

    masters.iter().for_each(Redis::restart);
    wait_until("readiness", || readiness().status == 200);
    wait_for_metric(&proxy, "redlock_master_voting", 3);
    masters[0].kill();
    wait_for_metric(&proxy, "redlock_master_up", 2);
    wait_until("readiness", || readiness().status == 200);
    masters[1].kill();
    wait_for_metric(&proxy, "redlock_lock_quorum", 0);
    assert_eq!(readiness().body, "pool \"main\" has no voting quorum\n");
    masters[1].restart();
    wait_until("readiness", || readiness().status == 200);
}

#[test]
fn readiness_can_be_asked_of_one_pool() {
    let (master, silent, port) = (Redis::start(), Port::reserve(), Port::reserve());
    let working = testbed::pool("bücher", "{listen}", &locks([&master], &["timeout: 20s"]));
    let stuck = testbed::pool("stuck", &port, &locks([&silent], &[]));
    let proxy = proxy!().config(working + &stuck).admin().start();
    let status = |query: &str| proxy.http_get(&format!("/readyz{query}")).status;
    wait_until("readiness", || status("?pool=b%C3%BCcher") == 200);
    for query in [
        "",
        "?verbose",
        "?pool=stuck",
        "?pool=b%C3%BCcher&pool=stuck",
    ] {
        assert_eq!(status(query), 503, "{query}");
    }
    for query in ["?pool=typo", "?pool=", "?pool=%ff%0a"] {
        assert_eq!(status(query), 404, "{query}");
    }
}

#[test]
fn a_pool_without_masters_is_ready_whatever_its_shards_do() {
    let proxy = ready(proxy!().pool(servers([Port::reserve()])).admin());
    assert!(proxy.call("LOCK a 1000").is_error());
    assert_eq!(proxy.http_get("/readyz").status, 200);
    assert_eq!(proxy.http_get("/other").status, 404);
}

#[test]
fn a_change_of_state_is_logged_once_and_not_once_a_request_or_worker() {
    let secured = Secured::start();
    let proxy = secured.proxy();
    let mut clients = [secured.client(&proxy), secured.client(&proxy)];
    wait_for_metric(&proxy, "redlock_master_voting", 3);
    let mut traffic = || {
        for client in &mut clients {
            client.call("GET k");
            client.call("LOCK a 1000");
        }
    };
    traffic();
    let start = proxy.log().len();
    secured.shard.kill();
    secured.masters[0].kill();
    (0..50).for_each(|_| traffic());
    secured.shard.restart();
    wait_until("the shard to be back", || {
        traffic();
        proxy.metric("redlock_shard_up", &[]) == Some(1.0)
    });
    (0..50).for_each(|_| traffic());

    let log = proxy.log().split_off(start);
    let master = format!("master {} of pool main is down", secured.masters[0]);
    for change in [
        "shard shard-0 of pool main is down",
        "shard shard-0 of pool main is up",
        &master,
    ] {
        assert_eq!(log.matches(change).count(), 1, "{change} in:\n{log}");
    }
    assert!(log.lines().count() <= 8, "{log}");
}
