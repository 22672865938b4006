//! Where keys are placed, and what FENCED stores beside them.

use std::collections::HashSet;

use testbed::{Cluster, Proxy, Redis, list, servers};

use crate::builds::{beside_each_release, in_both_directions};

const HASHES: &str =
    "one_at_a_time md5 crc16 crc32 crc32a fnv1_64 fnv1a_64 fnv1_32 fnv1a_32 hsieh murmur jenkins";

fn for_each_key(command: impl Fn(&str) -> String) -> Vec<String> {
    let keys = (0..100).flat_map(|n| [format!("key:{n}"), format!("é{{tag{n}}}:x")]);
    keys.map(|key| command(&key)).collect()
}

#[test]
fn every_key_is_found_where_the_release_put_it() {
    beside_each_release(|old, new| {
        let shards = Redis::start_many(3);
        let [a, b, c] = [0, 1, 2].map(|n| shards[n].addr());
        let lines = [format!("{a}:1 a"), format!("{b}:3"), format!("redis://{c}")];
        let schemes = HASHES.split(' ').flat_map(|hash| {
            ["ketama\nhash_tag: '{}'", "modula"]
                .map(|rest| format!("hash: {hash}\ndistribution: {rest}\n"))
        });
        for (round, scheme) in schemes.chain([String::new()]).enumerate() {
            let pool = list("servers", &lines) + &scheme;
            let (p, q) = (old.serve(&pool), new.serve(&pool));
            let written = (p.client()).pipeline(&for_each_key(|key| format!("SET {key} {round}")));
            assert!(written.iter().all(|reply| *reply == "OK"));
            let read = (q.client()).pipeline(&for_each_key(|key| format!("GETDEL {key}")));
            assert!(read.iter().all(|got| *got == round.to_string()), "{scheme}");
        }
    });
}

#[test]
fn a_scan_goes_on_through_the_other() {
    in_both_directions(|first, second| {
        let shards = Redis::start_many(3);
        let proxies = [first, second].map(|build| build.serve(servers(&shards)));
        let writes = for_each_key(|key| format!("SET {key} 1"));
        proxies[0].client().pipeline(&writes);
        let (mut cursor, mut keys) = ("0".to_owned(), HashSet::new());
        for proxy in proxies.iter().cycle() {
            let page = proxy.call(format!("SCAN {cursor} COUNT 20"));
            keys.extend(page[1].texts().into_iter().map(str::to_owned));
            cursor = page[0].text().to_owned();
            if cursor == "0" {
                break;
            }
        }
        assert_eq!(keys.len(), writes.len());
    });
}

fn assert_marks_cross(p: &Proxy, q: &Proxy) {
    let fenced = |proxy: &Proxy, fence: u64, command: String| {
        proxy.call(format!(
            "FENCED orders {} {command}",
            1_700_000_000_000_000 + fence
        ))
    };
    for key in ["a", "b", "c", "d", "e", "f"] {
        assert_eq!(fenced(p, 20, format!("SET {key} first")), "OK");
        fenced(q, 19, format!("SET {key} late")).assert_error("STALE", &[]);
        // A script takes another way to the shard than the common commands do.
        let script = format!("EVAL return(redis.call('del',KEYS[1])) 1 {key}");
        fenced(q, 19, script).assert_error("STALE", &[]);
        assert_eq!(fenced(q, 20, format!("GET {key}")), "first");
    }
    assert_eq!(fenced(q, 21, "GET a".into()), "first");
    fenced(p, 20, "SET a late".into()).assert_error("STALE", &[]);
    assert_eq!(q.call("FENCED another 1 SET a other"), "OK");
}

#[test]
fn a_fence_that_one_has_seen_shuts_out_lower_ones_at_the_other() {
    in_both_directions(|first, second| {
        let shards = Redis::start_many(2);
        for more in ["", "db: 3\nlocks: {prefix: 'app:'}\n"] {
            let pool = servers(&shards) + more;
            assert_marks_cross(&first.serve(&pool), &second.serve(&pool));
        }
    });
}

#[test]
fn and_so_it_does_in_a_cluster() {
    in_both_directions(|first, second| {
        let cluster = Cluster::start(3, 0);
        let pool = list("cluster", cluster.masters());
        assert_marks_cross(&first.serve(&pool), &second.serve(&pool));
    });
}

#[test]
fn a_fence_namespace_can_be_turned_on_beside_the_release() {
    beside_each_release(|old, new| {
        let shards = Redis::start_many(2);
        let old = old.serve(servers(&shards));
        let new = new.serve(servers(&shards) + "locks: {fence_namespace: a}");
        for (p, q) in [(&old, &new), (&new, &old)] {
            assert_marks_cross(p, q);
            shards.iter().for_each(|shard| drop(shard.call("FLUSHALL")));
        }
    });
}
