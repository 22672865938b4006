//! Client-side caching on a Cluster.

use crate::Rig;
use crate::tracking_script::{assert_same_as_redis, assert_told_to_flush, tracking};

#[test]
fn it_is_as_on_a_plain_server() {
    let rig = Rig::new();
    assert_same_as_redis(|| rig.client());
}

#[test]
fn a_slot_that_moves_flushes_the_cache_and_is_tracked_on_its_new_node() {
    let rig = Rig::new();
    let mut client = tracking(rig.client(), "");
    assert!(client.call("GET {b}missing").is_nil());
    rig.cluster
        .move_slot(rig.cluster.slot_of("{b}"), rig.node(0), rig.node(1));
    assert_told_to_flush(&mut client);
    client.send("GET {b}missing");
    while !client.read().is_nil() {}
    assert_eq!(rig.proxy.call("SET {b}missing 1"), "OK");
    while client.read()[1] != ["{b}missing"] {}
}
