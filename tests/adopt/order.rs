//! Adopted keys among a connection's other commands.

use testbed::Redis;

use crate::rig::*;

#[test]
fn a_release_behind_an_unknown_outcome_leaves_the_lease_to_run_out() {
    // The long pipeline fills the window, so its end is read only after the first timeouts.
    for writes in [1, 200] {
        let (masters, shard) = (Redis::start_many(1), Redis::start());
        let pool = body(&shard, &masters, &[ADOPT, PATIENT, "max_ttl: 600s"]);
        let proxy = start_pool(pool + "timeout: 300\n", 1);
        let mut client = proxy.client();
        assert_eq!(client.call("SET lock:a x NX PX 300000"), "OK");
        testbed::wait_until("the shard", || client.call("SET k v") == "OK");
        shard.freeze();
        let mut commands = vec!["SET k v"; writes];
        commands.extend(["DEL lock:a", "PEXPIRE lock:a 1", "PEXPIRE lock:a 400000"]);
        let replies = client.pipeline(&commands);
        replies[0].assert_error("ERR", &["may or may not have run"]);
        for reply in &replies[writes..writes + 2] {
            reply.assert_error("ERR the key", &["not released"]);
        }
        assert_eq!(replies[writes + 2], 1);
        // Once the client knows, it may decide for itself.
        assert_eq!(client.call("DEL lock:a"), 1);
    }
}

#[test]
fn a_lock_command_waits_for_the_calls_on_its_name() {
    let rig = Rig::new();
    let mut client = rig.proxy.client();
    let take = "SET lock:a x NX PX 60000";
    let replies = client.pipeline(&[take, "LOCKBREAK a"]);
    assert_eq!(replies[0], "OK");
    rig.wait_for_keys("lock:a", 0);
    let replies = client.pipeline(&[take, "LOCK a 60000", "DEL lock:a", "LOCK a 60000"]);
    assert_eq!(replies[0], "OK");
    assert!(replies[1].is_nil());
    assert_eq!(replies[2], 1);
    assert!(replies[3].try_grant().is_some());
}
