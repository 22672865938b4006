use testbed::{Cluster, Proxy, Redis, list, proxy, wait_until};

use crate::{calls, wait_until_in_sync, wait_until_read_from};

/// A key for each of three masters, while the slots are where they began.
const KEYS: [&str; 3] = ["b", "c", "a"];

/// Each key's value is its name.
fn start(read_from: &str) -> (Cluster, Proxy) {
    let cluster = Cluster::start(3, 1);
    let proxy = proxy!(list("cluster", &cluster.nodes[..1]) + &format!("read_from: {read_from}\n"));
    assert_eq!(proxy.call("MSET b b c c a a"), "OK");
    for replica in &cluster.nodes[3..] {
        wait_until_in_sync(&proxy, replica);
    }
    (cluster, proxy)
}

#[test]
fn reads_go_to_each_slots_replica_also_when_they_are_split() {
    let (cluster, proxy) = start("replica");
    let (masters, replicas) = cluster.nodes.split_at(3);
    wait_until("the values", || proxy.call("MGET b c a") == KEYS);
    let counts = |servers: &[Redis]| {
        servers
            .iter()
            .map(|at| calls(at, "mget"))
            .collect::<Vec<_>>()
    };
    assert_eq!(counts(masters), [0, 0, 0]);
    assert!(counts(replicas).iter().all(|&count| count > 0));

    replicas[0].kill();
    proxy.call("GET b").assert_error("ERR", &["no replica"]);
    assert_eq!(proxy.call("SET b new"), "OK");
    wait_until("another slot's read", || proxy.call("GET c") == "c");
}

#[test]
fn a_key_that_has_left_a_moving_slot_is_still_found() {
    let (cluster, proxy) = start("prefer_replica");
    let (from, to, replica) = (&cluster.nodes[0], &cluster.nodes[1], &cluster.nodes[3]);
    let (mut client, slot) = (proxy.client(), cluster.slot_of("b"));
    wait_until_read_from(replica, &mut client, "b", "b");
    let id = |node: &Redis| node.call("CLUSTER MYID").text().to_owned();
    assert_eq!(
        to.call(format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from))),
        "OK"
    );
    assert_eq!(
        from.call(format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to))),
        "OK"
    );
    wait_until_read_from(from, &mut client, "b", "b");
    assert_eq!(
        from.call(format!("MIGRATE 127.0.0.1 {} b 0 60000", to.port())),
        "OK"
    );
    wait_until("the replica to lose the key", || {
        replica.call("DBSIZE") == 0
    });
    assert_eq!(client.call("GET b"), "b");

    cluster.move_slot(slot, from, to);
    wait_until_read_from(&cluster.nodes[4], &mut client, "b", "b");
}

#[test]
fn reads_follow_a_failover_with_no_error() {
    let (cluster, proxy) = start("prefer_replica");
    let (master, replica) = (&cluster.nodes[0], &cluster.nodes[3]);
    let mut client = proxy.client();
    wait_until_read_from(replica, &mut client, "b", "b");
    assert_eq!(replica.call("CLUSTER FAILOVER"), "OK");
    wait_until("the roles to change", || {
        assert_eq!(client.call("GET b"), "b");
        master.call("ROLE")[0] == "slave"
    });
    assert_eq!(client.call("SET b after"), "OK");
    wait_until_read_from(master, &mut client, "b", "after");
}
