//! `read_from`, on real replicas behind Sentinel and in a Cluster.

mod cluster;
mod sentinel;

use testbed::{Client, Proxy, Redis, wait_until};

/// How many times the server has run this command for a client or for its master.
fn calls(server: &Redis, command: &str) -> u64 {
    let stats = server.call("INFO commandstats");
    let start = format!("cmdstat_{command}:calls=");
    let line = stats
        .text()
        .lines()
        .find_map(|line| line.strip_prefix(&start));
    line.map_or(0, |rest| rest.split(',').next().unwrap().parse().unwrap())
}

/// Reads `key` until `server` is the one that answers with `value`. No read may fail meanwhile.
#[track_caller]
fn wait_until_read_from(server: &Redis, client: &mut Client, key: &str, value: &str) {
    wait_until(&format!("a read from {server}"), || {
        let before = calls(server, "get");
        let reply = client.call(format!("GET {key}"));
        assert!(!reply.is_error(), "{reply:?}");
        reply == value && calls(server, "get") > before
    });
}

fn wait_until_in_sync(proxy: &Proxy, replica: &Redis) {
    let news = format!("replica {replica} of pool main is in sync");
    proxy.wait_for_log(&news);
}
