//! Slots that move while clients work.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use testbed::{Client, Cluster, Redis, Value, wait_until};

use crate::{Rig, TAGS};

const KEYS: i64 = 30;

/// Leaves the slot of `TAGS[0]` half moved from node 0 to node 1: only `moved` has gone.
fn begin_move(rig: &Rig, moved: &str) -> u16 {
    let slot = rig.cluster.slot_of(TAGS[0]);
    let id = |index| rig.node(index).call("CLUSTER MYID").text().to_owned();
    assert_eq!(
        rig.node(1)
            .call(format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(0))),
        "OK"
    );
    assert_eq!(
        rig.node(0)
            .call(format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(1))),
        "OK"
    );
    let migrate = format!("MIGRATE 127.0.0.1 {} {moved} 0 60000", rig.node(1).port());
    assert_eq!(rig.node(0).call(migrate), "OK");
    slot
}

/// Counts on each key through every kind of command, and checks each reply against the count.
fn count_round(client: &mut Client, prefix: &str, count: i64) {
    let mut commands = Vec::new();
    for key in (0..KEYS).map(|n| format!("{prefix}{n}")) {
        commands.extend([
            format!("INCR {key}"),
            format!("EVAL return(redis.call('incr',KEYS[1])) 1 {key}"),
            format!("MGET {key} {prefix}0"),
            format!("INCR {key}"),
            format!("FENCED l 1 INCR {key}"),
        ]);
    }
    for replies in client.pipeline(&commands).chunks(5) {
        let expected = [1, 2, 3, 4].map(|step| Value::Int(count + step));
        assert_eq!([0, 1, 3, 4].map(|index| replies[index].clone()), expected);
        assert_eq!(replies[2][0], (count + 2).to_string());
    }
    let multi = client.pipeline(&["MULTI", &format!("INCRBY {prefix}t 4"), "EXEC"]);
    assert_eq!(multi[2], [count + 4]);
}

