//! FENCED. That its replies are native is tested in `differential`.

use std::thread;
use std::time::UNIX_EPOCH;

use testbed::{Direction, Redis, Relay, Value, proxy, servers, wait_until};

use crate::Rig;

const MARKS: &str = "redlock-proxy:fences:v1";
/// One that runs inside the script, and one that runs in a transaction.
const WRITES: [&str; 2] = ["INCR n", "EVAL return(redis.call('incr',KEYS[1])) 1 n"];

fn now_us() -> u128 {
    UNIX_EPOCH.elapsed().unwrap().as_micros()
}

#[test]
fn a_lower_fence_is_stale_and_changes_nothing() {
    for write in WRITES {
        let (rig, fence) = (Rig::new(2), now_us());
        let mut client = rig.client();
        assert_eq!(client.call(format!("FENCED l {fence} {write}")), 1);
        assert_eq!(client.call(format!("FENCED l {fence} {write}")), 2);
        assert_eq!(client.call(format!("FENCED l {} GET n", fence + 1)), "2");
        let stale = client.call(format!("FENCED l {fence} {write}"));
        stale.assert_error("STALE", &[&fence.to_string(), &(fence + 1).to_string()]);
        assert_eq!(client.call(format!("FENCED other 1 {write}")), 3);
    }
}

/// Sends each command, and tells which passed: `+`, or `-` for STALE.
fn passes(rig: &Rig, commands: &[String]) -> String {
    let sign = |command| match rig.proxy.call(command) {
        reply if reply.is_error_with("STALE") => '-',
        Value::Error(error) => panic!("{command}: {error}"),
        _ => '+',
    };
    commands.iter().map(sign).collect()
}

#[test]
fn readers_shut_out_earlier_writers_but_not_each_other() {
    for settings in ["", "locks: {fence_namespace: app}"] {
        for (read, write) in [("GET n", WRITES[0]), ("HGETALL h", WRITES[1])] {
            let rig = Rig::with(1, settings);
            let steps = "w5 r9 r7 r5 r4 w5 w8 r9 w9 r7 r9 r12 r9 w13 r12";
            let command = |step: &str| match step.split_at(1) {
                ("r", fence) => format!("FENCED_RO l {fence} {read}"),
                (_, fence) => format!("FENCED l {fence} {write}"),
            };
            let commands: Vec<_> = steps.split(' ').map(command).collect();
            assert_eq!(
                passes(&rig, &commands),
                "++++---++-++++-",
                "{settings} {read}"
            );
        }
    }
}

#[test]
fn several_fences_are_all_checked_and_raised_or_none() {
    for write in WRITES {
        let rig = Rig::new(1);
        let fences = [
            "2 a 5 b 7",
            "2 a 9 b 6",
            "1 a 5",
            "2 b 8 a 6",
            "1 a 5",
            "1 b 7",
            "2 c 1 c 1",
        ];
        let commands = fences.map(|fences| format!("FENCEDALL {fences} {write}"));
        assert_eq!(passes(&rig, &commands), "+-++--+");
        assert_eq!(rig.proxy.call("FENCED b 8 GET n"), "4");
    }
}

#[test]
fn the_other_forms_explain_their_misuse() {
    let rig = Rig::new(1);
    for (command, fault) in [
        ("FENCED_RO l 1 SET k v", "may write"),
        ("FENCED_RO l 1", "the form is FENCED_RO name fence"),
        ("FENCEDALL 0 GET k", "from 1 to 64"),
        ("FENCEDALL 2 a 1 GET k", "the form is FENCEDALL count"),
        ("FENCEDALL 2 a 1 a 2 GET k", "two fences"),
    ] {
        rig.proxy.call(command).assert_error("ERR", &[fault]);
    }
}

