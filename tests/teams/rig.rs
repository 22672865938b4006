//! What these tests share. Each user's password is its name with `-pw` after it.

use testbed::{Client, Proxy, Redis, locks, proxy, servers, wait_until};

pub const BILLING: &str = "billing: {locks: ['billing:*']";
pub const OPS: &str = "ops: {admin: true";

/// Each entry is a user's name and an unclosed map of its rights.
pub fn users(entries: &[&str]) -> String {
    let line = |entry: &&str| {
        let name = entry.split(':').next().unwrap();
        let comma = if entry.ends_with('{') { "" } else { ", " };
        format!("  {entry}{comma}passwords: [{{password: {name}-pw}}]}}\n")
    };
    format!("users:\n{}", entries.iter().map(line).collect::<String>())
}

#[track_caller]
pub fn log_in(proxy: &Proxy, user: &str) -> Client {
    let mut client = proxy.client();
    assert_eq!(client.call(format!("AUTH {user} {user}-pw")), "OK");
    client
}

/// Two shards and three masters.
pub struct Servers {
    pub shards: Vec<Redis>,
    pub masters: Vec<Redis>,
}

impl Servers {
    pub fn start() -> Self {
        Self {
            shards: Redis::start_many(2),
            masters: Redis::start_many(3),
        }
    }

    pub fn pool(&self, lock_settings: &[&str]) -> String {
        let settings = [&["timeout: 20s"], lock_settings].concat();
        servers(&self.shards) + &locks(&self.masters, &settings)
    }

    pub fn proxy(&self, more: &str) -> Proxy {
        start(self.pool(&[]) + more)
    }
}

/// With two workers, so that clients that connect in turn are on different ones.
pub fn start(pool: impl AsRef<str>) -> Proxy {
    let proxy = proxy!().pool(pool).admin().args(["--threads", "2"]).start();
    wait_until("readiness", || {
        proxy.metric("redlock_ready", &[]) == Some(1.0)
    });
    proxy
}

pub fn reload(proxy: &Proxy, pool: impl AsRef<str>) {
    let reloads = || proxy.metric("redlock_reloads_total", &[]);
    let before = reloads();
    proxy.reload_pool(pool);
    wait_until("the reload", || reloads() > before);
}

pub fn wait_for_waiters(proxy: &Proxy, count: u32) {
    let waiters = || proxy.metric("redlock_lock_waiters", &[]);
    wait_until("the waiters", || waiters() == Some(count.into()));
}

/// A script that keeps its shard busy for this long.
pub fn stall(ms: u32) -> String {
    format!(
        "local function now() local t = redis.call('TIME') return t[1] * 1e3 + t[2] / 1e3 end \
         local from = now() while now() < from + {ms} do end return 1"
    )
}
