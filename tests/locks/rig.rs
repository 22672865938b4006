//! Masters with a proxy in front, and what the tests keep asking of them.

use std::fmt::Display;

use testbed::{Client, Grant, Proxy, Redis, Relay, Value, locks, proxy, wait_for, wait_until};

/// So long that no test on a busy machine meets it by accident.
pub const PATIENT: &str = "timeout: 20000";
/// For tests that must wait a timeout out. Nothing on a busy machine is likely to take longer.
pub const BRISK: &str = "timeout: 2000";

/// A pool's `locks`, with the masters named A, B, C and so on whatever their addresses.
pub fn named_locks(masters: &[impl Display], settings: &[&str]) -> String {
    let named = masters
        .iter()
        .zip('A'..)
        .map(|(master, name)| format!("{master} {name}"));
    locks(named, settings)
}

pub fn start(pool: impl AsRef<str>) -> Proxy {
    proxy!().pool(pool).admin().start()
}

/// A proxy for which all of these masters vote.
pub fn proxy_on(masters: &[impl Display], settings: &[&str]) -> Proxy {
    let proxy = start(named_locks(masters, settings) + "allow_commands: [LOCKBREAK]\n");
    wait_for_voters(&proxy, masters.len());
    proxy
}

pub fn rig(count: usize, settings: &[&str]) -> (Vec<Redis>, Proxy) {
    let masters = Redis::start_many(count);
    let proxy = proxy_on(&masters, settings);
    (masters, proxy)
}

/// A proxy with a relay on its way to each master.
pub fn relayed(masters: &[Redis], settings: &[&str]) -> (Vec<Relay>, Proxy) {
    let relays = Relay::to_each(masters);
    let proxy = proxy_on(&relays, settings);
    // From here on batches go by EVALSHA, which tells them from probes.
    flush_masters(&proxy);
    (relays, proxy)
}

pub fn wait_for_metric(proxy: &Proxy, name: &str, value: usize) {
    let what = format!("{name} to be {value}");
    wait_until(&what, || proxy.metric(name, &[]) == Some(value as f64));
}

pub fn wait_for_voters(proxy: &Proxy, count: usize) {
    wait_for_metric(proxy, "redlock_master_voting", count);
}

pub fn votes(proxy: &Proxy, master: &str) -> bool {
    proxy.metric("redlock_master_voting", &[("master", master)]) == Some(1.0)
}

pub fn has_lock(master: &Redis, name: &str) -> bool {
    master.call(format!("EXISTS lock:{name}")) == 1
}

pub fn wait_for_keys(masters: &[Redis], name: &str, count: usize) {
    let holding = || {
        masters
            .iter()
            .filter(|master| has_lock(master, name))
            .count()
    };
    wait_until(&format!("{count} masters to have {name}"), || {
        holding() == count
    });
}

/// Takes a lock on just these masters, by keeping the others occupied meanwhile.
pub fn lock_only_on(masters: &[Redis], chosen: &[usize], proxy: &Proxy, command: &str) -> Grant {
    let name = command.split(' ').nth(1).unwrap();
    let others = || {
        (0..masters.len())
            .filter(|index| !chosen.contains(index))
            .map(|index| &masters[index])
    };
    others().for_each(|master| assert_eq!(master.call(format!("SET lock:{name} other")), "OK"));
    let grant = proxy.call(command).grant();
    flush_masters(proxy);
    others().for_each(|master| assert_eq!(master.call(format!("DEL lock:{name}")), 1));
    grant
}

/// Returns once every voting master has run all that the proxy had for it.
pub fn flush_masters(proxy: &Proxy) {
    assert!(proxy.call("LOCKINFO nothing").is_nil());
}

/// The first reply that is not NOQUORUM.
pub fn decided(proxy: &Proxy, command: impl AsRef<str>) -> Value {
    wait_for("a quorum", || {
        Some(proxy.call(&command)).filter(|reply| !reply.is_error_with("NOQUORUM"))
    })
}

pub fn eventually_granted(proxy: &Proxy, command: &str) -> Grant {
    wait_for(command, || proxy.call(command).try_grant())
}

pub fn unlock(proxy: &Proxy, name: &str, grant: &Grant) -> Value {
    proxy.call(format!("UNLOCK {name} {}", grant.token))
}

pub fn extend(proxy: &Proxy, name: &str, grant: &Grant, rest: impl Display) -> Value {
    proxy.call(format!("EXTEND {name} {} {rest}", grant.token))
}

/// A connection on which a LOCK with WAIT is now the `place`th to wait in this proxy.
pub fn waiter(proxy: &Proxy, command: &str, place: usize) -> Client {
    let mut client = proxy.client();
    client.send(command);
    wait_for_metric(proxy, "redlock_lock_waiters", place);
    client
}

pub fn wait_for_tickets(masters: &[Redis], name: &str, count: i64) {
    let command = format!("ZCARD redlock-proxy:v1:line:lock:{name}");
    wait_until(&format!("{count} tickets"), || {
        masters.iter().all(|master| master.call(&command) == count)
    });
}

/// How often a server has run this command, scripts included.
pub fn calls(server: &Redis, command: &str) -> usize {
    let stats = server.info(&format!("cmdstat_{command}"));
    stats.map_or(0, |stats| {
        stats[6..stats.find(',').unwrap()].parse().unwrap()
    })
}

/// For tests of what the proxy does once a time has passed.
pub fn wait_for_master_clock(master: &Redis, ms: u32) {
    master.call(format!("SET timer x PX {ms}"));
    wait_until("the time to pass", || master.call("EXISTS timer") == 0);
}
