//! Masters and a shard behind a proxy that adopts `lock:*`.

use std::fmt::Display;

use testbed::{Client, Proxy, Redis, Value, locks, proxy, servers, wait_until};

pub const ADOPT: &str =
    "adopt: [{pattern: 'lock:*', strip: 'lock:'}, {pattern: 'mutex:*', default_ttl: 30s}]";
/// So long that no test on a busy machine meets it by accident.
pub const PATIENT: &str = "timeout: 20000";

pub const RELEASE: &str =
    "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0";
pub const TAKE_OR_EXTEND: &str = "local holder = redis.call('get', KEYS[1]) \
    if holder and holder ~= ARGV[1] then return 0 end \
    redis.call('set', KEYS[1], ARGV[1], 'px', ARGV[2]) return 1";

pub struct Rig {
    pub masters: Vec<Redis>,
    pub shard: Redis,
    pub proxy: Proxy,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(3, &[ADOPT, PATIENT])
    }

    pub fn with(masters: usize, settings: &[&str]) -> Self {
        let (masters, shard) = (Redis::start_many(masters), Redis::start());
        let proxy = start(&shard, &masters, settings);
        Self {
            masters,
            shard,
            proxy,
        }
    }

    pub fn wait_for_keys(&self, key: &str, count: usize) {
        wait_for_keys(&self.masters, key, count);
    }

    pub fn refusals(&self) -> f64 {
        (self.proxy.metric("redlock_adopted_refusals_total", &[])).unwrap()
    }
}

/// The masters are named A, B, C and so on, whatever their addresses.
pub fn body(shard: &Redis, masters: &[impl Display], settings: &[&str]) -> String {
    let named = (masters.iter().zip('A'..)).map(|(master, name)| format!("{master} {name}"));
    servers([shard]) + &locks(named, settings) + "allow_commands: [LOCKBREAK]\n"
}

pub fn start(shard: &Redis, masters: &[impl Display], settings: &[&str]) -> Proxy {
    start_pool(body(shard, masters, settings), masters.len())
}

pub fn start_pool(body: String, voters: usize) -> Proxy {
    let proxy = proxy!().pool(body).args(["--threads", "1"]).admin().start();
    wait_for_voters(&proxy, voters);
    proxy
}

/// Tells whether the reload was applied.
pub fn reload(proxy: &Proxy, body: String) -> bool {
    let counts = || {
        ["redlock_reloads_total", "redlock_reload_failures_total"].map(|it| proxy.metric(it, &[]))
    };
    let before = counts();
    proxy.reload_pool(body);
    wait_until("the reload", || counts() != before);
    counts()[0] != before[0]
}

/// Tells whether the proxy has closed the client with this id.
pub fn is_closed(admin: &mut Client, id: i64) -> bool {
    let list = admin.call("CLIENT LIST");
    let start = format!("id={id} ");
    !list.text().lines().any(|line| line.starts_with(&start))
}

pub fn wait_for_voters(proxy: &Proxy, count: usize) {
    wait_until(&format!("{count} voters"), || {
        proxy.metric("redlock_master_voting", &[]) == Some(count as f64)
    });
}

pub fn wait_for_keys(masters: &[Redis], key: &str, count: usize) {
    let has_it = |master: &&Redis| master.is_running() && master.call(format!("EXISTS {key}")) == 1;
    wait_until(&format!("{count} masters to have {key}"), || {
        masters.iter().filter(has_it).count() == count
    });
}

/// `rest` is the number of keys, the keys and the arguments, between spaces.
pub fn script_args<'a>(script: &'a str, rest: &'a str) -> Vec<&'a str> {
    ["EVAL", script]
        .into_iter()
        .chain(rest.split(' '))
        .collect()
}

pub fn eval(client: &mut Client, script: &str, rest: &str) -> Value {
    client.call_args(&script_args(script, rest))
}