#[test]
fn marks_are_stored_as_documented_in_the_database_of_the_data() {
    let rig = Rig::with(1, "allow_commands: [flushdb]");
    let (mut client, mut direct) = (rig.client(), rig.shards[0].client());
    let commands = ["SELECT 4", "FENCED l 7 SET n 10", "FENCED l 8 PFADD p x"];
    assert_eq!(client.pipeline(&commands)[2], 1);
    assert_eq!(direct.call("DBSIZE"), 0);
    assert_eq!(direct.pipeline(&["SELECT 4", "DBSIZE"])[1], 3);
    let mark = direct.call(format!("HGET {MARKS} lock:l"));
    assert!(mark.text().starts_with("8 "));
    assert_eq!(direct.call(format!("TTL {MARKS}")), -1);
    assert_eq!(rig.proxy.call("FLUSHDB"), "OK");
    for (count, write) in (1..).zip(WRITES) {
        let command = format!("FENCED l 7 {write}");
        client.call(&command).assert_error("STALE", &[]);
        assert_eq!(rig.proxy.call(&command), count);
    }
}

#[test]
fn a_write_that_was_checked_before_a_new_holder_came_does_not_run_after() {
    for db in [0, 3] {
        let redis = Redis::start();
        let relay = Relay::to(&redis);
        let (slow, quick) = (proxy!(servers([&relay])), proxy!(servers([&redis])));
        let mut old = slow.client();
        assert_eq!(old.call(format!("SELECT {db}")), "OK");
        assert_eq!(old.call(format!("FENCED l 1 {}", WRITES[1])), 1);
        relay.hold(Direction::Replies);
        old.send(format!("FENCED l 1 {}", WRITES[1]));
        wait_until("the check to pass", || {
            redis.call("CLIENT LIST").contains("multi=0")
        });
        let mut new = quick.client();
        assert_eq!(
            new.pipeline(&[&format!("SELECT {db}"), "FENCED l 2 GET n"])[1],
            "1"
        );
        relay.release(Direction::Replies);
        old.read().assert_error("STALE", &[]);
        assert_eq!(new.call("GET n"), "1");
    }
}

#[test]
fn racing_holders_never_write_out_of_order() {
    let rig = Rig::new(1);
    thread::scope(|scope| {
        for holder in 0..4 {
            let mut client = rig.client();
            scope.spawn(move || {
                for fence in (holder..600).step_by(4) {
                    let script = "EVAL return(redis.call('rpush',KEYS[1],ARGV[1])) 1";
                    let verb = if holder % 2 == 0 { "RPUSH" } else { script };
                    let reply = client.call(format!("FENCED l {fence} {verb} log {fence}"));
                    assert!(
                        matches!(reply, Value::Int(_)) || reply.is_error_with("STALE"),
                        "{reply:?}"
                    );
                }
            });
        }
    });
    let log = rig.proxy.call("LRANGE log 0 -1");
    assert!(log.items().len() >= 150);
    assert!(
        log.texts()
            .iter()
            .map(|fence| fence.parse::<u32>().unwrap())
            .is_sorted()
    );
}

#[test]
fn old_marks_are_dropped_under_a_floor() {
    let rig = Rig::new(1);
    let (shard, now) = (&rig.shards[0], now_us() / 1_000_000);
    let old = (1..=300).map(|n| format!("lock:old{n} {n} {}", now - 100_000));
    for mark in old.chain([format!("lock:recent 5 {}", now - 80_000)]) {
        let (field, value) = mark.split_once(' ').unwrap();
        assert_eq!(shard.call_args(&["HSET", MARKS, field, value]), 1);
    }
    let mut client = rig.client();
    for fence in 1000..1100 {
        assert!(client.call(format!("FENCED busy {fence} GET k")).is_nil());
    }
    assert_eq!(shard.call(format!("HLEN {MARKS}")), 4);
    client
        .call("FENCED old300 299 SET k v")
        .assert_error("STALE", &["300"]);
    client
        .call("FENCED never-seen 299 SET k v")
        .assert_error("STALE", &[]);
    assert_eq!(client.call("FENCED old300 300 SET k v"), "OK");
    assert_eq!(client.call("FENCED recent 5 SET k v"), "OK");
    let used: u128 = shard.call(format!("HGET {MARKS} lock:recent")).text()[2..]
        .parse()
        .unwrap();
    assert!(used >= now);
}