#[test]
fn a_live_resharding_shows_no_error_loses_no_write_and_reorders_nothing() {
    let rig = Rig::on(Cluster::start(3, 1), "");
    let (stop, rounds) = (AtomicBool::new(false), AtomicUsize::new(0));
    thread::scope(|scope| {
        let writers = [0, 1, 2, 3].map(|writer| {
            let (mut client, stop, rounds) = (rig.client(), &stop, &rounds);
            scope.spawn(move || {
                let prefix = format!("{}w{writer}:", TAGS[writer % 2]);
                for count in (0..).step_by(4).take_while(|_| !stop.load(SeqCst)) {
                    count_round(&mut client, &prefix, count);
                    rounds.fetch_add(1, SeqCst);
                }
            })
        });
        let _stop_even_on_a_panic = SetOnDrop(&stop);
        for (tag, from, to) in [(0, 0, 1), (1, 1, 2), (0, 1, 2), (1, 2, 0), (0, 2, 0)] {
            let goal = rounds.load(SeqCst) + 4;
            wait_until("more writes", || {
                rounds.load(SeqCst) >= goal || writers.iter().any(|w| w.is_finished())
            });
            let slot = rig.cluster.slot_of(TAGS[tag]);
            rig.cluster.move_slot(slot, rig.node(from), rig.node(to));
            wait_until_agreed(&rig, TAGS[tag], rig.node(to));
        }
    });
    assert!(rounds.into_inner() >= 20);
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

fn wait_until_agreed(rig: &Rig, key: &str, owner: &Redis) {
    wait_until("the masters to agree", || {
        let others = rig.cluster.nodes[..3]
            .iter()
            .filter(|node| node.port() != owner.port());
        others
            .into_iter()
            .all(|node| node.call(format!("GET {key}")).contains(&owner.addr()))
    });
}

#[test]
fn a_half_moved_slot_serves_every_kind_of_command() {
    let rig = Rig::new();
    let mut client = rig.client();
    assert_eq!(client.call("MSET {b}here 1 {b}gone 1"), "OK");
    begin_move(&rig, "{b}gone");
    let replies = client.pipeline(&[
        "INCR {b}gone",
        "INCR {b}here",
        "RPUSH {b}q job",
        "BLPOP {b}q 0",
        "WAIT 0 0",
    ]);
    assert!(
        replies[0] == 2 && replies[1] == 2 && replies[3] == ["{b}q", "job"] && replies[4] == 0,
        "{replies:?}"
    );
    assert_eq!(client.pipeline(&["MULTI", "INCR {b}gone", "EXEC"])[2], [3]);
    assert_eq!(
        client.pipeline(&["WATCH {b}gone", "MULTI", "INCR {b}gone", "EXEC"])[3],
        [4]
    );
}

#[test]
fn a_command_that_must_wait_for_a_move_is_not_overtaken() {
    let rig = Rig::new();
    let mut client = rig.client();
    assert_eq!(client.call("MSET {b}here 1 {b}gone 1"), "OK");
    let slot = begin_move(&rig, "{b}gone");
    client.send_all(&["MSET {b}here 10 {b}gone 10", "INCR {b}here", "INCR {b}gone"]);
    assert!(client.no_reply_yet());
    assert_eq!(rig.proxy.call("GET {b}here"), "1");
    rig.cluster.move_slot(slot, rig.node(0), rig.node(1));
    assert_eq!(client.read(), "OK");
    assert!(client.read() == 11 && client.read() == 11);
}

#[test]
fn a_script_waits_for_its_keys_and_runs_once() {
    let rig = Rig::new();
    let mut client = rig.client();
    assert_eq!(client.call("MSET {b}here 1 {b}gone 1"), "OK");
    let slot = begin_move(&rig, "{b}gone");
    let script = "EVAL return(redis.call('incr',KEYS[1]))";
    assert_eq!(client.call(format!("{script} 1 {{b}}gone")), 2);
    client.send(format!("{script} 2 {{b}}here {{b}}gone"));
    assert!(client.no_reply_yet());
    rig.cluster.move_slot(slot, rig.node(0), rig.node(1));
    assert_eq!(client.read(), 2);
}

#[test]
fn a_move_that_never_ends_is_an_error_after_the_timeout() {
    let rig = Rig::on(Cluster::start(3, 0), "timeout: 1500");
    assert_eq!(rig.proxy.call("MSET {b}here 1 {b}gone 1"), "OK");
    begin_move(&rig, "{b}gone");
    rig.proxy
        .call("MGET {b}here {b}gone")
        .assert_error("TRYAGAIN", &["has not run"]);
}

#[test]
fn fence_marks_move_with_their_slot_and_are_never_passed_by() {
    let rig = Rig::new();
    assert_eq!(rig.proxy.call("FENCED l 9 SET {b}k new"), "OK");
    let slot = begin_move(&rig, "{b}k");
    let mut stale = [
        "SET {b}k stale",
        "EVAL redis.call('set',KEYS[1],'stale') 1 {b}k",
    ]
    .map(|write| {
        let mut client = rig.client();
        client.send(format!("FENCED l 8 {write}"));
        assert!(client.no_reply_yet());
        client
    });
    rig.cluster.move_slot(slot, rig.node(0), rig.node(1));
    stale
        .iter_mut()
        .for_each(|client| client.read().assert_error("STALE", &[]));
    assert_eq!(rig.proxy.call("FENCED l 9 GET {b}k"), "new");
    assert_eq!(rig.node(0).call("DBSIZE"), 0);
}

#[test]
fn blocked_watching_and_subscribed_clients_are_not_left_behind() {
    let rig = Rig::new();
    let (mut blocked, mut watching, mut subscriber) = (rig.client(), rig.client(), rig.client());
    blocked.send("BLPOP {b}q 0");
    wait_until("the block", || {
        rig.node(0).info("blocked_clients").unwrap() == "1"
    });
    assert_eq!(watching.call("WATCH {b}k"), "OK");
    assert_eq!(subscriber.call("SSUBSCRIBE {b}c")[2], 1);
    rig.cluster
        .move_slot(rig.cluster.slot_of("{b}"), rig.node(0), rig.node(1));
    assert_eq!(
        rig.client()
            .pipeline(&["SET {b}k changed", "RPUSH {b}q job"])[1],
        1
    );
    assert_eq!(blocked.read(), ["{b}q", "job"]);
    assert!(watching.pipeline(&["MULTI", "SET {b}k stale", "EXEC"])[2].is_nil());
    assert!(subscriber.is_closed());
}

#[test]
fn a_master_that_had_no_slot_is_followed_to() {
    let rig = Rig::on(Cluster::start(1, 1), "");
    let (old, new) = (rig.node(0), rig.node(1));
    assert_eq!(new.call("CLUSTER RESET"), "OK");
    let bus = old.call("CONFIG GET cluster-port")[1].text().to_owned();
    assert_eq!(
        new.call(format!("CLUSTER MEET 127.0.0.1 {} {bus}", old.port())),
        "OK"
    );
    wait_until("an empty master", || {
        old.call("CLUSTER NODES").text().matches("master").count() == 2
            && new.call("CLUSTER INFO").contains("cluster_state:ok")
    });
    assert_eq!(rig.proxy.call("SET {b}k 1"), "OK");
    let slot = begin_move(&rig, "{b}k");
    assert_eq!(rig.proxy.call("INCR {b}k"), 2);
    rig.cluster.move_slot(slot, old, new);
    assert_eq!(rig.proxy.call("INCR {b}k"), 3);
    wait_until("the new master to be counted", || {
        rig.proxy.call("DBSIZE") == 1
    });
}
