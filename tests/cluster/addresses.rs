//! How the proxy reaches the nodes.

use testbed::{Certificates, Cluster, Redis, wait_until};

use crate::{Rig, TAGS};

#[test]
fn a_node_with_no_known_address_is_not_taken_for_another() {
    let cluster = Cluster::start(3, 0);
    for node in &cluster.nodes[..2] {
        assert_eq!(
            node.call("CONFIG SET cluster-announce-hostname localhost"),
            "OK"
        );
    }
    for node in &cluster.nodes {
        assert_eq!(
            node.call("CONFIG SET cluster-preferred-endpoint-type hostname"),
            "OK"
        );
        wait_until("the names to spread", || {
            node.call("CLUSTER NODES")
                .text()
                .matches("localhost")
                .count()
                == 2
        });
    }
    let rig = Rig::on(cluster, "");
    let mut client = rig.client();
    for tag in &TAGS[..2] {
        assert_eq!(client.call(format!("SET {tag} v")), "OK");
    }
    for command in [&format!("SET {} v", TAGS[2]), "DBSIZE"] {
        client
            .call(command)
            .assert_error("ERR", &["gives no address", "not sent"]);
    }
}

#[test]
fn a_cluster_over_tls_is_served_and_its_redirections_are_followed() {
    let certificates = Certificates::generate();
    let options = Redis::builder().mutual_tls(&certificates);
    let options = options.args(["--tls-cluster", "yes", "--tls-replication", "yes"]);
    let settings = format!("server_tls: {}", certificates.outbound_block());
    let rig = Rig::on(Cluster::start_with(options, 3, 0), &settings);
    let (mut client, mut subscriber) = (rig.client(), rig.client());
    assert_eq!(client.call("MSET {a} 1 {b} 2 {c} 3"), "OK");
    assert_eq!(subscriber.call("SUBSCRIBE news")[2], 1);
    assert!(!client.call("PUBLISH news hello").is_error());
    assert_eq!(subscriber.read(), ["message", "news", "hello"]);
    subscriber = rig.client();
    subscriber.send("BLPOP {b}q 0");
    rig.cluster
        .move_slot(rig.cluster.slot_of("{b}"), rig.node(0), rig.node(1));
    assert_eq!(client.call("MGET {a} {b} {c}"), ["1", "2", "3"]);
    assert_eq!(client.call("FENCED l 1 RPUSH {b}q job"), 1);
    assert_eq!(subscriber.read(), ["{b}q", "job"]);
}
