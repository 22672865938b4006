//! Which lock commands go ahead of a request that takes several steps.

use testbed::{Client, Proxy, Redis, locks, proxy, servers, wait_for, wait_until};

struct Held {
    proxy: Proxy,
    master: Redis,
    shard: Redis,
    client: Client,
    token: String,
}

impl Held {
    /// The lock `a` is held for 20 seconds.
    fn new() -> Self {
        let (master, shard) = (Redis::start(), Redis::start());
        let proxy = proxy!(servers([&shard]) + &locks([&master], &[]));
        let mut client = proxy.client();
        let token = wait_for("a lock", || client.call("LOCK a 20000").try_grant()).token;
        Self {
            proxy,
            master,
            shard,
            client,
            token,
        }
    }

    fn send(&mut self, pipeline: &str) -> usize {
        let pipeline = pipeline.replace("TOKEN", &self.token);
        let commands: Vec<&str> = pipeline.split(", ").collect();
        self.client.send_all(&commands);
        commands.len()
    }

    fn ttl(&self) -> i64 {
        self.master.call("PTTL lock:a").int()
    }
}

#[test]
fn extend_does_not_wait_for_a_frozen_shard_and_unlock_does() {
    for slow in [
        "MULTI, INCR n, EXEC",
        "WATCH k",
        "SCAN 0",
        "FENCED a 1 PFADD p x",
        "DBSIZE, GET k, MULTI, INCR n, EXEC, PING",
    ] {
        let mut held = Held::new();
        let other = held.client.call("LOCK b 20000").grant().token;
        held.shard.freeze();
        let count = held.send(&format!("{slow}, EXTEND a TOKEN 100000"));
        wait_until("the extension", || held.ttl() > 20_000);
        held.send(&format!(
            "UNLOCK a TOKEN, EXTEND a TOKEN 1000, EXTEND b {other} 100000"
        ));
        wait_until("the last extension", || {
            held.master.call("PTTL lock:b").int() > 20_000
        });
        assert!(held.proxy.call("LOCK a 1000").is_nil());
        held.shard.thaw();
        for _ in 1..count {
            assert!(!held.client.read().is_error());
        }
        assert!((100_000..120_000).contains(&held.client.read().int()));
        assert_eq!(held.client.read(), 1);
        assert_eq!(held.client.read(), 0);
        assert!(held.client.read().int() > 100_000);
    }
}

#[test]
fn unlock_goes_ahead_of_what_touches_no_data() {
    let mut held = Held::new();
    held.shard.freeze();
    held.send("TIME, PING, UNLOCK a TOKEN");
    wait_until("the release", || held.ttl() < 0);
    held.proxy.call("LOCK a 1000").grant();
    held.shard.thaw();
    assert_eq!(held.client.read().items().len(), 2);
    assert_eq!(held.client.read(), "PONG");
    assert_eq!(held.client.read(), 1);
}

#[test]
fn what_will_be_refused_or_must_wait_does_not_go_ahead() {
    for pipeline in [
        "TIME, MULTI, EXTEND a TOKEN 100000",
        "TIME, SUBSCRIBE c, EXTEND a TOKEN 100000",
        "SUBSCRIBE c, EXTEND a TOKEN 100000",
        "TIME, QUIT, EXTEND a TOKEN 100000",
        "TIME, SET k v, UNLOCK a TOKEN",
        "SET k v, TIME, UNLOCK a TOKEN",
        "SET k v, UNLOCK a TOKEN, TIME, EXTEND a TOKEN 100000",
    ] {
        let mut held = Held::new();
        held.shard.freeze();
        held.send(pipeline);
        assert!(held.client.no_reply_yet());
        assert!((0..=20_000).contains(&held.ttl()), "{pipeline}");
    }
}
