//! `--max-memory`: each way to make the proxy keep memory ends with the largest clients closed.

use std::process::Command;

use testbed::{Client, Proxy, Redis, encode, locks, proxy, servers, wait_for, wait_until};

use crate::secured::{ready, wait_for_metric};

const MIB: usize = 1024 * 1024;
const BUDGET: usize = 32 * MIB;
const CLOSED: &str = "redlock_clients_closed_for_memory_total";
const USED: &str = "redlock_used_memory_bytes";

/// A proxy with several workers, and a bystander that holds a lock.
struct Rig {
    proxy: Proxy,
    shards: Vec<Redis>,
    master: Redis,
    holder: Client,
    token: String,
}

impl Rig {
    fn new(shards: usize) -> Self {
        Self::with_threads(shards, "2")
    }

    fn with_threads(shards: usize, threads: &str) -> Self {
        let (shards, master) = (Redis::start_many(shards), Redis::start());
        let body = "auto_eject_hosts: true\nserver_failure_limit: 1\n".to_owned()
            + &servers(&shards)
            + &locks([&master], &["timeout: 30000"]);
        let builder = proxy!().pool(body).admin();
        let proxy = ready(builder.args(["--max-memory", "32MiB", "--threads", threads]));
        let mut holder = proxy.client();
        let grant = wait_for("a lock", || {
            holder.call("LOCK held 60000 KEEPALIVE 0").try_grant()
        });
        Self {
            proxy,
            shards,
            master,
            holder,
            token: grant.token,
        }
    }

    /// Clients that each send this, for as long as they are let, and read nothing.
    fn crowd(&self, count: usize, bytes: &[u8]) -> Vec<Client> {
        let send = |_| {
            let mut client = self.proxy.client();
            let _ = client.try_send_raw(bytes);
            client
        };
        (0..count).map(send).collect()
    }

    fn metric(&self, name: &str) -> usize {
        self.proxy.metric(name, &[]).unwrap() as usize
    }

    /// At least `least` of the crowd are closed, the holder is not, and all memory comes back.
    fn assert_closes(mut self, least: usize, crowd: Vec<Client>) {
        wait_until("clients to be closed", || self.metric(CLOSED) >= least);
        wait_until("the budget to hold", || self.metric(USED) <= BUDGET);
        self.proxy.wait_for_log("--max-memory (33554432 bytes)");
        assert_eq!(self.holder.call(format!("UNLOCK held {}", self.token)), 1);
        self.shards.iter().for_each(Redis::thaw);
        drop(crowd);
        wait_for_metric(&self.proxy, USED, 0);
        assert_eq!(self.proxy.call("SET k v"), "OK");
        assert!(!self.proxy.log().contains("ejected"));
    }
}

fn set(key: &str, bytes: usize) -> Vec<u8> {
    encode(&["SET", key, &"v".repeat(bytes)])
}

#[test]
fn unread_replies() {
    let rig = Rig::new(1);
    rig.shards[0].call_args(&["SET", "k", &"v".repeat(100_000)]);
    let crowd = rig.crowd(6, &encode(&["GET", "k"]).repeat(300));
    rig.assert_closes(4, crowd);
}

#[test]
fn half_sent_requests_and_the_largest_goes_first() {
    let rig = Rig::new(1);
    let modest = set("k", 2 * MIB);
    let mut client = rig.crowd(1, &modest[..MIB]).remove(0);
    let crowd = rig.crowd(6, &set("k", 10 * MIB)[..9 * MIB]);
    wait_until("clients to be closed", || rig.metric(CLOSED) >= 3);
    client.send_raw(&modest[MIB..]);
    assert_eq!(client.read(), "OK");
    rig.assert_closes(3, crowd);
}

#[test]
fn open_transactions() {
    let rig = Rig::new(1);
    let transaction = [encode(&["MULTI"]), set("k", 1000).repeat(10_000)].concat();
    let crowd = rig.crowd(5, &transaction);
    rig.assert_closes(2, crowd);
}

#[test]
fn stalled_subscribers() {
    let rig = Rig::new(1);
    let crowd = rig.crowd(6, &encode(&["SUBSCRIBE", "c"]));
    let shard = &rig.shards[0];
    wait_until("subscribers", || shard.call("PUBSUB NUMSUB c")[1] == 6);
    let message = "m".repeat(MIB);
    (0..25).for_each(|_| drop(shard.call_args(&["PUBLISH", "c", &message])));
    rig.assert_closes(3, crowd);
}