#[test]
fn what_cannot_be_fenced_is_refused_and_leaves_no_mark() {
    let rig = Rig::with(2, "cross_shard: first_key");
    let [a, b] = rig.keys();
    let mut client = rig.client();
    for (arguments, prefix, part) in [
        ("l 5".into(), "ERR", "FENCED name fence command"),
        ("l five GET k".into(), "ERR", "integer"),
        ("l -1 GET k".into(), "ERR", "integer"),
        (format!("{} 5 GET k", "l".repeat(1025)), "ERR", "1024"),
        (format!("l {}0 GET k", now_us()), "ERR", "far ahead"),
        (
            format!("l {} GET k", now_us() + 3_600_000_000),
            "ERR",
            "far ahead",
        ),
        (
            "l 5 GET".into(),
            "ERR",
            "wrong number of arguments for 'get'",
        ),
        ("l 5 BOGUS k".into(), "ERR", "unknown command"),
        ("l 5 FLUSHALL".into(), "ERR", "allow_commands"),
        (format!("l 5 MSET {a} 1 {b} 2"), "CROSSSLOT", ""),
        (format!("l 5 RENAME {a} {b}"), "CROSSSLOT", ""),
    ] {
        client
            .call(format!("FENCED {arguments}"))
            .assert_error(prefix, &[part]);
    }
    for command in [
        "BLPOP q 0",
        "PUBLISH c x",
        "LOCK l 1000",
        "MULTI",
        "WATCH k",
        "EVAL return(1) 0",
        "FENCED l 6 GET k",
    ] {
        client
            .call(format!("FENCED l 5 {command}"))
            .assert_error("ERR FENCED cannot run", &[]);
    }
    assert_eq!(client.call("DBSIZE"), 0);
}

#[test]
fn a_command_too_long_for_lua_still_runs() {
    let rig = Rig::new(1);
    let members: Vec<String> = (0..20_000).map(|n| n.to_string()).collect();
    for count in [3998, 20_000] {
        let command = format!(
            "FENCED l 1 RPUSH list{count} {}",
            members[..count].join(" ")
        );
        assert_eq!(rig.proxy.call(command), count as i64);
    }
}

#[test]
fn a_check_that_cannot_be_made_lets_nothing_through() {
    for rules in ["~* +@all -eval", "~n +@all", "~* +@all -hset"] {
        let redis = Redis::builder().user("app", "pw", rules).start();
        let proxy = proxy!(format!("servers:\n  - redis://app:pw@{redis}"));
        for write in ["INCR n", "PFADD n x"] {
            assert!(
                proxy.call(format!("FENCED l 1 {write}")).is_error(),
                "{rules}"
            );
        }
        assert_eq!(redis.call("EXISTS n"), 0);
    }
    let rig = Rig::new(1);
    assert_eq!(rig.proxy.call("FENCED l 5 SET n 1"), "OK");
    assert_eq!(rig.shards[0].call("CONFIG SET maxmemory 1"), "OK");
    rig.proxy
        .call("FENCED l 4 DEL n")
        .assert_error("STALE", &[]);
    rig.proxy.call("FENCED l 6 GET n").assert_error("OOM", &[]);
    rig.proxy.call("FENCED l 5 INCR n").assert_error("OOM", &[]);
    assert_eq!(rig.proxy.call("FENCED l 5 GET n"), "1");
}

#[test]
fn a_key_is_never_fenced_away_from_its_marks() {
    let rig = Rig::with(2, "auto_eject_hosts: true\nserver_failure_limit: 1");
    let [stays, moves] = rig.keys();
    let mut client = rig.client();
    assert_eq!(client.call(format!("FENCED l 9 SET {moves} new")), "OK");
    rig.shards[1].kill();
    wait_until("the ejection", || {
        client.call(format!("GET {moves}")).is_nil()
    });
    client
        .call(format!("FENCED l 8 SET {moves} stale"))
        .assert_error("ERR", &["ejected", "shard-1"]);
    assert_eq!(client.call(format!("FENCED l 9 SET {stays} v")), "OK");

    let random = Rig::with(2, "distribution: random");
    random
        .proxy
        .call("FENCED l 1 GET k")
        .assert_error("ERR", &["random"]);
}
