//! Metrics, health routes and the stats port.

use std::collections::BTreeSet;

use serde_json::Value;
use testbed::{Proxy, Redis, servers, wait_until};

use crate::builds::beside_each_release;

/// Both on the same servers, and both after some work.
fn with_both(test: impl Fn(&Proxy, &Proxy, &[Redis])) {
    beside_each_release(|old, new| {
        let (masters, shards) = (Redis::start_many(3), Redis::start_many(2));
        let [old, new] = [old, new].map(|build| {
            let proxy = build.locking(&masters, &servers(&shards));
            let grant = proxy.call("LOCK orders 60000 WAIT 50000").grant();
            assert_eq!(proxy.call("MSET a 1 b 2 c 3"), "OK");
            assert_eq!(proxy.call(format!("UNLOCK orders {}", grant.token)), 1);
            proxy
        });
        test(&old, &new, &masters);
    });
}

/// The type of each metric, and each series with its labels.
fn series(proxy: &Proxy) -> BTreeSet<String> {
    let page = proxy.http_get("/metrics").body;
    let name = |line: &str| match line {
        _ if line.starts_with("# TYPE") => Some(line.to_owned()),
        _ if line.starts_with('#') => None,
        // The label's value is the version.
        _ if line.starts_with("redlock_build_info") => Some(line.split_once('=')?.0.to_owned()),
        _ => Some(line.rsplit_once(' ')?.0.to_owned()),
    };
    page.lines().filter_map(name).collect()
}

#[test]
fn every_series_is_still_there_with_its_type_and_labels() {
    with_both(|old, new, _| {
        let (was, is) = (series(old), series(new));
        assert!(was.len() > 200, "{was:?}");
        let gone: Vec<_> = was.difference(&is).collect();
        assert!(gone.is_empty(), "{gone:#?}");
        for (name, outcome) in [
            ("redlock_locks_total", "granted"),
            ("redlock_unlocks_total", "released"),
        ] {
            let counts = [old, new].map(|proxy| proxy.metric(name, &[("outcome", outcome)]));
            assert_eq!(counts, [Some(1.0); 2], "{name}");
        }
    });
}

#[test]
fn routes_answer_alike_with_and_without_a_quorum() {
    with_both(|old, new, masters| {
        let assert_alike = |ready: u16| {
            for proxy in [old, new] {
                wait_until("/readyz", || proxy.http_get("/readyz").status == ready);
            }
            for route in ["/metrics", "/healthz", "/readyz", "/no-such-route"] {
                let [was, is] = [old, new].map(|proxy| {
                    let response = proxy.http_get(route);
                    let head = response.head.to_ascii_lowercase();
                    let kind = head.lines().find(|line| line.starts_with("content-type"));
                    (response.status, kind.map(str::to_owned))
                });
                assert_eq!(was, is, "{route}");
            }
        };
        assert_alike(200);
        masters.iter().for_each(Redis::kill);
        assert_alike(503);
    });
}

/// The path to each value, and whether it is a number.
fn fields(value: &Value, path: &str) -> Vec<(String, bool)> {
    let Value::Object(members) = value else {
        return vec![(path.to_owned(), value.is_number())];
    };
    let inner = |(key, value)| fields(value, &format!("{path}/{key}"));
    members.iter().flat_map(inner).collect()
}

#[test]
fn the_stats_port_has_the_same_fields_in_the_same_order() {
    with_both(|old, new, _| {
        let [was, is] = [old, new].map(|p| fields(&serde_json::from_str(&p.stats()).unwrap(), ""));
        assert!(was.len() > 30, "{was:?}");
        assert_eq!(was, is);
    });
}
