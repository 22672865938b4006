//! What cannot be served says why, is counted and logged, and reaches no server.

use testbed::{Redis, proxy};

use crate::rig::*;

#[test]
fn a_refusal_names_the_key_the_pattern_and_the_mend() {
    let rig = Rig::new();
    let mut client = rig.proxy.client();
    assert_eq!(client.call("SET lock:held x NX PX 60000"), "OK");
    let long_value = format!("SET lock:a {} NX PX 1000", "v".repeat(1025));
    let long_name = format!("SET lock:a{} x NX PX 1000", "n".repeat(1024));
    let cases = [
        ("SET lock:a x NX", "default_ttl"),
        ("SETNX lock:a x", "default_ttl"),
        ("PERSIST lock:held", "default_ttl"),
        ("SET lock:a x NX PX 60001", "raise max_ttl"),
        ("EXPIRE lock:held 61", "raise max_ttl"),
        ("SET lock:held y XX PX 1000", "value cannot be changed"),
        ("HSET lock:a field 1", "narrow the pattern"),
        ("INCR lock:a", "narrow the pattern"),
        ("BLPOP data lock:a 1", "narrow the pattern"),
        ("RENAME data lock:a", "narrow the pattern"),
        ("FCALL function 1 lock:a", "narrow the pattern"),
        ("DELEX lock:held IFDEQ 0123456789abcdef", "IFEQ"),
        ("MGET data lock:a", "a command for each key"),
        ("DEL lock:held lock:a", "a command for each key"),
        ("EVAL return(1) 2 lock:a mutex:b", "LOCKALL"),
        ("FENCED a 1 SET lock:a x", "without it"),
        ("SET lock: x NX PX 1000", "1 to 1024 bytes"),
        (&long_name, "1 to 1024 bytes"),
        (&long_value, "1024 bytes"),
    ];
    for (command, mend) in cases {
        (client.call(command)).assert_error("ERR the key 'lock:", &["pattern 'lock:*'", mend]);
        rig.proxy.wait_for_log(mend);
    }
    assert_eq!(rig.refusals(), cases.len() as f64);
    assert_eq!(rig.shard.call("DBSIZE"), 0);
    assert_eq!(client.call("LOCKSCAN 0 COUNT 1000")[1], ["held"]);
    assert_eq!(client.call("GET lock:held"), "x");
    assert!((1..=60).contains(&client.call("TTL lock:held").int()));
}

#[test]
fn a_refused_call_fails_its_whole_script_even_under_pcall() {
    let rig = Rig::new();
    let mut client = rig.proxy.client();
    assert_eq!(client.call("SET lock:a x NX PX 60000"), "OK");
    for (call, fault) in [
        (
            "redis.pcall('zadd', KEYS[1], 1, 'x')",
            "'zadd' is not served",
        ),
        (
            "pcall(redis.call, 'hset', KEYS[1], 'a', 1)",
            "'hset' is not served",
        ),
        ("redis.pcall('nonsense')", "'nonsense' is not served"),
        ("redis.pcall('flushall')", "'flushall' is not served"),
        ("redis.pcall('get', KEYS[2])", "uses 'data' too"),
        ("redis.pcall('del', 'undeclared')", "uses 'undeclared' too"),
        ("redis.pcall('del', KEYS[1], KEYS[2])", "uses 'data' too"),
        ("redis.pcall('del', KEYS[2])", "uses 'data' too"),
        ("redis.pcall('rpush', KEYS[2], 'job')", "uses 'data' too"),
        (
            "return redis.call('publish', 'channel', 'x')",
            "goes by the reply",
        ),
        ("pcall(function() return cjson end)", "uses 'cjson'"),
    ] {
        let script = format!("redis.call('del', KEYS[1]) {call}");
        eval(&mut client, &script, "2 lock:a data").assert_error("ERR the key 'lock:a'", &[fault]);
    }
    assert_eq!(client.call("GET lock:a"), "x");
    assert_eq!(rig.shard.call("DBSIZE"), 0);
}

#[test]
fn wrong_settings_are_refused_with_their_mend() {
    let masters = "masters: ['127.0.0.1:1']";
    for (locks, mend) in [
        ("adopt: [{pattern: 'a*'}]".to_owned(), "there are none"),
        (format!("{masters}, adopt: ['a*']"), "write each entry as"),
        (
            format!("{masters}, adopt: [{{strip: a}}]"),
            "write each entry as",
        ),
        (
            format!("{masters}, adopt: [{{pattern: ''}}]"),
            "write a glob",
        ),
        (
            format!("{masters}, adopt: [{{pattern: 'a*', ttl: 1s}}]"),
            "unknown key",
        ),
        (
            format!("{masters}, adopt: [{{pattern: 'a*', strip: b}}]"),
            "starts with",
        ),
        (
            format!("{masters}, adopt: [{{pattern: 'a*', strip: 'a*'}}]"),
            "starts with",
        ),
        (
            format!("{masters}, adopt: [{{pattern: a}}, {{pattern: a}}]"),
            "twice",
        ),
        (
            format!("{masters}, max_ttl: 5s, adopt: [{{pattern: a, default_ttl: 6s}}]"),
            "max_ttl",
        ),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let pool = format!(
            "main: {{listen: '127.0.0.1:2', servers: ['127.0.0.1:3:1'], locks: {{{locks}}}}}"
        );
        std::fs::write(&file, pool).unwrap();
        let error = redlock_proxy::config::load(file.path())
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("locks.adopt") && error.contains(mend),
            "{error}"
        );
    }
}

#[test]
fn a_user_reaches_only_its_own_locks_and_for_no_longer_than_max_hold() {
    let (masters, shard) = (Redis::start_many(3), Redis::start());
    let users = "users: {billing: {passwords: [{password: secret}], locks: ['billing:*'], max_hold: 50s}}\n";
    let proxy = proxy!(body(&shard, &masters, &[ADOPT, PATIENT]) + users);
    let mut client = proxy.client();
    assert_eq!(client.call("AUTH billing secret"), "OK");
    (client.call("SET lock:billing:a x NX PX 50001")).assert_error("ERR", &["max_hold"]);
    assert_eq!(client.call("SET lock:billing:a x NX PX 50000"), "OK");
    (client.call("PEXPIRE lock:billing:a 60000")).assert_error("ERR", &["max_hold"]);
    assert_eq!(client.call("PEXPIRE lock:billing:a 10000"), 1);
    for command in [
        "GET lock:a",
        "SET lock:a x NX PX 1000",
        "WATCH lock:a",
        "EVAL return(1) 1 lock:a",
    ] {
        client.call(command).assert_error("NOPERM", &["'lock:a'"]);
    }
}
