use testbed::{Client, Value};

use crate::rig::*;

fn exec(client: &mut Client, commands: &[&str]) -> Value {
    assert_eq!(client.call("MULTI"), "OK");
    for command in commands {
        assert_eq!(client.call(command), "QUEUED");
    }
    client.call("EXEC")
}

#[test]
fn a_watched_transaction_runs_only_on_the_hold_that_was_watched() {
    let rig = Rig::new();
    let (mut client, mut other) = (rig.proxy.client(), rig.proxy.client());
    assert_eq!(client.call("SET lock:a x NX PX 60000"), "OK");
    for changes in [
        &["PEXPIRE lock:a 50000"][..],
        &["DEL lock:a", "SET lock:a x NX PX 60000"],
    ] {
        assert_eq!(
            Value::Array(client.pipeline(&["WATCH lock:a", "GET lock:a"])),
            ["OK", "x"]
        );
        other.pipeline(changes);
        assert_eq!(client.call("WATCH lock:a"), "OK");
        client.pipeline(&["MULTI", "DEL lock:a"]);
        assert_eq!(client.call_raw("EXEC"), b"*-1\r\n");
    }
    for command in ["PEXPIRE lock:a 40000", "DEL lock:a"] {
        assert_eq!(client.call("WATCH lock:a"), "OK");
        assert!(other.call("SET lock:a y NX PX 60000").is_nil());
        assert_eq!(exec(&mut client, &[command]), [1]);
    }

    assert_eq!(client.call("WATCH lock:a"), "OK");
    assert_eq!(other.call("SET lock:a y NX PX 60000"), "OK");
    assert!(exec(&mut client, &["SET lock:a x PX 60000"]).is_nil());
}

#[test]
fn unwatch_and_discard_end_a_watch() {
    let rig = Rig::new();
    let mut client = rig.proxy.client();
    for ending in [&["UNWATCH"][..], &["MULTI", "DEL lock:a", "DISCARD"]] {
        assert_eq!(client.call("WATCH lock:a"), "OK");
        assert_eq!(*client.pipeline(ending).last().unwrap(), "OK");
        assert_eq!(exec(&mut client, &["SET data x"]), ["OK"]);
    }
}

#[test]
fn a_transaction_is_judged_by_its_end() {
    let rig = Rig::new();
    let mut client = rig.proxy.client();
    assert_eq!(
        exec(&mut client, &["SETNX lock:a x", "EXPIRE lock:a 60"]),
        [1, 1]
    );
    exec(&mut client, &["DEL lock:a", "SETNX lock:a x"]).assert_error("ERR", &["default_ttl"]);
    assert_eq!(client.call("GET lock:a"), "x");
}

#[test]
fn a_transaction_that_mixes_a_lock_with_anything_else_runs_nothing() {
    let rig = Rig::new();
    let mut client = rig.proxy.client();
    let take = "SET lock:a x NX PX 60000";
    for commands in [
        &["MULTI", take, "SET data x"][..],
        &["MULTI", "SET data x", take],
        &["MULTI", take, "SET lock:b x NX PX 60000"],
        &["MULTI", take, "INCR lock:a", take],
        &["WATCH lock:a", "MULTI", "SET data x"],
        &["WATCH data", "MULTI", take],
        &["WATCH lock:a", "WATCH data", "MULTI", take],
        &["WATCH data", "WATCH lock:a", "MULTI", "SET data x"],
        &["WATCH lock:a data", "MULTI", take],
        &[&["MULTI"][..], &[take; 17]].concat(),
    ] {
        let replies = client.pipeline(commands);
        let is_refusal = |reply: &Value| reply.is_error_with("ERR the key 'lock:");
        assert!(replies.iter().any(is_refusal), "{commands:?}: {replies:?}");
        client.call("EXEC").assert_error("EXECABORT", &[]);
        assert_eq!(client.call("EXISTS lock:a"), 0);
    }
    assert_eq!(rig.shard.call("DBSIZE"), 0);
}
