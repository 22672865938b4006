use testbed::{Direction, Proxy, Redis, Relay, Sentinels, list, proxy, wait_until};

use crate::{calls, wait_until_in_sync, wait_until_read_from};

struct Rig {
    proxy: Proxy,
    sentinels: Sentinels,
    master: Redis,
    replicas: Vec<Redis>,
}

impl Rig {
    /// Every server has the key `k`, with the value `v`.
    fn new(read_from: &str, replicas: usize) -> Self {
        let (master, replicas) = (Redis::start(), Redis::start_many(replicas));
        assert_eq!(master.call("SET k v"), "OK");
        replicas
            .iter()
            .for_each(|replica| replica.replicate(&master));
        let sentinels = Sentinels::start(1, &[("a", &master)]);
        // A busy machine must not start a failover.
        assert_eq!(
            sentinels.nodes[0].call("SENTINEL SET a down-after-milliseconds 60000"),
            "OK"
        );
        let proxy = proxy!(pool(&sentinels, read_from));
        if read_from != "master" {
            (replicas.iter()).for_each(|replica| wait_until_in_sync(&proxy, replica));
        }
        Self {
            proxy,
            sentinels,
            master,
            replicas,
        }
    }
}

fn pool(sentinels: &Sentinels, read_from: &str) -> String {
    list("sentinels", &sentinels.nodes)
        + &format!("servers: [a]\nread_from: {read_from}\nlocks: {{timeout: 20s}}\n")
}

#[test]
fn by_default_no_read_goes_to_a_replica() {
    let rig = Rig::new("master", 1);
    assert_eq!(rig.proxy.call("GET k"), "v");
    assert_eq!(
        (calls(&rig.master, "get"), calls(&rig.replicas[0], "get")),
        (1, 0)
    );
}

#[test]
fn clients_are_spread_over_the_replicas_in_any_protocol_and_database() {
    let rig = Rig::new("prefer_replica", 2);
    for (replica, hello) in rig.replicas.iter().zip(["HELLO 2", "HELLO 3"]) {
        wait_until("a client of this replica", || {
            let (mut client, before) = (rig.proxy.client(), calls(replica, "get"));
            client.pipeline(&[hello, "SELECT 1"]);
            assert!(client.call("GET k").is_nil());
            calls(replica, "get") > before
        });
    }
}

#[test]
fn only_plain_reads_leave_the_master() {
    // With no replica at all, whatever is not refused went to the master.
    let rig = Rig::new("replica", 0);
    let mut client = rig.proxy.client();
    for read in [
        "GET k",
        "MGET k j",
        "EXISTS k",
        "TTL k",
        "HGETALL h",
        "ZRANGE z 0 -1",
    ] {
        client
            .call(read)
            .assert_error("ERR", &["no replica of shard a"]);
    }
    let grant = client.call("LOCK orders 60000 WAIT 50000").grant();
    let fenced = |command| format!("FENCED orders {} {command}", grant.fence);
    for command in [
        &fenced("GET k"),
        &fenced("GETRANGE k 0 1"),
        "LOCKINFO orders",
        "SET j 1",
        "GETEX k",
        "TOUCH k",
        "OBJECT IDLETIME k",
        "HSCAN h 0",
        "SCAN 0",
        "DBSIZE",
        "EVAL_RO return(redis.call('get',KEYS[1])) 1 k",
        "XREAD BLOCK 1 STREAMS s 0",
    ] {
        let reply = client.call(command);
        assert!(!reply.is_error(), "{command}: {reply:?}");
    }
    let watched = ["WATCH k", "GET k", "MULTI", "GET k", "EXEC", "GET k"];
    let replies = client.pipeline(&watched);
    assert!(replies[1] == "v" && replies[4] == ["v"] && replies[5].is_error());
    let replies = client.pipeline(&["WATCH k", "UNWATCH", "GET k"]);
    assert!(replies[2].is_error());
    let tracking = [
        "HELLO 3",
        "CLIENT TRACKING ON",
        "GET k",
        "CLIENT TRACKING OFF",
        "GET k",
    ];
    let replies = client.pipeline(&tracking);
    assert!(replies[2] == "v" && replies[4].is_error(), "{replies:?}");
}

