//! One client's endless script or oversized value, and the clients that share its connection.

use std::thread;

use testbed::{Client, Redis, wait_until};

use crate::Rig;
use crate::corpus::exact;

/// What others are told while one client's script loops on `redis`.
fn while_busy(redis: &Redis, connect: impl Fn() -> Client) -> Vec<String> {
    let (mut hog, mut watcher) = (connect(), redis.client());
    let mut others = ["PING", "HELLO 3", "SELECT 2"].map(|greeting| {
        let mut client = connect();
        assert_eq!(client.pipeline(&[greeting, "SET k v"])[1], "OK");
        client
    });
    let mut said = Vec::new();
    for greeting in ["PING", "SELECT 2"] {
        hog.call(greeting);
        hog.send_args(&["EVAL", "while true do end", "0"]);
        wait_until("the script", || watcher.call("PING").is_error());
        for client in &mut others {
            for command in [
                "GET k",
                "SET k w",
                "EVAL return(1) 0",
                "MGET a k",
                "BLPOP q 0",
            ] {
                said.push(exact(client, command));
            }
            // Redis refuses the SET at once, and the proxy at EXEC.
            said.push(format!(
                "{:?}",
                client.pipeline(&["MULTI", "SET k w", "EXEC"])[2]
            ));
        }
        said.push(exact(&mut others[0], "SCRIPT KILL"));
        assert!(hog.read().is_error());
        said.extend(others.iter_mut().map(|client| exact(client, "GET k")));
    }
    said
}

#[test]
fn others_get_busy_as_from_redis_while_a_script_loops() {
    let options = Redis::builder().args(["--busy-reply-threshold", "10"]);
    let (redis, rig) = (options.clone().start(), Rig::on(options.start_many(1), ""));
    let proxied = while_busy(&rig.shards[0], || rig.client());
    assert_eq!(proxied, while_busy(&redis, || redis.client()));
    assert!(proxied[0].starts_with("-BUSY") && proxied[5].contains("EXECABORT"));
    assert!(!rig.proxy.log().contains("is down"));
}

#[test]
fn commands_keep_their_order_among_other_clients_scripts() {
    let rig = Rig::new(1);
    thread::scope(|scope| {
        for number in 0..8 {
            let mut client = rig.client();
            let script = format!("EVAL return(redis.call('incr',KEYS[1])) 1 n{number}");
            let command = |at| match at % (number + 2) {
                0 if number < 6 => script.clone(),
                _ => format!("INCR n{number}"),
            };
            let commands: Vec<String> = (0..2000).map(command).collect();
            scope.spawn(move || {
                commands.chunks(3).for_each(|chunk| client.send_all(chunk));
                (1..=2000).for_each(|count| assert_eq!(client.read(), count));
            });
        }
    });
}

#[test]
fn a_value_above_the_shards_limit_fails_only_for_its_sender() {
    let options = Redis::builder().args(["--proto-max-bulk-len", "1mb"]);
    let settings = "auto_eject_hosts: true\nserver_failure_limit: 1";
    let rig = Rig::on(options.start_many(2), settings);
    let ([a, b], value) = (rig.keys(), "x".repeat(1_100_000));
    let set = format!("SET {a} {value}");
    let ways = [
        vec![set.clone()],
        vec![format!("MSET {b} 1 {a} {value}")],
        vec![format!("FENCED l 1 {set}")],
        vec![format!("FENCED l 1 PFADD {a}p {value}")],
        vec!["MULTI".into(), set.clone(), "EXEC".into()],
        vec![format!("WATCH {a}"), "MULTI".into(), set, "EXEC".into()],
        vec![format!("SCRIPT LOAD {value}")],
        vec![format!("CONFIG GET {value}")],
    ];
    let (mut sender, mut other) = (rig.client(), rig.client());
    thread::scope(|scope| {
        let sending = scope.spawn(|| {
            for commands in ways.iter().cycle().take(ways.len() * 3) {
                let last = sender.pipeline(commands).pop().unwrap();
                assert!(
                    last.contains("proto-max-bulk-len") || last.contains("invalid bulk"),
                    "{last:?}"
                );
            }
        });
        let mut count = 0;
        while !sending.is_finished() {
            for reply in other.pipeline(&vec![format!("INCR {a}n"); 50]) {
                count += 1;
                assert_eq!(reply, count);
            }
        }
    });
    assert!(!rig.proxy.log().contains("is down"));
}

#[test]
fn a_large_value_keeps_its_place_in_a_pipeline() {
    let rig = Rig::new(1);
    let append = format!("APPEND k {}", "x".repeat(1_100_000));
    let commands = ["SET k a", &append, "STRLEN k", &append, "DEL k"];
    let replies = rig.client().pipeline(&commands);
    assert_eq!(
        testbed::Value::Array(replies[1..].to_vec()),
        [1_100_001, 1_100_001, 2_200_001, 1]
    );
}

#[test]
fn scripts_that_wait_their_turn_get_busy_too() {
    let options = Redis::builder().args(["--busy-reply-threshold", "10"]);
    let rig = Rig::on(options.start_many(1), "timeout: 60s");
    let (mut client, mut hog) = (rig.client(), rig.shards[0].client());
    let scripts = ["EVAL return(1) 0"; 100];
    assert!(client.pipeline(&scripts).iter().all(|reply| *reply == 1));
    hog.send_args(&["EVAL", "while true do end", "0"]);
    wait_until("the script", || rig.shards[0].call("PING").is_error());
    for reply in client.pipeline(&scripts) {
        reply.assert_error("BUSY", &[]);
    }
    assert_eq!(rig.shards[0].call("SCRIPT KILL"), "OK");
    assert!(hog.read().is_error());
    assert!(client.pipeline(&scripts).iter().all(|reply| *reply == 1));
}
