//! Shards, and their single-master locks, behind Sentinel.

use testbed::{Redis, Sentinels, list, wait_until};

use crate::check::{assert_row, check};
use crate::rig::*;

struct Watched {
    master: Redis,
    replica: Redis,
    other: Redis,
    sentinels: Sentinels,
}

impl Watched {
    fn start() -> Self {
        let (master, replica, other) = (Redis::start(), Redis::start(), Redis::start());
        replica.replicate(&master);
        let sentinels = Sentinels::start(3, &[("shard-0", &master), ("shard-1", &other)]);
        Self {
            master,
            replica,
            other,
            sentinels,
        }
    }

    fn pool(&self) -> String {
        list("sentinels", &self.sentinels.nodes) + &list("servers", ["shard-0", "shard-1"])
    }

    /// Writes keys through the proxy, and returns one that reached the replica.
    fn replicated_key(&self, proxy: &testbed::Proxy) -> String {
        (0..20).for_each(|number| assert_eq!(proxy.call(format!("SET key-{number} before")), "OK"));
        let key = self.master.call("RANDOMKEY").text().to_owned();
        wait_until("the replica", || {
            self.replica.call(format!("GET {key}")) == "before"
        });
        key
    }
}

#[test]
fn a_shard_follows_a_failover_while_its_old_master_still_takes_writes() {
    let watched = Watched::start();
    let proxy = start(watched.pool());
    let key = watched.replicated_key(&proxy);
    let by_address = start(testbed::servers([&watched.master, &watched.other]));
    assert_eq!(
        by_address.call(format!("GET {key}")),
        "before",
        "placement is by name"
    );

    watched.sentinels.nodes[2].freeze();
    watched.sentinels.fail_over("shard-0");
    proxy.wait_for_log("Sentinel moved master shard-0");
    wait_until("a write", || proxy.call(format!("SET {key} after")) == "OK");
    assert_eq!(watched.replica.call(format!("GET {key}")), "after");
    assert_eq!(proxy.metric("redlock_shard_up", &[]), Some(2.0));
}

#[test]
fn data_and_locks_recover_when_a_master_dies() {
    let watched = Watched::start();
    let proxy = start(watched.pool());
    let key = watched.replicated_key(&proxy);
    decided(&proxy, "LOCK first 60000").grant();
    watched.master.kill();
    wait_until("the new master", || {
        proxy.call(format!("GET {key}")) == "before"
    });
    (0..20).for_each(|number| drop(decided(&proxy, format!("LOCK {number} 60000")).grant()));
    assert!(!watched.replica.call("KEYS lock:?").items().is_empty());

    let (passed, report) = check(&(watched.pool() + &format!("locks: {{{PATIENT}}}\n")));
    assert!(passed, "{report}");
    assert_row(&report, "shard-0", &[" master ", " yes"]);
}

#[test]
fn a_server_that_is_not_a_master_is_not_used() {
    let (named, real) = (Redis::start(), Redis::start());
    let sentinels = Sentinels::start(1, &[("shard-0", &named)]);
    named.replicate(&real);
    let proxy = start(list("sentinels", &sentinels.nodes) + &list("servers", ["shard-0"]));
    proxy
        .call("GET key")
        .assert_error("ERR", &["is not a master", "shard-0"]);

    let lost = start(list("sentinels", &sentinels.nodes) + &list("servers", ["misspelt"]));
    lost.call("GET key")
        .assert_error("ERR No Sentinel names a master", &["No such master"]);
}