#[test]
fn names_of_subscriptions() {
    let rig = Rig::new(1);
    let mut client = rig.proxy.client();
    let name = |n: usize| format!("{n}{}", "c".repeat(MIB));
    let subscribed =
        (0..40).take_while(|n| client.try_call_args(&["SUBSCRIBE", &name(*n)]).is_ok());
    assert!((20..32).contains(&subscribed.count()));
    rig.assert_closes(1, Vec::new());
}

#[test]
fn requests_for_a_frozen_shard_stay_counted_when_their_clients_go() {
    let rig = Rig::new(1);
    assert_eq!(rig.proxy.call("SET k v"), "OK");
    rig.shards[0].freeze();
    let request = set("k", 6 * MIB);
    for _ in 0..10 {
        drop(rig.crowd(1, &request));
    }
    wait_for_metric(&rig.proxy, "redlock_clients", 1);
    assert!(rig.metric("redlock_shard_pending_bytes") <= rig.metric(USED));
    rig.assert_closes(4, Vec::new());
}

#[test]
fn parts_of_a_reply_that_wait_for_a_frozen_shard() {
    let rig = Rig::new(2);
    let keys: Vec<String> = (0..20).map(|n| format!("{n}-key-{n}")).collect();
    for key in &keys {
        assert_eq!(
            rig.proxy.call(format!("SET {key} {}", "v".repeat(200_000))),
            "OK"
        );
    }
    assert!(rig.shards.iter().all(|shard| shard.call("DBSIZE") != 0));
    rig.shards[1].freeze();
    let crowd = rig.crowd(
        8,
        format!("MGET {}\r\n", keys.join(" ")).repeat(30).as_bytes(),
    );
    rig.assert_closes(4, crowd);
}

#[test]
fn a_request_over_half_of_the_budget_closes_its_sender_alone() {
    let rig = Rig::new(1);
    let mut client = rig.crowd(1, &set("k", 15 * MIB)).remove(0);
    assert_eq!(client.read(), "OK");
    assert_eq!(client.call("GET k").bytes().len(), 15 * MIB);
    let crowd = rig.crowd(1, &set("k", 17 * MIB));
    rig.proxy.wait_for_log("is over half of --max-memory");
    assert_eq!(client.call("STRLEN k"), 15 * MIB as i64);
    rig.assert_closes(1, crowd);
}

#[test]
fn a_reply_over_half_of_the_budget_fails_and_its_shard_stays() {
    let rig = Rig::new(1);
    rig.shards[0].call(format!("SETRANGE value {} x", 40 * MIB));
    let item = "v".repeat(MIB);
    (0..40).for_each(|_| drop(rig.shards[0].call_args(&["RPUSH", "list", &item])));
    let mut client = rig.proxy.client();
    for command in ["GET value", "LRANGE list 0 -1"] {
        client
            .call(command)
            .assert_error("ERR", &["--max-memory has no room"]);
        wait_until("a new connection", || client.call("LLEN list") == 40);
    }
    wait_for_metric(&rig.proxy, USED, 0);
    assert_eq!(rig.metric(CLOSED), 0);
    assert!(!rig.proxy.log().contains("ejected"));
}

#[test]
fn pipelines_of_lock_commands_are_counted_and_slowed_down() {
    // Two workers would reach their own limit on running commands first.
    let rig = Rig::with_threads(1, "6");
    rig.master.freeze();
    let pipeline = encode(&["LOCKINFO", "a"]).repeat(2000);
    let mut crowd = rig.crowd(12, &pipeline);
    wait_until("memory to be short", || rig.metric(USED) > BUDGET / 4 * 3);
    rig.master.thaw();
    for client in &mut crowd {
        (0..2000).for_each(|_| drop(client.read()));
    }
    assert_eq!(rig.metric(CLOSED), 0);
}

#[test]
fn the_flag_takes_sizes_and_has_a_default() {
    let shard = Redis::start();
    let budget = |args: &[&str]| {
        let proxy = proxy!().pool(servers([&shard])).admin().args(args).start();
        proxy.metric("redlock_max_memory_bytes", &[]).unwrap()
    };
    assert_eq!(budget(&["--max-memory", "2GiB"]), 2_147_483_648.0);
    assert_eq!(budget(&["--max-memory", "500mb"]), 5e8);
    assert!((1e7..1e14).contains(&budget(&[])));
    for (size, advice) in [
        ("256", "at least 16MiB"),
        ("1.5GiB", "a whole number and a unit"),
        ("MiB", "a whole number and a unit"),
        ("99999999999GiB", "a whole number and a unit"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_redlock-proxy"));
        let output = command.args(["-D", "--max-memory", size]).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(advice));
    }
}
