//! Masters that are replaced by their replicas.

use testbed::{Cluster, Redis, wait_until};

use crate::Rig;

#[test]
fn a_dead_master_is_replaced_with_no_restart_even_if_it_was_the_only_seed() {
    let options = Redis::builder().args(["--cluster-node-timeout", "3000"]);
    let rig = Rig::on(Cluster::start_with(options, 3, 1), "");
    let (mut client, mut subscriber) = (rig.client(), rig.client());
    assert_eq!(subscriber.call("SUBSCRIBE c")[2], 1);
    assert_eq!(
        client.pipeline(&["FENCED l 9 SET {b}k kept", "WAIT 1 0"])[1],
        1
    );
    rig.node(0).kill();
    assert!(subscriber.is_closed());
    wait_until("the replica to serve", || client.call("GET {b}k") == "kept");
    client
        .call("FENCED l 8 SET {b}k stale")
        .assert_error("STALE", &[]);
    assert_eq!(rig.client().call("SUBSCRIBE c")[2], 1);
}

#[test]
fn a_planned_failover_shows_no_error() {
    let rig = Rig::on(Cluster::start(3, 1), "");
    let (mut client, replica) = (rig.client(), rig.cluster.replica_of(rig.node(0)));
    let mut count = 0;
    let mut write = || {
        for reply in client.pipeline(&["INCR {b}n"; 20]) {
            count += 1;
            assert_eq!(reply, count);
        }
    };
    write();
    wait_until("the failover", || {
        // An attempt lapses after five seconds, and is refused once the node is a master.
        replica.call("CLUSTER FAILOVER");
        (0..20).for_each(|_| write());
        rig.node(0).call("ROLE")[0] == "slave"
    });
    write();
    assert_eq!(replica.call("GET {b}n"), count.to_string());
}

#[test]
fn what_waits_for_a_frozen_master_fails_once_it_is_replaced() {
    let options = Redis::builder().args(["--cluster-node-timeout", "3000"]);
    let rig = Rig::on(Cluster::start_with(options, 3, 1), "");
    let (mut client, mut blocked, mut connecting) = (rig.client(), rig.client(), rig.client());
    assert_eq!(client.pipeline(&["SET {b}k kept", "WAIT 1 0"])[1], 1);
    assert!(!connecting.call("HELLO 3").is_error());
    blocked.send("BLPOP {b}q 0");
    wait_until("the block", || {
        rig.node(0).info("blocked_clients").unwrap() == "1"
    });
    let replica = rig.cluster.replica_of(rig.node(0));
    rig.node(0).freeze();
    client.send("INCR {b}n");
    connecting.send("WATCH {b}k");
    wait_until("the failover", || replica.call("ROLE")[0] == "master");
    for waiting in [&mut client, &mut blocked] {
        let parts = ["no longer a master", "may or may not have run"];
        waiting.read().assert_error("ERR", &parts);
    }
    connecting.read().assert_error("ERR", &["was not sent"]);
    wait_until("the replica to serve", || client.call("GET {b}k") == "kept");
}

#[test]
fn a_blocked_client_goes_on_waiting_through_a_planned_failover() {
    let rig = Rig::on(Cluster::start(3, 1), "");
    let (mut client, replica) = (rig.client(), rig.cluster.replica_of(rig.node(0)));
    let has_blocked = |node: &Redis| node.info("blocked_clients").unwrap() == "1";
    client.send("BLPOP {b}q 0");
    wait_until("the block", || has_blocked(rig.node(0)));
    wait_until("the failover", || {
        replica.call("CLUSTER FAILOVER");
        assert!(client.no_reply_yet());
        replica.call("ROLE")[0] == "master"
    });
    wait_until("the block to move", || has_blocked(replica));
    assert_eq!(rig.proxy.call("RPUSH {b}q job"), 1);
    assert_eq!(client.read(), ["{b}q", "job"]);
}