#[test]
fn a_write_does_not_overtake_an_earlier_read() {
    let rig = Rig::new("prefer_replica", 1);
    let mut client = rig.proxy.client();
    for write in ["SET k later", "FENCED orders 1 SET k later"] {
        assert_eq!(client.call("SET k v"), "OK");
        wait_until_read_from(&rig.replicas[0], &mut client, "k", "v");
        // The read waits for the replica, and then goes to the master.
        rig.replicas[0].freeze();
        assert_eq!(client.pipeline(&["GET k", write]), ["v", "OK"]);
        rig.replicas[0].thaw();
    }
}

#[test]
fn a_dead_or_frozen_replica_costs_no_read() {
    let rig = Rig::new("prefer_replica", 1);
    let (replica, mut client) = (&rig.replicas[0], rig.proxy.client());
    let faults: [fn(&Redis); 2] = [Redis::freeze, Redis::kill];
    for fault in faults {
        wait_until_read_from(replica, &mut client, "k", "v");
        fault(replica);
        let replies = client.pipeline(&["GET k"; 20]);
        assert!(replies.iter().all(|reply| *reply == "v"), "{replies:?}");
        replica.restart();
        replica.replicate(&rig.master);
    }
    wait_until_read_from(replica, &mut client, "k", "v");
}

#[test]
fn a_replica_that_falls_behind_is_left_out_until_it_catches_up() {
    let rig = Rig::new("prefer_replica", 1);
    let (replica, mut client) = (&rig.replicas[0], rig.proxy.client());
    wait_until_read_from(replica, &mut client, "k", "v");
    // Its link stays up, but the master's writes wait in a relay.
    let relay = Relay::to(&rig.master);
    rig.sentinels.nodes[0].freeze();
    assert_eq!(
        replica.call(format!("REPLICAOF 127.0.0.1 {}", relay.port())),
        "OK"
    );
    assert_eq!(client.call("SET k through-the-relay"), "OK");
    wait_until_read_from(replica, &mut client, "k", "through-the-relay");
    relay.hold(Direction::Replies);
    assert_eq!(client.call("SET k new"), "OK");
    wait_until_read_from(&rig.master, &mut client, "k", "new");
    assert_eq!(replica.info("master_link_status").unwrap(), "up");
    relay.heal();
    wait_until_read_from(replica, &mut client, "k", "new");
}

#[test]
fn a_replica_of_another_master_is_left_out() {
    let rig = Rig::new("replica", 1);
    let stranger = Redis::start();
    rig.sentinels.nodes[0].freeze();
    rig.replicas[0].replicate(&stranger);
    rig.proxy
        .wait_for_log("takes no reads: it follows another master");
    wait_until("a refusal", || rig.proxy.call("GET k").is_error());
}

#[test]
fn the_replicas_of_a_silent_master_are_left_out() {
    let rig = Rig::new("replica", 1);
    rig.master.freeze();
    wait_until("a refusal", || rig.proxy.call("GET k").is_error());
    rig.proxy.wait_for_log("its master cannot be asked");
    rig.master.thaw();
    wait_until("a read", || rig.proxy.call("GET k") == "v");
}

#[test]
fn a_new_proxys_first_read_waits_for_its_first_look() {
    let rig = Rig::new("master", 1);
    // A busy machine can make one look fail.
    wait_until("a first read that succeeds", || {
        rig.master.freeze();
        let proxy = proxy!(pool(&rig.sentinels, "replica"));
        let mut client = proxy.client();
        client.send("GET k");
        assert_eq!(proxy.call("PING"), "PONG");
        rig.master.thaw();
        client.read() == "v"
    });
}

#[test]
fn reads_follow_a_failover() {
    let rig = Rig::new("prefer_replica", 1);
    let mut client = rig.proxy.client();
    rig.sentinels.fail_over("a");
    wait_until("a write to the new master", || {
        client.call("SET k after");
        rig.replicas[0].call("GETRANGE k 0 -1") == "after"
    });
    rig.master.replicate(&rig.replicas[0]);
    wait_until_read_from(&rig.master, &mut client, "k", "after");
}

#[test]
fn a_reload_turns_it_on_and_off_for_clients_that_stay() {
    let rig = Rig::new("master", 1);
    let mut client = rig.proxy.client();
    for (read_from, server) in [
        ("prefer_replica", &rig.replicas[0]),
        ("master", &rig.master),
    ] {
        rig.proxy.reload_pool(pool(&rig.sentinels, read_from));
        wait_until_read_from(server, &mut client, "k", "v");
    }
}
